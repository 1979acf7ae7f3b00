"""Contenders on the current CUDA device, and a timer for them. All work is on the default stream."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np

from ..._backends.cuda.devices import import_cupy
from ..._plan import plan
from ..._request.layout import Ints
from . import Contender, copy_bytes

OWN_LIBRARY = "cupy"
# As textbook_tile.cu has them.
TILE, BLOCK_ROWS = 32, 8
ITEM_TYPES = {1: "char", 2: "short", 4: "int", 8: "int2", 16: "int4"}
MOST_GRID_ROWS = 65535


def contenders(x: Any, axes: Ints) -> dict[str, Contender]:
    """`x` is a CuPy array."""
    cupy, planned = import_cupy(), plan(x, axes)
    ours, theirs = (cupy.empty(planned.out_shape, x.dtype) for _ in range(2))
    found = {"cupy": Contender(lambda: cupy.copyto(theirs, x.transpose(axes)), theirs.get)}
    copied, copy = (cupy.empty(copy_bytes(x.shape, x.strides, x.itemsize), np.uint8) for _ in range(2))
    if torch := _torch_for(x):
        with suppress(TypeError, BufferError):  # it has no such dtype
            source = torch.from_dlpack(x)
            target = source.new_empty(planned.out_shape)
            found["torch"] = Contender(lambda: target.copy_(source.permute(axes)), lambda: _to_host(target))
    if tile := textbook_tile(x, axes):
        found["textbook tile"] = tile
    return found | {
        "copy": Contender(lambda: copy.data.copy_from_device_async(copied.data, copy.nbytes)),
        "cuttpy": Contender(lambda: planned.execute(x, out=ours), ours.get),
    }


def as_matrices(shape: Ints, axes: Ints) -> tuple[int, int, int] | None:
    """The count, rows and columns, if the permutation only transposes each of a stack of matrices."""
    order = [axis for axis in axes if shape[axis] > 1]
    kept = sorted(order)
    first = next((i for i, axis in enumerate(order) if axis != kept[i]), None)
    if first is None:
        return None
    split = kept.index(order[first])
    if order[first:] != kept[split:] + kept[first:split]:
        return None
    lengths = [shape[axis] for axis in kept]
    return prod(lengths[:first]), prod(lengths[first:split]), prod(lengths[split:])


def textbook_tile(x: Any, axes: Ints) -> Contender | None:
    """None unless the problem is a stack of matrices that fits the kernel's grid and its 32-bit indices."""
    matrices = as_matrices(x.shape, axes)
    if not (matrices and x.flags.c_contiguous and x.itemsize in ITEM_TYPES and 0 < x.size < 2**31):
        return None
    count, rows, columns = matrices
    grid = -(-columns // TILE), -(-rows // TILE), count
    if max(grid[1:]) > MOST_GRID_ROWS or x.data.ptr % x.itemsize:
        return None
    kernel, out = _textbook_kernel(x.itemsize), import_cupy().empty([x.shape[axis] for axis in axes], x.dtype)
    values = x.data, out.data, np.int32(rows), np.int32(columns)
    return Contender(lambda: kernel(grid, (TILE, BLOCK_ROWS), values), out.get)


@cache
def _textbook_kernel(itemsize: int) -> Any:
    source = resources.files(__package__).joinpath("textbook_tile.cu").read_text("utf-8")
    options = "--std=c++17", f"-DITEM={ITEM_TYPES[itemsize]}"
    return import_cupy().RawKernel(source, "textbook_tile", options)


def torch_compiled(x: Any, axes: Ints) -> Contender | None:
    if not (torch := _torch_for(x)):
        return None
    torch.compiler.reset()
    source, held = torch.from_dlpack(x), [None]
    compiled = torch.compile(lambda x: x.permute(axes).contiguous(), dynamic=False, fullgraph=True)

    def run() -> None:
        held[0] = compiled(source)

    return Contender(run, lambda: _to_host(held[0]))


def cutensor(x: Any, axes: Ints) -> Contender | None:
    """CuPy wraps no plain permutation, so this is the binary operation with its second factor zero."""
    try:
        from cupyx.cutensor import elementwise_binary
    except ImportError:
        return None
    if x.dtype.kind not in "fc" or min(x.strides) <= 0:
        return None
    out = import_cupy().zeros([x.shape[axis] for axis in axes], x.dtype)
    return Contender(lambda: elementwise_binary(1, x, tuple(range(x.ndim)), 0, out, axes, out=out), out.get)


def _torch_for(x: Any) -> Any:
    """The torch module, if it can use a GPU and can view `x`. It has no negative strides."""
    return _torch() if min(x.strides, default=0) >= 0 else None


def _torch() -> Any:
    if find_spec("torch"):
        import torch

        return torch if torch.cuda.is_available() else None
    return None


def _to_host(tensor: Any) -> Any:
    return tensor.reshape(-1).view(_torch().uint8).cpu().numpy()


@cache
def _cache_flusher(device: int) -> Any:
    cupy = import_cupy()
    return cupy.empty(2 * cupy.cuda.Device(device).attributes["L2CacheSize"], np.uint8)


def seconds(run: Callable[[], object]) -> float:
    """The time of one call, by CUDA events. Filling another buffer first empties the L2 cache of both
    arrays, and keeps the GPU busy while the host queues the call."""
    cupy = import_cupy()
    flusher, start, stop = _cache_flusher(cupy.cuda.runtime.getDevice()), cupy.cuda.Event(), cupy.cuda.Event()
    for _ in range(4):
        flusher.data.memset_async(0, flusher.nbytes)
    start.record()
    run()
    stop.record()
    stop.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3
