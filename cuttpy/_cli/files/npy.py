""".npy files. They are never mapped, so their size does not count against a limit on address space."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from tokenize import TokenError
from typing import Any, BinaryIO

from numpy.lib import format as npy

from ..._atomic import replacing
from ..._engine.stores import RawFile
from ..._request.axes import check_shape
from .header import Header, note, refuse_existing, refuse_itself
from .places import Place

# NumPy's default of 10,000 is too little for a record of many fields.
_MOST_HEADER_BYTES = 1 << 20
_OTHER_SUFFIXES = ".nc", ".nc4", ".npz", ".mat", ".fits", ".tif", ".tiff", ".pt", ".safetensors", ".zip"


@contextmanager
def opened(place: Place) -> Iterator[tuple[Any, Header]]:
    with place.path.open("rb", buffering=0) as file:
        header = _read_header(file, place)
        yield _items(file, header), header


@contextmanager
def created(place: Place, header: Header, force: bool) -> Iterator[Any]:
    _check_target(place, header, force)
    with replacing(place.path) as file:
        file.write(_header_bytes(header))
        file.flush()
        if (nbytes := prod(header.shape) * header.dtype.itemsize) and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), file.tell(), nbytes)  # a full disk shows now, not in an hour
        yield _items(file, header)
        _check_target(place, header, force)
    if place.path.suffix.lower() in _OTHER_SUFFIXES:
        note(f"{place} is a .npy file, despite its name; the other formats are .h5 and .zarr")
    if header.attributes:
        note(f"a .npy file has no attributes, so those of {header.place} are left out")


def _items(file: BinaryIO, header: Header) -> RawFile:
    order = tuple(range(len(header.shape)))
    return RawFile(file, file.tell(), header.shape, header.dtype, order[::-1] if header.fortran else order)


def _check_target(place: Place, header: Header, force: bool) -> None:
    if header.place and place.path.exists() and place.path.samefile(header.place.path):
        raise refuse_itself(place)
    if place.path.is_file() and not force:
        raise refuse_existing(place)


def _read_header(file: BinaryIO, place: Place) -> Header:
    size, magic = os.fstat(file.fileno()).st_size, file.read(npy.MAGIC_LEN)
    if not magic.startswith(npy.MAGIC_PREFIX):
        cause = (
            "it is empty"
            if not magic
            else "it is a zip archive, as .npz files are"
            if magic[:2] == b"PK"
            else "it does not start like one"
        )
        raise ValueError(f"{place} is not a .npy file: {cause}")
    truncated = ValueError(f"{place} is truncated: its header needs more than its {size} bytes")
    version = tuple(magic[len(npy.MAGIC_PREFIX) :])
    length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
    if (
        len(magic) < npy.MAGIC_LEN
        or not length
        or (length <= _MOST_HEADER_BYTES and file.tell() + length > size)
    ):
        raise truncated
    try:
        if version not in ((1, 0), (2, 0), (3, 0)) or length > _MOST_HEADER_BYTES:
            raise ValueError(f"it claims version {version} and a length of {length} bytes")
        # NumPy has no public reader of version 3, which is version 2 in UTF-8.
        text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1")
        plain = text.encode("ascii", "backslashreplace")
        with warnings.catch_warnings(action="ignore"):  # that Python 2 wrote it
            shape, fortran, dtype = npy.read_array_header_2_0(
                io.BytesIO(len(plain).to_bytes(4, "little") + plain), max_header_size=len(plain)
            )
        shape = check_shape(shape + dtype.shape)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError) as error:
        raise ValueError(f"{place} has a damaged .npy header: {str(error).splitlines()[0][:200]}") from None
    if dtype.hasobject:
        raise ValueError(f"{place} holds pickled Python objects, which cuttpy never loads")
    if file.tell() + prod(shape) * dtype.base.itemsize > size:
        raise truncated
    return Header(shape, dtype.base, fortran, place=place)


def _header_bytes(header: Header) -> bytes:
    """NumPy's public writers take no field name outside Latin-1. Escaped, any name fits."""
    with warnings.catch_warnings(action="ignore"):  # that h5py's marks on a dtype are not saved
        fields = {"descr": npy.dtype_to_descr(header.dtype), "fortran_order": header.fortran}
    text = ascii(fields | {"shape": header.shape}).encode()
    version, width = (1, 2) if len(text) < 65000 else (2, 4)
    text += b" " * (-(npy.MAGIC_LEN + width + len(text) + 1) % npy.ARRAY_ALIGN) + b"\n"
    return npy.magic(version, 0) + len(text).to_bytes(width, "little") + text
