"""Dask arrays. Every operation is lazy, and each task calls cuttpy on one chunk.

Graphs are made only of `blockwise`, `rechunk`, slicing and `concatenate`, which array expressions have too.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate, pairwise
from math import isnan, isqrt, prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.utils import parse_bytes

from .._request import dtypes
from .._request.arrangement import Arrangement, find_arrangement, in_groups
from .._request.axes import find_diagonal, find_diagonal_for_grad, integer, invert
from .._request.epilogue import find_epilogue
from .._request.factors import Scaling, channel_axis, is_number, on_host
from .._request.layout import Ints
from .._request.requests import refuse_copy
from .operations import Call, Operations

Chunks = tuple[Ints, ...]


class DaskOperations(Operations):
    name = "Dask"
    has_chunks = True

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        return self.arrange(x, call, find_arrangement(x.shape, axes), copy, conj, dtype)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        self.refuse_out_and_stream(call)
        if call.memory is not None:
            raise TypeError(
                "memory= does not apply to a lazy result; set chunks=, or the workers' memory_limit"
            )
        if copy is False:
            raise refuse_copy("a lazy array cannot promise a view")
        dtype, epilogue = find_epilogue(dtypes.canonical(x.dtype), call.scaling, conj, dtype)
        channel_axis(call.scaling, x.shape)
        conversion = (epilogue.conj, dtype) if epilogue else (False, None)
        meta = da.utils.meta_from_array(x, len(arrangement.merges), dtypes.for_numpy(dtype))
        if arrangement.is_permutation:
            return _permuted(x, call, arrangement, copy, conversion, meta)
        _known_shape(x, "a pattern with groups")
        if not x.size:
            result = _zeros(meta, normalize_chunks(-1, arrangement.shape))
        else:
            stored = arrangement.in_memory()
            result = _merged(_split_and_permuted(x, call, stored, conversion, meta), stored.merges)
            result = result.T if arrangement.fortran else result
        if call.chunks is None:
            return result
        return _repacked(result, call, _wanted_chunks(call.chunks, result), arrangement.fortran)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        first, second, start1, start2, shape = find_diagonal(_known_shape(x, "a diagonal"), *where)
        others = [axis for axis in range(x.ndim) if axis not in (first, second)]
        meta = da.utils.meta_from_array(x, ndim=len(shape))
        if not shape[-1]:
            return _zeros(meta, (*(x.chunks[axis] for axis in others), (0,)))
        # Cut the diagonal's square at the chunk boundaries of both axes: then only square blocks are on it.
        window = {first: slice(start1, start1 + shape[-1]), second: slice(start2, start2 + shape[-1])}
        square = x[tuple(window.get(axis, slice(None)) for axis in range(x.ndim))]
        edges = sorted({0, *accumulate(square.chunks[first]), *accumulate(square.chunks[second])})
        lengths = tuple(b - a for a, b in pairwise(edges))
        square = square.rechunk({first: lengths, second: lengths}, method="tasks")
        task = _task(call, "diagonal", 0, first, second)
        index = tuple(first if axis == second else axis for axis in range(x.ndim))
        return da.blockwise(task, (*others, first), square, index, meta=meta, token="cuttpy-diagonal")

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        known = _known_shape(grad, "a diagonal")
        shape, (first, second, start1, start2, _) = find_diagonal_for_grad(known, shape, where)
        # A chunk of n becomes a block of n by n, which must still fit in memory.
        depth = max(1, grad.dtype.itemsize * prod(map(max, grad.chunks[:-1])))
        side = max(1, isqrt(parse_bytes(dask.config.get("array.chunk-size")) // depth))
        along = tuple(piece for length in grad.chunks[-1] for piece in _pieces(length, side))
        before, after, chunks = {}, {}, list(grad.chunks[:-1])
        for axis, start in sorted([(first, start1), (second, start2)]):
            before[axis], after[axis] = _pieces(start, side), _pieces(shape[axis] - start - sum(along), side)
            chunks.insert(axis, (*before[axis], *along, *after[axis]) or (0,))
        meta = da.utils.meta_from_array(grad, ndim=len(shape))
        if not grad.size:
            return _zeros(meta, tuple(chunks))

        # Each block gets the part of `grad` in its rows, and is on the diagonal or all zeros.
        rows = [grad.rechunk({grad.ndim - 1: along}, method="tasks")]
        for place, padding in (0, before[first]), (2, after[first]):
            if padding:
                rows.insert(place, _zeros(grad._meta, (*grad.chunks[:-1], padding)))
        on_diagonal = _task(call, "diagonal_grad")
        task = partial(_grad_block, on_diagonal, meta, first, second, known[-1])
        others = [axis for axis in range(len(shape)) if axis not in (first, second)]
        return da.blockwise(
            task,
            tuple(range(len(shape))),
            *(da.concatenate(rows, -1), (*others, first)),
            *(_positions(chunks[first]) - start1, (first,)),
            *(_positions(chunks[second]) - start2, (second,)),
            meta=meta,
            align_arrays=False,
            token="cuttpy-diagonal-grad",
        )

    def contiguous(self, x: Any, call: Call) -> Any:
        self.refuse_out_and_stream(call)
        return _repacked(x, call, None, False)

    def stack(self, arrays: list[Any]) -> Any:
        return da.stack(arrays)


def _permuted(
    x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conversion: tuple[Any, ...], meta: Any
) -> Any:
    axes, fortran = arrangement.axes, arrangement.fortran
    task = _task(call, "transpose", axes, copy, *conversion, None, "F" if fortran else "C")

    def transposed(x: Any) -> Any:
        return _blockwise(task, axes, x, tuple(range(x.ndim)), call.scaling, meta=meta)

    result = transposed(x)
    if call.chunks is None:
        return result
    wanted = _wanted_chunks(call.chunks, result)
    # A rechunk copies the boxes in which the two grids meet. It goes on the side where their runs are longer.
    unmoved = tuple(wanted[place] for place in invert(axes))
    if fortran or _run_items(x.chunks, unmoved) >= _run_items(result.chunks, wanted):
        return transposed(x.rechunk(unmoved))
    return _repacked(result, call, wanted, False)


def _run_items(old: Chunks, new: Chunks) -> int:
    items = 1
    for before, after in zip(reversed(old), reversed(new), strict=True):
        items *= min(max(before), max(after))
        if before != after:
            break
    return items


def _wanted_chunks(chunks: Any, result: Any) -> Chunks:
    """What `result.rechunk(chunks)` would have."""
    rank = result.ndim
    if isinstance(chunks, Mapping):
        given = {integer(axis, "each key of chunks"): each for axis, each in chunks.items()}
        if outside := [axis for axis in given if not -rank <= axis < rank]:
            raise np.exceptions.AxisError(outside[0], rank, "chunks")
        chunks = [given.get(axis, given.get(axis - rank)) for axis in range(rank)]
    if isinstance(chunks, tuple | list):
        if len(chunks) != rank:
            raise ValueError(
                f"chunks={chunks} has {len(chunks)} entries, but the result has {rank} dimensions"
            )
        chunks = tuple(old if new is None else new for new, old in zip(chunks, result.chunks, strict=True))
    wanted: Chunks = normalize_chunks(chunks, result.shape, dtype=result.dtype, previous_chunks=result.chunks)
    return wanted


def _repacked(x: Any, call: Call, chunks: Chunks | None, fortran: bool) -> Any:
    """A chunk that a rechunk only cuts from another may be a view of it."""
    x, index = x if chunks is None else x.rechunk(chunks), tuple(range(x.ndim))
    task = _task(call, "packed", None, "F" if fortran else "C")
    return da.blockwise(task, index, x, index, meta=x._meta, token="cuttpy-contiguous")


def _leads(lengths: Ints, counts: Ints) -> list[tuple[int | None, int]]:
    """For each group of parts: the only one that chunks can cut, and how many items one step along it is."""
    leads = []
    for group in in_groups(tuple(range(len(lengths))), counts):
        lead = next((part for part in group if lengths[part] > 1), group[0] if group else None)
        leads.append((lead, prod(lengths[part] for part in group if part != lead)))
    return leads


def _split_and_permuted(
    x: Any, call: Call, arrangement: Arrangement, conversion: tuple[Any, ...], meta: Any
) -> Any:
    """An array of the parts, in the result's order."""
    parts, leads = arrangement.parts, _leads(arrangement.parts, arrangement.splits)
    steps = [_in_steps(chunks, step) for chunks, (_, step) in zip(x.chunks, leads, strict=True)]
    x = x.rechunk(tuple(tuple(n * step for n in each) for each, (_, step) in zip(steps, leads, strict=True)))
    cut = {lead: each for each, (lead, _) in zip(steps, leads, strict=True) if lead is not None}
    uncut = {part: length for part, length in enumerate(parts) if part not in cut}

    names = tuple(range(len(parts)))
    left = " ".join(
        f"({' '.join(f'p{part}' for part in group)})" for group in in_groups(names, arrangement.splits)
    )
    pattern = f"{left} -> {' '.join(f'(p{part})' for part in arrangement.axes)}"
    task = _task(call, "transpose", pattern, True, *conversion, {f"p{part}": n for part, n in uncut.items()})
    index = tuple(len(parts) + axis if lead is None else lead for axis, (lead, _) in enumerate(leads))
    meta = da.utils.meta_from_array(meta, len(parts))
    return _blockwise(
        task, arrangement.axes, x, index, call.scaling, new_axes=uncut, adjust_chunks=cut, meta=meta
    )


