"""Bring a bias, or an alpha that is an array, to where the kernels can read it.

Floats on the input's device are read where they lie. Anything else is converted to the type of the
arithmetic, in its own shape. The way is chosen once for each Bound, and holds for every factor of the same
type and layout.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from .._backends import gpu_for
from .._request import dtypes
from .._request.arrangement import Arrangement, permuting, split_strides
from .._request.channels import find_channels
from .._request.devices import HOST
from .._request.factors import Scaling, factor_shape, is_complex, is_number, shape_in_parts
from .._request.layout import Ints, Layout, c_strides, packed_strides
from .._request.native import native
from .._request.operations.transpose import Transpose
from .._request.requests import Request
from .binding import Target, bind
from .library import Library
from .streams import check_temporary, is_captured

# From a factor, x and the `stream` keyword to a few values as a NumPy array; or to the values' owner and the
# first's address.
Reader = Callable[[Any, Any, Any], Any]


def factor_arrays(
    library: Library | None,
    scaling: Scaling,
    owners: list[Library | None],
    request: Request,
    dst_strides: Ints | None,
) -> native.FactorArrays:
    """For a result with these strides, or else a fresh one.

    `owners` are the libraries of alpha and bias, which are plain memory, or None for what NumPy reads. With
    no `library` for the input, nothing can be allocated or uploaded.
    """
    assert request.epilogue
    part, device = np.finfo(request.epilogue.arithmetic).dtype, request.src.device
    arranged = request.arranged or permuting(request.src.shape, request.axes)
    sources, weights = list[tuple[Any, ...]](), []
    for given, name, owner in zip((scaling.alpha, scaling.bias), ("alpha", "bias"), owners, strict=True):
        if is_number(given):
            sources.append((None, False, 0, 0, 0))
            weights.append((0,) * len(arranged.axes))
            continue
        dtype = np.result_type(part, np.complex64) if is_complex(given) else part
        reader, read = _Factor(given, name, owner, dtype).reader(library, device)
        format_number = 0 if dtypes.same(read.dtype, dtype) else native.FACTOR_FORMATS[str(read.dtype)]
        sources.append((reader, dtype.kind == "c", format_number, *read.span))
        weights.append(_weights(given, read, arranged))
    fresh = (packed_strides if request.fortran else c_strides)(request.shape, request.itemsize)
    strides = split_strides(fresh if dst_strides is None else dst_strides, arranged.moved, arranged.merges)
    channels = find_channels(arranged.moved, strides, request.itemsize, weights[0], weights[1])
    return native.FactorArrays(sources[0], sources[1], part.itemsize, device == HOST, channels)


def _weights(factor: Any, read: Layout, arranged: Arrangement) -> Ints:
    """The strides of a factor that is broadcast to the parts, in the result's order."""
    strides = tuple([stride * (length > 1) for length, stride in zip(read.shape, read.strides, strict=True)])
    if len(strides) <= len(arranged.splits):
        strides = (0,) * (len(arranged.splits) - len(strides)) + strides
        strides = split_strides(strides, shape_in_parts(factor, arranged), arranged.splits)
    return tuple([strides[axis] for axis in arranged.axes])


