"""Which library an array belongs to, and how to give one to an object that only follows a protocol.

A library is recognised only if the user has imported it, so `import cuttpy` imports none of them.
"""

import os
import sys
from importlib import import_module
from typing import Any

import numpy as np

from .._engine.library import Library
from .._request.axes import check_shape
from .._request.devices import HOST
from .._request.layout import Layout
from .._request.virtual import Virtual
from .numpy import NUMPY

# The module and the name of an array type, and the module here whose LIBRARY is its row. The first match
# counts. torch comes first, so that torch.compile has no other row to follow.
ROWS = [
    ("torch", "Tensor", ".torch"),
    ("cupy", "ndarray", ".cupy"),
    ("numpy.ma", "MaskedArray", ".masked"),
    ("numpy", "memmap", ".memmap"),
    ("cuttpy._arrays.cuda_protocols", "Borrowed", ".cuda_protocols"),
    ("cuttpy._arrays.dlpack", "Exported", ".dlpack"),
    ("cuttpy._arrays.link.blocks", "Block", ".link.blocks"),
    ("paddle", "Tensor", ".paddle"),
    ("paddle.pir", "Value", ".paddle"),
    ("jax", "Array", ".jax"),
    ("dask.array", "Array", ".dask"),
    ("xarray", "DataArray", ".xarray"),
    ("xarray", "Variable", ".xarray"),
    ("xarray", "Dataset", ".xarray"),
    ("cuttpy._engine.stores", "Store", ".datasets"),
]
_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)
_loaded: dict[str, Library] = {}


def is_compiling() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def load(module: str) -> Library:
    if module not in _loaded:
        _loaded[module] = import_module(module, __package__).LIBRARY
    return _loaded[module]


def library_of(x: Any) -> Library | None:
    """None for what must be adopted first."""
    if type(x) is np.ndarray:
        return NUMPY
    for module, name, ours in ROWS:
        if module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ())):
            return load(ours)
    if isinstance(x, np.ndarray):
        return None if hasattr(type(x), "__cuda_array_interface__") else NUMPY
    return load(".datasets") if _is_dataset(x) else None


def library_on(library: Library, origin: str, device: str) -> Library:
    """The library of a result on `device`, for an array of `library` on `origin`."""
    crosses = (origin == HOST) != (device == HOST)
    return load(library.counterpart) if library.counterpart and crosses else library.of_results


def _is_dataset(x: Any) -> bool:
    """Whether slicing is the only way to its items. pandas slices by label, and is in memory anyway."""
    if not hasattr(x, "shape") or not (hasattr(type(x), "__getitem__") or hasattr(type(x), "__setitem__")):
        return False
    if shares_memory(x) or isinstance(x, np.generic):
        return False
    try:
        check_shape(x.shape)
        return not np.dtype(x.dtype).shape and not type(x).__module__.startswith("pandas")
    except (AttributeError, TypeError):
        return False


def shares_memory(x: Any) -> bool:
    if isinstance(x, np.generic):
        return False
    if any(hasattr(x, name) for name in ("__dlpack__", "__array_interface__", "__cuda_array_interface__")):
        return True
    try:
        memoryview(x).release()
    except TypeError:
        return False
    return True


def adopt(x: Any, stream: Any = None, writable: bool = False) -> tuple[Any, Library]:
    """`x` as an array of a known library, on its own memory if it has any; and that library."""
    if (library := library_of(x)) is not None:
        return x, library
    return adopt(_converted(x, stream, writable))


def adopt_out(out: Any, stream: Any = None, name: str = "out") -> tuple[Any, Library]:
    """The same for an array whose own memory will be written."""
    if (library := library_of(out)) is not None:
        return out, library
    if not shares_memory(out):
        raise TypeError(f"{name} must be an array or a writable buffer, not {type(out).__name__}")
    return adopt(out, stream, True)


def _converted(x: Any, stream: Any, writable: bool) -> Any:
    if isinstance(x, (list, tuple, Virtual)) and (joined := load(".virtual").contiguous(x, stream)) is not x:
        return joined
    if isinstance(x, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise TypeError("torch.fx.symbolic_trace gives no shapes; use torch.compile, torch.export or make_fx")
    if isinstance(x, np.ndarray):
        return _after_its_stream(x)
    dlpack_device = x.__dlpack_device__()[0] if hasattr(x, "__dlpack_device__") else None
    if hasattr(x, "__cuda_array_interface__") or dlpack_device in _DLPACK_CUDA:
        from . import cuda_protocols

        return cuda_protocols.borrow(x, stream, writable)
    if dlpack_device in _DLPACK_HOST:
        from . import dlpack

        return dlpack.adopt_host(x, writable)
    # NumPy would make an array of the name, or of the group's keys.
    if isinstance(x, (str, os.PathLike)) and not isinstance(x, np.generic):
        raise TypeError(f"expected an array, not the name {os.fspath(x)!r}; open it with NumPy, h5py or zarr")
    if hasattr(x, "keys") and not hasattr(x, "__array__"):
        raise TypeError(f"expected an array, not a whole {type(x).__name__}; index it by an array's name")
    array = np.asarray(memoryview(x) if isinstance(x, bytes) else x)
    if array.dtype == object and not array.ndim:
        raise TypeError(f"expected an array, a buffer or a list, not {type(x).__name__}")
    return array


def _after_its_stream(x: Any) -> Any:
    """A NumPy array that a GPU also works on, such as one of Numba's managed or mapped arrays. The host
    kernels take it, so it is the host that waits for its stream."""
    # A slice of one of Numba's arrays has lost the interface, but its base has not.
    owner = x
    while isinstance(owner, np.ndarray) and not hasattr(owner, "__cuda_array_interface__"):
        owner = owner.base
    if stream := getattr(owner, "__cuda_array_interface__", {}).get("stream"):
        from .._backends.cuda import devices

        devices.wait_for(stream)
    return np.asarray(x)


def layout_of(x: Any) -> Layout:
    """What a plan for `x` is made for."""
    x, library = adopt(x)
    contents = library.contents(x)
    return library.layout(x) if contents is x else layout_of(contents)


def positions(x: Any, axes: Any) -> Any:
    """`axes`, with positions in place of the names of `x`'s dimensions."""
    library = library_of(x)
    return library.positions(x, axes) if library else axes
