"""Autotuning on the user's own calls: its rules on a GPU whose times are scripted, then on real devices."""

import gc
import itertools
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes
from emulator import driver
from emulator.clock import ScriptedClock

import cuttpy
from cuttpy import ArraySpec
from cuttpy._backends import autotune, backend_for
from cuttpy._backends.executable import ALIGNED
from cuttpy._request.native import native

SECONDS, STREAM = 1e-3, 0x100


class Key:
    """A float32 matrix on the scripted GPU. `factors` has each variant's time; the last serves the rest."""

    def __init__(self, monkeypatch, factors, noise=lambda call: 1, lag=0, shape=(8192, 8192), axes=None):
        cuttpy.plan_cache.clear()
        autotune.choices.clear()
        self.plan = cuttpy.plan(ArraySpec(shape, "f4", device="sm_90"), axes)
        self.variants = self.plan._executable.variants(ALIGNED, False)
        self.factors = (factors + factors[-1:] * len(self.variants))[: len(self.variants)]
        launches = [variant.ready for variant in self.variants]
        self.clock = ScriptedClock(launches, lambda v, call: SECONDS * self.factors[v] * noise(call), lag)
        monkeypatch.setattr(driver, "clock", self.clock)
        # Listing the variants counts against the budget for trials, so its time is scripted too.
        monkeypatch.setattr("cuttpy._backends.executable.thread_time", itertools.count(step=150e-6).__next__)

    def call(self, count, stream=STREAM):
        run, gpu = self.plan._executable.run, driver.gpu("cuda:0")
        for _ in range(count):
            run(native.NUMPY, gpu, 1 << 40, 1 << 41, stream)
        return self

    def settled_on(self):
        """The one variant that further calls run, with no timing."""
        before = self.clock.event_calls
        [variant] = set(self.call(100).clock.ran[-100:])
        assert self.clock.event_calls == before
        return variant

    def costs(self):
        """After each call, the time that trials have added, as a share of the key's."""
        lost = itertools.accumulate(max(0, self.factors[variant] - 1) for variant in self.clock.ran)
        return [each / calls for calls, each in enumerate(lost, 1)]


@pytest.fixture
def key(emulated, monkeypatch):
    return lambda *args, **keywords: Key(monkeypatch, *args, **keywords)


