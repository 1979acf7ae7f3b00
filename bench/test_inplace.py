"""Arrays of about 1 GB, transposed in their own memory, beside a copy of as many bytes."""

import ctypes
import math
import random

import numpy as np
import pytest

import cuttpy
from cuttpy._cli.peers import host

QUBITS = 27


def swapped(a, b):
    return tuple({a: b, b: a}.get(axis, axis) for axis in range(QUBITS))


CASES = {
    "square": ((16384, 16384), (1, 0), "float32"),
    "prime-square": ((11003, 11003), (1, 0), "float64"),
    "square-of-bytes": ((32000, 32000), (1, 0), "uint8"),
    "first-and-last-qubit": ((2,) * QUBITS, swapped(0, 26), "complex64"),
    "two-fast-qubits": ((2,) * QUBITS, swapped(21, 25), "complex64"),
    "two-slow-qubits": ((2,) * QUBITS, swapped(2, 9), "complex64"),
    "reversed-qubits": ((2,) * QUBITS, tuple(reversed(range(QUBITS))), "complex64"),
    "primes": ((10007, 24001), (1, 0), "float32"),
    "rotation": ((600, 640, 680), (1, 2, 0), "float32"),
    "prime-rotation": ((601, 641, 683), (2, 0, 1), "float32"),
    "random-qubits": ((2,) * QUBITS, tuple(random.Random(0).sample(range(QUBITS), QUBITS)), "complex64"),
    "reversed-primes": ((113, 127, 131, 137), (3, 2, 1, 0), "float32"),
}


@pytest.mark.large
@pytest.mark.parametrize("name", CASES)
def test_in_place(race, name):
    shape, axes, dtype = CASES[name]
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    # As floats, these bytes hold no NaN.
    data = np.resize(np.random.default_rng(0).integers(0, 127, 1_000_003, np.uint8), nbytes)
    x, other = data.view(dtype).reshape(shape), data.copy()
    places = np.random.default_rng(1).integers(0, x.size, 10_000)
    expected = x.transpose(axes)[np.unravel_index(places, [shape[axis] for axis in axes])]
    assert np.array_equal(cuttpy.transpose_inplace(x, axes).ravel()[places], expected)

    def copy(start, stop):
        ctypes.memmove(other.ctypes.data + start, data.ctypes.data + start, stop - start)

    race(
        {
            "copy, one thread": lambda: copy(0, nbytes),
            "copy, all threads": lambda: host.in_parts(nbytes, copy),
            "cuttpy": lambda: cuttpy.transpose_inplace(x, axes),
        }
    )
