"""Plan for the host. kernels/cpu/recipe.h says how a recipe runs.

There are three routes. `direct` moves each box straight into the result, which is best while both
arrays are in cache. `staged` moves it into a buffer and writes that out in long runs. `runs` needs no
move, because long runs are kept. Boxes are ranked by how long their runs are and how much cache they
take.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from .boxes import Box, Grower, ceil_div, chain, count_boxes, mean_elements, source_order
from .cpu_moves import NO_MOVE, Move, choose_move, strips
from .problem import Loop, Problem
from .tuning import CPU, Host

Route = Literal["direct", "staged", "runs"]
LINE_BYTES = 64
REASONS = {
    "direct": "the arrays are small or the result is scattered, so boxes go straight into it",
    "staged": "boxes are reordered in cache, so that both arrays are walked in long runs",
    "runs": "nothing inside a run needs reordering",
}


class Runs(NamedTuple):
    starts: tuple[Loop, ...]
    run_bytes: int


class BoxShape(NamedTuple):
    src_bytes: int
    move: Move
    src_runs: Runs
    flushed: Runs
    runs_per_chain: int
    stage_bytes: int
    summed: Move = NO_MOVE  # replaces the move and the flush in a call with a beta


class Outer(NamedTuple):
    loop: Loop
    edge: int
    sweep: int = 1  # how many boxes are taken along it at a time


@dataclass(frozen=True)
class CpuRecipe:
    problem: Problem
    route: Route
    box: Box
    outer: tuple[Outer, ...]
    shapes: tuple[BoxShape, ...]  # by the sum of a box's edges
    prefetch: bool
    stream: bool

    @property
    def sweep(self) -> int:
        return prod(outer.sweep for outer in self.outer)

    @property
    def kernel(self) -> str:
        if self.problem.is_copy:
            return "copy"
        return "generic" if self.shapes[0].move.kind in ("none", "units") else "tiled"

    @property
    def name(self) -> str:
        return f"{self.route}{'-streamed' * self.stream} {'x'.join(map(str, self.box))}"

    def describe(self) -> dict[str, str]:
        shape = self.shapes[0]
        stores = "streaming" if self.stream else "plain"
        return {
            "problem": str(self.problem),
            "kernel": f"{self.kernel}: {shape.move}, {stores} stores",
            "box": f"{' x '.join(map(str, self.box)) or 1} ({shape.src_bytes} bytes), "
            f"read in runs of {shape.src_runs.run_bytes} bytes",
            "grid": f"{count_boxes(self.problem.loops, self.box)} boxes, in sweeps of {self.sweep}",
            "why": REASONS[self.route],
        }


def candidates(problem: Problem, host: Host) -> Iterator[CpuRecipe]:
    """Every recipe worth trying, the likeliest first. They are built only as they are asked for."""
    moved_bytes = problem.elements * (problem.src_size + problem.dst_size)
    boxes = sorted(_boxes(problem, host), key=lambda box: _cost(problem, box, host))
    cached_l3s = CPU.streak_cached_l3s if _streak(problem, boxes[0]) else CPU.cached_l3s
    in_cache = moved_bytes <= cached_l3s * min(host.l3_bytes, CPU.most_l3_bytes)
    choices = _routes(problem, host, moved_bytes, in_cache)
    for box in boxes:
        for route, stream in choices:
            if recipe := _build(problem, host, box, route, stream, stream or not in_cache):
                yield recipe


def _routes(problem: Problem, host: Host, moved_bytes: int, in_cache: bool) -> list[tuple[Route, bool]]:
    """The routes that apply, each with whether it streams, the likeliest first."""
    dst_run_bytes = problem.dst_size * prod(problem.loops[i].length for i in _dst_run(problem, None))
    routes: list[Route]
    if problem.kept_run * problem.src_size >= CPU.long_run_bytes or problem.kept_run == problem.elements:
        routes = ["runs"]
    elif problem.epilogue:
        routes = ["staged" if dst_run_bytes > problem.kept_run * problem.dst_size else "runs"]
    elif dst_run_bytes < CPU.long_run_bytes:
        routes = ["direct"]
    else:
        routes = ["direct", "staged"] if in_cache else ["staged", "direct"]
    choices = [(route, False) for route in routes]
    if routes[0] != "direct" and dst_run_bytes >= CPU.long_run_bytes and moved_bytes > host.l2_bytes:
        choices.insert(1 if in_cache else 0, (routes[0], True))
    return choices


def _boxes(problem: Problem, host: Host) -> list[Box]:
    loops, size = problem.loops, problem.src_size
    if problem.elements <= CPU.table_entries:
        return [tuple(loop.length for loop in loops)]
    grower = Grower(loops, source_order(loops), range(len(loops)), LINE_BYTES)
    most_bytes = min(int(host.l2_bytes * CPU.box_l2s), CPU.most_box_bytes)
    boxes = [
        grower.grow(side, run_bytes // size, box_bytes // size)
        for box_bytes in (most_bytes, most_bytes // 2, most_bytes // 4, most_bytes // 8)
        for side in (0, 1)
        for run_bytes in CPU.run_bytes
        if run_bytes * run_bytes <= 4 * box_bytes * size or run_bytes == CPU.run_bytes[0]
    ]
    small = grower.grow(0, CPU.run_bytes[0] // size, CPU.streak_box_bytes // size)
    if _streak(problem, small):
        boxes.append(small)
    # This one's tables fit however scattered the arrays are.
    boxes.append(grower.grow(1, 32, CPU.table_entries // 4))
    return list(dict.fromkeys(boxes))


def _run(problem: Problem, box: Box | None, order: Sequence[int], side: int, size: int) -> list[int]:
    lengths = box or [loop.length for loop in problem.loops]
    strides = [loop[1 + side] for loop in problem.loops]
    return chain([i for i in order if lengths[i] > 1], lengths, strides, size)


def _src_run(problem: Problem, box: Box) -> list[int]:
    return _run(problem, box, source_order(problem.loops), 0, problem.src_size)


def _dst_run(problem: Problem, box: Box | None) -> list[int]:
    return _run(problem, box, range(len(problem.loops)), 1, problem.dst_size)


def _streak(problem: Problem, box: Box) -> Box | None:
    """What successive boxes cover, if each only continues the few runs of the one before, on both sides.
    Then the processor fetches ahead by itself, as it does for a copy."""
    cut = next((i for i, loop in enumerate(problem.loops) if box[i] < loop.length), None)
    if cut is None:
        return None
    streak = (*box[:cut], problem.loops[cut].length, *box[cut + 1 :])
    for run in _src_run, _dst_run:
        runs = prod(box) // prod(box[i] for i in run(problem, box))
        if cut not in run(problem, streak) or runs > CPU.streak_runs:
            return None
    return streak


def _cost(problem: Problem, box: Box, host: Host) -> float:
    """Time lost, as a share of a copy's."""
    walked = _streak(problem, box) or box
    src_bytes = mean_elements(problem.loops, walked, _src_run(problem, walked)) * problem.src_size
    dst_bytes = mean_elements(problem.loops, walked, _dst_run(problem, walked)) * problem.dst_size
    box_bytes = prod(box) * problem.src_size
    return (
        CPU.run_jump_bytes / src_bytes
        + CPU.run_jump_bytes / dst_bytes
        + CPU.box_jump_bytes / box_bytes
        + CPU.l2_cost * box_bytes / host.l2_bytes
    )


