"""Boxes for a host that follows pages, whose cores stall on prefetches long before memory is busy.

Out of cache, a box is a band: it reads from few enough pages that the L2 cache runs ahead in each of them
as the sweep goes on, and pays for that with short runs in the result. In cache, it is a column: a line of
each source run, and so a few long runs of the result, whose lines the move fetches just ahead of its stores.
"""

from math import prod

from ..._request.native import native
from ..boxes import Box, Grower, ceil_div, source_order
from ..problem import DST, SRC, Problem
from .runs import fetched_size, run_bytes, streak
from .tuning import CPU, KIB

PAGE_BYTES = 4 * KIB


def bands(problem: Problem, grower: Grower) -> list[Box]:
    size = fetched_size(problem)
    return [
        grower.grow(side, run // size, box_bytes // size)
        for box_bytes in CPU.band_box_bytes
        for side, runs in ((DST, CPU.band_run_bytes), (SRC, CPU.run_bytes[:1]))
        for run in runs
    ]


def has_columns(problem: Problem) -> bool:
    """Whether neighbours in the source go to separate, long runs of the result."""
    across = problem.loops[source_order(problem.loops)[0]]
    return abs(across.src_stride) == problem.src_size and abs(across.dst_stride) >= CPU.long_run_bytes


def column(problem: Problem, grower: Grower) -> Box:
    size = fetched_size(problem)
    box_bytes = CPU.strip_box_bytes if size in (4, 8) else CPU.column_box_bytes
    return grower.grow(SRC, native.LINE_BYTES // size, box_bytes // size)


def _pages(problem: Problem, box: Box) -> int:
    apart, reach = 1, problem.src_size
    for loop, extent in zip(problem.loops, box, strict=True):
        if abs(loop.src_stride) >= PAGE_BYTES:
            apart *= extent
        else:
            reach += (extent - 1) * abs(loop.src_stride)
    return apart * ceil_div(reach, PAGE_BYTES)


def band_cost(problem: Problem, box: Box) -> float:
    """Time lost, as a share of a copy's."""
    walked, pages = streak(problem, box) or box, _pages(problem, box)
    if pages <= CPU.followed_pages:
        reading = CPU.followed_jump_bytes / run_bytes(problem, box, SRC) + CPU.page_cost * pages
    else:
        reading = CPU.unfollowed_jump_bytes / run_bytes(problem, walked, SRC)
    # Factors are no part of a key. An epilogue that keeps the format is as likely to have a beta as not.
    may_add = problem.epilogue and problem.epilogue.src == problem.epilogue.dst
    writing = (CPU.added_jump_bytes if may_add else CPU.band_dst_jump_bytes) / run_bytes(problem, walked, DST)
    return reading + writing + CPU.band_kib_cost * prod(box) * fetched_size(problem) / KIB
