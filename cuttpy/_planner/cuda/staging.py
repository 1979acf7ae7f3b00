"""One box as kernels/tiled.cu sees it: source rows in shared memory, and destination runs."""

from math import gcd, prod
from typing import NamedTuple

from ..._request.native import native
from ..boxes import Box, ceil_div, count_boxes, mean_elements, source_order
from ..problem import DST, SRC, Problem, Side

WORD_BYTES, SECTOR_BYTES = native.WORD_BYTES, native.SECTOR_BYTES
# Gaps in the source are loaded with their run while at least this share of it is wanted.
LEAST_DENSITY = 0.25
LEAST_ROW_BYTES, MOST_COLUMN_BYTES = 48, 1024


class Alignment(NamedTuple):
    """Powers of two, up to 16, that divide the addresses of each array's first item."""

    src: int = WORD_BYTES
    dst: int = WORD_BYTES

    def of(self, side: Side) -> int:
        return self.src if side is SRC else self.dst


def source_chain(problem: Problem) -> tuple[list[int], float]:
    """The loops that can form a source run, and the share of that run that is not gaps."""
    run, span, wanted = [], problem.src_size, problem.src_size
    for i in source_order(problem.loops):
        length, stride, _ = problem.loops[i]
        # Past a long run, a gap is better skipped.
        if stride < span or wanted < LEAST_DENSITY * stride or (stride > span >= 256):
            break
        run.append(i)
        span, wanted = span + (length - 1) * stride, wanted * length
    return run, wanted / span


def _leading(chain: list[int], problem: Problem, box: Box) -> list[int]:
    run = []
    for i in chain:
        if box[i] > 1:
            run.append(i)
        if box[i] < problem.loops[i].length:
            break
    return run


def _until_columns(src_run: list[int], dst_run: list[int], problem: Problem, box: Box) -> list[int]:
    """Rows can be padded against bank conflicts, and a run cannot. So where a long run goes on through
    the loops that lead the destination, they count its rows instead."""
    rows = len(src_run)
    for k in reversed(range(1, len(src_run))):
        i = src_run[k]
        _, src_stride, dst_stride = problem.loops[i]
        if i not in dst_run or src_stride < LEAST_ROW_BYTES or box[i] * dst_stride > MOST_COLUMN_BYTES:
            break
        if dst_stride < LEAST_ROW_BYTES:
            rows = k
    return src_run[:rows]


class Staging:
    """Every loop of the box is in `src_run`, in `dst_run` or in both. Those not in `src_run` number the
    source rows."""

    def __init__(
        self, problem: Problem, box: Box, src_chain: list[int], dst_chain: list[int], alignment: Alignment
    ) -> None:
        loops = problem.loops
        self.problem, self.box, self.alignment = problem, box, alignment
        self.src_run, self.dst_run = _leading(src_chain, problem, box), _leading(dst_chain, problem, box)
        self.whole_src_run = whole_src_run = self.src_run
        self.src_run = _until_columns(self.src_run, self.dst_run, problem, box)
        self.src_rows = [i for i in self.dst_run if i not in self.src_run]
        self.cut = [i for i in {*whole_src_run[-1:], *self.dst_run[-1:]} if box[i] < loops[i].length]
        self.row_count = prod([box[i] for i in self.src_rows])
        self.row_bytes = self.src_run_bytes(box)
        self.blocks = count_boxes(loops, box)
        self.mean_bytes = problem.elements * (problem.src_size + problem.dst_size) / 2 / self.blocks
        self.src_align = self.start_alignment(SRC, self.src_run)
        self.dst_align = self.start_alignment(DST, self.dst_run)

        src_bytes = mean_elements(loops, box, whole_src_run) * problem.src_size
        dst_bytes = mean_elements(loops, box, self.dst_run) * problem.dst_size
        self.shorter_run_bytes = min(src_bytes, dst_bytes)
        # Sectors touched over the fewest possible, for each side.
        self.src_sectors = 1 + (SECTOR_BYTES - self.start_alignment(SRC, whole_src_run)) / src_bytes
        self.dst_sectors = 1 + (SECTOR_BYTES - self.dst_align) / dst_bytes
        self.edge_waste = 1 - problem.elements / self.blocks / prod(box)

    def src_run_bytes(self, box: Box) -> int:
        return self.problem.src_size + sum(
            [(box[i] - 1) * self.problem.loops[i].src_stride for i in self.src_run]
        )

    @property
    def row_words(self) -> int:
        return ceil_div(self.row_bytes + max(0, WORD_BYTES - self.src_align), WORD_BYTES)

    def start_alignment(self, side: Side, run: list[int]) -> int:
        """What divides the address of every run, up to a sector. An aligned array starts on a sector."""
        problem, box = self.problem, self.box
        given = SECTOR_BYTES if self.alignment.of(side) == WORD_BYTES else self.alignment.of(side)
        strides = [
            loop.stride(side) * box[i] if i in run else loop.stride(side)
            for i, loop in enumerate(problem.loops)
            if i not in run or box[i] < loop.length
        ]
        return gcd(given, problem.start(side), *strides)

    def tail(self, i: int) -> int:
        """The extent of the last box along a loop."""
        return (self.problem.loops[i].length - 1) % self.box[i] + 1
