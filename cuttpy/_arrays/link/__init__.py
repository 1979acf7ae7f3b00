"""Transfers: operations whose result is on another device than their input.

The link between two devices is far slower than the memory of either. So only the items of the view cross it,
in the narrower of the two dtypes, and each device does its share with ordinary operations.

    blocks.py   plain memory that can be cut into slabs
    ends.py     the two devices, their streams, and where the arithmetic is done
    slabs.py    the slabs on their way through the ring of pinned buffers

A transfer that is a single slab becomes a Bound, which the memo holds. With a dataset on the host's side,
the dataset schedule cuts the array, and each of its pieces crosses here (datasets/gpu.py).
"""

from math import prod
from typing import Any

from ..._engine.binding import describe_out, join_streams
from ..._engine.library import Library
from ..._engine.overlap import check_no_self_overlap
from ..._engine.stores import whole
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import factor_shape, is_number
from ..._request.layout import MOST_BYTES, Layout, c_strides, packed_strides
from ..._request.native import native
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import refuse_view
from ..._request.requests import Request, check_out
from ..dispatch import plain_factors, route
from ..registry import library_on
from .blocks import Block, Side
from .ends import BYTE, End, arithmetic_dtype, goes_by_value
from .slabs import Crossing

# The host permutes an upload of fewer bytes itself, in less time than a launch would take.
_LEAST_LAUNCHED_BYTES = 16 << 10
# Binding looks at addresses only to tell that two arrays are apart. These are beyond any real one.
_NOWHERE, _ELSEWHERE = 1 << 60, 1 << 62


def run(call: Call, library: Library, writer: Library | None, may_cache: bool) -> Any:
    """A transfer between arrays that are plain memory. With `may_cache`, it may give a Bound in its place."""
    transfer, x, out = call.operation, call.x, call.out
    assert isinstance(transfer, Transfer)
    layout = library.describe(x)[1]
    request = checked_request(call, layout)
    source, target = End(library, transfer.origin, call), target_end(call, library, writer)
    crossing = Crossing(call, request, layout.shape, source, target)
    of_result = result_layout(call, request, writer)
    bound = _allocating(request, target) if out is None else None
    host, array = (target, out) if source.gpu else (source, x)
    crossing.drop_pages = None if host.gpu or array is None else host.library.page_dropper(array)

    if crossing.nbytes:
        sides = (
            crossing.input(Block(_NOWHERE, layout, library)),
            crossing.result(Block(_NOWHERE, of_result, library)),
        )
        crossing.choose_unit(*sides)
        if may_cache and _is_small(crossing, layout, of_result):
            return _bind(crossing, bound, layout, *sides)
    result = out if bound is None else bound.run(x, 0, None, 0, target.stream, 1, 0)
    if crossing.nbytes:
        origin, into = source.use(x, library), target.use(result, target.library)
        with crossing.open(into):
            if writer and writer.written:
                writer.written((out,))
            crossing.move(crossing.input(origin), crossing.result(into))
    return result


def checked_request(call: Call, layout: Layout) -> Request:
    assert isinstance(call.operation, Transfer)
    operation = call.operation.operation
    request = operation.request(layout, call.scaling)
    if operation.must_be_view():
        raise refuse_view(f"the result is on {call.operation.device}")
    return request


def target_end(call: Call, library: Library, writer: Library | None) -> End:
    assert isinstance(call.operation, Transfer)
    device = call.operation.device
    return End(writer or library_on(library, call.operation.origin, device), device, call)


def result_layout(call: Call, request: Request, writer: Library | None) -> Layout:
    """That of `out`, which this checks, or of a fresh result."""
    assert isinstance(call.operation, Transfer)
    if writer is None:
        strides = (packed_strides if request.fortran else c_strides)(request.shape, request.itemsize)
        return Layout(request.shape, strides, request.dtype, request.itemsize, call.operation.device)
    layout = describe_out(writer, call.out)[1]
    check_out(layout, request.shape, request.dtype, layout.device)
    check_no_self_overlap(layout)
    return layout


