"""`bits=4`, with random patterns between random views, against unpacked values."""

import math
import random

import arrays_for_tests as reference
import numpy as np
from fuzz import draw_shape, draw_view
from fuzzing.groups import draw_pattern
from packed_weights import pack, unpack

import cuttpy

DTYPES = ["u1", "u1", "i1", "i2", "i4", "i4", "u4", "u8", ">i4", ">u2"]


def draw_case(rng, each, most_values):
    """A pattern under which both last axes fill items of `each` values."""
    while True:
        if rng.random() < 0.5:
            parts = list(draw_shape(rng, 1, most_values // each, 1))
            parts[-1] *= rng.choice([1, each, each])
            parts[rng.randrange(len(parts))] *= rng.choice([1, 2, each])
        else:
            parts = [rng.choice([2, 2, 2, 4, 4, 8, 8, 32, 64, 3, 24, 160]) for _ in range(rng.randint(2, 9))]
            while math.prod(parts) > most_values:
                parts.pop(rng.randrange(len(parts)))
        pattern, lengths, shape, move = draw_pattern(rng, parts)
        if shape and not shape[-1] % each and not move(np.zeros(shape, "u1")).shape[-1] % each:
            return pattern, lengths, (*shape[:-1], shape[-1] // each), move


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    dtype = np.dtype(rng.choice(DTYPES[: -2 if device.name == "gpu" else None]))
    pattern, lengths, shape, move = draw_case(
        rng, 2 * dtype.itemsize, 2 * most_bytes // rng.choice([1, 1, 20])
    )
    x, _ = draw_view(rng, shape, dtype, aligned=device.name == "gpu", writable=False)
    expected = pack(move(unpack(x)), dtype)
    keywords = {"lengths": lengths, "bits": 4, "threads": rng.choice([None, 1, 3])}
    out = None
    try:
        if rng.random() < 0.5:
            result = cuttpy.transpose(device.put(x), pattern, order=rng.choice("CCCF"), **keywords)
            reference.assert_same(device.get(result), expected)
        else:
            out, memory = draw_view(rng, expected.shape, dtype, aligned=device.name == "gpu", writable=True)
            wanted = memory.copy()
            np.ndarray(out.shape, dtype, wanted, out.ctypes.data - memory.ctypes.data, out.strides)[...] = (
                expected
            )
            cuttpy.transpose(device.put(x), pattern, out=device.put(out), **keywords)
            reference.assert_same(device.get(device.put(memory)), wanted)
    except Exception as error:
        where = f"out {out is not None and out.strides}"
        error.add_note(f"seed {seed}: {dtype} {shape} {x.strides} by {pattern} with {lengths}, {where}")
        raise
