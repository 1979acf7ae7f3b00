"""The GPUs of this machine, and CuPy."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..._request.devices import ANY_GPU, gpu_named, gpu_number
from ..._request.devices import architecture as named_architecture
from ..._request.errors import BackendError
from ..._request.native import native

DRIVER = "libcuda.so.1"
INSTALL = (
    "install cuttpy with the extra for your driver's CUDA version: "
    'pip install ".[cuda13]" or ".[cuda12]" in its checkout, which brings CuPy and NVRTC'
)


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(f"CUDA needs CuPy, which did not import ({error}); {INSTALL}") from error
    return cupy


def present() -> list[str]:
    runtime = import_cupy().cuda.runtime
    try:
        return [gpu_named(number) for number in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        raise BackendError(
            f"no CUDA device is usable ({error}); install NVIDIA's driver, at least as new as CuPy's CUDA "
            'version, or plan for an architecture such as device="sm_90", which needs no card'
        ) from error


def resolve(device: str) -> str:
    """The numbered name of "cuda" (the current device) or "cuda:1", if there is such a device."""
    names = present()
    if device == ANY_GPU:
        return gpu_named(import_cupy().cuda.runtime.getDevice())
    if device not in names:
        raise BackendError(
            f"there is no {device}: CUDA sees {len(names)} devices; check CUDA_VISIBLE_DEVICES"
        )
    return device


@cache
def gpu(device: str) -> native.Gpu:
    number = gpu_number(resolve(device))
    assert number is not None
    return native.Gpu(DRIVER, number)


def wait_for(stream: int) -> None:
    """Block the host until another library's stream is idle. This needs no CuPy."""
    if status := ctypes.CDLL(DRIVER).cuStreamSynchronize(ctypes.c_void_p(stream)):
        raise BackendError(f"waiting for the array's stream, {stream:#x}, failed with CUDA error {status}")


@contextmanager
def current(device: str) -> Iterator[None]:
    """Unlike `with cupy.cuda.Device(...)`, leaving this makes no context on the device that was current."""
    entered = gpu(device).enter()
    try:
        yield
    finally:
        if entered:
            gpu(device).leave()


@contextmanager
def using(stream: Any) -> Iterator[None]:
    """Like `with stream:`, whose exit would forget a stream that the caller had set with `use()`."""
    previous = import_cupy().cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        previous.use()


@cache
def _properties(device: str) -> dict[str, Any]:
    return dict(import_cupy().cuda.runtime.getDeviceProperties(gpu_number(device)))


def architecture(device: str) -> str:
    """The compute capability, such as "90", of a card or of a name such as "sm_90"."""
    return named_architecture(device) or "{major}{minor}".format_map(_properties(device))


@cache
def _model(device: str) -> str:
    if named_architecture(device):
        return device
    return f"{_properties(device)['name'].decode()} (sm_{architecture(device)})"


def model(device: str) -> str:
    return _model(resolve(device) if device == ANY_GPU else device)
