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
from ..boxes import Box, Grower, chain, mean_elements, source_order
from ..problem import DST, SRC, Problem, Side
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
    boxes = sorted(_boxes(problem, host), key=lambda box: _cost(problem, box, host))
    in_cache = _in_cache(problem, boxes[0], host)
    routes = _routes(problem, host, in_cache)
    for box in boxes:
        # A shuffle that fills a few long runs in order can stream them itself. The layout knows which can.
        if routes[0] == ("staged", True) and not problem.epilogue and _streak(problem, box):
            yield CpuRecipe("direct", not host.slow_uncore, True, box)
        for route, stream in routes:
            yield CpuRecipe(route, stream, stream or not in_cache, box)


def recipe_named(name: str, problem: Problem, host: Host) -> CpuRecipe | None:
    """Any well-formed name gives its recipe, whether or not that is a candidate today."""
    parts = re.fullmatch(r"(direct|staged|runs)(-streamed)? ((?:[1-9][0-9]{0,8}(?:x(?=.)|\Z))*)", name)
    if not parts:
        return None
    box, stream = tuple(map(int, re.findall("[0-9]+", parts[3]))), bool(parts[2])
    if len(box) != len(problem.loops):
        return None
    return CpuRecipe(parts[1], stream, stream or not _in_cache(problem, box, host), box)


def _moved_bytes(problem: Problem) -> int:
    return problem.elements * (_fetched_size(problem) + problem.dst_size)


def _in_cache(problem: Problem, box: Box, host: Host) -> bool:
    return _moved_bytes(problem) <= host.l3_share(
        CPU.streak_cached_l3s if _streak(problem, box) else CPU.cached_l3s
    )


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
        suits_the_cache = in_cache and not native.crowds_result(problem.loops, problem.src_size)
        routes = ["direct", "staged"] if suits_the_cache else ["staged", "direct"]
    choices = [(route, False) for route in routes]
    if (
        routes[0] != "direct"
        and dst_run_bytes >= CPU.long_run_bytes
        and _moved_bytes(problem) > host.l2_bytes
    ):
        choices.insert(1 if in_cache else 0, (routes[0], True))
    return choices


def _boxes(problem: Problem, host: Host) -> list[Box]:
    loops, size = problem.loops, _fetched_size(problem)
    if problem.elements <= CPU.table_entries:
        return [tuple(loop.length for loop in loops)]
    grower = Grower(loops, source_order(loops), range(len(loops)), native.LINE_BYTES)
    most_bytes = min(int(host.l2_bytes * CPU.box_l2s), CPU.most_box_bytes)
    boxes = [
        grower.grow(side, run_bytes // size, box_bytes // size)
        for box_bytes in (most_bytes, most_bytes // 2, most_bytes // 4, most_bytes // 8)
        for side in (SRC, DST)
        for run_bytes in CPU.run_bytes
        if run_bytes * run_bytes <= 4 * box_bytes * size or run_bytes == CPU.run_bytes[0]
    ]
    small = grower.grow(SRC, CPU.run_bytes[0] // size, CPU.streak_box_bytes // size)
    if _streak(problem, small):
        boxes.append(small)
    # This one's tables fit however scattered the arrays are.
    boxes.append(grower.grow(DST, 32, CPU.table_entries // 4))
    return list(dict.fromkeys(boxes))


def run_loops(problem: Problem, box: Box | None, side: Side) -> list[int]:
    """The loops of a box's run on one side; with no box, of the whole problem's.

    The result's is contiguous. The source's may go either way and have gaps, since whole lines are fetched.
    """
    loops = problem.loops
    lengths = box or [loop.length for loop in loops]
    if side is DST:
        # The layout turns a loop round if it would cut the run short.
        strides = [abs(to) if -to < CPU.long_run_bytes else to for _, _, to in loops]
        return chain([i for i in range(len(loops)) if lengths[i] > 1], lengths, strides, problem.dst_size)
    run: list[int] = []
    reach = problem.src_size
    for i in source_order(loops):
        if lengths[i] > 1 and loops[i].src_stride:
            if abs(loops[i].src_stride) >= reach + native.LINE_BYTES:
                break
            run.append(i)
            reach += (lengths[i] - 1) * abs(loops[i].src_stride)
    return run


def _fetched_size(problem: Problem) -> int:
    """The source bytes that an element brings into the cache: its own, and its share of the gaps."""
    run = [problem.loops[i] for i in run_loops(problem, None, SRC)]
    reach = problem.src_size + sum((loop.length - 1) * abs(loop.src_stride) for loop in run)
    return max(problem.src_size, round(reach / prod(loop.length for loop in run)))


def _streak(problem: Problem, box: Box) -> Box | None:
    """What successive boxes cover, if each only continues the few runs of the one before, on both sides.
    Then the processor fetches ahead by itself, as it does for a copy."""
    cut = next((i for i, loop in enumerate(problem.loops) if box[i] < loop.length), None)
    if cut is None:
        return None
    streak = (*box[:cut], problem.loops[cut].length, *box[cut + 1 :])
    for side in SRC, DST:
        moving = [i for i, loop in enumerate(problem.loops) if loop.stride(side)]
        runs = prod(box[i] for i in moving) // prod(box[i] for i in run_loops(problem, box, side))
        if (cut in moving and cut not in run_loops(problem, streak, side)) or runs > CPU.streak_runs:
            return None
    return streak


def _cost(problem: Problem, box: Box, host: Host) -> float:
    """Time lost, as a share of a copy's."""
    walked, size = _streak(problem, box) or box, _fetched_size(problem)
    src_bytes = mean_elements(problem.loops, walked, run_loops(problem, walked, SRC)) * size
    dst_bytes = mean_elements(problem.loops, walked, run_loops(problem, walked, DST)) * problem.dst_size
    box_bytes = prod(box) * size
    return (
        CPU.run_jump_bytes / src_bytes
        + CPU.run_jump_bytes / dst_bytes
        + CPU.box_jump_bytes / box_bytes
        + CPU.l2_cost * box_bytes / host.l2_bytes
    )
