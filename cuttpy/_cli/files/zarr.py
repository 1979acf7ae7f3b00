"""Arrays and groups in local zarr stores, of format 2 or 3, by xarray's conventions where they apply."""

import atexit
import os
import shutil
import struct
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import _atomic
from ..._arrays.datasets.netcdf import PACKING, VALID
from ..._arrays.datasets.zarr import Zarr
from ..._engine.stores import Claim, identity
from . import attributes, conventions, values
from .description import Compression, Group, Node, Outputs, Variable, variables_of
from .messages import check_declared, check_replaceable, library, listing, note
from .places import Place

# Where xarray keeps the names of dimensions in format 2, which has no field for them.
_DIMENSIONS = "_ARRAY_DIMENSIONS"
# CF's attributes that hold numbers. HDF5 often keeps one as an array of one, where xarray needs a number.
_NUMBERS = "missing_value", *PACKING, *VALID, "actual_range"
_METADATA = "zarr.json", ".zarray", ".zgroup"
# The codecs that are lossless for any bytes, and their names in a description.
_CODECS = {"gzip": "gzip", "zlib": "gzip", "zstd": "zstd", "lz4": "lz4", "bz2": "bzip2", "lzma": "lzma"}
_CHECKSUMS = "crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3"
_LOSSLESS = *_CODECS, *_CHECKSUMS, "blosc"


@contextmanager
def _quietly() -> Iterator[None]:
    """zarr warns of stray files, and of each feature that its specification lacks as yet."""
    with warnings.catch_warnings(action="ignore"):
        yield


def _node(zarr: Any, folder: Path) -> Any:
    """An array, a group or None."""
    if not any((folder / name).is_file() for name in _METADATA):
        return None
    try:
        with _quietly():
            node = zarr.open(folder, mode="r")
            is_group = isinstance(node, zarr.Group)
            return zarr.open_group(folder, mode="r", use_consolidated=False) if is_group else node
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{folder} has zarr metadata that cannot be read: {error}") from None


def _folder(place: Place) -> Path:
    return place.path.joinpath(*place.inner)


@contextmanager
def reading(place: Place) -> Iterator[Node]:
    zarr = library("zarr", "zarr", place)
    if (node := _node(zarr, _folder(place))) is None:
        if not isinstance(root := _node(zarr, place.path), zarr.Group):
            cause = (
                "is a folder, and not a zarr store" if root is None else f"is one array, with no {place.name}"
            )
            raise ValueError(f"{place.path} {cause}")
        names = (each.place.name for each in variables_of(_describe_group(zarr, root, place.at(""))))
        raise ValueError(f"{place.path} has no {place.name}; it holds {listing(names)}")
    if isinstance(node, zarr.Group):
        yield _describe_group(zarr, node, place)
    else:
        yield _describe(zarr, node, place, _node(zarr, _folder(place).resolve().parent))


def _describe_group(zarr: Any, group: Any, place: Place, is_deep: bool = True) -> Group:
    variables, groups = {}, {}
    for folder in sorted(_folder(place).iterdir()):
        if folder.name.startswith(".cuttpy-"):
            continue
        node, child = _node(zarr, folder), place.child(folder.name)
        if isinstance(node, zarr.Array):
            variables[folder.name] = _describe(zarr, node, child, group)
        elif node is not None and is_deep:
            groups[folder.name] = _describe_group(zarr, node, child)
    return Group(place, _visible(group.attrs), variables, groups)


def _visible(given: Mapping[str, Any]) -> dict[str, Any]:
    """NCZarr's own attributes describe the old layout."""
    return {name: value for name, value in given.items() if not name.lower().startswith("_nczarr")}


def _declared_axes(group: Any, name: str) -> Any:
    """The names that an OME-Zarr group gives the axes of one of its arrays."""
    for image in attributes.multiscales(group.attrs) if group is not None else ():
        if any(each.get("path") == name for each in image["datasets"]):
            return attributes.axis_names(image, len(image["axes"]))
    return None


