"""One spelling for each dtype, whichever library names it: NumPy's, or a name if NumPy has no such type."""

import sys
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any] | str

# In the order of DLPack's type codes.
FLOAT8 = [
    f"float8_{name}"
    for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]
FLOAT4_PAIR = "float4_e2m1fn_x2"
_NAMED_SIZES = {"bfloat16": 2, "complex32": 4, FLOAT4_PAIR: 1} | dict.fromkeys(FLOAT8, 1)


def canonical(dtype: Any) -> DType:
    if isinstance(dtype, np.dtype):
        named = dtype.isbuiltin == 2 and dtype.name in _NAMED_SIZES
        return dtype.name if named and (dtype.isnative or dtype.itemsize == 1) else dtype
    if isinstance(dtype, str):
        if (dtype := dtype.strip().removeprefix("torch.")) in _NAMED_SIZES:
            return str(dtype)
    elif type(dtype).__module__.startswith("paddle"):
        return canonical(str(dtype).removeprefix("paddle."))
    elif (torch := sys.modules.get("torch")) and isinstance(dtype, torch.dtype):
        try:
            return canonical(str(dtype))
        except TypeError:  # an opaque type, such as torch.bits8
            name = str(dtype).removeprefix("torch.")
            _NAMED_SIZES[name] = dtype.itemsize
            return name
    try:
        return canonical(np.dtype(dtype))
    except (TypeError, SyntaxError, ValueError):
        raise TypeError(f"dtype={dtype!r} is not a NumPy or torch dtype, bfloat16 or a float8 name") from None


def itemsize(dtype: DType) -> int:
    return _NAMED_SIZES[dtype] if isinstance(dtype, str) else dtype.itemsize


def kind(dtype: DType) -> str:
    """As NumPy's `dtype.kind`."""
    return ("c" if dtype == "complex32" else "f") if isinstance(dtype, str) else dtype.kind


def same(a: DType, b: DType) -> bool:
    return isinstance(a, str) == isinstance(b, str) and a == b


def holds_references(dtype: DType) -> bool:
    return not isinstance(dtype, str) and dtype.hasobject


def for_numpy(dtype: DType) -> np.dtype[Any]:
    if not isinstance(dtype, str):
        return dtype
    if dtype == FLOAT4_PAIR:
        raise TypeError(f"only torch has {dtype}; use uint8 for its bytes")
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"a NumPy or CuPy array of {dtype} needs ml_dtypes: pip install ml_dtypes") from None
    scalar: type[np.generic] = getattr(ml_dtypes, dtype)
    return np.dtype(scalar)
