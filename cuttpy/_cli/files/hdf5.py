"""Datasets in HDF5 files."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from ..._atomic import replacing
from .header import Compression, Header, choose, library, listing, note, refuse_existing, refuse_itself
from .places import Place

# Attributes that only tell HDF5 and netCDF which dimension is which.
_OF_DIMENSIONS = "DIMENSION_LABELS", "_Netcdf4Coordinates", "_Netcdf4Dimid"


@contextmanager
def opened(place: Place) -> Iterator[tuple[Any, Header]]:
    h5py = library("h5py", "hdf5", place)
    with _open_to_read(h5py, place) as file:
        if (dataset := file.get(place.name)) is None:
            raise ValueError(f"{place.path} has no {place.name}; it holds {listing(_names(h5py, file))}")
        if not isinstance(dataset, h5py.Dataset):
            place = choose(place, _names(h5py, dataset) if isinstance(dataset, h5py.Group) else ())
            dataset = file[place.name]
        if dataset.shape is None or dataset.dtype.shape or _has_references(h5py, dataset.dtype):
            kind = "no shape" if dataset.shape is None else "arrays or references as its items"
            raise ValueError(f"{place} has {kind}, so it cannot be transposed into another dataset")
        yield dataset, _header(h5py, dataset, place)


@contextmanager
def created(place: Place, header: Header, force: bool) -> Iterator[Any]:
    """HDF5 has no journal, and a write that fails can ruin a whole file. So the dataset goes into a copy of
    the file that is there."""
    h5py = library("h5py", "hdf5", place)
    place = place._replace(inner=place.inner or (header.place and header.place.inner) or ("data",))
    with ExitStack() as stack:
        if existed := place.path.is_file() and place.path.stat().st_size > 0:
            # While it is open, HDF5's lock keeps out writers, whose work the copy would lack.
            _check_target(h5py, stack.enter_context(_open_to_read(h5py, place)), place, header, force)
        partial = stack.enter_context(replacing(place.path)).name
        if existed:
            shutil.copyfile(place.path, partial)
        # A cached chunk is written as its dataset closes, where a full disk goes unreported or crashes HDF5.
        file = h5py.File(partial, "r+" if existed else "w", rdcc_nbytes=0)
        try:
            if file.get(place.name, getlink=True) is not None:
                del file[place.name]
            yield _create(h5py, file, place, header)
            file.flush()
        except BaseException:
            with suppress(Exception):  # closing writes, and would fail for the same cause
                file.close()
            raise
        file.close()


def _open_to_read(h5py: Any, place: Place) -> Any:
    try:
        return h5py.File(place.path, "r")
    except BlockingIOError:
        raise ValueError(f"{place.path} is open for writing in another program; close it there") from None
    except OSError as error:
        if error.errno:
            raise OSError(error.errno, os.strerror(error.errno), str(place.path)) from None
        kind = "a damaged or unfinished" if h5py.is_hdf5(place.path) else "not an"
        raise ValueError(f"{place.path} is {kind} HDF5 file: {error}") from None


def _names(h5py: Any, group: Any) -> list[str]:
    names: list[str] = []
    group.visititems(lambda _, each: names.append(each.name) if isinstance(each, h5py.Dataset) else None)
    return names


def _has_references(h5py: Any, dtype: Any) -> bool:
    """They are addresses in their own file."""
    inner = [dtype[name].base for name in dtype.names or ()] + [h5py.check_vlen_dtype(dtype)]
    return bool(h5py.check_ref_dtype(dtype)) or any(
        _has_references(h5py, each) for each in inner if isinstance(each, np.dtype)
    )


def _header(h5py: Any, dataset: Any, place: Place) -> Header:
    attributes = {}
    for name in dataset.attrs:
        if not name.startswith(_OF_DIMENSIONS):
            with suppress(OSError, TypeError):  # a type that h5py cannot read
                if not _has_references(h5py, dataset.attrs.get_id(name).dtype):
                    attributes[name] = dataset.attrs[name]
                    continue
            note(f"the attribute {name!r} has meaning only in {place.path}, so it is left out")
    labels = tuple(map(_dimension_name, dataset.dims))
    level = dataset.compression_opts if dataset.compression == "gzip" else 4
    is_filled = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    return Header(
        dataset.shape,
        dataset.dtype,
        chunks=dataset.chunks,
        compression=Compression(dataset.compression, level, dataset.shuffle) if dataset.compression else None,
        fill=dataset.fillvalue if is_filled else None,
        dimensions=labels if any(labels) else None,
        attributes=attributes,
        place=place,
        original=dataset,
    )


def _dimension_name(dimension: Any) -> str | None:
    """Its label, or as in netCDF, the name of the dataset that has its coordinates."""
    with suppress(RuntimeError, KeyError):  # a scale that has been deleted
        return dimension.label or next((scale.name.rpartition("/")[2] for scale in dimension.values()), None)
    return None


def _check_target(h5py: Any, file: Any, place: Place, header: Header, force: bool) -> None:
    found = file
    for depth, name in enumerate(place.inner):
        if not isinstance(found, h5py.Group) or found.file != file:
            raise ValueError(f"{place._replace(inner=place.inner[:depth])} is not a group of that file")
        if (found := found.get(name)) is None:
            return
    if not isinstance(found, h5py.Dataset):
        raise ValueError(f"{place} is a group; name a dataset in it, as in {place}/data")
    if isinstance(header.original, h5py.Dataset) and found == header.original:
        raise refuse_itself(place)
    if not force:
        raise refuse_existing(place)


def _create(h5py: Any, file: Any, place: Place, header: Header) -> Any:
    original = header.original if isinstance(header.original, h5py.Dataset) else None
    options: dict[str, Any] = {}
    # HDF5 has neither chunks nor filters for an array without items or axes.
    if header.shape and all(header.shape):
        options["chunks"] = header.chunks and tuple(map(min, header.chunks, header.shape))
        if original is not None and original.compression in (None, *h5py.filters.encode):
            kept = "compression", "compression_opts", "shuffle", "fletcher32"
            options |= {name: getattr(original, name) for name in kept}
        elif compression := header.compression:
            if compression.name != "gzip":
                note(f"HDF5 has no {compression.name} compression built in, so {place} gets gzip")
            options |= {"compression": compression.level, "shuffle": compression.shuffle}
    dataset = file.create_dataset(place.name, header.shape, header.dtype, fillvalue=header.fill, **options)
    for dimension, label in zip(dataset.dims, header.dimensions or (), strict=False):
        dimension.label = label or ""
    for name, value in header.attributes.items():
        if original is not None:
            dataset.attrs.create(name, value, dtype=original.attrs.get_id(name).dtype)
        else:
            dataset.attrs[name] = _from_json(value)
    return dataset


def _from_json(value: Any) -> Any:
    """Text, numbers and regular arrays of either stay what they are. Anything else becomes JSON text."""
    if isinstance(value, str):
        return value
    items = np.array(value, dtype=object)
    kinds = set(map(type, items.ravel()))
    if kinds == {str}:
        return value
    if (kinds <= {int, float} or kinds == {bool}) and np.array(value).dtype != object:
        return np.array(value)
    return json.dumps(value, ensure_ascii=False)