def _describe(zarr: Any, array: Any, place: Place, parent: Any) -> Variable:
    own, dtype = _visible(array.attrs), array.dtype
    names = getattr(array.metadata, "dimension_names", None)
    names = own.pop(_DIMENSIONS, names if array.ndim else names or None)
    # Some writers of OME-Zarr name the dimensions for xarray too, but a fill value of 0 there is only black.
    declared = _declared_axes(parent, _folder(place).resolve().name)
    is_cf = names is not None and len(names) == array.ndim and all(names) and not declared
    if names is None or len(names) != array.ndim:
        names = attributes.axis_names(own, array.ndim) or declared
    own |= {
        name: attributes.numbers_from_json(own[name])
        for name in _NUMBERS
        if name in own and dtype.kind == "f"
    }
    # xarray marks missing values by the fill value in format 2, and by an attribute in format 3.
    mark = own.pop("_FillValue", None)
    if is_cf and array.metadata.zarr_format == 2 and array.fill_value is not None:
        mark = array.fill_value
    elif dtype.kind in "fc":
        with suppress(ValueError, TypeError, struct.error):
            mark = _from_base64(mark) if dtype.kind == "f" else complex(*map(_from_base64, mark))
        mark = attributes.numbers_from_json(mark)
    return Variable(
        place,
        Zarr(array),
        array.shape,
        dtype,
        dimensions=tuple(names) if names is not None and len(names) == array.ndim else None,
        attributes=own,
        missing=conventions.as_mark(mark, dtype, own),
        fill=array.fill_value,
        is_cf=is_cf,
        item_type=str if dtype.kind == "T" else None,
        chunks=array.chunks,
        shards=array.shards,
        compression=_compression(array),
        original=array,
        neighbours=(lambda: _describe_group(zarr, parent, place.parent, False))
        if place.inner and parent is not None
        else None,
    )


def _from_base64(text: str) -> float:
    """xarray's spelling of a float in an attribute."""
    return float(struct.unpack("<d", b64decode(text, validate=True))[0])


def _to_base64(value: float) -> str:
    return b64encode(struct.pack("<d", value)).decode()


def _settings(codec: Any) -> tuple[str, dict[str, Any]]:
    config = codec.get_config() if hasattr(codec, "get_config") else codec.to_dict()
    return str(config.get("id") or config["name"]).removeprefix("numcodecs."), config | config.get(
        "configuration", {}
    )


def _compression(array: Any) -> Compression | None:
    found = Compression(None)
    for name, config in map(_settings, (*array.filters, *array.compressors)):
        if name == "blosc":
            shuffles: Any = {1: "byte", -1: "byte", "shuffle": "byte", 2: "bit", "bitshuffle": "bit"}
            codec = _CODECS.get(config["cname"], config["cname"])
            found = Compression(codec, config["clevel"], shuffles.get(config["shuffle"]), 1, found.checksum)
        elif name in _CODECS:
            found = found._replace(codec=_CODECS[name], level=config.get("level", 4))
        elif name == "shuffle":
            found = found._replace(shuffle="byte")
        elif name in _CHECKSUMS:
            found = found._replace(checksum=True)
    return None if found == Compression(None) else found


