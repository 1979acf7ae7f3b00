"""Each kind of dataset as a Store. A library is recognised only if the user has imported it."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..._engine.overlap import share_bytes
from ..._engine.stores import Region, Store, assign, grid, meeting, whole, within
from ..._request.axes import check_shape
from ..._request.devices import HOST
from ..._request.layout import Ints, Layout

# They call C libraries that are not thread-safe, and that may be one and the same.
_HDF_PACKAGES = "h5py", "h5netcdf", "netCDF4", "tables"
# HDF5 reads any part of a plain chunk that is too large for its cache, as if there were no chunks.
_HDF5_CACHED_CHUNK_BYTES = 32 << 20
# What a mapping may have in memory while it is copied, at most. The kernel maps pages ahead of a fault, so
# only a bound on the span of addresses bounds that.
_MAPPED_SPAN_BYTES = 8 << 20


class Sliced(Store):
    """Anything with a shape, a dtype and slicing."""

    copies = 3

    def __init__(self, array: Any) -> None:
        super().__init__(check_shape(array.shape), np.dtype(array.dtype))
        self.array, self.chunks = array, _chunks(array, len(self.shape))
        if type(array).__module__.partition(".")[0] in _HDF_PACKAGES:
            self.serial_group = "hdf5"

    def read(self, region: Region, into: Any) -> None:
        # A lone item may come as a Python object, or as a string of another length.
        values = np.asarray(self.array[region], None if region else self.dtype)
        if values.shape != into.shape or not np.can_cast(values.dtype, self.dtype, "equiv"):
            raise TypeError(
                f"slicing this {type(self.array).__name__} gave shape {values.shape} and dtype "
                f"{values.dtype}, where its own shape and dtype promise {into.shape} and {self.dtype}"
            )
        assign(into, values)

    def write(self, region: Region, values: Any) -> None:
        self.array[region] = values

    @property
    def is_writable(self) -> bool:
        return hasattr(self.array, "__setitem__")

    def overlaps(self, other: Store) -> bool:
        return isinstance(other, Sliced) and self.array is other.array

    def prepare_to_read(self) -> None:
        """A dataset that unpacks its values as they are sliced, as netCDF4's do, states their stored dtype.
        An empty slice tells the other, and reads nothing."""
        if self.shape and hasattr(self.array, "__array__"):
            with suppress(IndexError, ValueError):
                given = np.asarray(self.array[(slice(0, 0),) * len(self.shape)])
                if given.ndim == len(self.shape):
                    self.dtype = given.dtype


def _chunks(array: Any, rank: int) -> Ints | None:
    """As h5py and zarr, Dask, PyTables or netCDF4 spell them."""
    chunks = array.chunking() if hasattr(array, "chunking") else getattr(array, "chunks", None)
    chunks = getattr(array, "chunkshape", chunks)
    if not isinstance(chunks, tuple | list) or len(chunks) != rank:
        return None
    return tuple(max(1, int(np.max(each))) for each in chunks)


class Hdf5(Sliced):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.serial_group, self.path = "hdf5", Path(array.file.filename)
        if not self.path.is_file():
            self.path = None
        self._reader = array
        self._is_plain = not array.id.get_create_plist().get_nfilters()
        if self._is_plain:
            self.copies = 0
            if self.chunks and np.prod(self.chunks, initial=self.dtype.itemsize) > _HDF5_CACHED_CHUNK_BYTES:
                self.chunks = None

    def prepare_to_read(self) -> None:
        """Plain frames are as good as a contiguous array, but HDF5 reads a whole chunk into its cache for any
        part of it. An open dataset's cache cannot be changed, and only another driver gets its own."""
        chunks, file = self.chunks, self.array.file
        if not (
            self._is_plain and chunks and self.path and file.driver == "sec2" and self.dtype.kind in "biufc"
        ):
            return
        first = next((axis for axis, length in enumerate(chunks) if length > 1), 0)
        if (
            chunks[first + 1 :] != self.shape[first + 1 :]
            or prod(chunks) * self.dtype.itemsize < self.run_cost
        ):
            return
        with suppress(OSError):  # some files admit no second reader while they are open for writing
            if os.path.samestat(os.fstat(file.id.get_vfd_handle()), self.path.stat()):
                file.flush()
                again = sys.modules["h5py"].File(self.path, "r", "stdio", rdcc_nbytes=0, locking=False)
                self._reader, self.chunks = again[self.array.ref], None

    def read(self, region: Region, into: Any) -> None:
        if region and self.dtype.kind in "biufc":
            self._reader.read_direct(into, region)
        else:
            super().read(region, into)

    @property
    def is_writable(self) -> bool:
        return bool(self.array.file.mode != "r")

    def overlaps(self, other: Store) -> bool:
        return isinstance(other, Hdf5) and bool(self.array.id == other.array.id)


