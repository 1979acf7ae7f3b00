"""A sum as a schedule: its terms in order, slab by slab, so that the result goes to main memory once."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .._backends import gpu_for
from .._backends.cpu import machine
from .._planner.boxes import Box
from .._planner.sums import Cache, TermGroup, passes
from .._request.devices import HOST, gpu_number
from .._request.keywords import make_scaling, refuse_stream
from .._request.layout import Ints
from .._request.native import native
from .._request.requests import Request, transposing
from .._request.terms import Term, check_devices, check_terms
from .adapter import Adapter
from .binding import Target, bind, open_target

_MIB = 1 << 20


class Addend(NamedTuple):
    """A checked term: out = alpha * x transposed + beta * out."""

    adapter: Adapter
    x: Any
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
    from .._backends.cuda.devices import import_cupy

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


def addends_of(terms: Sequence[Term], adapters: Sequence[Adapter], beta: complex) -> list[Addend]:
    described = [adapter.describe(x) for adapter, (_, x, _) in zip(adapters, terms, strict=True)]
    layouts, addends = [layout for _, layout in described], []
    check_devices([layout.device for layout in layouts])
    for k, (alpha, x, axes) in enumerate(check_terms(terms, layouts)):
        keep = 1 if k else beta
        request = transposing(layouts[k], axes, make_scaling(alpha, keep, True))
        addends.append(Addend(adapters[k], x, described[k][0], request, alpha, keep))
    return addends


def is_large(addends: Sequence[Addend]) -> bool:
    request = addends[0].request
    return prod(request.shape) * request.itemsize >= least_bytes(request.src.device)


def open_out(addends: Sequence[Addend], out: Any, writer: Adapter) -> Target:
    targets = [open_target(writer, out, addend.request, addend.address) for addend in addends]
    return targets[0]


def add_up(addends: Sequence[Addend], out: Any, writer: Adapter, stream: Any, threads: int) -> None:
    target = open_out(addends, out, writer)
    layout = target.layout
    if layout.device == HOST and stream is not None:
        raise refuse_stream(stream)
    terms = tuple([addend.strides for addend in addends])
    schedule = [TermGroup(range(len(terms)), None)]
    if is_large(addends):
        schedule = passes(layout.shape, layout.strides, terms, layout.itemsize, cache_of(layout.device))
    for numbers, slab in schedule:
        group = addends[numbers.start : numbers.stop]
        if slab and layout.device == HOST:
            _add_on_host(group, target, slab, threads)
        else:
            _add_by_calls(group, out, target, slab or layout.shape, stream, threads)
    if target.adapter.written:
        target.adapter.written(out)


def _add_on_host(addends: Sequence[Addend], target: Target, slab: Box, threads: int) -> None:
    shape, strides, _, itemsize, _ = target.layout
    loops = sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda i: abs(strides[i]))

    def along(numbers: Ints) -> list[int]:
        return [numbers[axis] for axis in loops]

    # Streaming stores spare reading the result, unless it is read anyway or would have stayed in the cache.
    stream = not addends[0].beta and 2 * prod(shape) * itemsize > machine.HOST.l3_share(1 / 2)
    total = native.Sum(target.address, along(shape), along(strides), along(slab), stream)
    for each in addends:
        total.add(each.address, along(each.strides), itemsize, each.request.epilogue, each.alpha, each.beta)
    total.run(machine.MACHINE, addends[0].adapter.library, threads)


def _add_by_calls(
    addends: Sequence[Addend], out: Any, target: Target, slab: Box, stream: Any, threads: int
) -> None:
    """A call for each term of each slab."""

    def bound(addend: Addend, extents: Ints) -> native.Bound:
        request = addend.request
        lengths = tuple([extents[request.axes.index(axis)] for axis in range(len(extents))])
        part = request._replace(src=request.src._replace(shape=lengths), shape=extents)
        onto = target._replace(layout=target.layout._replace(shape=extents))
        return bind(addend.adapter, part, onto, stream, threads, None)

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


def allocate(addend: Addend, stream: Any) -> Any:
    """A result with nothing in it yet."""
    adapter, request = addend.adapter, addend.request
    device = request.src.device
    bound = native.Bound(adapter.library, None if device == HOST else gpu_for(device), 0, None, 0, 0)
    nbytes = prod(request.shape) * request.itemsize
    bound.allocate_with(adapter.allocator(request.shape, None, device), request.shape, nbytes)
    return bound.run(addend.x, 0, None, 0, stream, 1, 0)
