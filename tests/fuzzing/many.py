"""Batches, against NumPy: blocks of any rank and strides, with their own axes and alphas, held or not."""

import random

import arrays_for_tests as reference
import numpy as np
import pytest
from fuzz import ITEM_SIZES, draw_shape, draw_view

import cuttpy
from cuttpy._engine.schedules import batch

# Each pair is a kernel for the emulator to build.
CONVERSIONS = [("float32", "float32"), ("uint8", "float32"), ("complex128", "complex128")]


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    scaled, held, has_out = rng.random() < 0.3, rng.random() < 0.5, rng.random() < 0.6
    dtype = result_dtype = np.dtype(f"V{rng.choice(ITEM_SIZES)}")
    if scaled:
        dtype, result_dtype = map(np.dtype, rng.choice(CONVERSIONS))
    aligned, count = device.name == "gpu" or (scaled and device.name != "cpu"), rng.choice([1, 2, 5, 20])
    conj, beta = scaled and rng.random() < 0.5, rng.choice([0, 1, -0.3]) * (scaled and has_out)
    factors = [1, *[-0.3, 2] * scaled, *[0.5 - 1.5j] * (dtype.kind == "c")]
    xs, axes, alphas, outs, memories, wanted = [], [], [], [], [], []
    for i in range(count):
        if not i or rng.random() < 0.7:
            shape = draw_shape(rng, dtype.itemsize, max(64, most_bytes // count // rng.choice([1, 4, 50])))
            order = tuple(rng.sample(range(len(shape)), len(shape)))
        x, _ = draw_view(rng, shape, dtype, aligned=aligned, writable=scaled)
        out, memory = draw_view(rng, x.transpose(order).shape, result_dtype, aligned=aligned, writable=True)
        alpha, expected = rng.choice(factors), x.transpose(order)
        if scaled:
            x[...] = reference.random_numbers(shape, dtype, seed + i)
            out[...] = reference.random_numbers(out.shape, result_dtype, seed + i + 1)
            expected = reference.scaled(expected, out, result_dtype, alpha, beta, conj)
        if has_out:
            after = memory.copy()
            offset = out.ctypes.data - memory.ctypes.data
            np.ndarray(out.shape, out.dtype, after, offset, out.strides)[...] = expected
            expected = after
        for listed, value in zip(
            (xs, axes, alphas, outs, memories, wanted), (x, order, alpha, out, memory, expected), strict=True
        ):
            listed.append(value)

    xs, outs = [device.put(x) for x in xs], [device.put(out) for out in outs] if has_out else None
    planned = {"out": outs, "conj": conj, "dtype": result_dtype if scaled else None}
    given = {"alpha": alphas, "beta": beta, "threads": rng.choice([None, 1, 3])}
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            if rng.random() < 0.3:
                monkeypatch.setattr(batch, "LEAST_ALONE_BYTES", 1000)
            if held and not has_out:
                fresh = cuttpy.transpose_many(xs, axes, **planned)
                results = cuttpy.plan_many(xs, axes, **planned | {"out": fresh}).execute(xs, **given)
            elif held:
                results = cuttpy.plan_many(xs, axes, **planned).execute(xs, out=outs, **given)
            else:
                results = cuttpy.transpose_many(xs, axes, **planned, **given)
        for got, expected in zip(map(device.put, memories) if has_out else results, wanted, strict=True):
            assert device.get(got).flags.c_contiguous
            reference.assert_same(device.get(got), expected)
    except Exception as error:
        error.add_note(f"seed {seed}: a batch of {[x.shape for x in xs]} {dtype} by {axes}, {given}")
        raise
