"""A differential fuzzer against NumPy. The seeds go in turn to `check` here, for the single operations, and
to that of each module in tests/fuzzing/. A case is a seed, so any failure can be run again alone:

python3 dev.py fuzz --cpu 1000000 --emulated 20000
python3 dev.py fuzz --cpu 1 --start SEED
"""

import argparse
import faulthandler
import math
import random
import sys
import traceback
from importlib import import_module
from itertools import groupby, islice, product
from pathlib import Path

import arrays_for_tests as reference
import devices
import numpy as np
import pytest
import tunings

import cuttpy
from cuttpy._request.native import native

MOST_FAILURES = 10
# Quick checks get more turns than the usual 8, so that each takes a like share of the time.
TURNS = {"single": 120, "groups": 20, "epilogue": 20, "datasets": 1}
EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 100, 129, 256, 515, 2051]
ITEM_SIZES = [1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 20]
_FLOATS, _COMPLEX = ["float16", "bfloat16", "float32", "float64"], ["complex64", "complex128"]
# tests/fuzzing/epilogue.py has the others.
CONVERSIONS = [
    *product([*_FLOATS, "int8", "uint8", "int16", "uint16"], _FLOATS),
    *product(_COMPLEX, _COMPLEX),
]


def check_on_instruction_set(check, name, monkeypatch):
    """A few hundred cases of one fuzzer. Two thirds of them take the routes of large arrays."""
    tunings.use_host(monkeypatch, name)
    for seed in range(300):
        if seed == 100:
            tunings.shrink_the_machine(monkeypatch)
        check(seed, devices.Host(), 40_000)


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


def _on_host(monkeypatch, rng):
    if rng.random() < 0.25:
        tunings.use_host(monkeypatch, rng.choice(native.instruction_sets()))
    if rng.random() < 0.5:
        tunings.shrink_the_machine(monkeypatch)
    tunings.use_host(monkeypatch, core=rng.choice(list(tunings.CORES)))
    if rng.random() < 0.5:
        tunings.plan_at_first_sight(monkeypatch)
    return devices.Host()


def _emulated(monkeypatch, rng):
    if tune := rng.choice([None, tunings.always_tile, tunings.use_large_boxes, tunings.found_small_families]):
        tune(monkeypatch)
    return devices.Emulated(monkeypatch)


def failures(make_device, seeds):
    """Seeds that lie together share a tuning, under which small arrays take the routes of large ones."""
    paths = sorted(Path(__file__).with_name("fuzzing").glob("*.py"))
    checks = [check] * TURNS["single"]
    for name in (
        path.stem for path in paths if path.stem != ("datasets" if make_device is _emulated else "link")
    ):
        checks += [import_module(f"fuzzing.{name}").check] * TURNS.get(name, 8)
    random.Random(0).shuffle(checks)
    for number, together in groupby(seeds, lambda seed: seed // 100):
        with pytest.MonkeyPatch.context() as monkeypatch:
            device = make_device(monkeypatch, random.Random(number))
            for seed in together:
                most_bytes = 200_000 if device.name != "cpu" else 60_000 if seed % 1009 else 20_000_000
                cuttpy.plan_cache.clear()
                try:
                    checks[seed % len(checks)](seed, device, most_bytes)
                except Exception:
                    traceback.print_exc()
                    yield seed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", type=int, default=0, metavar="CASES")
    parser.add_argument("--emulated", type=int, default=0, metavar="CASES")
    parser.add_argument("--start", type=int, default=0, metavar="SEED")
    args = parser.parse_args()
    if args.cpu <= 0 and args.emulated <= 0:
        parser.error("give a number of cases, with --cpu or --emulated")
    faulthandler.enable()
    for name, make_device, count in ("cpu", _on_host, args.cpu), ("emulated", _emulated, args.emulated):
        if count > 0:
            seeds = _with_progress(name, range(args.start, args.start + count))
            if failed := list(islice(failures(make_device, seeds), MOST_FAILURES)):
                sys.exit(f"these {name} seeds failed: {failed}")
            print(f"{count} {name} cases agree with NumPy")


def _with_progress(name, seeds):
    for done, seed in enumerate(seeds):
        if done and done % max(1000, len(seeds) // 50) == 0:
            print(f"{done} of {len(seeds)} {name} cases run; the next seed is {seed}", flush=True)
        yield seed


if __name__ == "__main__":
    main()
