import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy
from cuttpy import ArraySpec

RELEASED = Path(__file__).parent / "released"


def test_the_public_surface():
    assert cuttpy.__all__ == sorted(
        name for name in vars(cuttpy) if not name.startswith("_") and name not in ("kernels", "torch")
    )
    methods = [name for name in dir(cuttpy.Plan) if not name.startswith("_")]
    assert methods == ["execute", "explain", "inverse", "kernel", "key", "lower", "out_shape"]


@pytest.mark.parametrize("device", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("shape", "axes", "kernel"),
    [
        ((3, 0), (1, 0), "empty"),
        ((1, 1), (1, 0), "copy"),
        ((500, 1, 500), (1, 0, 2), "copy"),
        ((500, 500), (1, 0), "tiled"),
        ((500, 500, 3), (2, 0, 1), "tiled"),
        ((50, 50, 512), (1, 0, 2), "generic"),
    ],
)
def test_the_choice_of_kernel(device, shape, axes, kernel):
    plan = cuttpy.plan(ArraySpec(shape, "float32", device=device), axes)
    assert (plan.kernel, plan.out_shape) == (kernel, tuple(shape[axis] for axis in axes))


def test_explain():
    head, *lines = cuttpy.plan(ArraySpec((999, 1, 1024), "bfloat16", device="sm_90")).explain().splitlines()
    assert head == "<Plan (999, 1, 1024) bfloat16 by (2, 1, 0) -> (1024, 1, 999) bfloat16 on sm_90>"
    facts = dict(line.split(maxsplit=1) for line in lines)
    assert facts.keys() == {"key", "problem", "kernel", "box", "grid", "estimate", "why"}
    assert facts["key"] == "2,1024,999,1,0,2.sm_90"
    assert "999:2048:2 1024:2:1998" in facts["problem"]


def test_execute_says_what_differs():
    x = np.zeros((4, 6), np.float32)
    plan = cuttpy.plan(x)
    for other, field in (x[:3], "shape"), (x.view(np.int32), "dtype"), (np.asfortranarray(x), "strides"):
        with pytest.raises(ValueError, match=f"x has {field}"):
            plan.execute(other)
    with pytest.raises(ValueError, match="out has strides"):
        plan.execute(x, out=x.copy().T)
    with pytest.raises(ValueError, match="overlaps"):
        plan.execute(x, out=x.reshape(6, 4))
    with pytest.raises(ValueError, match="x has device cpu, but the plan needs sm_90"):
        cuttpy.plan(ArraySpec(x.shape, x.dtype, device="sm_90")).execute(x)
    with pytest.raises(ValueError, match="no CUDA launches"):
        plan.lower(0, 0)


def test_a_plan_fixes_the_results_strides(device):
    x, out = random_bytes((5, 7), np.float32), np.zeros((7, 10), np.float32)[:, ::-2]
    plan = cuttpy.plan(
        device.put(x), out=ArraySpec((7, 5), "f4", strides=out.strides, device=device.spec_device)
    )
    assert_same(device.get(plan.execute(device.put(x), out=device.put(out))), x.T)
    with pytest.raises(ValueError, match="needs such an out"):
        plan.execute(device.put(x))


def test_inverse(device):
    x = random_bytes((3, 4, 10), np.int16)[..., ::2]
    plan = cuttpy.plan(device.put(x), (1, 2, 0))
    assert_same(device.get(plan.inverse().execute(plan.execute(device.put(x)))), x)


def test_a_plan_is_immutable_and_outlives_its_cache_entry(device):
    x = random_bytes((30, 40), np.float64)
    plan = cuttpy.plan(device.put(x))
    cuttpy.plan_cache.clear()
    assert_same(device.get(plan.execute(device.put(x))), x.T)
    assert cuttpy.plan_cache.info()[:2] == (0, 0)
    for name in "kernel", "key", "anything":
        with pytest.raises(AttributeError):
            setattr(plan, name, None)


def test_a_pickled_plan_is_planned_again_on_first_use():
    x = random_bytes((30, 40), [("a", "u1"), ("b", "f4")])
    plan = cuttpy.plan(x)
    data = pickle.dumps(plan)
    cuttpy.plan_cache.clear()
    loaded = pickle.loads(data)
    assert loaded == plan
    assert cuttpy.plan_cache.info().misses == 0
    assert_same(loaded.execute(x), x.T)


