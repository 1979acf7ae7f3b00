import json
import math
import random
from pathlib import Path

import fuzz

import cuttpy
from cuttpy import ArraySpec

CASES = json.loads((Path(__file__).parents[3] / "bench/cases.json").read_text())


def variant(shape, axes, dtype):
    return cuttpy.plan(ArraySpec(shape, dtype, device="sm_90"), axes)._executable.variant(0, 0)


def random_variants(count, most_bytes):
    rng = random.Random(0)
    for _ in range(count):
        size = rng.choice([1, 2, 4, 8, 16])
        shape = fuzz.draw_shape(rng, size, rng.choice(most_bytes), 2)
        if math.prod(shape):
            yield variant(shape, rng.sample(range(len(shape)), len(shape)), f"V{size}")


def test_the_large_cases_are_within_the_cost_models_budgets():
    tilings = {
        case["name"]: variant(case["shape"], case["axes"], case["dtype"]).recipe.tiling for case in CASES
    }
    large = [tilings[case["name"]] for case in CASES if case["group"] != "small" and tilings[case["name"]]]
    assert len(large) > 70
    assert max(tiling.estimate.load for tiling in large) < 1.1


def test_a_large_contiguous_transpose_never_falls_back_to_an_uncoalesced_gather():
    for each in random_variants(1500, [1 << 22, 1 << 28]):
        problem = each.recipe.problem
        if each.recipe.kernel == "generic" and problem.elements * problem.src_size >= 64 << 10:
            assert problem.kept_run * problem.src_size >= 128, problem


def test_few_kernels_serve_all_shapes_with_a_parameter_under_4_kb(full):
    variants = list(random_variants(10_000 if full else 2000, [1 << 12, 1 << 24, 1 << 36]))
    assert 30 < len({variant.kernel for variant in variants}) <= 150
    assert max(sum(map(len, variant.launch.arguments(0, 0, 1, 0))) for variant in variants) < 4096


def test_a_small_tensor_gives_every_sm_a_block():
    for shape in (512, 512), (300, 700), (1024, 1024):
        assert variant(shape, (1, 0), "float32").launch.blocks >= 132
