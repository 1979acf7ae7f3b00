"""The refusals and notes that several formats share."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from ..._engine.stores import Claim, share_storage
from .description import Node, claims_of
from .places import Place


def library(name: str, extra: str, place: Place) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ValueError(
            f"{place.path} needs {name}: pip install {name}, or '.[{extra}]' in cuttpy's checkout"
        ) from None


@cache  # the variables of a whole file often give the same one
def note(text: str) -> None:
    """Reports a detail that the target does not keep. No note is ever about a value."""
    print(f"cuttpy: note: {text}", file=sys.stderr)


def check_replaceable(place: Place, storage: Iterable[Claim], source: Node, force: bool) -> None:
    """For a target that exists, and occupies this storage."""
    if share_storage(claims_of(source), storage):
        raise ValueError(f"{place} is the input itself, or holds part of it; choose another name")
    if not force:
        raise ValueError(f"{place} exists; pass --force to replace it")


def check_declared(place: Place, declared: Any, dimensions: Any) -> None:
    """For a target whose group states its axes, as NeXus and OME-Zarr do."""
    if declared and dimensions and tuple(declared) != tuple(dimensions):
        raise ValueError(
            f"the group of {place} says that its axes are {tuple(declared)}, but the result has "
            f"{tuple(dimensions)}; choose another name"
        )


def choose(place: Place, names: Iterable[str], advice: str = "") -> str:
    """The name of the only array in a group."""
    found = sorted(names)
    if len(found) == 1:
        return found[0]
    if not found:
        raise ValueError(f"{place} holds no array")
    raise ValueError(f"{place} holds {listing(found)}; choose one, as in {place.path}:{found[0]}{advice}")


def listing(names: Iterable[str]) -> str:
    found = sorted(names)
    return ", ".join(found[:8]) + f" and {len(found) - 8} more" * (len(found) > 8) or "no array"
