"""Dask arrays. Every operation is lazy, and each task calls cuttpy on one chunk."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise, product
from math import isnan, isqrt, prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

from .._request import dtypes
from .._request.axes import find_diagonal, find_diagonal_for_grad, permutation
from .._request.epilogue import find_epilogue
from .._request.layout import Ints
from .._request.requests import refuse_copy
from .operations import Call, Operations


class DaskOperations(Operations):
    name = "Dask"

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        self.refuse_out_and_stream(call)
        order = permutation(axes, x.ndim)
        if copy is False:
            raise refuse_copy("a lazy array cannot promise a view")
        dtype, epilogue = find_epilogue(dtypes.canonical(x.dtype), call.scaling, conj, dtype)
        meta = da.utils.meta_from_array(x, dtype=dtypes.for_numpy(dtype))
        task = _task(call, "transpose", order, copy, *((epilogue.conj, dtype) if epilogue else (False, None)))
        return da.blockwise(task, order, x, tuple(range(x.ndim)), meta=meta, token="cuttpy-transpose")

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        first, second, start1, start2, shape = find_diagonal(_known_shape(x), *where)
        others = [axis for axis in range(x.ndim) if axis not in (first, second)]
        meta = da.utils.meta_from_array(x, ndim=len(shape))
        if not shape[-1]:
            chunks = (*(x.chunks[axis] for axis in others), (0,))
            return _from_blocks("cuttpy-diagonal-" + tokenize(x, where), chunks, meta, {}, [])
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
        shape, (first, second, start1, start2, _) = find_diagonal_for_grad(_known_shape(grad), shape, where)
        # A chunk of n becomes a block of n by n, which must still fit in memory.
        depth = max(1, grad.dtype.itemsize * prod(grad.chunksize[:-1]))
        side = max(1, isqrt(parse_bytes(dask.config.get("array.chunk-size")) // depth))
        along = tuple(piece for length in grad.chunks[-1] for piece in _pieces(length, side))
        if along:
            grad = grad.rechunk({grad.ndim - 1: along}, method="tasks")

        chunks, skipped = list(grad.chunks[:-1]), {}
        for axis, start in sorted([(first, start1), (second, start2)]):
            before, after = _pieces(start, side), _pieces(shape[axis] - start - sum(along), side)
            chunks.insert(axis, (*before, *along, *after) or (0,))
            skipped[axis] = len(before)
        tasks = {}
        for block in product(*map(range, grad.numblocks[:-1]), range(len(along))):
            place = list(block[:-1])
            for axis in sorted(skipped):
                place.insert(axis, skipped[axis] + block[-1])
            size = tuple(lengths[i] for lengths, i in zip(chunks, place, strict=True))
            task = _task(call, "diagonal_grad", size, 0, first, second)
            tasks[tuple(place)] = task, (grad.name, *block)
        name = "cuttpy-diagonal-grad-" + tokenize(
            grad, shape, first, second, start1, start2, side, call.threads
        )
        return _from_blocks(
            name, tuple(chunks), da.utils.meta_from_array(grad, ndim=len(shape)), tasks, [grad]
        )

    def contiguous(self, x: Any, call: Call) -> Any:
        self.refuse_out_and_stream(call)
        return x.map_blocks(
            _task(call, "contiguous"), meta=da.utils.meta_from_array(x), token="cuttpy-contiguous"
        )


def _task(call: Call, name: str, *arguments: Any) -> Callable[[Any], Any]:
    """It takes one thread unless told otherwise, because the scheduler already runs a task on each core."""
    alpha = call.scaling.alpha if call.scaling else 1
    return partial(_on_chunk, call.perform, name, arguments, alpha, call.threads or 1)


def _on_chunk(
    perform: Callable[..., Any],
    name: str,
    arguments: tuple[Any, ...],
    alpha: complex,
    threads: int,
    chunk: Any,
) -> Any:
    return perform(name, chunk, *arguments, alpha=alpha, threads=threads)


def _known_shape(x: Any) -> Ints:
    if any(isnan(length) for length in x.shape):
        raise ValueError("a diagonal needs known chunk sizes; call compute_chunk_sizes() first")
    return tuple(map(int, x.shape))


def _pieces(length: int, most: int) -> Ints:
    return tuple(min(most, length - start) for start in range(0, length, most))


def _from_blocks(
    name: str, chunks: tuple[Ints, ...], meta: Any, tasks: dict[Ints, Any], inputs: list[Any]
) -> Any:
    """Blocks with no task are zeros."""
    layer = {}
    for place in product(*(range(len(lengths)) for lengths in chunks)):
        size = tuple(lengths[i] for lengths, i in zip(chunks, place, strict=True))
        layer[name, *place] = tasks.get(place) or (partial(np.zeros_like, meta, shape=size, order="C"),)
    return da.Array(HighLevelGraph.from_collections(name, layer, inputs), name, chunks, meta=meta)


OPERATIONS = DaskOperations()
