"""What the plan cache holds for a key. It has no stream, pointer or device memory.

A key goes through up to three stages, and writes the same bytes in each:

1. A provisional plan. Planning in full takes as long as moving many megabytes, so a new shape borrows the box
   of a similar one, or takes one by rule.
2. A full plan, once the key is hot: it has moved enough bytes to pay for that.
3. For a large key that keeps coming back, the fastest of a few variants of that plan (autotune.py).

Native code counts the calls, and asks these methods for each next stage.
"""

import os
import sys
import threading
from collections import deque
from functools import lru_cache
from time import thread_time
from typing import Any

from .._planner.cpu.tuning import CpuTuning
from .._planner.cuda.tuning import CudaTuning
from .._request.key import PlanKey
from .._request.native import native
from . import autotune
from .autotune import Variant

MOST_SIGNATURES, MOST_FAMILIES = 256, 8

# The powers of two, up to 16, that divide the addresses of the source and the result. The host ignores them.
Alignments = tuple[int, int]
ALIGNED: Alignments = 16, 16
# A program or a launch; how many more calls run on it before the next stage; and whether it is provisional.
Prepared = tuple[Any, int, bool]

MEASURED, INHERITED = "it was measured to be the fastest", "it was the fastest for a similar shape"


class Planning:
    """Threads that meet one cold key wait for one plan."""

    lock = threading.RLock()


os.register_at_fork(after_in_child=lambda: setattr(Planning, "lock", threading.RLock()))


class Executable(native.Executable):
    key: PlanKey
    choice: str | None  # the name of its recipe, if that was chosen by timing
    _trying: dict[Alignments, list[Variant]]
    _outcome = ""  # of autotuning

    def prepare(self, alignments: Alignments, hot: bool, capturing: bool) -> Prepared:
        """`hot` is false for the first call, and true once a provisional plan has had its calls."""
        raise NotImplementedError

    def plan_in_full(self) -> None:
        """No later call runs on a provisional plan."""

    def variants(self, alignments: Alignments, may_compile: bool) -> list[Variant]:
        """The full plan, and then the few other recipes that are worth timing, all ready to run."""
        raise NotImplementedError

    def adopt(self, alignments: Alignments, winner: Variant) -> None:
        """Make that variant the full plan, and the first guess for similar shapes."""
        raise NotImplementedError

    @property
    def model(self) -> str:
        """The name of the hardware that a timing holds for."""
        raise NotImplementedError

    @property
    def kernel(self) -> str:
        raise NotImplementedError

    def describe(self) -> dict[str, str]:
        raise NotImplementedError

    def start_tuning(self, alignments: Alignments) -> native.Tuner | None:
        start = thread_time()
        if self.choice or len(variants := self.variants(alignments, False)) < 2:
            return None
        vars(self).setdefault("_trying", {})[alignments] = variants
        self._outcome = f"{len(variants)} variants are taking turns on this key's calls"
        nbytes, device = native.Problem(self.key).bytes, self.key.device
        costs, calls = autotune.SETTINGS.costs(nbytes, device), autotune.calls_before_trials(nbytes, device)
        seconds = nbytes / costs.bytes_per_second, thread_time() - start, costs.timing_seconds
        return native.Tuner([variant.ready for variant in variants], calls, *seconds)

    def finish_tuning(self, alignments: Alignments, number: int, ratio: float) -> None:
        """Variant `number` has won, and took `ratio` of the first one's time. 0 means that none has."""
        variants = self._trying[alignments]
        first, winner = variants[0], variants[number]
        if not number:
            self._outcome = f"none of {len(variants) - 1} other variants was clearly faster than {first.name}"
        else:
            self._outcome = f"{winner.name} took {ratio:.2f} of the time of {first.name} on this key's calls"
            self.choice = winner.name
            self.adopt(alignments, winner)
            autotune.choices.setdefault(autotune.entry_for(self.model, self.key), winner.name)
            log("tuned %s: %s", self.key, self._outcome)
        del variants[:]

    def _full_plan(self, ready: Any, nbytes: int) -> Prepared:
        calls = native.FOR_GOOD if self.choice else autotune.calls_before_trials(nbytes, self.key.device)
        return ready, calls, False

    def _describe_tuning(self) -> dict[str, str]:
        text = self._outcome or self.choice
        return {"tuned": text} if text else {}


class Nothing(Executable):
    """For an array with no bytes, on any device."""

    kernel, choice = "empty", None

    def __init__(self, key: PlanKey) -> None:
        super().__init__(True)
        self.key = key

    def describe(self) -> dict[str, str]:
        return {"kernel": self.kernel, "why": "the array has no bytes"}


def calls_until_hot(nbytes: int, tuning: CpuTuning | CudaTuning) -> int:
    return tuning.hot_bytes // max(nbytes, tuning.least_call_bytes)


class Similar:
    """What is known of the problems with one signature (native/family.h) on one device."""

    def __init__(self) -> None:
        self._estimated: deque[Any] = deque(maxlen=MOST_FAMILIES)
        self._timed: deque[Any] = deque(maxlen=MOST_FAMILIES)
        # Tuples, so that a thread can walk them while another adds a family. Winners come first, and then
        # the newest.
        self.families: tuple[Any, ...] = ()
        self.winners: tuple[Any, ...] = ()

    def add(self, family: Any, won: bool) -> None:
        (self._timed if won else self._estimated).appendleft(family)
        self.winners = tuple(self._timed)
        self.families = self.winners + tuple(self._estimated)

    # These are for a GPU.
    gathered_bytes = 0  # moved since the last full plan by problems that found no family
    full_plans = 0  # that have run, and so have loaded their kernels
    winning_gather: str | None = None  # its name; a gather has no box, and so no family


@lru_cache(MOST_SIGNATURES)
def similar_to(*signature: object) -> Similar:
    return Similar()


def log(message: str, *arguments: object) -> None:
    # Importing logging takes milliseconds, and a program that has not imported it has no handler.
    if "logging" in sys.modules:
        _logger().debug(message, *arguments)


@lru_cache(1)
def _logger() -> Any:
    import logging

    return logging.getLogger("cuttpy")
