"""A differential fuzzer against NumPy. The seeds go in turn to `check` here, for the single operations, and
to that of each module in tests/fuzzing/. A case is a seed, so any failure can be run again alone:

python3 dev.py fuzz --cpu 1000000 --emulated 20000
python3 dev.py fuzz --cpu 1 --start SEED
"""

import argparse
import math
import random
from importlib import import_module
from itertools import product
from pathlib import Path

import arrays_for_tests as reference
import devices
import numpy as np
import pytest
import tunings

import cuttpy

EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 100, 129, 256, 515, 2051]
ITEM_SIZES = [1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 20]
_FLOATS, _COMPLEX = ["float16", "bfloat16", "float32", "float64"], ["complex64", "complex128"]
# tests/fuzzing/epilogue.py has the others.
CONVERSIONS = [
    *product([*_FLOATS, "int8", "uint8", "int16", "uint16"], _FLOATS),
    *product(_COMPLEX, _COMPLEX),
]


def draw_shape(rng, itemsize, most_bytes, least_rank=0):
    shape = [
        rng.choice(EXTENTS)
        for _ in range(max(least_rank, rng.choice([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 9])))
    ]
    while math.prod(shape) * itemsize > most_bytes:
        axis = rng.randrange(len(shape))
        shape[axis] = -(-shape[axis] // 2)
    if shape and rng.random() < 0.01:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


def draw_view(rng, shape, dtype, *, aligned, writable):
    """A view, and the bytes around it."""
    size, strides = dtype.itemsize, [0] * len(shape)
    unit = size if aligned or rng.random() < 0.8 else 1
    tidy, order, span = rng.random() < 0.5, list(reversed(range(len(shape)))), size
    if not tidy and rng.random() < 0.4:
        rng.shuffle(order)
    for axis in order:
        strides[axis] = span
        if not tidy and rng.random() < 0.3:
            choices = [span + unit, span + 3 * unit, 2 * span, -span] + [0, unit] * (not writable)
            strides[axis] = rng.choice(choices)
        span += abs(strides[axis]) * max(0, shape[axis] - 1)
    margin = 64 + rng.choice([0, 0, 0, 1, 2, 3, 4, 8]) * unit
    memory = reference.random_bytes((margin + span + 64,), np.uint8, rng.getrandbits(32))
    first = margin - sum(min(0, stride * max(0, n - 1)) for n, stride in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, memory, first, strides), memory


def check(seed, device, most_bytes, conversions=CONVERSIONS):
    rng = random.Random(seed)
    kind = rng.choice(["transpose"] * 6 + ["transpose_grad", "scaled", "diagonal", "diagonal_grad"])
    aligned = device.name == "gpu" or (kind == "scaled" and device.name != "cpu")
    dtype = result_dtype = np.dtype(f"V{rng.choice(ITEM_SIZES)}")
    if kind == "scaled":
        dtype, result_dtype = map(np.dtype, rng.choice(conversions))
    shape = draw_shape(
        rng, dtype.itemsize, most_bytes // rng.choice([1, 1, 4, 50]), 2 * kind.startswith("diag")
    )
    axes, keywords = (
        tuple(rng.sample(range(len(shape)), len(shape))),
        {"threads": rng.choice([None, None, 1, 3])},
    )
    arguments = [axes]
    if kind.startswith("diagonal"):
        arguments = [rng.choice([0, 0, 1, -1, 2, -5, 40]), axes[0] - len(shape) * rng.randrange(2), axes[1]]
    if kind == "diagonal_grad":
        shape, arguments = np.broadcast_to(0, shape).diagonal(*arguments).shape, [shape, *arguments]
    x, _ = draw_view(rng, shape, dtype, aligned=aligned, writable=kind == "scaled")

    if kind == "diagonal":
        expected = x.diagonal(*arguments)
    elif kind == "diagonal_grad":
        expected = reference.diagonal_grad(x, *arguments)
    else:
        expected = x.transpose(np.argsort(axes) if kind == "transpose_grad" else axes)
    out = memory = None
    if rng.random() < 0.6:
        out, memory = draw_view(rng, expected.shape, result_dtype, aligned=aligned, writable=True)
    if kind == "scaled":
        x[...] = reference.random_numbers(shape, dtype, seed)
        factors = [1, -0.3, 2] + [0.5 - 1.5j] * (dtype.kind == "c")
        options = {"alpha": rng.choice(factors), "conj": rng.random() < 0.5}
        if out is not None:
            out[...] = reference.random_numbers(out.shape, result_dtype, seed + 1)
            options["beta"] = rng.choice([0, *factors])
        expected = reference.scaled(expected, out, result_dtype, **options)
        keywords |= options | {"dtype": result_dtype}

    try:
        operation = getattr(cuttpy, "transpose" if kind == "scaled" else kind)
        if out is None:
            result = device.get(operation(device.put(x), *arguments, **keywords))
            assert result.flags.c_contiguous
            reference.assert_same(result, expected)
        else:
            wanted, target = memory.copy(), device.put(out)
            np.ndarray(out.shape, out.dtype, wanted, out.ctypes.data - memory.ctypes.data, out.strides)[
                ...
            ] = expected
            assert operation(device.put(x), *arguments, out=target, **keywords) is target
            reference.assert_same(device.get(device.put(memory)), wanted)
    except Exception as error:
        error.add_note(f"seed {seed}: {kind} {dtype} {x.shape} {x.strides} {arguments} {keywords}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", type=int, default=0, metavar="CASES")
    parser.add_argument("--emulated", type=int, default=0, metavar="CASES")
    parser.add_argument("--start", type=int, default=0, metavar="SEED")
    args = parser.parse_args()
    paths = sorted(Path(__file__).with_name("fuzzing").glob("*.py"))
    others = [import_module(f"fuzzing.{path.stem}").check for path in paths]
    checks = others + [check] * len(others)
    for name, count in ("cpu", args.cpu), ("emulated", args.emulated):
        for first in range(args.start, args.start + count, 100):
            for tuning in range(4):
                seeds = [seed for seed in range(first, first + 100) if seed // len(checks) % 4 == tuning]
                with pytest.MonkeyPatch.context() as monkeypatch:
                    device = _tuned(name, tuning, monkeypatch)
                    for seed in seeds:
                        most_bytes = 300_000 if name != "cpu" else 60_000 if seed % 1009 else 20_000_000
                        if seed < args.start + count:
                            cuttpy.plan_cache.clear()
                            checks[seed % len(checks)](seed, device, most_bytes)
        print(f"{count} {name} cases agree with NumPy")


def _tuned(name, tuning, monkeypatch):
    """Small arrays take first-sight recipes and full plans, and the routes of large ones."""
    if name == "cpu":
        if tuning % 2:
            tunings.shrink_the_machine(monkeypatch)
        if tuning > 1:
            tunings.plan_at_first_sight(monkeypatch)
        return devices.Host()
    if tuning:
        (tunings.use_large_boxes if tuning % 2 else tunings.always_tile)(monkeypatch)
    return devices.Emulated(monkeypatch)


if __name__ == "__main__":
    main()
