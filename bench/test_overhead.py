"""What a call costs apart from moving bytes."""

import subprocess
import sys
from functools import partial
from itertools import product

import catalogue
import numpy as np
import pytest

import cuttpy

CASES = {case.name: case for case in catalogue.fixed_cases()}
tiny = pytest.mark.parametrize("name", ["tiny-matrix", "tiny-rank4"])


def arrays(name):
    case = CASES[name]
    x = np.random.default_rng(0).random(case.shape)
    assert np.array_equal(cuttpy.transpose(x, case.axes), x.transpose(case.axes))
    return x, case.axes, x.transpose(case.axes).copy()


@pytest.mark.parametrize("device", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", ["ttc01", "ttc55", "odd-u8", "photo-swap", "qubits-shuffle"])
def test_cold_plan(race, device, name):
    spec = cuttpy.ArraySpec(CASES[name].shape, CASES[name].dtype, device=device)
    race({"cuttpy": lambda: (cuttpy.plan_cache.clear(), cuttpy.plan(spec, CASES[name].axes))})


@tiny
def test_cache_hit_and_allocation(race, name):
    x, axes, _ = arrays(name)
    race({"numpy": lambda: x.transpose(axes).copy(), "cuttpy": lambda: cuttpy.transpose(x, axes)})


@tiny
def test_alpha(race, name):
    x, axes, _ = arrays(name)
    race(
        {
            "numpy": lambda: np.multiply(x.transpose(axes), 2.0, order="C"),
            "cuttpy": lambda: cuttpy.transpose(x, axes, alpha=2.0),
        }
    )


@tiny
def test_execute(race, name):
    x, axes, out = arrays(name)
    plan = cuttpy.plan(x, axes)
    race({"numpy": lambda: np.copyto(out, x.transpose(axes)), "cuttpy": lambda: plan.execute(x, out=out)})


def test_4000_shapes_in_turn(race, request):
    request.addfinalizer(partial(cuttpy.plan_cache.resize, cuttpy.plan_cache.info().maxsize))
    cuttpy.plan_cache.resize(8192)
    xs = [np.ones(shape, np.float32) for shape in product(range(2, 22), range(2, 22), range(2, 12))]

    def ours():
        for x in xs:
            cuttpy.transpose(x, (2, 0, 1))

    def theirs():
        for x in xs:
            x.transpose((2, 0, 1)).copy()

    ours()
    race({"numpy": theirs, "cuttpy": ours})


@tiny
@pytest.mark.parametrize("how", ["plain", "alpha", "requires_grad"])
def test_a_torch_tensor(race, name, how):
    torch = pytest.importorskip("torch")
    x, axes, _ = arrays(name)
    tensor = torch.from_numpy(x).requires_grad_(how == "requires_grad")
    calls = lambda: tensor.permute(axes).contiguous(), lambda: cuttpy.transpose(tensor, axes)
    if how == "alpha":
        calls = (
            lambda: tensor.permute(axes).contiguous().mul_(2.0),
            lambda: cuttpy.transpose(tensor, axes, alpha=2.0),
        )
    race(dict(zip(("torch", "cuttpy"), calls, strict=True)))


def test_a_fresh_38_mb_tensor(race):
    tensor = pytest.importorskip("torch").ones(64, 224, 224, 3)
    x = tensor.numpy()
    race(
        {
            "on a NumPy array": lambda: cuttpy.transpose(x, "NHWC->NCHW"),
            "cuttpy": lambda: cuttpy.transpose(tensor, "NHWC->NCHW"),
        }
    )


def test_import(race):
    def importing(name):
        return lambda: subprocess.run([sys.executable, "-P", "-c", f"import {name}"], check=True)

    race({"numpy": importing("numpy"), "cuttpy": importing("cuttpy")})
