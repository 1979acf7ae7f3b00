"""A bias, and an alpha or a bias for each channel."""

import itertools

import fuzz
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_numbers, scaled
from fuzzing import epilogue as fuzzer

import cuttpy
from cuttpy._arrays import dispatch
from cuttpy._request.channels import find_channels
from cuttpy._request.native import native


def along(axis, shape, seed, dtype="f8"):
    return random_numbers((shape[axis],) + (1,) * (len(shape) - 1 - axis), dtype, seed)


def expected_of(x, axes, dtype, alpha=1, bias=0):
    return scaled(x, None, dtype, alpha, bias=bias).transpose(axes)


def test_a_loader_needs_one_call(device):
    x = random_numbers((2, 24, 37, 3), "u1")[..., ::-1]
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    factors = {"alpha": 1 / (255 * std), "bias": -mean / std}
    planes = device.get(cuttpy.transpose(device.put(x), "NHWC->NCHW", dtype="float32", **factors))
    assert_same(planes, expected_of(x, (0, 3, 1, 2), "f4", **factors))
    assert np.allclose(planes, ((x / 255 - mean) / std).transpose(0, 3, 1, 2), atol=1e-6)


def test_any_axis_to_any_place(device):
    x = random_numbers((3, 44, 16), "u1")
    for axis, axes in itertools.product(range(3), itertools.permutations(range(3))):
        alpha, bias = along(axis, x.shape, 1, "f4"), along(axis, x.shape, 2, "f4")
        factors = {"alpha": device.put(alpha), "bias": device.put(bias)}
        result = cuttpy.transpose(device.put(x), axes, dtype="f4", **factors)
        assert_same(device.get(result), expected_of(x, axes, "f4", alpha, bias))


