"""Order work between CUDA streams, and keep it safe while a stream is being captured into a graph."""

from collections.abc import Iterable
from typing import Any

from .._backends import gpu_for
from .._request.devices import HOST
from .._request.keywords import LEGACY_STREAM, refuse_stream
from .._request.native import native
from .library import Library


def gpu_of(device: str, stream: Any) -> native.Gpu | None:
    """None for the host, which refuses a stream."""
    if device != HOST:
        return gpu_for(device)
    if stream is not None:
        raise refuse_stream(stream)
    return None


def is_captured(gpu: native.Gpu, stream: int) -> bool:
    """The legacy stream is never captured, and asking about it fails while another stream is."""
    return stream != LEGACY_STREAM and gpu.captures(stream)


def streams_to_join(gpu: native.Gpu, work: int, streams: Iterable[int | None]) -> list[int]:
    """Those of the arrays' own streams that work on the stream `work` waits for, and that then wait for it.

    No wait may cross the edge of a capture. Captured work does not run yet, so it waits for no stream outside
    its graph: whoever launches the graph orders it.
    """
    others = [stream for stream in dict.fromkeys(streams) if stream and stream != work]
    captured = [stream for stream in others if is_captured(gpu, stream)]
    if others and is_captured(gpu, work):
        return captured
    if captured and (work == LEGACY_STREAM or captured != others):
        raise ValueError(
            "the stream of one of the arrays is being captured into a CUDA graph, but this call would run on "
            "another; pass the capturing stream as stream="
        )
    return others


def own_stream(library: Library, array: Any, runner: Library, stream: Any, device: int) -> int | None:
    """The stream on which `array` may be in use, apart from the one on which the library `runner` works.

    With `stream=`, the caller orders the work against each library's current stream.
    """
    if library.producer:
        return library.producer(array)
    return library.stream(None, device) if library is not runner and stream is None else None


def check_temporary(library: Library, device: str, stream: Any, need: str, fix: str) -> None:
    """Every replay of a graph would write to a temporary array, long after its memory has gone to another."""
    if device == HOST:
        return
    gpu = gpu_for(device)
    if is_captured(gpu, library.stream(stream, gpu.number)) and not library.graph_owns_memory(
        stream, gpu.number
    ):
        raise ValueError(
            f"a CUDA graph cannot capture this call: {need} a temporary array, whose memory the graph "
            f"would go on using after it is freed; {fix}"
        )