def rough(seed):
    """Jitter, a clock that drifts by a third, slow spells, and one call in twenty interrupted."""
    rng = random.Random(seed)
    period, spells = rng.uniform(30, 600), {rng.randrange(100) for _ in range(10)}

    def noise(call):
        drift = 1 + 0.15 * math.sin(call / period) + call / 10_000
        interruption = rng.uniform(1.5, 20) if rng.random() < 0.05 else 1
        return drift * interruption * rng.gauss(1, 0.02) * (1.6 if call // 20 in spells else 1)

    return noise


def test_a_faster_variant_wins_and_is_named_and_saved(key, tmp_path):
    tuned = key([1, 0.8, 1.05]).call(2001)
    name = tuned.variants[1].name
    assert tuned.settled_on() == 1
    assert f"tuned    {name} took 0.80 of the time of {tuned.variants[0].name}" in tuned.plan.explain()
    assert cuttpy.wisdom.save(tmp_path / "wisdom.json") == 1
    assert json.loads((tmp_path / "wisdom.json").read_text())["entries"][0]["recipe"] == name

    cuttpy.plan_cache.clear()
    tuned.plan = cuttpy.plan(ArraySpec((8192, 8192), "i4", device="sm_90"))
    assert tuned.settled_on() == 1
    assert name in tuned.plan.explain()


def test_a_winner_is_the_first_guess_for_a_similar_shape(key):
    similar = ArraySpec((8192 + 512, 8192), "f4", device="sm_90")
    tuned = key([1, 0.8, 1]).call(2001)
    plan = cuttpy.plan(similar)
    assert plan._executable.variants(ALIGNED, False)[0].name == tuned.variants[1].name
    assert "fastest for a similar shape" in plan.explain()
    for other in ArraySpec(similar.shape, "f4", device="sm_80"), ArraySpec((64, 8192), "f4", device="sm_90"):
        assert "similar" not in cuttpy.plan(other).explain()


def test_so_is_a_winning_gather(key):
    tuned = key([1, 0.8, 1], shape=(512, 512, 256), axes=(1, 0, 2)).call(2001)
    plan = cuttpy.plan(ArraySpec((768, 512, 256), "f4", device="sm_90"), (1, 0, 2))
    assert plan.kernel == "generic"
    assert plan._executable.variants(ALIGNED, False)[0].name == tuned.variants[1].name


def test_a_small_gain_changes_nothing(key):
    tuned = key([1, 0.98]).call(2001)
    assert tuned.settled_on() == 0
    assert not autotune.choices
    assert "was clearly faster" in tuned.plan.explain()


def test_a_slow_variant_runs_once(key):
    tuned = key([1, 1.4]).call(2001)
    assert sorted(filter(None, tuned.clock.ran)) == list(range(1, len(tuned.variants)))
    assert tuned.settled_on() == 0


@pytest.mark.parametrize("lag", [0, 1000])
@pytest.mark.parametrize("factor", [1.01, 1.1, 1.29, 2])
def test_trials_never_cost_more_than_two_percent(key, factor, lag):
    tuned = key([1, factor], lag=lag).call(3300)
    assert 0 < max(tuned.costs()) <= 0.02
    assert not any(tuned.clock.ran[2010:])
    assert tuned.settled_on() == 0


def test_a_very_slow_variant_is_paid_for_before_the_next_is_tried(key):
    assert 0 < key([1, 12]).call(2001).costs()[-1] <= 0.02 + 11 / 2000


def test_noise_never_makes_a_slower_variant_win(key):
    assert {key([1, 1.02], rough(seed)).call(2050).settled_on() for seed in range(25)} == {0}


def test_a_clear_gain_is_found_through_noise(key):
    winners = [key([1, 0.85, 1.02], rough(seed)).call(2050).settled_on() for seed in range(25)]
    assert set(winners) <= {0, 1}
    assert sum(winners) >= 20


@pytest.mark.parametrize("period", [2, 3, 4, 5, 6])
def test_a_programs_own_rhythm_makes_no_winner(key, period):
    assert key([1, 1.03], lambda call: 1.1 if call % period else 1).call(2050).settled_on() == 0


def test_a_clock_that_speeds_up_makes_no_winner(key):
    assert key([1, 1.01], lambda call: 0.98 ** (call % 200)).call(2050).settled_on() == 0


def test_a_host_that_runs_far_ahead_of_the_gpu_still_finds_the_winner(key):
    assert key([1, 0.8, 1.05], lag=1000).call(3300).settled_on() == 1


def test_tuning_loads_no_other_kernel_and_leaves_no_event(key):
    gc.collect()
    events = driver.live_events()
    tuned = key([1, 0.8], lag=20).call(1)
    kernels = set(driver.loads)
    assert tuned.call(2050).settled_on()
    assert (set(driver.loads), driver.live_events()) == (kernels, events)

    tuned = key([1, 0.8], lag=1000).call(300)
    assert driver.live_events() > events
    cuttpy.plan_cache.clear()
    del tuned.plan
    assert driver.live_events() == events


@pytest.mark.parametrize("before", [1, 70, 150])
def test_a_capture_records_the_plan_and_nothing_else(key, before):
    tuned = key([1, 0.8, 1], lag=30).call(before)
    event_calls = tuned.clock.event_calls
    with driver.capturing(STREAM):
        tuned.call(300)
    assert (set(tuned.clock.ran[before:]), tuned.clock.event_calls) == ({0}, event_calls)
    assert tuned.call(2050).settled_on() == 1


def test_threads_on_their_own_streams_share_the_trials(key):
    tuned = key([1, 0.8, 1.1], lag=10)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: tuned.call(600, STREAM + number), range(4)))
    assert len(tuned.clock.ran) == 2400
    assert tuned.settled_on() == 1


def test_events_that_fail_cost_no_call(key):
    tuned = key([1, 0.8])
    tuned.clock.error = 2
    assert len(tuned.call(2050).clock.ran) == 2050
    assert tuned.settled_on() == 0


def test_a_variant_that_the_device_refuses_costs_no_call(key):
    tuned = key([1, 0.5, 0.8, 1])
    tuned.clock.refused = {1}
    assert len(tuned.call(2050).clock.ran) == 2050
    assert tuned.settled_on() == 2


def test_the_fastest_of_several_winners_is_kept(key):
    assert key([1, 0.9, 1.1, 0.8, 0.85, 1], rough(0)).call(2050).settled_on() == 3


