"""What a shape runs on before it has a full plan, and in a capture."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from emulator import driver

import cuttpy
from cuttpy._backends.cuda import CudaExecutable, plans
from cuttpy._backends.executable import ALIGNED
from cuttpy._request.key import make_key
from cuttpy._request.native import native

pytestmark = pytest.mark.usefixtures("emulated")
STREAM = 0x100


def keys_of(length):
    return CudaExecutable(make_key((1, length, 32, 128), (0, 2, 3, 1), 2, "sm_90"), None)


def prepared(executable, hot=False):
    """The kernel's name, and whether that is the full plan."""
    launch, _, provisional = executable.prepare(ALIGNED, hot, False)
    return driver.loaded(launch.function).entry, not provisional


def test_a_large_array_is_tiled_at_first_sight_and_seldom_planned():
    lengths = random.Random(0).sample(range(2000, 4097), 500)
    entries, planned = zip(*[prepared(keys_of(length)) for length in lengths], strict=True)
    assert set(entries) == {"tiled"}
    assert sum(planned) < 50


def test_a_smaller_one_is_gathered_until_it_is_hot():
    executable = keys_of(100)
    assert prepared(executable) == ("generic", False)
    assert prepared(executable, hot=True) == ("tiled", True)


def test_similar_shapes_pay_for_one_plan_together():
    entries = [prepared(keys_of(length))[0] for length in range(1600, 600, -16)]
    assert entries[0] == "generic"
    assert set(entries[30:]) == {"tiled"}


def launch(executable, stream=STREAM):
    """The name of the kernel that one call launches."""
    executable.run(native.NUMPY, driver.gpu("cuda:0"), 1 << 40, 1 << 41, stream)
    return driver.launches[-1].entry


@pytest.fixture
def idle(monkeypatch):
    """No kernel has been loaded, and launches do nothing."""
    monkeypatch.setattr(plans, "loaded", set())
    monkeypatch.setattr(driver, "loads", [])
    monkeypatch.setattr(driver, "clock", SimpleNamespace(launch=lambda *arguments: 0))


@pytest.mark.parametrize("between", ["nothing", "a plan", "an eviction"])
@pytest.mark.parametrize("calls", [1, 2, 3])
@pytest.mark.parametrize("length", [4, 100, 1000, 3000])
def test_a_capture_loads_nothing_after_a_warm_up(idle, length, calls, between):
    executable = keys_of(length)
    warm = [launch(executable) for _ in range(calls)]
    if between == "a plan":
        executable.plan_in_full()
    if between == "an eviction":
        executable = keys_of(length)
    kernels = set(driver.loads)
    with driver.capturing(STREAM):
        captured = launch(executable)
    assert set(driver.loads) == kernels
    assert captured == ("generic" if length == 4 else "tiled" if calls > 1 else warm[0])


def test_only_the_first_few_similar_shapes_are_planned_at_their_second_call(idle):
    executables = [keys_of(length) for length in range(96, 400, 16)]
    seconds = [(launch(each), launch(each))[1] for each in executables]
    assert seconds == ["tiled"] * 8 + ["generic"] * 11
    with driver.capturing(STREAM):
        assert {launch(each) for each in executables} == {"tiled"}


def test_a_capture_with_no_warm_up_gets_the_full_plan(idle):
    with driver.capturing(STREAM):
        assert launch(keys_of(100)) == "tiled"


@pytest.mark.gpu
@pytest.mark.parametrize("calls", [1, 3])
def test_a_warmed_up_call_is_captured_with_no_load_on_a_gpu(monkeypatch, calls):
    import cupy

    monkeypatch.undo()
    monkeypatch.setattr(plans, "loaded", set())
    x = random_bytes((160, 224), np.float32)
    there, out, stream = cupy.asarray(x), cupy.empty(x.T.shape, x.dtype), cupy.cuda.Stream()
    with stream:
        for _ in range(calls):
            cuttpy.transpose(there, out=out)
        out.data.memset_async(0, out.nbytes, stream)
        kernels = set(plans.loaded)
        stream.begin_capture()
        cuttpy.transpose(there, out=out)
        stream.end_capture().launch(stream)
        assert plans.loaded == kernels
        assert_same(out.get(), x.T)
