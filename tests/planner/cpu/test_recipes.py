"""Which route and box the host's planner gives a problem."""

import math

import pytest
import tunings

import cuttpy
from cuttpy._backends.cpu import machine
from cuttpy._planner.cpu.recipes import recipe_named
from cuttpy._request.native import native


@pytest.fixture
def recipe(monkeypatch):
    tunings.use_host(monkeypatch, l2_bytes=512 << 10, l3_bytes=32 << 20, core="generic")
    return lambda shape, axes=None: (
        cuttpy.plan(cuttpy.ArraySpec(shape, "f4"), axes)._executable.planned().recipe
    )


@pytest.mark.parametrize(
    ("shape", "route", "nontemporal"),
    [
        ((1300, 1400), "direct", False),
        ((1700, 1800), "lines", True),
        ((2048, 1800), "staged", True),
        ((2047, 1800), "staged", True),
        ((100, 30_000), "staged", True),
        ((1_000_000, 3), "direct", False),
        ((2_000_001, 3), "staged", True),
        ((2_000_000, 3), "direct", True),
        ((2**21, 3), "staged", True),
        ((2**21 + 16, 3), "staged", True),
        ((2**21 + 256, 3), "staged", True),
        ((2**21 + 128, 3), "direct", True),
        ((1024, 1000), "staged", False),
        ((1000, 1024), "direct", False),
    ],
)
def test_the_route_follows_the_cache_and_the_results_rows(recipe, shape, route, nontemporal):
    chosen = recipe(shape)
    assert (chosen.route, chosen.nontemporal, chosen.prefetch) == (route, nontemporal, nontemporal)


def test_autotuning_is_offered_each_route_and_several_band_heights(recipe):
    executable = cuttpy.plan(cuttpy.ArraySpec((7000, 7000), "f4"))._executable
    kinds = {variant.name.split()[0] for variant in executable.variants((64, 64), False)}
    assert kinds >= {"lines-16", "lines-32", "lines-64", "staged-streamed", "staged", "direct"}


def test_skylake_leaves_the_cache_sooner_and_shuffles_with_plain_stores(recipe, monkeypatch):
    tunings.use_host(monkeypatch, core="skylake-server")
    assert recipe((1300, 1400))[:3] == ("lines", True, True)
    assert recipe((2_000_000, 3))[:3] == ("direct", False, True)


class TestIntelsCoresWithALargeL2:
    @pytest.fixture(autouse=True)
    def host(self, recipe, monkeypatch):
        tunings.use_host(monkeypatch, l2_bytes=2 << 20, core="intel-large-l2")

    @pytest.mark.parametrize("shape", [(7000, 7000), (6143, 6151), (1216, 43408)])
    def test_a_large_matrix_is_read_in_bands(self, recipe, shape):
        chosen = recipe(shape)
        assert (chosen.route, chosen.band_rows) == ("lines", 32)

    def test_so_is_one_with_an_epilogue_but_through_the_stage(self):
        chosen = cuttpy.plan(cuttpy.ArraySpec((7000, 7000), "f4"), dtype="f2")._executable.planned().recipe
        assert chosen[:3] == ("staged", True, True)
        assert 32 <= chosen.box[0] <= 64

    def test_a_shuffle_goes_through_the_stage(self, recipe):
        assert recipe((2_000_000, 3))[:3] == ("staged", True, True)

    def test_a_cached_matrix_is_written_in_columns_from_its_first_call(self):
        plan = cuttpy.plan(cuttpy.ArraySpec((900, 1100), "f4"))
        recipe, planned = plan._executable.planned()
        by_rule = native.Program()
        by_rule.lay_out_by_rule(native.Problem(plan.key), machine.MACHINE)
        assert recipe.route == "direct"
        for program in planned, by_rule:
            assert program.first_box.move.kernel.name == "strips"
            assert program.first_box.src_run_bytes <= 256

    def test_a_stage_past_the_l2_cache_prefetches_under_its_name_too(self, recipe):
        chosen = recipe((1024, 1000))
        assert chosen[:3] == ("staged", False, True)
        problem = native.Problem(cuttpy.plan(cuttpy.ArraySpec((1024, 1000), "f4")).key)
        assert recipe_named(chosen.name, problem, machine.MACHINE) == chosen


@pytest.mark.parametrize(
    ("shape", "axes", "small"),
    [
        ((10**7, 3), None, True),
        ((16, 10**7), None, True),
        ((10**6, 9, 13), (0, 2, 1), True),
        ((2**20, 100), None, False),
        ((8192, 8192), None, False),
    ],
)
def test_only_a_few_continued_runs_get_a_box_for_the_l1_cache(recipe, shape, axes, small):
    assert (4 * math.prod(recipe(shape, axes).box) < 12 << 10) == small
