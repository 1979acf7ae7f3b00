"""Bring a bias, or an alpha for each channel, to where the kernels read it, in the type of the arithmetic.

How to do that is chosen once for each Bound. It holds for every factor of the same type and layout.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from .._engine.adapter import Adapter
from .._request import dtypes
from .._request.channels import find_channels
from .._request.devices import HOST, gpu_number
from .._request.factors import Scaling, channel_axis, factor_shape, is_complex, is_number
from .._request.key import PlanKey
from .._request.layout import Ints, Layout
from .._request.native import native

# From a factor, x and the `stream` keyword to a few values as a NumPy array; or to the values' owner, the
# first's address and their stride.
Reader = Callable[[Any, Any, Any], Any]
# `Call.perform`, for a factor of any library.
Perform = Callable[..., Any]


def make_tables(
    perform: Perform, adapter: Adapter | None, scaling: Scaling, shape: Ints, key: PlanKey
) -> native.Tables:
    """For an input of this `shape`, before it is split. With no adapter, factors can go only by value."""
    assert key.epilogue
    channels = find_channels(key, shape, channel_axis(scaling, shape))
    part = np.finfo(key.epilogue.arithmetic).dtype

    def source(factor: Any, name: str) -> tuple[Reader | None, bool]:
        if is_number(factor):
            return None, False
        dtype = np.result_type(part, np.complex64) if is_complex(factor) else part
        return _reader(perform, adapter, factor, name, dtype, key.device), dtype.kind == "c"

    return native.Tables(
        source(scaling.alpha, "alpha"), source(scaling.bias, "bias"), part.itemsize, channels
    )


def _reader(
    perform: Perform, adapter: Adapter | None, factor: Any, name: str, dtype: np.dtype[Any], device: str
) -> Reader:
    count, layout = prod(factor_shape(factor)), _layout(perform, factor)
    if layout and layout.device not in (HOST, device):
        raise ValueError(f"{name} is on {layout.device}, but the input is on {device}")
    few = count * dtype.itemsize <= native.FEW_FACTOR_BYTES
    if not adapter and not (few and not (layout and layout.device != HOST)):
        raise ValueError(
            f"lower takes {name} from the host, in at most {native.FEW_FACTOR_BYTES} bytes of {dtype}"
        )
    if adapter and layout and layout.device == device:
        return _on_device(perform, adapter, factor, layout, dtype)

    def to_host(factor: Any, x: Any, stream: Any) -> Any:
        if layout:
            return _convert(perform, factor, np.empty(layout.shape[::-1], dtype), dtype, None)
        return np.array(factor, dtype)

    def in_host_memory(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
        values = to_host(factor, x, stream)
        return values, native.address(values), dtype.itemsize

    if few or not adapter:
        return to_host
    return in_host_memory if device == HOST else _uploading(adapter, to_host, name, count, dtype, device)


def _layout(perform: Perform, factor: Any) -> Layout | None:
    """None for whatever NumPy is left to read."""
    try:
        return None if isinstance(factor, Sequence | np.ndarray) else perform("inner_layout", factor)
    except TypeError:  # JAX's and Dask's arrays have none
        return None


def _convert(perform: Perform, factor: Any, out: Any, dtype: np.dtype[Any], stream: Any) -> Any:
    return perform("transpose", factor, None, True, False, dtype, out=out, stream=stream)


def _on_device(
    perform: Perform, adapter: Adapter, factor: Any, layout: Layout, dtype: np.dtype[Any]
) -> Reader:
    """The input's own library's array is read where it lies, if it can be."""
    size, device = dtype.itemsize, layout.device
    stride = sum([each for each, length in zip(layout.strides, layout.shape, strict=True) if length > 1])
    shape = layout.shape[::-1]
    allocate = None if device == HOST else adapter.allocator(shape, dtype, device)

    def converted(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
        values, address = allocate(x, stream) if allocate else (np.empty(shape, dtype), 0)
        _convert(perform, factor, values, dtype, stream)
        return values, address or native.address(values), size * (prod(shape) > 1)

    def in_place(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
        seen = adapter.glance(factor)
        return (factor, seen[0], stride) if seen and not seen[0] % size else converted(factor, x, stream)

    own = type(factor) in getattr(adapter, "types", ()) and not adapter.producer
    return in_place if own and dtypes.same(layout.dtype, dtype) and not stride % size else converted


def _uploading(
    adapter: Adapter, to_host: Reader, name: str, count: int, dtype: np.dtype[Any], device: str
) -> Reader:
    from .._backends.cuda import devices

    runtime, number = devices.import_cupy().cuda.runtime, gpu_number(device)
    allocate = adapter.allocator((count,), dtype, device)
    assert number is not None

    def upload(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
        values, handle = to_host(factor, x, stream), adapter.stream(stream, number)
        with devices.current(device):
            if handle > 1 and runtime.streamIsCapturing(handle):
                raise ValueError(
                    f"a CUDA graph cannot capture {count} values of {name} from the host; "
                    f"pass an array on {device}"
                )
            table, address = allocate(x, stream)
            # The driver has read pageable memory by the time that this returns.
            runtime.memcpyAsync(
                address, native.address(values), values.nbytes, runtime.memcpyHostToDevice, handle
            )
        return table, address, dtype.itemsize

    return upload
