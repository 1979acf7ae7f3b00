"""The four operations give NumPy's bytes, on every back end."""

import itertools
import math

import arrays_for_tests as reference
import fuzz
import ml_dtypes
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes
from fuzzing import calls
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import cuttpy


def check(device, x, axes):
    result = device.get(cuttpy.transpose(device.put(x), axes))
    assert result.flags.c_contiguous
    assert_same(result, x.transpose(axes))


def examples(device):
    return settings(max_examples=15 if device.name == "gpu" else 100)


def test_cutts_5912_permutations(device, full):
    cases = [(rank, axes) for rank in range(2, 8) for axes in itertools.permutations(range(rank))]
    assert len(cases) == 5912
    if not full:
        cases = cases[:: {"cpu": 1, "emulated": 11, "gpu": 300}[device.name]]
    arrays = {}
    for rank in range(2, 8):
        growth = 14 if (device.name == "cpu" and full) or rank < 5 else 6 if device.name == "cpu" else 3
        x = random_bytes([2 + growth * r // rank for r in reversed(range(rank))], np.float32)
        arrays[rank] = x, device.put(x)
    for rank, axes in cases:
        x, there = arrays[rank]
        assert_same(device.get(cuttpy.transpose(there, axes)), x.transpose(axes))


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((256, 272), (1, 0)),
        ((263, 257), (1, 0)),
        ((271, 260), (1, 0)),
        ((96, 250, 3), (2, 0, 1)),
        ((3, 96, 250), (1, 2, 0)),
        ((3, 151, 149), (1, 2, 0)),
        ((150, 160, 3), (1, 0, 2)),
        ((21, 25, 131), (1, 0, 2)),
        ((601, 9, 13), (0, 2, 1)),
        ((2,) * 16, (9, 3, 15, 0, 7, 12, 1, 14, 5, 10, 2, 8, 13, 4, 11, 6)),
    ],
)
def test_every_family_of_kernel(device, shape, axes, size):
    check(device, random_bytes(shape, f"V{size}"), axes)


@pytest.mark.parametrize("channels", range(2, 10))
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_channels(channels, dtype):
    for pixels in 5, 16, 21, 33, 1001:
        for shape in (pixels, channels), (channels, pixels):
            x = random_bytes(shape, dtype)
            assert_same(cuttpy.transpose(x), x.T)


@pytest.mark.parametrize("size", [4, 8, 16])
def test_result_rows_a_power_of_two_apart(size):
    for rows, columns in itertools.product([16, 17, 23, 47, 128], [16, 19, 33, 130]):
        x, memory = random_bytes((rows, columns), f"V{size}"), random_bytes((columns, 128), f"V{size}", 1)
        expected = memory.copy()
        expected[:, :rows] = x.T
        cuttpy.transpose(x, out=memory[:, :rows])
        assert_same(memory, expected)
        assert "strips" in cuttpy.plan(x, out=memory[:, :rows]).explain()


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
def test_batches_of_tiny_matrices(size):
    for count, rows, columns in itertools.product([17, 5003], range(2, 7), range(2, 7)):
        x = random_bytes((count, rows, columns), f"V{size}")
        assert_same(cuttpy.transpose(x, (0, 2, 1)), x.mT)


def test_random_problems(device, full, monkeypatch):
    count = {"cpu": 3000, "emulated": 150, "gpu": 40}[device.name] * (5 if full else 1)
    conversions = fuzz.CONVERSIONS if device.name == "cpu" else [("uint8", "float32"), ("float64", "float64")]
    for seed in range(count):
        if seed == count // 2:
            cuttpy.plan_cache.clear()
            tunings.shrink_the_machine(monkeypatch)
            tunings.use_large_boxes(monkeypatch)
        fuzz.check(seed, device, 100_000, conversions)


def test_no_call_is_taken_for_a_similar_one(device, full):
    for seed in range({"cpu": 300, "emulated": 6, "gpu": 10}[device.name] * (5 if full else 1)):
        calls.check(seed, device, 20_000)


shapes = st.lists(st.integers(0, 9), max_size=5).map(tuple)


