"""One adapter for each array library. A library is recognised only if the user has imported it."""

import sys
from functools import cache
from typing import Any

import numpy as np

from .adapter import Adapter
from .addressed import Addressed, View
from .numpy import adapter_for_ndarray

_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)


def adapter_for(x: Any) -> tuple[Adapter, Any]:
    """The adapter, and `x` in the form that it takes. The imports are plain ones, which torch.compile can
    follow."""
    modules = sys.modules
    if "torch" in modules and isinstance(x, modules["torch"].Tensor):
        import cuttpy._arrays.torch

        return cuttpy._arrays.torch.ADAPTER, x
    if isinstance(x, np.ndarray):
        return adapter_for_ndarray(x), x
    if _is_instance(x, "cupy", "ndarray"):
        return _cupy_adapter(), x
    if _is_instance(x, "jax", "Array"):
        from . import jax

        return jax.ADAPTER, x
    if _is_instance(x, "dask.array", "Array"):
        from . import dask

        return dask.ADAPTER, x
    return _adapter_for_foreign(x)


@cache
def _cupy_adapter() -> Adapter:
    from . import cupy

    return cupy.ADAPTER


def _is_instance(x: Any, module: str, name: str) -> bool:
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def _adapter_for_foreign(x: Any) -> tuple[Adapter, Any]:
    if _is_instance(x, "torch.fx", "Proxy"):
        raise TypeError("torch.fx.symbolic_trace gives no shapes; use torch.compile, torch.export or make_fx")
    dlpack_device = x.__dlpack_device__()[0] if hasattr(x, "__dlpack_device__") else None
    if hasattr(x, "__cuda_array_interface__") or dlpack_device in _DLPACK_CUDA:
        from . import cuda_foreign

        return cuda_foreign.adopt(x)
    if dlpack_device in _DLPACK_HOST:
        array = np.from_dlpack(x)
    else:
        array = np.asarray(memoryview(x) if isinstance(x, bytes) else x)
        if array.dtype == object and not array.ndim:
            raise TypeError(f"expected an array, a buffer or a list, not {type(x).__name__}")
    return adapter_for_ndarray(array), array


def describe(x: Any) -> View:
    adapter, x = adapter_for(x)
    return adapter.view(x)


def open_out(out: Any) -> tuple[Addressed, Any]:
    """Like `adapter_for`, for an array whose own memory will be written."""
    adapter, array = adapter_for(out)
    if array is not out and isinstance(array, np.ndarray) and not _shares_memory(out):
        raise TypeError(f"out must be an array or a writable buffer, not {type(out).__name__}")
    return adapter.for_writing(array), array


def _shares_memory(x: Any) -> bool:
    if isinstance(x, np.generic):
        return False
    if hasattr(x, "__dlpack__") or hasattr(x, "__array_interface__"):
        return True
    try:
        memoryview(x).release()
    except TypeError:
        return False
    return True
