"""Virtual arrays, beside NumPy's way and beside the same transpose of a contiguous array."""

import numpy as np
import pytest
import virtual_jobs
from numpy.lib.recfunctions import structured_to_unstructured

import cuttpy
from cuttpy.virtual import concatenate, pad, roll, stack, take


@pytest.mark.parametrize("job", virtual_jobs.JOBS, ids=lambda job: job.__name__)
def test_job(race, job):
    calls = job(np, lambda real, rehearsed: real)
    assert np.array_equal(calls["cuttpy"](), calls["numpy"]())
    race(calls)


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


@pytest.mark.parametrize("name", ["pad", "roll", "take", "stack", "concatenate"])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_kilobyte(race, library, name):
    xp = pytest.importorskip(library)
    x, indices = (
        xp.asarray(virtual_jobs.numbers(np, (16, 16), "float32")),
        xp.asarray(np.arange(16)[::-1].copy()),
    )
    parts, widths = [x[k : k + 4] for k in range(0, 16, 4)], ((0, 2), (1, 1))
    if library == "numpy":
        own = {
            "pad": lambda: np.pad(x, widths).T.copy(),
            "roll": lambda: np.roll(x, 3, 0).T.copy(),
            "take": lambda: np.take(x, indices, 0).T.copy(),
            "stack": lambda: np.stack(parts).T.copy(),
            "concatenate": lambda: np.concatenate(parts).T.copy(),
        }
    else:
        own = {
            "pad": lambda: xp.nn.functional.pad(x, (1, 1, 0, 2)).T.contiguous(),
            "roll": lambda: xp.roll(x, 3, 0).T.contiguous(),
            "take": lambda: xp.index_select(x, 0, indices).T.contiguous(),
            "stack": lambda: xp.stack(parts).permute(2, 1, 0).contiguous(),
            "concatenate": lambda: xp.cat(parts).T.contiguous(),
        }
    ours = {
        "pad": lambda: cuttpy.transpose(pad(x, widths)),
        "roll": lambda: cuttpy.transpose(roll(x, 3, 0)),
        "take": lambda: cuttpy.transpose(take(x, indices)),
        "stack": lambda: cuttpy.transpose(stack(parts)),
        "concatenate": lambda: cuttpy.transpose(concatenate(parts)),
    }
    assert np.array_equal(ours[name](), own[name]())
    race({"cuttpy": ours[name], library: own[name]})
