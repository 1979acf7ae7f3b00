"""Dask arrays. Every operation is lazy, and each task calls cuttpy on one chunk.

Graphs are made only of `blockwise`, `rechunk`, slicing and `concatenate`, which array expressions have too.
"""

from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import partial
from itertools import accumulate, pairwise
from math import isnan, isqrt, prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.utils import parse_bytes

from .._engine.library import Library
from .._request import dtypes
from .._request.arrangement import Arrangement, in_groups, is_fortran
from .._request.axes import integer, invert
from .._request.call import Call
from .._request.epilogue import find_epilogue
from .._request.factors import Scaling, check_shapes, for_numpy, is_number
from .._request.layout import Ints
from .._request.namespace import Namespace
from .._request.operations import Operation
from .._request.operations.diagonal import Diagonal, DiagonalGrad
from .._request.operations.repack import Repack
from .._request.operations.sums import Sum
from .._request.operations.transpose import Contiguous, Transpose, refuse_view
from .dispatch import apply

Chunks = tuple[Ints, ...]


class _Namespace(Namespace):
    has_strides = False

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        """Dask's own `where` drops the masks of chunks."""
        arrays = da.broadcast_arrays(condition, chosen, otherwise)
        index, dtype = tuple(range(arrays[0].ndim)), np.result_type(arrays[1].dtype, arrays[2].dtype)
        indexed = [each for array in arrays for each in (array, index)]
        meta = da.utils.meta_from_array(arrays[1], dtype=dtype)
        return da.blockwise(_where, index, *indexed, meta=meta, token="cuttpy-where")


class Dask(Library):
    name, xp = "Dask", _Namespace(da)
    accepts_numpy = has_chunks = True

    def rule(self, call: Call) -> Any:
        for keyword, value in ("out", call.out), ("stream", call.stream):
            if value is not None:
                raise self.refuse(keyword)
        if call.memory is not None:
            raise TypeError(
                "memory= does not apply to a lazy result; set chunks=, or the workers' memory_limit"
            )
        rule = next((rule for kind, rule in _RULES.items() if isinstance(call.operation, kind)), None)
        return rule(call.operation, call.x, call) if rule else NotImplemented


def _transpose(operation: Transpose, x: Any, call: Call) -> Any:
    arrangement = operation.arrangement(x.shape)
    if operation.copy is False:
        raise refuse_view("a lazy array cannot promise a view")
    check_shapes(call.scaling, arrangement)
    dtype, epilogue = find_epilogue(dtypes.canonical(x.dtype), call.scaling, operation.conj, operation.dtype)
    conversion: tuple[bool, Any] = (epilogue.conj, dtype) if epilogue else (False, None)
    meta = da.utils.meta_from_array(x, len(arrangement.merges), dtypes.for_numpy(dtype))
    if isinstance(operation, Contiguous) and not epilogue:
        return _repacked(x, call, None, arrangement.fortran)
    if arrangement.is_permutation:
        return _permuted(x, call, arrangement, operation.copy, conversion, meta)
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


def _four_bits(operation: Repack, x: Any, call: Call) -> Any:
    _known_shape(x, "bits=4")
    result = operation.checked(LIBRARY.xp, x, call.scaling).reference(LIBRARY.xp, x, None, None)
    chunks = None if call.chunks is None else _wanted_chunks(call.chunks, result)
    return _repacked(result, call, chunks, is_fortran(operation.order))


def _diagonal(operation: Diagonal, x: Any, call: Call) -> Any:
    first, second, start1, start2, others, shape = astuple(operation.line(_known_shape(x, "a diagonal")))
    meta = da.utils.meta_from_array(x, ndim=len(shape))
    if not shape[-1]:
        return _zeros(meta, (*(x.chunks[axis] for axis in others), (0,)))
    # Cut the diagonal's square at the chunk boundaries of both axes: then only square blocks are on it.
    window = {first: slice(start1, start1 + shape[-1]), second: slice(start2, start2 + shape[-1])}
    square = x[tuple(window.get(axis, slice(None)) for axis in range(x.ndim))]
    edges = sorted({0, *accumulate(square.chunks[first]), *accumulate(square.chunks[second])})
    lengths = tuple(b - a for a, b in pairwise(edges))
    square = square.rechunk({first: lengths, second: lengths}, method="tasks")
    task = _task(call, Diagonal(0, first, second))
    index = tuple(first if axis == second else axis for axis in range(x.ndim))
    return da.blockwise(task, (*others, first), square, index, meta=meta, token="cuttpy-diagonal")


def _diagonal_grad(operation: DiagonalGrad, grad: Any, call: Call) -> Any:
    shape, line = operation.line(known := _known_shape(grad, "a diagonal"))
    first, second, start1, start2, others, _ = astuple(line)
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
    task = partial(_grad_block, call.threads or 1, meta, first, second, known[-1])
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