@contextmanager
def writing(place: Place, node: Node, force: bool) -> Iterator[Outputs]:
    """All that is new, groups included, is built in a hidden folder beside its place, and then renamed."""
    zarr = library("zarr", "zarr", place)
    parents = _check_target(zarr, place, node, force)
    version = parents[-1].metadata.zarr_format if parents else _version_for(node)
    if isinstance(node, Variable) and len(parents) == len(place.inner) > 0:
        node = _as_member(node, _describe_group(zarr, parents[-1], place.parent, False), place)
    node = (
        _storable(node, version)
        if isinstance(node, Variable)
        else node.map(lambda each: _storable(each, version))
    )
    partial = _atomic.beside(place.path.joinpath(*place.inner[: len(parents)]).resolve())
    # One level down, the new node is no member of the group that the hidden folder may be in.
    new, inner = partial / "new", place.inner[len(parents) :]
    try:
        with _atomic.blaming(str(place), partial):
            partial.mkdir()
            with _quietly():
                outputs = list(_create(zarr, new, inner, version, node))
            yield outputs
            if isinstance(node, Group):
                _consolidate(zarr, new.joinpath(*inner))
            # Another command may have made some of the groups in the meantime.
            is_beside = os.access(place.path.resolve().parent, os.W_OK)
            with _atomic.locked(place.path if is_beside else place.path / "zarr"):
                now = _check_target(zarr, place, node, force)
                if len(now) < len(parents) or (now and now[-1].metadata.zarr_format != version):
                    raise ValueError(f"another program changed {place.path} in the meantime; run this again")
                top = place.path.joinpath(*place.inner[: len(now)]).resolve()
                _atomic.replace(new.joinpath(*place.inner[len(parents) : len(now)]), top)
                shutil.rmtree(partial, ignore_errors=True)
                for depth in reversed(range(len(now))):
                    folder = place.path.joinpath(*place.inner[:depth])
                    if zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None:
                        _consolidate(zarr, folder)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        # zarr's threads go on with the chunks that they have begun, and make their folders again.
        atexit.register(shutil.rmtree, partial, ignore_errors=True)
        raise


def _consolidate(zarr: Any, folder: Path) -> None:
    with _quietly():
        zarr.consolidate_metadata(folder)


def _is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _check_target(zarr: Any, place: Place, node: Node, force: bool) -> list[Any]:
    """Returns the groups that exist on the way to the target."""
    parents: list[Any] = []
    while not _is_vacant(folder := place.path.joinpath(*place.inner[: len(parents)])):
        found = _node(zarr, folder)
        if len(parents) == len(place.inner):
            if found is None:
                raise ValueError(f"{place} is not a zarr array or group, so it is never replaced")
            if isinstance(found, zarr.Group) and isinstance(node, Variable):
                raise ValueError(f"{place} is a group; name an array in it, as in {place.child('data')}")
            contents = [folder, *folder.rglob("*")]
            check_replaceable(place, (Claim(identity(path)) for path in contents), node, force)
            for path in contents:
                _atomic.check_writable(path)
            break
        if not isinstance(found, zarr.Group):
            raise ValueError(f"{folder} is not a zarr group, so it cannot hold {place.name}")
        parents.append(found)
    if parents:
        _atomic.check_writable(place.path.joinpath(*place.inner[: len(parents) - 1]))
    if isinstance(node, Variable) and len(parents) == len(place.inner) > 0:
        check_declared(place, _declared_axes(parents[-1], place.inner[-1]), node.dimensions)
    return parents


def _version_for(node: Node) -> int:
    """A new store has its source's format, or else 3. Only format 2 can mark missing text for xarray."""
    for variable in variables_of(node):
        if variable.place.format == "zarr":
            return int(variable.original.metadata.zarr_format)
        if variable.missing is not None and variable.dtype.kind in "SOTU":
            return 2
    return 3


def _as_member(variable: Variable, group: Group, place: Place) -> Variable:
    """xarray opens a group only if each array names all its axes, and each coordinate fits its dimension."""
    name = place.inner[-1]
    others = {key: each for key, each in group.variables.items() if key != name}
    if not others or not all(each.is_cf or not each.shape for each in others.values()):
        return variable
    lengths = {
        key: n for each in others.values() for key, n in zip(each.dimensions or (), each.shape, strict=False)
    }
    names = list(variable.axis_names)
    for axis, length in enumerate(variable.shape):
        names[axis] = names[axis] or (name if name in lengths and len(names) == 1 else f"{name}_dim_{axis}")
        if names[axis] in (name, *others) and lengths.get(names[axis], length) != length:
            raise ValueError(
                f"{variable.place} has length {length} along {names[axis]!r}, but the arrays beside {place} "
                f"have {lengths[names[axis]]}; write it to a group of its own"
            )
    return replace(variable, dimensions=tuple(names))


