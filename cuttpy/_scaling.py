"""`alpha` and `beta`: checked, and packed as `Scaling` in kernels/epilogue.cuh."""

import ctypes
import struct
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

_ZERO, _ONE, _REAL, _COMPLEX = range(4)


class Scaling(NamedTuple):
    alpha: complex
    beta: complex

    def pack(self) -> bytes:
        parts = self.alpha.real, self.alpha.imag, self.beta.real, self.beta.imag
        # alpha=0 multiplies like any other number, so that a NaN in x stays one.
        kinds = _kind(self.alpha) or _REAL, _kind(self.beta)
        return struct.pack("<4d4f2I8x", *parts, *[ctypes.c_float(part).value for part in parts], *kinds)


def _kind(factor: complex) -> int:
    return _COMPLEX if factor.imag else _ZERO if factor == 0 else _ONE if factor == 1 else _REAL


def _number(value: Any, name: str) -> complex:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if type(value) is complex:
        return value if value.imag else value.real
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if isinstance(value, Number):
        return _number(complex(value), name)  # type: ignore[call-overload]
    # Reading another library's scalar would wait for its device, and drop its derivative.
    fix = f"; pass {name}.item(), or multiply by it" if getattr(value, "ndim", None) == 0 else ""
    raise TypeError(f"{name} must be a number, not {type(value).__name__}{fix}")


def make_scaling(alpha: Any, beta: Any, has_out: bool) -> Scaling | None:
    """None where they change nothing."""
    alpha, beta = _number(alpha, "alpha"), _number(beta, "beta")
    if beta != 0 and not has_out:
        raise ValueError(f"beta={beta} adds to what out holds, so it needs out=")
    return None if alpha == 1 and beta == 0 else Scaling(alpha, beta)


UNSCALED = Scaling(1, 0).pack()
