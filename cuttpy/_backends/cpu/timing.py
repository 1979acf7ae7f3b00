"""Time recipes on scratch memory."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from ..._planner.problem import DST, SRC, Problem, Side, simplified
from ..._request.key import PlanKey
from ..._request.native import native
from ..autotune import fastest, scratch_reach

# A view that fills less than this share of its span gets small pages, so that its gaps take no memory.
LEAST_DENSITY = 1 / 8


def time(key: PlanKey, variants: list[native.Program]) -> list[float]:
    problem = simplified(key)
    spans = zip((SRC, DST), scratch_reach(key), strict=True)
    (_src_memory, src), (_dst_memory, dst) = (_scratch(problem, side, *span) for side, span in spans)

    def seconds(program: native.Program) -> Callable[[], float]:
        def once() -> float:
            start = perf_counter()
            native.run_variant(program, native.NUMPY, None, src, dst, 0)
            return perf_counter() - start

        return once

    return fastest([seconds(variant) for variant in variants])


def _scratch(problem: Problem, side: Side, low: int, high: int) -> tuple[Any, int]:
    """The memory, and the address of its first item."""
    try:
        memory = mmap.mmap(-1, high - low, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"mode='measure' needs a scratch array that spans {high - low} bytes") from error
    loops, size = [loop for loop in problem.loops if loop.stride(side)], problem.size(side)
    shape, strides = [loop.length for loop in loops], [loop.stride(side) for loop in loops]
    items = np.ndarray(shape, f"V{size}", memory, problem.start(side) - low, strides)
    dense = items.nbytes >= LEAST_DENSITY * len(memory)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_HUGEPAGE if dense else mmap.MADV_NOHUGEPAGE)
    # Untouched pages would all be the same page of zeros, and so always in cache.
    (np.frombuffer(memory, np.uint8) if dense else items)[...] = np.zeros(
        (), np.uint8 if dense else items.dtype
    )
    return memory, native.address(items) - problem.start(side)