def _blockwise(
    task: Callable[..., Any], result: Ints, x: Any, index: Ints, scaling: Scaling | None, **options: Any
) -> Any:
    """Each task gets its chunk's share of the factors, which may be lazy themselves."""
    if not scaling:
        return da.blockwise(task, result, x, index, token="cuttpy-transpose", **options)
    axis, factors = channel_axis(scaling, x.shape), []
    for factor in scaling.alpha, scaling.bias:
        if is_number(factor):
            factors += [factor, None]
            continue
        if not isinstance(factor, da.Array):
            factor = da.from_array(on_host(factor), -1)
        factor = factor[tuple(0 if length == 1 else slice(None) for length in factor.shape)]
        factors += (
            [factor.rechunk((x.chunks[axis],)), (index[axis],)]
            if factor.ndim and axis is not None
            else [factor, ()]
        )
    task = partial(_scaled, task, 0 if axis is None else x.ndim - 1 - axis)
    return da.blockwise(task, result, x, index, *factors, token="cuttpy-transpose", **options)


def _scaled(task: Callable[..., Any], later_axes: int, chunk: Any, *factors: Any) -> Any:
    alpha, bias = (f.reshape(-1, *[1] * later_axes) if getattr(f, "ndim", 0) else f for f in factors)
    return task(chunk, alpha=alpha, bias=bias)


