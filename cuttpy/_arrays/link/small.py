"""A transfer of one slab between the host and a GPU, as a Bound. Its two operations are bound as any call's
are, and native/binding/link.h runs them."""

from typing import Any

from ..._engine.binding import join_streams
from ..._engine.stores import whole
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import factor_shape, is_number
from ..._request.layout import Layout
from ..._request.native import native
from ..dispatch import plain_factors, route
from .blocks import BYTE, ELSEWHERE, NOWHERE, Block, Side
from .ends import End, arithmetic_dtype, goes_by_value
from .staging import Crossing, Staging

# The host permutes an upload of fewer bytes itself, in less time than a launch would take.
_LEAST_LAUNCHED_BYTES = 16 << 10


def is_small(crossing: Crossing, of_x: Layout, of_result: Layout) -> bool:
    """Whether it is one slab to or from the host, and its operation can take the factors as given."""
    source, target, scaling = crossing.source, crossing.target, crossing.call.scaling
    if (
        (source.gpu and target.gpu)
        or crossing.nbytes > crossing.buffer_bytes
        or crossing.has_misaligned_items
    ):
        return False
    low, high = (of_result if source.gpu else of_x).span
    host, array = (target, crossing.call.out) if source.gpu else (source, crossing.call.x)
    if high - low > crossing.buffer_bytes and array is not None and host.library.page_dropper(array):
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
        if not fits or crossing.lengths != of_x.shape:
            return False
    return readable is scaling


def bind(crossing: Crossing, of_x: Layout, of_result: Layout, bound: native.Bound | None) -> native.Bound:
    """`bound` allocates the result, and is None for a call with an `out`."""
    source, target = crossing.source, crossing.target
    x = crossing.input(Block(NOWHERE, of_x, source.library))
    result = crossing.result(Block(NOWHERE, of_result, target.library))
    crossing.choose_unit(x, result)
    is_tiny = crossing.nbytes < _LEAST_LAUNCHED_BYTES and crossing.converter is not target
    staging = crossing.staging(result if is_tiny else crossing.leader(x, result), x, False)
    staged = crossing.staged(staging, whole(crossing.lengths))
    stages = {
        end: _stage(crossing, end, side, staging, staged) for end, side in ((source, x), (target, result))
    }

    host, card = (target, source) if source.gpu else (source, target)
    assert card.gpu
    low, high = staged.span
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
        card.library.allocator((high - low,), BYTE, card.device),
    )
    if bound is None:
        bound = native.Bound(source.library.native, target.gpu, 0, None, 0, 0)
        bound.write_to(target.library.native, 0, 0, 0, 0)
    small.attach(bound)
    if crossing.converter is card:
        bound.hold_while_aligned(*((of_x.itemsize, 1) if card is source else (1, of_result.itemsize)))
    join_streams(bound, card.gpu, card.library, card.library, card.stream)
    return bound


def _stage(crossing: Crossing, end: End, side: Side, staging: Staging, layout: Layout) -> tuple[Any, ...]:
    """The fields of a SmallTransfer's Stage."""
    own, staged = side.array, Block(ELSEWHERE, layout._replace(device=end.device), end.library)
    lengths, call, converts = crossing.lengths, crossing.call, crossing.converter is end
    if end is crossing.target:
        x, out, groups = staged, own, (staging.leader.groups, side.groups)
    else:
        x, out, groups = own, staged, (side.groups, staging.leader.groups)
        if staging.repeated:
            x, out = x.without_repeats(), out.without_repeats()
            staged, lengths = out, out.shape
    operation, scaling = crossing.operation(end, *groups, lengths), call.scaling if converts else None
    bound = route(Call(operation, x, out, end.work, call.threads, scaling, plain=call.plain), True)
    return bound, x, converts, crossing.lies_as_staged(end, side, staging, staged.layout)
