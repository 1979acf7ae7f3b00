"""Schedules that transpose a dense array in its own memory, with a little scratch.

A method is a way to do it, with a cost and the least scratch that it needs. Every method that suits the
permutation is listed, and the cheapest that fits is spelled out as steps.

    pairs.py   one pass    boxes that stay where they are, or trade places two by two
    runs.py    one pass    long items
    panels.py  two         any matrix
    tiles.py   two         extents that divide one another, on the host
    passes.py  up to five  any permutation

steps.py has what the executors are given.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import Protocol

from ..._request.key import PlanKey
from ..._request.layout import MOST_BYTES
from ..boxes import ceil_div
from . import pairs, panels, passes, runs, tiles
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
    """Each with the cost that it is not expected to beat. `memory` spares a search of boxes too large."""
    yield 1, pairs.methods(array, tuning, least_run_bytes)
    least_run_bytes = max(least_run_bytes, ceil_div(array.nbytes, runs.MOST_RUNS))
    yield 1, runs.methods(array, tuning, least_run_bytes)
    yield 2, panels.methods(array, tuning, least_run_bytes)
    yield 2, passes.methods(array, tuning, least_run_bytes, memory)
    # Slides are about as quick, so tiles are worth their search only where they save a pass, with ample runs.
    yield 2.5, tiles.methods(array, tuning, 8 * least_run_bytes, memory)