def test_the_gradient_undoes_a_transpose_and_is_its_adjoint(device):
    @examples(device)
    @given(shapes, st.data())
    def holds(shape, data):
        axes = data.draw(st.permutations(range(len(shape))))
        x = random_bytes(shape, np.int16).astype(np.int64)
        y = cuttpy.transpose(device.put(x), axes)
        assert_same(device.get(y), x.transpose(axes))
        assert_same(device.get(cuttpy.transpose_grad(y, axes)), x)
        g = random_bytes(y.shape, np.int16, 1).astype(np.int64)
        assert np.vdot(device.get(y), g) == np.vdot(x, device.get(cuttpy.transpose_grad(device.put(g), axes)))

    holds()


def test_the_diagonals_gradient_is_its_adjoint(device):
    @examples(device)
    @given(shapes.filter(lambda shape: len(shape) > 1), st.integers(-10, 10), st.data())
    def holds(shape, offset, data):
        where = offset, *data.draw(st.permutations(range(len(shape))))[:2]
        x = random_bytes(shape, np.int16).astype(np.int64)
        y = device.get(cuttpy.diagonal(device.put(x), *where))
        assert_same(y, x.diagonal(*where))
        g = random_bytes(y.shape, np.int16, 1).astype(np.int64)
        assert np.vdot(y, g) == np.vdot(x, device.get(cuttpy.diagonal_grad(device.put(g), shape, *where)))

    holds()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 5, 1), (1, 2, 3, 0)),
        ((2, 2, 1, 1), (0, 2, 3, 1)),
        ((1, 1), (1, 0)),
        ((), ()),
        ((3, 0, 2), (2, 0, 1)),
    ],
)
def test_dimensions_of_size_one_and_zero(device, shape, axes):
    check(device, random_bytes(shape, np.float32), axes)


@pytest.mark.parametrize("strides", [(4, 4, 4), (0, 12, -400), (2**40, 8, 16)])
def test_strides_of_size_one_dimensions_are_ignored(device, strides):
    x = as_strided(random_bytes((8,), np.float32), (1, 1, 1, 2, 2, 2), (*strides, 16, 8, 4))
    check(device, x, (5, 0, 3, 1, 4, 2))
    assert cuttpy.plan(device.put(x), (5, 0, 3, 1, 4, 2)).key.src_strides is None


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        lambda x: x[:, ::-1],
        lambda x: x[::-1, :, ::-1],
        lambda x: x[::2, 1:, ::3],
        lambda x: x[..., :3],
        lambda x: np.broadcast_to(x[:, :1], x.shape),
        lambda x: np.broadcast_to(x[0, 0, :1], x.shape),
        lambda x: sliding_window_view(x[0], 5, axis=1),
        np.asfortranarray,
    ],
)
def test_views_are_read_in_place(device, view):
    x = view(random_bytes((12, 35, 44), np.float32))
    for axes in (2, 0, 1), (1, 0, 2), (0, 1, 2):
        check(device, x, axes)


def test_a_field_of_a_packed_record(device):
    check(device, random_bytes((70, 90), [("flag", "u1"), ("value", "f8")])["value"], (1, 0))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_one_plan_runs_at_every_alignment(device, dtype):
    shape, size = (50, 50, 50) if dtype == "f8" else (64, 32, 48), np.dtype(dtype).itemsize
    plan = cuttpy.plan(device.put(random_bytes(shape, dtype)), (2, 1, 0))
    for src_skew, dst_skew in (0, 0), (size, 0), (0, size):
        x, out = (
            random_bytes(shape, dtype, 0, src_skew),
            device.put(random_bytes(shape[::-1], dtype, 1, dst_skew)),
        )
        assert_same(device.get(plan.execute(device.put(x), out=out)), x.T)
    assert cuttpy.plan_cache.info().misses == 1


@pytest.mark.parametrize(
    "dtype",
    [
        *"? i1 u2 i4 u8 f2 f4 f8 c8 c16 >f4 >i2 S3 V20 U5 M8[ns] m8[s] g G V0 S0".split(),  # noqa: SIM905
        np.dtype([("a", "u1"), ("b", "f8")], align=True),
        np.dtype([("a", "u1"), ("b", "f4", (2,))]),
        np.dtype([]),
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.int4,
    ],
    ids=str,
)
def test_every_dtype_keeps_its_bytes(device, dtype):
    x = random_bytes((5, 6, 7), dtype)
    check(device, x, (2, 0, 1))
    part = cuttpy.diagonal(device.put(x), 1, 2, 0)
    assert_same(device.get(part), x.diagonal(1, 2, 0))
    whole = device.get(cuttpy.diagonal_grad(part, x.shape, 1, 2, 0))
    assert_same(whole, reference.diagonal_grad(x.diagonal(1, 2, 0), x.shape, 1, 2, 0) if x.itemsize else x)