def _build(
    problem: Problem, host: Host, box: Box, route: Route, stream: bool, prefetch: bool
) -> CpuRecipe | None:
    """None if a table would be too long. Boxes go in the destination's order, so that runs join up."""
    outer, boxes = [], [box]
    for i, ((length, src, dst), extent) in enumerate(zip(problem.loops, box, strict=True)):
        if extent < length:
            tail = length % extent
            outer.append(
                Outer(Loop(ceil_div(length, extent), src * extent, dst * extent), tail and len(boxes))
            )
            if tail:
                boxes += [(*other[:i], tail, *other[i + 1 :]) for other in boxes]
    shapes = tuple(_shape(problem, host, each, route, prefetch) for each in boxes)
    for shape in shapes:
        for table in (*shape.move.tables, *shape.summed.tables, shape.src_runs.starts, shape.flushed.starts):
            if prod(loop.length for loop in table) > CPU.table_entries:
                return None
    return CpuRecipe(problem, route, box, _in_sweeps(outer, shapes[0]), shapes, prefetch, stream)


def _in_sweeps(outer: list[Outer], shape: BoxShape) -> tuple[Outer, ...]:
    """A box uses only part of each source page that it touches. Its neighbours use the rest, and go next,
    while the TLB still knows those pages."""
    loops, swept = [each.loop for each in outer], list(outer)
    chains = prod(loop.length for loop in shape.flushed.starts) // shape.runs_per_chain
    room = min(CPU.table_entries // chains, prod(loop.length for loop in loops) // CPU.least_sweeps)
    for i in source_order(loops):
        length, stride, _ = loops[i]
        if (most := min(room, CPU.sweep_bytes // max(1, abs(stride)))) < 2:
            break
        swept[i] = outer[i]._replace(sweep=ceil_div(length, ceil_div(length, most)))
        room //= swept[i].sweep
    return tuple(swept)


def _shape(problem: Problem, host: Host, box: Box, route: Route, prefetch: bool) -> BoxShape:
    loops = {i: loop._replace(length=box[i]) for i, loop in enumerate(problem.loops) if box[i] > 1}
    src_bytes = prod(box) * problem.src_size
    src_runs = _src_runs([loops[i] for i in source_order(problem.loops) if i in loops], problem.src_size)
    if not prefetch:
        src_runs = src_runs._replace(starts=())
    if route == "direct":
        move = choose_move(list(loops.values()), problem.src_size, host.lanes, direct=True)
        return BoxShape(src_bytes, move, src_runs, Runs((), 0), 1, 0)

    dst_run = _dst_run(problem, box)
    if route == "runs":
        kept = [0] if problem.kept_run > 1 else []
        starts = tuple(loop for i, loop in loops.items() if i not in kept)
        flushed = Runs(starts, prod(box[i] for i in kept) * problem.dst_size)
        return BoxShape(
            src_bytes, NO_MOVE, src_runs, flushed, prod(box[i] for i in dst_run if i not in kept), 0
        )

    # In the source's order, the rows that a tile writes are neighbours in the stage.
    rows = [i for i in source_order(problem.loops) if i in loops and i not in dst_run]
    in_stage, stage_bytes = _stage(box, dst_run, rows, problem.src_size)
    staged = [loops[i]._replace(dst_stride=stride) for i, stride in in_stage.items()]
    starts = tuple(loops[i]._replace(src_stride=in_stage[i]) for i in rows)
    flushed = Runs(starts, prod(box[i] for i in dst_run) * problem.dst_size)
    move = choose_move(staged, problem.src_size, host.lanes, direct=False)
    summed, epilogue = NO_MOVE, problem.epilogue
    if epilogue and epilogue.src == epilogue.dst == epilogue.arithmetic and not epilogue.conj:
        summed = strips(list(loops.values()), problem.src_size) or NO_MOVE
    return BoxShape(src_bytes, move, src_runs, flushed, 1, stage_bytes, summed)


def _stage(box: Box, run: list[int], rows: list[int], size: int) -> tuple[dict[int, int], int]:
    """Each loop's stride in the stage, and the stage's size."""
    strides = {}
    for i in run:
        strides[i], size = size, size * box[i]
    if rows and size > LINE_BYTES:
        # An odd number of lines apart, rows spread over all of the cache's sets.
        size = (ceil_div(size, LINE_BYTES) | 1) * LINE_BYTES
    for i in rows:
        strides[i], size = size, size * box[i]
    return strides, size


def _src_runs(loops: list[Loop], run_bytes: int) -> Runs:
    """What to prefetch. Gaps that are shorter than a line are fetched with the rest."""
    while loops and 0 <= loops[0].src_stride < run_bytes + LINE_BYTES:
        length, stride, _ = loops.pop(0)
        run_bytes += (length - 1) * stride
    return Runs(tuple(loop for loop in loops if loop.src_stride), run_bytes)
