import os
import signal

import arrays_for_tests as reference
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy

da = pytest.importorskip("dask.array")
X = random_bytes((9, 11, 7), np.int32)
UNEVEN = ((2, 4, 3), (5, 1, 5), (3, 4))


def check(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same(lazy.compute(), expected)
    for index in np.ndindex(lazy.numblocks):
        block = lazy.to_delayed()[index].compute()
        assert block.flags.c_contiguous
        assert block.shape == tuple(lengths[i] for lengths, i in zip(lazy.chunks, index, strict=True))


def test_transposes_are_lazy_and_permute_the_grid():
    x = da.from_array(X, UNEVEN)
    lazy = cuttpy.transpose(x, (2, 0, 1))
    assert (lazy.chunks, cuttpy.plan_cache.info().misses) == ((UNEVEN[2], *UNEVEN[:2]), 0)
    check(lazy, X.transpose(2, 0, 1))
    check(cuttpy.transpose_grad(lazy, (2, 0, 1)), X)
    check(cuttpy.ascontiguousarray(x.T), X.T)
    check(cuttpy.transpose(x.astype("i2"), alpha=0.5, dtype="f4"), X.T.astype("i2") * np.float32(0.5))
    assert cuttpy.transpose(x, alpha=1, copy=None).name != lazy.name


@pytest.mark.parametrize("where", [(0, 0, 1), (2, 2, 0), (-3, 1, -1), (4, 1, 0), (50, 0, 1), (-9, 0, 2)])
def test_diagonals(where):
    part = cuttpy.diagonal(da.from_array(X, UNEVEN), *where)
    check(part, X.diagonal(*where))
    check(
        cuttpy.diagonal_grad(part, X.shape, *where),
        reference.diagonal_grad(X.diagonal(*where), X.shape, *where),
    )


def test_a_long_gradient_does_not_make_a_huge_block():
    lazy = cuttpy.diagonal_grad(da.ones(100_000, chunks=-1), (100_000, 100_000))
    assert np.prod(lazy.chunksize) * 8 <= 128 << 20
    assert_same(lazy[-2:, -2:].compute(), np.eye(2))


def test_what_is_refused():
    x = da.from_array(X, UNEVEN)
    with pytest.raises(TypeError, match="out= does not apply"):
        cuttpy.transpose(x, out=x.T)
    with pytest.raises(ValueError, match="repeats axis"):
        cuttpy.transpose(x, (0, 0, 1))
    with pytest.raises(ValueError, match="known chunk sizes"):
        cuttpy.diagonal(x[x[:, 0, 0] > 0])


@pytest.mark.gpu
def test_cupy_chunks():
    import cupy

    x = da.from_array(X, UNEVEN).map_blocks(cupy.asarray, meta=cupy.empty((0, 0, 0), X.dtype))
    lazy = cuttpy.diagonal_grad(cuttpy.transpose(x)[0], (11, 9, 9), 0, 1, 2)
    assert isinstance(lazy._meta, cupy.ndarray)
    result = lazy.map_blocks(cupy.asnumpy, meta=np.empty((0, 0, 0), X.dtype)).compute(scheduler="synchronous")
    assert_same(result, reference.diagonal_grad(X.T[0], (11, 9, 9), 0, 1, 2))


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_a_cluster_reuses_plans_keeps_to_its_cores_and_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    x, fuse = random_bytes((4096, 2048), np.float32), tmp_path / "fuse"

    def die_once(block, block_id):
        if block_id == (2, 1) and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    def threads_used():
        import cuttpy._arrays.direct

        used, bind = set(), cuttpy._arrays.direct.bind
        cuttpy._arrays.direct.bind = lambda *args: (used.add(args[4]), bind(*args))[1]
        cuttpy._threads_used = used

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(threads_used)
        chunks = da.from_array(x, (1024, 512)).persist()
        assert_same(cuttpy.transpose(chunks).compute(), x.T)
        counts = client.run(lambda: tuple(__import__("cuttpy").plan_cache.info()[:2])).values()
        assert (sum(map(sum, counts)), max(misses for _, misses in counts)) == (16, 1)
        assert set().union(*client.run(lambda: __import__("cuttpy")._threads_used).values()) == {1}

        fuse.touch()
        midway = cuttpy.transpose(chunks).map_blocks(die_once, meta=x[:0, :0])
        assert_same(cuttpy.transpose_grad(midway).compute(), x)
        assert not fuse.exists()
