"""The keywords that are neither axes nor arrays."""

import sys
from typing import Any

from .axes import integer

MOST_THREADS = 1024
# CUDA's handle for the legacy default stream. 0 means that too, unless a library was told otherwise.
LEGACY_STREAM = 1


def check_threads(threads: Any) -> int:
    """0 for the default."""
    if threads is None:
        return 0
    if not 1 <= (count := integer(threads, "threads")) <= MOST_THREADS:
        raise ValueError(f"threads={count} must be from 1 to {MOST_THREADS}, or None for the default")
    return count


def check_flag(value: Any, name: str) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, str) or value not in (True, False):
        raise TypeError(f"{name} must be True or False{' or None' * (name == 'copy')}, not {value!r}")
    return bool(value)


def check_copy(copy: Any, out: Any) -> bool | None:
    if copy is None:
        return None
    if not (wanted := check_flag(copy, "copy")) and out is not None:
        raise ValueError("copy=False asks for a view, which cannot be written to out; drop one of them")
    return wanted


def stream_owner(stream: Any) -> int | None:
    """The number of its GPU, if the stream tells."""
    owner = getattr(stream, "device_id", getattr(stream, "device_index", -1))  # CuPy's, or torch's
    return owner if isinstance(owner, int) and owner != -1 else None


def stream_handle(stream: Any, device: int) -> int:
    """The handle of a stream that was given for an array on that GPU. It is never 0."""
    if (torch := sys.modules.get("torch")) and type(stream) is torch.Stream:
        if stream.device.type != "cuda":
            raise ValueError(f"stream belongs to {stream.device}, but the array is on cuda:{device}")
        stream = torch.cuda.Stream(
            stream_id=stream.stream_id, device_index=stream.device_index, device_type=stream.device_type
        )
    if (owner := stream_owner(stream)) not in (None, device):
        raise ValueError(f"stream belongs to cuda:{owner}, but the array is on cuda:{device}")
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1]) or LEGACY_STREAM
    try:
        handle = integer(getattr(stream, "cuda_stream", stream), "stream")
    except TypeError:
        raise TypeError(
            "stream must be a CuPy or torch stream, an object with __cuda_stream__ or an integer handle, "
            f"not {type(stream).__name__}"
        ) from None
    if not 0 <= handle < 2**63:
        raise ValueError(f"stream={handle} is not a stream handle")
    return handle or LEGACY_STREAM


def refuse_stream(stream: Any) -> ValueError:
    return ValueError(f"stream={stream!r} applies to CUDA arrays, and this array is on the host")
