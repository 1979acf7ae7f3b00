"""netCDF files: version 3 or 4 as a source, and version 4 as a target."""

import json
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..._arrays.datasets.hdf5 import reads_well_in_parts
from ..._arrays.datasets.netcdf import Netcdf
from ..._atomic import staged
from ..._engine.stores import Claim, identity
from ..._request.layout import Ints
from . import attributes, conventions, values
from .description import Compression, Group, Node, Outputs, Variable, variables_of
from .messages import check_replaceable, library, listing, note
from .places import Place, has_hdf5_signature

_CHUNK_BYTES = _CACHE_BYTES = 4 << 20
_NUMBERS = "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"
# The files that are open for reading. netCDF's library can crash if one is opened twice.
_open_files: dict[Hashable, tuple[Any, tuple[str, ...]]] = {}


@contextmanager
def _opened(place: Place) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The file, and a phrase for each variable that netCDF4 skips."""
    if (key := identity(place.path)) in _open_files:
        yield _open_files[key]
        return
    netcdf = library("netCDF4", "netcdf", place)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            file = netcdf.Dataset(place.path.absolute())
        except OSError as error:
            if error.errno and error.errno > 0:
                raise OSError(error.errno, error.strerror, str(place.path)) from None
            cause = "is not a netCDF file"
            if has_hdf5_signature(place.path):
                cause = "is damaged, or is open for writing in another program"
            raise ValueError(f"{place.path} {cause} ({error.strerror})") from None
    texts = (str(each.message).removeprefix("WARNING: ") for each in caught or ())
    _open_files[key] = file, tuple(text.partition(", skipping")[0] for text in texts if "variable '" in text)
    try:
        # netCDF's library reads zeros past the end of a version 3 file.
        if file.disk_format == "NETCDF3":
            needed = sum(each.size * each.dtype.itemsize for each in file.variables.values())
            if (size := place.path.stat().st_size) < needed:
                raise ValueError(f"{place.path} is truncated: its values need more than its {size} bytes")
        yield _open_files[key]
    finally:
        del _open_files[key]
        file.close()


def _find(file: Any, inner: tuple[str, ...]) -> Any:
    """A group, a variable or None."""
    found = file
    for name in inner:
        if not _is_group(found):
            return None
        found = found.groups.get(name) or found.variables.get(name)
    return found


def _is_group(node: Any) -> bool:
    return hasattr(type(node), "createVariable")


@contextmanager
def reading(place: Place) -> Iterator[Node]:
    with _opened(place) as (file, skipped):
        if (found := _find(file, place.inner)) is None:
            names = (each.place.name for each in variables_of(_describe_group(file, place)))
            others = "".join(f"; {text}" for text in skipped[:1])
            raise ValueError(f"{place.path} has no {place.name}; it holds {listing(names)}{others}")
        if not _is_group(found):
            yield _describe(found, place)
            return
        group = _describe_group(found, place)
        if found.parent:  # its coordinates may be in the groups above it
            above = _in_scope(found.parent, place).variables
            inherited = conventions.supporting(variables_of(group), above)
            group = replace(group, variables=inherited | dict(group.variables))
        yield replace(group, unreadable=skipped)


def _attributes(node: Any) -> dict[str, Any]:
    found = {}
    for name in node.ncattrs():
        try:
            found[name] = value = node.getncattr(name)
        except KeyError:
            note(f"netCDF4 cannot read the attribute {name!r} of {node.name}, so it is left out")
            continue
        if isinstance(value, str) and "\N{REPLACEMENT CHARACTER}" in value:  # text that is not UTF-8
            found[name] = node.getncattr(name, encoding="latin-1").encode("latin-1")
    return found


def _describe_group(group: Any, place: Place) -> Group:
    return Group(
        place.at(group.path),
        _attributes(group),
        {name: _describe(each, place) for name, each in group.variables.items()},
        {name: _describe_group(each, place) for name, each in group.groups.items()},
        {name: None if each.isunlimited() else len(each) for name, each in group.dimensions.items()},
    )


def _in_scope(group: Any, place: Place) -> Group:
    """The variables and attributes of a group, with those of the groups above it."""
    above = _in_scope(group.parent, place) if group.parent else Group(place)
    variables = {name: _describe(each, place) for name, each in group.variables.items()}
    return Group(place, {**above.attributes, **_attributes(group)}, {**above.variables, **variables})


def _describe(variable: Any, place: Place) -> Variable:
    store, own, kind = _store(variable), _attributes(variable), variable.datatype
    missing = conventions.as_mark(own.get("_FillValue"), store.dtype, own)
    return Variable(
        place.at(variable.group().path).child(variable.name),
        store,
        store.shape,
        store.dtype,
        dimensions=variable.dimensions,
        unlimited=frozenset(each.name for each in variable.get_dims() if each.isunlimited()),
        attributes=own,
        missing=missing,
        fill=missing,
        is_cf=True,
        labels=getattr(kind, "enum_dict", None),
        item_type=variable.dtype if store.dtype == object else None,
        type_name=None if isinstance(kind, np.dtype) else kind.name,
        chunks=tuple(chunks) if isinstance(chunks := variable.chunking(), list) else None,
        compression=_compression(variable.filters() or {}),
        original=variable,
        neighbours=lambda: _in_scope(variable.group(), place),
    )


def _store(variable: Any) -> Netcdf:
    """Its stored values. Frames get no cache, so that any part of one can be read or written alone."""
    store = Netcdf(variable, decodes=False)
    if isinstance(chunks := variable.chunking(), list):
        are_frames = reads_well_in_parts(store.shape, tuple(chunks), store.dtype.itemsize)
        store.set_cache(0 if are_frames else max(_CACHE_BYTES, prod(chunks) * store.dtype.itemsize))
    return Netcdf(variable, decodes=False)


def _compression(filters: Mapping[str, Any]) -> Compression | None:
    level, checksum = filters.get("complevel", 4), bool(filters.get("fletcher32"))
    if blosc := filters.get("blosc"):
        codec = {"lz": "blosclz", "zlib": "gzip"}.get(
            name := blosc["compressor"].removeprefix("blosc_"), name
        )
        shuffles: Any = {1: "byte", 2: "bit"}
        return Compression(codec, level, shuffles.get(blosc["shuffle"]), 1, checksum)
    codec = next((name for name in ("zlib", "zstd", "bzip2", "szip") if filters.get(name)), None)
    if not (codec or checksum):
        return None
    return Compression(
        "gzip" if codec == "zlib" else codec, level, "byte" if filters["shuffle"] else None, 0, checksum
    )


@contextmanager
def writing(place: Place, node: Node, force: bool) -> Iterator[Outputs]:
    """Without a path inside the file, the target is the whole file. With one, it joins a copy of the file
    that is there. netCDF cannot delete, so to replace a variable or group it writes all the others again."""
    netcdf = library("netCDF4", "netcdf", place)
    with ExitStack() as stack:
        joins, kept = bool(place.inner) and place.path.is_file() and place.path.stat().st_size > 0, None
        if joins:
            kept = _what_to_keep(*stack.enter_context(_opened(place)), place, node, force)
        elif not place.inner and place.path.is_file():
            check_replaceable(place, [Claim(identity(place.path))], node, force)
        node = _storable(node) if isinstance(node, Variable) else node.map(_storable)
        partial = stack.enter_context(staged(place.path, amends=joins))
        file = netcdf.Dataset(partial, "r+" if joins and not kept else "w")
        try:
            outputs: Outputs = []
            lengths: _Lengths = {}
            if kept:
                _create_group(file, kept, place.at(""), outputs, lengths)
            if isinstance(node, Variable):
                parent = file.createGroup("/".join(place.inner[:-1])) if place.inner[1:] else file
                outputs.append(_create(parent, node, place, lengths))
            else:
                _create_group(
                    file.createGroup(place.name) if place.inner else file, node, place, outputs, lengths
                )
            yield outputs
        except BaseException:
            with suppress(Exception):  # closing writes, and would fail for the same cause
                file.close()
            raise
        file.close()


def _what_to_keep(file: Any, skipped: tuple[str, ...], place: Place, node: Node, force: bool) -> Group | None:
    """All else in the file, if the target replaces something in it."""
    if file.data_model != "NETCDF4":
        raise ValueError(
            f"{place.path} is {file.data_model}, and only NETCDF4 can be added to; name a new file"
        )
    for depth in range(1, len(place.inner)):
        if (found := _find(file, place.inner[:depth])) is not None and not _is_group(found):
            raise ValueError(f"{place._replace(inner=place.inner[:depth])} is not a group of that file")
    if (found := _find(file, place.inner)) is None:
        return None
    if _is_group(found) and isinstance(node, Variable):
        raise ValueError(f"{place} is a group; name a variable in it, as in {place}/data")
    old = _describe_group(found, place) if _is_group(found) else _describe(found, place)
    check_replaceable(
        place, (claim for each in variables_of(old) for claim in each.source.claims()), node, force
    )
    if skipped:
        raise ValueError(f"{place.path} must be written again to replace {place.name}, but {skipped[0]}")
    memory = max((each.memory for each in variables_of(node)), default=_CACHE_BYTES)
    rest = _without(_describe_group(file, place), place.inner)
    return rest.map(lambda each: replace(each, memory=memory))


def _without(group: Group, inner: tuple[str, ...]) -> Group:
    """The group without one member, and without the dimensions that only this member had."""
    name, variables, groups = inner[0], dict(group.variables), dict(group.groups)
    if inner[1:]:
        return replace(group, groups=groups | {name: _without(groups[name], inner[1:])})
    removed = variables.pop(name) if name in variables else groups.pop(name)
    rest = replace(group, variables=variables, groups=groups)
    had, needed = (
        {key for each in variables_of(node) for key in each.axis_names} for node in (removed, rest)
    )
    return replace(
        rest, dimensions={key: n for key, n in group.dimensions.items() if key not in had - needed}
    )


def _storable(variable: Variable) -> Variable:
    """Checks the dtype, and sees to it that netCDF's default mark of a missing value hides no real one."""
    dtype, is_native = variable.dtype, variable.place.format == "netcdf"
    if not (
        dtype.str[1:] in _NUMBERS or dtype.kind in "bSUT" or dtype.names or variable.item_type is not None
    ):
        fix = "pass --dtype float32" if dtype.kind == "f" else "write to zarr instead"
        raise ValueError(f"{variable.place} has dtype {dtype}, which netCDF cannot hold; {fix}")
    if variable.missing is not None or dtype.kind not in "iuf" or (is_native and not variable.is_decoded):
        return variable
    if dtype.kind == "f":
        return replace(variable, missing=dtype.type(np.nan))
    default = library("netCDF4", "netcdf", variable.place).default_fillvals[dtype.str[1:]]
    if dtype.itemsize == 1 or not values.holds(variable, lambda piece: piece == default):
        return variable
    if (mark := conventions.unused_value(variable)) is None:
        raise ValueError(
            f"{variable.place} holds every value of {dtype}, and netCDF's readers would take {default} for a "
            "missing one; pass --dtype float32"
        )
    return replace(variable, missing=mark)


