"""Attributes: their form in JSON, and those that have an entry for each axis."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._request.layout import Ints

# The attributes in which NeXus, HDF-EOS, tifffile, Fiji and others name the axes, and those in which they
# give something else for each axis.
_NAMING_AXES = "axes", "axis_names", "axis_labels", "axis_order", "dims", "dimension_names", "DimensionNames"
_ALONG_AXES = "axistags", "element_size_um", "resolution", "voxel_size"
# These have other meanings too, unless one of the above is there.
_ALSO_ALONG_AXES = "offset", "units"
# JSON has no such numbers. These are zarr's own spellings of them.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, complex):
        return to_json([value.real, value.imag])
    if isinstance(value, float | np.longdouble):
        return float(value) if math.isfinite(value) else _NOT_FINITE[str(float(value))]
    return value if isinstance(value, str | int | dict) else None


def numbers_from_json(value: Any) -> Any:
    """For an attribute that is known to hold numbers."""
    if isinstance(value, list):
        return list(map(numbers_from_json, value))
    return float(value) if value in _NOT_FINITE.values() else value


def as_array_or_text(value: Any) -> Any:
    """Text, numbers and regular arrays of either stay what they are. Anything else becomes JSON text."""
    if isinstance(value, str | bytes | np.ndarray | np.generic):
        return value
    items = np.array(value, dtype=object)
    kinds = set(map(type, items.ravel()))
    if kinds == {str}:
        return value
    if (kinds <= {int, float} or kinds == {bool}) and np.array(value).dtype != object:
        return np.array(value)
    return json.dumps(to_json(value), ensure_ascii=False)


def _entries(value: Any, rank: int, are_names: bool) -> tuple[Sequence[Any], Callable[[Any], Any]] | None:
    """One entry for each axis, and the function that spells such entries as `value` does."""
    if isinstance(value, np.ndarray | list) and np.ndim(np.array(value, object)):
        rebuild: Any = list if isinstance(value, list) else lambda each: np.array(each, value.dtype)
        if len(value) == rank:
            return list(value), rebuild
        if len(value) == 1 and (inner := _entries(value[0], rank, are_names)):
            return inner[0], lambda each: rebuild([inner[1](each)])
    elif isinstance(value, bytes):
        if text := _entries(value.decode("latin-1"), rank, are_names):
            return text[0], lambda each: type(value)(text[1](each).encode("latin-1"))
    elif isinstance(value, str):
        with suppress(ValueError, TypeError, KeyError):  # ilastik's are JSON
            if len((tags := json.loads(value))["axes"]) == rank:
                return tags["axes"], lambda each: json.dumps(tags | {"axes": each}, indent=2)
        # The words stand at the odd places, between the separators and brackets that are kept.
        parts = re.split(r"([^\s:,()\[\]]+)", value)
        if are_names and len(parts) == 2 * rank + 1:
            return parts[1::2], lambda each: "".join(map("".join, zip(parts[::2], [*each, ""], strict=True)))
        if are_names and value.isalpha() and len(set(value)) == len(value) == rank:
            return list(value), "".join
    return None


def axis_names(attributes: Mapping[str, Any], rank: int) -> tuple[str | None, ...] | None:
    """The names that an attribute gives the axes, if one does. NeXus writes a dot for an axis with none."""
    for name in _NAMING_AXES:
        if found := _entries(attributes.get(name), rank, True):
            names = [each.get("name") if isinstance(each, dict) else to_json(each) for each in found[0]]
            if all(isinstance(each, str) for each in names):
                return tuple(None if each in ("", ".") else each for each in names)
    return None


def transposed(
    attributes: Mapping[str, Any], dimensions: Sequence[str | None], axes: Ints | None
) -> dict[str, Any]:
    """Puts each list of axes in the new order. None for `axes` means a split or a merge, and drops them."""
    known = {*_NAMING_AXES, *_ALONG_AXES}
    if attributes.keys() & {"axis_names", "resolution", "voxel_size"}:
        known.update(_ALSO_ALONG_AXES)
    result = dict(attributes)
    for name in known & attributes.keys():
        value, listed = attributes[name], list(range(len(dimensions)))
        if (
            name not in _NAMING_AXES
            and isinstance(value, list | np.ndarray)
            and 1 < np.array(value, object).size < len(listed)
        ):
            # A shorter list, such as the size of a voxel, is for the axes of space, which usually come last.
            spatial = [axis for axis in listed if str(dimensions[axis]).lower() in ("x", "y", "z")]
            listed = spatial if len(spatial) == len(value) else listed[-len(value) :]
        if found := _entries(value, len(listed), name in _NAMING_AXES):
            if axes is None:
                del result[name]
            else:
                result[name] = found[1]([found[0][listed.index(axis)] for axis in axes if axis in listed])
    return result


def multiscales(attributes: Mapping[str, Any]) -> list[Any]:
    """The images that an OME-Zarr group declares, each with `axes` and `datasets`."""
    outer = attributes.get("ome", attributes)
    images = outer.get("multiscales") if isinstance(outer, Mapping) else None
    is_image = lambda each: isinstance(each, dict) and {"axes", "datasets"} <= each.keys()  # noqa: E731
    return list(filter(is_image, images)) if isinstance(images, list) else []
