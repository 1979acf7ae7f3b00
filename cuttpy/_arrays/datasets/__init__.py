"""Arrays that are read and written by slicing: h5py's, zarr's, mapped files and their like."""

from dataclasses import astuple
from math import isqrt, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._engine.binding import open_target
from ..._engine.library import PLAIN, Library
from ..._engine.stores import Region, Store, extents, grid, whole
from ..._planner.transfers import PIECE_BYTES
from ..._request import dtypes
from ..._request.arrangement import Arrangement
from ..._request.axes import invert
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import for_numpy, in_parts, share_of
from ..._request.keywords import refuse_stream
from ..._request.layout import Ints, Layout, c_strides
from ..._request.memory import memory_bytes
from ..._request.namespace import Namespace
from ..._request.operations.diagonal import Diagonal
from ..._request.operations.repack import Repack
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Contiguous, Transpose
from ..._request.requests import Request, check_out
from .. import dlpack
from ..dispatch import apply, apply_to
from ..numpy import NUMPY
from ..registry import adopt
from . import masks, schedule
from .mapped import mapped
from .schedule import check_apart, open_store


class Datasets(Library):
    name, xp = "dataset", Namespace(np)
    counterpart = NUMPY.counterpart

    def device(self, x: Any) -> str:
        return HOST

    def layout(self, x: Any) -> Layout:
        return _layout(open_store(x))

    def claims_out(self, call: Call) -> bool:
        if not isinstance(call.operation, Transpose | Transfer):
            raise TypeError(
                "only transpose writes to a dataset, and not with bits=; leave out= out, and store the result"
            )
        return True

    def rule(self, call: Call) -> Any:
        """`x` may also be an array in memory, if `out` is a dataset."""
        operation = call.operation
        if isinstance(operation, Transpose):
            return _transpose(operation, call)
        if isinstance(operation, Transfer):
            return _transfer(operation, call)
        if isinstance(operation, Diagonal):
            return _diagonal(operation, call)
        if isinstance(operation, Repack) and call.memory is not None:
            raise TypeError("bits=4 reads a dataset whole, so it cannot keep to memory=; pass slices of x")
        if operation.takes_list:
            raise TypeError("terms cannot hold dataset arrays; pass the NumPy or Dask array of each")
        return apply_to(call, operation, apply(Contiguous(), call.x), call.out)


def _transpose(operation: Transpose, call: Call) -> Any:
    if call.stream is not None:
        raise refuse_stream(call.stream)
    source = _open_source(call.x)
    layout, arrangement = _layout(source), operation.arrangement(source.shape)
    request, conj, dtype = operation.request(layout, call.scaling), operation.conj, operation.dtype
    if operation.copy is False:
        # This is only for its refusal: what has been read is never a view.
        operation.view(layout.shape, layout.strides, layout.itemsize, bool(request.epilogue))
    convert = _Conversion(call, arrangement, conj, dtype)
    if (result := call.out) is None:
        order: Any = "F" if arrangement.fortran else "C"
        target = result = np.empty(request.shape, dtypes.for_numpy(request.dtype), order)
    else:
        target = _open_target(call, request, source)

    mask = schedule.transpose(
        source,
        target,
        arrangement,
        convert,
        is_new=call.out is None,
        is_plain=not (call.scaling or conj) and dtype is None,
        adds=bool(call.scaling and call.scaling.beta),
        memory=None if call.memory is None else memory_bytes(call.memory),
        overlap=call.threads != 1,
    )
    return result if mask is None else np.ma.MaskedArray(result, mask)


def _transfer(operation: Transfer, call: Call) -> Any:
    from ..link import checked_request, input_layouts
    from . import gpu

    if operation.origin == HOST:
        source = _open_source(call.x)
        return gpu.upload(call, source, _layout(source))
    request, layout = checked_request(call, *input_layouts(call))
    return gpu.download(call, request, layout, _open_target(call, request, None))


def _diagonal(operation: Diagonal, call: Call) -> Any:
    """It reads squares along the diagonal, and nothing else."""
    source = masks.with_mask(_open_source(call.x))
    first, second, start1, start2, others, shape = astuple(operation.line(source.shape))
    values = np.empty(shape, source.dtype)
    box = _box_on_diagonal(source, others, (first, second))
    for region in grid(whole(shape), box, tuple(range(len(shape)))) if values.nbytes else ():
        along, window = region[-1], dict(zip(others, region[:-1], strict=True))
        for axis, start in (first, start1), (second, start2):
            window[axis] = slice(start + along.start, start + along.stop)
        index = tuple(window[axis] for axis in source.order)
        source.read(index, square := np.empty(extents(index), source.dtype))
        apply(Diagonal(0, first, second), square.transpose(invert(source.order)), values[region])
    return apply_to(call, Contiguous(), masks.as_array(values), call.out)


