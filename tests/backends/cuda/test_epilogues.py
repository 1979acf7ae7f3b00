"""Conversions and per-channel factors in the tiled kernel, through each of its loops of stores."""

import ml_dtypes
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes

import cuttpy
from cuttpy import ArraySpec

on_gpus = pytest.mark.parametrize(
    "device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)

# Each has its channels on the source's last axis.
JOBS = {
    "the channel seldom changes": ((2, 4096, 3), (0, 2, 1)),
    "the channel changes at each step": ((3, 1024, 16), (0, 2, 1)),
    "planes start anywhere": ((2, 4099, 3), (0, 2, 1)),
    "a thread keeps its channels": ((8192, 3), (0, 1)),
    "a thread's channels rotate": ((4096, 5), (0, 1)),
    "runs are shorter than a word": ((2048, 3, 4), (0, 2, 1)),
}


@on_gpus
@pytest.mark.parametrize("job", JOBS)
def test_each_element_gets_its_channels_factors(device, monkeypatch, job):
    tunings.use_large_boxes(monkeypatch)
    shape, axes = JOBS[job]
    x, alpha = random_bytes(shape, "u1"), np.arange(1, shape[-1] + 1, dtype="f4") / 7
    old = (x.transpose(axes) % 5).astype("f2", order="C")
    for beta in 0, 0.5:
        out = device.put(old.copy())
        cuttpy.transpose(device.put(x), axes, out=out, dtype="f2", alpha=alpha, bias=-alpha, beta=beta)
        assert_same(
            device.get(out), ((x * alpha - alpha).transpose(axes) + beta * old.astype("f4")).astype("f2")
        )


@pytest.mark.gpu
@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_a_gpu_encodes_float8_as_the_host_does(name, wide):
    """Every tie and the values next to it, with NaNs, infinities and subnormals. CuPy has no float8."""
    import torch

    bits = np.arange(1 << 13, dtype="u4") << 19
    x = np.stack([bits, bits + 1, bits - 1, bits + 0x7FFFF]).view("f4").reshape(128, 256)
    if wide == "f8":  # rounding these to float32 first would make them ties
        with np.errstate(invalid="ignore"):
            x = np.concatenate([x[:32] * np.float64(1 + 2**-40), x[:32] * np.float64(1 - 2**-40)])
    given, dtype = torch.from_numpy(x).cuda(), getattr(torch, name)
    result = cuttpy.plan(given, dtype=dtype).execute(given).view(torch.uint8).cpu().numpy()
    assert_same(result, cuttpy.transpose(x, dtype=getattr(ml_dtypes, name)).view("u1"))


@pytest.mark.needs("cupy")
@pytest.mark.parametrize(("architecture", "in_hardware"), [("sm_86", False), ("sm_89", True)])
def test_float8_is_encoded_in_hardware_from_sm_89_on(architecture, in_hardware):
    plan = cuttpy.plan(ArraySpec((8, 8), "f2", device=architecture), dtype=ml_dtypes.float8_e4m3fn)
    assert ("cvt.rn.satfinite.e4m3x2.f32" in plan.lower(0, 1024)[0].ptx) == in_hardware


@pytest.mark.parametrize(
    ("shape", "axes", "src", "dst"),
    [
        ((64, 512, 512, 3), (0, 3, 1, 2), "u1", "f2"),
        ((256, 299, 299, 3), (0, 3, 1, 2), "u1", "f2"),
        ((64, 3, 512, 512), (0, 2, 3, 1), "f4", "u1"),
        ((8192, 8192), (1, 0), "f2", ml_dtypes.float8_e4m3fn),
    ],
)
def test_the_estimate_counts_per_channel_factors_and_stays_within_the_budget(shape, axes, src, dst):
    plan = cuttpy.plan(ArraySpec(shape, src, device="sm_90"), axes, dtype=dst)
    estimate = plan._executable.planned(0, 0).recipe.tiling.estimate
    assert 1.2 * estimate.instructions < estimate.factor_instructions <= 160
    assert f"({estimate.factor_instructions:.0f} with per-channel factors)" in plan.explain()
