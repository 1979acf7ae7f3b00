"""Move an array between stores, or between a store and memory, slab by slab.

A slab has its source's layout, so reading it moves nothing. Each piece of the target is transposed out of
the slab just before that piece is written, while another thread reads the next slab. A pattern may split
the input's axes into parts. The regions and arrays here have those parts as their axes, in the input's
order, whatever their strides.
"""

import os
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from itertools import cycle
from math import prod
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from .._planner import transfers
from .._planner.transfers import Job, Medium, SlabGrid
from .._request.axes import invert
from .._request.layout import Ints
from .._request.memory import memory_text
from .stores import RawFile, Region, Store, assign, extents, grid, meeting, ranges, whole, within

# Takes a region, its values in the source, and the array that they go to.
Convert: TypeAlias = Callable[[Region, Any, Any], object]
# Takes a region and its values in the source, and delivers them.
_Write: TypeAlias = Callable[[Region, Any], object]

# The function to call, from any thread, with the bytes done so far and their total.
progress: ContextVar[Callable[[int, int], object] | None] = ContextVar("progress", default=None)


class TooLittleMemoryError(ValueError):
    """Its arguments are the bytes given, what needs more, and the least that would do."""

    def __str__(self) -> str:
        given, what, least = self.args
        return (
            f"memory={given} bytes is too little for {what}; the least that would do is {memory_text(least)}"
        )


class Endpoint:
    """A store, and the parts that make up each of its axes."""

    def __init__(self, store: Store, lengths: Ints, groups: tuple[Ints, ...], writes: bool = False) -> None:
        self.store, self.lengths, self.dtype = store, lengths, store.dtype
        self.medium = Medium(
            tuple(groups[axis] for axis in store.order),
            (store.write_chunks if writes else None) or store.chunks,
            store.dtype.itemsize,
            store.run_cost,
            store.copies,
        )
        self.order = self.medium.order

    def read(self, region: Region, into: Any, memory: int) -> None:
        for piece in self._pieces(region, memory):
            index, part = self._index(piece), into[within(piece, region)].transpose(self.order)
            buffer = part if part.flags.c_contiguous else np.empty(part.shape, self.dtype)
            self.store.read(index, buffer.reshape(extents(index)))
            if buffer is not part:
                assign(part, buffer)

    def write(self, region: Region, values: Any, memory: int, convert: Convert, adds: bool = False) -> None:
        for piece in self._pieces(region, memory):
            index = self._index(piece)
            buffer = np.empty(extents(index), self.dtype)
            if adds:
                self.store.read(index, buffer)
            convert(piece, values[within(piece, region)], _as_parts(buffer, piece, self.order))
            self.store.write(index, buffer)

    def _pieces(self, region: Region, memory: int) -> Iterator[Region]:
        piece = transfers.piece_of(
            self.medium, self.lengths, extents(region), transfers.piece_bytes(self.medium, memory)
        )
        return grid(region, piece, self.order)

    def _index(self, piece: Region) -> Region:
        return ranges(self.medium.groups, self.lengths, piece)


class Spill:
    """A file that is written by one grid of slabs and read by another. It holds the first grid's slabs in
    order, and in each the blocks that the second cuts from it, each packed as the source is."""

    def __init__(self, file: BinaryIO, source: Endpoint, first: Ints, second: Ints) -> None:
        self.file, self.first, self.second = file, first, second
        self.lengths, self.dtype, self.order = source.lengths, source.dtype, source.order

    def write(self, region: Region, values: Any, memory: int) -> None:
        for block in meeting(region, self.second, self.order):
            side, part = self._block(block, region), values[within(block, region)]
            side.write(whole(part.shape), part, memory, lambda _, piece, into: assign(into, piece))

    def read(self, region: Region, into: Any, memory: int) -> None:
        for block in meeting(region, self.first, self.order):
            starts = [cut.start - cut.start % step for cut, step in zip(block, self.first, strict=True)]
            slab = tuple(
                slice(at, min(at + step, length))
                for at, step, length in zip(starts, self.first, self.lengths, strict=True)
            )
            self._block(block, slab).read(whole(extents(block)), into[within(block, region)], memory)

    def _block(self, block: Region, slab: Region) -> Endpoint:
        items = self._items_before(slab, whole(self.lengths)) + self._items_before(block, slab)
        store = RawFile(self.file, items * self.dtype.itemsize, extents(block), self.dtype, self.order)
        return Endpoint(store, store.shape, tuple((part,) for part in range(len(block))))

    def _items_before(self, cell: Region, region: Region) -> int:
        """How many items lie in the cells that come before `cell`, in any grid over `region`."""
        before, across = 0, 1
        for part in self.order:
            inner, outer = cell[part], region[part]
            before = before * (outer.stop - outer.start) + across * (inner.start - outer.start)
            across *= inner.stop - inner.start
        return before