# The length that each unlimited dimension will have, by the path of its group and its name.
_Lengths = dict[tuple[str, str], int]


def _create_group(target: Any, group: Group, place: Place, outputs: Outputs, lengths: _Lengths) -> None:
    _set_attributes(target, group.attributes, group.place)
    for name, length in group.dimensions.items():
        target.createDimension(name, length)
    for name, variable in group.variables.items():
        outputs.append(_create(target, variable, place.child(name), lengths, may_shadow=True))
    for name, member in group.groups.items():
        _create_group(target.createGroup(name), member, place.child(name), outputs, lengths)


def _dimension(
    group: Any, name: str, length: int, is_unlimited: bool, lengths: _Lengths, may_shadow: bool
) -> Any:
    """The dimension of that name in the group's scope, or a new one. It is None if the name is taken by one
    of another length."""
    owner = group
    while owner and name not in owner.dimensions:
        owner = owner.parent
    if owner:
        dimension = owner.dimensions[name]
        is_open = dimension.isunlimited() and not len(dimension)
        if (lengths.setdefault((owner.path, name), length) if is_open else len(dimension)) == length:
            return dimension
        if owner is group or not (may_shadow or not group.variables):
            return None
    lengths[group.path, name] = length
    return group.createDimension(name, None if is_unlimited else length)


