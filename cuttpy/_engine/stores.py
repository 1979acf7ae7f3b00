"""Stores, which are arrays that are not in memory, and the regions by which they are read and written."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._request.devices import HOST
from .._request.layout import Ints, Layout, c_strides
from .overlap import share_bytes

# One range on each axis, with a start and a stop inside the array, and no step.
Region = tuple[slice, ...]


class FileBytes(NamedTuple):
    """The bytes of a strided array whose first item is `start` bytes into a file."""

    start: int
    layout: Layout

    @classmethod
    def run(cls, start: int, nbytes: int) -> "FileBytes":
        return cls(start, Layout((nbytes,), (1,), np.dtype(np.uint8), 1, HOST))


class Claim(NamedTuple):
    """Some of the storage that holds a store's items."""

    container: Hashable  # the `identity` of a file or folder, a URL, or the `id` of an object
    part: Hashable = None  # FileBytes, or the key of an object in the container; None is all of it


def identity(path: str | os.PathLike[str]) -> Hashable:
    """A value that is equal for every name of one file or folder."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def share_storage(first: Iterable[Claim], second: Iterable[Claim]) -> bool:
    """Whether writing to one of two stores could change what the other holds."""

    def collide(a: Hashable, b: Hashable) -> bool:
        if isinstance(a, FileBytes) and isinstance(b, FileBytes):
            # The offsets stand in for addresses, and NumPy takes no array at address 0.
            return share_bytes(a.start + 1, a.layout, b.start + 1, b.layout, "out overlaps the input")
        return a is None or b is None or a == b

    parts = defaultdict(list)
    for container, part in first:
        parts[container].append(part)
    return any(collide(other, part) for container, part in second for other in parts[container])


class Store(ABC):
    """An array that is read and written by regions.

    `shape` is in the user's order of axes. `chunks`, regions and values are in `order`.
    """

    chunks: Ints | None = None
    write_chunks: Ints | None = None  # where they are larger than those that can be read
    run_cost = 64 << 10  # these two are explained in _planner/transfers.py
    copies = 0
    # Two stores of one group are never used from two threads at once.
    serial_group: str | None = None
    path: Path | None = None

    def __init__(self, shape: Ints, dtype: np.dtype[Any], order: Ints | None = None) -> None:
        self.shape, self.dtype = shape, dtype
        self.order = tuple(range(len(shape))) if order is None else order  # from the slowest to the fastest

    @abstractmethod
    def read(self, region: Region, into: Any) -> None:
        """`into` is C-contiguous."""

    @abstractmethod
    def write(self, region: Region, values: Any) -> None:
        """`values` is C-contiguous, and the store may keep it."""

    @property
    def is_writable(self) -> bool:
        return True

    def claims(self) -> Iterator[Claim]:
        """Where the items are kept, for `share_storage`."""
        yield Claim(id(self))

    def prepare_to_read(self) -> None:  # noqa: B027
        """Called before the store is used as a source. It may refuse, or correct `dtype`."""

    def prepare_to_write(self, shape: Ints, dtype: np.dtype[Any]) -> None:  # noqa: B027
        """Called with the result's shape and dtype. A store that can grow or convert adopts them."""

    def release(self) -> None:  # noqa: B027
        """Frees what its library has cached, for a caller that goes on to other stores."""


class Wrapper(Store):
    """Another store's items, presented in another dtype. It has that store's costs and storage."""

    def __init__(self, inner: Store, dtype: np.dtype[Any]) -> None:
        super().__init__(inner.shape, dtype, inner.order)
        self.inner, self.chunks, self.write_chunks = inner, inner.chunks, inner.write_chunks
        self.run_cost, self.copies = inner.run_cost, inner.copies + 1
        self.serial_group, self.path = inner.serial_group, inner.path

    def claims(self) -> Iterator[Claim]:
        return self.inner.claims()

    def release(self) -> None:
        self.inner.release()


