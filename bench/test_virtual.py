"""Virtual arrays, beside NumPy's way and beside the same transpose of a contiguous array."""

import itertools
import mmap

import numpy as np
import pytest
import virtual_calls
import virtual_jobs
from numpy.lib.recfunctions import structured_to_unstructured

import cuttpy
from cuttpy.virtual import pad, stack


@pytest.mark.parametrize("job", virtual_jobs.JOBS, ids=lambda job: job.__name__)
def test_job(race, job):
    calls = job(np, lambda real, rehearsed: real)
    assert np.array_equal(calls["cuttpy"](), calls["numpy"]())
    race(calls)


@pytest.mark.skipif(not hasattr(mmap, "MADV_NOHUGEPAGE"), reason="needs Linux")
def test_columns_by_page_size(race):
    """NumPy asks for huge pages for a large array, and so for the plain result but not for a column."""
    matrix = virtual_jobs.numbers(np, (20_000, 1000), "float32")
    memory = mmap.mmap(-1, matrix.nbytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    huge, small = matrix.T.copy(), np.ndarray(matrix.T.shape, "float32", memory)
    small[...] = huge
    columns, rows = [row.copy() for row in huge], list(matrix.T.copy())
    race(
        {
            "cuttpy": lambda: cuttpy.transpose(matrix, out=stack(columns)),
            "columns on huge pages": lambda: cuttpy.transpose(matrix, out=stack(rows)),
            "plain": lambda: cuttpy.transpose(matrix, out=huge),
            "plain on small pages": lambda: cuttpy.transpose(matrix, out=small),
        }
    )


def test_mixed_records(race):
    records = np.zeros(
        1_000_000,
        [(f"f{k}", kind) for k, kind in enumerate(["f8", "i4", "u1", "f4", "i2", "i8", "u2", "f4"] * 2)],
    )
    for k, name in enumerate(records.dtype.names):
        records[name] = virtual_jobs.numbers(np, len(records), "uint8", k)
    calls = {
        "cuttpy": lambda: cuttpy.transpose([records[name] for name in records.dtype.names], dtype="float32"),
        "numpy": lambda: structured_to_unstructured(records, np.float32),
    }
    assert np.array_equal(*[call() for call in calls.values()])
    race(calls)


@pytest.mark.parametrize("name", virtual_calls.NAMES)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_kilobyte(race, library, name):
    ours, own = virtual_calls.pairs(pytest.importorskip(library))[name]
    assert np.array_equal(ours(), own())
    race({"cuttpy": ours, library: own})


@pytest.mark.parametrize("side", [32, 224])
def test_new_ragged_batches(race, side):
    """They outnumber those that stay cached, so each call is a first one. "warm" repeats one batch."""
    pixels, rng = virtual_jobs.numbers(np, side * side * 3, "uint8"), np.random.default_rng(0)
    shapes = rng.integers(3 * side // 4, side + 1, (200, 64, 2)).tolist()
    batches = [[pixels[: h * w * 3].reshape(h, w, 3) for h, w in batch] for batch in shapes]
    alpha, bias = np.float32([0.017, 0.018, 0.019]), np.float32([-2.1, -2.0, -1.8])
    out, upcoming = np.empty((64, 3, side, side), np.float32), itertools.cycle(batches)

    def ours(images):
        padded = [pad(x, ((0, side - x.shape[0]), (0, side - x.shape[1]), (0, 0))) for x in images]
        return cuttpy.transpose(stack(padded), "NHWC->NCHW", alpha=alpha, bias=bias, dtype="float32", out=out)

    def own(images):
        batch = np.zeros_like(out)
        for place, x in zip(batch, images, strict=True):
            place[:, : x.shape[0], : x.shape[1]] = (x * alpha + bias).transpose(2, 0, 1)
        return batch

    assert np.array_equal(ours(batches[0]), own(batches[0]))
    race(
        {
            "cuttpy": lambda: ours(next(upcoming)),
            "warm": lambda: ours(batches[0]),
            "numpy": lambda: own(next(upcoming)),
        }
    )
