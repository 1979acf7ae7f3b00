"""What moving slabs needs of an array that is not in memory, and the simplest such array."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._request.layout import Ints, c_strides

# One range on each axis, with a start and a stop inside the array, and no step.
Region = tuple[slice, ...]


class Store(ABC):
    """`shape` is in the user's order of axes. `chunks`, regions and values are in `order`."""

    chunks: Ints | None = None
    write_chunks: Ints | None = None  # where they are larger than those that can be read
    run_cost = 64 << 10  # see _planner/transfers.py
    copies = 0
    # Two stores with the same one are used from one thread.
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

    def overlaps(self, other: "Store") -> bool:
        return self is other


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


def extents(region: Region) -> Ints:
    return tuple([cut.stop - cut.start for cut in region])


def whole(shape: Ints) -> Region:
    return tuple([slice(0, length) for length in shape])


def within(inner: Region, outer: Region) -> Any:
    """The index of `inner` in an array that holds `outer`. It gives an array even at rank 0."""
    return (*[slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)], ...)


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
