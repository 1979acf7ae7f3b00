"""transpose_inplace against NumPy, with so little memory that small arrays take every kind of step."""

import math
import random
import re

import arrays_for_tests as reference
import numpy as np
import pytest
from fuzz import ITEM_SIZES, draw_shape

from cuttpy import transpose_inplace

PRIMES = [3, 5, 7, 13, 31, 37, 61, 101, 127, 211, 251, 509]
# The emulator takes some milliseconds for a launch, and a copy moves about `memory` bytes.
MOST_EMULATED_CHUNKS = 24


def least_memory(x, axes):
    """What the refusal of none says."""
    with pytest.raises(ValueError, match="too little") as refusal:
        transpose_inplace(x, axes, memory=0)
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


def draw_case(rng, itemsize, most_bytes):
    kind = rng.choice(["any", "any", "primes", "mirrored", "qubits"])
    if kind == "qubits":
        shape = [2] * rng.randint(2, (most_bytes // itemsize).bit_length() - 1)
    elif kind == "primes":
        shape = rng.choices(PRIMES, k=rng.choice([2, 2, 3, 3, 4]))
        while math.prod(shape) * itemsize > most_bytes:
            shape[shape.index(max(shape))] = rng.choice(PRIMES[: PRIMES.index(max(shape))] or [1])
    else:
        shape = list(draw_shape(rng, itemsize, most_bytes, rng.choice([0, 2, 2, 3])))
    axes = rng.sample(range(len(shape)), len(shape))
    if kind == "mirrored" or (kind == "qubits" and rng.random() < 0.4):
        pairs, axes = list(zip(axes[::2], axes[1::2], strict=False)), sorted(axes)
        for a, b in pairs[: rng.choice([1, 1, 2, 9])]:
            shape[a] = shape[b] = math.isqrt(shape[a] * shape[b])
            axes[a], axes[b] = b, a
    return tuple(shape), tuple(axes)


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    dtype = np.dtype(f"V{rng.choice([*ITEM_SIZES, 300, 1040])}")
    shape, axes = draw_case(
        rng, dtype.itemsize, max(8 * dtype.itemsize, most_bytes // rng.choice([1, 1, 1, 8]))
    )
    nbytes = math.prod(shape) * dtype.itemsize
    margin = 64 + rng.choice([0, 0, 1, 4]) * (dtype.itemsize if device.name == "gpu" else 1)
    around = reference.random_bytes((margin + nbytes + 64,), np.uint8, seed)
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.25 else range(len(shape))
    x = np.ndarray([shape[axis] for axis in order], dtype, around, margin).transpose(np.argsort(order))
    expected, wanted = x.transpose(axes).copy(), around.copy()
    np.ndarray(expected.shape, dtype, wanted, margin)[...] = expected

    memory, given = None, device.put(x)
    try:
        if not x.transpose(axes).flags.c_contiguous and rng.random() < 0.9:
            least = least_memory(given, axes)
            memory = max(least, int(rng.choice([1, 1, 3]) * least * (nbytes / least) ** (rng.random() ** 2)))
            if device.name != "cpu":
                memory = max(memory, nbytes // MOST_EMULATED_CHUNKS)
        result = device.get(transpose_inplace(given, axes, memory=memory, threads=rng.choice([None, 1, 3])))
        assert result.flags.c_contiguous
        reference.assert_same(result, expected)
        reference.assert_same(device.get(device.put(around)), wanted)
    except Exception as error:
        error.add_note(f"seed {seed}: in place, {dtype} {x.shape} {x.strides} {axes} memory={memory}")
        raise