def _sum(operation: Sum, inputs: list[Any], call: Call) -> Any:
    """A task adds up one chunk of the result. Dask cuts the terms' chunks until they agree."""
    arrays = [da.asarray(x) for x in operation.terms(inputs)]
    operation = Sum(operation.weights, operation.axes).checked(LIBRARY.xp, arrays, None)
    indexed = [each for x, axes in zip(arrays, operation.axes, strict=True) for each in (x, invert(axes))]
    task, meta = partial(_on_chunks, operation, call.threads or 1), da.utils.meta_from_array(arrays[0])
    return da.blockwise(task, tuple(range(meta.ndim)), *indexed, meta=meta, token="cuttpy-sum")


def _permuted(
    x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conversion: tuple[bool, Any], meta: Any
) -> Any:
    axes, fortran = arrangement.axes, arrangement.fortran
    task = _task(call, Transpose(axes, *conversion, copy, None, "F" if fortran else "C"))

    def transposed(x: Any) -> Any:
        return _blockwise(task, axes, x, tuple(range(x.ndim)), call.scaling, [], meta=meta)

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
    task = _task(call, Contiguous(order="F" if fortran else "C"))
    return da.blockwise(task, index, x, index, meta=x._meta, token="cuttpy-contiguous")


def _leads(lengths: Ints, counts: Ints) -> list[tuple[int | None, int]]:
    """For each group of parts: the only one that chunks can cut, and how many items one step along it is."""
    leads = []
    for group in in_groups(tuple(range(len(lengths))), counts):
        lead = next((part for part in group if lengths[part] > 1), group[0] if group else None)
        leads.append((lead, prod(lengths[part] for part in group if part != lead)))
    return leads


def _split_and_permuted(
    x: Any, call: Call, arrangement: Arrangement, conversion: tuple[bool, Any], meta: Any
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
    task = _task(call, Transpose(pattern, *conversion, lengths={f"p{part}": n for part, n in uncut.items()}))
    index = tuple(len(parts) + axis if lead is None else lead for axis, (lead, _) in enumerate(leads))
    meta = da.utils.meta_from_array(meta, len(parts))
    of_parts = [cut.get(part, (length,)) for part, length in enumerate(parts)]
    return _blockwise(
        task, arrangement.axes, x, index, call.scaling, of_parts, new_axes=uncut, adjust_chunks=cut, meta=meta
    )


def _blockwise(
    task: Callable[..., Any],
    result: Ints,
    x: Any,
    index: Ints,
    scaling: Scaling | None,
    of_parts: list[Ints],
    **options: Any,
) -> Any:
    """Each task gets its chunk's share of the factors, which may be lazy themselves. `of_parts` are the
    chunks along each part, if a pattern has split x."""
    if not scaling:
        return da.blockwise(task, result, x, index, token="cuttpy-transpose", **options)
    factors, restoring = [], list[Any]()
    for factor in scaling.alpha, scaling.bias:
        if is_number(factor):
            factors += [factor, None]
            restoring.append(None)
            continue
        if not isinstance(factor, da.Array):
            factor = da.from_array(for_numpy(factor), -1)
        names, chunks = (range(len(of_parts)), of_parts) if factor.ndim > x.ndim else (index, x.chunks)
        varying = [axis - factor.ndim for axis, length in enumerate(factor.shape) if length != 1]
        restoring.append(tuple(None if length == 1 else slice(None) for length in factor.shape))
        factor = factor[tuple(0 if length == 1 else slice(None) for length in factor.shape)]
        factor = factor.rechunk(tuple(chunks[axis] for axis in varying)) if varying else factor
        factors += [factor, tuple(names[axis] for axis in varying)]
    task = partial(_scaled, task, restoring)
    return da.blockwise(
        task, result, x, index, *factors, token="cuttpy-transpose", align_arrays=False, **options
    )


def _scaled(task: Callable[..., Any], restoring: list[Any], chunk: Any, *factors: Any) -> Any:
    """`restoring` has the index that gives each factor its axes of length 1 back."""
    alpha, bias = (
        f[index] if getattr(f, "ndim", 0) else f for f, index in zip(factors, restoring, strict=True)
    )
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


def _where(*chunks: Any) -> Any:
    module: Any = np.ma if any(map(np.ma.isMaskedArray, chunks)) else np
    return module.where(*chunks)


def _alone(chunk: Any) -> Any:
    """`blockwise` wraps a chunk in a list for each of its axes that the result lacks."""
    while isinstance(chunk, list):
        (chunk,) = chunk
    return chunk


def _task(call: Call, operation: Operation) -> Callable[..., Any]:
    """It takes one thread unless told otherwise, because the scheduler already runs a task on each core."""
    return partial(_on_chunk, operation, call.threads or 1)


def _on_chunk(operation: Operation, threads: int, chunk: Any, **factors: Any) -> Any:
    return apply(operation, _alone(chunk), threads=threads, **factors)


def _on_chunks(operation: Operation, threads: int, *chunks: Any) -> Any:
    return apply(operation, chunks, threads=threads)


def _grad_block(
    threads: int,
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
    return apply(
        DiagonalGrad(shape, Diagonal(0, first, second)), grad.astype(meta.dtype, copy=False), threads=threads
    )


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


_RULES: dict[type, Callable[..., Any]] = {
    Transpose: _transpose,
    Repack: _four_bits,
    Diagonal: _diagonal,
    DiagonalGrad: _diagonal_grad,
    Sum: _sum,
}
LIBRARY = Dask()