def _in_steps(chunks: Ints, step: int) -> Ints:
    """Each edge moves to the next multiple of `step`, and the chunks are counted in steps."""
    edges = sorted({0, *(-(-edge // step) for edge in accumulate(chunks))})
    return tuple(b - a for a, b in pairwise(edges))


def _merged(parts: Any, merges: Ints) -> Any:
    """Dask's own reshape is missing from array expressions."""
    leads = _leads(parts.shape, merges)
    cut = [lead for lead, _ in leads if lead is not None]
    wanted = {part: -1 for part in range(parts.ndim) if part not in cut and parts.numblocks[part] > 1}
    if wanted:
        items = prod(
            parts.shape[part] if part in wanted else max(each) for part, each in enumerate(parts.chunks)
        )
        if items * parts.dtype.itemsize > parse_bytes(dask.config.get("array.chunk-size")):
            wanted |= dict.fromkeys(cut, "auto")  # type: ignore[arg-type]
        parts = parts.rechunk(wanted)
    index = tuple(parts.ndim + axis if lead is None else lead for axis, (lead, _) in enumerate(leads))
    return da.blockwise(
        partial(_merge_block, merges),
        index,
        *(parts, tuple(range(parts.ndim))),
        new_axes={name: 1 for name in index if name not in cut},
        adjust_chunks={
            lead: tuple(n * step for n in parts.chunks[lead]) for lead, step in leads if lead is not None
        },
        meta=da.utils.meta_from_array(parts, len(merges)),
        token="cuttpy-merge",
    )


def _merge_block(merges: Ints, chunk: Any) -> Any:
    chunk = _alone(chunk)
    return chunk.ravel().reshape([prod(group) for group in in_groups(chunk.shape, merges)])


def _alone(chunk: Any) -> Any:
    """`blockwise` wraps a chunk in a list for each of its axes that the result lacks."""
    while isinstance(chunk, list):
        (chunk,) = chunk
    return chunk


def _task(call: Call, name: str, *arguments: Any) -> Callable[..., Any]:
    """It takes one thread unless told otherwise, because the scheduler already runs a task on each core."""
    return partial(_on_chunk, call.perform, name, arguments, call.threads or 1)


def _on_chunk(
    perform: Callable[..., Any],
    name: str,
    arguments: tuple[Any, ...],
    threads: int,
    chunk: Any,
    *more: Any,
    **factors: Any,
) -> Any:
    return perform(name, _alone(chunk), *arguments, *more, threads=threads, **factors)


def _grad_block(
    on_diagonal: Callable[..., Any],
    meta: Any,
    first: int,
    second: int,
    length: int,
    grad: Any,
    rows: Any,
    columns: Any,
) -> Any:
    """`rows` and `columns` count from the diagonal's start."""
    shape = list(grad.shape[:-1])
    for axis, positions in sorted({first: rows, second: columns}.items()):
        shape.insert(axis, len(positions))
    if rows[0] != columns[0] or not 0 <= rows[0] < length:
        return np.zeros_like(meta, shape=shape, order="C")
    # Concatenating puts bytes in the machine's order.
    return on_diagonal(grad.astype(meta.dtype, copy=False), shape, 0, first, second)


def _known_shape(x: Any, what: str) -> Ints:
    if any(isnan(length) for length in x.shape):
        raise ValueError(f"{what} needs known chunk sizes; call compute_chunk_sizes() first")
    return tuple(map(int, x.shape))


def _pieces(length: int, most: int) -> Ints:
    return tuple(min(most, length - start) for start in range(0, length, most))


def _positions(chunks: Ints) -> Any:
    return da.arange(sum(chunks), chunks=(chunks,))


def _zeros(meta: Any, chunks: Chunks) -> Any:
    """Its chunks are of `meta`'s library."""
    rulers = [each for axis, lengths in enumerate(chunks) for each in (_positions(lengths), (axis,))]
    index = tuple(range(len(chunks)))
    return da.blockwise(
        partial(_zero_block, meta), index, *rulers, meta=meta, align_arrays=False, token="cuttpy-zeros"
    )


def _zero_block(meta: Any, *rulers: Any) -> Any:
    return np.zeros_like(meta, shape=tuple(map(len, rulers)), order="C")


OPERATIONS = DaskOperations()