def allocate(request: Request, target: End, x: Any) -> Any:
    return _allocating(request, target).run(x, 0, None, 0, target.stream, 1, 0)


def _allocating(request: Request, target: End) -> native.Bound:
    """A Bound that only makes the result."""
    if (nbytes := prod(request.shape) * request.itemsize) > MOST_BYTES:
        raise MemoryError(f"a result of shape {request.shape} would take more than 2**63 - 1 bytes")
    bound = native.Bound(target.library.native, target.gpu, 0, None, 0, 0)
    allocator = target.library.allocator(request.shape, request.dtype, target.device, request.fortran)
    bound.allocate_with(allocator, request.shape, nbytes)
    return bound


def _is_small(crossing: Crossing, *layouts: Layout) -> bool:
    """Whether it is one slab to or from the host, and one operation can take the factors as they are
    given."""
    source, target, scaling = crossing.source, crossing.target, crossing.call.scaling
    if (source.gpu and target.gpu) or crossing.nbytes > crossing.buffer_bytes:
        return False
    low, high = layouts[bool(source.gpu)].span
    if crossing.drop_pages and high - low > crossing.buffer_bytes:
        return False
    if not (scaling and (end := crossing.converter)):
        return True
    readable, owners = plain_factors(scaling, crossing.call._replace(stream=end.stream))
    for factor, owner in zip((readable.alpha, readable.bias), owners, strict=True):
        if is_number(factor):
            continue
        place = owner.describe(factor)[1].device if owner else HOST
        if place == HOST:
            fits = not end.gpu or goes_by_value(
                factor_shape(factor), arithmetic_dtype(factor, crossing.request)
            )
        else:
            fits = place == end.device and owner is end.library and not end.library.producer
        if not fits or crossing.lengths != layouts[0].shape:
            return False
    return readable is scaling


def _bind(
    crossing: Crossing, bound: native.Bound | None, layout: Layout, x: Side, result: Side
) -> native.Bound:
    """The two operations of the one slab are bound as any call's are, and native code runs them."""
    call, source, target = crossing.call, crossing.source, crossing.target
    host, card = (target, source) if source.gpu else (source, target)
    is_tiny = crossing.nbytes < _LEAST_LAUNCHED_BYTES and crossing.converter is not target
    staging = crossing.staging(x, result, leads=result if is_tiny else None)
    everything = whole(crossing.lengths)
    staged = crossing.staged(staging, everything)

    stages = {}
    for end, side in (source, x), (target, result):
        block = Block(_ELSEWHERE, staged._replace(device=end.device), end.library)
        own, lengths = Block(_NOWHERE, side.array.layout, end.library), crossing.lengths
        if end is source and staging.repeated:
            block = block.without_repeats()
            own, lengths = own.view(block.shape, own.layout.strides), block.shape
        arrays = [(own, side.groups), (block, staging.leader.groups)]
        (first, of_first), (second, of_second) = arrays if end is source else arrays[::-1]
        operation, converts = crossing.operation(end, of_first, of_second, lengths), crossing.converter is end
        stage = route(
            Call(
                operation,
                first,
                second,
                end.work,
                call.threads,
                call.scaling if converts else None,
                plain=call.plain,
            ),
            True,
        )
        stages[end] = (
            stage,
            first,
            converts,
            crossing.lies_as_staged(end, side, staging, everything, block.layout),
        )

    low, high = staged.span
    scratch = card.library.allocator((high - low,), BYTE, card.device)
    assert card.gpu
    small = native.SmallTransfer(
        card is target,
        card.gpu,
        card.library.native,
        host.library.native,
        stages[host],
        stages[card],
        low,
        high,
        crossing.buffer_bytes,
        scratch,
    )
    if bound is None:
        bound = native.Bound(source.library.native, target.gpu, 0, None, 0, 0)
        bound.write_to(target.library.native, 0, 0, 0, 0)
    small.attach(bound)
    join_streams(bound, card.gpu, card.library, card.library, card.stream)
    return bound