class RawFile(Store):
    """Packed items in an open file, from a byte onwards. It is never mapped, so it takes no address space."""

    run_cost = 8 << 10
    # The system writes behind by itself, and two threads of short system calls fight over the GIL.
    serial_group = "files"

    def __init__(
        self, file: BinaryIO, start: int, shape: Ints, dtype: np.dtype[Any], order: Ints | None = None
    ) -> None:
        super().__init__(shape, dtype, order)
        self.file, self.start = file, start
        self.path = Path(file.name) if isinstance(file.name, str) else None

    def read(self, region: Region, into: Any) -> None:
        self._transfer(os.preadv, region, into)

    def write(self, region: Region, values: Any) -> None:
        self._transfer(os.pwritev, region, values)

    def claims(self) -> Iterator[Claim]:
        status, nbytes = os.fstat(self.file.fileno()), prod(self.shape) * self.dtype.itemsize
        yield Claim((status.st_dev, status.st_ino), FileBytes.run(self.start, nbytes))

    def _transfer(self, call: Callable[[int, Any, int], int], region: Region, array: Any) -> None:
        memory, descriptor = memoryview(array.reshape(-1).view(np.uint8)), self.file.fileno()
        run_bytes, offsets = self._runs(region)
        for start, offset in zip(range(0, len(memory), run_bytes), offsets, strict=True):
            part = memory[start : start + run_bytes]
            while (count := call(descriptor, [part], offset)) < len(part):
                if not count:
                    raise ValueError(f"{self.file.name} was truncated while it was being read")
                part, offset = part[count:], offset + count

    def _runs(self, region: Region) -> tuple[int, Iterator[int]]:
        """The length of a region's runs, and where each starts."""
        run_bytes = self.dtype.itemsize
        strides = c_strides(tuple(self.shape[axis] for axis in self.order), run_bytes)
        rows = [range(cut.start * by, cut.stop * by, by) for cut, by in zip(region, strides, strict=True)]
        first = self.start
        while rows and rows[-1].step == run_bytes:
            row = rows.pop()
            first, run_bytes = first + row.start, run_bytes * len(row)
        return run_bytes, map(sum, product([first], *rows))


def assign(into: Any, values: Any) -> None:
    """Unlike NumPy's assignment, this carries a record's padding too."""
    if into.dtype.names and into.dtype == values.dtype and not into.dtype.hasobject:
        into, values = into.view(f"V{into.itemsize}"), values.view(f"V{into.itemsize}")
    np.copyto(into, values, casting="equiv")


def load(store: Store, region: Region) -> Any:
    """The region's values, in a new array."""
    store.read(region, values := np.empty(extents(region), store.dtype))
    return values


def extents(region: Region) -> Ints:
    return tuple([cut.stop - cut.start for cut in region])


def whole(shape: Ints) -> Region:
    return tuple([slice(0, length) for length in shape])


def within(inner: Region, outer: Region) -> Any:
    """The index of `inner` in an array that holds `outer`. It gives an array even at rank 0."""
    return (*[slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)], ...)


def ranges(groups: Iterable[Ints], lengths: Ints, region: Region) -> Region:
    """A region of parts with these `lengths`, as one range on each axis that a group of them makes up."""
    index = []
    for group in groups:
        start, count = 0, 1
        for part in group:
            start = start * lengths[part] + region[part].start
            count *= region[part].stop - region[part].start
        index.append(slice(start, start + count))
    return tuple(index)


def grid(region: Region, box: Ints, order: Ints) -> Iterator[Region]:
    """The region, cut at the multiples of `box` wherever it is longer than that. The last axis of `order`
    is walked fastest."""
    place = sorted(range(len(order)), key=order.__getitem__)

    def cuts(axis: int) -> list[slice]:
        start, stop, step = region[axis].start, region[axis].stop, box[axis]
        if stop - start <= step:
            return [region[axis]]
        return [slice(max(at, start), min(at + step, stop)) for at in range(start - start % step, stop, step)]

    for cell in product(*map(cuts, order)):
        yield tuple([cell[i] for i in place])


def meeting(region: Region, box: Ints, order: Ints) -> Iterator[Region]:
    """What each box of a grid has in common with a region."""
    covering = tuple(
        slice(cut.start - cut.start % step, cut.stop) for cut, step in zip(region, box, strict=True)
    )
    for cell in grid(covering, box, order):
        yield tuple([slice(max(a.start, b.start), a.stop) for a, b in zip(cell, region, strict=True)])
