"""Arrays in local zarr stores, of format 2 or 3."""

import atexit
import os
import secrets
import shutil
import struct
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from .header import Compression, Header, choose, library, listing, note, refuse_existing, refuse_itself
from .places import Place

# Where xarray keeps the names of dimensions in format 2, which has no field for them.
_DIMENSIONS = "_ARRAY_DIMENSIONS"
# netCDF's mark of a missing value. In format 3, xarray spells a float one as its bytes, in base 64.
_MISSING = "_FillValue"
# netCDF keeps each as an array of one, and readers of zarr need a number.
_SCALARS = _MISSING, "missing_value", "scale_factor", "add_offset", "valid_min", "valid_max"


@contextmanager
def opened(place: Place) -> Iterator[tuple[Any, Header]]:
    zarr = library("zarr", "zarr", place)
    folder = place.path.joinpath(*place.inner)
    if (array := _node(zarr, folder)) is None:
        if not isinstance(root := _node(zarr, place.path), zarr.Group):
            cause = (
                "is a folder, and not a zarr store" if root is None else f"is one array, with no {place.name}"
            )
            raise ValueError(f"{place.path} {cause}")
        raise ValueError(f"{place.path} has no {place.name}; it holds {listing(_names(zarr, root, ()))}")
    if isinstance(array, zarr.Group):
        place = choose(place, _names(zarr, array, place.inner))
        array = _node(zarr, place.path.joinpath(*place.inner))
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.pop(_DIMENSIONS, None)
    if array.dtype.kind == "f" and isinstance(attributes.get(_MISSING), str):
        with suppress(ValueError, struct.error):
            attributes[_MISSING] = struct.unpack("<d", b64decode(attributes[_MISSING], validate=True))[0]
    header = Header(
        array.shape,
        array.dtype,
        chunks=array.chunks,
        shards=array.shards,
        compression=_compression(array),
        fill=array.fill_value,
        dimensions=tuple(names) if names and len(names) == array.ndim else None,
        attributes=attributes,
        place=place,
        original=array,
    )
    yield array, header


@contextmanager
def created(place: Place, header: Header, force: bool) -> Iterator[Any]:
    """All that is new, groups included, is built in a folder beside its place, and then renamed."""
    zarr = library("zarr", "zarr", place)
    folders = [place.path.joinpath(*place.inner[:depth]) for depth in range(len(place.inner) + 1)]
    groups: list[Any] = []
    while len(groups) < len(place.inner) and not _is_vacant(folder := folders[len(groups)]):
        if not isinstance(group := _node(zarr, folder), zarr.Group):
            raise ValueError(f"{folder} is not a zarr group, so it cannot hold {place.name}")
        groups.append(group)
    top, inner = folders[len(groups)].resolve(), place.inner[len(groups) :]
    _check_target(zarr, top, place, header, force)
    like = groups[-1] if groups else header.original if isinstance(header.original, zarr.Array) else None
    partial = _beside(top, "partial")
    try:
        partial.mkdir()
        yield _create(
            zarr, partial, "/".join(inner), like.metadata.zarr_format if like is not None else 3, header
        )
        _check_target(zarr, top, place, header, force)
        _put_in_place(partial, top)
    except BaseException as error:
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(partial)):
            error.filename = str(place)
        shutil.rmtree(partial, ignore_errors=True)
        # zarr's threads go on with the chunks that they have begun, and make their folders again.
        atexit.register(shutil.rmtree, partial, ignore_errors=True)
        raise
    for folder in folders[: len(groups)]:
        if zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None:
            with warnings.catch_warnings(action="ignore"):  # that format 3 does not specify this
                zarr.consolidate_metadata(folder)


