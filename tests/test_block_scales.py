"""An alpha and a bias that vary along several axes, on every route."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, assert_same_numbers, random_numbers, scaled

import cuttpy
from cuttpy._request.native import native

TRANSPOSED, KEPT = "R r C c -> (C c) (R r)", "R r C c -> (R r) (C c)"
SPLITTING = "(R r) (C c) -> (C c) (R r)"
BLOCKS = [(128, 128), (1, 32), (1, 128), (32, 1), (3, 5)]


def blocks_of(shape, block, dtype):
    """Weights as (R, r, C, c), and a scale for each block."""
    parts = shape[0] // block[0], block[0], shape[1] // block[1], block[1]
    return random_numbers(parts, dtype), 20 * random_numbers((parts[0], 1, parts[2], 1), "f4", 1)


def as_matrix(parts, pattern=TRANSPOSED):
    matrix = parts.reshape(parts.shape[0] * parts.shape[1], -1)
    return matrix if pattern == KEPT else matrix.T


@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("shrunk", [False, True])
def test_to_float8_and_back(block, shrunk, monkeypatch):
    if shrunk:
        tunings.shrink_the_machine(monkeypatch)
    for shape in (1280, 128), (128, 1280):
        x, alpha = blocks_of(shape, block, "bfloat16")
        small = scaled(x, None, "float8_e4m3fn", alpha)
        for pattern in TRANSPOSED, KEPT:
            assert_same(
                cuttpy.transpose(x, pattern, alpha=alpha, dtype=small.dtype), as_matrix(small, pattern)
            )
            back = cuttpy.transpose(small, pattern, alpha=1 / alpha, dtype=x.dtype)
            assert_same(back, as_matrix(scaled(small, None, x.dtype, 1 / alpha), pattern))


@pytest.mark.parametrize("device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_in_the_tiled_kernel(device, block, monkeypatch, full):
    if not full and block in BLOCKS[2:4]:
        pytest.skip("runs with --full")
    tunings.use_large_boxes(monkeypatch)
    x, scales = blocks_of((256, 256), block, "u1")
    for pattern, dtype in (TRANSPOSED, "f4"), (TRANSPOSED, "f2"), (KEPT, "f4"):
        alpha, bias = (scales / 16).astype(dtype), random_numbers(x.shape[2:], "f4", 2)
        for factors in {"alpha": alpha}, {"alpha": alpha, "bias": bias}:
            given = {name: device.put(each) for name, each in factors.items()}
            result = cuttpy.transpose(device.put(x), pattern, dtype="f2", **given)
            assert_same(device.get(result), as_matrix(scaled(x, None, "f2", **factors), pattern))


@pytest.mark.parametrize("name", [*native.FACTOR_FORMATS, "float8_e4m3fnuz"])
def test_every_code_of_every_float(device, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    if device.name != "cpu" and (
        name not in native.FACTOR_FORMATS or ("8_" in name and device.name == "gpu")
    ):
        pytest.skip("this device cannot hold it")
    codes = np.arange(256, dtype=f"u{dtype.itemsize}") << 8 * (dtype.itemsize - 1)
    x, alpha = np.ones((16, 16, 3), "u1"), codes.view(dtype).reshape(16, 16, 1)[::-1]
    result = cuttpy.transpose(device.put(x), alpha=device.put(alpha), dtype="f4")
    with np.errstate(all="ignore"):
        assert_same_numbers(device.get(result), (x * alpha.astype("f4")).T)


def test_a_factor_is_neither_copied_nor_expanded():
    x, scales = blocks_of((1024, 512), (1, 4), "f2")
    out = np.empty((512, 1024), "f2")
    for alpha in scales, scales.astype("bfloat16")[::-1], np.broadcast_to(np.int8([[2]] * 128), x.shape):
        cuttpy.transpose(x, TRANSPOSED, alpha=alpha, out=out)
        tracemalloc.start()
        cuttpy.transpose(x, TRANSPOSED, alpha=alpha, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < scales.size // 8
        assert_same(out, as_matrix(scaled(x, None, "f2", alpha)))


def test_twelve_axes_may_each_have_their_own_level_and_more_are_refused_untouched():
    x, alpha = random_numbers((2,) * 12, "f4"), random_numbers((2,) * 12, "f4", 1)
    assert_same(cuttpy.transpose(x, alpha=alpha), (x * alpha).T)
    x, out = np.ones((2,) * 13, "f4"), np.zeros((2,) * 13, "f4")
    with pytest.raises(ValueError, match="13 groups of axes, and the limit is 12"):
        cuttpy.transpose(x, alpha=x, out=out)
    assert not out.any()


@pytest.fixture
def job():
    """A matrix, keywords whose alpha goes by the pattern's parts and whose bias by x, and the result."""
    parts, alpha = blocks_of((12, 10), (4, 5), "f4")
    x, bias = parts.reshape(12, 10), random_numbers((10,), "f4", 2)
    expected = ((parts * alpha).reshape(12, 10) + bias).T
    return x, {"lengths": {"r": 4, "c": 5}, "alpha": alpha, "bias": bias}, expected