class Zarr(Sliced):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.write_chunks = getattr(array, "shards", None)
        store = array.store
        if isinstance(root := getattr(store, "root", None), Path):
            self.path = (root / array.path).resolve()
        # Stores compare by content, or by how they were opened. Their text says where they are.
        self._place = self.path or str(getattr(array, "store_path", (id(store), array.path)))

    def prepare_to_read(self) -> None:
        """Its dtype is that of its slices."""

    def write(self, region: Region, values: Any) -> None:
        """zarr leaves out a chunk that holds only the fill value. For floats, its test of that takes as long
        as compressing the chunk, and in one thread. A chunk's first item nearly always settles it."""
        array = self.array
        if (
            self.dtype.kind in "fc"
            and hasattr(array, "with_config")
            and not self._may_be_blank(region, values)
        ):
            array = array.with_config({"write_empty_chunks": True})
        array[region] = values

    def _may_be_blank(self, region: Region, values: Any) -> bool:
        if (fill := self.array.fill_value) is None:
            return True

        def is_blank(items: Any) -> bool:
            return bool(((items == fill) | np.isnan(items)).all())

        for cell in meeting(region, self.array.chunks, self.order):
            part = values[within(cell, region)]
            if is_blank(part.flat[0]) and is_blank(part):
                return True
        return False

    @property
    def is_writable(self) -> bool:
        return not self.array.read_only

    def overlaps(self, other: Store) -> bool:
        return isinstance(other, Zarr) and self._place == other._place


class Mapped(Store):
    """Any view of an `np.memmap` that shares its pages with the file, which lets them be given back."""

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
            low, high = (edge - self._address for edge in np.lib.array_utils.byte_bounds(part))
            # A fault maps the pages around it too, within one page table.
            low = max(0, low - (2 << 20)) // mmap.PAGESIZE * mmap.PAGESIZE
            self.mapping.madvise(mmap.MADV_DONTNEED, low, high + (2 << 20) - low)

    @property
    def is_writable(self) -> bool:
        return bool(self.array.flags.writeable)

    def overlaps(self, other: Store) -> bool:
        if not isinstance(other, Mapped) or not (self.mapping is other.mapping or self._same_file(other)):
            return False
        return share_bytes(*self._in_file(), *other._in_file(), "out overlaps the input")

    def _same_file(self, other: "Mapped") -> bool:
        with suppress(OSError):
            return bool(self.path and other.path and os.path.samefile(self.path, other.path))
        return False

    def _in_file(self) -> tuple[int, Layout]:
        array = self.array
        # NumPy takes no array at address 0.
        offset = mmap.PAGESIZE + self._file_offset + array.ctypes.data - self._address
        return offset, Layout(array.shape, array.strides, array.dtype, array.itemsize, HOST)


def mapped(array: Any) -> Mapped | None:
    """None for an array that is only in memory, as the changed pages of a copy-on-write mapping are."""
    if not isinstance(array, np.memmap) or array.mode == "c" or not array.nbytes:
        return None
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return Mapped(array, base) if isinstance(base, mmap.mmap) else None


def open_store(dataset: Any) -> Store:
    if isinstance(dataset, Store):
        return dataset
    for module, name, kind in ("h5py", "Dataset", Hdf5), ("zarr", "Array", Zarr):
        if isinstance(dataset, getattr(sys.modules.get(module), name, ())):
            return kind(dataset)
    return Sliced(dataset)
