"""What a shape runs on before it has earned a full plan. Nothing is launched."""

import random

import pytest
from emulator import driver

from cuttpy._backends.cuda import CudaExecutable
from cuttpy._backends.executable import FOR_GOOD
from cuttpy._request.key import make_key

pytestmark = pytest.mark.usefixtures("emulated")


def keys_of(length):
    return CudaExecutable(make_key((1, length, 32, 128), (0, 2, 3, 1), 2, "sm_90"), None)


def prepared(executable, earned=False):
    """The kernel's name, and whether that is the full plan."""
    launch, calls = executable.prepare(16, 16, earned)
    return driver.loaded(launch.function).entry, calls == FOR_GOOD


def test_a_large_array_is_tiled_at_first_sight_and_seldom_planned():
    lengths = random.Random(0).sample(range(2000, 4097), 500)
    entries, planned = zip(*[prepared(keys_of(length)) for length in lengths], strict=True)
    assert set(entries) == {"tiled"}
    assert sum(planned) < 50


def test_a_smaller_one_is_gathered_until_it_has_earned_its_plan():
    executable = keys_of(100)
    assert prepared(executable) == ("generic", False)
    assert prepared(executable, earned=True) == ("tiled", True)


def test_relatives_earn_a_plan_together():
    entries = [prepared(keys_of(length))[0] for length in range(1600, 600, -16)]
    assert entries[0] == "generic"
    assert set(entries[30:]) == {"tiled"}
