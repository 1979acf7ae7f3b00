"""Schedules for arrays far too large to run here. tests/test_inplace.py runs small ones."""

import math
import random

import pytest

from cuttpy._planner.inplace import default_memory, least_memory, schedule, tuning
from cuttpy._planner.inplace.gather import cuts
from cuttpy._planner.inplace.steps import Copy, Cycles, fused
from cuttpy._planner.problem import Loop
from cuttpy._request.key import make_key
from cuttpy._request.layout import reach

SMOOTH = sorted({2**a * 3**b * 5**c for a in range(34) for b in range(4) for c in range(4)})


def next_prime(n):
    while any(n % d == 0 for d in range(2, math.isqrt(n) + 1)):
        n += 1
    return n


def next_smooth(n):
    return next(each for each in SMOOTH if each >= n)


def draw(seed, adjust=int):
    """From 1 to 60 GB or so."""
    rng = random.Random(seed)
    rank, size = rng.choice([2, 2, 3, 3, 4, 5, 6, 8]), rng.choice([1, 2, 4, 4, 8, 12])
    items, weights = 10 ** rng.uniform(9, 10.8) / size, [rng.random() + 0.03 for _ in range(rank)]
    shape = tuple(adjust(max(2, round(items ** (weight / sum(weights))))) for weight in weights)
    axes = tuple(range(rank))
    while axes == tuple(range(rank)):
        axes = tuple(rng.sample(axes, rank))
    return make_key(shape, axes, size, "sm_90"), math.prod(shape) * size


def moved_bytes(step):
    if isinstance(step, Copy):
        return step.pattern.nbytes
    return step.run_bytes * step.runs


@pytest.mark.parametrize(("adjust", "most"), [(next_smooth, 3), (next_prime, 5)])
def test_a_gpu_takes_few_passes_with_long_runs(adjust, most):
    for seed in range(40):
        key, nbytes = draw(seed, adjust)
        steps, scratch_bytes = schedule(key, default_memory(nbytes), 1, tuning.GPU)
        # Each pass may move one chunk twice.
        assert nbytes <= sum(map(moved_bytes, steps)) <= most * (nbytes + scratch_bytes), key
        assert all(step.run_bytes >= 256 for step in steps if isinstance(step, Cycles)), key


@pytest.mark.parametrize(("shape", "size"), [((207923, 17), 8), ((1095907, 23), 4), ((23, 1095907), 4)])
def test_a_narrow_matrix_keeps_its_rows_whole(shape, size):
    nbytes = math.prod(shape) * size
    steps, _ = schedule(make_key(shape, (1, 0), size, "sm_90"), default_memory(nbytes), 1, tuning.GPU)
    for step in steps:
        if isinstance(step, Copy) and step.pattern.nbytes > nbytes // 100:
            for side in step.pattern, step.pattern.inverse():
                loops = sorted(side.loops, key=lambda loop: loop.src_stride)
                runs = fused([Loop(n, src, src) for n, src, _ in loops if n > 1])
                assert not runs or runs[0].length * side.item_bytes >= 256


@pytest.mark.parametrize("table", [tuning.HOST, tuning.GPU], ids=["host", "gpu"])
def test_steps_keep_within_the_array_and_the_scratch(table):
    for seed in range(20):
        key, nbytes = draw(seed, next_prime if seed % 2 else int)
        memory = default_memory(nbytes) // (1 + seed % 3)
        steps, scratch_bytes = schedule(key, memory, 4, table)
        assert scratch_bytes <= memory
        for step in steps:
            if isinstance(step, Copy):
                item, loops = step.pattern
                src_end = step.src + reach([(n, src) for n, src, _ in loops], item)[1]
                dst_end = step.dst + reach([(n, dst) for n, _, dst in loops], item)[1]
                assert min(step.src, step.dst) >= 0
                assert src_end <= (scratch_bytes if step.from_scratch else nbytes)
                assert dst_end <= (scratch_bytes if step.to_scratch else nbytes)


@pytest.mark.parametrize("table", [tuning.HOST, tuning.GPU], ids=["host", "gpu"])
def test_the_least_memory_is_exact_and_far_below_the_default(table):
    for seed in range(4):
        key, nbytes = draw(seed, next_prime)
        least = least_memory(key, table)
        assert least < default_memory(nbytes) // 4
        assert schedule(key, least - 1, 2, table) is None
        assert schedule(key, least, 2, table).scratch_bytes <= least


def test_cuts_leave_little_of_a_loop():
    assert {2, 4, 8, 16, 32, 64, 128, 256, 512} == set(cuts(1024))
    assert {1009, 24001} <= set(cuts(1009 * 24001))
    assert min(10007 % n for n in cuts(10007) if 128 <= n < 256) == 2
    assert cuts(3) == ()