def test_plans_pickled_in_format_1_load():
    plain, converting, on_a_gpu = pickle.loads((RELEASED / "plans-1.pickle").read_bytes())
    x = np.arange(24, dtype=np.complex64).reshape(2, 3, 4) * 1j
    assert_same(plain.execute(x), x.transpose(2, 0, 1))
    assert_same(converting.execute(x), x.T.conj().astype(np.complex128))
    assert str(on_a_gpu.key) == "2,64,32,1,0,2.cuda:1"


def test_array_specs():
    assert ArraySpec([2, 3], ml_dtypes.bfloat16) == ArraySpec(np.array([2, 3]), "bfloat16", strides=(6, 2))
    assert ArraySpec((2,), "float8_e5m2").strides == (1,)
    for error, message, keywords in [
        (ValueError, "negative", {"shape": (-1,)}),
        (TypeError, "must be an integer", {"shape": (2.0,)}),
        (ValueError, "at most 64", {"shape": (1,) * 65}),
        (ValueError, "spans more than", {"shape": (2**40, 2**40)}),
        (ValueError, "spans more than", {"shape": (1,), "strides": (2**70,)}),
        (ValueError, "has 2 entries", {"strides": (4, 4)}),
        (ValueError, "device='gpu'", {"device": "gpu"}),
        (TypeError, "shape of its own", {"dtype": "(2,)f4"}),
    ]:
        with pytest.raises(error, match=message):
            ArraySpec(**{"shape": (2,), "dtype": "f4"} | keywords)
    with pytest.raises(ValueError, match=r"at most 2\*\*40 bytes"):
        cuttpy.plan(ArraySpec((2**20, 2**20), "f4", device="sm_90"))


def test_a_shape_is_not_taken_for_an_array():
    with pytest.raises(TypeError, match="ArraySpec"):
        cuttpy.plan((2, 3, 4))


def test_integers_are_scaled_only_if_the_plan_names_their_dtype():
    x = np.uint8([[10, 200], [3, 5]])
    typed, untyped = cuttpy.plan(x, dtype="uint8"), cuttpy.plan(x)
    for plan in typed, pickle.loads(pickle.dumps(typed)):
        assert plan.execute(x, alpha=[2, 1.5], bias=-7).tolist() == [[13, 0], [255, 0]]
    for plan in untyped, pickle.loads(pickle.dumps(untyped)):
        with pytest.raises(TypeError, match="pass dtype="):
            plan.execute(x, alpha=2)


def test_plans_pickled_in_format_2_load():
    grouped, integers, on_a_gpu = pickle.loads((RELEASED / "plans-2.pickle").read_bytes())
    x = np.arange(48, dtype="f4").reshape(4, 6, 2)
    result = grouped.execute(x)
    assert_same(result, x.reshape(4, 2, 3, 2).transpose(2, 3, 0, 1).reshape(3, 8, 2).astype("f8"))
    assert result.flags.f_contiguous
    assert integers.execute(np.full((2, 3), 200, "u1"), alpha=2).tolist() == [[255, 255]] * 3
    assert (on_a_gpu.out_shape, on_a_gpu.key.device, on_a_gpu.key.dsize) == ((8, 32, 8), "sm_90", 2)


def test_batch_plans_pickled_in_format_1_load():
    converting, strided, empty = pickle.loads((RELEASED / "batch-plans-1.pickle").read_bytes())
    assert isinstance(converting, cuttpy.BatchPlan)
    xs = [1j * np.arange(6, dtype="c8").reshape(2, 3), 1j * np.arange(24, dtype="c8").reshape(4, 3, 2).T]
    first, second = converting.execute(xs)
    assert_same(first, xs[0].T.conj().astype("c16"))
    assert_same(second, xs[1].transpose(0, 2, 1).conj().astype("c16"))
    (out,) = strided.execute([np.uint8([[1, 2], [3, 200]])], out=[np.zeros((2, 2), "u1").T], alpha=2)
    assert (out.tolist(), len(empty)) == ([[2, 6], [4, 255]], 0)
