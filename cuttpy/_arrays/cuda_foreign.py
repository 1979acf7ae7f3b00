"""Device arrays of other libraries, through `__cuda_array_interface__` or DLPack. Results are CuPy's."""

from typing import Any

import numpy as np

from .. import _dtypes
from .._planner.key import Ints, c_strides
from .._request import Options
from .adapter import Adapter
from .addressed import View
from .cupy import CupyAdapter, cupy

_LEGACY_STREAM = 1


class Foreign:
    """Keeps the array alive, and reads its interface once."""

    def __init__(self, owner: Any, interface: dict[str, Any]) -> None:
        if interface.get("mask") is not None:
            raise TypeError("a __cuda_array_interface__ with a mask is not supported: the mask would be lost")
        if (stream := interface.get("stream")) == 0:
            raise ValueError(
                "__cuda_array_interface__ gives stream 0, which the protocol forbids as ambiguous"
            )
        self.owner, self.shape, self.dtype = owner, tuple(interface["shape"]), np.dtype(interface["typestr"])
        fields = interface.get("descr") or [("",)]
        if self.dtype.kind == "V" and any(field[0] for field in fields):
            self.dtype = np.lib.format.descr_to_dtype(fields)
        address, read_only = interface["data"]
        runtime, size = cupy.cuda.runtime, self.dtype.itemsize
        device = runtime.pointerGetAttributes(address).device if address else runtime.getDevice()
        if device < 0:
            raise ValueError(f"__cuda_array_interface__ points at {address:#x}, which is not device memory")
        strides = tuple(interface.get("strides") or c_strides(self.shape, size))
        dtype = _dtypes.canonical(self.dtype)
        self.view = View(address, self.shape, strides, size, dtype, f"cuda:{device}", not read_only, stream)


class ForeignAdapter(CupyAdapter):
    def view(self, x: Foreign) -> View:
        return x.view

    def permuted_view(self, x: Foreign, axes: Ints) -> Any:
        memory = cupy.cuda.UnownedMemory(x.view.address, 0, x.owner, int(x.view.device[5:]))
        return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, 0), x.view.strides).transpose(
            axes
        )

    def contiguous(self, x: Foreign, options: Options) -> Any:
        return self.transpose(x, range(len(x.shape)), options._replace(copy=None))


_ADAPTER = ForeignAdapter()


def adopt(x: Any) -> tuple[Adapter, Foreign]:
    if hasattr(x, "__cuda_array_interface__"):
        return _ADAPTER, Foreign(x, x.__cuda_array_interface__)
    # The producer orders its work before CuPy's current stream, which then stands in for it.
    with cupy.cuda.Device(x.__dlpack_device__()[1]):
        array, stream = cupy.from_dlpack(x), cupy.cuda.get_current_stream().ptr or _LEGACY_STREAM
        foreign = Foreign(array, array.__cuda_array_interface__ | {"stream": stream})
    foreign.dtype, foreign.view = array.dtype, foreign.view._replace(dtype=_dtypes.canonical(array.dtype))
    return _ADAPTER, foreign