def _storable(variable: Variable, version: int) -> Variable:
    dtype = variable.dtype
    if dtype.hasobject and variable.item_type is not str and variable.place.format != "zarr":
        raise ValueError(
            f"{variable.place} has items of varying length, which zarr cannot hold unless they are text"
        )
    if dtype.names and any(dtype[name].shape or (dtype[name].names and version == 2) for name in dtype.names):
        raise ValueError(
            f"{variable.place} has records with an array or a record as a field, which zarr cannot hold"
        )
    if variable.labels:
        note(f"zarr has no enumerations, so {variable.place} keeps its numbers and not their labels")
    if version == 3 and variable.missing is not None and dtype.kind in "SOTU":
        mark = variable.missing

        def is_missing(piece: Any) -> Any:
            if dtype == "S1" and piece.ndim:  # xarray compares the mark to whole strings
                return (piece[..., 0] == mark) & (piece[..., 1:] == b"").all(-1)
            return piece == mark

        if values.holds(variable, is_missing):
            raise ValueError(
                f"{variable.place} has missing text, which only zarr's format 2 can mark for xarray"
            )
        return replace(variable, missing=None)
    if variable.is_cf and conventions.is_packed(variable) and _needs_float32(variable):
        note(f"zarr has no float32 attributes, so {variable.place} is unpacked to keep its values")
        result = conventions.decoded(variable, by_xarray=True)
        return conventions.with_mark(replace(result, operation={**variable.operation, "dtype": result.dtype}))
    return variable


def _needs_float32(variable: Variable) -> bool:
    """Whether xarray would decode other values, once JSON has made the packing's factors float64."""
    coding = conventions.coding_of(variable)
    wide = coding | {name: float(coding[name]) for name in PACKING if name in coding}
    if not any(isinstance(coding.get(name), np.float32) for name in PACKING):
        return False
    dtype = variable.dtype.newbyteorder("=")

    def differs(stored: Any) -> bool:
        one, other = (conventions.decode_with_xarray(stored, each, variable) for each in (coding, wide))
        return not np.array_equal(one, other, equal_nan=True)

    if dtype.itemsize > 2:
        return values.holds(variable, differs)
    return differs(np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype))


def _json(given: Mapping[str, Any], source: Place) -> dict[str, Any]:
    if source.format == "zarr":
        return dict(given)
    return {key: attributes.to_json(each) for key, each in given.items()}


def _create(
    zarr: Any, root: Path, inner: tuple[str, ...], version: int, node: Node
) -> Iterator[tuple[Variable, Any]]:
    if isinstance(node, Variable):
        yield node, Zarr(_create_array(zarr, root, "/".join(inner), version, node))
        return
    own = _json(node.attributes, node.place)
    zarr.create_group(root, path="/".join(inner) or None, zarr_format=version, attributes=own)
    members: dict[str, Node] = {**node.variables, **node.groups}
    for name, member in members.items():
        yield from _create(zarr, root, (*inner, name), version, member)


