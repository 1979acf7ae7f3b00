"""Device arrays of other libraries, through `__cuda_array_interface__` or DLPack. Results are CuPy's."""

from contextlib import suppress
from typing import Any

import numpy as np

from .._backends.cuda import devices
from .._engine.library import Fingerprint
from .._engine.streams import is_captured
from .._request import dtypes
from .._request.devices import gpu_named
from .._request.dtypes import DType
from .._request.layout import Ints, Layout, c_strides
from .._request.namespace import Namespace
from . import dlpack
from .cupy import LIBRARY as CUPY
from .cupy import CuPy, cupy, for_cupy

# As the stream of `__dlpack__`, this tells the producer not to order anything.
_NO_STREAM = -1


class Borrowed:
    """Another library's array. This keeps it alive, with what it said of itself."""

    def __init__(
        self, owner: Any, data: tuple[int, bool], shape: Ints, strides: Ints, kind: DType, stream: int | None
    ) -> None:
        self.owner, self.shape, self.strides, self.kind, self.stream = owner, shape, strides, kind, stream
        self.address, self.read_only = data
        runtime = cupy.cuda.runtime
        self.device = (
            runtime.pointerGetAttributes(self.address).device if self.address else runtime.getDevice()
        )
        if self.device < 0:
            raise ValueError(f"the CUDA array points at {self.address:#x}, which is not device memory")

    @property
    def dtype(self) -> Any:
        """For a result. CuPy lacks some of the kinds that can be moved."""
        return for_cupy(self.kind)


class _Namespace(Namespace):
    def asarray(self, x: Any) -> Any:
        if not isinstance(x, Borrowed):
            return x
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(x.address, 0, x.owner, x.device), 0)
        return cupy.ndarray(x.shape, x.dtype, memory, x.strides)

    itself = asarray


class Protocols(CuPy):
    name, xp, types = "CUDA", _Namespace(cupy), (Borrowed,)

    @staticmethod
    def fingerprint(x: Borrowed) -> Fingerprint:
        return x.address, x.device, 0, x.kind, x.shape, x.strides

    @staticmethod
    def fingerprint_out(out: Borrowed) -> Fingerprint | None:  # type: ignore[override]
        return None if out.read_only else Protocols.fingerprint(out)

    @staticmethod
    def producer(x: Borrowed) -> int | None:
        return x.stream

    def describe(self, x: Borrowed) -> tuple[int, Layout]:
        return x.address, Layout(x.shape, x.strides, x.kind, dtypes.itemsize(x.kind), gpu_named(x.device))

    def is_writable(self, out: Borrowed) -> bool:
        return not out.read_only


LIBRARY = Protocols()
LIBRARY.of_results = CUPY


def borrow(x: Any, stream: Any, writable: bool) -> Borrowed:
    """`stream` is the call's keyword."""
    interface = getattr(x, "__cuda_array_interface__", None)
    if interface is None:
        found, ordered = _export(x, stream, writable)
        return Borrowed(
            found, (found.address, found.read_only), found.shape, found.strides, found.dtype, ordered
        )
    borrowed = _from_interface(x, interface)
    # Before version 3 the interface names no stream, and such a producer orders its work only in DLPack. An
    # array that DLPack cannot describe, such as one of records, has only the interface to go by.
    if interface.get("version", 0) < 3 and borrowed.stream is None and hasattr(x, "__dlpack_device__"):
        with suppress(BufferError, RuntimeError, TypeError):
            borrowed.stream = _export(x, stream, False)[1]
    return borrowed


def _export(x: Any, stream: Any, writable: bool) -> tuple[dlpack.Exported, int]:
    """The producer orders its work before the stream that this returns, which then stands in for its own."""
    number = x.__dlpack_device__()[1]
    handle, device = CUPY.stream(stream, number), gpu_named(number)
    with devices.current(device):
        asked = _NO_STREAM if is_captured(devices.gpu(device), handle) else handle
        return dlpack.export(x, writable, stream=asked), handle


def _from_interface(x: Any, interface: dict[str, Any]) -> Borrowed:
    if interface.get("mask") is not None:
        raise TypeError("a __cuda_array_interface__ with a mask is not supported: the mask would be lost")
    if interface.get("stream") == 0:
        raise ValueError("__cuda_array_interface__ gives stream 0, which the protocol forbids as ambiguous")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    fields = interface.get("descr") or [("",)]
    if dtype.kind == "V" and any(field[0] for field in fields):
        dtype = np.lib.format.descr_to_dtype(fields)
    strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
    return Borrowed(x, interface["data"], shape, strides, dtype, interface.get("stream"))
