"""Masked values travel through a schedule as records of a value and a flag, so that one pass moves both."""

from typing import Any

import numpy as np

from ..._engine.stores import Region, Store, Wrapper

VALUE, MISSING = "cuttpy value", "cuttpy missing"


def is_masked(store: Any) -> bool:
    """Such a store has `fetch(region)`, which gives a masked array, and its `write` takes one."""
    return bool(getattr(store, "is_masked", False))


class Flagged(Wrapper):
    """A store of masked arrays, as a store of records."""

    inner: Any

    def __init__(self, inner: Store) -> None:
        super().__init__(inner, np.dtype([(VALUE, inner.dtype), (MISSING, bool)], align=True))

    def read(self, region: Region, into: Any) -> None:
        values = self.inner.fetch(region)
        into[VALUE], into[MISSING] = np.asarray(values), np.ma.getmask(values)

    def write(self, region: Region, values: Any) -> None:
        self.inner.write(region, as_array(values))


def with_mask(store: Store) -> Store:
    """The store itself, unless its slices are masked arrays."""
    return Flagged(store) if is_masked(store) else store


def split(items: Any) -> tuple[Any, Any]:
    """Views of the values and of the flags. Plain items have None for their flags."""
    return (items[VALUE], items[MISSING]) if items.dtype.names == (VALUE, MISSING) else (items, None)


def as_array(items: Any) -> Any:
    """Records as a masked array, and plain items as they are."""
    values, missing = split(items)
    return values if missing is None else np.ma.MaskedArray(values.copy(), missing.copy())
