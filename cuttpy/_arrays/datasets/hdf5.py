"""An h5py dataset as a Store."""

import os
import re
import sys
from collections.abc import Hashable, Iterator
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..._engine.stores import Claim, FileBytes, Region, identity, meeting, within
from ..._request.layout import Ints
from .sliced import Sliced

# A chunk of this size is worth reading in parts, whatever its shape.
_LARGE_CHUNK_BYTES = 32 << 20
_RUN_BYTES = 64 << 10


def reads_well_in_parts(shape: Ints, chunks: Ints, itemsize: int) -> bool:
    """Whether unfiltered chunks are as good as a contiguous array, once HDF5's cache cannot hold them. That
    is so for large chunks, and for frames, which span every axis after their first."""
    first = next((axis for axis, length in enumerate(chunks) if length > 1), 0)
    nbytes = prod(chunks) * itemsize
    return nbytes > _LARGE_CHUNK_BYTES or (chunks[first + 1 :] == shape[first + 1 :] and nbytes >= _RUN_BYTES)


class Hdf5(Sliced):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.serial_group, self.path = "hdf5", Path(array.file.filename)
        if not self.path.is_file():
            self.path = None
        h5d, properties = sys.modules["h5py"].h5d, array.id.get_create_plist()
        # For such a dataset, HDF5 leaves the buffer untouched wherever nothing was ever written.
        self._leaves_gaps = (
            array.is_virtual
            or properties.get_fill_time() == h5d.FILL_TIME_NEVER
            or properties.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
        )
        self._uncached_chunks = None
        if not properties.get_nfilters():
            self.copies, itemsize = 0, self.dtype.itemsize
            if (
                self.chunks
                and prod(self.chunks) * itemsize > array.id.get_access_plist().get_chunk_cache()[1]
            ):
                if reads_well_in_parts(self.shape, self.chunks, itemsize):
                    self.chunks = None
                self._uncached_chunks = self.chunks

    def prepare_to_read(self) -> None:
        """HDF5 would read an absent source of a virtual dataset as fill values, and report nothing."""
        if absent := next((each for each in _storage(self.array, set()) if isinstance(each, str)), None):
            where = f"{self.array.file.filename}:{self.array.name}"
            raise ValueError(f"{where} is a virtual dataset, and its source {absent}")

    def read(self, region: Region, into: Any) -> None:
        if not region or self.dtype.kind not in "biufc":
            return super().read(region, into)
        if self._leaves_gaps:
            into.fill(0)
        self.array.read_direct(into, region)

    def write(self, region: Region, values: Any) -> None:
        if not self._uncached_chunks:
            return super().write(region, values)
        # Without its cache, HDF5 makes a system call for each row, unless a chunk is contiguous in memory.
        for cell in meeting(region, self._uncached_chunks, self.order):
            super().write(cell, np.ascontiguousarray(values[within(cell, region)]))

    @property
    def is_writable(self) -> bool:
        return bool(self.array.file.mode != "r")

    def claims(self) -> Iterator[Claim]:
        return (each for each in _storage(self.array, set()) if isinstance(each, Claim))


def _storage(dataset: Any, seen: set[Claim]) -> Iterator[Claim | str]:
    """The storage of a dataset and of all its sources, and a phrase for each source that is absent."""
    h5py, file = sys.modules["h5py"], dataset.file
    container = _container(file)
    own = Claim(container, h5py.h5o.get_info(dataset.id).addr)
    if own in seen:
        return
    seen.add(own)
    yield own
    if dataset.name:
        yield Claim(container, dataset.name)  # netCDF4 knows a variable only by its name
    if dataset.external:
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        for name, start, nbytes in dataset.external:
            yield Claim(identity(Path(prefix, name)), FileBytes.run(start, min(nbytes, dataset.nbytes)))
    elif dataset.is_virtual:
        properties = dataset.id.get_create_plist()
        mappings = range(properties.get_virtual_count())
        sources = ((properties.get_virtual_filename(i), properties.get_virtual_dsetname(i)) for i in mappings)
        for names in dict.fromkeys(sources):
            yield from _storage_of_mapping(dataset, names, seen)
    elif (start := dataset.id.get_offset()) is not None and (nbytes := dataset.id.get_storage_size()):
        yield Claim(container, FileBytes.run(start, nbytes))


def _container(file: Any) -> Hashable:
    if file.driver == "sec2":  # by its descriptor, because its name may be relative, or gone
        status = os.fstat(file.id.get_vfd_handle())
        return status.st_dev, status.st_ino
    return identity(file.filename) if os.path.isfile(file.filename) else ("HDF5", file.id.fileno)


def _storage_of_mapping(dataset: Any, names: tuple[str, str], seen: set[Claim]) -> Iterator[Claim | str]:
    """Names that hold `%b` stand for a numbered series of sources, which ends with the first absent one."""
    is_series = any("%b" in name.replace("%%", "") for name in names)
    for number in count():
        spelled = {"%%": "%", "%b": str(number)}
        file_name, name = (re.sub("%[%b]", lambda found: spelled[found[0]], each) for each in names)  # noqa: B023
        found = list(_storage_of_source(dataset, file_name, name, seen))
        if is_series and found and isinstance(found[0], str):
            return
        yield from found
        if not is_series:
            return


def _storage_of_source(dataset: Any, file_name: str, name: str, seen: set[Claim]) -> Iterator[Claim | str]:
    h5py = sys.modules["h5py"]

    def inside(file: Any) -> Iterator[Claim | str]:
        if isinstance(source := file.get(name), h5py.Dataset):
            yield from _storage(source, seen)
        else:
            yield f"{file.filename} has no dataset {name}"

    if file_name == ".":
        yield from inside(dataset.file)
    elif not (path := next(filter(Path.is_file, _places_to_look(dataset, Path(file_name))), None)):
        yield f"{file_name} cannot be found"
    else:
        try:
            file = h5py.File(path, "r", swmr=dataset.file.swmr_mode)
        except OSError as error:
            yield f"{path} cannot be opened: {error}"
            yield Claim(identity(path))
        else:
            with file:
                yield from inside(file)


def _places_to_look(dataset: Any, path: Path) -> Iterator[Path]:
    """The paths at which HDF5 looks for a virtual dataset's source, in its order."""
    if path.is_absolute():
        yield path
        path = Path(path.name)
    file = dataset.file
    own = Path(file.filename).absolute()
    # HDF5 remembers the folder in which it opened the file, even if the process has since left it.
    opened = Path(f"/proc/self/fd/{file.id.get_vfd_handle()}") if file.driver == "sec2" else own
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes.append(os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()))
    for folder in *map(Path, filter(None, prefixes)), own.parent, Path(), opened.resolve().parent:
        yield folder / path
