"""Make a CUDA device and stream current in CuPy, which is where the back end launches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from .._backends.cuda import using
from .._backends.nvrtc import import_cupy
from .._planner.axes import integer
from .addressed import View

_LEGACY = 0, 1


class _Handle(NamedTuple):
    value: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.value


def handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    try:
        handle = integer(stream, "stream")
    except TypeError:
        raise TypeError(
            "stream must be a CuPy or torch stream, an object with __cuda_stream__ or an integer handle, "
            f"not {type(stream).__name__}"
        ) from None
    if not 0 <= handle < 2**63:
        raise ValueError(f"stream={handle} is not a stream handle")
    return handle


@lru_cache(64)
def _wrap(handle: int, device: int) -> Any:
    """CuPy may note the device that is current when it wraps a handle, so that is part of the key."""
    cuda = import_cupy().cuda
    return cuda.Stream.null if handle in _LEGACY else cuda.Stream.from_external(_Handle(handle))


@contextmanager
def on_stream(views: Sequence[View], stream: Any) -> Iterator[None]:
    """None is CuPy's current stream. Work waits for each view's producer, which then waits for it."""
    cuda, device = import_cupy().cuda, int(views[0].device[5:])
    owner = stream.device_id if isinstance(stream, cuda.Stream) else -1
    if owner not in (-1, device):
        raise ValueError(f"stream belongs to cuda:{owner}, but the array is on cuda:{device}")
    with cuda.Device(device):
        if stream is None:
            stream = cuda.get_current_stream()
        elif not isinstance(stream, cuda.Stream):
            stream = _wrap(handle_of(stream), device)
        producers = [_wrap(view.stream, device) for view in views if view.stream is not None]
        producers = [producer for producer in producers if producer.ptr != stream.ptr]
        for producer in producers:
            stream.wait_event(producer.record())
        with using(stream):
            yield
        for producer in producers:
            producer.wait_event(stream.record())