def _node(zarr: Any, folder: Path) -> Any:
    """An array, a group or None."""
    if not any((folder / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")):
        return None
    try:
        node = zarr.open(folder, mode="r")
        return (
            zarr.open_group(folder, mode="r", use_consolidated=False)
            if isinstance(node, zarr.Group)
            else node
        )
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{folder} has zarr metadata that cannot be read: {error}") from None


def _names(zarr: Any, group: Any, inner: tuple[str, ...]) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # of stray files
        members = group.members(max_depth=None)
    return ["/" + "/".join([*inner, name]) for name, each in members if isinstance(each, zarr.Array)]


def _is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".cuttpy-{secrets.token_hex(4)}.{suffix}")


def _check_target(zarr: Any, folder: Path, place: Place, header: Header, force: bool) -> None:
    if source := header.place:
        path = source.path.joinpath(*source.inner * (source.format == "zarr")).resolve()
        if path == folder:
            raise refuse_itself(place)
    if _is_vacant(folder):
        return
    if not isinstance(found := _node(zarr, folder), zarr.Array):
        fix = f"a group; name an array in it, as in {place.path}:{place.name.rstrip('/')}/data"
        raise ValueError(
            f"{place} is {'not a zarr array, so it is never replaced' if found is None else fix}"
        )
    if source and folder in path.parents:
        raise ValueError(f"{place} holds the input, which is never deleted; choose another name")
    if not force:
        raise refuse_existing(place)


def _put_in_place(partial: Path, folder: Path) -> None:
    if _is_vacant(folder):
        partial.replace(folder)
        return
    # A folder cannot be renamed onto another. The old one goes only once the new one is safely on disk.
    for path in partial.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    shutil.copymode(folder, partial)
    old = _beside(folder, "old")
    try:
        folder.rename(old)
        partial.rename(folder)
    finally:
        if not folder.exists():
            old.rename(folder)
        shutil.rmtree(old, ignore_errors=True)


def _compression(array: Any) -> Compression | None:
    if not array.compressors:
        return None
    codec = array.compressors[0]
    config = codec.get_config() if hasattr(codec, "get_config") else codec.to_dict()
    config = config | config.get("configuration", {})
    name = str(config.get("cname") or config.get("id") or config["name"]).removeprefix("numcodecs.")
    shuffle = config.get("shuffle") not in (None, 0, "noshuffle")
    if name in ("gzip", "zlib"):
        return Compression("gzip", config.get("clevel", config.get("level", 4)), shuffle)
    return Compression(name, shuffle=shuffle)


def _create(zarr: Any, folder: Path, name: str, version: int, header: Header) -> Any:
    attributes = {key: _to_json(value) for key, value in header.attributes.items()}
    for key in _SCALARS:
        if isinstance(value := attributes.get(key), list) and len(value) == 1:
            attributes[key] = value[0]
    options: dict[str, Any] = {"chunks": header.chunks or "auto", "fill_value": header.fill}
    if version == 3:
        if header.dtype.kind == "f" and isinstance(missing := attributes.get(_MISSING), int | float):
            attributes[_MISSING] = b64encode(struct.pack("<d", missing)).decode()
        options |= {"shards": header.shards, "dimension_names": header.dimensions}
    elif header.dimensions and all(header.dimensions):
        attributes[_DIMENSIONS] = header.dimensions
    original = header.original
    if isinstance(original, zarr.Array) and original.metadata.zarr_format == version:
        options["compressors"] = original.compressors or None
        # Filters are made for a dtype, and one that reorders a chunk is made for the axes.
        if original.dtype == header.dtype:
            kept = [each for each in original.filters if not isinstance(each, zarr.codecs.TransposeCodec)]
            options["filters"] = kept or None
    elif original is not None:
        options["compressors"] = _compressor(zarr, version, header.compression)
    return zarr.create_array(
        folder,
        name=name or None,
        shape=header.shape,
        dtype=header.dtype,
        zarr_format=version,
        attributes=attributes,
        **options,
    )


def _compressor(zarr: Any, version: int, compression: Compression | None) -> Any:
    if compression is None:
        return None
    name, level, shuffle = compression
    if name != "gzip":
        note(f"the target gets zarr's default compression in place of {name}")
        return "auto"
    import numcodecs

    # Every reader of zarr has Blosc, which shuffles and deflates as HDF5 does. Few have a shuffle alone.
    if version == 2:
        return numcodecs.Blosc("zlib", level, numcodecs.Blosc.SHUFFLE) if shuffle else numcodecs.GZip(level)
    if shuffle:
        return zarr.codecs.BloscCodec(cname="zlib", clevel=level, shuffle="shuffle")
    return zarr.codecs.GzipCodec(level=level)


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_to_json, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, np.longdouble):
        return float(value)
    return value if isinstance(value, str | int | float | dict) else None
