""".npy files. They are never mapped, so their size does not count against a limit on address space."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ..._atomic import replacing
from ..._engine.stores import Claim, RawFile, identity
from ..._request.axes import check_shape
from ..._request.layout import Ints
from . import conventions, values
from .description import Outputs, Variable
from .messages import check_replaceable, note
from .places import Place

# NumPy's default of 10,000 is too little for a record of many fields.
_MOST_HEADER_BYTES = 1 << 20
_OTHER_FORMATS = {
    b"PK": "it is a zip archive, as .npz files are",
    b"MATLAB": "it is a MATLAB file from before version 7.3; save it with -v7.3",
    b"\x0e\x03\x13\x01": "it is an HDF4 file",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
}


@contextmanager
def reading(place: Place) -> Iterator[Variable]:
    with place.path.open("rb", buffering=0) as file:
        shape, dtype, fortran = _read_header(file, place)
        yield Variable(place, _items(file, shape, dtype, fortran), shape, dtype)


@contextmanager
def writing(place: Place, variable: Variable, force: bool) -> Iterator[Outputs]:
    if variable.dtype.hasobject:
        raise ValueError(f"{variable.place} has items of varying length, which a .npy file cannot hold")
    if place.path.is_file():
        check_replaceable(place, [Claim(identity(place.path))], variable, force)
    variable = _without_conventions(variable)
    with replacing(place.path) as file:
        file.write(_header_bytes(variable))
        file.flush()
        if (nbytes := prod(variable.shape) * variable.dtype.itemsize) and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), file.tell(), nbytes)  # a full disk shows now, not in an hour
        yield [(variable, _items(file, variable.shape, variable.dtype, variable.fortran))]
    if variable.attributes:
        note(f"a .npy file has no attributes, so those of {variable.place} are left out")


def _without_conventions(variable: Variable) -> Variable:
    """A .npy file cannot say how to decode it, so it holds decoded values, with NaN for the missing ones."""
    if variable.is_decoded:
        if variable.dtype.kind in "iu" and variable.missing is not None:
            raise ValueError(
                f"{variable.place} has missing values, which a .npy file of {variable.dtype} cannot mark; "
                "choose a float --dtype, which holds them as NaN"
            )
        return variable
    if not (variable.is_cf and conventions.is_coded(variable)):
        return variable
    result = conventions.decoded(variable)
    dtype = variable.dtype if np.can_cast(result.dtype, variable.dtype, "equiv") else result.dtype
    if variable.dtype.kind in "iu" and not conventions.is_packed(variable):
        result = replace(result, operation={**variable.operation, "dtype": result.dtype})
        if values.holds(result, np.ma.getmask):
            dtype = np.promote_types(result.dtype, np.float32)
        elif "_Unsigned" not in variable.attributes:
            return variable
    return replace(result, dtype=dtype, operation={**variable.operation, "dtype": dtype})


def _items(file: BinaryIO, shape: Ints, dtype: np.dtype[Any], fortran: bool) -> RawFile:
    order = tuple(range(len(shape)))
    return RawFile(file, file.tell(), shape, dtype, order[::-1] if fortran else order)


def _read_header(file: BinaryIO, place: Place) -> tuple[Ints, np.dtype[Any], bool]:
    size, magic = os.fstat(file.fileno()).st_size, file.read(npy.MAGIC_LEN)
    if not magic.startswith(npy.MAGIC_PREFIX):
        causes = [cause for start, cause in _OTHER_FORMATS.items() if magic.startswith(start)]
        cause = causes[0] if causes else "it is not HDF5 or netCDF either" if magic else "it is empty"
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
    return shape, dtype.base, fortran


def _header_bytes(variable: Variable) -> bytes:
    """NumPy's public writers take no field name outside Latin-1. Escaped, any name fits."""
    with warnings.catch_warnings(action="ignore"):  # that h5py's marks on a dtype are not saved
        fields = {"descr": npy.dtype_to_descr(variable.dtype), "fortran_order": variable.fortran}
    text = ascii(fields | {"shape": variable.shape}).encode()
    version, width = (1, 2) if len(text) < 65000 else (2, 4)
    text += b" " * (-(npy.MAGIC_LEN + width + len(text) + 1) % npy.ARRAY_ALIGN) + b"\n"
    return npy.magic(version, 0) + len(text).to_bytes(width, "little") + text
