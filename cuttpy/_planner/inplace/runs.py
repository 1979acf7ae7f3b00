"""A pass that moves whole runs along the cycles of their permutation."""

from collections.abc import Iterator

from ..boxes import ceil_div
from ..problem import Loop
from .steps import Cycles, Dense, Loops, Schedule, fused
from .tuning import InplaceTuning

MOST_RUNS = 2**31 - 1
# Finding a run's source takes, for each loop, as long as moving this many bytes.
_DIGIT_BYTES = 16


def run_cost(array: Dense, run_bytes: int, tuning: InplaceTuning, gap_bytes: int = 0) -> float:
    starts = run_bytes | gap_bytes | tuning.word_bytes
    jump_bytes = tuning.run_jump_bytes + _DIGIT_BYTES * len(array.loops)
    return 1 + jump_bytes / run_bytes + (tuning.word_bytes / (starts & -starts) - 1) / 8


def least_for_runs(nbytes: int, run_bytes: int, tuning: InplaceTuning) -> int:
    """The scratch for a flag for each run, and for enough marked runs to keep the chains short."""
    return nbytes // run_bytes * tuning.flag_bytes + ceil_div(nbytes, tuning.most_chunks)


def scratch_of(step: Cycles, tuning: InplaceTuning) -> int:
    return (step.runs >> step.log2_group) * step.run_bytes + step.runs * tuning.flag_bytes


def move_runs(
    run_bytes: int, loops: Loops, shifts: tuple[int, int], room: int, tuning: InplaceTuning
) -> Cycles:
    """Strides and shifts are given in bytes. It marks fewer runs than usual if `room` cannot hold them."""
    in_runs = [Loop(n, src // run_bytes, dst // run_bytes) for n, src, dst in loops]
    step = Cycles(
        run_bytes, fused(sorted(in_runs, key=lambda loop: loop.dst_stride)), 0, 0, tuning.log2_group
    )
    src_shift, dst_shift = (shift // run_bytes % step.runs for shift in shifts)
    while scratch_of(step, tuning) > room:
        step = step._replace(log2_group=step.log2_group + 1)
    return step._replace(src_shift=src_shift, dst_shift=dst_shift)


class Runs:
    """Items that are long enough need no other pass."""

    def __init__(self, array: Dense, tuning: InplaceTuning) -> None:
        self.array, self.tuning = array, tuning
        self.least_bytes = least_for_runs(array.nbytes, array.item_bytes, tuning)

    def cost(self, memory: int, threads: int) -> float:
        return run_cost(self.array, self.array.item_bytes, self.tuning)

    def schedule(self, memory: int, threads: int) -> Schedule:
        step = move_runs(self.array.item_bytes, self.array.loops, (0, 0), memory, self.tuning)
        return Schedule((step,), scratch_of(step, self.tuning))


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int) -> Iterator[Runs]:
    if array.item_bytes >= least_run_bytes:
        yield Runs(array, tuning)
