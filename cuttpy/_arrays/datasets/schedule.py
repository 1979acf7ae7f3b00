"""Open a dataset as a Store, and transpose between stores so that no value changes its meaning."""

import sys
from typing import Any

import numpy as np

from ..._engine import transfer
from ..._engine.stores import Region, Store, Wrapper, share_storage
from ..._request.arrangement import Arrangement, in_groups
from ..._request.axes import invert
from . import masks
from .hdf5 import Hdf5
from .netcdf import Netcdf
from .sliced import Sliced
from .zarr import Zarr

# A library is recognised only if the user has imported it.
_LIBRARIES = ("h5py", "Dataset", Hdf5), ("zarr", "Array", Zarr), ("netCDF4", "Variable", Netcdf)


def open_store(dataset: Any) -> Store:
    if isinstance(dataset, Store):
        return dataset
    for module, name, kind in _LIBRARIES:
        if isinstance(dataset, getattr(sys.modules.get(module), name, ())):
            return kind(dataset)
    return Sliced(dataset)


def check_apart(source: Store, target: Store) -> None:
    if share_storage(source.claims(), target.claims()):
        raise ValueError("out is the input itself, or overlaps it in the same file; write to another dataset")


class _Trial(Wrapper):
    """A netCDF variable that only checks what it is given."""

    def __init__(self, variable: Netcdf) -> None:
        inner = masks.with_mask(variable)
        super().__init__(inner, inner.dtype)
        self._variable, self.copies = variable, 12

    def read(self, region: Region, into: Any) -> None:
        self.inner.read(region, into)

    def write(self, region: Region, values: Any) -> None:
        self._variable.check(masks.as_array(values))


def transpose(
    source: Any,
    target: Any,
    arrangement: Arrangement,
    convert: transfer.Convert,
    *,
    is_new: bool,
    is_plain: bool,
    adds: bool,
    memory: int | None,
    overlap: bool,
) -> Any:
    """Each of `source` and `target` is a Store or a NumPy array.

    `is_plain` says that `convert` only copies, and `adds` that it reads the target. `is_new` says that the
    target is a new array. Its mask is returned if the source has one, and otherwise None.
    """
    parts, every = arrangement.parts, tuple(range(len(arrangement.parts)))

    def reading(side: Any) -> Any:
        if not isinstance(side, Store):
            return side.reshape(parts)
        return transfer.Endpoint(masks.with_mask(side), parts, tuple(in_groups(every, arrangement.splits)))

    def writing(side: Any) -> Any:
        if not isinstance(side, Store):
            return side.reshape(arrangement.moved).transpose(invert(arrangement.axes))
        groups = tuple(in_groups(arrangement.axes, arrangement.merges))
        return transfer.Endpoint(masks.with_mask(side), parts, groups, writes=True)

    if isinstance(target, Netcdf):
        if adds and target.shape != target.array.shape:
            raise ValueError(f"beta adds to out, whose shape is {target.array.shape} and not {target.shape}")
        if is_plain and isinstance(source, Netcdf) and source.codes_like(target):
            source, target = Netcdf(source.array, decodes=False), Netcdf(target.array, decodes=False)
            target.prepare_to_write(arrangement.shape, source.dtype)
    has_mask = masks.is_masked(source)
    mask = np.empty_like(target, bool) if is_new and has_mask else None
    mask_by_parts = None if mask is None else writing(mask)

    def convert_with_mask(region: Region, items: Any, into: Any) -> None:
        (values, missing), (results, flags) = masks.split(items), masks.split(into)
        convert(region, values, results)
        if flags is not None:
            flags[...] = (flags if adds else False) | (False if missing is None else missing)
        elif mask_by_parts is not None:
            mask_by_parts[(*region, ...)] = missing
        elif missing is not None and missing.any():
            np.copyto(results, np.nan, where=missing)

    def refuse_missing(region: Region, items: Any, into: Any) -> None:
        if masks.split(items)[1].any():
            raise TypeError(
                f"x has missing values, and an out of {target.dtype} would lose the mask; give it a float "
                "dtype, which holds them as NaN, or pass x with the mask filled or turned off"
            )

    def move(side: Any, step: transfer.Convert) -> None:
        transfer.move(reading(source), writing(side), step, adds, memory, overlap)

    # A call that might lose a value is first run without writing, so that a refusal leaves `out` as it was.
    if isinstance(target, Netcdf) and (target.is_packed or (target.is_masked and (has_mask or adds))):
        move(_Trial(target), convert_with_mask)
    elif has_mask and not (is_new or masks.is_masked(target) or target.dtype.kind in "fc"):
        transfer.move(reading(source), np.broadcast_to(0, parts), refuse_missing, False, memory, False)
    move(target, convert_with_mask)
    return mask
