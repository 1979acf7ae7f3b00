"""`bits=4`."""

import pickle
import random
from pathlib import Path

import fuzz
import numpy as np
import packed_weights
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes
from fuzzing import nibbles as fuzzer
from guards import fenced
from packed_weights import REPACKS, pack, unpack

import cuttpy
from cuttpy import ArraySpec
from cuttpy._arrays.dispatch import apply
from cuttpy._request.native import native
from cuttpy._request.operations.repack import Repack

on_each = pytest.mark.parametrize(
    "device", ["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def transposed(x, axes=None):
    return pack(unpack(x).transpose(axes), x.dtype)


@on_each
def test_values_move_and_the_lowest_bits_come_first(device):
    x = np.uint8([[0x10, 0x32], [0x54, 0x76]])
    assert device.get(cuttpy.transpose(device.put(x), bits=4)).tolist() == [[0x40], [0x51], [0x62], [0x73]]


@on_each
@pytest.mark.parametrize(
    ("shape", "dtype"), [((320, 144), "u1"), ((264, 33), "i4"), ((258, 131), "i1"), ((48, 5), "u8")]
)
def test_a_matrix(device, shape, dtype):
    x = random_bytes(shape, dtype)
    assert_same(device.get(cuttpy.transpose(device.put(x), bits=4)), transposed(x))


@on_each
@pytest.mark.parametrize(("source", "target"), REPACKS)
def test_one_pattern_repacks_each_format(device, source, target):
    weights = random_bytes((288, 320), "u1") & 15
    (pattern, lengths), x = REPACKS[source, target], getattr(packed_weights, source)(weights)
    plan = cuttpy.plan(device.put(x), pattern, lengths=lengths, bits=4)
    result = plan.execute(device.put(x))
    assert_same(device.get(result), getattr(packed_weights, target)(weights))
    assert_same(device.get(plan.inverse().execute(result)), x)
    assert plan.kernel == "tiled" or not plan.key.packing


@on_each
def test_a_split_may_cut_through_the_items_of_a_stepped_axis(device):
    x = random_bytes((8, 12), "i2")[:, ::2]
    plan = cuttpy.plan(device.put(x), "h (w c) -> c (w h)", lengths={"c": 3}, bits=4)
    expected = pack(unpack(x).reshape(8, 8, 3).transpose().reshape(3, 64), "i2")
    assert_same(device.get(plan.execute(device.put(x))), expected)
    assert (plan.kernel, "one by one" in plan.explain()) == ("generic", True)


def test_whole_bytes_take_the_key_of_their_bytes():
    x = random_bytes((6, 5, 7), "u1")
    assert cuttpy.plan(x, (1, 0, 2), bits=4).key == cuttpy.plan(x, (1, 0, 2)).key
    assert cuttpy.plan(x, (0, 1, 2), bits=4).kernel == "copy"
    words = random_bytes((4, 4), "i4")
    assert not cuttpy.plan(words, "m (n r) -> n (m r)", lengths={"r": 2}, bits=4).key.packing


def test_a_warm_call_tells_values_from_items():
    x = random_bytes((4, 2), "u1")
    for _ in range(2):
        assert_same(cuttpy.transpose(x), x.T)
        assert_same(cuttpy.transpose(x, bits=4), transposed(x))
    with pytest.raises(TypeError, match="bits must be an integer"):
        cuttpy.transpose(x, bits=4.0)


@pytest.mark.parametrize("at_end", [False, True])
def test_no_byte_outside_the_arrays_is_touched(at_end, monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    for shape in (2, 1), (130, 67), (64, 256):
        x = fenced(random_bytes(shape, "u1"), at_end)
        out = fenced(np.zeros((2 * shape[1], shape[0] // 2), "u1"), at_end)
        assert_same(cuttpy.transpose(x, bits=4, out=out), transposed(x))


def test_only_a_plan_with_bits_takes_the_new_format():
    x, out = random_bytes((8, 3), "i2"), np.zeros((12, 4), "i2")[:, ::2]
    plan = cuttpy.plan(x, out=out, bits=4, mode="measure")
    loaded = pickle.loads(pickle.dumps(plan))
    assert (loaded, loaded.out_shape) == (plan, (12, 2))
    assert_same(loaded.execute(x, out=out), transposed(x))
    assert [each.__reduce__()[1][0] for each in (plan, cuttpy.plan(x))] == [3, 1]
    assert repr(plan) == "<Plan (8, 3) int16 as (8, 12) values of 4 bits by (1, 0) -> (12, 2) int16 on cpu>"


def test_a_pickle_of_format_3_loads():
    matrix, awq = pickle.loads((Path(__file__).parent / "released/plans-3.pickle").read_bytes())
    x = random_bytes((8, 3), "i2")
    assert_same(matrix.execute(x), transposed(x))
    assert (awq.out_shape, awq.key.device) == ((4, 64), "sm_90")


def test_the_recipes_page_has_the_tested_patterns():
    page = (Path(__file__).parents[1] / "docs/recipes.md").read_text("utf-8")
    for pattern, lengths in REPACKS.values():
        assert ", ".join([f'"{pattern}"', *[f"{name}={n}" for name, n in lengths.items()]]) in page


def test_a_plan_for_packed_floats_needs_no_torch():
    plan = cuttpy.plan(ArraySpec((64, 32), "float4_e2m1fn_x2", device="sm_90"), bits=4)
    assert pickle.loads(pickle.dumps(plan)).out_shape == (64, 32)


@pytest.mark.parametrize(
    ("x", "keywords", "error", "message"),
    [
        (
            np.zeros((5, 2), "u1"),
            {},
            ValueError,
            "has 5 values, .* items of 2; pad x so that this axis has 6",
        ),
        (np.zeros((12, 2), "i4"), {}, ValueError, "items of 8; pad x so that this axis has 16"),
        (np.zeros((), "u1"), {}, ValueError, "x has no axes"),
        (np.zeros((8, 2), "f4"), {}, TypeError, "needs integers or float4_e2m1fn_x2, not float32"),
        (np.zeros((8, 2), "?"), {}, TypeError, "not bool"),
        (np.zeros((8, 2), object), {}, TypeError, "not object"),
        (np.zeros((8, 2), "u1"), {"bits": 2}, ValueError, "bits=2 must be 4"),
        (np.zeros((8, 2), "u1"), {"alpha": 2}, TypeError, "takes no alpha"),
        (np.zeros((8, 2), "u1"), {"bias": [1, 2]}, TypeError, "takes no alpha, bias"),
        (np.zeros((8, 2), "u1"), {"dtype": "f4"}, TypeError, "takes no dtype"),
        (np.zeros((8, 2), "u1"), {"copy": False}, ValueError, "never gives a view"),
        (np.zeros((8, 2), "u1"), {"out": np.zeros((2, 8), "u1")}, ValueError, r"result has shape \(4, 4\)"),
        (np.ma.masked_equal(np.eye(2, dtype="u1"), 1), {}, TypeError, "a mask is for whole items"),
    ],
)
def test_bad_calls_are_refused(x, keywords, error, message):
    with pytest.raises(error, match=message):
        cuttpy.transpose(x, **{"bits": 4} | keywords)


def test_virtual_arrays_count_whole_items():
    x, out = random_bytes((5, 3), "u1"), np.zeros((4, 3), "u1")
    padded, expected = cuttpy.virtual.pad(x, [(0, 1), (0, 0)]), transposed(np.pad(x, [(0, 1), (0, 0)]))
    assert_same(cuttpy.transpose(padded, bits=4), expected)
    assert_same(pickle.loads(pickle.dumps(cuttpy.plan(padded, bits=4))).execute(padded), expected)
    cuttpy.transpose(padded, bits=4, out=cuttpy.virtual.pad(out, [(0, 2), (0, 0)]))
    assert_same(out, expected[:4])


def test_an_out_that_overlaps_is_refused():
    x = np.zeros((8, 4), "u1")
    with pytest.raises(ValueError, match="overlaps the input"):
        cuttpy.transpose(x, bits=4, out=x)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["float4_e2m1fn_x2", "int32", "uint16"])
def test_tensors_on_every_route(name, full):
    import torch

    if not (dtype := getattr(torch, name, None)):
        pytest.skip("this version has no such dtype")
    data = random_bytes((3, 16, 8), "u1")
    x = torch.from_numpy(data).view(dtype)
    expected = transposed(data.view(f"i{dtype.itemsize}"), (0, 2, 1)).view("u1")

    def repack(x):
        return cuttpy.transpose(x, "... m k -> ... k m", bits=4)

    compiled = [torch.compile(repack, fullgraph=True, backend="aot_eager")] if full or "x2" in name else []
    for function in repack, torch.vmap(repack), *compiled:
        result = function(x)
        assert result.dtype == dtype
        assert_same(result.view(torch.uint8).numpy(), expected)


@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "dask")]
)
def test_other_libraries_give_the_same_bytes(library):
    weights = random_bytes((32, 128), "u1") & 15
    (pattern, lengths), x = REPACKS["awq", "marlin"], packed_weights.awq(weights)
    if library == "jax":
        result = cuttpy.transpose(__import__("jax").numpy.asarray(x), pattern, lengths=lengths, bits=4)
    else:
        lazy = __import__("dask.array").array.from_array(x, (16, 5))
        result = cuttpy.transpose(lazy, pattern, lengths=lengths, bits=4, chunks=(1, 64))
        assert result.chunksize == (1, 64)
    assert_same(np.asarray(result), packed_weights.marlin(weights))


def test_slabs_of_the_cells_make_up_the_result():
    found = 0
    for seed in range(60):
        rng = random.Random(seed)
        dtype = np.dtype(rng.choice(["u1", "i4"]))
        pattern, lengths, shape, move = fuzzer.draw_case(rng, 2 * dtype.itemsize, 3000)
        if not (cells := Repack(pattern, lengths).cells(shape, dtype.itemsize)):
            continue
        x, result = random_bytes(cells.x_shape, dtype), np.zeros(cells.result_shape, dtype)
        for half in 0, 1:
            read, written = [slice(None)] * x.ndim, [slice(None)] * result.ndim
            for axis, place in cells.shared[seed % 2 :][:1]:
                read[axis] = written[place] = slice(*[None, x.shape[axis] // 2, None][half : half + 2])
            apply(cells.operation(x[(*read,)].shape), x[(*read,)], result[(*written,)])
        expected = pack(move(unpack(x.reshape(shape))), dtype)
        assert_same(result.reshape(expected.shape), expected)
        found += 1
    assert found > 30


@pytest.mark.parametrize("name", native.instruction_sets())
def test_random_cases_on_every_instruction_set(name, monkeypatch):
    fuzz.check_on_instruction_set(fuzzer.check, name, monkeypatch)


@pytest.mark.parametrize("device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_random_cases_on_a_gpu(device, full):
    for seed in range(30 if full else 8):
        fuzzer.check(seed, device, 20_000)
