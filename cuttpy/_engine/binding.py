"""Join a request to its executable. The Bound that results is native, and serves every later call whose
arrays have the same layouts."""

from math import prod
from typing import Any, NamedTuple

from .._backends import gpu_for
from .._backends.executable import Executable
from .._request.devices import HOST
from .._request.key import make_key
from .._request.keywords import refuse_stream
from .._request.layout import MOST_BYTES, Ints, Layout, c_strides
from .._request.native import native
from .._request.requests import Request, check_out
from .adapter import Adapter
from .cache import plan_cache
from .overlap import check_disjoint, check_no_self_overlap


class Target(NamedTuple):
    """A checked `out`."""

    adapter: Adapter
    address: int
    layout: Layout


def open_target(adapter: Adapter, out: Any, request: Request, src_address: int) -> Target:
    address, layout = adapter.describe(out)
    check_out(layout, request.shape, request.dtype, request.src.device)
    if not adapter.is_writable(out):
        raise ValueError("out is read-only")
    check_no_self_overlap(layout)
    check_disjoint(src_address + request.src_offset, request.src, address, layout)
    return Target(adapter, address, layout)


def bind(
    adapter: Adapter,
    request: Request,
    target: Target | None,
    stream: Any,
    threads: int,
    held: Executable | None,
) -> native.Bound:
    """`held` is a plan's executable, which is used in place of a look-up of its key."""
    src, strides, dst_offset = request.src, target.layout.strides if target else None, 0
    gpu, nbytes = _gpu(src.device, stream), prod(request.shape) * request.itemsize
    if nbytes > MOST_BYTES:
        raise MemoryError(f"a result of shape {request.shape} would take more than 2**63 - 1 bytes")
    if request.onto:
        dst_offset, strides = request.onto.layout(strides or c_strides(request.shape, src.itemsize))
    key = request.key(strides)
    executable = held if held and held.key == key else plan_cache._get(key)
    bound = native.Bound(adapter.library, gpu, threads, executable, request.src_offset, dst_offset)
    if executable is held:
        bound.counted = False
    if target:
        low, high = src.span
        bound.write_to(
            target.adapter.library, low + request.src_offset, high + request.src_offset, *target.layout.span
        )
    else:
        dtype = request.dtype if request.epilogue else None
        allocator = adapter.fortran_allocator if request.fortran else adapter.allocator
        bound.allocate_with(allocator(request.shape, dtype, src.device), request.shape, nbytes)
    if request.onto and nbytes:
        bound.zeroed_bytes = nbytes
        if target and not target.layout.is_packed:
            _spread_zeros(bound, target.layout)
    if gpu and (target or adapter.producer):
        _order(bound, gpu, adapter, target and target.adapter, stream)
    return bound


def bind_view(adapter: Adapter, device: str, axes: Ints | None, stream: Any) -> native.Bound:
    gpu = _gpu(device, stream)
    bound = native.Bound(adapter.library, gpu, 0, None, 0, 0)
    bound.allocate_with(lambda x, stream: (adapter.view(x, axes), 0), (), 0)
    if gpu:
        _order(bound, gpu, adapter, None, stream)
    return bound


def _gpu(device: str, stream: Any) -> native.Gpu | None:
    if device != HOST:
        return gpu_for(device)
    if stream is not None:
        raise refuse_stream(stream)
    return None


def _spread_zeros(bound: native.Bound, out: Layout) -> None:
    """A strided array is filled from its own first item: a captured graph would outlive a temporary."""
    bound.zeroed_bytes = out.itemsize
    axes = sorted(zip(out.strides, out.shape, strict=True), key=lambda axis: -abs(axis[0]))
    for k, (stride, length) in enumerate(axes):
        strides, shape = zip((stride, length - 1), *axes[k + 1 :], strict=True)
        key = make_key(shape, tuple(range(len(shape))), out.itemsize, out.device, (0,) * len(shape), strides)
        bound.spread(plan_cache._get(key), stride)


def _order(
    bound: native.Bound, gpu: native.Gpu, adapter: Adapter, writer: Adapter | None, stream: Any
) -> None:
    """The work waits for each array's producer, and for the current stream of another library's `out`. Those
    then wait for it. Who names a stream orders the libraries' own."""
    number, of_x, of_out = gpu.number, adapter.producer, writer.producer if writer else None
    if writer and writer is not adapter and not of_out and stream is None:
        current = writer.stream

        def of_out(out: Any) -> int:
            return current(None, number)

    def producers(x: Any, out: Any) -> list[int]:
        streams = of_x and of_x(x), of_out and of_out(out)
        return [each for each in streams if each]

    if of_x or of_out:
        bound.producers = producers
