"""Device arrays of other libraries, through `__cuda_array_interface__` or DLPack. Results are CuPy's."""

from typing import Any

import numpy as np

from .._backends.cuda import devices
from .._engine.adapter import Glance
from .._request import dtypes
from .._request.devices import gpu_named
from .._request.dtypes import DType
from .._request.layout import Ints, Layout, c_strides
from . import dlpack
from .cupy import CupyAdapter, cupy, for_cupy
from .direct import Direct


class Foreign:
    """Keeps the array alive, and what it said of itself."""

    def __init__(
        self,
        owner: Any,
        data: tuple[int, bool],
        shape: Ints,
        strides: Ints,
        kind: DType,
        stream: int | None,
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


class ForeignAdapter(CupyAdapter):
    types = (Foreign,)

    @staticmethod
    def glance(x: Foreign) -> Glance:
        return x.address, x.device, 0, x.kind, x.shape, x.strides

    @staticmethod
    def glance_out(out: Foreign) -> Glance | None:  # type: ignore[override]
        return None if out.read_only else ForeignAdapter.glance(out)

    @staticmethod
    def producer(x: Foreign) -> int | None:
        return x.stream

    def describe(self, x: Foreign) -> tuple[int, Layout]:
        return x.address, Layout(x.shape, x.strides, x.kind, dtypes.itemsize(x.kind), gpu_named(x.device))

    def view(self, x: Foreign, axes: Ints | None) -> Any:
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(x.address, 0, x.owner, x.device), 0)
        return super().view(cupy.ndarray(x.shape, x.dtype, memory, x.strides), axes)

    def is_writable(self, out: Foreign) -> bool:
        return not out.read_only


OPERATIONS = Direct("CUDA", ForeignAdapter())


def adopt(x: Any, writable: bool) -> Foreign:
    if hasattr(x, "__cuda_array_interface__"):
        return _from_interface(x, x.__cuda_array_interface__)
    # The producer orders its work before CuPy's current stream, which then stands in for it.
    number = x.__dlpack_device__()[1]
    with devices.current(gpu_named(number)):
        stream = CupyAdapter.stream(None, number)
        found = dlpack.export(x, writable, stream=stream)
        data = found.address, found.read_only
        return Foreign(found, data, found.shape, found.strides, found.dtype, stream)


def _from_interface(x: Any, interface: dict[str, Any]) -> Foreign:
    if interface.get("mask") is not None:
        raise TypeError("a __cuda_array_interface__ with a mask is not supported: the mask would be lost")
    if interface.get("stream") == 0:
        raise ValueError("__cuda_array_interface__ gives stream 0, which the protocol forbids as ambiguous")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    fields = interface.get("descr") or [("",)]
    if dtype.kind == "V" and any(field[0] for field in fields):
        dtype = np.lib.format.descr_to_dtype(fields)
    strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
    return Foreign(x, interface["data"], shape, strides, dtype, interface.get("stream"))
