"""Choose a route and a box for the host. native/host/layout.cpp lays the choice out.

There are three routes. `direct` moves each box straight into the result, which is best while both
arrays are in cache, unless the result's rows crowd a few of its sets. `staged` moves it into a buffer and
writes that out in long runs. `runs` needs no move, because long runs are kept. Boxes are ranked by how long
their runs are and how much cache they take.
"""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from ..._request.native import native
from ..boxes import Box, Grower, source_order
from ..problem import DST, SRC, Problem
from .bands import band_cost, bands, column, has_columns
from .runs import fetched_size, run_bytes, run_loops, streak
from .tuning import CPU, Host

REASONS = {
    "direct": "a stage would cost more than it saves, so boxes go straight into the result",
    "staged": "boxes are reordered in cache, so that both arrays are walked in long runs",
    "runs": "nothing inside a run needs reordering",
}


class CpuRecipe(NamedTuple):
    route: str
    stream: bool
    prefetch: bool
    box: Box

    @property
    def name(self) -> str:
        return f"{self.route}{'-streamed' * self.stream} {'x'.join(map(str, self.box))}"


def candidates(problem: Problem, host: Host) -> Iterator[CpuRecipe]:
    """Every recipe worth trying, the likeliest first. Some may need tables too long to lay out."""
    grower = Grower(problem.loops, source_order(problem.loops), range(len(problem.loops)), native.LINE_BYTES)
    boxes = sorted(_boxes(problem, grower, host), key=lambda box: _cost(problem, box, host))
    in_cache = _in_cache(problem, boxes[0], host)
    routes = _routes(problem, host, in_cache)
    if host.follows_pages and problem.elements > CPU.table_entries:
        if routes[0][1]:
            boxes = sorted(boxes + bands(problem, grower), key=lambda box: band_cost(problem, box))
        elif routes[0][0] == "direct" and has_columns(problem) and not streak(problem, boxes[0]):
            boxes.insert(0, column(problem, grower))
    # A shuffle that fills a few long runs in order can stream them itself. The layout knows which can.
    shuffles_stream = routes[0] == ("staged", True) and not problem.epilogue and not host.follows_pages
    for box in dict.fromkeys(boxes):
        if shuffles_stream and streak(problem, box):
            yield CpuRecipe("direct", not host.slow_uncore, True, box)
        for route, stream in routes:
            yield CpuRecipe(route, stream, _prefetches(problem, host, route, stream, in_cache), box)


def recipe_named(name: str, problem: Problem, host: Host) -> CpuRecipe | None:
    """Any well-formed name gives its recipe, whether or not that is a candidate today."""
    parts = re.fullmatch(r"(direct|staged|runs)(-streamed)? ((?:[1-9][0-9]{0,8}(?:x(?=.)|\Z))*)", name)
    if not parts:
        return None
    box, stream = tuple(map(int, re.findall("[0-9]+", parts[3]))), bool(parts[2])
    if len(box) != len(problem.loops):
        return None
    prefetch = _prefetches(problem, host, parts[1], stream, _in_cache(problem, box, host))
    return CpuRecipe(parts[1], stream, prefetch, box)


def _moved_bytes(problem: Problem) -> int:
    return problem.elements * (fetched_size(problem) + problem.dst_size)


def _in_cache(problem: Problem, box: Box, host: Host) -> bool:
    return _moved_bytes(problem) <= host.l3_share(
        CPU.sequential_cached_l3s if streak(problem, box) else CPU.cached_l3s
    )


def _prefetches(problem: Problem, host: Host, route: str, stream: bool, in_cache: bool) -> bool:
    if stream or not in_cache:
        return True
    # On such a host, a stage's plain stores would wait for the L3 cache, a line at a time.
    plain_stage = route == "staged" and not problem.epilogue
    return host.follows_pages and plain_stage and _moved_bytes(problem) > host.l2_bytes


def _routes(problem: Problem, host: Host, in_cache: bool) -> list[tuple[str, bool]]:
    """The routes that apply, each with whether it streams, the likeliest first."""
    dst_run_bytes = problem.dst_size * prod(problem.loops[i].length for i in run_loops(problem, None, DST))
    if problem.kept_run * problem.src_size >= CPU.long_run_bytes or problem.kept_run == problem.elements:
        routes = ["runs"]
    elif problem.epilogue:
        routes = ["staged" if dst_run_bytes > problem.kept_run * problem.dst_size else "runs"]
    elif dst_run_bytes < CPU.long_run_bytes:
        routes = ["direct"]
    else:
        suits_the_cache = in_cache and not native.result_rows_conflict(problem.loops, problem.src_size)
        routes = ["direct", "staged"] if suits_the_cache else ["staged", "direct"]
    choices = [(route, False) for route in routes]
    if (
        routes[0] != "direct"
        and dst_run_bytes >= CPU.long_run_bytes
        and _moved_bytes(problem) > host.l2_bytes
    ):
        choices.insert(1 if in_cache else 0, (routes[0], True))
    return choices


def _boxes(problem: Problem, grower: Grower, host: Host) -> list[Box]:
    loops, size = problem.loops, fetched_size(problem)
    if problem.elements <= CPU.table_entries:
        return [tuple(loop.length for loop in loops)]
    most_bytes = min(int(host.l2_bytes * CPU.box_l2s), CPU.most_box_bytes)
    boxes = [
        grower.grow(side, run // size, box_bytes // size)
        for box_bytes in (most_bytes, most_bytes // 2, most_bytes // 4, most_bytes // 8)
        for side in (SRC, DST)
        for run in CPU.run_bytes
        if run * run <= 4 * box_bytes * size or run == CPU.run_bytes[0]
    ]
    small = grower.grow(SRC, CPU.run_bytes[0] // size, CPU.sequential_box_bytes // size)
    if streak(problem, small):
        boxes.append(small)
    # This one's tables fit however scattered the arrays are.
    boxes.append(grower.grow(DST, 32, CPU.table_entries // 4))
    return list(dict.fromkeys(boxes))


def _cost(problem: Problem, box: Box, host: Host) -> float:
    """Time lost, as a share of a copy's."""
    walked, box_bytes = streak(problem, box) or box, prod(box) * fetched_size(problem)
    return (
        CPU.run_jump_bytes / run_bytes(problem, walked, SRC)
        + CPU.run_jump_bytes / run_bytes(problem, walked, DST)
        + CPU.box_jump_bytes / box_bytes
        + CPU.l2_cost * box_bytes / host.l2_bytes
    )
