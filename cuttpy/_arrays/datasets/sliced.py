"""Anything with a shape, a dtype and slicing, as a Store."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..._engine.stores import Claim, Region, Store, assign, extents
from ..._request.axes import check_shape
from ..._request.layout import Ints

# These call C libraries that are not thread-safe, and that may be one and the same library.
_HDF_PACKAGES = "h5py", "h5netcdf", "netCDF4", "tables"


class Sliced(Store):
    """The base of each library's store, and the store for a library that we do not know."""

    copies = 3
    # Whether `fetch` gives masked arrays, and `write` takes them.
    is_masked = False

    def __init__(self, array: Any) -> None:
        super().__init__(check_shape(array.shape), np.dtype(array.dtype))
        self.array, self.chunks = array, _chunks(array, len(self.shape))
        if type(array).__module__.partition(".")[0] in _HDF_PACKAGES:
            self.serial_group = "hdf5"

    def fetch(self, region: Region) -> Any:
        """The region's values, in the array that the library returns."""
        values = self._slice(region)
        if values is np.ma.masked:
            return np.ma.MaskedArray(np.zeros((), self.dtype), True)
        if not region:  # a lone item may come as a Python object, or as a string of another length
            values = _as_item(values, self.dtype)
        if values.shape != extents(region) or not np.can_cast(values.dtype, self.dtype, "equiv"):
            raise TypeError(
                f"slicing this {type(self.array).__name__} gave shape {values.shape} and dtype "
                f"{values.dtype}, where its own shape and dtype promise {extents(region)} and {self.dtype}"
            )
        return values

    def read(self, region: Region, into: Any) -> None:
        if np.ma.is_masked(values := self.fetch(region)):
            raise TypeError(f"this {type(self.array).__name__} has masked values, which would become numbers")
        assign(into, np.asarray(values))

    def write(self, region: Region, values: Any) -> None:
        self.array[region] = values

    @property
    def is_writable(self) -> bool:
        return hasattr(self.array, "__setitem__")

    def claims(self) -> Iterator[Claim]:
        yield Claim(id(self.array))

    def prepare_to_read(self) -> None:
        """A dataset that unpacks or masks its values as they are sliced states only their stored dtype. An
        empty slice shows what we will get, and reads nothing."""
        # The variables of netCDF4's MFDataset give no empty slice, and a mask only where a value is missing.
        is_joined = type(self.array).__module__.startswith("netCDF4")
        if self.shape and (is_joined or hasattr(self.array, "__array__")):
            with suppress(IndexError, ValueError):
                given = self._slice((slice(0, int(is_joined)),) * len(self.shape))
                if given.ndim == len(self.shape):
                    self.dtype, self.is_masked = given.dtype, is_joined or np.ma.isMaskedArray(given)

    def _slice(self, region: Region) -> Any:
        values = self.array[region]
        if hasattr(values, "compute"):  # NumPy's conversion of a Dask array would drop its mask
            values = values.compute()
        return np.asanyarray(values) if region else values


def _as_item(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "O" or getattr(value, "shape", None) == ():
        return np.asanyarray(value, dtype)
    item = np.empty((), object)
    item[()] = value
    return item


def _chunks(array: Any, rank: int) -> Ints | None:
    """The chunk shape, under the name that h5py, zarr, Dask, PyTables or netCDF4 gives it."""
    chunks = array.chunking() if hasattr(array, "chunking") else getattr(array, "chunks", None)
    chunks = getattr(array, "chunkshape", chunks)
    if not isinstance(chunks, tuple | list) or len(chunks) != rank:
        return None
    return tuple(max(1, int(np.max(each))) for each in chunks)
