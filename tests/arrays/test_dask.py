import os
import random
import signal
import subprocess
import sys

import arrays_for_tests as reference
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from fuzzing.datasets import draw_pattern

import cuttpy

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
X = random_bytes((9, 11, 7), np.int32)
UNEVEN = ((2, 4, 3), (5, 1, 5), (3, 4))


def check(lazy, expected, order="C"):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same(lazy.compute(scheduler="synchronous").astype(lazy.dtype), expected)
    graph, keys = lazy.__dask_graph__(), list(dask.core.flatten(lazy.__dask_keys__()))
    for (_, *index), block in zip(keys, dask.get(dict(graph), keys), strict=True):
        assert block.flags[order]
        assert block.dtype == expected.dtype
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


def test_a_gradient_of_big_endian_items():
    grad = np.arange(5, dtype=">i4")
    lazy = cuttpy.diagonal_grad(da.from_array(grad, 2), (8, 5), -3)
    check(lazy, reference.diagonal_grad(grad, (8, 5), -3, 0, 1))


@pytest.mark.parametrize("chunks", [(2, 3, -1), {0: -1, -1: 2}, (-1, None, 1), 4, "auto"], ids=str)
@pytest.mark.parametrize("before", [(1, 11, 7), (9, 2, 2)], ids=["frames", "series"])
def test_rechunking_gives_dasks_own_chunks(before, chunks):
    x = da.from_array(X, before)
    for order in "CF":
        lazy = cuttpy.transpose(x, (1, 2, 0), chunks=chunks, order=order)
        assert lazy.chunks == x.transpose((1, 2, 0)).rechunk(chunks).chunks
        check(lazy, X.transpose(1, 2, 0), order)


def test_groups_whatever_the_chunks():
    rng = random.Random(0)
    for _ in range(60):
        parts = [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 5))]
        axes, lengths, shape, arrange = draw_pattern(rng, parts)
        values, order = random_bytes(shape, np.uint16), rng.choice("CCF")
        x = da.from_array(values, tuple(rng.randint(-(-n // 3), n) for n in shape))
        lazy = cuttpy.transpose(x, axes, lengths=lengths, order=order, chunks=rng.choice([None, None, 5]))
        check(lazy, arrange(values), order)
    check(cuttpy.rearrange(da.ones((0, 4)), "a (b c) -> c (a b)", c=2), np.ones((2, 0)))


@pytest.mark.parametrize("pattern", ["a b c -> c a b", "a (b d) c -> (d c) b a"])
def test_factors_follow_their_chunks_and_stay_lazy(pattern):
    values = random_bytes((5, 12, 3), np.uint8)
    x, along = da.from_array(values, (2, 5, 2)), np.linspace(-2, 2, 12)[:, None]
    keywords = {"lengths": {"d": 4} if "d" in pattern else None}
    for alpha, bias, dtype in [([1, 2, 3], 0.5, "f4"), (along, along * 9, "i2"), (2, [[7]], ">f8")]:
        expected = cuttpy.transpose(values, pattern, alpha=alpha, bias=bias, dtype=dtype, **keywords)
        lazily = da.from_array(np.asarray(alpha, float), 2)
        for factor, chunks in (alpha, None), (lazily, 4):
            lazy = cuttpy.transpose(
                x, pattern, alpha=factor, bias=bias, dtype=dtype, chunks=chunks, **keywords
            )
            check(lazy, expected)
    with pytest.raises(ValueError, match="does not broadcast"):
        cuttpy.transpose(x, alpha=[1, 2], dtype="f4")


def test_groups_do_not_make_a_huge_block():
    lazy = cuttpy.rearrange(da.ones(2**28, chunks=2**23), "(a b) -> (b a)", b=2**14)
    assert max(lazy.chunks[0]) * 8 <= 128 << 20


def test_array_expressions():
    """Dask reads this setting once, so it takes a process of its own."""
    pytest.importorskip("dask", "2026.1")
    chosen = "lazy or diagonals or big_endian or groups or (rechunking and auto)"
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    subprocess.run(command, env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}, check=True)


def test_a_long_gradient_does_not_make_a_huge_block():
    lazy = cuttpy.diagonal_grad(da.ones(100_000, chunks=-1), (100_000, 100_000))
    assert np.prod(lazy.chunksize) * 8 <= 128 << 20
    assert_same(lazy[-2:, -2:].compute(), np.eye(2))


def test_what_is_refused():
    x = da.from_array(X, UNEVEN)
    with pytest.raises(TypeError, match="out= does not apply"):
        cuttpy.transpose(x, out=x.T)
    with pytest.raises(TypeError, match="memory= does not apply"):
        cuttpy.transpose(x, memory="1GiB")
    with pytest.raises(ValueError, match="has 2 entries"):
        cuttpy.transpose(x, chunks=(1, 2))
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
        import cuttpy._arrays.dispatch

        used, bind = set(), cuttpy._arrays.dispatch.bind
        cuttpy._arrays.dispatch.bind = lambda *args: (used.add(args[4]), bind(*args))[1]
        cuttpy._threads_used = used

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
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

        frames = da.from_array(x.reshape(64, 256, 512), (4, 256, 512)).persist()
        for method in "tasks", "p2p":
            with dask.config.set({"array.rechunk.method": method}):
                series = cuttpy.transpose(frames, "t y x -> y x t", chunks=(128, 128, -1))
                assert series.chunksize == (128, 128, 64)
                assert_same(series.compute(), x.reshape(64, 256, 512).transpose(1, 2, 0))

        fuse.touch()
        midway = cuttpy.transpose(chunks).map_blocks(die_once, meta=x[:0, :0])
        assert_same(cuttpy.transpose_grad(midway).compute(), x)
        assert not fuse.exists()
