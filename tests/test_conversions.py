"""Every conversion rounds once, to the same bits on every device and instruction set."""

import re

import ml_dtypes
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, assert_same_numbers, random_bytes, random_numbers, scaled
from fuzzing.epilogue import PAIRS, SOURCES

import cuttpy
from cuttpy._request.native import native

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
# The emulator compiles each kernel for seconds, and the tiled one converts as the generic one does.
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def converted(device, x, dtype, **keywords):
    if device.name == "gpu" and ("float8" in np.dtype(dtype).name or not np.dtype(dtype).isnative):
        pytest.skip(f"CuPy has no {np.dtype(dtype)}")
    return device.get(cuttpy.transpose(device.put(x), range(x.ndim), dtype=dtype, **keywords))


def with_neighbours(values, dtype):
    values = np.asarray(values, dtype)
    values = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    return np.concatenate([values, -values])


@pytest.mark.parametrize("name", native.instruction_sets())
def test_every_pair_on_any_bits(name, monkeypatch):
    tunings.use_host(monkeypatch, name)
    for src, dst in PAIRS:
        x = random_bytes((301,), src) if src.kind != "b" else random_numbers((301,), src)
        for factors in {}, {"alpha": 0.37, "bias": 2}:
            got, expected = cuttpy.transpose(x, dtype=dst, **factors), scaled(x, None, dst, **factors)
            parts = expected.real.dtype if dst.kind == "c" else dst
            assert_same_numbers(got.view(parts), expected.view(parts))


def test_even_nans_do_not_depend_on_the_instruction_set(monkeypatch):
    halves = np.arange(2**16, dtype=np.uint16)
    floats = (halves.astype(np.uint32) * 0x10001).view("f4")
    cases = [(halves.view(half), "f4") for half in ("f2", ml_dtypes.bfloat16)]
    cases += [(floats, dtype) for dtype in ("f2", ml_dtypes.bfloat16, "u1", *FLOAT8)]
    cases += [(x[start : start + 5], dtype) for x, dtype in cases for start in (0x7C01, 0x7F81)]
    results = set()
    for name in native.instruction_sets():
        tunings.use_host(monkeypatch, name)
        results.add(b"".join(cuttpy.transpose(x, dtype=dtype).tobytes() for x, dtype in cases))
    assert len(results) == 1


@on_each_device
@pytest.mark.parametrize(("src", "dst"), [("f4", "u1"), ("f4", "i2"), ("f8", "i1"), ("f8", "u2")])
def test_integers_tie_to_even_saturate_and_take_nan_as_zero(device, src, dst):
    low, high = np.iinfo(dst).min, np.iinfo(dst).max
    x = np.array([0.5, 1.5, 2.5, np.nan, -np.nan, np.inf, -np.inf, 3e9, -3e9, high + 0.5, low - 0.5] * 8, src)
    assert converted(device, x, dst).tolist() == [0, 2, 2, 0, 0, high, low, high, low, high, low] * 8
    ties = with_neighbours([*np.arange(0.5, 300), high - 0.5, high - 1.5], src)
    assert_same(converted(device, ties, dst), np.clip(np.rint(ties), low, high).astype(dst))


@on_each_device
@pytest.mark.parametrize(("small", "wide"), [(FLOAT8[0], "f4"), (FLOAT8[1], "f8")])
def test_every_float8_and_every_tie(device, small, wide):
    every = np.arange(256, dtype=np.uint8).view(small)
    with np.errstate(invalid="ignore"):
        values = every.astype(wide)
    assert_same_numbers(converted(device, every, wide), values)
    finite = values[:128][np.isfinite(values[:128])]
    x = with_neighbours([*finite, *(finite[1:] + finite[:-1]) / 2], wide)
    assert_same(converted(device, x, small), scaled(x, None, small))
    beyond = np.array([1.1 * finite[-1], 1e30, np.inf, -np.inf, np.nan, -np.nan], wide)
    expected = np.array([*3 * [finite[-1]], -finite[-1], np.nan, np.nan]).astype(small)
    assert_same_numbers(converted(device, beyond, small), expected)


@on_each_device
@pytest.mark.parametrize(("src", "dst"), [("i4", "f4"), ("i8", "f4"), ("u8", "f4"), ("u8", "f8")])
def test_large_integers_round_once(device, src, dst):
    info, digits = np.iinfo(src), np.finfo(dst).nmant + 1
    ties = [(1 << top) + (odd << top - digits) for top in range(digits, info.bits) for odd in (1, 3)]
    numbers = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    x = np.array([n for n in [*numbers, info.min, info.max] if info.min <= n <= info.max], src)
    assert_same(converted(device, x, dst), x.astype(dst))


@on_each_device
def test_any_byte_but_zero_is_true(device):
    x = np.arange(256, dtype=np.uint8).view(bool)
    assert converted(device, x, "f2").tolist() == [0] + [1] * 255


@on_each_device
def test_real_to_complex_takes_complex_factors(device):
    x = random_numbers((40, 3), "f4")
    assert_same(converted(device, x, "c8"), x.astype("c8"))
    for factors in {"alpha": 2 - 1j}, {"alpha": [1j, 2, 3], "bias": 0.5j}:
        assert_same(converted(device, x, "c8", **factors), scaled(x, None, "c8", **factors))


@pytest.mark.parametrize("code", "hHiIqQefdgFDG")
@pytest.mark.parametrize("small_caches", [False, True])
def test_a_change_of_byte_order_keeps_every_bit(code, small_caches, monkeypatch):
    if small_caches:
        tunings.shrink_the_machine(monkeypatch)
    for src in np.dtype(code), np.dtype(code).newbyteorder():
        for shape in (1, 3), (131, 67):
            x, dst = random_bytes(shape, src), src.newbyteorder()
            parts = x.view(np.uint8).reshape(*shape, 1 + (src.kind == "c"), -1)
            expected = parts[..., ::-1].transpose(1, 0, 2, 3).tobytes()
            result = cuttpy.transpose(x, dtype=dst)
            assert (result.dtype, result.tobytes()) == (dst, expected)


@pytest.mark.parametrize("device", ["cpu", "emulated"], indirect=True)
def test_either_byte_order_scales_and_accumulates(device):
    x = random_bytes((9, 20), ">i8")
    assert_same(converted(device, x, "<i8"), x.astype("<i8"))
    for src, dst in (">f4", "<f4"), (">i2", ">f8"):
        x, old = random_numbers((9, 20), src), random_numbers((9, 20), dst, 1)
        expected = scaled(x, old, dst, 0.5, 2, bias=7)
        assert_same(converted(device, x, dst, alpha=0.5, bias=7, beta=2, out=device.put(old)), expected)


def test_a_gpu_has_no_long_double():
    if np.dtype("g").itemsize == 8:
        pytest.skip("a long double is a double here")
    with pytest.raises(TypeError, match="no long double"):
        cuttpy.plan(cuttpy.ArraySpec((4, 4), ">g", device="sm_90"), dtype="<g")


@pytest.mark.parametrize("alpha", [1, 2, 2j])
def test_a_refusal_recommends_only_what_works(alpha):
    recommended = 0
    for src in SOURCES:
        x = np.ones(2, src)
        for dst in None, "f4", "i4", "u8", "?", "U3":
            try:
                cuttpy.transpose(x, alpha=alpha, dtype=dst)
            except TypeError as error:
                for name in re.search("pass dtype= as one of (.*)", str(error))[1].split(", "):
                    assert cuttpy.transpose(x, alpha=alpha, dtype=name)[0] == alpha
                    recommended += 1
    assert recommended > len(SOURCES)
