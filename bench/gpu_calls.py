"""What a CUDA call costs the host, in microseconds, beside the array library's own: a warm call, a shape's
first sight, and a batch. bench/gpu.py reports these too.

The first two are the time until the call returns. A batch is timed until the device has finished.
"""

import random
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import mean, median

import numpy as np
import report
import virtual_calls

import cuttpy

SHAPE, AXES = (2, 32, 48, 32), (0, 2, 3, 1)


def warm_calls(cupy):
    """Pairs of ours and theirs."""
    x = cupy.empty(SHAPE, "float32")
    out, plan = cuttpy.transpose(x, AXES), cuttpy.plan(x, AXES)
    pairs = {
        "CuPy": (lambda: cuttpy.transpose(x, AXES), lambda: x.transpose(AXES).copy()),
        "CuPy, `out=`": (
            lambda: cuttpy.transpose(x, AXES, out=out),
            lambda: cupy.copyto(out, x.transpose(AXES)),
        ),
        "CuPy, `execute`": (lambda: plan.execute(x, out=out), lambda: cupy.copyto(out, x.transpose(AXES))),
        "CuPy, `dtype=`": (
            lambda: cuttpy.transpose(x, AXES, dtype="float16"),
            lambda: x.transpose(AXES).astype("float16", "C"),
        ),
        "CuPy, `alpha=`": (
            lambda: cuttpy.transpose(x, AXES, alpha=3.0, out=out),
            lambda: cupy.multiply(x.transpose(AXES), 3.0, out=out),
        ),
        "CuPy, `diagonal`": (lambda: cuttpy.diagonal(x, 0, 1, 3), lambda: x.diagonal(0, 1, 3).copy()),
    }
    pairs |= {f"CuPy, `{name}`": pair for name, pair in virtual_calls.pairs(cupy).items()}
    if not (find_spec("torch") and (torch := import_module("torch")).cuda.is_available()):
        return pairs
    t = torch.empty(SHAPE, device="cuda")
    target, leaf = cuttpy.transpose(t, AXES), torch.empty_like(t, requires_grad=True)
    pairs |= {
        "torch": (lambda: cuttpy.transpose(t, AXES), lambda: t.permute(AXES).contiguous()),
        "torch, `out=`": (
            lambda: cuttpy.transpose(t, AXES, out=target),
            lambda: target.copy_(t.permute(AXES)),
        ),
        "torch, `execute`": (lambda: plan.execute(t, out=target), lambda: target.copy_(t.permute(AXES))),
        "torch, `dtype=`": (
            lambda: cuttpy.transpose(t, AXES, dtype=torch.half),
            lambda: t.permute(AXES).to(torch.half, memory_format=torch.contiguous_format),
        ),
        "torch, `requires_grad`": (
            lambda: cuttpy.transpose(leaf, AXES),
            lambda: leaf.permute(AXES).contiguous(),
        ),
    }
    virtual = virtual_calls.pairs(torch, device="cuda")
    return pairs | {f"torch, `{name}`": pair for name, pair in virtual.items()}


def microseconds(call, wait, repeats=1):
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats * 1e6


def least(calls, wait, rounds, repeats=1):
    times = [[microseconds(call, wait, repeats) for call in calls] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def new_shapes(cupy, tiny):
    """Lists of an array and its axes, none of which comes twice."""
    rng, longest, qubits = random.Random(0), 20 if tiny else 4096, 6 if tiny else 16
    lengths = [longest, *rng.sample(range(16, longest), 2 if tiny else 1999)]
    tokens, frames = cupy.empty((1, longest, 32, 128), "float16"), cupy.empty((longest, 80), "float32")
    state = cupy.empty((2,) * qubits, "complex64")
    return {
        "keys of a new length": [(tokens[:, :length], AXES) for length in lengths],
        "frames of a new length": [(frames[:length], (1, 0)) for length in lengths],
        "qubits in a new order": [(state, rng.sample(range(qubits), qubits)) for _ in lengths[:200]],
    }


def first_sights(name, problems, wait):
    """Every kernel is compiled and the pool is filled beforehand, but no plan is kept."""

    def times(call):
        cuttpy.plan_cache.clear()
        return [microseconds(partial(call, x, axes), wait) for x, axes in problems]

    for _ in range(2):
        ours, theirs = times(cuttpy.transpose), times(lambda x, axes: x.transpose(axes).copy())
    return {f"CuPy, {name}, {how.__name__}": [how(ours), how(theirs)] for how in (median, mean)}


def batches(cupy, wait, count, rounds):
    rng, axes = np.random.default_rng(0), (2, 0, 3, 1)
    xs = [cupy.empty(tuple(rng.integers(2, 12, 4).tolist())) for _ in range(count)]
    outs, plan = cuttpy.transpose_many(xs, axes), cuttpy.plan_many(xs, axes)
    calls = (
        lambda: (cuttpy.transpose_many(xs, axes), wait()),
        lambda: (plan.execute(xs, out=outs), wait()),
        lambda: ([x.transpose(axes).copy() for x in xs], wait()),
    )
    at_once, held, theirs = least(calls, wait, rounds)
    return {f"CuPy, {count} blocks": [at_once, theirs], f"CuPy, {count} blocks, held, `out=`": [held, theirs]}


def table(tiny=False):
    import cupy

    wait = cupy.cuda.runtime.deviceSynchronize
    # Few enough repeats that the launch queue never fills.
    rounds, repeats = (1, 1) if tiny else (50, 100)
    rows = {name: least(pair, wait, rounds, repeats) for name, pair in warm_calls(cupy).items()}
    for name, problems in new_shapes(cupy, tiny).items():
        rows |= first_sights(name, problems, wait)
    rows |= batches(cupy, wait, *((5, 1) if tiny else (3000, 5)))
    lines = [
        [name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}"]
        for name, (ours, theirs) in rows.items()
    ]
    return report.table(["Call, µs", "cuttpy", "The library's own", "Ratio"], lines)


if __name__ == "__main__":
    print(table())
