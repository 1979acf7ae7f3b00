"""DLPack, read from the capsule itself.

NumPy's and CuPy's `from_dlpack` would lose what a writer must know, whether the memory is read-only or a
copy, and they refuse dtypes that cuttpy can move.
"""

from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._engine.library import Library
from .._request import dtypes
from .._request.devices import HOST
from .._request.dtypes import DType
from .._request.layout import Ints, Layout
from .._request.namespace import Namespace
from .._request.native import native
from .numpy import NUMPY

_VERSION = 1, 1
_READ_ONLY, _COPIED = 1, 2
_DTYPES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    (6, 8): "bool",
    **{(code, 8): name for code, name in enumerate(dtypes.FLOAT8, 7)},
}


class Exported:
    """The capsule is never marked as consumed, so it keeps the memory, and frees it when this is dropped."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule
        self.address, self.shape, steps, (code, bits, lanes), flags = native.read_dlpack(capsule)
        if lanes != 1 or (code, bits) not in _DTYPES:
            raise TypeError(
                f"DLPack's type code {code}, with {lanes} x {bits} bits to an item, is "
                "not supported; export the array's bytes as unsigned integers"
            )
        self.dtype: DType = dtypes.canonical(_DTYPES[code, bits])
        self.read_only, self.copied = bool(flags & _READ_ONLY), bool(flags & _COPIED)
        # CuPy divides a negative stride as if it were unsigned, which wrapping to 64 bits undoes.
        self.strides: Ints = tuple([(bits // 8 * step + 2**63) % 2**64 - 2**63 for step in steps])


def export(x: Any, writable: bool, **stream: int) -> Exported:
    """With `writable`, it is the array's own memory or an error. It may still be read-only."""

    def ask() -> Exported:
        try:
            capsule = x.__dlpack__(max_version=_VERSION, copy=False if writable else None, **stream)
        except TypeError:  # from before DLPack 1.0
            capsule = x.__dlpack__(**stream)
        return Exported(capsule)

    if not writable:
        return ask()
    try:
        first, second = ask(), ask()
    except BufferError as error:
        raise ValueError(f"out cannot give its own memory through DLPack to be written: {error}") from error
    # An older producer cannot be told not to copy. But two copies that live at once are at two addresses.
    if first.copied or (first.address != second.address and 0 not in first.shape):
        raise ValueError("out gives a copy of itself through DLPack, so what is written would be lost")
    return first


def adopt_host(x: Any, writable: bool) -> Any:
    """A NumPy array, where NumPy has the dtype."""
    exported = export(x, writable)
    return exported if isinstance(exported.dtype, str) and not find_spec("ml_dtypes") else as_numpy(exported)


def as_numpy(x: Exported) -> Any:
    dtype = dtypes.for_numpy(x.dtype)
    if 0 in x.shape:
        return np.empty(x.shape, dtype)
    interface = {"shape": x.shape, "strides": x.strides, "typestr": f"|V{dtype.itemsize}", "version": 3}
    holder = SimpleNamespace(__array_interface__=interface | {"data": (x.address, x.read_only)}, owner=x)
    return np.asarray(holder).view(dtype)


class _Namespace(Namespace):
    def asarray(self, x: Any) -> Any:
        return as_numpy(x) if isinstance(x, Exported) else x

    itself = asarray


class _WithoutDType(Library):
    """bfloat16 and float8 without ml_dtypes. They can be moved into an `out`, or converted."""

    name, xp, has_kernels, types = "DLPack", _Namespace(np), True, (Exported,)
    counterpart = NUMPY.counterpart
    fingerprint = fingerprint_out = staticmethod(lambda x: None)
    stream = staticmethod(lambda given, device: 0)

    def describe(self, x: Exported) -> tuple[int, Layout]:
        return x.address, Layout(x.shape, x.strides, x.dtype, dtypes.itemsize(x.dtype), HOST)

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Any:
        def allocate(x: Exported, stream: None) -> tuple[Any, int]:
            array = np.empty(
                shape, dtypes.for_numpy(x.dtype if dtype is None else dtype), "F" if fortran else "C"
            )
            return array, native.address(array)

        return allocate

    def is_writable(self, out: Exported) -> bool:
        return not out.read_only


LIBRARY = _WithoutDType()
LIBRARY.of_results = NUMPY
