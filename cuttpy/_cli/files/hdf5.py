"""Datasets in HDF5 files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np

from ..._arrays.datasets.hdf5 import Hdf5, reads_well_in_parts
from ..._atomic import staged
from . import attributes, conventions
from .description import Compression, Outputs, Variable
from .messages import check_declared, check_replaceable, choose, library, listing, note
from .places import Place

# The attributes by which HDF5 and netCDF tie datasets to dimensions. The description has the names instead.
_OF_DIMENSIONS = (
    "DIMENSION_LABELS",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
)
_OF_SCALES = "CLASS", "NAME"
# An object's header holds an attribute of less than 64 KiB.
_LARGE_ATTRIBUTE_BYTES = 60 << 10

# The registered numbers of the filters that are lossless for any bytes.
_SHUFFLE, _FLETCHER32, _BITSHUFFLE = 2, 3, 32008
_CODECS = {1: "gzip", 4: "szip", 307: "bzip2", 32000: "lzf", 32004: "lz4", 32015: "zstd"}
_BLOSC_VERSIONS = {32001: 1, 32026: 2}
_BLOSC_CODECS = (
    "blosclz",
    "lz4",
    "lz4hc",
    "lz4",
    "gzip",
    "zstd",
)  # the fourth is Snappy, which few builds have


@cache
def _plugins() -> Any:
    """The module `hdf5plugin`, with its filters registered, or None if it is not installed."""
    if not find_spec("hdf5plugin"):
        return None
    # Importing it leaves in place the filters on HDF5_PLUGIN_PATH. netCDF4 sets that to filters of its own,
    # which were built for another copy of HDF5.
    (plugins := import_module("hdf5plugin")).register()
    return plugins


def is_netcdf(place: Place) -> bool:
    """Whether netCDF's library wrote this HDF5 file. Old versions left no mark but their dimensions."""
    if place.has_netcdf_suffix:
        with place.path.open("rb") as start:  # the mark is usually here, which saves importing h5py
            if b"_NCProperties" in start.read(1 << 16) or not find_spec("h5py"):
                return True
    h5py = library("h5py", "hdf5", place)
    with _open_to_read(h5py, place) as file:
        if "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs:
            return True
        for name in file:
            if isinstance(file.get(name, getlink=True), h5py.HardLink):
                marks = file[name].attrs
                if "_Netcdf4Dimid" in marks or (place.has_netcdf_suffix and "REFERENCE_LIST" in marks):
                    return True
    return False


@contextmanager
def reading(place: Place) -> Iterator[Variable]:
    h5py = library("h5py", "hdf5", place)
    _plugins()
    with _open_to_read(h5py, place) as file:
        if isinstance(found := _follow(h5py, file, place), h5py.Group):
            place = place.at(choose(place, _names(h5py, found, place.name.rstrip("/"), set())))
            found = _follow(h5py, file, place)
        if not isinstance(found, h5py.Dataset):
            raise ValueError(f"{place} holds no array")
        if found.shape is None or found.dtype.shape or _has_references(h5py, found.dtype):
            kind = "no shape" if found.shape is None else "arrays or references as its items"
            raise ValueError(f"{place} has {kind}, so it cannot be transposed into another dataset")
        if found.chunks and reads_well_in_parts(found.shape, found.chunks, found.dtype.itemsize):
            # HDF5 would read a whole chunk into its cache for any part of it. A dataset's cache is fixed
            # while the dataset is open.
            found.id.close()
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(1, 0, 1.0)
            found = h5py.Dataset(h5py.h5d.open(file.id, place.name.encode(), access))
        yield _describe(h5py, found, place, file[place.parent.name])