def _create_array(zarr: Any, root: Path, name: str, version: int, variable: Variable) -> Any:
    dtype, mark = variable.dtype, variable.missing
    own = _json(variable.without("_FillValue").attributes, variable.place)
    for key in _NUMBERS:
        if isinstance(value := own.get(key), list) and len(value) == 1:
            own[key] = value[0]
        elif key in own and dtype.kind == "f" and variable.place.format == "zarr":
            own[key] = attributes.to_json(value)
    if own.get("missing_value") == "NaN" and dtype.kind in "iuf":  # a NaN is missing without any mark
        del own["missing_value"]
    fill = variable.fill if variable.fill is not None else mark
    options: dict[str, Any] = {"chunks": variable.chunks or "auto"}
    if version == 2 and variable.has_dimensions:
        own[_DIMENSIONS], fill, mark = variable.dimensions, mark, None
    elif version == 3:
        options |= {"shards": variable.shards, "dimension_names": variable.dimensions}
    if mark is not None:
        own["_FillValue"] = attributes.to_json(mark)
        if dtype.kind in "fc" and version == 3:
            own["_FillValue"] = (
                _to_base64(mark) if dtype.kind == "f" else [*map(_to_base64, (mark.real, mark.imag))]
            )
    if variable.item_type is str:
        dtype = np.dtypes.StringDType()
        fill = fill.decode() if isinstance(fill, bytes) else fill
    elif dtype.names or version == 3:
        # Format 3 does not record the byte order of fields, and neither format records padding.
        dtype = np.dtype(_packed(dtype)).newbyteorder("=" if version == 3 else "|")
        fill = None if fill is None else np.asarray(fill, variable.dtype).astype(dtype)[()]
    try:
        return zarr.create_array(
            root,
            name=name or None,
            shape=variable.shape,
            dtype=variable.original.metadata.dtype if dtype.kind == "O" else dtype,
            zarr_format=version,
            attributes=own,
            fill_value=fill,
            **options,
            **_codecs(zarr, version, variable),
        )
    except (ValueError, TypeError) as error:
        raise ValueError(f"zarr cannot hold {variable.place}: {error}") from None


def _packed(dtype: np.dtype[Any]) -> Any:
    return [(name, _packed(dtype[name])) for name in dtype.names] if dtype.names else dtype


def _codecs(zarr: Any, version: int, variable: Variable) -> dict[str, Any]:
    if variable.place.format == "npy":
        return {}
    original = variable.original
    if variable.place.format == "zarr":
        # A shuffle is made for one size of item.
        safe = _LOSSLESS + ("shuffle",) * (original.dtype.itemsize == variable.dtype.itemsize)
        safe += ("vlen-utf8", "vlen-bytes")
        names = [_settings(each)[0] for each in (*original.filters, *original.compressors)]
        if lossy := [name for name in names if name not in (*safe, "shuffle", "transpose")]:
            note(f"{', '.join(lossy)} of {variable.place} may change the new values, so it is left out")
        if original.metadata.zarr_format == version:
            kept = {
                key: [each for each in getattr(original, key) if _settings(each)[0] in safe]
                for key in ("filters", "compressors")
            }
            return {key: each or None for key, each in kept.items()}
    return {"compressors": _compressors(zarr, version, variable.compression)}


def _compressors(zarr: Any, version: int, compression: Compression | None) -> Any:
    if compression is None:
        return None
    import numcodecs

    codec, level, shuffle, blosc, checksum = compression
    if codec not in (None, "gzip", "zstd", "lz4", "lz4hc", "blosclz"):
        note(f"the target gets zstd, which every reader of zarr has, in place of {codec}")
        codec, level = "zstd", 3
    found: list[Any] = []
    # Every reader of zarr has Blosc, which shuffles as HDF5 does. Few have a shuffle alone.
    if codec and (blosc or shuffle or codec not in ("gzip", "zstd")):
        name, level = "zlib" if codec == "gzip" else codec, min(max(level, 1), 9)
        if version == 2:
            return numcodecs.Blosc(name, level, (None, "byte", "bit").index(shuffle))
        kind = {None: "noshuffle", "byte": "shuffle", "bit": "bitshuffle"}[shuffle]
        found = [zarr.codecs.BloscCodec(cname=name, clevel=level, shuffle=kind)]
    elif codec and version == 2:
        return (numcodecs.GZip if codec == "gzip" else numcodecs.Zstd)(level)
    elif codec:
        found = [(zarr.codecs.GzipCodec if codec == "gzip" else zarr.codecs.ZstdCodec)(level=level)]
    return found + [zarr.codecs.Crc32cCodec()] * (checksum and version == 3) or None
