"""Schedules that transpose a dense array in its own memory, with a little scratch.

A method is one way to do that, with a cost and the least scratch that it needs. The planner lists every
method that suits the permutation, and turns the cheapest that fits into the steps of steps.py. A pass reads
and writes the whole array once.

    pairs.py   one pass    boxes that stay where they are, or trade places two by two
    runs.py    one pass    long items
    panels.py  two         any matrix
    gather.py  up to five  any permutation
"""

from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import Protocol

from ..._request.key import PlanKey
from ..._request.layout import MOST_BYTES
from ..boxes import ceil_div
from . import gather, pairs, panels, runs
from .steps import Dense, Schedule, dense
from .tuning import InplaceTuning

MOST_SCHEDULES = 64


class Method(Protocol):
    @property
    def least_bytes(self) -> int: ...

    def cost(self, memory: int, threads: int) -> float:
        """The estimated time, in copies of the array."""

    def schedule(self, memory: int, threads: int) -> Schedule: ...


def default_memory(nbytes: int) -> int:
    return nbytes // 50 + (16 << 20)


@lru_cache(MOST_SCHEDULES)
def schedule(key: PlanKey, memory: int, threads: int, tuning: InplaceTuning) -> Schedule | None:
    """Gives None if `memory` is too little. The key's source must be contiguous."""
    array = dense(key)
    if not array.loops:
        return Schedule((), 0)
    # Most methods have short runs and are seldom needed, so those with long runs are searched first.
    for least_run_bytes in tuning.long_run_bytes, 1:
        best, best_cost = None, inf
        for least_cost, methods in _kinds(array, tuning, least_run_bytes, memory):
            for method in methods if least_cost < best_cost else ():
                if method.least_bytes <= memory and (cost := method.cost(memory, threads)) < best_cost:
                    best, best_cost = method, cost
        if best:
            return best.schedule(memory, threads)
    return None


def least_memory(key: PlanKey, tuning: InplaceTuning) -> int:
    return min(method.least_bytes for method in every_method(dense(key), tuning))


def every_method(array: Dense, tuning: InplaceTuning) -> Iterator[Method]:
    for _, methods in _kinds(array, tuning, 1, MOST_BYTES):
        yield from methods


def _kinds(
    array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int
) -> Iterator[tuple[float, Iterator[Method]]]:
    """Gives each kind of method with a lower bound on its cost. Boxes larger than `memory` are left out."""
    yield 1, pairs.methods(array, tuning, least_run_bytes)
    least_run_bytes = max(least_run_bytes, ceil_div(array.nbytes, runs.MOST_RUNS))
    yield 1, runs.methods(array, tuning, least_run_bytes)
    yield 2, panels.methods(array, tuning, least_run_bytes)
    yield 2, gather.gathering_methods(array, tuning, least_run_bytes, memory)
    # Overwriting is no quicker than a slide, so it is worth a search only where it saves a whole pass.
    yield 2.5, gather.overwriting_methods(array, tuning, 8 * least_run_bytes, memory)