@contextmanager
def writing(place: Place, variable: Variable, force: bool) -> Iterator[Outputs]:
    """HDF5 has no journal, and a write that fails can ruin a whole file. So the dataset goes into a copy of
    the file that is there."""
    h5py = library("h5py", "hdf5", place)
    place = place._replace(inner=place.inner or variable.place.inner or ("data",))
    dtype = _stored_dtype(h5py, variable)
    with ExitStack() as stack:
        if existed := place.path.is_file() and place.path.stat().st_size > 0:
            # While it is open, HDF5's lock keeps out writers, whose work the copy would lack.
            _check_target(h5py, stack.enter_context(_open_to_read(h5py, place)), place, variable, force)
            if is_netcdf(place):
                raise ValueError(f"{place.path} is a netCDF file; name the variable to write, as in {place}")
        partial = stack.enter_context(staged(place.path, amends=existed))
        # A cached chunk is written as its dataset closes, where a full disk goes unreported or crashes HDF5.
        file = h5py.File(partial, "r+" if existed else "w", rdcc_nbytes=0)
        try:
            _remove(h5py, file, place.name)
            yield [(variable, Hdf5(_create(h5py, file, place, variable, dtype)))]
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


def _follow(h5py: Any, file: Any, place: Place) -> Any:
    """The object at a path, which may lead through links and other files."""
    found = file
    for depth, name in enumerate(place.inner, 1):
        if not isinstance(found, h5py.Group) or (link := found.get(name, getlink=True)) is None:
            raise ValueError(
                f"{place.path} has no {place.name}; it holds {listing(_names(h5py, file, '', set()))}"
            )
        if (found := found.get(name)) is None:
            goal = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
            raise ValueError(
                f"{place._replace(inner=place.inner[:depth])} is a link to {goal}, which cannot be opened"
            )
    return found


def _names(h5py: Any, group: Any, prefix: str, seen: set[Any]) -> Iterator[str]:
    """One path to each dataset, and each link that leads nowhere. h5py's `visit` would follow no link."""
    seen.add(group.id)
    is_soft = {name: isinstance(group.get(name, getlink=True), h5py.SoftLink) for name in group}
    for name in sorted(is_soft, key=is_soft.__getitem__):
        member = group.get(name)
        if name in ("#refs#", "#subsystem#") or (member is not None and member.id in seen):
            continue  # those two are MATLAB's own
        if isinstance(member, h5py.Group):
            yield from _names(h5py, member, f"{prefix}/{name}", seen)
        elif not isinstance(member, h5py.Datatype):
            seen.add(member and member.id)
            yield f"{prefix}/{name}"


def _has_references(h5py: Any, dtype: Any) -> bool:
    """A reference is an address, which means nothing in another file."""
    inner = [dtype[name].base for name in dtype.names or ()] + [h5py.check_vlen_dtype(dtype)]
    return bool(h5py.check_ref_dtype(dtype)) or any(
        _has_references(h5py, each) for each in inner if isinstance(each, np.dtype)
    )


def _describe(h5py: Any, dataset: Any, place: Place, parent: Any) -> Variable:
    own = {}
    for name in dataset.attrs:
        if name not in _OF_DIMENSIONS + _OF_SCALES * dataset.is_scale:
            with suppress(OSError, TypeError):  # a type that h5py cannot read
                if not _has_references(h5py, dataset.attrs.get_id(name).dtype):
                    own[name] = dataset.attrs[name]
                    continue
            note(f"the attribute {name!r} has meaning only in {place.path}, so it is left out")
    names: Any = tuple(map(_dimension_name, dataset.dims))
    if dataset.is_scale and names == (None,):
        names = place.inner[-1:]
    if names and not any(names):
        names = attributes.axis_names(own, dataset.ndim) or _declared_axes(parent, place, dataset.ndim)
    is_filled = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    item_type, store = h5py.check_vlen_dtype(dataset.dtype), Hdf5(dataset)
    store.prepare_to_read()
    return Variable(
        place,
        store,
        dataset.shape,
        dataset.dtype,
        dimensions=names,
        attributes=own,
        missing=conventions.as_mark(own.get("_FillValue"), dataset.dtype, own),
        fill=dataset.fillvalue if is_filled else None,
        labels=h5py.check_enum_dtype(dataset.dtype),
        item_type=str if item_type is bytes else item_type,
        chunks=dataset.chunks,
        compression=_compression(h5py, dataset, place),
        original=dataset,
    )