def test_a_huge_key_tries_other_boxes_of_the_same_kernel(key):
    tuned = key([1, 1.1], shape=(16384, 16384))
    assert len({variant.planned.recipe.tiling.staging.box for variant in tuned.variants}) > 1
    assert len({variant.planned.kernel for variant in tuned.variants}) == 1
    assert set(tuned.call(2001).clock.ran) == set(range(len(tuned.variants)))


def test_a_small_key_is_left_alone(key):
    assert key([1, 0.5], shape=(1984, 1984)).call(2050).clock.event_calls == 0


def test_the_variable_turns_it_off(key, monkeypatch, python):
    script = "from cuttpy._backends.autotune import SETTINGS; print(SETTINGS.enabled)"
    assert python(script, CUTTPY_TUNE=" 0") == "False\n"
    assert "CUTTPY_TUNE='off' must be 0" in python(script, check=False, CUTTPY_TUNE="off")
    monkeypatch.setattr(autotune, "SETTINGS", autotune.SETTINGS._replace(enabled=False))
    tuned = key([1, 0.5]).call(2050)
    assert (set(tuned.clock.ran), tuned.clock.event_calls) == ({0}, 0)


@pytest.fixture
def eager(monkeypatch):
    """Small arrays are tuned, with no regard for what the listing costs."""
    costs = autotune.Costs(bytes_per_second=1, listing_seconds=0, timing_seconds=0)
    monkeypatch.setattr(autotune, "SETTINGS", autotune.Settings(True, 0, 50, costs, costs))
    monkeypatch.setattr("cuttpy._backends.executable.thread_time", lambda: 0)


def tuned_line(x):
    return cuttpy.plan(x)._executable.describe().get("tuned", "")


def test_the_host_leaves_a_bad_plan_and_every_call_is_right(eager, monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    x, out = random_bytes((256, 192), np.uint8), np.empty((192, 256), np.uint8)
    key = cuttpy.plan(x).key
    executable, bad = cuttpy.plan_cache._get(key), backend_for("cpu").executable(key, "direct 1x1")
    executable._planned = bad.planned()
    cuttpy.plan_cache.clear()
    monkeypatch.setattr("cuttpy._engine.cache.make_executable", lambda key: executable)
    for _ in range(2010):
        out[...] = 0
        assert_same(cuttpy.transpose(x, out=out, threads=1), x.T)
    assert "of the time of direct 1x1" in tuned_line(x)
    assert list(autotune.choices.values()) == [executable.planned().recipe.name]


def test_host_threads_get_right_bytes_throughout(eager, monkeypatch):
    tunings.shrink_the_machine(monkeypatch)
    x = random_bytes((130, 257), np.uint16)
    expected = x.T.tobytes()
    with ThreadPoolExecutor(4) as pool:
        assert all(
            pool.map(lambda n: cuttpy.transpose(x, threads=1 + n % 2).tobytes() == expected, range(2800))
        )
    assert "taking turns" not in tuned_line(x) != ""


def test_a_child_forked_in_mid_trial_finishes_the_tuning(python):
    python("""
        import os, threading, numpy as np, cuttpy
        from cuttpy._backends import autotune

        costs = autotune.Costs(1, 0, 0)
        autotune.SETTINGS = autotune.Settings(True, 0, 50, costs, costs)
        x = np.arange(200 * 150, dtype="f4").reshape(200, 150)
        plan, started, stop = cuttpy.plan(x), threading.Event(), threading.Event()

        def work():
            while not stop.is_set():
                plan.execute(x)
                if "tuned" in plan.explain():
                    started.set()

        threading.Thread(target=work).start()
        started.wait()
        if not os.fork():
            right = all(np.array_equal(plan.execute(x), x.T) for _ in range(3300))
            os._exit(not right or "taking turns" in plan.explain())
        stop.set()
        assert os.wait()[1] == 0
    """)


@pytest.mark.gpu
def test_trials_on_a_gpu_give_right_bytes(eager, monkeypatch):
    import cupy

    tunings.use_large_boxes(monkeypatch)
    monkeypatch.setattr(autotune, "SETTINGS", autotune.SETTINGS._replace(least_calls=1))
    x = random_bytes((128, 192), np.float32)
    there, streams = cupy.asarray(x), [cupy.cuda.Stream(), cupy.cuda.Stream()]
    for call in range(90):
        with streams[call % 2]:
            assert_same(cuttpy.transpose(there).get(), x.T)
    assert tuned_line(there)
