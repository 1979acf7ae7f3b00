"""Bring a bias, or an alpha for each channel, to where the kernels read it, in the type of the arithmetic.

How to do that is chosen once for each Bound. It holds for every factor of the same type and layout.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from .._backends import gpu_for
from .._request import dtypes
from .._request.channels import find_channels
from .._request.devices import HOST
from .._request.factors import Scaling, channel_axis, factor_shape, is_complex, is_number
from .._request.key import PlanKey
from .._request.layout import Ints, Layout, c_strides
from .._request.native import native
from .._request.operations.transpose import Transpose
from .binding import Target, bind
from .library import Library
from .streams import check_temporary, is_captured

# From a factor, x and the `stream` keyword to a few values as a NumPy array; or to the values' owner, the
# first's address and their stride.
Reader = Callable[[Any, Any, Any], Any]


def factor_arrays(
    library: Library | None, scaling: Scaling, owners: list[Library | None], shape: Ints, key: PlanKey
) -> native.FactorArrays:
    """For an input of this `shape`, before it is split.

    `owners` are the libraries of alpha and bias, which are plain memory, or None for what NumPy reads. With
    no `library` for the input, factors can go only by value.
    """
    assert key.epilogue
    channels = find_channels(key, shape, channel_axis(scaling, shape))
    part = np.finfo(key.epilogue.arithmetic).dtype

    def source(factor: Any, name: str, owner: Library | None) -> tuple[Reader | None, bool]:
        if is_number(factor):
            return None, False
        dtype = np.result_type(part, np.complex64) if is_complex(factor) else part
        return _Factor(factor, name, owner, dtype).reader(library, key.device), dtype.kind == "c"

    alpha, bias = source(scaling.alpha, "alpha", owners[0]), source(scaling.bias, "bias", owners[1])
    return native.FactorArrays(alpha, bias, part.itemsize, channels)


class _Factor:
    """What holds for every factor that a Bound will be given in one argument. It keeps none of them."""

    def __init__(self, factor: Any, name: str, owner: Library | None, dtype: np.dtype[Any]) -> None:
        self.name, self.owner, self.dtype, self.count = name, owner, dtype, prod(factor_shape(factor))
        self.layout = owner.describe(factor)[1] if owner else None

    def reader(self, library: Library | None, device: str) -> Reader:
        place = self.layout.device if self.layout else HOST
        if place not in (HOST, device):
            raise ValueError(f"{self.name} is on {place}, but the input is on {device}")
        are_few = self.count * self.dtype.itemsize <= native.FEW_FACTOR_BYTES
        if not library and not (are_few and place == HOST):
            raise ValueError(
                f"lower takes {self.name} from the host, in at most {native.FEW_FACTOR_BYTES} bytes "
                f"of {self.dtype}"
            )
        if library and self.owner and place == device:
            return self._on_device(library, self.owner, device)
        to_host = self._to_host()

        def in_host_memory(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
            values = to_host(factor, x, stream)
            return values, native.address(values), self.dtype.itemsize

        if are_few or not library:
            return to_host
        return in_host_memory if device == HOST else self._uploading(library, to_host, device)

    def _converter(self, writer: Library) -> Callable[[Any, Any, int, Any], object]:
        """It converts a factor into a contiguous array of the library `writer`, at the given address."""
        owner, layout = self.owner, self.layout
        assert owner and layout
        request = Transpose(range(len(layout.shape)), False, self.dtype).request(layout, None)
        size = self.dtype.itemsize
        target = Target(
            writer, 0, Layout(layout.shape, c_strides(layout.shape, size), self.dtype, size, layout.device)
        )
        bounds: dict[bool, native.Bound] = {}

        def convert(factor: Any, values: Any, address: int, stream: Any) -> object:
            if (bound := bounds.get(stream is None)) is None:
                bound = bounds[stream is None] = bind(owner, request, target, stream, 1, None)
            return bound.run(factor, owner.describe(factor)[0], values, address, stream, 1, 0)

        return convert

    def _to_host(self) -> Reader:
        dtype = self.dtype
        if not self.owner:
            return lambda factor, x, stream: np.array(factor, dtype)
        convert = self._converter(_HOST_MEMORY)

        def converted(factor: Any, x: Any, stream: Any) -> Any:
            values = np.empty(self.count, dtype)
            return convert(factor, values, native.address(values), None)

        return converted

    def _on_device(self, library: Library, owner: Library, device: str) -> Reader:
        """An array of the input's own library is read where it lies, if it has the type of the arithmetic."""
        layout, size, name = self.layout, self.dtype.itemsize, self.name
        assert layout
        stride = sum([each for each, length in zip(layout.strides, layout.shape, strict=True) if length > 1])
        if device == HOST:
            to_host = self._to_host()
        else:
            allocate, convert = library.allocator((self.count,), self.dtype, device), self._converter(library)

        def converted(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
            if device == HOST:
                values = to_host(factor, x, stream)
                address = native.address(values)
            else:
                fix = f"pass it as an aligned {library.name} array of {self.dtype}"
                check_temporary(library, device, stream, f"converting {name} takes", fix)
                values, address = allocate(x, stream)
                convert(factor, values, address, stream)
            return values, address, size * (self.count > 1)

        def where_it_lies(factor: Any, x: Any, stream: Any) -> tuple[Any, int, int]:
            address = (owner.fingerprint(factor) or owner.describe(factor))[0]
            return converted(factor, x, stream) if address % size else (factor, address, stride)

        is_own = (owner is library or device == HOST) and not owner.producer
        fits = dtypes.same(layout.dtype, self.dtype) and not stride % size
        return where_it_lies if is_own and fits else converted

    def _uploading(self, library: Library, to_host: Reader, device: str) -> Reader:
        upload = uploader(library, device, self.dtype, self.count, f"{self.count} values of {self.name}")
        return lambda factor, x, stream: (*upload(to_host(factor, x, stream), x, stream), self.dtype.itemsize)


def uploader(
    library: Library, device: str, dtype: np.dtype[Any], count: int, what: str
) -> Callable[[Any, Any, Any], tuple[Any, int]]:
    """From a NumPy array, x and the `stream` keyword to a temporary copy on the GPU, and its address."""
    from .._backends.cuda import devices

    gpu, allocate = gpu_for(device), library.allocator((count,), dtype, device)

    def upload(values: Any, x: Any, stream: Any) -> tuple[Any, int]:
        handle, runtime = library.stream(stream, gpu.number), devices.import_cupy().cuda.runtime
        if is_captured(gpu, handle):
            raise ValueError(f"a CUDA graph cannot capture {what} from the host; pass an array on {device}")
        uploaded, address = allocate(x, stream)
        with devices.current(device):
            # The driver has read pageable memory by the time that this returns.
            runtime.memcpyAsync(
                address, native.address(values), values.nbytes, runtime.memcpyHostToDevice, handle
            )
        return uploaded, address

    return upload


_HOST_MEMORY = Library()
