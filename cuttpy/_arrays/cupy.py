"""CuPy arrays, on CuPy's memory pool and its current stream."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

from .._backends.cuda import devices
from .._engine.adapter import Adapter, Allocator, Glance
from .._request import dtypes
from .._request.devices import gpu_named, gpu_number
from .._request.dtypes import DType
from .._request.keywords import LEGACY_STREAM, stream_handle
from .._request.layout import Ints, Layout
from .direct import Direct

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


@lru_cache(64)
def _wrap(handle: int, device: int) -> Any:
    """The pool keeps memory apart by stream. CuPy may note the device that is current when it wraps one."""
    if handle == LEGACY_STREAM == _DEFAULT_STREAM:
        return cupy.cuda.Stream.null
    return cupy.cuda.Stream.from_external(_Handle(handle))


def for_cupy(dtype: DType) -> Any:
    if isinstance(dtype, str) and dtype != "bfloat16":
        raise TypeError(
            f"CuPy has no arrays of {dtype} to hold the result; pass out=, as a torch tensor or through "
            "DLPack, or another dtype="
        )
    return dtypes.for_numpy(dtype)


class CupyAdapter(Adapter):
    types: tuple[type, ...] = (_ndarray,)

    @staticmethod
    def glance(x: Any) -> Glance:
        data = x.data
        return data.ptr, data.device_id, 0, x.dtype, x.shape, x.strides

    glance_out = glance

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

    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        return self._allocator(shape, dtype, device, _ndarray)

    def fortran_allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        return self._allocator(shape, dtype, device, partial(_ndarray, order="F"))

    def _allocator(self, shape: Ints, dtype: DType | None, device: str, empty: Any) -> Allocator:
        number, wanted = gpu_number(device), None if dtype is None else for_cupy(dtype)
        assert number is not None

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if stream is None and _current_device() == number:
                array = empty(shape, x.dtype if wanted is None else wanted)
            else:
                with devices.current(device), devices.using(_stream_object(stream, number)):
                    array = empty(shape, x.dtype if wanted is None else wanted)
            return array, array.data.ptr

        return allocate

    def view(self, x: Any, axes: Ints | None) -> Any:
        return x if axes is None else x.transpose(axes)


def _stream_object(given: Any, device: int) -> Any:
    return _current_stream(device) if given is None else _wrap(stream_handle(given, device), device)


OPERATIONS = Direct("CuPy", CupyAdapter())