def _dimension_name(dimension: Any) -> str | None:
    """Its label, or the name of the dataset that has its coordinates."""
    with suppress(RuntimeError, KeyError):  # a scale that has been deleted
        return dimension.label or next((scale.name.rpartition("/")[2] for scale in dimension.values()), None)
    return None


def _declared_axes(group: Any, place: Place, rank: int) -> Any:
    """The names that a NeXus group gives the axes of its signal, if `place` is that signal."""
    if attributes.to_json(group.attrs.get("signal")) not in (place.inner[-1], [place.inner[-1]]):
        return None
    return attributes.axis_names({"axes": group.attrs.get("axes")}, rank)


def _compression(h5py: Any, dataset: Any, place: Place) -> Compression | None:
    found, properties = Compression(None), dataset.id.get_create_plist()
    for number, _, settings, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            title = name.decode(errors="replace").partition(";")[0] or number
            fix = "set HDF5_PLUGIN_PATH to its folder" if _plugins() else "pip install hdf5plugin"
            raise ValueError(f"{place} needs the HDF5 filter {title}: {fix}")
        at = dict(enumerate(map(int, np.array(settings, np.uint32).view(np.int32)))).get
        if number == _SHUFFLE:
            found = found._replace(shuffle="byte")
        elif number == _FLETCHER32:
            found = found._replace(checksum=True)
        elif number in _CODECS:
            has_level = _CODECS[number] in ("gzip", "bzip2", "zstd")
            found = found._replace(codec=_CODECS[number], level=at(0, 4) if has_level else 4)
        elif number == _BITSHUFFLE:
            found = found._replace(codec={2: "lz4", 3: "zstd"}.get(at(4, 0)), level=at(5, 3), shuffle="bit")
        elif number in _BLOSC_VERSIONS:
            shuffles: Any = {1: "byte", 2: "bit"}
            codec, blosc = _BLOSC_CODECS[at(6, 0) % len(_BLOSC_CODECS)], _BLOSC_VERSIONS[number]
            found = Compression(codec, at(4, 5), shuffles.get(at(5, 1)), blosc, found.checksum)
        else:
            note(f"the filter {name.decode(errors='replace') or number} may change values, so it is left out")
            found = found._replace(codec=found.codec or "gzip")
    return None if found == Compression(None) else found


def _check_target(h5py: Any, file: Any, place: Place, variable: Variable, force: bool) -> None:
    parent = found = file
    for depth, name in enumerate(place.inner):
        if not isinstance(found, h5py.Group) or found.file != file:
            raise ValueError(f"{place._replace(inner=place.inner[:depth])} is not a group of that file")
        if found.get(name, getlink=True) is None:
            return
        parent, found = found, found.get(name)  # None for a link that leads nowhere at present
    if found is not None and not isinstance(found, h5py.Dataset):
        raise ValueError(f"{place} is a group; name a dataset in it, as in {place}/data")
    # Only the dataset itself goes, and not the sources that it may have.
    check_replaceable(place, [] if found is None else [next(Hdf5(found).claims())], variable, force)
    if found is not None and len(found.attrs.get("REFERENCE_LIST", ())):
        raise ValueError(f"{place} holds the coordinates of other datasets, which would lose them")
    check_declared(place, _declared_axes(parent, place, len(variable.shape)), variable.dimensions)


def _remove(h5py: Any, file: Any, name: str) -> None:
    if (link := file.get(name, getlink=True)) is None:
        return
    if isinstance(link, h5py.HardLink) and h5py.h5o.get_info(file[name].id).rc == 1:
        for dimension in file[name].dims:  # each scale lists the datasets that it is attached to
            for scale in dimension.values():
                dimension.detach_scale(scale)
    del file[name]


