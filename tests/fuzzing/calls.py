"""Calls that differ in one thing, by every way in, made again and again. So most come from the memo, and none
may be taken for another."""

import random

import arrays_for_tests as reference
import numpy as np
from fuzz import draw_shape, draw_view

import cuttpy

WAYS = ["transpose", "transpose", "view", "plan", "rearrange", "ascontiguousarray", "asfortranarray"]
# Two of one size, and one of another.
DTYPES = [np.dtype(name) for name in ("float32", "int32", "uint8")]


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    shape = draw_shape(rng, 4, most_bytes // rng.choice([1, 8, 200]), 1)
    draws = {
        "way": lambda: rng.choice(WAYS),
        "axes": lambda: tuple(rng.sample(range(len(shape)), len(shape))),
        "dtype": lambda: rng.choice(DTYPES),
        "converts": lambda: rng.random() < 0.3,
        "alpha": lambda: rng.choice([1, 1, 2, -0.3]),
        "beta": lambda: rng.choice([0, 0, 1]),
        "order": lambda: rng.choice("CCF"),
        "x_layout": lambda: rng.getrandbits(32),
        "out_layout": lambda: rng.choice([None, rng.getrandbits(32)]),
    }
    calls = [{name: draw() for name, draw in draws.items()}]
    calls += [calls[0] | {name: draws[name]()} for name in rng.sample(sorted(draws), 2)]
    for call in calls + rng.choices(calls, k=3):
        try:
            _call(device, shape, rng.getrandbits(32), **call)
        except Exception as error:
            error.add_note(f"seed {seed}: {shape}, {call}, among {calls}")
            raise


def _array(layout, shape, dtype, seed):
    array, _ = draw_view(random.Random(layout), shape, dtype, aligned=True, writable=True)
    array[...] = reference.random_numbers(shape, dtype, seed)
    return array


def _call(device, shape, seed, way, axes, dtype, converts, alpha, beta, order, x_layout, out_layout):
    x, wanted = _array(x_layout, shape, dtype, seed), np.dtype("float32") if converts else None
    given, result_dtype, moved = device.put(x), wanted or dtype, x.transpose(axes)
    if way in ("ascontiguousarray", "asfortranarray"):
        result = device.get(getattr(cuttpy, way)(given, wanted))
        assert result.flags["F" if way == "asfortranarray" else "C"]
        return reference.assert_same(result, x.astype(result_dtype))
    if way == "rearrange":
        sides = (" ".join(f"a{axis}" for axis in side) for side in (range(len(shape)), axes))
        return reference.assert_same(device.get(cuttpy.rearrange(given, " -> ".join(sides))), moved)
    if way == "view":
        result = device.get(cuttpy.transpose(given, axes, order=order, copy=None))
        assert result.flags[order]
        return reference.assert_same(result, moved)

    out = None if out_layout is None else _array(out_layout, moved.shape, result_dtype, seed + 1)
    factors = {"alpha": alpha, "beta": 0 if out is None else beta} if result_dtype.kind == "f" else {}
    expected = reference.scaled(moved, out, result_dtype, **factors)
    target = None if out is None else device.put(out)
    planned = {"dtype": wanted, "order": order if out is None else "C", "out": target}
    if way == "plan":
        result = cuttpy.plan(given, axes, **planned).execute(given, out=target, **factors)
    else:
        result = cuttpy.transpose(given, axes, **planned, **factors)
    assert result is target or device.get(result).flags[order]
    return reference.assert_same(device.get(result), expected)
