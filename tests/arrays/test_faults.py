"""Inputs that have broken other libraries, through each front end. test_ops.py has them on each back end."""

import signal
import sys

import arrays_for_tests as reference
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import cuttpy
from cuttpy._cli import main


class Buffer:
    name = "buffer"
    put, get = staticmethod(memoryview), staticmethod(np.asarray)


class Torch:
    name = "torch"

    def put(self, x):
        import torch

        return torch.from_numpy(x)

    def get(self, x):
        return x.detach().numpy()


class RecordingTorch(Torch):
    name = "autograd"

    def put(self, x):
        return super().put(x).requires_grad_()


class Dask:
    name = "dask"

    def put(self, x):
        import dask.array

        return dask.array.from_array(x, [max(2, (length + 2) // 2) for length in x.shape], name=False)

    def get(self, x):
        return np.asarray(x.compute(scheduler="synchronous"))


class Jax:
    name = "jax"
    get = staticmethod(np.asarray)

    def put(self, x):
        import jax

        return jax.numpy.asarray(x)


FRONT_ENDS = [(Buffer, "numpy"), (Torch, "torch"), (RecordingTorch, "torch"), (Dask, "dask"), (Jax, "jax")]


def front_ends(*names):
    chosen = [
        pytest.param(kind(), id=kind.name, marks=pytest.mark.needs(module))
        for kind, module in FRONT_ENDS
        if not names or kind.name in names
    ]
    return pytest.mark.parametrize("front", chosen)


def check(front, x, axes):
    assert_same(front.get(cuttpy.transpose(front.put(x), axes)), x.transpose(axes))
    assert_same(front.get(cuttpy.transpose_grad(front.put(x.transpose(axes)), axes)), x)


SHAPES = [
    ((2, 3, 5, 1), (1, 2, 3, 0)),
    ((2, 2, 1, 1), (0, 2, 3, 1)),
    ((1, 1), (1, 0)),
    ((), ()),
    ((3, 0, 2), (2, 0, 1)),
    ((2097121, 2), (1, 0)),
    ((65536, 2, 3), (1, 0, 2)),
    ((2,) * 20, np.random.default_rng(0).permutation(20).tolist()),
    ((1, 1, 1, 1, 1, 1, 1, 2) * 8, np.random.default_rng(0).permutation(64).tolist()),
]
each_shape = pytest.mark.parametrize(("shape", "axes"), SHAPES, ids=[f"rank {len(s)}" for s, _ in SHAPES])


@front_ends()
@each_shape
def test_size_one_empty_long_and_high_rank(front, shape, axes):
    check(front, random_bytes(shape, np.float32), axes)


@each_shape
def test_those_shapes_in_files(tmp_path, monkeypatch, shape, axes):
    x = random_bytes(shape, np.float32)
    np.save(tmp_path / "in.npy", x)
    words = [tmp_path / "in.npy", tmp_path / "out.npy", "--memory", "1MiB"]
    words += ["--axes", ",".join(map(str, axes))] if axes else []
    monkeypatch.setattr(sys, "argv", ["cuttpy", "transpose", *map(str, words)])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert not stopped.value.code
    assert_same(np.load(tmp_path / "out.npy"), x.transpose(axes))


@front_ends()
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_views(front):
    x = random_bytes((12, 35, 44), np.float32, skew=4)
    views = [x, x[::2, 1:, ::3], np.broadcast_to(x[:, :1], x.shape), np.asfortranarray(x)]
    views += [sliding_window_view(x[0], 5, axis=1), as_strided(x, (1, 2, 2), (400, 8, 4))]
    if not isinstance(front, Torch):  # which has neither negative nor unaligned strides
        views += [x[::-1, :, ::-1], random_bytes((3, 7, 9), [("flag", "u1"), ("value", "f4")])["value"]]
    for view in views:
        check(front, view, (2, 0, 1))


@front_ends("buffer", "torch", "autograd")
def test_few_elements_over_a_huge_span(front):
    memory = np.zeros(2**29 + 4, np.float32)  # only two pages are ever touched
    x = as_strided(memory, (2, 2), (2147483656, 4))
    x[...] = [[1, 2], [3, 4]]
    check(front, x, (1, 0))


@front_ends()
def test_subnormals_signalling_nans_and_negative_zero(front):
    x = np.resize(np.uint32([1, 0x807FFFFF, 0x7F800001, 0xFFA00000, 0x80000000]), (31, 31)).view(np.float32)
    check(front, x, (1, 0))
    assert_same(front.get(cuttpy.diagonal(front.put(x))), x.diagonal())
    assert_same(front.get(cuttpy.diagonal_grad(front.put(x[0]), x.shape)), np.diag(x[0]))


@front_ends("dask")
@pytest.mark.parametrize("dtype", [">f4", "S3", "V20", "U5", "M8[ns]", "g", "u1,f8"])
def test_dtypes_that_only_numpy_holds(front, dtype):
    x = random_bytes((5, 6), dtype)
    check(front, x, (1, 0))
    assert_same(front.get(cuttpy.diagonal(front.put(x), 1)), x.diagonal(1))


@pytest.mark.needs("dask")
def test_chunks_of_objects():
    x = np.array([[object() for _ in range(6)] for _ in range(5)])
    assert cuttpy.transpose(Dask().put(x)).compute().tolist() == x.T.tolist()


@pytest.mark.needs("dask")
def test_masked_chunks_keep_their_masks():
    x = np.ma.masked_greater(np.arange(30.0).reshape(5, 6) % 7, 3)
    lazy = Dask().put(x)
    assert cuttpy.transpose(lazy).compute().tolist() == x.T.tolist()
    assert cuttpy.diagonal(lazy, 1).compute().tolist() == x.diagonal(1).tolist()
    whole = cuttpy.diagonal_grad(lazy[0], (6, 6)).compute()
    assert whole.tolist() == cuttpy.diagonal_grad(x[0], (6, 6)).tolist()


@front_ends()
def test_axes_in_every_form(front):
    x, axes = random_bytes((3, 4), np.float32), [0, 1]
    for form in (-1, 0), np.array([1, 0]), None:
        assert_same(front.get(cuttpy.transpose(front.put(x), form)), x.T)
    result = cuttpy.transpose(front.put(x), axes)
    axes.reverse()
    assert_same(front.get(result), x)
    assert_same(front.get(cuttpy.transpose(front.put(x), axes)), x.T)


@front_ends()
@pytest.mark.parametrize(
    ("axes", "error", "message"),
    [
        ((0, 0), ValueError, "repeats axis 0"),
        ((0, 1, 2), ValueError, "2 dimensions"),
        ((1.0, 0.0), TypeError, "must be an integer"),
        ((True, False), TypeError, "must be an integer"),
        ((2**32 + 1, 0), np.exceptions.AxisError, "4294967297"),
    ],
)
def test_bad_axes_cold_and_warm(front, axes, error, message):
    x = front.put(np.ones((2, 3), np.float32))
    for _ in range(2):
        with pytest.raises(error, match=message):
            cuttpy.transpose(x, axes)
        front.get(cuttpy.transpose(x, (1, 0)))


@front_ends("buffer", "torch")
def test_a_bad_out_is_refused_with_nothing_written(front):
    memory = np.arange(200.0)
    x = memory[:64].reshape(8, 8)
    for out, message in [
        (x, "overlaps the input"),
        (memory[63:127].reshape(8, 8), "overlaps the input"),
        (as_strided(memory[100:], (8, 8), (0, 8)), "overlaps itself"),
        (memory[100:164].reshape(4, 16), "out has shape"),
        (memory[100:164].reshape(8, 8).view(np.int64), "out has dtype"),
    ]:
        with pytest.raises(ValueError, match=message):
            cuttpy.transpose(front.put(x), out=front.put(out))
    assert_same(memory, np.arange(200.0))
    pairs = memory.reshape(10, 10, 2)
    cuttpy.transpose(front.put(pairs[..., 0]), out=front.put(pairs[..., 1]))
    assert_same(pairs[..., 1], pairs[..., 0].T)


@front_ends()
@pytest.mark.parametrize("axes", [(0, 1), (-1, -3), (2, 1)])
def test_diagonals(front, axes):
    x = random_bytes((3, 10, 6), np.float32)[:, ::2]
    for offset in 0, -1, 4, 5, 6, -3, 2**40, -(2**40):
        where = max(-99, min(99, offset)), *axes  # NumPy wraps the largest offsets
        part = cuttpy.diagonal(front.put(x), offset, *axes)
        assert_same(front.get(part), x.diagonal(*where))
        whole = front.get(cuttpy.diagonal_grad(part, x.shape, offset, *axes))
        assert_same(whole, reference.diagonal_grad(x.diagonal(*where), x.shape, *where))
    with pytest.raises(ValueError, match="same axis"):
        cuttpy.diagonal(front.put(x), 0, 2, -1)


@front_ends()
def test_alpha_one_never_multiplies(front):
    x = np.array([[complex(np.inf, 1), complex(-0.0, -np.inf)]], np.complex64)
    assert_same(front.get(cuttpy.transpose(front.put(x), alpha=1 + 0j, conj=True)), x.T.conj())


@front_ends("buffer", "torch")
def test_beta_zero_never_reads_out(front):
    x, out = np.ones((5, 7), np.float32), np.full((7, 5), np.nan, np.float32)
    cuttpy.transpose(front.put(x), alpha=3, beta=0, out=front.put(out))
    assert_same(out, 3 * x.T)


@pytest.mark.parametrize("device", ["sm_70", " SM_52"])
def test_an_architecture_older_than_the_limit(device):
    with pytest.raises(ValueError, match="sm_75 or later"):
        cuttpy.ArraySpec((2, 2), "f4", device=device)
    assert cuttpy.plan(cuttpy.ArraySpec((2, 2), "f4", device="sm_75")).key.device == "sm_75"


def test_a_packed_pair_of_4_bit_floats_is_one_item():
    torch = pytest.importorskip("torch", "2.8")
    pairs = torch.tensor([[0x10, 0x32], [0x54, 0x76]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    moved = cuttpy.transpose(pairs)
    assert moved.dtype == pairs.dtype
    assert moved.view(torch.uint8).tolist() == [[0x10, 0x54], [0x32, 0x76]]
