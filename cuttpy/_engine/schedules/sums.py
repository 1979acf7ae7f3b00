"""A sum as a schedule: its terms in order, slab by slab, so that the result goes to main memory once."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from ..._backends.cpu import machine
from ..._planner.boxes import Box
from ..._planner.sums import Cache, TermGroup, passes
from ..._request.call import Call
from ..._request.devices import HOST, gpu_number
from ..._request.layout import Ints
from ..._request.native import native
from ..._request.operations.sums import Sum
from ..._request.operations.transpose import Transpose
from ..._request.requests import Request
from ..binding import Target, allocate, bind, open_target
from ..cache import plan_cache
from ..library import Library
from ..streams import gpu_of

_MIB = 1 << 20


class Addend(NamedTuple):
    """A checked term: out = alpha * x transposed + beta * out."""

    library: Library
    x: Any
    source: int  # the number of that input
    address: int
    request: Request
    alpha: complex
    beta: complex

    @property
    def strides(self) -> Ints:
        """Along the result's axes."""
        strides = self.request.src.strides
        return tuple([strides[axis] for axis in self.request.axes])


@cache
def _l2_bytes(device: str) -> int:
    """An architecture is taken to have an H100's."""
    if (number := gpu_number(device)) is None:
        return 50 * _MIB
    from ..._backends.cuda.devices import import_cupy

    return int(import_cupy().cuda.runtime.getDeviceProperties(number)["l2CacheSize"])


def cache_of(device: str) -> Cache:
    if device == HOST:
        # A thread's L2 cache holds the slab, the term being added and the term being fetched.
        l2 = machine.HOST.l2_bytes
        return Cache(l2, min(2 * l2, _MIB), 128, l2 // 256, 0.6, 2.6)
    # The L2 cache of a large GPU is two halves that repeat each other. Its size goes with the speed of its
    # memory, so on any card a launch takes about as long as moving a tenth of it.
    l2 = _l2_bytes(device)
    return Cache(l2, l2 // 4, 64, l2 // 10, 0, 3)


def least_bytes(device: str) -> int:
    """A smaller result stays in the cache from one term to the next anyway."""
    return machine.HOST.l3_share(1 / 16) if device == HOST else _l2_bytes(device) // 2


def run(call: Call, libraries: list[Library], writer: Library | None, may_cache: bool) -> Any:
    addends, out = _addends(call, libraries), call.out
    first = addends[0]
    gpu_of(first.request.src.device, call.stream)
    target = [open_target(writer, out, each.request, each.address) for each in addends][0] if writer else None  # noqa: RUF015
    is_large = prod(first.request.shape) * first.request.itemsize >= least_bytes(first.request.src.device)
    shares_streams = all(each is first.library for each in libraries) and not first.library.producer
    if may_cache and shares_streams and not is_large and first.source == 0:
        return _bind_terms(call, addends, target)
    if not target:
        out = allocate(first.library, first.request, first.x, call.stream)
        writer = first.library.of_results
        target = Target(writer, *writer.describe(out))

    layout, terms = target.layout, tuple([addend.strides for addend in addends])
    schedule = [TermGroup(range(len(terms)), None)]
    if is_large:
        schedule = passes(layout.shape, layout.strides, terms, layout.itemsize, cache_of(layout.device))
    for numbers, slab in schedule:
        group = addends[numbers.start : numbers.stop]
        if slab and layout.device == HOST:
            _add_on_host(group, target, slab, call.threads)
        else:
            _add_by_calls(group, out, target, slab or layout.shape, call.stream, call.threads)
    if target.library.written:
        target.library.written((out,))
    return out


def _addends(call: Call, libraries: list[Library]) -> list[Addend]:
    operation, beta = call.operation, call.scaling.beta if call.scaling else 0
    assert isinstance(operation, Sum)
    described = [library.describe(x) for library, x in zip(libraries, call.x, strict=True)]
    operation = operation.checked(libraries[0].xp, [layout for _, layout in described], call.scaling)
    addends, device = [], described[0][1].device
    for k, source in enumerate(operation.terms(range(len(operation.axes)))):
        address, layout = described[source]
        if layout.device != device:
            raise ValueError(f"terms[{k}] is on {layout.device}, but terms[0] is on {device}")
        request = Transpose(operation.axes[k]).request(layout, operation.scaling(k, beta))
        weight = operation.weights[k]
        addends.append(
            Addend(libraries[source], call.x[source], source, address, request, weight, 1 if k else beta)
        )
    return addends


def _bind_terms(call: Call, addends: list[Addend], target: Target | None) -> native.Bound:
    """One Bound that adds the terms in order."""
    first, strides = addends[0], target.layout.strides if target else None
    bound = bind(first.library, first.request, target, call.stream, call.threads, None)
    for each in addends[1:]:
        bound.add_term(plan_cache._get(each.request.key(strides)), each.source, *each.request.src.span)
    return bound


def _add_on_host(addends: Sequence[Addend], target: Target, slab: Box, threads: int) -> None:
    shape, strides, _, itemsize, _ = target.layout
    loops = sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda i: abs(strides[i]))

    def along(numbers: Ints) -> list[int]:
        return [numbers[axis] for axis in loops]

    # Non-temporal stores spare reading the result, unless it is read anyway or would stay in the cache.
    nontemporal = not addends[0].beta and 2 * prod(shape) * itemsize > machine.HOST.l3_share(1 / 2)
    total = native.Sum(target.address, along(shape), along(strides), along(slab), nontemporal)
    for each in addends:
        total.add(each.address, along(each.strides), itemsize, each.request.epilogue, each.alpha, each.beta)
    total.run(machine.MACHINE, addends[0].library.native, threads)


def _add_by_calls(
    addends: Sequence[Addend], out: Any, target: Target, slab: Box, stream: Any, threads: int
) -> None:
    """A call for each term of each slab."""

    def bound(addend: Addend, extents: Ints) -> native.Bound:
        request = addend.request
        lengths = tuple([extents[request.axes.index(axis)] for axis in range(len(extents))])
        part = request._replace(src=request.src._replace(shape=lengths), shape=extents)
        onto = target._replace(layout=target.layout._replace(shape=extents))
        return bind(addend.library, part, onto, stream, threads, None)

    shape, strides = target.layout[:2]
    bounds: dict[Ints, list[native.Bound]] = {}
    for starts in product(
        *[range(0, length, extent or 1) for length, extent in zip(shape, slab, strict=True)]
    ):
        extents = tuple([min(e, n - start) for e, n, start in zip(slab, shape, starts, strict=True)])
        if extents not in bounds:
            bounds[extents] = [bound(addend, extents) for addend in addends]
        dst = target.address + _offset(starts, strides)
        for each, run in zip(addends, bounds[extents], strict=True):
            src = each.address + _offset(starts, each.strides)
            run.run(each.x, src, out, dst, stream, each.alpha, each.beta)


def _offset(index: Ints, strides: Ints) -> int:
    return sum([i * stride for i, stride in zip(index, strides, strict=True)])