def _dimensions(
    group: Any, variable: Variable, place: Place, lengths: _Lengths, may_shadow: bool
) -> list[Any]:
    names, shape = list(variable.axis_names), list(variable.shape)
    if variable.dtype.kind == "S" and variable.dtype.itemsize > 1:
        names.append(f"string{variable.dtype.itemsize}")
        shape.append(variable.dtype.itemsize)
    found = []
    for axis, (name, length) in enumerate(zip(names, shape, strict=True)):
        name = name or (place.inner[-1] if len(shape) == 1 and place.inner[-1] in group.dimensions else None)
        name = name or f"{place.inner[-1]}_dim_{axis}"
        found.append(_dimension(group, name, length, name in variable.unlimited, lengths, may_shadow))
        if found[-1] is None:
            raise ValueError(
                f"{variable.place} has length {length} along {name!r}, but that has another length in "
                f"{place.parent}; write it to a group or file of its own"
            )
    return found


def _datatype(group: Any, variable: Variable, name: str) -> Any:
    dtype = variable.dtype
    if variable.item_type is str or dtype.kind in "UT":
        return str
    if variable.labels:
        labels = {label: int(value) for label, value in variable.labels.items()}
        return _named_type(
            group, "enumtypes", variable.type_name or f"{name}_t", dtype.newbyteorder("="), labels
        )
    if variable.item_type is not None:
        return _named_type(group, "vltypes", variable.type_name or f"{name}_t", variable.item_type)
    if dtype.names:
        return _record_type(group, dtype.newbyteorder("="), variable.type_name or f"{name}_t")
    return np.dtype({"b": "i1", "S": "S1"}.get(dtype.kind, dtype.str))


