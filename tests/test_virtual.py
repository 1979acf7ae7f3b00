"""Virtual arrays, on memory that our kernels reach. tests/fuzzing/virtual.py nests them at random."""

import pickle
import tracemalloc

import arrays_for_tests as reference
import devices
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes, random_numbers
from emulator import driver
from fuzzing import pieces
from fuzzing import virtual as fuzzing
from numpy.exceptions import AxisError

import cuttpy
from cuttpy import ArraySpec, ascontiguousarray, rearrange, transpose
from cuttpy.virtual import Virtual, concatenate, pad, roll, stack, take


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The tunings of the ordinary kernels change nothing here."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    return devices.Gpu() if request.param == "gpu" else devices.Host()


def launches(device):
    """How many there have been since this was last asked. Only the emulator tells."""
    count = len(driver.launches) if device.name == "emulated" else 1
    driver.launches.clear()
    return count


def test_shifted_windows_and_the_way_back(device):
    x, widths = random_bytes((2, 12, 10, 6), np.float32), ((0, 0), (0, 2), (0, 4), (0, 0))
    shifted = np.roll(np.pad(x, widths), (-3, -3), (1, 2))
    expected = shifted.reshape(2, 2, 7, 2, 7, 6).transpose(0, 1, 3, 2, 4, 5).reshape(8, 49, 6)
    windows = rearrange(
        roll(pad(device.put(x), widths), (-3, -3), (1, 2)), "b (h p) (w q) c -> (b h w) (p q) c", p=7, q=7
    )
    assert_same(device.get(windows), expected)
    assert launches(device) == 1

    back = device.put(np.zeros_like(x))
    out = roll(pad(back, widths), (-3, -3), (1, 2))
    lengths = {"p": 7, "h": 2, "w": 2}
    assert transpose(windows, "(b h w) (p q) c -> b (h p) (w q) c", lengths=lengths, out=out) is out
    assert_same(device.get(back), x)


def test_ragged_images_to_a_normalised_batch(device):
    images = [random_bytes((20 - k, 9 + 3 * k, 3), np.uint8, k) for k in range(4)]
    alpha, bias, fill = np.float32([0.5, 0.25, 2]), [-1, 0.5, 3], (7, -0.0, np.inf)
    expected = np.empty((4, 20, 18, 3), np.float32)
    expected[...] = fill
    for place, image in zip(expected, images, strict=True):
        place[: len(image), : image.shape[1]] = image * alpha + np.float32(bias)
    padded = [pad(device.put(x), [(0, 20 - len(x)), (0, 18 - x.shape[1]), (0, 0)], fill) for x in images]
    batch = transpose(stack(padded), "NHWC->NCHW", alpha=alpha, bias=bias, dtype="float32")
    assert_same(device.get(batch), expected.transpose(0, 3, 1, 2))
    assert launches(device) == 1


def test_columns_to_a_matrix_and_back(device):
    columns = [random_bytes((70,), np.float32, k, skew=4 * k) for k in range(300)]
    matrix = transpose([device.put(column) for column in columns])
    assert_same(device.get(matrix), np.stack(columns, 1))
    assert launches(device) == 1
    back = [device.put(np.zeros(70, np.float32)) for _ in columns]
    transpose(matrix, out=stack(back))
    assert_same(np.stack([device.get(column) for column in back]), np.stack(columns))


@pytest.mark.parametrize("indices_on_device", [False, True])
def test_new_indices_never_plan_again(device, indices_on_device):
    cache, other = random_bytes((9, 4, 3, 8), np.float16), random_bytes((7, 3, 4, 8), np.float16, 1)
    expected, source, target = other.copy(), device.put(cache), device.put(other)
    for call, (pages, slots) in enumerate([([8, 0, 8], [1, 6, 2]), ([-1, 3, 4], [-7, 5, 1])]):
        expected[slots] = cache[pages].transpose(0, 2, 1, 3)
        tables = [device.put(np.int32(each)) if indices_on_device else each for each in (pages, slots)]
        transpose(take(source, tables[0]), "n t h d -> n h t d", out=take(target, tables[1]))
        assert_same(device.get(target), expected)
        assert cuttpy.plan_cache.info()[:2] == (call, 1)
        assert launches(device) == 1


