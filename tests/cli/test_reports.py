import json
import sys
from typing import get_args

import pytest

import cuttpy
from cuttpy._cli import doctor
from cuttpy._planner.cuda.mapping import StoreMode
from cuttpy._request.native import native


@pytest.mark.parametrize(
    "shape", [["8,1,32,64"], ["8x1x32x64"], ["(8,", "1,", "32,", "64)"], ["8", "1", "32", "64"]]
)
def test_explain(command, shape):
    words = "explain", "--shape", *shape, "--axes", "3,1,0,2", "--dtype", "bfloat16", "--device", "sm_90"
    plan = cuttpy.plan(cuttpy.ArraySpec((8, 1, 32, 64), "bfloat16", device="sm_90"), (3, 1, 0, 2))
    assert command(*words) == (0, plan.explain() + "\n")
    assert json.loads(command(*words, "--json")[1])["key"] == "3,64,32,8,1,2,0,2.sm_90"


def test_explain_refuses_what_it_cannot_read(command):
    assert "ambiguous" in command("explain", "--shape", "1,000,3")[1]
    assert "dtype='floaty'" in command("explain", "--shape", "2,3", "--dtype", "floaty")[1]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bench(command, where):
    words = "bench", "--shape", "30,20,3", "--axes", "HWC->CHW", "--dtype", "uint8", "--device", where
    results = json.loads(command(*words, "--json")[1])["results"]
    assert {"copy", "cuttpy", "numpy" if where == "cpu" else "cupy"} <= results.keys()
    assert results["cuttpy"]["share_of_copy"] == results["copy"]["seconds"] / results["cuttpy"]["seconds"]
    assert "share of a copy" in command(*words)[1]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_doctor_checks_every_family(command, where):
    status, printed = command("doctor", "--json")
    findings = {finding["subject"]: finding["status"] for finding in json.loads(printed)}
    assert status == 0
    assert {findings[f"{where} {name}"] for name in [*doctor.CHECKS, "convert"]} == {"ok"}


def test_doctors_checks_reach_every_family():
    def family(device, shape, axes, dtype):
        executable = cuttpy.plan(cuttpy.ArraySpec(shape, dtype, device=device), axes)._executable
        if device == "cpu":
            return executable.planned().program.first_box.move.kernel.name
        recipe = executable.planned(0, 0).recipe
        return recipe.tiling.mapping.store if recipe.tiling else recipe.kernel

    families = {family(device, *check) for check in doctor.CHECKS.values() for device in ("cpu", "sm_90")}
    assert families == {*native.MicroKernel.__members__, *get_args(StoreMode), "copy", "generic"}


def test_doctor_notices_wrong_bytes_and_says_what_is_missing(command, monkeypatch):
    monkeypatch.setattr(doctor, "transpose", lambda x, axes, **_: x)
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, printed = command("doctor")
    assert status == 1
    assert "wrong bytes" in printed
    assert 'pip install ".[cuda13]"' in printed
