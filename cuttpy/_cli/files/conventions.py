"""The CF conventions: missing values, packing, and which variables describe others.

A value is decoded by netCDF4 if it comes from netCDF, and otherwise by xarray.
"""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._arrays.datasets.netcdf import CODING, PACKING, VALID, Netcdf
from ..._engine.stores import Region, Wrapper, load
from . import values
from .description import Group, Variable
from .messages import library

MARKS = "_FillValue", "missing_value"
# The attributes that name other variables, on which a variable's meaning depends.
_REFERENCES = (
    *("coordinates", "bounds", "climatology", "grid_mapping"),
    *("formula_terms", "cell_measures", "ancillary_variables"),
)


def as_mark(value: Any, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Any:
    """A `_FillValue` as an item of this dtype, or None if no item can equal it."""
    if value is None or np.size(value) != 1:
        return None
    value = np.ravel(value)[0]
    if dtype.kind in "OTU":
        return value.decode() if isinstance(value, bytes) else str(value) if isinstance(value, str) else None
    if dtype.kind == "S":
        return np.bytes_(value.encode() if isinstance(value, str) else value)
    if dtype.kind not in "biufc" or np.asarray(value).dtype.kind not in "biufc":
        return None
    with warnings.catch_warnings(action="ignore"):
        mark = np.asarray(value).astype(dtype.newbyteorder("="))[()]
    is_kept = np.isfinite(mark) == np.isfinite(value) if dtype.kind in "fc" else mark == value
    return mark if is_kept or "_Unsigned" in attributes else None


def is_packed(variable: Variable) -> bool:
    return variable.dtype.kind in "iuf" and any(name in variable.attributes for name in PACKING)


def is_coded(variable: Variable) -> bool:
    """Whether a stored value may stand for another. In netCDF, even an unmarked one may be missing."""
    marked = any(name in variable.attributes for name in (*MARKS, *PACKING, "_Unsigned"))
    is_netcdf = isinstance(variable.source, Netcdf)
    return variable.dtype.kind in "iuf" and (marked or is_netcdf or variable.missing is not None)


def decode_with_xarray(stored: Any, coding: Mapping[str, Any], variable: Variable) -> Any:
    xr = library("xarray", "netcdf", variable.place)
    off = dict.fromkeys(["concat_characters", "decode_times", "decode_timedelta", "decode_coords"], False)
    with warnings.catch_warnings(action="ignore"):  # that there are several marks
        dataset = xr.decode_cf(xr.Dataset({"values": ("item", stored.ravel(), dict(coding))}), **off)
        return dataset["values"].values.reshape(stored.shape)


def coding_of(variable: Variable) -> dict[str, Any]:
    """The attributes by which xarray decodes. It needs a number where HDF5 often has an array of one."""
    coding = {}
    for name in "missing_value", "_Unsigned", *PACKING:
        if (value := variable.attributes.get(name)) is not None:
            items = np.ravel(value)
            if name == "missing_value" and items.dtype.kind == variable.dtype.kind == "f":
                items = items.astype(variable.dtype)
            if name in PACKING and items.dtype.kind != "f":
                items = items.astype(float)
            coding[name] = (
                items if items.size != 1 else items[0].decode() if items.dtype.kind == "S" else items[0]
            )
    return coding if variable.missing is None else coding | {"_FillValue": variable.missing}


class _Decoded(Wrapper):
    """A source's values as xarray decodes them, with the missing ones masked."""

    is_masked = True

    def __init__(self, variable: Variable) -> None:
        self.variable, self.coding = variable, coding_of(variable)
        sample = decode_with_xarray(np.zeros(1, variable.source.dtype), self.coding, variable)
        super().__init__(variable.source, sample.dtype)
        self.copies += 3

    def fetch(self, region: Region) -> Any:
        found = decode_with_xarray(load(self.inner, region), self.coding, self.variable)
        return np.ma.MaskedArray(found, np.isnan(found))

    def read(self, region: Region, into: Any) -> None:
        into[...] = np.asarray(self.fetch(region))

    def write(self, region: Region, values: Any) -> None:
        raise NotImplementedError("a decoded source is never written")


def decoded(variable: Variable, by_xarray: bool = False) -> Variable:
    """The variable with the values that its stored ones stand for. `with_mark` follows any conversion."""
    attributes = {name: value for name, value in variable.attributes.items() if name not in CODING}
    if isinstance(variable.source, Netcdf) and not by_xarray:
        source: Any = Netcdf(variable.source.array)  # it also masks what is outside the valid range
    else:
        source = _Decoded(variable)
        packing = {name: value for name, value in source.coding.items() if name not in MARKS}
        for name in filter(variable.attributes.__contains__, VALID):
            limits = np.asarray(variable.attributes[name])
            if packing and limits.dtype.kind in "iu":  # a range of floats is of the unpacked values already
                limits = np.sort(decode_with_xarray(limits.astype(variable.dtype).ravel(), packing, variable))
                if packing.get("scale_factor", 1) < 0:
                    name = {"valid_min": "valid_max", "valid_max": "valid_min"}.get(name, name)
            attributes[name] = limits.squeeze()[()]
    return replace(
        variable, source=source, dtype=source.dtype, attributes=attributes, is_decoded=True, labels=None
    )


def with_mark(variable: Variable) -> Variable:
    """Chooses how a decoded variable stores a missing value: as NaN, or as an integer that no value is."""
    if variable.dtype.kind in "fc":
        return replace(variable, missing=variable.dtype.type(np.nan), fill=variable.dtype.type(np.nan))
    if not values.holds(variable, np.ma.getmask):
        return replace(variable, missing=None, fill=None)
    if (mark := unused_value(variable)) is None:
        raise ValueError(
            f"{variable.place} has missing values, and its other values would fill all of {variable.dtype}, "
            "so that none is left to mark them; choose a wider --dtype"
        )
    return replace(variable, missing=mark, fill=mark)


def unused_value(variable: Variable) -> Any:
    """An integer of the variable's dtype that it does not hold, or None. Its old mark comes first, and then
    the 65,536 values at the end of the range where marks usually are."""
    limits, dtype = np.iinfo(variable.dtype), variable.dtype.newbyteorder("=")
    steps = np.arange(min(1 << 16, 1 << limits.bits)).astype(dtype)
    free = dtype.type(limits.min) + steps if limits.min else dtype.type(limits.max) - steps
    if (old := as_mark(variable.missing, dtype, {})) is not None:
        free = np.insert(free, 0, old)

    def strike_out(piece: Any) -> None:
        nonlocal free
        free = free[~np.isin(free, np.ma.compressed(piece))]

    values.scan(variable, strike_out)
    return free[0] if free.size else None


def supporting(variables: Iterable[Variable], among: Mapping[str, Variable]) -> dict[str, Variable]:
    """The coordinates, bounds and the like of these variables, and of those in turn."""
    found: dict[str, Variable] = {}
    waiting = list(variables)
    while waiting:
        variable = waiting.pop()
        texts = [text for name in _REFERENCES if isinstance(text := variable.attributes.get(name), str)]
        # A reference may be a path, such as "/lat" or "../lat".
        names = [path.rpartition("/")[2] for path in re.split(r"[\s:]+", " ".join(texts))]
        for name in *(variable.dimensions or ()), *names:
            if name and name in among and name not in found:
                found[name] = among[name]
                waiting.append(among[name])
    return {name: variable for name, variable in among.items() if name in found}


def measurements(group: Group, everything: Iterable[Variable]) -> set[str]:
    """The variables of a group that a factor or a dtype is meant for: numbers that are neither coordinates,
    times, flags nor scalars."""
    others = {*supporting(everything, group.variables), *str(group.attributes.get("coordinates", "")).split()}
    return {
        name
        for name, variable in group.variables.items()
        if name not in others
        and variable.shape
        and variable.dtype.kind in "iufc"
        and variable.labels is None
        and not {"flag_values", "flag_masks", "dtype"} & variable.attributes.keys()
        and " since " not in str(variable.attributes.get("units"))
    }


def spells_text(variable: Variable, group: Group) -> bool:
    """Whether the last axis holds the characters of strings, which is so if it is used for nothing else."""
    if variable.dtype != "S1" or not variable.dimensions:
        return False
    last = variable.dimensions[-1]
    users = [each for each in group.variables.values() if last in (each.dimensions or ())]
    return "_Encoding" in variable.attributes or (
        last not in group.variables
        and all(each.dtype == "S1" and (each.dimensions or ())[-1:] == (last,) for each in users)
    )
