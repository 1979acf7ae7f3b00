"""Random arrays, exact comparison, and NumPy's version of each operation."""

import math

import ml_dtypes
import numpy as np


def random_bytes(shape, dtype, seed=0, skew=0):
    """Any bit pattern may occur. The first item is `skew` bytes past a multiple of 64."""
    dtype = np.dtype(dtype)
    data = np.frombuffer(
        np.random.default_rng(seed).bytes(math.prod(shape) * dtype.itemsize + 64), np.uint8
    ).copy()
    return np.ndarray(shape, dtype, data, (skew - data.ctypes.data) % 64)


def random_numbers(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return random_bytes(shape, dtype, seed)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def raw(x):
    """Every byte of every item, a record's padding included."""
    return x.view(f"V{x.itemsize}").tobytes() if x.itemsize else b""


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if raw(got) != raw(expected):
        wrong = np.flatnonzero(np.frombuffer(raw(got), np.uint8) != np.frombuffer(raw(expected), np.uint8))
        raise AssertionError(f"{wrong.size} of {got.nbytes} bytes differ, the first at {wrong[0]}")


def diagonal_grad(grad, shape, offset=0, axis1=0, axis2=1):
    result = np.zeros(shape, f"V{grad.itemsize}")
    part = result.diagonal(offset, axis1, axis2)
    part.flags.writeable = True
    part[...] = grad.view(result.dtype)
    return result.view(grad.dtype)


def _round_once(values, dtype):
    """ml_dtypes rounds a float64 to float32 first, so round to bfloat16's 8 bits here, exactly."""
    if dtype == ml_dtypes.bfloat16 and values.dtype == np.float64:
        exponent = np.maximum(np.frexp(values)[1], -125) - 8
        values = np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)
    return values.astype(dtype)


def scaled(x, old, dtype, alpha=1, beta=0, conj=False):
    """The epilogue, in real operations so that NumPy fuses none of them."""
    dtype = np.dtype(dtype)
    wide = np.float64 if {x.dtype.name, dtype.name} & {"float64", "complex128"} else np.float32

    def times(values, factor, conj=False):
        if dtype.kind != "c":
            return [values.astype(wide) if factor == 1 else values.astype(wide) * wide(factor)]
        a, b = values.real.astype(wide), values.imag.astype(wide)
        b = -b if conj else b
        real, imag = wide(complex(factor).real), wide(complex(factor).imag)
        return (
            [a, b]
            if factor == 1
            else [real * a - imag * b, real * b + imag * a]
            if imag
            else [real * a, real * b]
        )

    with np.errstate(all="ignore"):
        parts = times(x, alpha, conj)
        if beta:
            parts = [part + other for part, other in zip(parts, times(old, beta), strict=True)]
        if dtype.kind != "c":
            return np.asarray(_round_once(parts[0], dtype))
        result = np.empty(x.shape, dtype)
        result.real, result.imag = parts
        return result
