"""Large arrays in other ways: fresh results, growth, cliffs, views, epilogues and files."""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import catalogue
import numpy as np
import pytest

import cuttpy
from cuttpy._cli.peers import host, random_array

CASES = {case.name: case for case in catalogue.fixed_cases()}


def prepared(shape, axes, dtype):
    x = random_array(shape, np.dtype(dtype))
    out = cuttpy.transpose(x, axes)
    assert np.array_equal(out[-1], x.transpose(axes)[-1])
    return x, out


@pytest.mark.parametrize(
    "name", ["ttc01", "ttc13", "ttc42", "ttc55", "matrix-fp8", "volume-zyx", "photo-chw", "odd-u8"]
)
def test_allocating(race, name):
    x, _ = prepared(*CASES[name][2:5])
    race({"x.copy()": x.copy, "cuttpy": lambda: cuttpy.transpose(x, CASES[name].axes)})


@pytest.mark.large
@pytest.mark.parametrize("megabytes", [100, 500, 2000])
def test_growth(race, megabytes):
    side = round((megabytes * 1e6 / 4) ** 0.5)
    x, out = prepared((side, side), (1, 0), "float32")
    race({"copy": lambda: np.copyto(out, x), "cuttpy": lambda: cuttpy.transpose(x, out=out)})


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_power_of_two(race, dtype):
    (x, out), (odd, odd_out) = (prepared((4096, columns), (1, 0), dtype) for columns in (4096, 4097))
    race(
        {
            "4096x4097": lambda: cuttpy.transpose(odd, out=odd_out),
            "cuttpy": lambda: cuttpy.transpose(x, out=out),
        }
    )


def test_ascontiguousarray(race):
    x, _ = prepared(*CASES["ttc19"][2:5])
    view = x.transpose(CASES["ttc19"].axes)
    race(
        {
            "transpose": lambda: cuttpy.transpose(x, CASES["ttc19"].axes),
            "cuttpy": lambda: cuttpy.ascontiguousarray(view),
        }
    )


@pytest.mark.parametrize(
    "name", [pytest.param(f"ttc{n:02}", marks=[pytest.mark.large] * (n % 14 != 1)) for n in range(1, 58)]
)
def test_accumulate(race, name):
    shape, axes = CASES[name].shape, CASES[name].axes
    x, out = np.random.default_rng(0).random(shape), np.ones([shape[axis] for axis in axes])
    cuttpy.transpose(x, axes, beta=1, out=out)
    assert np.array_equal(out[-1], x.transpose(axes)[-1] + 1)
    flat, flat_out = x.reshape(-1), out.reshape(-1)

    def add(start, stop):
        flat_out[start:stop] += flat[start:stop]

    race(
        {
            "threaded out += x": partial(host.in_parts, x.size, add),
            "cuttpy": lambda: cuttpy.transpose(x, axes, beta=1, out=out),
        }
    )


@pytest.mark.parametrize("shape", [(1, 1080, 1920, 3), (256, 224, 224, 3), (1, 3648, 5472, 3)], ids=str)
def test_image_to_scaled_float(race, shape):
    x, scale = random_array(shape, np.dtype("uint8")), np.float32(1 / 255)
    view = x.transpose(0, 3, 1, 2)
    out = cuttpy.transpose(x, "NHWC->NCHW", alpha=scale, dtype="float32")
    assert np.array_equal(out, view * scale)
    calls = {"numpy": lambda: np.multiply(view, scale, out=out)}
    if find_spec("torch"):
        import torch

        source, target = torch.from_numpy(view), torch.from_numpy(out)
        calls["torch"] = lambda: target.copy_(source).mul_(1 / 255)
    race(calls | {"cuttpy": lambda: cuttpy.transpose(x, "NHWC->NCHW", alpha=scale, dtype="float32", out=out)})


@pytest.mark.large
def test_a_4_gib_file(race, tmp_path, request, monkeypatch):
    monkeypatch.setattr(request.config.option, "rounds", 2)
    source, target = tmp_path / "in.npy", tmp_path / "out.npy"
    x = np.lib.format.open_memmap(source, "w+", np.float32, (32768, 32768))
    x[...] = np.arange(32768, dtype=np.float32)
    x.flush()

    def run(*command):
        target.unlink(missing_ok=True)
        subprocess.run([*command, source, target], check=True)
        with target.open("rb") as file:
            os.fsync(file.fileno())

    ours = partial(run, sys.executable, "-P", "-m", "cuttpy", "transpose")
    race({"cp": partial(run, "cp"), "cuttpy": ours})
    assert (np.load(target, "r")[12345] == 12345).all()
    source.unlink()
    target.unlink()
