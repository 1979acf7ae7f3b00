"""out = alpha * op(x transposed) + beta * out, bit for bit."""

import itertools
from fractions import Fraction

import fuzz
import ml_dtypes
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, assert_same_numbers, random_bytes, random_numbers, scaled

import cuttpy

ONE_OF_EACH = [
    ("uint8", "float32"),
    ("int8", "float64"),
    ("int16", "bfloat16"),
    ("uint16", "float16"),
    ("float16", "float32"),
    ("bfloat16", "float16"),
    ("float32", "float32"),
    ("float64", "float64"),
    ("complex64", "complex128"),
    ("complex128", "complex64"),
]


def test_conversions_with_every_kind_of_factor(device, full):
    for src, dst in fuzz.CONVERSIONS if full or device.name == "cpu" else ONE_OF_EACH:
        x = random_numbers((24, 3, 40), src)
        factors = [(1, 0), (1 / 255, 0), (1, 1), (-2.5, 0.3), (0, 1)] + [(1j, 0), (2, 1 - 0.3j)] * (
            x.dtype.kind == "c"
        )
        for alpha, beta in factors:
            old, conj = random_numbers((40, 24, 3), dst, 1), x.dtype.kind == "c" and beta != 1
            expected = scaled(x.transpose(2, 0, 1), old, dst, alpha, beta, conj)
            keywords = {"alpha": alpha, "beta": beta, "conj": conj, "dtype": dst}
            out = cuttpy.transpose(device.put(x), (2, 0, 1), out=device.put(old), **keywords)
            assert_same(device.get(out), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("small_caches", [False, True])
def test_a_sum_adds_each_element_once_at_every_edge(dtype, small_caches, monkeypatch):
    if small_caches:
        tunings.shrink_the_machine(monkeypatch)
    factors = [(1, 1), (-0.3, 2), (0, 1)] + [(1j, 1), (2, 0.5 - 1j)] * (dtype[0] == "c")
    for rows, columns in itertools.product([16, 17, 23, 47, 130], repeat=2):
        x = random_numbers((rows, 3, columns), dtype)
        for axes, (alpha, beta) in itertools.product([(2, 1, 0), (1, 2, 0)], factors):
            out = random_numbers(x.transpose(axes).shape, dtype, 1)
            expected = scaled(x.transpose(axes), out, dtype, alpha, beta)
            assert_same(cuttpy.transpose(x, axes, alpha=alpha, beta=beta, out=out), expected)


@pytest.mark.parametrize("dtype", ["f4", "c8", "c16"])
def test_a_sum_keeps_infinities_zeros_and_subnormals(device, dtype):
    part = np.finfo(dtype)
    values = np.array([np.inf, -np.inf, 0.0, -0.0, part.smallest_subnormal, part.max, 1], part.dtype)
    x, out = np.random.default_rng(0).choice(values, (2, 32, 32 * (1 + (dtype[0] == "c")))).view(dtype)
    expected = scaled(x.T, out, dtype, 1, 1)
    result = device.get(cuttpy.transpose(device.put(x), beta=1, out=device.put(out)))
    assert_same_numbers(result.view(part.dtype), expected.view(part.dtype))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_half_and_every_tie_rounds_once(device, half):
    every = np.arange(0, 2**16, 17 if device.name == "gpu" else 1, dtype=np.uint16)
    with np.errstate(all="ignore"):
        values, following = (bits.view(half).astype(np.float64) for bits in (every, every + np.uint16(1)))
        ties = (values + following) / 2
        widened = device.get(cuttpy.transpose(device.put(every.view(half)), dtype="float32"))
        assert_same_numbers(widened, values.astype(np.float32))
        for wide in np.float32, np.float64:
            near = ties.astype(wide)
            x = np.stack(
                [
                    values.astype(wide),
                    near,
                    np.nextafter(near, wide(np.inf)),
                    np.nextafter(near, wide(-np.inf)),
                ]
            )
            x[0, :4] = 65519.99, 65520, np.finfo(wide).max, np.finfo(wide).smallest_subnormal
            assert_same_numbers(
                device.get(cuttpy.transpose(device.put(x), dtype=half)), scaled(x.T, None, half)
            )


def test_subnormals_survive(device):
    x = np.arange(1, 13, dtype=np.uint32).reshape(3, 4).copy().view(np.float32)
    doubled = device.get(cuttpy.transpose(device.put(x), alpha=2))
    assert_same(doubled.view(np.uint32), 2 * x.view(np.uint32).T)
    wide = cuttpy.transpose(device.put(x), dtype="float64")
    assert_same(device.get(cuttpy.transpose(wide, dtype="float32")), x)


def test_beta_zero_never_reads_out(device):
    x, out = np.ones((5, 7), np.float32), np.full((7, 5), np.nan, np.float32)
    assert_same(device.get(cuttpy.transpose(device.put(x), alpha=3, beta=0.0, out=device.put(out))), 3 * x.T)


def test_alpha_one_never_multiplies(device):
    x = np.array([[complex(np.inf, 1), complex(-0.0, -np.inf)]], np.complex64)
    assert_same(device.get(cuttpy.transpose(device.put(x), alpha=1 + 0j, conj=True)), x.T.conj())
    assert_same(device.get(cuttpy.transpose(device.put(x), alpha=2)), scaled(x.T, None, x.dtype, 2))


def test_the_factors_are_not_in_the_key_but_the_dtypes_are():
    x = np.ones((4, 5), np.float32)
    plan = cuttpy.plan(x)
    assert [plan.execute(x, alpha=alpha)[0, 0] for alpha in (2, 3.5, np.float32(4))] == [2, 3.5, 4]
    assert plan.execute(x, beta=2, out=np.ones((5, 4), np.float32))[0, 0] == 3
    assert cuttpy.plan(x, dtype="float16").execute(x, alpha=2).dtype == np.float16
    keys = [str(key) for key in cuttpy.plan_cache.keys()]  # noqa: SIM118 - it is no dict
    assert keys == [
        f"2,5,4,1,0,4.cpu{epilogue}" for epilogue in ("", " float32->float32", " float32->float16")
    ]


@pytest.mark.parametrize(
    "two", [np.float16(2), np.array(2), np.longdouble(2), np.complex64(2), ml_dtypes.bfloat16(2), Fraction(2)]
)
def test_factors_of_any_numeric_type(two):
    assert cuttpy.transpose(np.ones(1), alpha=two) == 2


def test_keywords_that_change_nothing_are_a_plain_copy():
    x = random_bytes((3, 4), np.int64)
    assert_same(cuttpy.transpose(x, alpha=1.0, beta=0.0, conj=True, dtype="int64"), x.T)


@pytest.mark.parametrize(
    ("dtype", "keywords", "error", "message"),
    [
        ("f4", {"beta": 1}, ValueError, "needs out="),
        ("f4", {"alpha": 1j}, TypeError, "must be real"),
        ("f4", {"alpha": "2"}, TypeError, "alpha must be a number"),
        ("f4", {"beta": np.ones(2)}, TypeError, "beta must be a number"),
        ("f4", {"alpha": None}, TypeError, "alpha must be a number"),
        ("f4", {"dtype": "int32"}, TypeError, "cannot convert float32 to int32"),
        ("f4", {"dtype": "bool"}, TypeError, "cannot convert float32 to bool;"),
        ("f4", {"dtype": "flaot32"}, TypeError, "is not a NumPy or torch dtype"),
        ("c8", {"dtype": "float32"}, TypeError, "cannot convert complex64 to float32"),
        ("u1", {"alpha": 2}, TypeError, "pass dtype="),
        ("u1", {"bias": 2}, TypeError, "pass dtype="),
        (">i4", {"alpha": 2, "dtype": "<i4"}, TypeError, "cannot scale .*int32 into .*int32"),
        ("M8[s]", {"dtype": "float32"}, TypeError, r"cannot scale or convert dtype datetime64"),
        ("O", {"conj": True}, TypeError, "dtype object"),
        ("f4", {"out": np.zeros((2, 2))}, ValueError, "never converts"),
    ],
)
def test_other_combinations_are_refused(dtype, keywords, error, message):
    with pytest.raises(error, match=message):
        cuttpy.transpose(np.zeros((2, 2), dtype), **keywords)


def test_a_gpu_refuses_to_scale_misaligned_items(emulated):
    with pytest.raises(ValueError, match="multiples of its item size"):
        cuttpy.transpose(emulated.put(random_bytes((4, 4), np.float32, skew=2)), alpha=2)
