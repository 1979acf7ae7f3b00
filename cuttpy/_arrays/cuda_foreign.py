"""Device arrays of other libraries, through `__cuda_array_interface__` or DLPack. Results are CuPy's."""

from typing import Any

import numpy as np

from .._backends.cuda import devices
from .._engine.adapter import Glance
from .._request import dtypes
from .._request.devices import gpu_named
from .._request.layout import Ints, Layout, c_strides
from .cupy import CupyAdapter, cupy
from .direct import Direct


class Foreign:
    """Keeps the array alive, and reads its interface once."""

    def __init__(self, owner: Any, interface: dict[str, Any]) -> None:
        if interface.get("mask") is not None:
            raise TypeError("a __cuda_array_interface__ with a mask is not supported: the mask would be lost")
        if interface.get("stream") == 0:
            raise ValueError(
                "__cuda_array_interface__ gives stream 0, which the protocol forbids as ambiguous"
            )
        self.owner, self.shape, self.dtype = owner, tuple(interface["shape"]), np.dtype(interface["typestr"])
        fields = interface.get("descr") or [("",)]
        if self.dtype.kind == "V" and any(field[0] for field in fields):
            self.dtype = np.lib.format.descr_to_dtype(fields)
        self.address, self.read_only = interface["data"]
        self.strides = tuple(interface.get("strides") or c_strides(self.shape, self.dtype.itemsize))
        self.stream: int | None = interface.get("stream")
        runtime = cupy.cuda.runtime
        self.device = (
            runtime.pointerGetAttributes(self.address).device if self.address else runtime.getDevice()
        )
        if self.device < 0:
            raise ValueError(
                f"__cuda_array_interface__ points at {self.address:#x}, which is not device memory"
            )


class ForeignAdapter(CupyAdapter):
    types = (Foreign,)

    @staticmethod
    def glance(x: Foreign) -> Glance:
        return x.address, x.device, 0, x.dtype, x.shape, x.strides

    @staticmethod
    def glance_out(out: Foreign) -> Glance | None:  # type: ignore[override]
        return None if out.read_only else ForeignAdapter.glance(out)

    @staticmethod
    def producer(x: Foreign) -> int | None:
        return x.stream

    def describe(self, x: Foreign) -> tuple[int, Layout]:
        return x.address, Layout(
            x.shape, x.strides, dtypes.canonical(x.dtype), x.dtype.itemsize, gpu_named(x.device)
        )

    def view(self, x: Foreign, axes: Ints | None) -> Any:
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(x.address, 0, x.owner, x.device), 0)
        return super().view(cupy.ndarray(x.shape, x.dtype, memory, x.strides), axes)

    def is_writable(self, out: Foreign) -> bool:
        return not out.read_only


OPERATIONS = Direct("CUDA", ForeignAdapter())


def adopt(x: Any) -> Foreign:
    if hasattr(x, "__cuda_array_interface__"):
        return Foreign(x, x.__cuda_array_interface__)
    # The producer orders its work before CuPy's current stream, which then stands in for it.
    number = x.__dlpack_device__()[1]
    with devices.current(gpu_named(number)):
        array = cupy.from_dlpack(x)
        foreign = Foreign(
            array, array.__cuda_array_interface__ | {"stream": CupyAdapter.stream(None, number)}
        )
    foreign.dtype = array.dtype
    return foreign
