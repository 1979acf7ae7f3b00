"""All that a file says of an array but its values, in terms that every format shares."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..._request.layout import Ints
from .places import Place


class Compression(NamedTuple):
    name: str  # "gzip", or whatever its own format calls it
    level: int = 4
    shuffle: bool = False


class Header(NamedTuple):
    shape: Ints
    dtype: np.dtype[Any]
    fortran: bool = False
    chunks: Ints | None = None  # None leaves them to the format
    shards: Ints | None = None
    compression: Compression | None = None
    fill: Any = None
    dimensions: tuple[str | None, ...] | None = None
    attributes: Mapping[str, Any] = MappingProxyType({})
    # The source, from which its own format copies the details.
    place: Place | None = None
    original: Any = None


def library(name: str, extra: str, place: Place) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ValueError(f"{place.path} needs {name}: pip install 'cuttpy-transpose[{extra}]'") from None


def note(text: str) -> None:
    """Of something that the target cannot keep."""
    print(f"cuttpy: note: {text}", file=sys.stderr)


def refuse_existing(place: Place) -> ValueError:
    return ValueError(f"{place} exists; pass --force to replace it")


def refuse_itself(place: Place) -> ValueError:
    return ValueError(f"{place} is the input itself, which is never overwritten; choose another name")


def choose(place: Place, names: Iterable[str]) -> Place:
    """The only array in a group."""
    found = sorted(names)
    if len(found) == 1:
        return place._replace(inner=tuple(found[0].strip("/").split("/")))
    if not found:
        raise ValueError(f"{place} holds no array")
    raise ValueError(f"{place} holds {listing(found)}; choose one, as in {place.path}:{found[0]}")


def listing(names: Iterable[str]) -> str:
    found = sorted(names)
    return ", ".join(found[:8]) + f" and {len(found) - 8} more" * (len(found) > 8) or "no array"
