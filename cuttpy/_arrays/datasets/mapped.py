"""A memory-mapped file as a Store."""

import mmap
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._engine.stores import Claim, FileBytes, Region, Store, assign, grid, identity, whole
from ..._request.devices import HOST
from ..._request.layout import Layout

# The most of a mapping that is resident while it is copied. The kernel maps pages ahead of a fault, so the
# limit is on the span of addresses, and not on the bytes that are touched.
_MAPPED_SPAN_BYTES = 8 << 20


class Mapped(Store):
    """A view of an `np.memmap`. It shares its pages with the file, so they can be released after use."""

    run_cost, copies = 16 << 10, 1

    def __init__(self, array: Any, mapping: mmap.mmap) -> None:
        order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
        super().__init__(array.shape, array.dtype, order)
        self.array: Any = np.asarray(array).transpose(order)
        self.mapping = mapping
        self.path = Path(array.filename) if array.filename else None
        self._address = np.frombuffer(mapping, np.uint8).ctypes.data
        self._file_offset = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY

    def read(self, region: Region, into: Any) -> None:
        for index, part in self._spans(region):
            assign(into[index], part)

    def write(self, region: Region, values: Any) -> None:
        for index, part in self._spans(region):
            assign(part, values[index])

    def _spans(self, region: Region) -> Iterator[tuple[Any, Any]]:
        """The region in parts, each of which leaves memory once it has been used."""
        view = self.array[(*region, ...)]
        box = tuple(max(1, _MAPPED_SPAN_BYTES // max(1, abs(stride))) for stride in view.strides)
        for cell in grid(whole(view.shape), box, tuple(range(view.ndim))):
            yield (*cell, ...), (part := view[(*cell, ...)])
            low, high = np.lib.array_utils.byte_bounds(part)
            # A fault maps the pages around it too, within one page table.
            self._drop_pages(low - (2 << 20), high + (2 << 20))

    def _drop_pages(self, low: int, high: int) -> None:
        """Let the pages between two addresses leave this process's memory. The file keeps what they hold."""
        start = max(0, low - self._address) // mmap.PAGESIZE * mmap.PAGESIZE
        self.mapping.madvise(mmap.MADV_DONTNEED, start, high - self._address - start)

    def page_dropper(self) -> Callable[[int, int], None]:
        """A function to call with the span of each slab that has been used. Pages that were in memory before
        stay there, because mapping them again would take half as long as copying them."""
        faults, previous = _page_faults(), list[int]()

        def drop(low: int, high: int) -> None:
            nonlocal faults
            if _page_faults() != faults:
                # A fault may have mapped some of the previous slab again.
                self._drop_pages(min([low, *previous]), max([high, *previous]))
            faults, previous[:] = _page_faults(), (low, high)

        return drop

    @property
    def is_writable(self) -> bool:
        return bool(self.array.flags.writeable)

    def claims(self) -> Iterator[Claim]:
        array = self.array
        start = self._file_offset + array.ctypes.data - self._address
        part = FileBytes(start, Layout(array.shape, array.strides, array.dtype, array.itemsize, HOST))
        yield Claim(id(self.mapping), part)
        if self.path:
            yield Claim(identity(self.path), part)


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def mapped(array: Any) -> Mapped | None:
    """None unless the array maps a file. A copy-on-write mapping has changed pages that no file holds."""
    if not isinstance(array, np.memmap) or array.mode == "c" or not array.nbytes:
        return None
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return Mapped(array, base) if isinstance(base, mmap.mmap) else None
