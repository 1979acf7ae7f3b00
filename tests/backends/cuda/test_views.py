"""Views in the tiled kernel. The emulator fails a launch that touches a byte outside an array's span."""

from collections import Counter

import arrays_for_tests as reference
import numpy as np
import pytest
import tunings
from emulator import driver
from fuzzing import families
from numpy.lib.stride_tricks import sliding_window_view

import cuttpy

VIEWS = {
    "mirror": ((41, 1001), lambda x: x[:, ::-1], (0, 1)),
    "mirror of pixels": ((37, 333, 3), lambda x: x[:, ::-1], (0, 1, 2)),
    "channels swapped": ((37, 333, 3), lambda x: x[..., ::-1], (0, 1, 2)),
    "channel dropped, to planes": ((37, 333, 4), lambda x: x[..., 2::-1], (2, 0, 1)),
    "crop, to planes": ((41, 400, 3), lambda x: x[2:-2, 13:-54], (2, 0, 1)),
    "step": ((40_001, 3), lambda x: x[:, 1], (0,)),
    "rotation": ((150, 101, 3), np.rot90, (0, 1, 2)),
    "broadcast": ((20_001, 1), lambda x: np.broadcast_to(x, (20_001, 3)), (0, 1)),
    "windows": ((3001,), lambda x: sliding_window_view(x[::-1], 25), (0, 1)),
    "32 channels, to planes": ((3, 1100, 32), lambda x: x, (0, 2, 1)),
    "16 channels, reversed, to planes": ((3, 1101, 16), lambda x: x[:, ::-1], (0, 2, 1)),
    "runs of 5": ((75, 131, 5), lambda x: x, (1, 0, 2)),
    "tiny matrices": ((401, 9, 11), lambda x: x[:, ::-1], (0, 2, 1)),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize(("dtype", "result_dtype"), [("u1", "u1"), ("u2", "u2"), ("u1", "f2")])
def test_a_view_is_staged_and_stored_in_whole_words(emulated, monkeypatch, name, dtype, result_dtype):
    tunings.use_large_boxes(monkeypatch)
    shape, view, axes = VIEWS[name]
    for skew in 0, 6:
        x = view(reference.random_bytes(shape, dtype, skew=skew))
        expected = x.transpose(axes).astype(result_dtype)
        around = reference.random_bytes((expected.size + 16,), result_dtype, skew=skew)
        wanted, out = around.copy(), around[8:-8].reshape(expected.shape)
        wanted[8:-8] = expected.ravel()
        cuttpy.transpose(emulated.put(x), axes, out=emulated.put(out), dtype=result_dtype)
        reference.assert_same(around, wanted)
        kernel = driver.launches[-1]
        assert kernel.entry == "tiled"
        assert dict(kernel.options)["WIDTH"] * out.itemsize >= 4


@pytest.mark.parametrize("result_dtype", ["f2", "f4"])
@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3), (3, 2, 1, 0), (1, 2, 3, 0)])
def test_factors_follow_their_channel_from_step_to_step(emulated, monkeypatch, axes, result_dtype):
    tunings.use_large_boxes(monkeypatch)
    for shape in (5, 16, 132, 3), (7, 13, 131, 3):
        x = reference.random_bytes(shape, "u1")[..., ::-1]
        for axis in 0, 1, 3:
            alpha = np.arange(1, shape[axis] + 1, dtype="f4").reshape(-1, *[1] * (3 - axis))
            result = cuttpy.transpose(emulated.put(x), axes, alpha=alpha, bias=-alpha / 3, dtype=result_dtype)
            reference.assert_same(
                emulated.get(result), (x * alpha - alpha / 3).astype(result_dtype).transpose(axes)
            )
            assert driver.launches[-1].entry == "tiled"


def test_the_members_of_a_family_get_the_right_bytes(emulated, monkeypatch, full):
    tunings.found_small_families(monkeypatch)
    stores = Counter()
    for seed in range(1000 if full else 60):
        cuttpy.plan_cache.clear()
        driver.launches.clear()
        families.check(seed, emulated, 100_000, converted=families.CONVERTED[:1])
        # An array this small gets a tiled kernel at first sight only from its family.
        stores.update(dict(kernel.options).get("STORE") for kernel in driver.launches[1:])
    assert min(stores["aligned"], stores["shifted"]) >= 10
    assert stores["ragged"] + stores["walking"]