@pytest.mark.parametrize("count", [2, 7, 600])
def test_a_take_from_shards_is_one_piece(device, count):
    shards = [random_bytes((2 + k % 4, 5), np.int16, k, skew=2 * k) for k in range(count)]
    table, held = np.concatenate(shards), [device.put(shard) for shard in shards]
    indices = np.random.default_rng(0).permutation(len(table))
    x = take(concatenate(held), device.put(indices))
    assert_same(device.get(transpose(x)), table[indices].T)
    copies = 2 if count > 512 and device.name != "cpu" else 1
    assert f"{copies}, with {copies} lookups" in cuttpy.plan(x).explain()
    transpose(device.put(~table[indices].T), out=x)
    assert_same(np.concatenate([device.get(shard) for shard in held]), ~table)


def test_members_of_mixed_dtypes(device):
    fields = [random_numbers((700,), dtype, k) for k, dtype in enumerate(["u1", "f8", "f8", "u1"])]
    x = stack([device.put(field) for field in fields], 1)
    assert x.dtype == np.float64
    assert_same(device.get(ascontiguousarray(x, "float32")), np.stack(fields, 1).astype(np.float32))
    assert launches(device) == 1
    with pytest.raises(TypeError, match="dtypes uint8 and float64; pass dtype="):
        transpose(x)


def test_packed_records_round_once():
    records = random_bytes((5000,), [("a", "u1"), ("b", ">i8"), ("c", "f2"), ("d", "i8"), ("e", "?")])
    records["c"], records["e"] = 0.1, True
    expected = np.stack([records[name].astype(np.float32) for name in "abcde"], 1)
    assert_same(transpose([records[name] for name in "abcde"], dtype="float32"), expected)


def test_random_nests(device):
    for seed in range(150 if device.name == "cpu" else 25):
        fuzzing.check(seed, device, 20_000)


def test_random_large_pieces(device):
    for seed in range(25 if device.name == "gpu" else 60):
        pieces.check(seed, device, 30_000)


