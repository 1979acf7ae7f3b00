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
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if not dtype.isnative:
        return _reversed_bytes(random_numbers(shape, dtype.newbyteorder("="), seed), dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def raw(x):
    """Every byte of every item, a record's padding included."""
    return x.view(f"V{x.itemsize}").copy().tobytes() if x.itemsize else b""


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


def assert_same_numbers(got, expected):
    """A NaN's payload is the hardware's to choose once there is arithmetic."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    with np.errstate(all="ignore"):
        nan = np.isnan(in_native_order(expected))
        assert np.array_equal(np.isnan(in_native_order(got)), nan)
    assert_same(got[~nan], expected[~nan])


def in_native_order(x):
    return x if x.dtype.isnative else _reversed_bytes(x, x.dtype.newbyteorder("="))


def _reversed_bytes(x, dtype):
    parts = np.frombuffer(raw(x), np.uint8).reshape(-1, x.itemsize // (1 + (x.dtype.kind == "c")))
    return np.ndarray(x.shape, dtype, parts[:, ::-1].copy())


def _round_once(values, dtype):
    if dtype.kind in "iu":
        return np.clip(np.rint(np.nan_to_num(values)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    if dtype.itemsize > 2:
        return values.astype(dtype)
    # ml_dtypes would round to float32 first, so round here, exactly.
    info = ml_dtypes.finfo(dtype)
    values = values.astype(np.promote_types(values.dtype, np.float64))
    if dtype.itemsize == 1:
        values = np.clip(values, -float(info.max), float(info.max))
    exponent = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent).astype(np.float64).astype(dtype)


def scaled(x, old, dtype, alpha=1, beta=0, conj=False, bias=0):
    """The epilogue, in real operations so that NumPy fuses none of them. The factors broadcast against x."""
    dtype, x = np.dtype(dtype), in_native_order(x)
    if not dtype.isnative:
        old = None if old is None else in_native_order(old)
        return _reversed_bytes(scaled(x, old, dtype.newbyteorder("="), alpha, beta, conj, bias), dtype)
    large_integers = x.dtype.kind in "iu" and x.itemsize > 2
    wide = (
        np.float64 if large_integers or {x.dtype.name, dtype.name} & {"float64", "complex128"} else np.float32
    )

    def is_number(factor, number):
        return not np.ndim(factor) and factor == number

    def parts_of(values):
        values = np.asarray(values)
        return [
            part.astype(wide)
            for part in ([values.real, values.imag] if values.dtype.kind == "c" else [values])
        ]

    def times(values, factor, conj=False):
        parts, by = parts_of(values), parts_of(factor)
        if dtype.kind == "c":
            parts = (
                [*parts, np.zeros(x.shape, wide)]
                if len(parts) == 1
                else [parts[0], -parts[1] if conj else parts[1]]
            )
        if len(by) == 2 and not is_number(by[1], 0):
            return [by[0] * parts[0] - by[1] * parts[1], by[0] * parts[1] + by[1] * parts[0]]
        return parts if is_number(factor, 1) else [by[0] * part for part in parts]

    with np.errstate(all="ignore"):
        parts = times(x, alpha, conj)
        if is_number(alpha, 1) and is_number(bias, 0) and not beta:
            if x.dtype == dtype and not conj:
                return x.copy()
            if large_integers:
                parts[0] = x.astype(np.longdouble)
        if not is_number(bias, 0):
            for k, part in enumerate(parts_of(bias)):
                parts[k] = parts[k] + part
        if beta:
            parts = [part + other for part, other in zip(parts, times(old, beta), strict=True)]
        if dtype.kind != "c":
            return np.asarray(_round_once(np.asarray(parts[0]), dtype))
        result = np.empty(x.shape, dtype)
        result.real, result.imag = parts
        return result