def _as_parts(buffer: Any, region: Region, order: Ints) -> Any:
    shape = extents(region)
    packed = buffer.reshape(-1)[: prod(shape)].reshape([shape[part] for part in order])
    return packed.transpose(invert(order))


def move(source: Any, target: Any, convert: Convert, adds: bool, memory: int | None, overlap: bool) -> None:
    """Each of `source` and `target` is an Endpoint or a NumPy array. With `adds`, `convert` finds what the
    target held in the array that it is to fill."""
    reader, writer = (side if isinstance(side, Endpoint) else None for side in (source, target))
    lengths = reader.lengths if reader else source.shape
    nbytes = prod(lengths) * source.dtype.itemsize
    if not nbytes:
        return
    job = Job(lengths, source.dtype.itemsize, *(side.medium if side else None for side in (reader, writer)))
    cap, folder = _check_memory(job, memory), None
    if reader and writer:
        group = reader.store.serial_group
        overlap = overlap and not (group and group == writer.store.serial_group)
        folder = None if source.dtype.hasobject else _folder_for_spill(writer.store, nbytes)
    passes = transfers.plan_passes(job, cap, overlap, folder is not None)
    report, done, stopped = progress.get(), 0, threading.Event()

    def count(values: Any) -> None:
        nonlocal done
        done += values.nbytes
        if report:
            report(done // len(passes), nbytes)

    def step(region: Region, values: Any, into: Any) -> None:
        if stopped.is_set():
            raise CancelledError
        convert(region, values, into)
        count(values)

    def write(region: Region, values: Any) -> None:
        if writer:
            writer.write(region, values, cap, step, adds)
        else:
            step(region, values, target[(*region, ...)])

    if not reader:
        return write(whole(lengths), source)
    with ExitStack() as stack:
        if len(passes) == 2:
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))
            source = Spill(file, reader, passes[0].slab, passes[1].slab)

            def spill(region: Region, values: Any) -> None:
                try:
                    source.write(region, values, cap)
                except OSError as error:
                    raise OSError(error.errno, error.strerror, f"a temporary file in {folder}") from None
                count(values)

            _relay(reader, spill, passes[0], reader.order, cap, stopped)
        _relay(source, write, passes[-1], (writer or reader).order, cap, stopped)


def _check_memory(job: Job, memory: int | None) -> int:
    least = transfers.least_memory(job)
    if memory is None:
        return max(least, transfers.DEFAULT_MEMORY_BYTES)
    if memory < least:
        chunk = max(side.chunk_bytes for side in (job.source, job.target) if side)
        what = f"chunks of {memory_text(chunk)}" if least > transfers.FLOOR_BYTES else "an array of this size"
        raise TooLittleMemoryError(memory, what, least)
    return memory


def _folder_for_spill(target: Store, nbytes: int) -> str | None:
    """The folder for the temporary file, or None if there is no room. The target's own folder comes before
    the system's, which is often in memory."""
    needed, folder = nbytes, None
    if target.path and not os.environ.get("TMPDIR") and os.access(target.path.parent, os.W_OK):
        needed, folder = nbytes + prod(target.shape) * target.dtype.itemsize, str(target.path.parent)
    folder = folder or tempfile.gettempdir()
    return folder if shutil.disk_usage(folder).free > needed else None


def _has_a_thread(pool: ThreadPoolExecutor) -> bool:
    """A process at its limit of threads can start none, and then the calling thread does all the work."""
    try:
        pool.submit(int).result()
    except RuntimeError:
        return False
    return True


def _relay(
    source: Endpoint | Spill,
    write: _Write,
    plan: SlabGrid,
    order: Ints,
    memory: int,
    stopped: threading.Event,
) -> None:
    """The calling thread reads, so a source that belongs to one thread works. If it fails or is interrupted,
    it sets `stopped`, and waits for the piece that is being written."""
    buffers = cycle([np.empty(prod(plan.slab), source.dtype) for _ in range(plan.buffers)])
    with ThreadPoolExecutor(1, "cuttpy-writer") as pool:
        overlaps = plan.buffers > 1 and plan.slab != source.lengths and _has_a_thread(pool)

        def start(region: Region) -> Callable[[], object]:
            values = _as_parts(next(buffers), region, source.order)
            source.read(region, values, memory)
            return pool.submit(write, region, values).result if overlaps else lambda: write(region, values)

        try:
            in_turns(grid(whole(source.lengths), plan.slab, order), start, plan.buffers)
        except BaseException:
            stopped.set()
            raise


def in_turns(slabs: Iterable[Region], start: Callable[[Region], Callable[[], object]], buffers: int) -> None:
    """Pass slabs through a ring of buffers. `start` gives the function that finishes its slab, and that is
    called before the slab's buffer is needed again."""
    unfinished: deque[Callable[[], object]] = deque()
    for slab in slabs:
        if len(unfinished) == buffers:
            unfinished.popleft()()
        unfinished.append(start(slab))
    for finish in unfinished:
        finish()
