import random

import numpy as np
import pytest
from numpy.exceptions import AxisError

import cuttpy
from cuttpy._request.axes import permutation

X = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "axes",
    [(2, 0, 1), [-1, 0, -2], np.array([2, 0, 1], np.uint8), (np.int64(2), np.array(0), 1), "HWC->CHW"],
    ids=repr,
)
def test_spellings(device, axes):
    result = cuttpy.transpose(device.put(X), axes)
    assert np.array_equal(device.get(result), X.transpose(2, 0, 1))
    assert np.array_equal(device.get(cuttpy.transpose_grad(result, axes)), X)


@pytest.mark.parametrize("axes", [None, (), [], range(2, -1, -1)])
def test_reversal(axes):
    assert np.array_equal(cuttpy.transpose(X, axes), X.T)


def test_a_list_changed_after_the_call():
    axes = [2, 0, 1]
    plan, _ = cuttpy.plan(X, axes), cuttpy.transpose(X, axes)
    axes[:] = 1, 0, 2
    assert (plan.execute(X).shape, cuttpy.transpose(X, axes).shape) == ((4, 2, 3), (3, 2, 4))


@pytest.mark.parametrize(
    ("axes", "error", "message"),
    [
        ((0, 0, 1), ValueError, r"axes=\(0, 0, 1\) repeats axis 0"),
        ((2, -1, 1), ValueError, "repeats axis 2"),
        ((0, 1, 2, 3), ValueError, "has 4 entries"),
        ((0, 1), ValueError, "has 2 entries"),
        ((0, 1, 3), AxisError, "axis 3 is out of bounds"),
        ((0, 1, 2**32 + 2), AxisError, "out of bounds"),
        ((2, 0, 1.0), TypeError, "must be an integer, not 1.0"),
        ((2, False, True), TypeError, "not False"),
        ((2, 0, np.True_), TypeError, "must be an integer"),
        (np.array([2.0, 0, 1]), TypeError, "must be an integer"),
        ({2, 0, 1}, TypeError, "not set"),
        ([[2, 0, 1]], TypeError, "must be an integer"),
        (range(10**12), ValueError, "at most 64"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_axes_are_refused_cold_and_warm(device, axes, error, message):
    x, out = device.put(X), device.put(np.zeros((4, 2, 3), X.dtype))
    for _cold_then_warm in range(2):
        for call in cuttpy.transpose, cuttpy.transpose_grad, cuttpy.plan:
            with pytest.raises(error, match=message):
                call(x, axes, out=out)
        cuttpy.transpose(x, (2, 0, 1))
    assert not device.get(out).any()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("NHWC->NCHW", (0, 3, 1, 2)),
        (" N H W C -> NCHW ", (0, 3, 1, 2)),
        ("batch head seq dim -> batch seq head dim", (0, 2, 1, 3)),
        ("row, column -> column, row", (1, 0)),
        ("...ij->...ji", (0, 1, 3, 2)),
        ("b ... c -> b c ...", (0, 4, 1, 2, 3)),
        ("... channel -> channel ...", (2, 0, 1)),
        ("...HWC->...CHW", (2, 0, 1)),
        ("a \N{HORIZONTAL ELLIPSIS} \N{RIGHTWARDS ARROW} \N{HORIZONTAL ELLIPSIS} a", (1, 0)),
        ("NC...->...NC", (2, 3, 0, 1)),
        ("... HWC -> ... CHW", (0, 3, 1, 2)),
        ("time -> time", (0,)),
        ("ab->ab", (0, 1)),
        ("->", ()),
    ],
)
def test_patterns(pattern, expected):
    assert permutation(pattern, len(expected)) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("HWC", "needs one '->'"),
        ("HWC->CHH", "'W' on the left, but it is missing"),
        ("h h c -> c h", "repeats 'h' on the left"),
        ("batch seq dim -> batch dim sq", "'seq' on the left, but it is missing"),
        ("HWC->NCHW", "'N' on the right"),
        ("NHWC->NCHW", "names 4 axes, but the array has 3"),
        ("a ... -> a", "'...' on the left"),
        ("... a ... -> a ...", "repeats '...'"),
        ("(h w) c -> c h w", "only permutations"),
        ("a" * 5000, "limit is 4096"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_patterns_name_the_cause(pattern, message):
    with pytest.raises(ValueError, match=message):
        permutation(pattern, 3)


def test_any_text_is_a_permutation_or_a_clear_error(full):
    rng, accepted = random.Random(0), 0
    pieces = ["a", "b", "c", "ab", " ", " ", "...", ".", ",", "-", "(", "1", "_", "é", "\n", "\0"]
    for _ in range(500_000 if full else 20_000):
        left = rng.choices(pieces[: rng.choice([7, 16])], k=rng.randrange(6))
        right = rng.sample(left, len(left)) + rng.choices(pieces, k=rng.choice([0, 0, 1]))
        pattern, rank = "".join([*left, "->", *right]), rng.randrange(5)
        try:
            assert sorted(permutation(pattern, rank)) == list(range(rank))
            accepted += 1
        except ValueError as error:
            assert repr(pattern) in str(error)
    assert accepted > 1000
