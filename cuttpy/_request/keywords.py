"""The keywords that are neither axes nor arrays."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .axes import integer

MOST_THREADS = 1024
# CUDA's handle for the legacy default stream. 0 means that too, unless a library was told otherwise.
LEGACY_STREAM = 1


class Scaling(NamedTuple):
    """Each is a `complex` only if it has an imaginary part."""

    alpha: complex
    beta: complex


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


def number(value: Any, name: str) -> complex:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if type(value) is complex:
        return value if value.imag else value.real
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if isinstance(value, Number):
        return number(complex(value), name)  # type: ignore[call-overload]
    # Reading another library's scalar would wait for its device, and drop its derivative.
    fix = f"; pass {name}.item(), or multiply by it" if getattr(value, "ndim", None) == 0 else ""
    raise TypeError(f"{name} must be a number, not {type(value).__name__}{fix}")


def make_scaling(alpha: Any, beta: Any, has_out: bool) -> Scaling | None:
    """None where they change nothing."""
    alpha, beta = number(alpha, "alpha"), number(beta, "beta")
    if beta != 0 and not has_out:
        raise ValueError(f"beta={beta} adds to what out holds, so it needs out=")
    return None if alpha == 1 and beta == 0 else Scaling(alpha, beta)


def stream_handle(stream: Any, device: int) -> int:
    """The handle of a stream that was given for an array on that GPU. It is never 0."""
    owner = getattr(stream, "device_id", getattr(stream, "device_index", -1))  # CuPy's, or torch's
    if isinstance(owner, int) and owner not in (-1, device):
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
