"""DLPack, read from the capsule itself.

NumPy's and CuPy's `from_dlpack` would lose what a writer must know, whether the memory is read-only or a
copy, and they refuse dtypes that cuttpy can move.
"""

import ctypes
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._engine.adapter import Adapter
from .._request import dtypes
from .._request.devices import HOST
from .._request.dtypes import DType
from .._request.layout import Ints, Layout, c_strides
from .direct import Direct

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


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported:
    """The capsule is never marked as consumed, so it keeps the memory, and frees it when this is dropped."""

    def __init__(self, capsule: Any) -> None:
        self.capsule, name = capsule, _name_of(capsule)
        if name == b"dltensor_versioned":
            managed = _Versioned.from_address(_pointer_of(capsule, name))
            if managed.version[0] != _VERSION[0]:
                raise BufferError(f"the array gave DLPack version {managed.version[0]}, when asked for 1")
            tensor, flags = managed.tensor, managed.flags
        else:
            tensor, flags = _Tensor.from_address(_pointer_of(capsule, b"dltensor")), 0
        if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _DTYPES:
            raise TypeError(
                f"DLPack's type code {tensor.code}, with {tensor.lanes} x {tensor.bits} bits to an item, is "
                "not supported; export the array's bytes as unsigned integers"
            )
        self.dtype: DType = dtypes.canonical(_DTYPES[tensor.code, tensor.bits])
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.read_only, self.copied = bool(flags & _READ_ONLY), bool(flags & _COPIED)
        self.shape: Ints = tuple(tensor.shape[: tensor.ndim])
        size = tensor.bits // 8
        steps = tensor.strides[: tensor.ndim] if tensor.strides else c_strides(self.shape, 1)
        # CuPy divides a negative stride as if it were unsigned, which wrapping to 64 bits undoes.
        self.strides: Ints = tuple([c_int64(size * step).value for step in steps])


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


class _ExportedAdapter(Adapter):
    """bfloat16 and float8 without ml_dtypes. They can be moved into an `out`, or converted."""

    types = ()
    glance = glance_out = staticmethod(lambda x: None)
    stream = staticmethod(lambda given, device: 0)

    def describe(self, x: Exported) -> tuple[int, Layout]:
        return x.address, Layout(x.shape, x.strides, x.dtype, dtypes.itemsize(x.dtype), HOST)

    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Any:
        def allocate(x: Exported, stream: None) -> tuple[Any, int]:
            array = np.empty(shape, dtypes.for_numpy(x.dtype if dtype is None else dtype))
            return array, array.ctypes.data

        return allocate

    def view(self, x: Any, axes: Ints | None) -> Any:
        array = as_numpy(x) if isinstance(x, Exported) else x
        return array if axes is None else array.transpose(axes)

    def is_writable(self, out: Exported) -> bool:
        return not out.read_only


OPERATIONS = Direct("DLPack", _ExportedAdapter())
