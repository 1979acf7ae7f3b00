"""The route of whole lines: any rank, alignment, item size, band height and epilogue."""

import math
import random

import numpy as np
import pytest
import tunings
from guards import fenced

import cuttpy
from cuttpy._backends.cpu import programs
from cuttpy._planner.cpu.recipes import candidates, recipe_named
from cuttpy._request.native import native

EPILOGUES = [
    ("f4", {"alpha": 0.5}),
    ("f8", {"beta": 1}),
    ("f4", {"alpha": 3, "beta": 2}),
    ("c8", {"alpha": 2j}),
    ("u1", {"alpha": 0.25, "dtype": "f4"}),
    ("f4", {"dtype": "u1"}),
    ("f4", {"dtype": "f2"}),
    ("i8", {"dtype": "f4"}),
    ("f8", {"dtype": "f4"}),
    (">f4", {"dtype": "f4"}),
    ("i2", {"alpha": "by channel", "dtype": "f4"}),
]


def draw_side(rng, item_bytes):
    """The lengths of the axes that make up one side of a matrix."""
    tile = max(1, 64 // item_bytes)
    length = rng.choice([tile * rng.choice([2, 3, 4, 9]), rng.randint(2 * tile, 4 * tile + 150)])
    first = rng.choice([0, 0, 2, 3, 5, 8, 16])
    return [first, max(2, -(-length // first))] if first else [length]


def draw_matrices(rng, dtype):
    """A view of some matrices, with their rows and columns exchanged."""
    kept = [rng.choice([2, 3, 4, 20])] * (rng.random() < 0.15)
    rows, columns = (draw_side(rng, dtype.itemsize * math.prod(kept)) for _ in range(2))
    shape = [*[rng.randint(2, 3)] * rng.randint(0, 1), *rows, *columns]
    memory = np.random.default_rng(0).integers(0, 200, math.prod(shape + kept) * dtype.itemsize, np.uint8)
    x = memory.view(dtype) if dtype.kind == "V" else memory[:: dtype.itemsize].astype(dtype)
    x = x.reshape(shape + kept)[tuple(slice(None, None, rng.choice([1] * 9 + [-1])) for _ in shape)]
    axes = list(range(len(shape)))
    last = rng.sample(axes[-len(rows) - len(columns) : -len(columns)], len(rows))
    first = [axis for axis in axes if axis not in last]
    return x.transpose(*rng.sample(first, len(first)), *last, *[len(shape)] * len(kept))


def check(rng):
    plain = f"V{rng.choice([1, 1, 2, 2, 4, 4, 8, 8, 16, 3, 12, 32, 64, 92])}", {}
    dtype, keywords = rng.choice(EPILOGUES) if rng.random() < 0.3 else plain
    view = draw_matrices(rng, np.dtype(dtype))
    expected = view.astype(keywords.get("dtype", dtype))
    if keywords.get("alpha") == "by channel":
        keywords = keywords | {"alpha": np.arange(view.shape[-1], dtype="f4")}
    if "alpha" in keywords:
        expected = expected * keywords["alpha"]
    if "beta" in keywords:
        expected = expected + keywords["beta"] * 7

    # The result's rows may have gaps, and it may start anywhere in a cache line.
    padded = (*view.shape[:-1], view.shape[-1] + rng.choice([0, 0, 0, 1, 16]))
    skipped, nbytes = rng.choice([0, 0, 16, 32, 48, rng.randrange(64)]), math.prod(padded) * expected.itemsize
    memory, wanted = (
        fenced(np.zeros(skipped + nbytes, np.uint8), rng.random() < 0.3),
        np.zeros(skipped + nbytes, np.uint8),
    )
    out, wanted_out = (
        np.ndarray(padded, expected.dtype, m, skipped)[..., : view.shape[-1]] for m in (memory, wanted)
    )
    wanted_out[...] = expected
    if "beta" in keywords:
        out[...] = 7
    cuttpy.plan_cache.clear()
    source = fenced(view, rng.random() < 0.5)
    cuttpy.transpose(source, range(view.ndim), out=out, threads=rng.randint(1, 3), **keywords)
    assert np.array_equal(memory, wanted), (view.dtype, view.shape, view.strides, keywords, padded, skipped)


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_random_matrices_between_guard_pages(instruction_set, monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    tunings.use_host(monkeypatch, instruction_set, hot_bytes=0, family_waste=-1, l3_bytes=0, l2_bytes=1024)
    rng, taken = random.Random(0), []

    def lines_first(problem, machine):
        listed = list(candidates(problem, machine))
        lines = [
            each._replace(band_rows=each.band_rows * rng.choice([1, 1, 3]))
            for each in listed
            if each.route == "lines"
        ]
        lines = [each for each in lines if each.lay_out(problem, machine)]
        assert all(recipe_named(each.name, problem, machine) == each for each in lines)
        taken.extend(lines[:1])
        return rng.sample(lines, len(lines)) + listed

    monkeypatch.setattr(programs, "candidates", lines_first)
    for _ in range(400):
        check(rng)
    assert len(taken) > 220
