"""Patchify and pixel shuffle into a fresh result, beside einops."""

import numpy as np
import pytest

import cuttpy

einops = pytest.importorskip("einops")
PATCHIFY, SHUFFLE = "b c (h p) (w q) -> b (h w) (p q c)", "b (c p q) h w -> b c (h p) (w q)"
JOBS = {
    "patchify": (PATCHIFY, (64, 3, 224, 224), "float32", 16),
    "patchify-bytes": (PATCHIFY, (64, 3, 224, 224), "uint8", 16),
    "patchify-14": (PATCHIFY, (16, 3, 336, 336), "float16", 14),
    "pixel-shuffle-2": (SHUFFLE, (8, 64, 128, 128), "float32", 2),
    "pixel-shuffle-3": (SHUFFLE, (4, 27, 180, 320), "float32", 3),
    "pixel-shuffle-4": (SHUFFLE, (4, 48, 270, 480), "float16", 4),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_rearrange(race, library, job):
    pattern, shape, dtype, side = JOBS[job]
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype)
    if library == "torch":
        x = pytest.importorskip("torch").from_numpy(x)
    calls = {
        "einops": lambda: einops.rearrange(x, pattern, p=side, q=side),
        "cuttpy": lambda: cuttpy.rearrange(x, pattern, p=side, q=side),
    }
    assert np.array_equal(*[np.asarray(call()) for call in calls.values()])
    race(calls | {"copy": x.copy if library == "numpy" else x.clone})
