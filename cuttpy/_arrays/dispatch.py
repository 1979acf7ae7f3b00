"""The one way into every operation: the memo, and behind it whatever suits the array.

A library is recognised only if the user has imported it. The imports here are plain ones, which
torch.compile can follow.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.executable import Executable
from .._engine.cache import memo
from .._engine.stores import Store
from .._request.axes import check_shape
from .._request.keywords import check_threads, make_scaling
from .._request.layout import Layout
from .._request.native import native
from .numpy import operations_for_ndarray
from .operations import Call, Operations

_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)
_modules, _ndarray = sys.modules, np.ndarray


def entrance(x: Any, recall: Callable[..., Any] = memo.call) -> Callable[..., Any]:
    """Call the result with `first_call` and its arguments but the ticket. torch.compile cannot see through
    native code, so it goes past the memo."""
    if type(x) is not _ndarray and "torch" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
        return past_the_memo
    return recall


def past_the_memo(first: Callable[..., Any], *arguments: Any) -> Any:
    return first(None, *arguments)


def perform(
    name: str,
    x: Any,
    *arguments: Any,
    out: Any = None,
    stream: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    bias: Any = 0,
    threads: Any = None,
    memory: Any = None,
    chunks: Any = None,
) -> Any:
    """`name` is a method of Operations, and `arguments` are its own."""
    call = x, out, stream, alpha, beta, bias, threads, name, *arguments
    if memory is None and chunks is None:
        return entrance(x)(first_call, *call)
    return first_call(None, *call, memory=memory, chunks=chunks)


def first_call(
    ticket: native.Ticket | None,
    x: Any,
    out: Any,
    stream: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    threads: Any,
    name: str,
    *arguments: Any,
    held: Executable | None = None,
    memory: Any = None,
    chunks: Any = None,
) -> Any:
    """A call that the memo does not know."""
    operations, writer = operations_for(x), None if out is None else operations_for(out)
    if not operations or (out is not None and not writer):
        keywords = {"stream": stream, "alpha": alpha, "beta": beta, "bias": bias, "threads": threads}
        result = perform(
            name, adopt(x), *arguments, out=adopt_out(out), **keywords, memory=memory, chunks=chunks
        )
        return result if out is None else out
    if chunks is not None and not operations.has_chunks:
        raise TypeError(f"chunks= applies to Dask arrays, not to {operations.name} arrays; leave it out")
    scaling = make_scaling(alpha, beta, out is not None, bias)
    call = Call(perform, out, writer, stream, check_threads(threads), scaling, ticket, held, memory, chunks)
    if (memory is not None or (writer and _may_be_a_file(out, writer))) and not _is_labelled(x):
        import cuttpy._arrays.datasets

        operations, call = cuttpy._arrays.datasets.reroute(operations, x, call)
    return getattr(operations, name)(x, call, *arguments)


def operations_for(x: Any) -> Operations | None:
    """None for what must be adopted first."""
    if "torch" in _modules and isinstance(x, _modules["torch"].Tensor):
        import cuttpy._arrays.torch

        return cuttpy._arrays.torch.OPERATIONS
    if isinstance(x, _ndarray):
        is_unified = type(x) is not _ndarray and hasattr(type(x), "__cuda_array_interface__")
        return None if is_unified else operations_for_ndarray(x)
    if _is_instance(x, "cupy", "ndarray"):
        import cuttpy._arrays.cupy

        return cuttpy._arrays.cupy.OPERATIONS
    if _is_instance(x, "cuttpy._arrays.cuda_foreign", "Foreign"):
        import cuttpy._arrays.cuda_foreign

        return cuttpy._arrays.cuda_foreign.OPERATIONS
    if _is_instance(x, "cuttpy._arrays.dlpack", "Exported"):
        import cuttpy._arrays.dlpack

        return cuttpy._arrays.dlpack.OPERATIONS
    if _is_instance(x, "paddle", "Tensor") or _is_instance(x, "paddle.pir", "Value"):
        import cuttpy._arrays.paddle

        return cuttpy._arrays.paddle.operations_for_tensor(x)
    if _is_instance(x, "jax", "Array"):
        import cuttpy._arrays.jax

        return cuttpy._arrays.jax.OPERATIONS
    if _is_instance(x, "dask.array", "Array"):
        import cuttpy._arrays.dask

        return cuttpy._arrays.dask.OPERATIONS
    if _is_labelled(x):
        import cuttpy._arrays.xarray

        return cuttpy._arrays.xarray.operations_for(x)
    if _is_dataset(x):
        import cuttpy._arrays.datasets

        return cuttpy._arrays.datasets.OPERATIONS
    return None


def _is_instance(x: Any, module: str, name: str) -> bool:
    return isinstance(x, getattr(_modules.get(module), name, ()))


def _is_labelled(x: Any) -> bool:
    return any(_is_instance(x, "xarray", name) for name in ("DataArray", "Dataset", "Variable"))


def _is_dataset(x: Any) -> bool:
    """Whether slicing is the only way to its items. pandas slices by label, and is in memory anyway."""
    if not hasattr(type(x), "__getitem__") and not hasattr(type(x), "__setitem__"):
        return isinstance(x, Store)
    if _shares_memory(x) or hasattr(x, "__cuda_array_interface__") or isinstance(x, np.generic):
        return False
    try:
        check_shape(x.shape)
        return not np.dtype(x.dtype).shape and not type(x).__module__.startswith("pandas")
    except (AttributeError, TypeError):
        return False


def _may_be_a_file(out: Any, writer: Operations) -> bool:
    return writer.name == "dataset" or isinstance(out, np.memmap)


def stacked(arrays: Sequence[Any]) -> Any:
    """One array, of their own library, with an axis for the list."""
    if not arrays:
        raise ValueError("x is an empty list, which has no axes to rearrange")
    operations = operations_for(arrays[0])
    return operations.stack(list(arrays)) if operations else arrays


def adopt(x: Any, writable: bool = False) -> Any:
    """`x` in a form that has Operations, on its own memory if it has any."""
    if operations_for(x):
        return x
    if _is_instance(x, "torch.fx", "Proxy"):
        raise TypeError("torch.fx.symbolic_trace gives no shapes; use torch.compile, torch.export or make_fx")
    if isinstance(x, _ndarray):
        from . import unified

        return unified.adopt(x)
    dlpack_device = x.__dlpack_device__()[0] if hasattr(x, "__dlpack_device__") else None
    if hasattr(x, "__cuda_array_interface__") or dlpack_device in _DLPACK_CUDA:
        from . import cuda_foreign

        return cuda_foreign.adopt(x, writable)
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


def adopt_out(out: Any) -> Any:
    """Like `adopt`, for an array whose own memory will be written, or None."""
    if out is None:
        return None
    array = adopt(out, writable=True)
    if array is not out and isinstance(array, _ndarray) and not _shares_memory(out):
        raise TypeError(f"out must be an array or a writable buffer, not {type(out).__name__}")
    return array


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


def numbered(x: Any, axes: Any) -> Any:
    """`axes`, with positions in place of the names of `x`'s dimensions."""
    operations = operations_for(x)
    return operations.numbered(x, axes) if operations else axes


def describe(x: Any) -> Layout:
    operations = operations_for(x)
    inner = operations.contents(x) if operations else adopt(x)
    return operations.layout(x) if operations and inner is x else describe(inner)
