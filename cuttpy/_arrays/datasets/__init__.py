"""Arrays that are read and written by slicing: h5py's, zarr's, mapped files and their like."""

from math import isqrt, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._engine.binding import open_target
from ..._engine.stores import Region, Store, extents, grid, whole, within
from ..._planner.transfers import PIECE_BYTES
from ..._request import dtypes
from ..._request.arrangement import Arrangement, find_arrangement, in_groups
from ..._request.axes import find_diagonal, invert
from ..._request.devices import HOST
from ..._request.factors import channel_axis, is_number, on_host
from ..._request.keywords import refuse_stream
from ..._request.layout import Ints, Layout, c_strides
from ..._request.memory import memory_bytes
from ..._request.requests import Request, arranging, check_out, gives_view
from .. import dlpack
from ..operations import Call, Operations
from . import masks, schedule
from .mapped import mapped
from .schedule import check_apart, open_store


class DatasetOperations(Operations):
    """`x` may also be an array in memory, if `out` is a dataset."""

    name = "dataset"

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        return self.arrange(x, call, find_arrangement(x.shape, axes), copy, conj, dtype)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        if call.stream is not None:
            raise refuse_stream(call.stream)
        source = _open_source(x)
        request = arranging(_layout(source), arrangement, call.scaling, conj, dtype)
        parts, strides, _, itemsize, _ = request.src
        # Only for its refusal: what has been read is never a view.
        gives_view(copy, parts, strides, itemsize, arrangement.in_memory().axes, bool(request.epilogue))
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

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        """It reads squares along the diagonal, and nothing else."""
        source = _open_source(x)
        if not isinstance(source, Store):
            raise _refuse_out()
        source = masks.with_mask(source)
        first, second, start1, start2, shape = find_diagonal(source.shape, *where)
        others = [axis for axis in range(len(source.shape)) if axis not in (first, second)]
        values = np.empty(shape, source.dtype)
        box = _box_on_diagonal(source, others, (first, second))
        for region in grid(whole(shape), box, tuple(range(len(shape)))) if values.nbytes else ():
            along, window = region[-1], dict(zip(others, region[:-1], strict=True))
            for axis, start in (first, start1), (second, start2):
                window[axis] = slice(start + along.start, start + along.stop)
            index = tuple(window[axis] for axis in source.order)
            source.read(index, square := np.empty(extents(index), source.dtype))
            square = square.transpose(invert(source.order))
            call.perform("diagonal", square, 0, first, second, out=values[region])
        return call.again("transpose", masks.as_array(values), range(len(shape)), None, False, None)

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        if call.writer is self:
            raise _refuse_out()
        return call.again("diagonal_grad", call.perform("contiguous", grad), shape, *where)

    def contiguous(self, x: Any, call: Call) -> Any:
        return self.permute(x, call, range(len(x.shape)), True, False, None)

    def layout(self, x: Any) -> Layout:
        return _layout(open_store(x))

    def for_writing(self, out: Any) -> Any:
        raise _refuse_out()


class _Conversion:
    """The epilogue on one piece, with that piece's share of each factor."""

    def __init__(self, call: Call, arrangement: Arrangement, conj: bool, dtype: Any) -> None:
        alpha, beta, bias = call.scaling or (1, 0, 0)
        every = tuple(range(len(arrangement.parts)))
        axis = channel_axis(call.scaling, arrangement.input_shape)
        self.varying = () if axis is None else in_groups(every, arrangement.splits)[axis]
        shape = [length if part in self.varying else 1 for part, length in enumerate(arrangement.parts)]
        self.factors: dict[str, Any] = {}
        for name, factor in ("alpha", alpha), ("bias", bias):
            if not is_number(factor):
                factor = on_host(factor)
                factor = factor.reshape([1] * len(shape) if factor.size == 1 else shape)
            self.factors[name] = factor
        self.call, self.beta, self.arguments = call, beta, (every, True, conj, dtype)

    def __call__(self, region: Region, values: Any, into: Any) -> None:
        # A factor may vary along one axis only, and a pattern may have split that one.
        box = list(values.shape)
        for part in sorted(self.varying, key=box.__getitem__)[:-1]:
            box[part] = 1
        for cell in grid(region, tuple(box), tuple(range(len(box)))):
            share = tuple(cut if part in self.varying else slice(None) for part, cut in enumerate(cell))
            factors = {name: f if np.size(f) == 1 else f[share] for name, f in self.factors.items()}
            index, threads = within(cell, region), self.call.threads or None
            self.call.perform(
                "transpose",
                values[index],
                *self.arguments,
                out=into[index],
                beta=self.beta,
                threads=threads,
                **factors,
            )


def reroute(operations: Operations, x: Any, call: Call) -> tuple[Operations, Call]:
    """For a call whose `out` is a dataset, that gives `memory`, or whose `out` is a mapped file."""
    if call.memory is not None:
        memory_bytes(call.memory)
    source, target = mapped(x), mapped(call.out)
    if source and target:
        check_apart(source, target)
    if call.writer is OPERATIONS or (call.memory is not None and (source or target)):
        return OPERATIONS, call
    # The memo would let the next two mappings through by their addresses alone.
    return operations, call._replace(ticket=None) if isinstance(x, np.memmap) else call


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
    out, writer = call.out, call.writer
    assert writer
    if store := open_store(out) if writer is OPERATIONS else mapped(out):
        store.prepare_to_write(request.shape, dtypes.for_numpy(request.dtype))
        check_out(_layout(store), request.shape, request.dtype, HOST)
        if not store.is_writable:
            raise ValueError("out is read-only; open it for writing")
        if isinstance(source, Store):
            check_apart(source, store)
        return store
    nowhere = request._replace(src=request.src._replace(shape=(0,), strides=(0,)))
    adapter, address, layout = open_target(writer.for_writing(out), out, nowhere, 0)
    if isinstance(out, np.ndarray):
        return np.asarray(out)
    if adapter.written:
        adapter.written(out)
    fields = {"shape": layout.shape, "strides": layout.strides, "typestr": f"|V{layout.itemsize}"}
    memory = SimpleNamespace(__array_interface__=fields | {"data": (address, False), "version": 3})
    return np.asarray(memory).view(dtypes.for_numpy(layout.dtype))


def _refuse_out() -> TypeError:
    return TypeError("only transpose writes to a dataset; leave out= out, and store the result")


def _layout(array: Any) -> Layout:
    """A dataset counts as C-contiguous."""
    shape, dtype = array.shape, array.dtype
    return Layout(shape, c_strides(shape, dtype.itemsize), dtypes.canonical(dtype), dtype.itemsize, HOST)


def _box_on_diagonal(store: Store, others: list[int], pair: tuple[int, int]) -> Ints:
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


OPERATIONS = DatasetOperations()
