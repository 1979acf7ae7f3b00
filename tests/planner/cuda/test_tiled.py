import json
import math
import random
from pathlib import Path

import emulator
import fuzz
import numpy as np
import pytest

import cuttpy
from cuttpy import ArraySpec
from cuttpy._request.spec import layout_of

CASES = json.loads((Path(__file__).parents[3] / "bench/cases.json").read_text())
LARGE = [case for case in CASES if case["group"] != "small"]
SRC, DST = 0x2000_0000_0000, 0x3000_0000_0000


def planned(shape, axes, dtype):
    return cuttpy.plan(ArraySpec(shape, dtype, device="sm_90"), axes)._executable.planned(0, 0)


def random_plans(count, most_bytes):
    rng = random.Random(0)
    for _ in range(count):
        size = rng.choice([1, 2, 4, 8, 16])
        shape = fuzz.draw_shape(rng, size, rng.choice(most_bytes), 2)
        if math.prod(shape):
            yield planned(shape, rng.sample(range(len(shape)), len(shape)), f"V{size}")


def plan_case(case):
    """The plan, and the spans and the arguments of a launch."""
    strides = case.get("strides") and tuple(case["strides"])
    spec = ArraySpec(case["shape"], case["dtype"], strides=strides, device="sm_90")
    (low, high), nbytes = layout_of(spec).span, math.prod(spec.shape) * np.dtype(case["dtype"]).itemsize
    found = cuttpy.plan(spec, case["axes"])._executable.planned(SRC - low, DST)
    spans = emulator.Span(SRC, SRC + high - low, False), emulator.Span(DST, DST + nbytes, True)
    return found, spans, found.launch.arguments(SRC - low, DST, 1, 0)


def test_the_large_cases_are_tiled_within_the_budgets_or_keep_long_runs():
    for case in LARGE:
        recipe = plan_case(case)[0].recipe
        if recipe.tiling:
            assert recipe.tiling.estimate.load <= 1, case["name"]
        else:
            assert recipe.problem.src_size == 16 and recipe.problem.kept_run >= 8, case["name"]


@pytest.mark.parametrize(("channels", "dtype"), [(32, "uint8"), (16, "float16")])
def test_pixels_of_32_bytes_are_padded_apart(channels, dtype):
    for pixels in 12544, 12545:
        assert planned((250, pixels, channels), (0, 2, 1), dtype).recipe.tiling.estimate.load < 1.1


def test_the_cost_model_agrees_with_the_traffic_that_the_emulator_counts(full):
    """For 512 bytes, over a few blocks. The model counts idle warps, but no heads or tails."""
    stores = set()
    for case in LARGE if full else LARGE[::12] + [case for case in LARGE if case["dtype"] == "uint8"]:
        (recipe, kernel, launch), spans, args = plan_case(case)
        if not (tiling := recipe.tiling):
            continue
        staging, sizes = tiling.staging, (launch.threads, launch.shared_bytes, args, emulator.Memory(spans))
        blocks = random.Random(0).sample(range(1, launch.blocks - 1), 8 if staging.edge_waste > 0.005 else 2)
        counts = [emulator.launch(kernel, [block], *sizes, counting=True) for block in blocks]
        sectors, wavefronts = np.mean(counts, axis=0)
        assert 32 * sectors == pytest.approx(staging.loaded_bytes * staging.src_sectors, rel=0.15), case[
            "name"
        ]
        counted, estimated = 512 * wavefronts / staging.mean_bytes, tiling.estimate.gather_cycles
        assert 0.75 * estimated <= counted <= 1.2 * estimated + 3 * tiling.mapping.has_head_tail, case["name"]
        stores.add(tiling.mapping.store)
    assert stores >= {"aligned", "shifted", "walking"}


def test_a_large_contiguous_transpose_never_falls_back_to_an_uncoalesced_gather():
    for each in random_plans(1500, [1 << 22, 1 << 28]):
        problem = each.recipe.problem
        if each.recipe.kernel == "generic" and problem.elements * problem.src_size >= 64 << 10:
            assert problem.kept_run * problem.src_size >= 128, problem


def test_few_kernels_serve_all_shapes_with_a_parameter_of_4_kib_at_most(full):
    plans = list(random_plans(10_000 if full else 2000, [1 << 12, 1 << 24, 1 << 36]))
    assert 30 < len({each.kernel for each in plans}) <= 150
    assert max(sum(map(len, each.launch.arguments(0, 0, 1, 0))) for each in plans) <= 4096


def test_a_small_tensor_gives_every_sm_a_block():
    for shape in (512, 512), (300, 700), (1024, 1024):
        assert planned(shape, (1, 0), "float32").launch.blocks >= 132
