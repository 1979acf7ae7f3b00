"""The cliff finder: random shapes, views, item sizes and epilogues, with the slowest listed.

python3 dev.py bench --cliffs 100 --seed 7   # --quick leaves NumPy out of the large ones
"""

import math
import random
import timeit
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pytest

import cuttpy
from cuttpy._cli import peers
from cuttpy._cli.peers import host

KIB, MIB = 1 << 10, 1 << 20
DTYPES = ["u1", "u1", "u2", "V3", "f4", "f4", "f8", "V12", "c16"]
EPILOGUES = {"u1": ["f2", "f4"], "u2": ["f4"], "f4": ["f2", "f4"], "f8": ["f4", "f8"], "c16": ["c8", "c16"]}
SLICES = {
    "::-1": slice(None, None, -1),
    "::2": slice(None, None, 2),
    "::3": slice(None, None, 3),
    "::-2": slice(None, None, -2),
    "1:": slice(1, None),
    ":": slice(None),
}
LISTED = 12


class Drawn(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]  # before the view is taken
    slices: list[str]
    broadcast: tuple[int, ...]
    axes: tuple[int, ...]
    result: np.dtype | None  # of a scaled transpose

    def view(self, memory):
        x = np.ndarray(self.shape, self.dtype, memory)[tuple(SLICES[each] for each in self.slices)]
        return np.broadcast_to(x, self.broadcast) if 1 in self.shape else x

    def __str__(self):
        spread = f" broadcast to {self.broadcast}" * (1 in self.shape)
        scaled = f", scaled to {self.result}" * (self.result is not None)
        return f"{self.dtype} {self.shape}[{', '.join(self.slices)}]{spread} by {self.axes}{scaled}"


def draw(rng, least_bytes, most_bytes):
    """The larger of the source's memory and the result is of a size between the two."""
    while True:
        name, rank = rng.choice(DTYPES), rng.choice([2, 2, 3, 3, 3, 4, 4, 5, 6])
        dtype = np.dtype(name)
        result = np.dtype(rng.choice(EPILOGUES[name])) if name in EPILOGUES and rng.random() < 0.2 else None
        elements = least_bytes * (most_bytes / least_bytes) ** rng.random() / dtype.itemsize
        weights = [rng.choice([0.1, 0.3, 1, 1]) * rng.uniform(0.5, 1.5) for _ in range(rank)]
        shape = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
        is_view = rng.random() < 0.6
        slices = [rng.choice(list(SLICES)) if is_view and rng.random() < 0.5 else ":" for _ in shape]
        seen = tuple(len(range(length)[SLICES[each]]) for length, each in zip(shape, slices, strict=True))
        if is_view and rng.random() < 0.15:
            axis = rng.randrange(rank)
            shape[axis], slices[axis] = 1, ":"
        sizes = (
            math.prod(shape) * dtype.itemsize,
            math.prod(seen) * (dtype if result is None else result).itemsize,
        )
        if least_bytes <= max(sizes) <= most_bytes:
            return Drawn(dtype, tuple(shape), slices, seen, tuple(rng.sample(range(rank), rank)), result)


def calls(drawn, memory, target=None):
    """Ours and NumPy's. With no `target`, each allocates its result."""
    x, axes, result = drawn.view(memory), drawn.axes, drawn.result
    if target is not None:
        target = np.ndarray(x.transpose(axes).shape, drawn.dtype if result is None else result, target)
    if result is not None:
        half = np.promote_types(result, np.float32).type(0.5)
        fresh = partial(np.empty, x.transpose(axes).shape, result)
        return (
            lambda: cuttpy.transpose(x, axes, alpha=0.5, dtype=result, out=target),
            lambda: np.multiply(x.transpose(axes), half, out=fresh() if target is None else target),
        )
    if target is None:
        return lambda: cuttpy.transpose(x, axes), lambda: x.transpose(axes).copy()
    return lambda: cuttpy.transpose(x, axes, out=target), lambda: np.copyto(target, x.transpose(axes))


def least_seconds(runs, rounds, number):
    times = [[timeit.timeit(run, number=number) / number for run in runs] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]


def slowest(title, found, limit):
    found = sorted(found, key=lambda pair: pair[0])
    values = [value for value, _ in found]
    under = sum(value < limit for value in values)
    head = f"{title}: mean {geometric_mean(values):.2f}; {under} of {len(found)} under {limit}"
    return "\n".join([head, *[f"  {value:.2f}  {drawn}" for value, drawn in found[:LISTED]]])


def memory_of(nbytes):
    """Its bytes are moderate numbers in any float format."""
    return peers.random_array((nbytes,), np.dtype("u1")) & 0x01 | 0x3E


def test_small_cliffs(request, notes):
    option, memory, leads = request.config.option, memory_of(2 * MIB), []
    rng = random.Random(option.seed)
    for _ in range(option.cliffs):
        drawn = draw(rng, KIB, 2 * MIB)
        ours, theirs = calls(drawn, memory)
        result = ours()
        assert result.tobytes() == theirs().tobytes(), drawn
        times = least_seconds([ours, theirs], option.rounds, max(2, min(50, MIB // 4 // result.nbytes)))
        leads.append((times[1] / times[0], drawn))
    notes.append(slowest("1 KiB to 2 MiB, speed over NumPy's", leads, 0.91))


def test_large_cliffs(request, notes):
    most_bytes = 160 * MIB
    option, memory, target = request.config.option, memory_of(most_bytes), np.ones(most_bytes, np.uint8)
    rng, shares, leads = random.Random(option.seed), [], []
    for _ in range(option.cliffs):
        drawn = draw(rng, 64 * MIB, most_bytes)
        ours, theirs = calls(drawn, memory, target)
        x, result = drawn.view(memory), ours()
        size = peers.copy_bytes(x.shape, x.strides, x.itemsize) + (result.nbytes - x.nbytes) // 2
        copy = partial(host.in_parts, size, lambda a, b: np.copyto(target[a:b], memory[a:b]))
        copy_seconds, seconds = least_seconds([copy, ours], 3, 1)
        shares.append((copy_seconds / seconds, drawn))
        if not option.quick:
            got = result.tobytes()
            leads.append((timeit.timeit(theirs, number=1) / seconds, drawn))
            if got != result.tobytes():
                pytest.fail(f"wrong bytes for {drawn}")
    notes.append(slowest("64 to 160 MiB, share of a copy of the same traffic", shares, 0.4))
    if leads:
        notes.append(slowest("64 to 160 MiB, speed over NumPy's", leads, 0.91))
