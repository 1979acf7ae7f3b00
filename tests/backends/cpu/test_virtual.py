"""The routes of large virtual arrays: groups, margins, a stage, and scatters with non-temporal stores."""

import random

import nests
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_numbers

import cuttpy
from cuttpy import virtual
from cuttpy._request.native import native


def as_virtual(node):
    parts = [as_virtual(part) for part in node.parts]
    match node.kind:
        case "member":
            return node.array
        case "pad":
            return virtual.pad(parts[0], np.reshape(node.numbers, (-1, 2)), node.array)
        case "roll":
            return virtual.roll(parts[0], node.numbers, tuple(range(len(node.shape))))
        case "take":
            return virtual.take(parts[0], node.array, *node.numbers)
    return getattr(virtual, node.kind)(parts, *node.numbers)


def check(seed):
    rng = random.Random(seed)
    call = nests.Call(rng, rng.choice([12_000, 60_000, 200_000]))
    names = [f"a{part}" for part in range(len(call.parts))]
    first = call.splits[0]
    pattern = (
        f"({' '.join(names[:first])}) {' '.join(names[first:])} -> {' '.join(names[k] for k in call.axes)}"
    )
    keywords = {"lengths": {"a0": call.parts[0]}, "threads": rng.choice([1, 2, 5])}
    if call.converts:
        keywords |= {"alpha": call.alpha, "bias": call.bias, "beta": call.beta, "dtype": call.dtype}
    wanted = []
    for member, items in call.expected():
        view, memory = member.array, member.memory.copy()
        np.ndarray(
            view.shape, view.dtype, memory, view.ctypes.data - member.memory.ctypes.data, view.strides
        )[...] = items
        wanted.append((member.memory, memory))
    cuttpy.transpose(as_virtual(call.x), pattern, out=as_virtual(call.out), **keywords)
    assert all(np.array_equal(*pair) for pair in wanted), f"seed {seed}"


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_random_nests(monkeypatch, instruction_set, full):
    tunings.shrink_the_machine(monkeypatch)
    tunings.use_host(monkeypatch, instruction_set, l2_bytes=32 << 10)
    for seed in range(5000 if full else 300):
        check(seed)


@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3)])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_margins_of_every_width(monkeypatch, axes, dtype):
    tunings.shrink_the_machine(monkeypatch)
    widths = [((k % 3, 2 - k % 3), (k % 5, k), (0, 0)) for k in range(70)]
    images = [random_numbers((20, 160 - sum(each[1]), 3), "u1", k) for k, each in enumerate(widths)]
    padded = [virtual.pad(*pair, fill=7) for pair in zip(images, widths, strict=True)]
    expected = np.stack([np.pad(*pair, constant_values=7) for pair in zip(images, widths, strict=True)])
    assert_same(
        cuttpy.transpose(padded, axes, dtype=dtype), expected.transpose(axes).astype(dtype, order="C")
    )


def test_one_plan_serves_calls_with_and_without_a_beta(monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    x, out = np.arange(30_000, dtype="f4").reshape(600, 50), np.ones((600, 53), "f4")
    for beta in (2, 0, 3, 0):
        expected = np.pad(2 * x + beta * out[:, 1:-2], ((0, 0), (1, 2)), constant_values=5)
        cuttpy.transpose(virtual.pad(x, ((0, 0), (1, 2)), 5), (0, 1), alpha=2, beta=beta, out=out)
        assert_same(out, expected)


def test_factors_follow_a_box_of_more_axes_than_they_have_levels():
    rank = 14
    halves = [np.arange(2**rank, dtype="f4").reshape((2,) * rank) + k for k in range(2)]
    alpha = (np.arange(2**rank, dtype="f4") % 7).reshape((2,) * rank + (1,))
    x = virtual.concatenate([halves[0][..., None], halves[1][..., None].astype("i2")], -1)
    assert_same(cuttpy.transpose(x, range(rank + 1), alpha=alpha, dtype="f4"), alpha * np.stack(halves, -1))


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("rows", "columns", "taken"), [(9000, 3, 3), (900, 50, 40), (40, 700, 5000)])
def test_few_and_many_columns_of_a_take(monkeypatch, axes, rows, columns, taken):
    tunings.shrink_the_machine(monkeypatch)
    tunings.use_host(monkeypatch, l2_bytes=128 << 10)
    x, indices = random_numbers((rows, columns), "u2"), np.random.default_rng(0).integers(0, columns, taken)
    assert_same(cuttpy.transpose(virtual.take(x, indices, 1), axes), x[:, indices].transpose(axes))
