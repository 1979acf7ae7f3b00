"""What the plan cache holds for a key. It has no stream, pointer or device memory.

A full plan takes as long as moving many megabytes, so a shape has to earn it. Until then it runs on its
family's box, or on one chosen by rule. The bytes are the same whichever runs.
"""

import os
import sys
import threading
from collections import deque
from functools import lru_cache
from typing import Any

from .._planner.cpu.tuning import CpuTuning
from .._planner.cuda.tuning import CudaTuning
from .._request.key import PlanKey
from .._request.native import native

FOR_GOOD = -1
MOST_LINES, MOST_FAMILIES = 256, 8


class Planning:
    """Threads that meet one cold key wait for one plan."""

    lock = threading.RLock()


os.register_at_fork(after_in_child=lambda: setattr(Planning, "lock", threading.RLock()))


class Executable(native.Executable):
    key: PlanKey
    choice: str | None  # the name of its recipe if that was measured

    def prepare(self, src_alignment: int, dst_alignment: int, earned: bool) -> tuple[Any, int]:
        """Native code asks for a program or a launch, and how many more calls to run on that before it asks
        again, with `earned`."""
        raise NotImplementedError

    def plan_in_full(self) -> None:
        """No later call runs on anything less."""

    @property
    def kernel(self) -> str:
        raise NotImplementedError

    def describe(self) -> dict[str, str]:
        raise NotImplementedError


class Nothing(Executable):
    """For an array with no bytes, on any device."""

    kernel, choice = "empty", None

    def __init__(self, key: PlanKey) -> None:
        super().__init__(True)
        self.key = key

    def describe(self) -> dict[str, str]:
        return {"kernel": self.kernel, "why": "the array has no bytes"}


def patience(nbytes: int, tuning: CpuTuning | CudaTuning) -> int:
    return tuning.earning_bytes // max(nbytes, tuning.least_call_bytes)


class Line:
    """The families of problems with one signature, the newest first."""

    def __init__(self) -> None:
        self._families: deque[Any] = deque(maxlen=MOST_FAMILIES)
        self.unserved_bytes = 0  # moved since the last full plan by problems that found no family

    def families(self) -> tuple[Any, ...]:
        return tuple(self._families)

    def found(self, family: Any) -> None:
        self._families.appendleft(family)


@lru_cache(MOST_LINES)
def line_of(*signature: object) -> Line:
    return Line()


def log(message: str, *arguments: object) -> None:
    # Nobody listens who has not imported logging, and importing it takes milliseconds.
    if "logging" in sys.modules:
        _logger().debug(message, *arguments)


@lru_cache(1)
def _logger() -> Any:
    import logging

    return logging.getLogger("cuttpy")