def test_subnormals_signalling_nans_and_negative_zero_are_unchanged(device):
    bits = np.resize(np.uint32([1, 0x807FFFFF, 0x7F800001, 0xFFA00000, 0x80000000]), (131, 129))
    check(device, bits.view(np.float32), (1, 0))


def test_high_rank(device):
    rng = np.random.default_rng(0)
    rank = 17 if device.name == "gpu" else 20
    check(device, random_bytes((2,) * rank, np.uint8), rng.permutation(rank))
    if device.name != "gpu":  # CuPy's arrays have a lower limit
        check(device, random_bytes((1, 1, 1, 1, 1, 1, 1, 3) * 8, np.int16), rng.permutation(64))


@pytest.mark.large
@pytest.mark.parametrize(("shape", "axes"), [((2097121, 2), (1, 0)), ((65536, 2, 3), (1, 0, 2))])
def test_no_limit_of_65535(device, shape, axes):
    check(device, random_bytes(shape, np.float16), axes)


@pytest.mark.parametrize("offset", [0, 1, -1, 4, 5, 6, -3, -4, 2**40, -(2**40), -(2**31)])
@pytest.mark.parametrize("axes", [(0, 1), (-1, -3), (2, 1)])
def test_diagonals(device, offset, axes):
    x = random_bytes((3, 10, 6), np.float32)[:, ::-2]
    where = max(-99, min(99, offset)), *axes  # NumPy wraps the largest offsets
    part = cuttpy.diagonal(device.put(x), offset, *axes)
    assert_same(device.get(part), x.diagonal(*where))
    expected = reference.diagonal_grad(x.diagonal(*where), x.shape, *where)
    assert_same(device.get(cuttpy.diagonal_grad(part, x.shape, offset, *axes)), expected)
    for out in random_bytes(x.shape, np.float32, 1), random_bytes((6, 5, 6), np.float32, 1)[::2]:
        assert_same(
            device.get(cuttpy.diagonal_grad(part, x.shape, offset, *axes, out=device.put(out))), expected
        )


def test_bad_diagonals_are_refused(device):
    x = device.put(np.zeros((3, 4)))
    with pytest.raises(ValueError, match="same axis"):
        cuttpy.diagonal(x, 0, 1, -1)
    with pytest.raises(np.exceptions.AxisError, match="axis2"):
        cuttpy.diagonal(x, 0, 0, 2)
    with pytest.raises(TypeError, match="offset must be an integer"):
        cuttpy.diagonal(x, 1.0)
    with pytest.raises(ValueError, match="at least 2 dimensions"):
        cuttpy.diagonal(device.put(np.zeros(3)))
    with pytest.raises(ValueError, match=r"grad has shape \(3, 4\).* has \(3,\)"):
        cuttpy.diagonal_grad(x, (3, 4))
    with pytest.raises(ValueError, match="negative"):
        cuttpy.diagonal_grad(x, (3, -4))


def test_a_view_is_given_only_when_asked_for_and_possible(device):
    x = np.arange(6.0).reshape(2, 1, 3).copy()
    there = device.put(x)

    def shares(axes, copy):
        result = cuttpy.transpose(there, axes, copy=copy)
        assert_same(device.get(result), x.transpose(axes))
        library = cuttpy._arrays.registry.library_of(there)
        return library.describe(result)[0] == library.describe(there)[0]

    assert [shares((1, 0, 2), copy) for copy in (True, None, False)] == [False, True, True]
    assert not shares((2, 1, 0), None)
    with pytest.raises(ValueError, match="moves the data"):
        shares((2, 1, 0), False)
    with pytest.raises(ValueError, match="values change"):
        cuttpy.transpose(there, (1, 0, 2), copy=False, alpha=2)


