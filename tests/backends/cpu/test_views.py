"""Flips, steps, broadcasts and short runs: the right micro-kernel, and no byte beyond the span."""

import random

import fuzz
import numpy as np
import pytest
import tunings
from guards import fenced
from numpy.lib.stride_tricks import sliding_window_view

import cuttpy
from cuttpy._backends.cpu import machine
from cuttpy._request.native import native

SHUFFLED, PACKED = "units shuffled", "packed, then"
VIEWS = {
    "mirror": ((67, 301), "u1", lambda x: x[:, ::-1], SHUFFLED),
    "reverse": ((67, 301), "f4", lambda x: x[::-1, ::-1], SHUFFLED),
    "mirror-rgb": ((67, 301, 3), "u1", lambda x: x[:, ::-1], SHUFFLED),
    "bgr-to-rgb": ((67, 301, 3), "u1", lambda x: x[..., ::-1], SHUFFLED),
    "bgr-to-planes": ((67, 301, 3), "u1", lambda x: x[..., ::-1].transpose(2, 0, 1), SHUFFLED),
    "planes-to-pixels": ((5, 67, 301), "u2", lambda x: x.transpose(1, 2, 0), SHUFFLED),
    "mirrored-planes": ((3, 67, 301), "u1", lambda x: x[..., ::-1].transpose(1, 2, 0), SHUFFLED),
    "drop-alpha": ((67, 301, 4), "u1", lambda x: x[..., :3], SHUFFLED),
    "one-channel": ((67, 301, 3), "u1", lambda x: x[..., 1], SHUFFLED),
    "rot90-rgb": ((67, 301, 3), "u1", np.rot90, SHUFFLED),
    "bayer": ((134, 602), "u2", lambda x: x[::2, 1::2], SHUFFLED),
    "stepped-and-transposed": ((128, 602), "u1", lambda x: x[:, ::2].T, PACKED),
    "grey-to-rgb": ((67, 301, 1), "u1", lambda x: np.broadcast_to(x, (67, 301, 3)), SHUFFLED),
    "fill": ((1,), "u2", lambda x: np.broadcast_to(x, (67, 301)), PACKED),
    "windows": ((9001,), "u1", lambda x: sliding_window_view(x, 5), SHUFFLED),
    "tiny-matrices": ((401, 9, 11), "u1", lambda x: x.transpose(0, 2, 1), SHUFFLED),
    "runs-of-5": ((67, 101, 5), "u1", lambda x: x.transpose(1, 0, 2), SHUFFLED),
    "runs-of-7": ((67, 101, 7), "u1", lambda x: x.transpose(1, 0, 2), SHUFFLED),
}


def check_between_guards(view, **keywords):
    expected = view * np.float32(keywords["alpha"]) if keywords else view
    for at_end in False, True:
        out = fenced(np.zeros(view.shape, expected.dtype), at_end)
        cuttpy.transpose(fenced(view, at_end), range(view.ndim), out=out, **keywords)
        assert out.tobytes() == expected.tobytes(), (view.dtype, view.shape, view.strides)


def made(name):
    shape, dtype, take, _ = VIEWS[name]
    return take(np.random.default_rng(0).integers(0, 251, shape).astype(dtype))


@pytest.fixture(params=["by rule", "planned", "non-temporal", "in bands"])
def tuning(request, monkeypatch):
    if request.param != "by rule":
        tunings.plan_at_first_sight(monkeypatch)
    if request.param in ("non-temporal", "in bands"):
        tunings.shrink_the_machine(monkeypatch)
    tunings.use_host(monkeypatch, core="intel-large-l2" if request.param == "in bands" else "generic")


@pytest.mark.skipif(machine.INSTRUCTION_SET == "portable", reason="needs a byte lookup")
@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("scaled", [False, True])
def test_a_view_is_shuffled_from_its_first_call(name, scaled):
    view = made(name)
    plan = cuttpy.plan(view, range(view.ndim), **({"dtype": "f8"} if scaled else {}))
    assert VIEWS[name][3] in plan.explain()
    by_rule = native.Program()
    by_rule.lay_out_by_rule(native.Problem(plan.key), machine.MACHINE)
    assert "shuffle" in (by_rule.first_box.move.kernel.name, by_rule.first_box.pack.kernel.name)


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_common_views_between_guard_pages(instruction_set, tuning, monkeypatch):
    tunings.use_host(monkeypatch, instruction_set)
    for name in VIEWS:
        check_between_guards(made(name))
        check_between_guards(made(name), alpha=0.25, dtype="float32")


@pytest.mark.parametrize("skipped_bytes", [0, 16, 1])
@pytest.mark.parametrize("name", ["bgr-to-rgb", "bgr-to-planes", "drop-alpha", "one-channel"])
def test_a_nontemporal_shuffle_into_a_result_of_any_alignment(name, skipped_bytes, monkeypatch):
    if machine.INSTRUCTION_SET == "portable":
        pytest.skip("needs a byte lookup")
    tunings.use_host(monkeypatch, l2_bytes=64 << 10, l3_bytes=64 << 10, core="generic")
    (_, _, channels), dtype, take, _ = VIEWS[name]
    view = take(np.random.default_rng(0).integers(0, 251, (211, 304, channels), dtype))
    plan = cuttpy.plan(view, range(view.ndim))
    assert plan._executable.planned().recipe.name.startswith("direct-streamed")
    memory = np.zeros(view.nbytes + 32, np.uint8)
    plan.execute(view, out=np.ndarray(view.shape, dtype, memory, skipped_bytes))
    assert memory.tobytes() == bytes(skipped_bytes) + view.tobytes() + bytes(32 - skipped_bytes)


@pytest.mark.parametrize("past", [1, 16, 31])
@pytest.mark.parametrize("size", [63, 64, 65, 128, 5001])
def test_a_copy_to_just_past_the_sources_place_in_a_page(size, past):
    memory = np.random.default_rng(0).integers(0, 251, 4 * 4096, np.uint8)
    target, expected = slice(2 * 4096 + past, 2 * 4096 + past + size), memory.copy()
    expected[target] = memory[:size]
    cuttpy.transpose(memory[:size], out=memory[target])
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize(("rows", "dtype"), [(512, "u1"), (256, "u2"), (256, "f4")])
def test_rows_that_would_conflict_in_the_stage(rows, dtype, monkeypatch):
    tunings.plan_at_first_sight(monkeypatch)
    tunings.use_host(monkeypatch, l2_bytes=256 << 10, l3_bytes=256 << 10, core="generic")
    view = np.random.default_rng(0).integers(0, 251, (43, rows, 23)).astype(dtype).transpose(0, 2, 1)
    check_between_guards(view[:, 1:])
    check_between_guards(view, alpha=0.25, dtype="float32")


def test_random_views_between_guard_pages(tuning):
    for seed in range(400):
        rng = random.Random(seed)
        dtype = np.dtype(f"V{rng.choice([1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 12])}")
        shape = fuzz.draw_shape(rng, dtype.itemsize, 30_000, 1)
        view, _ = fuzz.draw_view(rng, shape, dtype, aligned=False, writable=False)
        view = view[tuple(slice(None, None, rng.choice([1, 1, -1, 2, -2, 3])) for _ in shape)]
        if view.size:
            check_between_guards(view.transpose(rng.sample(range(view.ndim), view.ndim)))
