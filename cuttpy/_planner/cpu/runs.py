"""The runs that a box reads and writes on the host."""

from math import prod

from ..._request.native import native
from ..boxes import Box, chain, mean_elements, source_order
from ..problem import DST, SRC, Problem, Side
from .tuning import CPU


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


def fetched_size(problem: Problem) -> int:
    """The source bytes that an element brings into the cache: its own, and its share of the gaps."""
    run = [problem.loops[i] for i in run_loops(problem, None, SRC)]
    reach = problem.src_size + sum((loop.length - 1) * abs(loop.src_stride) for loop in run)
    return max(problem.src_size, round(reach / prod(loop.length for loop in run)))


def streak(problem: Problem, box: Box) -> Box | None:
    """What successive boxes cover, if each only continues the few runs of the one before, on both sides.
    Then the processor fetches ahead by itself, as it does for a copy."""
    cut = next((i for i, loop in enumerate(problem.loops) if box[i] < loop.length), None)
    if cut is None:
        return None
    covered = (*box[:cut], problem.loops[cut].length, *box[cut + 1 :])
    for side in SRC, DST:
        moving = [i for i, loop in enumerate(problem.loops) if loop.stride(side)]
        runs = prod(box[i] for i in moving) // prod(box[i] for i in run_loops(problem, box, side))
        if (cut in moving and cut not in run_loops(problem, covered, side)) or runs > CPU.sequential_runs:
            return None
    return covered


def run_bytes(problem: Problem, box: Box, side: Side) -> float:
    """In the mean, short last boxes included."""
    size = fetched_size(problem) if side is SRC else problem.dst_size
    return mean_elements(problem.loops, box, run_loops(problem, box, side)) * size
