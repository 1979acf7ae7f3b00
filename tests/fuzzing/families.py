"""A shape is planned in full, and then its relatives are seen for the first time."""

import math
import random

import arrays_for_tests as reference
import numpy as np
from fuzz import ITEM_SIZES

import cuttpy

EXTENTS = [2, 3, 8, 17, 32, 64, 100]


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    dtype = np.dtype(f"V{rng.choice(ITEM_SIZES)}")
    shape = [rng.choice(EXTENTS) for _ in range(rng.randint(2, 4))]
    axes, varied = rng.sample(range(len(shape)), len(shape)), rng.randrange(len(shape))
    shape[varied] = 1
    while math.prod(shape) * dtype.itemsize * 100 > most_bytes:
        shape[shape.index(max(shape))] //= 2
    longest, step = most_bytes // (math.prod(shape) * dtype.itemsize), rng.choice([1, 16, 32, 32])
    flipped = tuple(slice(None, None, rng.choice([1] * 5 + [-1])) for _ in shape)
    length = longest - rng.randrange(16)
    for member in range(4):
        shape[varied] = max(1, length - step * member * rng.randint(1, 1 + longest // step // 12))
        x = reference.random_bytes(shape, dtype, seed)[flipped]
        try:
            if not member:
                cuttpy.plan(device.put(x), axes)
            reference.assert_same(device.get(cuttpy.transpose(device.put(x), axes)), x.transpose(axes))
        except Exception as error:
            error.add_note(f"seed {seed}: member {member} of a family, {dtype} {x.shape} {x.strides} {axes}")
            raise
