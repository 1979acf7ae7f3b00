"""Dask arrays. Every operation is lazy, and each task calls cuttpy on one chunk."""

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

from .. import _dtypes, _ops
from .._planner.axes import find_diagonal, find_diagonal_for_grad, permutation
from .._planner.key import Ints
from .._request import Options, find_epilogue
from .adapter import Adapter, Where, refuse_copy


class DaskAdapter(Adapter):
    name = "Dask"

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        order, threads = permutation(axes, x.ndim), self._threads(options)
        if options.copy is False:
            raise refuse_copy("a lazy array cannot promise a view")
        dtype, epilogue = find_epilogue(_dtypes.canonical(x.dtype), options)
        keywords: dict[str, Any] = {"axes": order, "threads": threads, "copy": options.copy}
        if epilogue:
            keywords |= {
                "alpha": options.scaling.alpha if options.scaling else 1,
                "conj": epilogue.conj,
                "dtype": dtype,
            }
        meta = da.utils.meta_from_array(x, dtype=_dtypes.for_numpy(dtype))
        task = partial(_ops.transpose, **keywords)
        return da.blockwise(task, order, x, tuple(range(x.ndim)), meta=meta, token="cuttpy-transpose")

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        threads = self._threads(options)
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
        task = partial(_ops.diagonal, axis1=first, axis2=second, threads=threads)
        index = tuple(first if axis == second else axis for axis in range(x.ndim))
        return da.blockwise(task, (*others, first), square, index, meta=meta, token="cuttpy-diagonal")

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        threads = self._threads(options)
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
            task = partial(_ops.diagonal_grad, shape=size, axis1=first, axis2=second, threads=threads)
            tasks[tuple(place)] = task, (grad.name, *block)
        name = "cuttpy-diagonal-grad-" + tokenize(grad, shape, first, second, start1, start2, side, threads)
        return _from_blocks(
            name, tuple(chunks), da.utils.meta_from_array(grad, ndim=len(shape)), tasks, [grad]
        )

    def contiguous(self, x: Any, options: Options) -> Any:
        task = partial(_ops.ascontiguousarray, threads=self._threads(options))
        return x.map_blocks(task, meta=da.utils.meta_from_array(x), token="cuttpy-contiguous")

    def _threads(self, options: Options) -> int:
        """The scheduler already runs a task on each core."""
        self.refuse_out_and_stream(options)
        return options.threads or 1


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


ADAPTER = DaskAdapter()