def test_a_factor_with_more_dimensions_than_x_goes_by_the_parts(job):
    x, keywords, expected = job
    assert_same(cuttpy.transpose(x, SPLITTING, **keywords), expected)
    assert_same(cuttpy.transpose(x, SPLITTING, order="F", **keywords), expected)
    plan = cuttpy.plan(x, SPLITTING, lengths=keywords.pop("lengths"))
    assert_same(plan.execute(x, **keywords), expected)
    with pytest.raises(ValueError, match=r"a dimension for each of the pattern's axes, \(3, 4, 2, 5\)"):
        plan.execute(x, alpha=np.ones((3, 2)))


@pytest.mark.parametrize("block", [(128, 128), (1, 32), (32, 1)], ids=str)
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_a_padded_edge_and_the_way_back(device, block):
    parts, alpha = blocks_of((256, 384), block, "f4")
    x, lengths = parts.reshape(256, 384)[:200, :300], dict(zip("rc", block, strict=True))
    widths, expected = [(0, 56), (0, 84)], as_matrix(scaled(parts, None, "i1", alpha)).copy()
    expected[300:] = expected[:, 200:] = 0
    padded = cuttpy.virtual.pad(device.put(x), widths)
    small = cuttpy.transpose(padded, SPLITTING, lengths=lengths, alpha=device.put(alpha), dtype="i1")
    assert_same(device.get(small), expected)

    out, scales = device.put(np.zeros((200, 300), "f4")), (1 / alpha).transpose(2, 3, 0, 1)
    keywords = {"lengths": lengths, "alpha": device.put(scales), "dtype": "f4"}
    cuttpy.transpose(small, "(C c) (R r) -> (R r) (C c)", out=cuttpy.virtual.pad(out, widths), **keywords)
    restored = (expected.T.reshape(parts.shape) * (1 / alpha)).reshape(256, 384)
    assert_same(device.get(out), restored[:200, :300])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_slab_of_a_transfer_takes_its_share(dtype):
    parts, alpha = blocks_of((256, 192), (8, 32), "f4")
    keywords = {"lengths": {"r": 8, "c": 32}, "alpha": alpha, "dtype": dtype, "memory": "256KiB"}
    result = cuttpy.transpose(parts.reshape(256, 192), SPLITTING, device="cuda", **keywords)
    assert_same(result.get(), as_matrix(scaled(parts, None, dtype, alpha)))


@pytest.mark.needs("jax")
def test_jax(job):
    import jax.numpy as jnp

    x, keywords, expected = job
    assert_same(np.asarray(cuttpy.transpose(jnp.asarray(x), SPLITTING, **keywords)), expected)


@pytest.mark.needs("dask")
@pytest.mark.parametrize("lazy", [False, True])
def test_dask(job, lazy):
    import dask.array as da

    x, keywords, expected = job
    whole = np.repeat(np.repeat(keywords["alpha"][:, 0, :, 0], 4, 0), 5, 1)
    inner = np.broadcast_to(keywords["alpha"], (3, 4, 2, 5))
    for pattern, alpha in (
        (SPLITTING, keywords["alpha"]),
        (SPLITTING, inner),
        (SPLITTING, whole),
        (None, whole),
    ):
        own = keywords | {"alpha": da.from_array(alpha, 2) if lazy else alpha}
        own["lengths"] = pattern and own["lengths"]
        assert_same(cuttpy.transpose(da.from_array(x, (5, 5)), pattern, **own).compute(), expected)


@pytest.mark.needs("h5py")
def test_a_dataset(tmp_path):
    import h5py

    parts, alpha = blocks_of((512, 384), (128, 32), "f4")
    with h5py.File(tmp_path / "w.h5", "w") as file:
        x = file.create_dataset("w", data=parts.reshape(512, 384), chunks=(64, 48))
        result = cuttpy.transpose(x, SPLITTING, lengths={"r": 128, "c": 32}, alpha=alpha, memory="256KiB")
    assert_same(result, as_matrix(parts * alpha))


@pytest.mark.needs("xarray")
def test_xarray_broadcasts_by_name():
    import xarray as xr

    x = xr.DataArray(random_numbers((3, 4, 5), "f4"), dims=("t", "y", "x"))
    alpha, bias = x.isel(y=0).T, x.isel(t=1, x=2)
    result = cuttpy.transpose(x, ("x", "t", "y"), alpha=alpha, bias=bias)
    assert_same(result.values, (x * alpha + bias).transpose("x", "t", "y").values)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("route", ["eager", "compiled", "func"])
def test_torch_and_its_gradient(job, route):
    import torch

    x, keywords, expected = job
    given = {name: each if name == "lengths" else torch.from_numpy(each) for name, each in keywords.items()}
    grad, targets = random_numbers(expected.shape, "f4", 3), []

    def function(x):
        return cuttpy.transpose(x, SPLITTING, **given)

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes if "cuttpy" in str(node.target))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    if route == "func":
        result, pull_back = torch.func.vjp(function, torch.from_numpy(x))
        (found,) = pull_back(torch.from_numpy(grad))
    else:
        leaf = torch.from_numpy(x).requires_grad_()
        result = (
            torch.compile(function, fullgraph=True, backend=backend) if route == "compiled" else function
        )(leaf)
        (found,) = torch.autograd.grad(result, leaf, torch.from_numpy(grad))
    assert_same(result.detach().numpy(), expected)
    assert_same(found.numpy(), (grad.T.reshape(3, 4, 2, 5) * keywords["alpha"]).reshape(12, 10))
    assert len(targets) == (route == "compiled")
