"""A dataset on one side of a transfer. The dataset schedule reads or writes it, and each piece crosses the
link where it would otherwise be copied."""

from typing import Any

import numpy as np

from ..._engine.library import PLAIN
from ..._engine.stores import Region, Store, Wrapper, extents, grid, whole
from ..._planner.link import grown
from ..._request import dtypes
from ..._request.axes import invert
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.layout import Layout
from ..._request.memory import memory_bytes
from ..._request.operations.transfer import Transfer
from ..._request.requests import Request
from .. import link
from ..link.blocks import Block, Side
from ..link.ends import End
from ..link.slabs import Crossing
from ..numpy import NUMPY
from ..registry import adopt
from . import masks, schedule


class _WithNans(Wrapper):
    """A masked store's values as floats that hold them exactly, with NaN for each that is missing."""

    inner: Any

    def __init__(self, inner: Store) -> None:
        wide = np.dtype(np.float32 if inner.dtype.itemsize <= 2 else np.float64)
        super().__init__(inner, inner.dtype if inner.dtype.kind in "fc" else wide)

    def read(self, region: Region, into: Any) -> None:
        values = self.inner.fetch(region)
        into[...] = np.asarray(values)
        np.copyto(into, np.nan, where=np.ma.getmaskarray(values))

    def write(self, region: Region, values: Any) -> None:
        raise NotImplementedError


def upload(call: Call, source: Store, layout: Layout) -> Any:
    request = link.checked_request(call, layout)
    if masks.is_masked(source) and dtypes.kind(request.dtype) in "fc":
        source = _WithNans(source)
        layout = layout._replace(dtype=dtypes.canonical(source.dtype), itemsize=source.dtype.itemsize)
        request = link.checked_request(call, layout)
    writer = None if call.out is None else adopt(call.out)[1]
    if writer is not None:
        _check_plain(call.out, "out", call)
    target = link.target_end(call, NUMPY, writer)
    link.result_layout(call, request, writer)
    crossing = Crossing(call, request, layout.shape, End(NUMPY, HOST, call), target)
    result = link.allocate(request, target, call.x) if writer is None else call.out
    if crossing.nbytes:
        block = target.use(result, target.library)
        if writer and writer.written:
            writer.written((result,))
        _cross(crossing, source, _stand_in(request.shape, request.dtype), crossing.result(block), block)
    return result


def download(call: Call, request: Request, layout: Layout, target: Store) -> Any:
    assert isinstance(call.operation, Transfer)
    _check_plain(call.x, "x", call)
    source = End(adopt(call.x)[1], call.operation.origin, call)
    crossing = Crossing(call, request, layout.shape, source, End(NUMPY, HOST, call))
    if crossing.nbytes:
        side = crossing.input(source.use(call.x, source.library))
        _cross(crossing, _stand_in(layout.shape, layout.dtype), target, side, None)
    return call.out


def _check_plain(array: Any, name: str, call: Call) -> None:
    library = adopt(array)[1]
    if library.is_recorded(array):
        raise RuntimeError(
            f"{name} requires a gradient, which a dataset cannot carry; pass {name}.detach(), or call under "
            "no_grad()"
        )
    if library.state([array], call) != PLAIN:
        raise ValueError(f"{name}, a {library.name} array, has no plain memory on its GPU")


def _stand_in(shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
    """The schedule sees this in the place of the GPU's array, and only ever cuts it."""
    return np.broadcast_to(
        np.empty((), f"V{dtypes.itemsize(dtype)}" if isinstance(dtype, str) else dtype), shape
    )


def _cross(crossing: Crossing, source: Any, target: Any, on_gpu: Side, out: Block | None) -> None:
    if crossing.per_item > 1:
        return _cross_in_bands(crossing, source if out else target, on_gpu, out)
    crossing.choose_unit(on_gpu)
    by_parts = Side(None, tuple([(part,) for part in range(len(crossing.lengths))]), crossing.lengths)

    def step(region: Region, values: Any, into: Any) -> None:
        on_host = by_parts.holding(region, Block(*NUMPY.describe(values if out else into), NUMPY))
        crossing.move(*((on_host, on_gpu) if out else (on_gpu, on_host)), region)

    with crossing.open(out):
        schedule.transpose(
            source,
            target,
            crossing.arrangement,
            step,
            is_new=False,
            is_plain=False,
            adds=crossing.scaling.beta != 0,
            memory=None if crossing.memory is None else memory_bytes(crossing.memory),
            overlap=False,  # The copies overlap the reading already, and a stream may belong to this thread.
        )


def _cross_in_bands(crossing: Crossing, store: Store, on_gpu: Side, out: Block | None) -> None:
    """The schedule would cut through items that hold several values. Bands of whole items take its place."""
    lengths, groups = crossing.lengths, crossing.input_groups if out else crossing.result_groups
    stored = Side(None, groups, lengths, crossing.per_item)
    crossing.choose_unit(stored, on_gpu)
    band = grown(lengths, crossing.unit, stored.order, crossing.cap // crossing.itemsize * crossing.per_item)
    with crossing.open(out):
        for region in grid(whole(lengths), band, stored.order):
            index = tuple([stored.ranges(region)[axis] for axis in store.order])
            values = np.empty(extents(index), store.dtype)
            block = stored.holding(
                region, Block(*NUMPY.describe(values.transpose(invert(store.order))), NUMPY)
            ).array
            if out:
                store.read(index, values)
                crossing.move(crossing.input(block), on_gpu, region)
            else:
                crossing.move(on_gpu, crossing.result(block), region)
                store.write(index, values)
