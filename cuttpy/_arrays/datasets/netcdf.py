"""A netCDF4 variable as a Store. Its values are what slicing gives: masked and unpacked, unless the user has
turned those off. All of that decoding and encoding is netCDF4's own."""

import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..._engine.stores import Claim, Region, identity
from ..._request.layout import Ints
from .hdf5 import reads_well_in_parts
from .sliced import Sliced

# The attributes by which netCDF4 turns stored values into the values that they stand for.
PACKING = "scale_factor", "add_offset"
VALID = "valid_min", "valid_max", "valid_range"
CODING = "_FillValue", "missing_value", "_Unsigned", *PACKING, *VALID


class Netcdf(Sliced):
    def __init__(self, array: Any, decodes: bool = True) -> None:
        """Without `decodes`, the store has the stored values."""
        super().__init__(array)
        library, self.serial_group = sys.modules["netCDF4"], "hdf5"
        self._is_enum = isinstance(array.datatype, library.EnumType)
        if isinstance(array.datatype, library.VLType):
            self.dtype = np.dtype(object)
        is_number = self.dtype.kind in "iuf"
        self.is_masked = decodes and is_number and array.mask
        self._scales = decodes and array.scale
        self.is_packed = is_number and self._scales and any(name in PACKING for name in array.ncattrs())
        # For each unlimited axis after the first, a length that the variable is known to have.
        growing = [axis for axis, each in enumerate(array.get_dims()) if axis and each.isunlimited()]
        self._written = dict.fromkeys(growing if is_number or array.dtype in ("S1", str) else (), 0)
        if is_number and self._scales:
            with self._modes(False, True):
                self.dtype = np.asarray(array[(slice(0, 0),) * array.ndim]).dtype
        with suppress(ValueError):  # a library that was built without `filepath`
            self.path = Path(array.group().filepath())
        if self.chunks and not any(array.filters().values()):
            is_cached = np.prod(self.chunks, initial=self.dtype.itemsize) <= array.get_var_chunk_cache()[0]
            if not is_cached and reads_well_in_parts(self.shape, self.chunks, self.dtype.itemsize):
                self.chunks = None
        self.copies = 4 if self.is_masked or self.is_packed else 2

    @contextmanager
    def _modes(self, mask: bool, scale: bool) -> Iterator[None]:
        """Characters always stay characters, because netCDF4's strings have one axis fewer than `shape`."""
        array = self.array
        switches = array.set_auto_mask, array.set_auto_scale, array.set_auto_chartostring
        before = array.mask, array.scale, array.chartostring
        try:
            for switch, value in zip(switches, (mask, scale, False), strict=True):
                switch(value)
            yield
        finally:
            for switch, value in zip(switches, before, strict=True):
                switch(value)

    def _slice(self, region: Region) -> Any:
        for axis in self._written:
            start, stop = region[axis].start, region[axis].stop
            if stop - start > 1 and (end := self._end_of_values(region, axis)) < stop:
                blank = self._slice(_along(region, axis, end, end + 1)).repeat(stop - end, axis)
                join: Any = np.ma.concatenate if self.is_masked else np.concatenate
                return (
                    join([self._slice(_along(region, axis, start, end)), blank], axis)
                    if end > start
                    else blank
                )
        with self._modes(self.is_masked, self._scales):
            values = self.array[region or ...]
        # Whether unpacking widens a value depends on whether NumPy takes it for a scalar.
        return values.astype(self.dtype, copy=False) if self.is_packed and region else values

    def _end_of_values(self, region: Region, axis: int) -> int:
        """Where the region's last written plane ends. A variable may be shorter than its unlimited
        dimension. Unless that is its first, netCDF's library scrambles a read that crosses its end."""
        array, start, stop = self.array, region[axis].start, region[axis].stop
        if (fill := array.get_fill_value()) is None:
            fill = sys.modules["netCDF4"].default_fillvals.get(np.dtype(array.dtype).str[1:], "")
        with self._modes(False, False):
            while stop > max(start, self._written[axis]):
                plane = array[_along(region, axis, stop - 1, stop)]
                if ((plane != fill) & ((plane == plane) | (fill == fill))).any():  # the fill may be a NaN
                    self._written[axis] = stop
                else:
                    stop -= 1
        return int(stop)

    def write(self, region: Region, values: Any) -> None:
        if not region and self.dtype.kind == "O":
            values = values[()]
        with self._modes(self.is_masked, self._scales):
            self.array[region or ...] = self._for_netcdf(values)

    def _for_netcdf(self, values: Any) -> Any:
        if self.is_packed and self.array.dtype.kind in "iu" and values.dtype.kind == "f":
            values = np.ma.masked_where(np.isnan(np.asarray(values)), values)
            values = np.ma.MaskedArray(values.filled(0), values.mask)  # netCDF4 casts what is masked too
        if np.ma.isMaskedArray(values) and (self._is_enum or not self._scales):
            values = values.filled(self.array.get_fill_value())  # netCDF4 would ignore this mask
        if self._is_enum:
            # netCDF4 refuses a value that has no label, as a fill value need not, unless it is masked.
            members = list(self.array.datatype.enum_dict.values())
            return np.ma.MaskedArray(values, ~np.isin(values, members), fill_value=members[0])
        return values

    def prepare_to_read(self) -> None:
        """The constructor has found the dtype of the slices."""

    def prepare_to_write(self, shape: Ints, dtype: np.dtype[Any]) -> None:
        """A variable grows along its unlimited dimensions, and a packed one takes any real numbers."""
        if len(shape) == len(self.shape):
            self.shape = tuple(
                max(own, wanted) if dimension.isunlimited() else own
                for own, wanted, dimension in zip(self.shape, shape, self.array.get_dims(), strict=True)
            )
        if (self.is_packed and dtype.kind in "iuf") or np.can_cast(dtype, self.dtype, "equiv"):
            self.dtype = dtype

    def codes_like(self, other: "Netcdf") -> bool:
        """Whether each stored value stands for the same value in both variables."""

        def coding(store: Netcdf) -> Any:
            array = store.array
            values = {name: np.asarray(array.getncattr(name)) for name in array.ncattrs() if name in CODING}
            attributes = {name: (value.dtype, value.tobytes()) for name, value in values.items()}
            return array.dtype, store.is_masked, store._scales, attributes, array.get_fill_value() is None

        return bool(coding(self) == coding(other))

    def check(self, values: Any) -> None:
        """Refuses values that would read back as others, which netCDF4 itself would store without a word:
        those outside the packed range, and those that land on the mark of a missing value."""
        values = np.ma.ravel(values)
        with warnings.catch_warnings(action="ignore"), self._twin(values.size) as twin:
            twin[:] = self._for_netcdf(values if self.is_masked else np.asarray(values))
            wanted, found = (np.ma.filled(each.astype(np.float64), np.nan) for each in (values, twin[:]))
            # Rounding may move a value by half a step, and the float arithmetic by a few of its own.
            step = abs(float(getattr(twin, "scale_factor", 1))) * (twin.dtype.kind in "iu") * self.is_packed
            offset = abs(float(getattr(twin, "add_offset", 0)))
            slack = (step + 1e-6 * offset, 1e-6) if self.is_packed else (0, 0)
            is_kept = np.isclose(found, wanted, atol=slack[0], rtol=slack[1], equal_nan=True)
        if not is_kept.all():
            first = int(np.argmin(is_kept))
            given, stored = ("missing" if np.isnan(a[first]) else a[first] for a in (wanted, found))
            raise ValueError(
                f"out cannot hold the value {given}, which would read back as {stored}; give it a wider "
                "dtype, or another scale_factor, add_offset, valid range or _FillValue"
            )

    @contextmanager
    def _twin(self, length: int) -> Iterator[Any]:
        """A vector in memory that codes its values as this variable does."""
        array = self.array
        coding = {name: array.getncattr(name) for name in array.ncattrs() if name in CODING}
        fill = coding.pop("_FillValue", False if array.get_fill_value() is None else None)
        with sys.modules["netCDF4"].Dataset(secrets.token_hex(8), "w", diskless=True) as file:
            file.createDimension("item", length)
            twin = file.createVariable("twin", array.dtype.newbyteorder("="), "item", fill_value=fill)
            twin.setncatts(coding)
            twin.set_auto_mask(self.is_masked)
            twin.set_auto_scale(self._scales)
            yield twin

    def set_cache(self, nbytes: int) -> None:
        """netCDF reopens the variable for this, and would open the dimension instead if one has its name."""
        array = self.array
        if isinstance(array.chunking(), list) and array.name not in array.group().dimensions:
            array.set_var_chunk_cache(nbytes)

    def release(self) -> None:
        """Each variable has a cache of its own, which would stay full until the file is closed."""
        if isinstance(self.array.chunking(), list):
            nbytes = self.array.get_var_chunk_cache()[0]
            self.set_cache(0)
            self.set_cache(nbytes)

    def claims(self) -> Iterator[Claim]:
        yield from super().claims()
        if self.path:
            yield Claim(identity(self.path), os.path.join(self.array.group().path, self.array.name))


def _along(region: Region, axis: int, start: int, stop: int) -> Region:
    return (*region[:axis], slice(start, stop), *region[axis + 1 :])
