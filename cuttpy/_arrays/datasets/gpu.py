"""A dataset on one side of a transfer. The dataset schedule reads or writes it, and each piece crosses the
link where it would otherwise be copied."""

from typing import Any

import numpy as np

from ..._engine.library import PLAIN, Library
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
from ..._request.virtual import members
from .. import link
from ..link.blocks import Block, Side
from ..link.ends import End
from ..link.slabs import Slabs
from ..link.staging import Crossing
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
    request = link.checked_request(call, layout)[0]
    if masks.is_masked(source) and dtypes.kind(request.dtype) in "fc":
        source = _WithNans(source)
        layout = layout._replace(dtype=dtypes.canonical(source.dtype), itemsize=source.dtype.itemsize)
        request = link.checked_request(call, layout)[0]
    target = link.target_end(call, NUMPY, None if call.out is None else _plain_library(call.out, "out", call))
    link.result_layout(call, request)
    crossing = Crossing(call, request, layout.shape, End(NUMPY, HOST, call), target)
    result, blocks = link.open_result(crossing)
    if crossing.nbytes:
        link.note_written(crossing)
        _cross(crossing, source, _stand_in(request.shape, request.dtype), crossing.result(blocks), blocks)
    return result


def download(call: Call, request: Request, layout: Layout, target: Store) -> Any:
    assert isinstance(call.operation, Transfer)
    source = End(_plain_library(call.x, "x", call), call.operation.origin, call)
    crossing = Crossing(call, request, layout.shape, source, End(NUMPY, HOST, call))
    blocks = link.open_input(crossing)
    if crossing.nbytes:
        _cross(crossing, _stand_in(layout.shape, layout.dtype), target, crossing.input(blocks), None)
    return call.out


def _plain_library(array: Any, name: str, call: Call) -> Library:
    arrays = members(array)
    library = adopt(arrays[0])[1]
    if any(map(library.is_recorded, arrays)):
        raise RuntimeError(
            f"{name} requires a gradient, which a dataset cannot carry; pass {name}.detach(), or call under "
            "no_grad()"
        )
    if library.state(arrays, call) != PLAIN:
        raise ValueError(f"{name}, a {library.name} array, has no plain memory on its GPU")
    return library


def _stand_in(shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
    """The schedule sees this in the place of the GPU's array, and only ever cuts it."""
    return np.broadcast_to(
        np.empty((), f"V{dtypes.itemsize(dtype)}" if isinstance(dtype, str) else dtype), shape
    )


def _cross(crossing: Crossing, source: Any, target: Any, on_gpu: Side, out: Any) -> None:
    if crossing.per_item > 1:
        return _cross_in_bands(crossing, source if out else target, on_gpu, out)
    crossing.choose_unit(on_gpu)
    slabs = Slabs(crossing, out)
    by_parts = Side(None, tuple([(part,) for part in range(len(crossing.lengths))]), crossing.lengths)

    def step(region: Region, values: Any, into: Any) -> None:
        on_host = by_parts.holding(region, Block(*NUMPY.describe(values if out else into), NUMPY))
        slabs.move(*((on_host, on_gpu) if out else (on_gpu, on_host)), region)

    with slabs.link:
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


def _cross_in_bands(crossing: Crossing, store: Store, on_gpu: Side, out: Any) -> None:
    """The schedule would cut through items that hold several values. Bands of whole items take its place."""
    lengths, groups = crossing.lengths, crossing.input_groups if out else crossing.result_groups
    stored = Side(None, groups, lengths, crossing.per_item)
    crossing.choose_unit(stored, on_gpu)
    slabs = Slabs(crossing, out)
    band = grown(lengths, crossing.unit, stored.order, crossing.cap // crossing.itemsize * crossing.per_item)
    with slabs.link:
        for region in grid(whole(lengths), band, stored.order):
            index = tuple([stored.ranges(region)[axis] for axis in store.order])
            values = np.empty(extents(index), store.dtype)
            block = stored.holding(
                region, Block(*NUMPY.describe(values.transpose(invert(store.order))), NUMPY)
            ).array
            if out:
                store.read(index, values)
                slabs.move(crossing.input(block), on_gpu, region)
            else:
                slabs.move(on_gpu, crossing.result(block), region)
                store.write(index, values)
