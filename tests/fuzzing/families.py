"""Views as people take them, each planned in full and followed by similar shapes: the same view of an
array with other lengths. On a GPU those run on the first one's box."""

import math
import random

import arrays_for_tests as reference
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import cuttpy

LENGTHS = [2, 3, 3, 4, 5, 7, 9, 11, 16, 33, 64, 100, 131, 300, 777, 1024, 5001]
SLICES = [slice(None)] * 4 + [slice(None, None, -1)] * 3 + [slice(1, None), slice(None, -1), slice(None, 300)]
SLICES += [slice(None, None, step) for step in (2, -2, 3, 8)]
MOVED = [(name, name) for name in ("uint8", "uint8", "uint8", "uint16", "uint16", "V3", "float32", "float64")]
CONVERTED = [("uint8", "float16"), ("float32", "float16")]


def draw_shape(rng, most_items):
    shape = [rng.choice(LENGTHS) for _ in range(rng.choice([1, 2, 2, 3, 3, 3, 4, 5]))]
    while math.prod(shape) > most_items:
        axis = rng.choices(range(len(shape)), shape)[0]
        shape[axis] = -(-shape[axis] // 2)
    shape[rng.randrange(len(shape))] *= max(1, most_items // 2 // math.prod(shape))
    return shape


def draw_viewer(rng, rank):
    """A function that takes one view of any array of that rank, and the view's rank."""
    slices, axis, count = tuple(rng.choices(SLICES, k=rank)), rng.randrange(rank), rng.choice([2, 3, 5])
    kind = rng.choice(["slice"] * 4 + ["broadcast", "windows"])

    def view(x):
        x = x[slices]
        if kind == "broadcast":
            return np.moveaxis(np.broadcast_to(x, (count, *x.shape)), 0, axis + 1)
        return sliding_window_view(x, min(count, x.shape[axis]), axis) if kind == "windows" else x

    return view, rank + (kind != "slice")


def check(seed, device, most_bytes, converted=CONVERTED):
    rng = random.Random(seed)
    dtype, result_dtype = map(np.dtype, rng.choice(MOVED + converted))
    shape = draw_shape(rng, min(most_bytes, 300_000) // dtype.itemsize)
    view, rank = draw_viewer(rng, len(shape))
    axes = rng.choice([range(rank), rng.sample(range(rank), rank), rng.sample(range(rank), rank)])
    src_skew, dst_skew = rng.choice([0, 0, 1, 3, 6]), rng.choice([0, 0, 0, 1, 2])
    scales = dtype != result_dtype
    options = {"alpha": 0.3, "beta": rng.choice([0, 2])} if scales else {}
    for relative in range(3):
        base = reference.random_bytes(shape, dtype, seed, src_skew * dtype.alignment)
        if scales:
            base[...] = reference.random_numbers(shape, dtype, seed)
        x = view(base)
        expected = x.transpose(axes)
        out = reference.random_bytes(
            expected.shape, result_dtype, seed + 1, dst_skew * result_dtype.alignment
        )
        if scales:
            out[...] = reference.random_numbers(out.shape, result_dtype, seed + 1)
            expected = reference.scaled(expected, out, result_dtype, **options)
        try:
            there, target = device.put(x), device.put(out)
            if relative:
                cuttpy.transpose(there, tuple(axes), out=target, dtype=result_dtype, **options)
            else:
                cuttpy.plan(there, tuple(axes), dtype=result_dtype).execute(there, out=target, **options)
            reference.assert_same(device.get(target), expected)
        except Exception as error:
            error.add_note(f"seed {seed}: {dtype} {x.shape} {x.strides} {axes} {result_dtype} {options}")
            raise
        axis = rng.choices(range(len(shape)), shape)[0]
        shape[axis] += rng.choice([rng.randint(1, 9), 32, 96]) if shape[axis] > 96 else rng.randint(0, 1)