def _stored_dtype(h5py: Any, variable: Variable) -> Any:
    dtype = variable.dtype
    if variable.place.format != "hdf5":
        if variable.item_type is str or dtype.kind == "U":
            return h5py.string_dtype()
        if variable.item_type is not None:
            return h5py.vlen_dtype(variable.item_type)
        if variable.labels:
            return h5py.enum_dtype(variable.labels, dtype)
    try:
        h5py.h5t.py_create(dtype, logical=True)
    except TypeError:
        raise ValueError(f"{variable.place} has dtype {dtype}, which HDF5 cannot hold; zarr can") from None
    return dtype


def _filters(variable: Variable, chunks: Any, place: Place) -> dict[str, Any]:
    """A plug-in is used only if the source needed it too, so whoever reads the one can read the other."""
    if variable.compression is None:
        return {}
    codec, level, shuffle, blosc, checksum = variable.compression
    is_fixed = variable.dtype.kind not in "OTU"  # the other filters take no items of varying length
    options: dict[str, Any] = {"shuffle": shuffle is not None, "fletcher32": checksum and is_fixed}
    if variable.place.format == "hdf5" and is_fixed:
        if codec == "lzf" or (codec == "szip" and prod(chunks or (0,)) >= 32):  # szip needs a whole block
            return options | {"compression": codec, "compression_opts": variable.original.compression_opts}
        if _plugins() and (plugin := _plugin(_plugins(), variable.compression)):
            return options | {"shuffle": shuffle == "byte" and not blosc, **plugin}
    if codec not in (None, "gzip"):
        note(f"{place} gets gzip, which every reader of HDF5 has, in place of {codec}")
    return options | (
        {"compression": "gzip", "compression_opts": level if codec == "gzip" else 4} if codec else {}
    )


def _plugin(plugins: Any, compression: Compression) -> Any:
    codec, level, shuffle, blosc, _ = compression
    if blosc:
        kind = plugins.Blosc if blosc == 1 else plugins.Blosc2
        return kind("zlib" if codec == "gzip" else codec, level, (None, "byte", "bit").index(shuffle))
    if shuffle == "bit" and codec in (None, "lz4", "zstd"):
        return plugins.Bitshuffle(cname=codec or "none", clevel=level)
    if codec in ("zstd", "bzip2"):
        return (plugins.Zstd if codec == "zstd" else plugins.BZip2)(level)
    return plugins.LZ4() if codec == "lz4" else None


def _create(h5py: Any, file: Any, place: Place, variable: Variable, dtype: Any) -> Any:
    options: dict[str, Any] = {}
    # HDF5 has neither chunks nor filters for an array without items or axes.
    if variable.shape and all(variable.shape):
        chunks = variable.chunks and tuple(map(min, variable.chunks, variable.shape))
        options = {"chunks": chunks, **_filters(variable, chunks, place)}
    is_same_format = variable.place.format == "hdf5"
    own = {
        name: value if is_same_format else attributes.as_array_or_text(value)
        for name, value in variable.attributes.items()
    }
    if variable.missing is not None and not (is_same_format and "_FillValue" in own):
        own["_FillValue"] = variable.missing
    if any(np.asarray(value).nbytes > _LARGE_ATTRIBUTE_BYTES for value in own.values()):
        options["track_order"] = True  # this stores attributes outside the header
    fill = variable.fill if dtype.kind in "biufc" or is_same_format else None
    dataset = file.create_dataset(place.name, variable.shape, dtype, fillvalue=fill, **options)
    for dimension, label in zip(dataset.dims, variable.dimensions or (), strict=False):
        dimension.label = label or ""
    for name, value in own.items():
        # h5py gives a scalar as a plain value, which has lost its labels or its character set.
        is_kept = (
            is_same_format and value is variable.attributes.get(name) and name in variable.original.attrs
        )
        kind = variable.original.attrs.get_id(name).dtype if is_kept else None
        dataset.attrs.create(name, value, dtype=kind if kind is not None and kind.kind in "Oiu" else None)
    return dataset
