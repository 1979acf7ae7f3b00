"""transpose_sum against the calls that give the same bits, and against NumPy's operators."""

from itertools import permutations

import numpy as np
import pytest

import cuttpy

PAIRS = [(0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (1, 0, 3, 2)]
TRIPLES = [(*p, *[3 + axis for axis in p]) for p in permutations(range(3))]
SUMS = {
    "ijab": ((24, 24, 120, 120), PAIRS),
    "abij": ((120, 120, 24, 24), PAIRS),
    "iajb": ((30, 96, 30, 96), [(0, 1, 2, 3), (2, 1, 0, 3), (0, 3, 2, 1), (2, 3, 0, 1)]),
    "ijkabc": ((6, 6, 6, 34, 34, 34), TRIPLES),
    "rank-6-cube": ((14,) * 6, TRIPLES),
    "symmetric-matrix": ((2900, 2900), [(0, 1), (1, 0)]),
    "small": ((4, 4, 8, 8), PAIRS),
}


@pytest.mark.parametrize("fresh", [False, True], ids=["out", "fresh"])
@pytest.mark.parametrize("name", SUMS)
def test_sum(race, name, fresh):
    shape, orders = SUMS[name]
    t, given = np.random.default_rng(0).random(shape), None if fresh else np.ones(shape)
    terms = [(sign, t, axes) for sign, axes in zip([1, -1, -1, 1, 1, -1], orders, strict=False)]

    def calls():
        out = given
        for k, (alpha, x, axes) in enumerate(terms):
            out = cuttpy.transpose(x, axes, alpha=alpha, beta=min(k, 1), out=out)
        return out

    def numpy():
        out = np.subtract(t, t.transpose(orders[1]), out=given)
        for alpha, x, axes in terms[2:]:
            (np.add if alpha > 0 else np.subtract)(out, x.transpose(axes), out=out)
        return out

    assert np.array_equal(cuttpy.transpose_sum(terms), calls())
    race({"beta=1 calls": calls, "numpy": numpy, "cuttpy": lambda: cuttpy.transpose_sum(terms, out=given)})


@pytest.mark.parametrize("name", SUMS)
def test_sum_with_beta(race, name):
    shape, orders = SUMS[name]
    t, ours, theirs = np.random.default_rng(0).random(shape), np.ones(shape), np.ones(shape)
    terms = [(sign, t, axes) for sign, axes in zip([1, -1, -1, 1, 1, -1], orders, strict=False)]

    def calls():
        for alpha, x, axes in terms:
            cuttpy.transpose(x, axes, alpha=alpha, beta=1, out=theirs)
        return theirs

    assert np.array_equal(cuttpy.transpose_sum(terms, out=ours, beta=1), calls())
    race({"beta=1 calls": calls, "cuttpy": lambda: cuttpy.transpose_sum(terms, out=ours, beta=1)})