def test_ascontiguousarray_is_the_transpose_that_a_view_stands_for(device):
    x = random_bytes((40, 30, 20), np.float32)
    there, view = device.put(x), device.put(x.transpose(2, 0, 1))
    assert cuttpy.ascontiguousarray(there) is there
    result = device.get(cuttpy.ascontiguousarray(view))
    assert result.flags.c_contiguous
    assert_same(result, x.transpose(2, 0, 1))
    plans = cuttpy.plan(there, (2, 0, 1)), cuttpy.plan(view, (0, 1, 2))
    assert plans[0]._executable.describe() == plans[1]._executable.describe()


class TestOut:
    def refused(self, device, memory, x, out, message):
        there = device.put(memory)
        before = device.get(there).copy()
        for _cold_then_warm in range(2):
            with pytest.raises(ValueError, match=message):
                cuttpy.transpose(device.put(x), out=device.put(out))
        assert_same(device.get(there), before)

    def test_overlap_with_the_input(self, device):
        memory = np.arange(200.0)
        x = memory[:64].reshape(8, 8)
        for out in x, x.T, memory[63:127].reshape(8, 8), memory[126:62:-1].reshape(8, 8):
            self.refused(device, memory, x, out, "overlaps the input")

    @pytest.mark.parametrize("strides", [(0, 8), (8, 8), (24, 16), (64, 4)])
    def test_overlap_with_itself(self, device, strides):
        memory = np.arange(200.0)
        self.refused(device, memory, np.ones((8, 8)), as_strided(memory, (8, 8), strides), "overlaps itself")

    def test_interleaved_but_disjoint_views_work(self, device):
        memory = np.arange(128.0).reshape(8, 8, 2).copy()
        expected = np.stack([memory[..., 0], memory[..., 0].T], -1)
        cuttpy.transpose(device.put(memory[..., 0]), out=device.put(memory[..., 1]))
        assert_same(device.get(device.put(memory)), expected)
        x, woven = np.arange(6.0).reshape(2, 3), as_strided(np.zeros(20), (3, 2), (16, 24))
        assert_same(device.get(cuttpy.transpose(device.put(x), out=device.put(woven))), x.T)

    def test_an_undecided_overlap_is_refused(self):
        strides = [int(stride) for stride in np.random.default_rng(0).integers(2**40, 2**41, 36)]
        out = cuttpy.ArraySpec((2,) * 36, "u1", strides=strides)
        with pytest.raises(ValueError, match="cannot tell"):
            cuttpy.plan(cuttpy.ArraySpec((2,) * 36, "u1"), out=out)

    def test_wrong_shape_or_dtype(self, device):
        x = np.ones((2, 3), np.float32)
        for out, message in (
            (np.zeros((2, 3), np.float32), "shape"),
            (np.zeros((3, 2), np.int32), "dtype int32"),
        ):
            self.refused(device, out, x, out, f"out has {message}")

    def test_wrong_device(self, emulated):
        with pytest.raises(ValueError, match="out is on cpu, but the input is on sm_90"):
            cuttpy.diagonal(emulated.put(np.ones((2, 2))), out=np.zeros(2))

    def test_read_only(self):
        out = np.zeros((2, 2))
        out.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            cuttpy.transpose(np.ones((2, 2)), out=out)
        assert not out.any()

    @pytest.mark.parametrize("out", [[0.0], (0.0,), np.float64(0)])
    def test_something_that_would_be_copied(self, out):
        with pytest.raises(TypeError, match="out must be an array"):
            cuttpy.transpose(np.ones(np.shape(out)), out=out)


def test_bad_keywords_are_refused():
    x = np.ones((2, 2))
    for error, message, keywords in [
        (ValueError, "on the host", {"stream": 0}),
        (ValueError, "threads=0", {"threads": 0}),
        (TypeError, "threads must be an integer", {"threads": 1.5}),
        (TypeError, "copy must be", {"copy": "no"}),
        (ValueError, "cannot be written to out", {"copy": False, "out": x.copy()}),
    ]:
        with pytest.raises(error, match=message):
            cuttpy.transpose(x, **keywords)


def test_a_failed_allocation_is_numpys_error_and_leaves_the_cache_usable():
    huge = np.broadcast_to(np.zeros(1), (2**25, 2**25))
    assert math.prod(huge.shape) * 8 == 2**53
    for call in cuttpy.transpose, cuttpy.ascontiguousarray, cuttpy.plan(huge).execute:
        with pytest.raises(MemoryError):
            call(huge)
    assert cuttpy.transpose([[1, 2]]).tolist() == [[1], [2]]