def _record_type(group: Any, dtype: Any, name: str) -> Any:
    for field in dtype.names:
        if dtype[field].base.names:
            _record_type(group, dtype[field].base, f"{name}_{field}")
    return _named_type(group, "cmptypes", name, dtype)


def _named_type(group: Any, kind: str, name: str, dtype: Any, *labels: Any) -> Any:
    """The type of that name in the group's scope if it is the same, or else a new one."""
    owner = group
    while owner and name not in getattr(owner, kind):
        owner = owner.parent
    if owner:
        found = getattr(owner, kind)[name]
        if found.dtype == dtype and labels in ((), (getattr(found, "enum_dict", None),)):
            return found
        if owner is group:
            return _named_type(group, kind, f"{name}_", dtype, *labels)
    create = {
        "enumtypes": group.createEnumType,
        "vltypes": group.createVLType,
        "cmptypes": group.createCompoundType,
    }
    return create[kind](dtype, name, *labels)


def _filters(variable: Variable, place: Place) -> dict[str, Any]:
    """netCDF's Blosc and szip fail on some data, so only its other codecs are written."""
    if variable.compression is None or not variable.shape or variable.dtype.kind in "OTU":
        return {}
    codec, level, shuffle, blosc, checksum = variable.compression
    if codec not in (None, "gzip") and (blosc or codec == "szip" or variable.place.format != "netcdf"):
        note(f"{place.path} gets zlib, which every reader of netCDF-4 has, in place of {codec}")
        codec, level = "gzip", 4
    name = "zlib" if codec == "gzip" else codec
    return {"compression": name, "complevel": level, "shuffle": shuffle is not None, "fletcher32": checksum}


def _default_chunks(shape: Ints, itemsize: int) -> Ints:
    """Whole rows. netCDF's own choice has length 1 along an unlimited dimension, even if that comes last."""
    room, chunks = max(1, _CHUNK_BYTES // itemsize), []
    for length in reversed(shape):
        chunks.append(max(1, min(length, room)))
        room //= chunks[-1]
    return tuple(reversed(chunks))


def _create(group: Any, variable: Variable, place: Place, lengths: _Lengths, may_shadow: bool = False) -> Any:
    name, dtype = place.inner[-1], variable.dtype
    dimensions, filters = _dimensions(group, variable, place, lengths, may_shadow), _filters(variable, place)
    shape = (*variable.shape, *[dtype.itemsize] * (len(dimensions) - len(variable.shape)))
    chunks = variable.chunks or None
    if not chunks and (filters or any(each.isunlimited() for each in dimensions)):
        chunks = _default_chunks(variable.shape, dtype.itemsize)
    if chunks:
        padded = zip((*chunks, *shape[len(chunks) :]), dimensions, strict=True)
        chunks = tuple(
            each if dimension.isunlimited() else min(each, len(dimension)) for each, dimension in padded
        )
    own = dict(variable.without("_FillValue").attributes) | ({"dtype": "bool"} if dtype.kind == "b" else {})
    fill = variable.missing
    if variable.place.format == "netcdf" and not variable.is_decoded:
        fill = False if fill is None and variable.original.get_fill_value() is None else fill
    elif fill is None and dtype.itemsize == 1 and dtype.kind in "iu":
        fill = False  # without filling, netCDF4 takes no byte for missing
    if dtype.kind in "SOTU" and fill is False:
        fill = None
    if dtype.kind == "S" and fill is not None:
        if len(fill) > 1:
            raise ValueError(
                f"{variable.place} marks missing strings by {bytes(fill)!r}, which netCDF cannot say"
            )
        fill = bytes(fill) or b"\0"
    datatype = _datatype(group, variable, name)
    is_big = isinstance(datatype, np.dtype) and datatype.byteorder == ">"
    created = group.createVariable(
        name,
        datatype,
        dimensions,
        chunksizes=chunks,
        fill_value=fill,
        endian="big" if is_big else "native",
        **filters,
    )
    _set_attributes(created, own, variable.place)
    store = _store(created)
    store.prepare_to_write(shape, store.dtype)
    return variable, store


def _set_attributes(target: Any, given: Mapping[str, Any], source: Place) -> None:
    """An attribute is text, or a vector of numbers or of text. Anything else becomes JSON text."""
    for name, value in given.items():
        if source.format != "netcdf":
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "OSU":
                value = attributes.to_json(value)
            items = np.asarray(value := attributes.as_array_or_text(value))
            if items.ndim > 1 or items.dtype.kind not in "biufU":
                value = json.dumps(attributes.to_json(items), ensure_ascii=False)
            elif items.dtype.kind != "U":
                value = items.astype(
                    {"b1": "i1", "f2": "f4", "f16": "f8"}.get(code := items.dtype.str[1:], code)
                )
        try:
            target.setncattr(name, value)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"netCDF cannot hold the attribute {name!r} of {source}: {error}") from None