def test_random_nests_take_the_routes_of_large_arrays(monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    for seed in range(150, 300):
        fuzzing.check(seed, devices.Host(), 200_000)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("beta", [0, 1])
def test_a_large_copy_follows_its_table_with_no_buffer(monkeypatch, dtype, beta):
    tunings.shrink_the_machine(monkeypatch)
    keywords = {"beta": beta, "dtype": dtype}
    columns = [random_numbers((2, 301), dtype, k)[:, k % 5 :][:, :290] for k in range(270)]
    matrix = transpose(stack(columns), (1, 2, 0), out=np.zeros((2, 290, 270), dtype), **keywords)
    assert_same(matrix, np.stack(columns, 2))
    back = [np.zeros((2, 301), dtype)[:, k % 7 :][:, :290] for k in range(270)]
    transpose(matrix, (2, 0, 1), out=stack(back), **keywords)
    assert_same(np.stack(back), np.stack(columns))

    cache, other = random_numbers((9, 6, 5, 80), dtype), np.zeros((9, 5, 6, 80), dtype)
    pages, slots = [8, 0, 3, 3, 4, 1, 2], [2, 7, 1, 0, 5, 8, 4]
    transpose(take(cache, pages), (0, 2, 1, 3), out=take(other, slots), **keywords)
    assert_same(other[slots], cache[pages].transpose(0, 2, 1, 3))
    assert not other[[3, 6]].any()
    for x, axes, out in (
        (stack(columns), (1, 2, 0), None),
        (matrix, (2, 0, 1), stack(back)),
        (take(cache, pages), (0, 2, 1, 3), None),
    ):
        assert "buffers" not in cuttpy.plan(x, axes, out=out).explain()


def test_a_stray_index_on_a_gpu_reads_zero_and_writes_nothing(device):
    if device.name == "cpu":
        pytest.skip("the host refuses it")
    x, indices = random_bytes((4, 50), np.int32), np.int64([3, 4, -5, 2**40, -1])
    expected = np.stack([x[3], 0 * x[0], 0 * x[0], 0 * x[0], x[3]])
    for source in device.put(x), concatenate([device.put(x[:1]), device.put(x[1:].copy())]):
        assert_same(device.get(transpose(take(source, device.put(indices)))), expected.T)
    out = device.put(np.zeros((4, 50), np.int32))
    transpose(device.put(x.T), out=take(out, device.put(indices[:4])))
    assert_same(device.get(out), np.stack([0 * x[0]] * 3 + [x[0]]))


@pytest.mark.parametrize(
    ("pages", "slots", "error", "text"),
    [
        ([0, 4], [0, 1], IndexError, "index 4 is out of bounds for axis 0 with size 4"),
        ([0, 1], [0, -5], IndexError, "index -5 is out of bounds"),
        ([0, 1], [3, -1], ValueError, "the indices of out repeat 3"),
    ],
)
def test_bad_indices_on_the_host_are_refused_before_anything_is_written(device, pages, slots, error, text):
    x, out = device.put(np.ones((4, 3), np.int8)), device.put(np.zeros((4, 3), np.int8))
    for _cold_then_warm in range(2):
        with pytest.raises(error, match=text):
            transpose(take(x, pages), (0, 1), out=take(out, slots))
        assert not device.get(out).any()
    with pytest.raises(IndexError, match=f"index {2**64 - 1} "):
        transpose(take(x, np.uint64([2**64 - 1])))


def test_an_out_that_overlaps_is_refused_even_in_a_warm_call():
    memory, other = np.arange(24).reshape(6, 4), np.zeros((2, 4), int)
    a, b, c = memory[:2], memory[2:4], memory[4:]
    transpose(concatenate([a[:1], b[:1]]), (0, 1), out=other)
    with pytest.raises(ValueError, match="out overlaps the input"):
        transpose(concatenate([a[:1], b[:1]]), (0, 1), out=b)
    transpose(other, (0, 1), out=stack([c[0], c[1]]))
    with pytest.raises(ValueError, match="two members of out overlap"):
        transpose(other, (0, 1), out=stack([c[0], c[0]]))
    with pytest.raises(ValueError, match="out overlaps the input"):
        transpose(take(memory, [0]), (0, 1), out=take(memory, [1]))
    other[...] = 0
    with pytest.raises(ValueError, match="out overlaps the indices"):
        transpose(take(a, other[0, :2]), (0, 1), out=other)
    with pytest.raises(ValueError, match="alpha or bias lies in the memory of out"):
        transpose(np.ones((2, 40)), (0, 1), alpha=(row := np.ones(40)), out=stack([np.ones(40), row]))
    # The columns of one matrix interleave, and do not overlap.
    transpose(values := -memory.T.copy(), (0, 1), out=stack(list(memory.T)))
    assert_same(memory.T, values)


@pytest.mark.parametrize(
    "widths", [2, (1,), (1, 2), [[1, 2]], ((1,), (2,)), [(0, 1), (2, 3)], np.eye(2, dtype=int)]
)
def test_widths_are_numpys(widths):
    x = random_bytes((3, 4), np.int16)
    assert_same(ascontiguousarray(pad(x, widths, 5)), np.pad(x, widths, constant_values=5))


@pytest.mark.parametrize(("shift", "axis"), [(1, 0), (-7, -1), ((1, 2), (0, 1)), (2, (0, 1)), ((1, 2), 1)])
def test_shifts_are_numpys(shift, axis):
    x = random_bytes((3, 4), np.int16)
    assert_same(ascontiguousarray(roll(x, shift, axis)), np.roll(x, shift, axis))


def test_a_fill_is_a_value_of_the_result():
    x = np.ones(1, np.uint8)
    for fill in 0.0, -0.0, np.nan, 1e30, np.float16(3):
        padded = transpose(pad(x, (0, 1), fill), alpha=2, bias=1, dtype="float32")
        assert_same(padded, np.float32([3, fill]))
    assert transpose(pad(x, (0, 1), 1.5), dtype="bfloat16").tolist() == [1, 1.5]
    assert transpose(pad(x, (0, 1), 9), alpha=2, beta=1, dtype="float32", out=np.ones(2, "f4")).tolist() == [
        3,
        9,
    ]
    assert transpose(pad(np.array(["ab"]), 1, "c")).tolist() == ["c", "ab", "c"]
    assert transpose(pad(np.int64([1]), (0, 1), 2**63 - 1)).tolist() == [1, 2**63 - 1]
    assert np.isnat(transpose(pad(np.zeros(1, "M8[s]"), 1, np.datetime64("NaT", "s")))).tolist() == [
        True,
        False,
        True,
    ]
    for fill in 256, -1, 0.5, np.nan, 1j, "a":
        with pytest.raises(ValueError, match="is not a value of uint8"):
            transpose(pad(x, 1, fill))


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: pad(X, -1), ValueError, "each of widths is -1"),
        (lambda: pad(X, 1.5), TypeError, "must be an integer"),
        (lambda: pad(X, [(1, 1)] * 3), ValueError, "3 pairs, but x has 2 dimensions"),
        (lambda: pad(X, (1, 1, 2, 2)), ValueError, r"4 numbers where \(before, after\) belongs"),
        (lambda: pad(X, 0, [1, 2]), ValueError, r"fill has shape \(2,\), which does not broadcast"),
        (lambda: pad(X, 2**62), ValueError, "the limit is 2..63"),
        (lambda: transpose(pad(X, 2**40)), MemoryError, "more than 2..63"),
        (lambda: roll(X, 1, 2), AxisError, "axis 2"),
        (lambda: roll(X, (1, 2, 3), (0, 1)), ValueError, "shift has 3 entries and axis has 2"),
        (lambda: roll(X, 1, None), TypeError, "would flatten"),
        (lambda: take(X, [[0]]), ValueError, "one dimension"),
        (lambda: take(X, 0), ValueError, "one dimension"),
        (lambda: take(X, [0.0]), TypeError, "must hold integers"),
        (lambda: take(X, [True, False]), TypeError, "for a mask"),
        (lambda: take(X[:0], [0]), IndexError, "size 0"),
        (lambda: stack([]), ValueError, "xs is empty"),
        (lambda: stack([X, X.T]), ValueError, r"xs\[1\] has shape \(3, 2\)"),
        (lambda: stack([X], 3), AxisError, "axis 3"),
        (lambda: concatenate([X, X.T]), ValueError, "differ only along axis 0"),
        (lambda: concatenate([X, X[0]]), ValueError, r"xs\[1\] has shape \(3,\)"),
        (lambda: transpose(roll(X, 1, 0), copy=False), ValueError, "copy=False"),
        (lambda: cuttpy.transpose_inplace(roll(X, 1, 0)), TypeError, "in place"),
        (lambda: transpose(X, out=roll(X.copy(), 1, 0)), ValueError, r"out has shape \(2, 3\)"),
        (lambda: transpose(X, out=roll(X.T.astype(int), 1, 0)), ValueError, "out has dtype int64"),
        (lambda: transpose(X, out=roll(np.broadcast_to(X.T.copy(), (3, 2)), 1, 0)), ValueError, "read-only"),
        (lambda: transpose(roll(X, 1, 0), stream=1), ValueError, "applies to CUDA arrays"),
        (lambda: stack([X] * 65537), ValueError, "at most 65536 members"),
        (lambda: stack([stack([X] * 300)] * 300), ValueError, "at most 65536 members"),
        (lambda: [x := X] and [x := roll(x, 1, 0) for _ in range(33)], ValueError, "at most 32 deep"),
        (
            lambda: transpose(roll(np.broadcast_to(X[0, 0], (2,) * 20), 1, range(20))),
            ValueError,
            "262144 pieces",
        ),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize("shape", [(6,), (3, 2), (1, 2, 3)])
