"""What a call costs apart from moving bytes."""

import subprocess
import sys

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
def test_execute(race, name):
    x, axes, out = arrays(name)
    plan = cuttpy.plan(x, axes)
    race({"numpy": lambda: np.copyto(out, x.transpose(axes)), "cuttpy": lambda: plan.execute(x, out=out)})


def test_a_torch_tensor(race):
    torch = pytest.importorskip("torch")
    x, axes, _ = arrays("tiny-rank4")
    tensor = torch.from_numpy(x)
    race(
        {
            "on a NumPy array": lambda: cuttpy.transpose(x, axes),
            "cuttpy": lambda: cuttpy.transpose(tensor, axes),
        }
    )


def test_import(race):
    def importing(name):
        return lambda: subprocess.run([sys.executable, "-P", "-c", f"import {name}"], check=True)

    race({"numpy": importing("numpy"), "cuttpy": importing("cuttpy")})
