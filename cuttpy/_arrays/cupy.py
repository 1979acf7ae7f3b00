"""CuPy arrays, on CuPy's memory pool and its current stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from .._backends.cuda import devices
from .._engine.library import Allocator, Fingerprint, Library
from .._request import dtypes
from .._request.devices import gpu_named, gpu_number
from .._request.dtypes import DType
from .._request.keywords import LEGACY_STREAM, stream_handle
from .._request.layout import Ints, Layout
from .._request.namespace import Namespace

cupy = devices.import_cupy()
_ndarray, _current_device, _current_stream = (
    cupy.ndarray,
    cupy.cuda.runtime.getDevice,
    cupy.cuda.get_current_stream,
)


def _default_stream() -> int:
    """What CuPy means by stream 0, which CUPY_CUDA_PER_THREAD_DEFAULT_STREAM changes."""
    from cupy_backends.cuda.stream import get_default_stream_ptr

    return int(get_default_stream_ptr())


_DEFAULT_STREAM = _default_stream()


class _Handle(NamedTuple):
    value: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.value


def _stream_object(given: Any, device: int) -> Any:
    """With `malloc_async`, CuPy frees an array on its stream for as long as that object lives. So a wrapper
    is never kept: it could outlive the stream that it stands for."""
    if given is None:
        return _current_stream(device)
    handle = stream_handle(given, device)
    if handle == LEGACY_STREAM == _DEFAULT_STREAM:
        return cupy.cuda.Stream.null
    if isinstance(given, cupy.cuda.Stream | cupy.cuda.ExternalStream) and given.ptr == handle:
        return given
    return cupy.cuda.Stream.from_external(_Handle(handle))


@contextmanager
def _using(given: Any, device: int) -> Iterator[None]:
    with devices.current(gpu_named(device)), devices.using(_stream_object(given, device)):
        yield


def for_cupy(dtype: DType) -> Any:
    if isinstance(dtype, str) and dtype != "bfloat16":
        raise TypeError(
            f"CuPy has no arrays of {dtype} to hold the result; pass out=, as a torch tensor or through "
            "DLPack, or another dtype="
        )
    found = dtypes.for_numpy(dtype)
    if not found.isnative or found.hasobject or found.kind in "SUMm" or found.char in "gG":
        fix = "view it as integers" if found.isnative else f"pass dtype={found.name!r} to swap its bytes"
        raise TypeError(f"CuPy has no arrays of {found} to hold the result; {fix}")
    return found


class _Namespace(Namespace):
    def permute(self, x: Any, axes: Ints) -> Any:
        return x.transpose(axes)


class CuPy(Library):
    name, has_kernels, counterpart = "CuPy", True, ".numpy"
    current_gpu = staticmethod(_current_device)
    xp: Namespace = _Namespace(cupy)
    types: tuple[type, ...] = (_ndarray,)

    @staticmethod
    def fingerprint(x: Any) -> Fingerprint:
        data = x.data
        return data.ptr, data.device_id, 0, x.dtype, x.shape, x.strides

    fingerprint_out = fingerprint

    @staticmethod
    def stream(given: Any, device: int) -> int:
        return (
            _current_stream(device).ptr or _DEFAULT_STREAM if given is None else stream_handle(given, device)
        )

    def describe(self, x: Any) -> tuple[int, Layout]:
        data, dtype = x.data, x.dtype
        return data.ptr, Layout(
            x.shape, x.strides, dtypes.canonical(dtype), dtype.itemsize, gpu_named(data.device_id)
        )

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Allocator:
        number, wanted = gpu_number(device), None if dtype is None else for_cupy(dtype)
        empty = partial(_ndarray, order="F") if fortran else _ndarray
        assert number is not None

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if stream is None and _current_device() == number:
                array = empty(shape, x.dtype if wanted is None else wanted)
            else:
                with _using(stream, number):
                    array = empty(shape, x.dtype if wanted is None else wanted)
            return array, array.data.ptr

        return allocate

    def is_writable(self, out: Any) -> bool:
        return True

    def on_stream(self, x: Any, stream: Any, device: str | None = None) -> Any:
        return _using(stream, gpu_number(device or self.layout(x).device) or 0)


LIBRARY = CuPy()