@pytest.mark.parametrize("channels", [2, 3, 31, 32, 512, 513, 3000])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f8", "c8"])
def test_long_runs_across_channels(channels, dtype, monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    for shape in (30_000 // channels, channels), (30_000 // channels // 3, channels, 3), (5, 9, channels):
        x = random_numbers(shape, "f4")
        alpha, bias = 50 * along(1, shape, 1), along(1, shape, 2)
        result = cuttpy.transpose(x, range(len(shape)), alpha=alpha, bias=bias, dtype=dtype)
        assert_same(result, scaled(x, None, dtype, alpha, bias=bias))


def test_a_pattern_may_split_the_channels(device):
    x, alpha = random_numbers((2, 12, 5, 8), "u1"), along(1, (2, 12, 5, 8), 1)
    pattern, lengths = "b (c p q) h w -> b c (h p) (w q)", {"p": 2, "q": 2}
    result = cuttpy.transpose(device.put(x), pattern, lengths=lengths, alpha=alpha, bias=3, dtype="f4")
    parts = scaled(x, None, "f4", alpha, bias=3).reshape(2, 3, 2, 2, 5, 8)
    assert_same(device.get(result), parts.transpose(0, 1, 4, 2, 5, 3).reshape(2, 3, 10, 16))


def test_the_levels_give_every_element_its_factors():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = tuple(rng.integers(1, 5, rng.integers(1, 6)).tolist())
        steps = rng.choice([1, 1, -1, 2], len(shape))
        padded = [length * abs(step) + rng.integers(2) for length, step in zip(shape, steps, strict=True)]
        offsets = 8 * np.arange(np.prod(padded)).reshape(padded)
        out = offsets[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        weights = rng.choice([0, 0, 4, 8, -16, 48], (2, len(shape)))
        channels = find_channels(shape, out.strides, 8, *weights.tolist())
        for k in 0, 1:
            rest, found = out - out.min(), np.full(shape, channels.firsts[k])
            for stride, *weight in channels.levels:
                found, rest = found + rest // stride * weight[k], rest % stride
            assert np.array_equal(found, np.tensordot(weights[k], np.indices(shape), 1))


@pytest.mark.parametrize(
    "spell", [list, tuple, np.array, np.float16, lambda values: [values], lambda values: values[0]]
)
def test_new_values_neither_plan_nor_leave_native_code(spell, monkeypatch):
    x = random_numbers((5, 3), "f4")
    cuttpy.transpose(x, alpha=2)
    cuttpy.transpose(x, alpha=spell([2.0, 3.0, 4.0]), bias=spell([1.0, 2.0, 3.0]))
    monkeypatch.setattr(dispatch, "adopt", None)
    alpha, bias = spell([5.0, 1.0, 0.0]), spell([-1.0, 0.0, 7.0])
    assert_same(cuttpy.transpose(x, alpha=alpha, bias=bias), expected_of(x, (1, 0), "f4", alpha, bias))
    assert cuttpy.plan_cache.info().misses == 1


def test_a_warm_call_tells_kinds_of_factor_apart():
    x = random_numbers((3, 3), "c8")
    factors = [1, 2, 2j, [1, 2, 3], [1, 2j, 3], [[1], [2], [3]], np.array(2), np.float32([2]), np.array(0)]
    for alpha, bias in 2 * list(itertools.product(factors, [0, None, *factors])):
        expected = expected_of(x, (1, 0), "c8", alpha, 0 if bias is None else bias)
        assert_same(cuttpy.transpose(x, alpha=alpha, bias=bias), expected)


def test_no_bias_keeps_the_sign_of_a_zero():
    x = np.full((2, 2), -0.0, np.float32)
    assert_same(cuttpy.transpose(x, alpha=[1, 1]), x)
    assert_same(cuttpy.transpose(x, bias=[0, 0]), -x)


def test_a_plan_takes_them():
    x, alpha = random_numbers((4, 3), "u1"), [1.5, 2, 3]
    result = cuttpy.plan(x, dtype="f4").execute(x, alpha=alpha, bias=0.25)
    assert_same(result, expected_of(x, (1, 0), "f4", alpha, 0.25))


@pytest.mark.needs("cupy")
def test_new_values_change_only_a_launchs_arguments():
    plan = cuttpy.plan(cuttpy.ArraySpec((99, 3), "u1", device="sm_90"), dtype="f4")
    (first,), (second,) = (plan.lower(0, 4096, alpha=[1, 2, last], bias=1) for last in (3, 4))
    assert first.ptx == second.ptx
    assert np.float32([1, 2, 3]).tobytes() in first.args[2]
    assert np.float32([1, 2, 4]).tobytes() in second.args[2]
    with pytest.raises(ValueError, match="at most 64 bytes"):
        plan.lower(0, 4096, alpha=[[1]] * 99)
    scales = np.ones((99, 3), "f2")
    assert scales.ctypes.data.to_bytes(8, "little") in plan.lower(0, 4096, alpha=scales)[0].args[2]


@pytest.mark.needs("torch")
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_as_factors(where):
    import torch

    x, values = random_numbers((7, 40), "f4"), torch.arange(80.0)
    for make in (
        lambda on: values.to(on)[:40],
        lambda on: values.to(on)[::2],
        lambda on: values.to(on)[3],
        lambda on: values.bfloat16().to(on)[40:],
        lambda on: values.long().to(on)[None, :40],
        lambda on: torch._neg_view(values.to(on))[:40],
    ):
        expected = expected_of(x, (1, 0), "f4", *2 * [make("cpu").resolve_neg().double().numpy()])
        for on in where, "cpu", where:
            result = cuttpy.transpose(torch.from_numpy(x).to(where), alpha=make(on), bias=make(on))
            assert_same(result.cpu().numpy(), expected)


@pytest.mark.needs("torch")
def test_a_factor_that_requires_a_gradient_is_refused_even_when_warm():
    import torch

    x, learned = torch.ones(2, 3), torch.nn.Parameter(torch.full((3,), 2.0))
    for name in "alpha", "bias":
        with torch.no_grad():
            assert cuttpy.transpose(x, **{name: learned})[0, 0] == 2 + (name == "bias")
        with pytest.raises(TypeError, match=f"{name} requires a gradient"):
            cuttpy.transpose(x, **{name: learned})


@pytest.mark.gpu
def test_a_graph_captures_few_host_values_and_refuses_many():
    import cupy

    x, stream = cupy.ones((3, 100), "f4"), cupy.cuda.Stream(non_blocking=True)
    out = cuttpy.transpose(x, alpha=range(100))
    assert out.get()[:, 0].tolist() == list(range(100))
    with stream:
        stream.begin_capture()
        cuttpy.transpose(x, alpha=[[1], [2], [3]], out=out)
        with pytest.raises(ValueError, match="cannot capture 100 values of alpha"):
            cuttpy.transpose(x, alpha=range(100), out=out)
        stream.end_capture().launch(stream)
    stream.synchronize()
    assert out.get()[5].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="alpha is on cuda:0, but the input is on cpu"):
        cuttpy.transpose(np.ones(3), alpha=cupy.ones(3))


@pytest.mark.gpu
def test_a_table_that_the_call_would_overwrite_is_refused():
    import cupy

    x, out = cupy.ones((3, 3), "f4"), cupy.ones((3, 3), "f4")
    with pytest.raises(ValueError, match="lies in the memory of out"):
        cuttpy.transpose(x, alpha=out[0], out=out)


def test_a_host_factor_may_lie_in_out():
    x, out = random_numbers((100, 100), "f4"), random_numbers((100, 100), "f4", 1)
    expected = expected_of(x, (1, 0), "f4", out[0])
    assert_same(cuttpy.transpose(x, alpha=out[0], out=out), expected)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"alpha": [1, 2]}, ValueError, r"shape \(2,\), .* of x, \(2, 3\); .* axis 0 .* shape \(2, 1\)"),
        ({"bias": np.ones((1, 1, 3))}, ValueError, "bias has shape .* does not broadcast"),
        ({"alpha": []}, ValueError, "does not broadcast"),
        ({"alpha": [[1], [2, 3]]}, ValueError, "alpha is ragged"),
        ({"alpha": ["1", "2", "3"]}, TypeError, "each item of alpha must be a number, not str"),
        ({"bias": np.array(["1", "2", "3"])}, TypeError, "bias must hold numbers"),
        ({"bias": {1, 2, 3}}, TypeError, "bias must be a number, or a sequence or array"),
        ({"bias": [1, 2j, 3]}, TypeError, "bias must be real to give float32"),
        ({"bias": 1, "copy": False}, ValueError, "the values change"),
    ],
)
def test_bad_factors_are_refused(keywords, error, message):
    x = np.zeros((2, 3), np.float32)
    cuttpy.transpose(x, alpha=[1, 2, 3], bias=[1, 2, 3])
    with pytest.raises(error, match=message):
        cuttpy.transpose(x, **keywords)


def test_an_out_whose_axes_interleave_is_refused_untouched():
    memory = np.zeros(8, np.float32)
    out = np.lib.stride_tricks.as_strided(memory, (3, 2), (8, 12))
    with pytest.raises(ValueError, match="axes of out interleave"):
        cuttpy.transpose(np.ones((2, 3), np.float32), alpha=[1, 2, 3], out=out)
    assert not memory.any()


@pytest.mark.parametrize("name", native.instruction_sets())
def test_random_cases_on_every_instruction_set(name, monkeypatch):
    fuzz.check_on_instruction_set(fuzzer.check, name, monkeypatch)


@pytest.mark.parametrize("device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_random_cases_on_a_gpu(device):
    for seed in range(25):
        fuzzer.check(seed, device, 8_000)
