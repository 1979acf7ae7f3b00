"""Join a request to its executable. The Bound that results is native, and serves every later call whose
arrays have the same layouts."""

from math import prod
from typing import Any, NamedTuple

from .._backends.executable import Executable
from .._request.key import make_key
from .._request.layout import MOST_BYTES, Layout, c_strides
from .._request.native import native
from .._request.operations import View
from .._request.requests import Request, check_out
from .cache import plan_cache
from .library import Library
from .overlap import check_disjoint, check_no_self_overlap
from .streams import gpu_of, own_stream, streams_to_join


class Target(NamedTuple):
    """A checked `out`."""

    library: Library
    address: int
    layout: Layout


def describe_out(library: Library, out: Any) -> tuple[int, Layout]:
    if not library.is_writable(out):
        raise ValueError("out is read-only")
    return library.describe(out)


def open_target(library: Library, out: Any, request: Request, src_address: int) -> Target:
    address, layout = describe_out(library, out)
    check_out(layout, request.shape, request.dtype, request.src.device)
    check_no_self_overlap(layout)
    check_disjoint(src_address + request.src_offset, request.src, address, layout)
    return Target(library, address, layout)


def bind(
    library: Library,
    request: Request,
    target: Target | None,
    stream: Any,
    threads: int,
    held: Executable | None,
) -> native.Bound:
    """`held` is a plan's executable, which is used in place of a look-up of its key."""
    src, strides, dst_offset = request.src, target.layout.strides if target else None, 0
    gpu, nbytes = gpu_of(src.device, stream), prod(request.shape) * request.itemsize
    if nbytes > MOST_BYTES:
        raise MemoryError(f"a result of shape {request.shape} would take more than 2**63 - 1 bytes")
    if request.onto:
        dst_offset, strides = request.onto.layout(strides or c_strides(request.shape, src.itemsize))
    key = request.key(strides)
    executable = held if held and held.key == key else plan_cache._get(key)
    bound = native.Bound(library.native, gpu, threads, executable, request.src_offset, dst_offset)
    if executable is held:
        bound.counted = False
    if target:
        low, high = src.span
        bound.write_to(
            target.library.native, low + request.src_offset, high + request.src_offset, *target.layout.span
        )
    else:
        dtype = request.dtype if request.epilogue else None
        bound.allocate_with(
            library.allocator(request.shape, dtype, src.device, request.fortran), request.shape, nbytes
        )
    if request.onto and nbytes:
        bound.zeroed_bytes = nbytes
        if target and not target.layout.is_packed:
            _spread_zeros(bound, target.layout)
    if gpu and (target or library.producer):
        join_streams(bound, gpu, library, target.library if target else library, stream)
    return bound


def bind_view(library: Library, view: View, device: str, stream: Any) -> native.Bound:
    gpu, xp = gpu_of(device, stream), library.xp
    bound = native.Bound(library.native, gpu, 0, None, 0, 0)
    if view == View():
        bound.allocate_with(lambda x, stream: (xp.itself(x), 0), (), 0)
    else:
        bound.allocate_with(lambda x, stream: (view.of(xp, x), 0), (), 0)
    if gpu:
        join_streams(bound, gpu, library, library, stream)
    return bound


def allocate(library: Library, request: Request, x: Any, stream: Any) -> Any:
    """A result with nothing in it yet."""
    device = request.src.device
    bound = native.Bound(library.native, gpu_of(device, stream), 0, None, 0, 0)
    allocator = library.allocator(request.shape, request.dtype if request.epilogue else None, device)
    bound.allocate_with(allocator, request.shape, prod(request.shape) * request.itemsize)
    return bound.run(x, 0, None, 0, stream, 1, 0)


def _spread_zeros(bound: native.Bound, out: Layout) -> None:
    """A strided array is filled from its own first item: a captured graph would outlive a temporary."""
    bound.zeroed_bytes = out.itemsize
    axes = sorted(zip(out.strides, out.shape, strict=True), key=lambda axis: -abs(axis[0]))
    for k, (stride, length) in enumerate(axes):
        strides, shape = zip((stride, length - 1), *axes[k + 1 :], strict=True)
        key = make_key(shape, tuple(range(len(shape))), out.itemsize, out.device, (0,) * len(shape), strides)
        bound.spread(plan_cache._get(key), stride)


def join_streams(
    bound: native.Bound, gpu: native.Gpu, library: Library, writer: Library, stream: Any
) -> None:
    """The Bound outlives the stream, so only whether there was one is kept."""
    given, number = None if stream is None else True, gpu.number

    def other_streams(x: Any, out: Any, work: int) -> list[int]:
        of_out = None if out is None else own_stream(writer, out, library, given, number)
        return streams_to_join(gpu, work, (own_stream(library, x, library, given, number), of_out))

    if library.producer or writer.producer or (writer is not library and stream is None):
        bound.other_streams = other_streams
