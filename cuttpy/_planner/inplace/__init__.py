"""Schedules that transpose a dense array in its own memory, with a little scratch.

A method is a way to do it, with a cost and the least scratch that it needs. Every method that suits the
permutation is listed, and the cheapest that fits is spelled out as steps.

    pairs.py   one pass    boxes that stay where they are, or trade places two by two
    runs.py    one pass    long items
    panels.py  two         any matrix
    passes.py  up to five  any permutation

steps.py has what the executors are given.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Protocol

from ..._request.key import PlanKey
from ..boxes import ceil_div
from . import pairs, panels, passes, runs
from .steps import Dense, Schedule, dense
from .tuning import InplaceTuning

MOST_SCHEDULES = 64


class Method(Protocol):
    @property
    def least_bytes(self) -> int: ...

    def cost(self, memory: int, threads: int) -> float:
        """In copies of the array."""

    def schedule(self, memory: int, threads: int) -> Schedule: ...


def default_memory(nbytes: int) -> int:
    return nbytes // 50 + (16 << 20)


@lru_cache(MOST_SCHEDULES)
def schedule(key: PlanKey, memory: int, threads: int, tuning: InplaceTuning) -> Schedule | None:
    """None if `memory` is too little. The key's source is contiguous."""
    array = dense(key)
    if not array.loops:
        return Schedule((), 0)
    # Short runs make most of the methods, and are seldom needed.
    for least_run_bytes in tuning.long_run_bytes, 1:
        methods = _methods(array, tuning, least_run_bytes, memory)
        if fitting := [each for each in methods if each.least_bytes <= memory]:
            return min(fitting, key=lambda each: each.cost(memory, threads)).schedule(memory, threads)
    return None


def least_memory(key: PlanKey, tuning: InplaceTuning) -> int:
    array = dense(key)
    return min(method.least_bytes for method in _methods(array, tuning, 1, array.nbytes))


def _methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int) -> Iterator[Method]:
    yield from pairs.methods(array, tuning, least_run_bytes)
    least_run_bytes = max(least_run_bytes, ceil_div(array.nbytes, runs.MOST_RUNS))
    yield from runs.methods(array, tuning, least_run_bytes)
    yield from panels.methods(array, tuning, least_run_bytes)
    yield from passes.methods(array, tuning, least_run_bytes, memory)
