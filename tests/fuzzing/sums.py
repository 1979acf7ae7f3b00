"""transpose_sum against NumPy's version of its calls in order."""

import random
from itertools import permutations

import arrays_for_tests as reference
import numpy as np
import pytest
from fuzz import draw_shape, draw_view

from cuttpy import transpose_sum
from cuttpy._engine.schedules import sums

DTYPES = ["float64", "float32", "complex64", "complex128"] * 2 + ["float16", "bfloat16", "float8_e5m2", ">f8"]


def expected_sum(terms, old=None, beta=0):
    for alpha, x, axes in terms:
        old, beta = reference.scaled(x.transpose(axes), old, x.dtype, alpha=alpha, beta=beta), 1
    return old


def shrink_the_caches(monkeypatch, slab_bytes):
    """Small sums go slab by slab too."""
    cache = sums.Cache(slab_bytes, slab_bytes, 8, slab_bytes // 4, 0.3, 50)
    monkeypatch.setattr(sums, "cache_of", lambda device: cache)
    monkeypatch.setattr(sums, "least_bytes", lambda device: 1)


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    dtype, aligned = np.dtype(rng.choice(DTYPES)), device.name != "cpu"
    if device.name == "gpu" and (dtype.itemsize == 1 or not dtype.isnative):  # CuPy has none of those
        dtype = np.dtype("float32")
    shape = draw_shape(rng, dtype.itemsize, most_bytes // rng.choice([1, 1, 4]))
    rank, factors = len(shape), [1, 1, -1, -0.3, 2] + [0.5 - 1.5j] * (dtype.kind == "c")

    def draw_array(lengths, writable=False):
        x, memory = draw_view(rng, lengths, dtype, aligned=aligned, writable=True)
        x[...] = reference.random_numbers(lengths, dtype, rng.getrandbits(32))
        if rank and not writable and rng.random() < 0.1:
            x = np.broadcast_to(x[(slice(None),) * rng.randrange(rank) + (slice(1),)], lengths)
        return x, memory

    terms = []
    for _ in range(rng.choice([1, 2, 2, 3, 4, 6])):
        axes = tuple(rng.sample(range(rank), rank))
        if terms and rank < 6 and rng.random() < 0.4:
            x = terms[0][1]
            axes = rng.choice([p for p in permutations(range(rank)) if x.transpose(p).shape == shape])
        else:
            x, _ = draw_array(tuple(shape[axes.index(axis)] for axis in range(rank)))
        terms.append((rng.choice(factors), x, axes))
    out, memory = draw_array(shape, True) if rng.random() < 0.6 else (None, None)
    beta = 0 if out is None else rng.choice([0, 0, *factors])
    expected = expected_sum(terms, out, beta)
    if out is not None:
        wanted = memory.copy()
        np.ndarray(shape, dtype, wanted, out.ctypes.data - memory.ctypes.data, out.strides)[...] = expected

    slab_bytes = max(64, expected.nbytes // rng.choice([1, 3, 8] + [40] * (not aligned)))
    placed = [(alpha, device.put(x), axes) for alpha, x, axes in terms]
    keywords = {"beta": beta, "threads": rng.choice([None, 1, 3])}
    with pytest.MonkeyPatch.context() as monkeypatch:
        if rng.random() < 0.85:
            shrink_the_caches(monkeypatch, min(slab_bytes, 1 << 20))
        try:
            if out is None:
                result = device.get(transpose_sum(placed, **keywords))
                assert result.flags.c_contiguous
                reference.assert_same(result, expected)
            else:
                target = device.put(out)
                assert transpose_sum(placed, out=target, **keywords) is target
                reference.assert_same(device.get(device.put(memory)), wanted)
        except Exception as error:
            described = [(alpha, x.strides, axes) for alpha, x, axes in terms]
            error.add_note(f"seed {seed}: transpose_sum {dtype} {shape} {described} {keywords}")
            raise
