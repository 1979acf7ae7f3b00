"""Shapes that were never seen before, from an empty cache, and thousands of small arrays at once."""

import random
import time
from importlib.util import find_spec

import numpy as np
import pytest

import cuttpy


def with_peers(ours, xs, axes):
    """Each peer is a loop that keeps its results, as ours does."""
    pairs = list(zip(xs, axes, strict=True))
    assert all(np.array_equal(y, x.transpose(order)) for y, (x, order) in zip(ours(), pairs, strict=True))
    calls = {"numpy": lambda: [x.transpose(order).copy() for x, order in pairs]}
    if find_spec("torch"):
        import torch

        tensors = [(torch.from_numpy(x), order) for x, order in pairs]
        calls["torch"] = lambda: [x.permute(order).contiguous() for x, order in tensors]
    return calls | {"cuttpy": ours}


def one_by_one(xs, axes):
    """Results are dropped as they come, so that page faults hide nothing."""

    def loop(call, arrays):
        def run():
            for x, order in zip(arrays, axes, strict=True):
                call(x, order)

        return run

    assert all(np.array_equal(cuttpy.transpose(x, a), x.transpose(a)) for x, a in zip(xs, axes, strict=True))
    calls = {"numpy": loop(lambda x, order: x.transpose(order).copy(), xs)}
    if find_spec("torch"):
        import torch

        calls["torch"] = loop(lambda x, order: x.permute(order).contiguous(), list(map(torch.from_numpy, xs)))
    return calls | {"cuttpy": loop(cuttpy.transpose, xs)}


def from_an_empty_cache(call):
    cuttpy.plan_cache.clear()
    time.sleep(0.02)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def test_2000_sequence_lengths(race):
    frames = np.random.default_rng(0).random((4096, 80), np.float32)
    xs = [frames[:length] for length in random.Random(0).sample(range(16, 4097), 2000)]
    race(one_by_one(xs, [(1, 0)] * len(xs)), timer=from_an_empty_cache)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_200_orders_of_16_qubits(race, dtype):
    rng, state = random.Random(0), np.arange(2**16).astype(dtype).reshape((2,) * 16)
    race(
        one_by_one([state] * 200, [tuple(rng.sample(range(16), 16)) for _ in range(200)]),
        timer=from_an_empty_cache,
    )


def blocks():
    rng = np.random.default_rng(0)
    return [rng.random(rng.integers(2, 12, 4)) for _ in range(3000)]


def test_1000_tiny_shapes(race):
    """The difference in milliseconds is what a first sight costs, in microseconds."""
    xs = [np.ones((a, b, c), np.float32) for a in range(2, 12) for b in range(2, 12) for c in range(2, 12)]
    race(one_by_one(xs, [(2, 0, 1)] * len(xs)), timer=from_an_empty_cache)


AXES = [(2, 0, 3, 1), (3, 2, 1, 0), (0, 2, 1, 3)]


@pytest.mark.parametrize("axes", AXES, ids=str)
def test_3000_blocks(race, axes):
    xs = blocks()
    race(with_peers(lambda: cuttpy.transpose_many(xs, axes), xs, [axes] * len(xs)))


@pytest.mark.parametrize("axes", AXES, ids=str)
def test_3000_blocks_by_a_held_plan_into_out(race, axes):
    xs = blocks()
    plan, outs = cuttpy.plan_many(xs, axes), cuttpy.transpose_many(xs, axes)

    def into_out():
        for x, out in zip(xs, outs, strict=True):
            np.copyto(out, x.transpose(axes))

    race({"numpy into out": into_out} | with_peers(lambda: plan.execute(xs, out=outs), xs, [axes] * len(xs)))
