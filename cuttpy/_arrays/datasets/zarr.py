"""A zarr array as a Store."""

import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..._engine.stores import Claim, Region, identity, meeting, within
from ..._request.layout import Ints
from .sliced import Sliced


class Zarr(Sliced):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.write_chunks = getattr(array, "shards", None)
        self._store = array.store
        while hasattr(self._store, "_store"):  # one that logs or caches, around the real one
            self._store = self._store._store
        if isinstance(root := getattr(self._store, "root", None), Path):
            self.path = (root / array.path).resolve()
        elif "file" in np.ravel(getattr(getattr(self._store, "fs", None), "protocol", "")):
            self.path = Path(self._store.path.removeprefix("file://"), array.path).resolve()

    def prepare_to_read(self) -> None:
        """zarr's slices have the array's own dtype."""

    def prepare_to_write(self, shape: Ints, dtype: np.dtype[Any]) -> None:
        if self.array.metadata.zarr_format == 3 and self.dtype.names and not self.dtype.isnative:
            raise TypeError(
                "zarr's format 3 does not record the byte order of fields, so this out would be misread when "
                f"it is next opened; create it with dtype {self.dtype.newbyteorder('=')}"
            )

    def write(self, region: Region, values: Any) -> None:
        """zarr leaves out a chunk that compares equal to the fill value. That would lose the payload of a
        NaN, or the sign of a zero, and its test takes as long as compressing the chunk."""
        keeps_all = self.dtype.kind in "fcV" and not self._may_leave_out_chunks(region, values)
        (self._writing_every_chunk if keeps_all else self.array)[region] = values

    @cached_property
    def _writing_every_chunk(self) -> Any:
        zarr, array = sys.modules["zarr"], self.array
        return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, {"write_empty_chunks": True}))

    def _may_leave_out_chunks(self, region: Region, values: Any) -> bool:
        """Whether some chunks hold only the fill value's bytes, and zarr can take no other for blank."""
        chunks = self.array.chunks
        is_whole = all(
            cut.start % step == 0 and (cut.stop % step == 0 or cut.stop == length)
            for cut, step, length in zip(region, chunks, self.shape, strict=True)
        )
        if self.array.fill_value is None or not is_whole or self.dtype.hasobject:
            return False
        fill, as_bytes = np.asarray(self.array.fill_value, self.dtype), f"V{self.dtype.itemsize}"

        def looks_blank(items: Any) -> bool:
            # A value that differs from itself is a NaN, or a record that holds one.
            return bool(((items == fill) | (items != items)).all())

        found = False
        for cell in meeting(region, chunks, self.order):
            part = values[within(cell, region)]
            if looks_blank(part.flat[:1]) and looks_blank(part):
                if (part.view(as_bytes) != fill.view(as_bytes)).any():
                    return False
                found = True
        return found

    @property
    def is_writable(self) -> bool:
        return not self.array.read_only

    def claims(self) -> Iterator[Claim]:
        store, name = self._store, self.array.path
        if self.path:
            yield Claim(identity(self.path))
        elif isinstance(getattr(store, "path", None), Path):  # a zip file
            yield Claim(identity(store.path), name)
        elif hasattr(store, "fs"):
            yield Claim(store.fs.unstrip_protocol(f"{store.path.rstrip('/')}/{name}").rstrip("/"))
        else:  # stores compare by content, but their text says where they are
            yield Claim(str(store), name)