def test_a_member_that_was_reshaped_in_place_is_refused(shape):
    x = X.copy()
    made = pad(x, 1), roll(x, 1, 0), stack([X, x]), concatenate([X, x]), take(x, [0])
    x.resize(shape, refcheck=False)
    for virtual in made:
        with pytest.raises(ValueError, match="has changed its shape"):
            transpose(virtual)


def test_members_and_indices_share_a_device(emulated):
    with pytest.raises(TypeError, match="NumPy and emulated arrays"):
        transpose(stack([X, emulated.put(X)]))
    with pytest.raises(ValueError, match="indices are on sm_90, but the input is on cpu"):
        transpose(take(X, emulated.put(np.arange(1))))


def test_it_describes_itself_and_moves_no_data():
    x = np.zeros((2, 3), np.uint8)
    virtual = take(stack([pad(x, ((0, 1), (0, 0)), 7)] * 5), np.int32([4, 0]))
    assert (type(virtual), virtual.shape, virtual.ndim, virtual.dtype) == (Virtual, (2, 3, 3), 3, np.uint8)
    padded = "pad(uint8[2, 3], ((0, 1), (0, 0)), fill=7), "
    assert (
        repr(virtual)
        == f"<Virtual (2, 3, 3) uint8: take(stack([{padded * 3}and 2 more], axis=0), int32[2], axis=0)>"
    )
    x[...] = 1
    assert ascontiguousarray(virtual)[1].tolist() == [[1] * 3] * 2 + [[7] * 3]


