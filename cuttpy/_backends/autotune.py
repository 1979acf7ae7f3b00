"""What both back ends share to choose a recipe by its time: the settings, the winners and the scratch timing.

Autotuning times a key's variants on the user's own calls; native/trials.h has its rules. `mode="measure"`
times the same variants at once, on scratch buffers. Either way the winner is kept in `choices`, by its name.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from .._request import devices
from .._request.environment import bad_variable
from .._request.key import PlanKey
from .._request.native import native

MOST_VARIANTS = 8


class Costs(NamedTuple):
    """What autotuning assumes of a device until it has timed a call."""

    bytes_per_second: float  # of a transpose on a fast device
    listing_seconds: float  # to list and prepare the variants
    timing_seconds: float  # added to a timed call


class Settings(NamedTuple):
    enabled: bool
    # A smaller call is too short for 2% of it to pay for trials, and its time depends on the caches.
    least_bytes: int = 16_000_000
    # 2% of this many calls pay for one call of a variant that is twice as slow.
    least_calls: int = 50
    host: Costs = Costs(40e9, 2e-3, 1e-7)
    gpu: Costs = Costs(2e12, 1.5e-4, 2e-6)
    # From this size on, a key on a GPU can also pay for planning other boxes.
    least_replanned_bytes: int = 10**9
    replanning_seconds: float = 5e-3

    def costs(self, nbytes: int, device: str) -> Costs:
        if device == devices.HOST:
            return self.host
        more = self.replanning_seconds if nbytes >= self.least_replanned_bytes else 0
        return self.gpu._replace(listing_seconds=self.gpu.listing_seconds + more)


def _enabled() -> bool:
    text = os.environ.get("CUTTPY_TUNE", "").strip()
    if text not in ("", "0", "1"):
        raise bad_variable(f"CUTTPY_TUNE={text!r} must be 0, which turns autotuning off, or 1")
    return text != "0"


SETTINGS = Settings(_enabled())


def calls_before_trials(nbytes: int, device: str) -> int:
    """After this many calls, the budget has paid for listing the variants."""
    if nbytes < SETTINGS.least_bytes or not SETTINGS.enabled:
        return native.FOR_GOOD
    costs = SETTINGS.costs(nbytes, device)
    calls = costs.listing_seconds / (native.TUNING_BUDGET * nbytes / costs.bytes_per_second)
    return max(int(calls), SETTINGS.least_calls)


class Variant(NamedTuple):
    """One of the recipes that a key may run. They all write the same bytes."""

    name: str
    ready: native.Program | native.Launch
    planned: Any  # the back end's own record of it


# The winners, which outlive the LRU: (the hardware's model, the key with "cpu" or "cuda" as its device)
# -> the name of a recipe.
choices: dict[tuple[str, PlanKey], str] = {}


def entry_for(model: str, key: PlanKey) -> tuple[str, PlanKey]:
    return model, PlanKey._make((*key[:4], devices.kind(key.device), *key[5:]))


LEAST_ROUNDS, MOST_ROUNDS, ENOUGH_SECONDS = 3, 50, 0.02


def fastest(timers: list[Callable[[], float]]) -> list[float]:
    """Each timer's shortest time. They take turns, so that a slow spell of the machine hits them all."""
    best, spent = [timer() for timer in timers], 0.0
    for done in range(MOST_ROUNDS):
        if done >= LEAST_ROUNDS and spent >= ENOUGH_SECONDS:
            break
        times = [timer() for timer in timers]
        best, spent = list(map(min, best, times)), spent + sum(times)
    return best


def scratch_reach(key: PlanKey) -> list[tuple[int, int]]:
    """For each side, the bytes that a scratch buffer needs around an aligned first item."""
    problem = native.Problem(key)
    spans = problem.src_span, problem.dst_span
    return [(low // 256 * 256, high) for low, high in spans]
