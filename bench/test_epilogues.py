"""What a factor for each channel, or a conversion, costs beside the call without it."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import cuttpy
from cuttpy._cli.peers import host

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def images(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def into_one_result(x, axes, **keywords):
    return partial(cuttpy.transpose, x, axes, out=cuttpy.transpose(x, axes, **keywords), **keywords)


@pytest.mark.parametrize("pattern", ["NHWC->NCHW", "NHWC->NHWC"])
def test_bgr_to_normalised_rgb(race, pattern):
    x = images((64, 224, 224, 3))
    ours = into_one_result(x[..., ::-1], pattern, alpha=1 / (255 * STD), bias=-MEAN / STD, dtype="f4")
    assert np.allclose(ours().flat[0], (x[0, 0, 0, 2] / 255 - MEAN[0]) / STD[0], atol=1e-6)
    race({"scalar alpha": into_one_result(x, pattern, alpha=1 / 255, dtype="f4"), "cuttpy": ours})


@pytest.mark.parametrize(
    ("shape", "axes"), [((4096, 4096), (1, 0)), ((3000, 5001), (1, 0)), ((256, 256, 256), (2, 0, 1))], ids=str
)
def test_big_endian_to_native(race, shape, axes):
    x = np.random.default_rng(0).random(shape, np.float32)
    ours, plain = into_one_result(x.astype(">f4"), axes, dtype="f4"), into_one_result(x, axes)
    assert np.array_equal(ours(), plain())
    race({"plain transpose": plain, "cuttpy": ours})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((8192, 8192), (1, 0)),
        ((5000, 7001), (1, 0)),
        ((14336, 4096), (1, 0)),
        ((48, 1024, 16, 64), (0, 2, 3, 1)),
    ],
    ids=str,
)
def test_scaled_to_float8(race, shape, axes, dtype):
    x = images(shape).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    ours = into_one_result(x, axes, alpha=0.37, dtype="float8_e4m3fn")
    race({"plain transpose": into_one_result(x, axes), "cuttpy": ours})


@pytest.mark.parametrize(
    ("shape", "axes", "src", "dst"),
    [
        ((256, 224, 224, 3), (0, 3, 1, 2), "uint8", "float16"),
        ((1, 3648, 5472, 3), (0, 3, 1, 2), "uint8", "float16"),
        ((6000, 6000), (1, 0), "uint8", "float16"),
        ((128, 3, 224, 224), (0, 2, 3, 1), "float32", "uint8"),
        ((4000, 4000), (1, 0), "int64", "float32"),
    ],
    ids=str,
)
def test_scaled_conversion(race, shape, axes, src, dst):
    x = images(shape).astype(src)
    ours = into_one_result(x, axes, alpha=0.5, dtype=dst)
    source = np.ones((x.nbytes + ours().nbytes) // 2, np.uint8)
    target = source.copy()

    def copy(start, stop):
        target[start:stop] = source[start:stop]

    race({"threaded copy of the same traffic": partial(host.in_parts, source.size, copy), "cuttpy": ours})