def test_a_list_is_read_where_it_lies():
    frames = [random_bytes((100, 200, 3), np.uint8, k) for k in range(8)]
    tracemalloc.start()
    clip = rearrange([frames[:4], frames[4:]], "a t h w c -> c (a t) h w")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * clip.nbytes
    assert_same(clip, np.stack(frames).transpose(3, 0, 1, 2))
    # With no dtype=, a list keeps NumPy's promotion.
    assert_same(transpose([np.int8([1]), np.int32([2])]), np.int32([[1, 2]]))
    assert transpose([np.arange(2), [5, 6]]).tolist() == [[0, 5], [1, 6]]


def test_other_operations_take_a_virtual_array_too():
    x = random_numbers((4, 4), np.float64)
    rolled, expected = roll(x, 1, 0), np.roll(x, 1, 0)
    assert_same(cuttpy.diagonal(rolled), expected.diagonal())
    assert_same(cuttpy.transpose_grad(rolled), expected.T)
    assert cuttpy.asfortranarray(rolled).flags.f_contiguous
    assert_same(cuttpy.transpose_many([rolled, x])[0], expected.T)
    out = np.ones((4, 4))
    cuttpy.transpose_sum([(1, rolled, None), (2, x, (0, 1))], out=roll(out, 1, 1), beta=1)
    assert_same(np.roll(out, 1, 1), 1 + expected.T + 2 * x)


def test_a_plan(device):
    a, b = random_bytes((3, 5), np.uint8), random_numbers((2, 5), np.float64)

    def virtual(indices, first=a):
        return take(concatenate([device.put(first), device.put(b)]), device.put(np.int64(indices)))

    plan = pickle.loads(pickle.dumps(cuttpy.plan(virtual([0, 0]), dtype="float32")))
    assert (plan.kernel, plan.out_shape) == ("pieces", (5, 2))
    assert "take(concatenate([uint8[3, 5], float64[2, 5]]" in repr(plan)
    assert "2, with 2 lookups" in plan.explain()
    for indices in [4, 1], [2, 3]:
        expected = reference.scaled(np.concatenate([a, b])[indices].T, None, np.float32, 2)
        assert_same(device.get(plan.execute(virtual(indices), alpha=2)), expected)
    with pytest.raises(ValueError, match=r"indices of x has shape \(3,\)"):
        plan.execute(virtual([0, 1, 2]))
    with pytest.raises(ValueError, match="member 0 of x has strides"):
        plan.execute(virtual([0, 1], np.asfortranarray(a)))
    with pytest.raises(ValueError, match="x is an ordinary array, but the plan needs <Virtual"):
        plan.execute(device.put(a))


def test_a_plan_that_writes_through():
    spec, x, out = ArraySpec((3, 2), "int16"), random_bytes((2, 4), np.int16), np.zeros((3, 2), np.int16)
    plan = cuttpy.plan(x, out=pad(spec, ((1, 0), (0, 0))))
    plan.execute(x, out=pad(out, ((1, 0), (0, 0))))
    assert_same(out, x.T[1:])
    with pytest.raises(ValueError, match="needs such an out="):
        plan.execute(x)
    with pytest.raises(TypeError, match="plan is for ordinary arrays"):
        cuttpy.plan(x).execute(roll(x, 1, 0))


@pytest.mark.needs("cupy")
def test_a_plan_lowers_to_few_launches():
    def count(members):
        plan = cuttpy.plan(stack([ArraySpec((64,), "float32", device="sm_90")] * members))
        return len(plan.lower([1024 * k for k in range(1, members + 1)], 1 << 40))

    assert (count(1000), count(6000)) == (1, 2)