class _Conversion:
    """The epilogue on one piece, with that piece's share of each factor."""

    def __init__(self, call: Call, arrangement: Arrangement, conj: bool, dtype: Any) -> None:
        alpha, beta, bias = call.scaling or (1, 0, 0)
        self.factors = [in_parts(for_numpy(factor), arrangement) for factor in (alpha, bias)]
        self.operation = Transpose(tuple(range(len(arrangement.parts))), conj, dtype)
        self.beta, self.threads = beta, call.threads or None

    def __call__(self, region: Region, values: Any, into: Any) -> None:
        alpha, bias = (share_of(factor, region) for factor in self.factors)
        apply(self.operation, values, into, None, self.threads, alpha, self.beta, bias)


def _open_source(x: Any) -> Any:
    """A Store or a NumPy array."""
    if isinstance(x, np.ndarray):
        if not np.ma.isMaskedArray(x):
            return mapped(x) or np.asarray(x)
    elif hasattr(x, "__dlpack__") or hasattr(x, "__cuda_array_interface__"):
        return _as_numpy(x)
    store = open_store(x)
    store.prepare_to_read()
    return store


def _as_numpy(x: Any) -> Any:
    """Its library refuses what is on a GPU or has a gradient, and says what to do."""
    try:
        return np.asarray(x)
    except TypeError:
        if not getattr(x, "is_cpu", False):
            raise
    return dlpack.as_numpy(dlpack.export(x, False))  # torch gives NumPy no bfloat16 or float8


def _open_target(call: Call, request: Request, source: Any) -> Any:
    """A Store or a NumPy array."""
    out, writer = adopt(call.out)
    if store := open_store(out) if writer is LIBRARY else mapped(out):
        store.prepare_to_write(request.shape, dtypes.for_numpy(request.dtype))
        check_out(_layout(store), request.shape, request.dtype, HOST)
        if not store.is_writable:
            raise ValueError("out is read-only; open it for writing")
        if isinstance(source, Store):
            check_apart(source, store)
        return store
    nowhere = request._replace(src=request.src._replace(shape=(0,), strides=(0,)))
    _, address, layout = open_target(writer, out, nowhere, 0)
    if isinstance(out, np.ndarray):
        return np.asarray(out)
    if writer.is_recorded(out):
        raise RuntimeError("out= cannot be differentiated; leave it out, or call under no_grad()")
    if writer.state([out], call) != PLAIN:
        raise ValueError(f"out, a {writer.name} array, has no plain memory on the host to write to")
    if writer.written:
        writer.written((out,))
    fields = {"shape": layout.shape, "strides": layout.strides, "typestr": f"|V{layout.itemsize}"}
    memory = SimpleNamespace(__array_interface__=fields | {"data": (address, False), "version": 3})
    return np.asarray(memory).view(dtypes.for_numpy(layout.dtype))


def _layout(array: Any) -> Layout:
    """A dataset counts as C-contiguous."""
    shape, dtype = array.shape, array.dtype
    return Layout(shape, c_strides(shape, dtype.itemsize), dtypes.canonical(dtype), dtype.itemsize, HOST)


def _box_on_diagonal(store: Store, others: Ints, pair: tuple[int, int]) -> Ints:
    """Its extents along the other axes and along the diagonal, so that its square is about one piece."""
    most = max(1, PIECE_BYTES // max(1, store.dtype.itemsize))
    chunks = dict(zip(store.order, store.chunks or (1,) * len(store.shape), strict=True))
    box = [chunks[axis] for axis in others]
    side = max(min(256, isqrt(most // prod(box))), min(chunks[axis] for axis in pair))
    side = max(1, min(side, *(store.shape[axis] for axis in pair)))
    for place in reversed(range(len(others))):
        longer = box[place] * max(1, most // (prod(box) * side**2))
        box[place] = max(1, min(longer, store.shape[others[place]]))
    return (*box, side)


LIBRARY = Datasets()
LIBRARY.of_results = NUMPY