class _Factor:
    """What holds for every factor that a Bound will be given in one argument. It keeps none of them."""

    def __init__(self, factor: Any, name: str, owner: Library | None, dtype: np.dtype[Any]) -> None:
        self.name, self.owner, self.dtype = name, owner, dtype
        layout, shape = owner.describe(factor)[1] if owner else None, factor_shape(factor)
        if isinstance(factor, np.ndarray):
            layout = Layout(shape, factor.strides, dtypes.canonical(factor.dtype), factor.itemsize, HOST)
        # A broadcast axis has one value, so a copy needs no more.
        if layout:
            shape = tuple(
                [n if stride else min(n, 1) for n, stride in zip(shape, layout.strides, strict=True)]
            )
        self.layout, self.count = layout and layout._replace(shape=shape), prod(shape)
        self.converted = Layout(shape, c_strides(shape, dtype.itemsize), dtype, dtype.itemsize, HOST)

    def reader(self, library: Library | None, device: str) -> tuple[Reader, Layout]:
        """It also gives the layout of what that reader gives."""
        layout, owner = self.layout, self.owner
        place = layout.device if layout else HOST
        if library and place not in (HOST, device):
            raise ValueError(f"{self.name} is on {place}, but the input is on {device}")
        are_few = self.count * self.dtype.itemsize <= native.FEW_FACTOR_BYTES
        if are_few and place == HOST and not (owner and device == HOST and self._is_readable(HOST)):
            return self._to_host(), self.converted
        is_own = place == device and (device == HOST or owner is library) and not (owner and owner.producer)
        if layout and (is_own or not library) and self._is_readable(device):
            return self._where_it_lies(library, layout), layout
        if not library:
            raise ValueError(
                f"lower takes {self.name} as an aligned array of floats, or from the host in at most "
                f"{native.FEW_FACTOR_BYTES} bytes of {self.dtype}"
            )
        if place != HOST:
            return self._copying(library, self.converted._replace(device=device)), self.converted
        to_host = self._to_host()
        if device != HOST:
            upload = uploader(library, device, self.dtype, self.count, f"{self.count} values of {self.name}")
            return lambda factor, x, stream: upload(to_host(factor, x, stream), x, stream), self.converted

        def in_host_memory(factor: Any, x: Any, stream: Any) -> tuple[Any, int]:
            values = to_host(factor, x, stream)
            return values, native.address(values)

        return in_host_memory, self.converted

    def _is_readable(self, device: str) -> bool:
        layout = self.layout
        assert layout
        is_known = dtypes.same(layout.dtype, self.dtype) or str(layout.dtype) in native.FACTOR_FORMATS
        return is_known and (device == HOST or not any(stride % layout.itemsize for stride in layout.strides))

    def _where_it_lies(self, library: Library | None, layout: Layout) -> Reader:
        if not (owner := self.owner):
            return lambda factor, x, stream: (factor, native.address(factor))
        aligning = self._copying(library, layout) if library and layout.device != HOST else None

        def where_it_lies(factor: Any, x: Any, stream: Any) -> Any:
            address = (owner.fingerprint(factor) or owner.describe(factor))[0]
            return (
                aligning(factor, x, stream) if aligning and address % layout.itemsize else (factor, address)
            )

        return where_it_lies

    def _converter(self, writer: Library, wanted: Layout) -> Callable[[Any, Any, int, Any], object]:
        """It converts a factor into an array of the library `writer`, at the given address."""
        owner, layout, target = self.owner, self.layout, Target(writer, 0, wanted)
        assert owner and layout
        request = Transpose(range(len(layout.shape)), False, wanted.dtype).request(layout, None)
        bounds: dict[bool, native.Bound] = {}

        def convert(factor: Any, values: Any, address: int, stream: Any) -> object:
            if (bound := bounds.get(stream is None)) is None:
                bound = bounds[stream is None] = bind(owner, request, target, stream, 1, None)
            return bound.run(factor, owner.describe(factor)[0], values, address, stream, 1, 0)

        return convert

    def _to_host(self) -> Reader:
        dtype, count = self.dtype, self.count
        if not self.owner:
            if self.layout and 0 in self.layout.strides:
                index = tuple(map(slice, self.layout.shape))
                return lambda factor, x, stream: np.array(np.asarray(factor)[index], dtype, order="C")
            return lambda factor, x, stream: np.array(factor, dtype, order="C")
        convert = self._converter(_HOST_MEMORY, self.converted)

        def converted(factor: Any, x: Any, stream: Any) -> Any:
            values = np.empty(count, dtype)
            return convert(factor, values, native.address(values), None)

        return converted

    def _copying(self, library: Library, wanted: Layout) -> Reader:
        """It converts a factor into a temporary on its own GPU."""
        (low, high), device = wanted.span, wanted.device
        allocate = library.allocator((-((low - high) // 8),), np.dtype("f8"), device)
        convert = self._converter(library, wanted)
        need, fix = f"converting {self.name} takes", f"pass it as an aligned {library.name} array of floats"

        def copied(factor: Any, x: Any, stream: Any) -> tuple[Any, int]:
            check_temporary(library, device, stream, need, fix)
            values, address = allocate(x, stream)
            convert(factor, values, address - low, stream)
            return values, address - low

        return copied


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
