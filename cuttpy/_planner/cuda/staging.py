"""One box as kernels/tiled.cu sees it: source rows in shared memory, and destination runs."""

from math import gcd, prod
from typing import NamedTuple

from ..._request.layout import packed_strides
from ..._request.native import native
from ..boxes import Box, ceil_div, count_boxes, mean_elements, source_order
from ..problem import DST, SRC, Loop, Problem, Side

WORD_BYTES, SECTOR_BYTES = native.WORD_BYTES, native.SECTOR_BYTES
# Gaps in the source are loaded with their run while at least this share of it is wanted.
LEAST_DENSITY = 0.25
# Gaps within a sector cost no traffic, only shared memory.
LEAST_DENSITY_IN_SECTORS = 1 / 16
LONG_BYTES, FEW_STEPS = 256, 8
# What DRAM reads at once.
BURST_BYTES = 64
# A long run is cut into rows of at least the first size; or of the second, if it then meets bank conflicts.
ROW_BYTES, SHORT_ROW_BYTES = 48, 16
MOST_COLUMN_BYTES = 1024


class Alignment(NamedTuple):
    """Powers of two, up to 16, that divide the addresses of each array's first item."""

    src: int = WORD_BYTES
    dst: int = WORD_BYTES

    def of(self, side: Side) -> int:
        return self.src if side is SRC else self.dst


def source_chain(problem: Problem) -> tuple[list[int], float]:
    """The loops that can form a source run, and the bytes that it gives for each one that is loaded: under 1
    with gaps, and over 1 with overlaps and broadcasts."""
    run, span, wanted = [], problem.src_size, problem.src_size
    for i in source_order(problem.loops):
        length, stride = problem.loops[i].length, abs(problem.loops[i].src_stride)
        gap = stride - span
        density = LEAST_DENSITY if gap >= SECTOR_BYTES else LEAST_DENSITY_IN_SECTORS
        # Past a long run, a gap is better skipped, and an overlap loaded again.
        skips = min(span, gap) >= BURST_BYTES or (span >= LONG_BYTES and not 0 <= gap < SECTOR_BYTES)
        if not stride or wanted < density * stride or skips:
            break
        run.append(i)
        span, wanted = span + (length - 1) * stride, wanted * length
    return run, wanted / span * prod([loop.length for loop in problem.loops if _repeats(loop)])


def _repeats(loop: Loop) -> bool:
    """Whether this is a broadcast that is read again from shared memory, and not loaded again."""
    return not loop.src_stride and loop.dst_stride < LONG_BYTES


def _leading(chain: list[int], problem: Problem, box: Box) -> list[int]:
    run = []
    for i in chain:
        if box[i] > 1:
            run.append(i)
        if box[i] < problem.loops[i].length:
            break
    return run


def _until_columns(
    src_run: list[int], dst_run: list[int], problem: Problem, box: Box, row_bytes: int
) -> list[int]:
    """The part of a source run that forms one row. Padding against bank conflicts fits only between rows. So
    if a long run goes on through the loops that lead the destination, those loops count rows instead."""
    rows = len(src_run)
    for k in reversed(range(1, len(src_run))):
        i = src_run[k]
        _, src_stride, dst_stride = problem.loops[i]
        if i not in dst_run or abs(src_stride) < row_bytes or box[i] * dst_stride > MOST_COLUMN_BYTES:
            break
        if dst_stride < ROW_BYTES:
            rows = k
    return src_run[:rows]


class Staging:
    """Every loop of the box is in `src_run`, in `dst_run` or in both. Those not in `src_run` number the
    source rows. Shared addresses are linear in the loops of `shared_strides`."""

    def __init__(
        self,
        problem: Problem,
        box: Box,
        src_chain: list[int],
        dst_chain: list[int],
        alignment: Alignment,
        least_row_bytes: int,
    ) -> None:
        loops = problem.loops
        self.problem, self.box, self.alignment = problem, box, alignment
        self.src_run, self.dst_run = _leading(src_chain, problem, box), _leading(dst_chain, problem, box)
        whole_src_run, repeats = self.src_run, [i for i in self.dst_run if _repeats(loops[i])]
        self.whole_src_run = whole_src_run + repeats
        self.src_run = _until_columns(self.src_run, self.dst_run, problem, box, least_row_bytes) + repeats
        self.src_rows = [i for i in self.dst_run if i not in self.src_run]
        self.cut = [i for i in {*whole_src_run[-1:], *self.dst_run[-1:]} if box[i] < loops[i].length]
        self.row_count = prod([box[i] for i in self.src_rows])
        self.row_bytes = self._span(self.src_run)
        # From a row's lowest byte to its first element.
        self.back = -sum([(box[i] - 1) * min(0, loops[i].src_stride) for i in self.src_run])
        self.blocks = count_boxes(loops, box)
        self.src_align = self._row_alignment(self.src_run)
        self.dst_align = self.start_alignment(DST, self.dst_run)
        self.shared_strides = {i: loops[i].src_stride for i in self.src_run}
        self.linear_rows = bool(self.src_rows) and self._steps_by_rows() and self._skews_add_up()
        self.pitch = self.row_words * WORD_BYTES
        if self.linear_rows:
            # A warp reads several rows unless they are long, and an odd pitch spreads them over the banks.
            spread = len(self.src_rows) > 1 and self.row_words % 2 == 0
            self.pitch += WORD_BYTES * spread + loops[self.src_rows[0]].src_stride % WORD_BYTES
            strides = packed_strides([box[i] for i in self.src_rows], self.pitch)
            self.shared_strides |= zip(self.src_rows, strides, strict=True)

        # Costs are relative to a copy with the same traffic, so loaded gaps count as moved bytes.
        elements = problem.elements / self.blocks
        loaded = self._span(whole_src_run) / prod([box[i] for i in self.whole_src_run])
        self.loaded_bytes = elements * loaded
        self.mean_bytes = elements * (max(loaded, problem.src_size) + problem.dst_size) / 2
        src_bytes = mean_elements(loops, box, self.whole_src_run) * loaded
        dst_bytes = mean_elements(loops, box, self.dst_run) * problem.dst_size
        self.shorter_run_bytes = min(src_bytes, dst_bytes)
        # Sectors touched over the fewest possible, for each side.
        self.src_sectors = 1 + (SECTOR_BYTES - self._row_alignment(whole_src_run)) / src_bytes
        self.dst_sectors = 1 + (SECTOR_BYTES - self.dst_align) / dst_bytes
        self.edge_waste = 1 - problem.elements / self.blocks / prod(box)

    def _steps_by_rows(self) -> bool:
        """Whether steps should go from row to row, which leaves no choice of padding. They do if the rows are
        too many bytes to be columns, and either each fills a warp or there is little else to step through."""
        i = self.src_rows[-1]
        stride = self.problem.loops[i].dst_stride
        others = prod([self.box[k] for k in self.src_run if k not in self.dst_run])
        fills_a_warp = stride >= LONG_BYTES and len(self.src_rows) == 1
        return self.box[i] * stride > MOST_COLUMN_BYTES and (fills_a_warp or others < FEW_STEPS)

    def _skews_add_up(self) -> bool:
        """Whether each row's place in a word is that of the one before, plus the same amount."""
        strides = [self.problem.loops[i].src_stride for i in self.src_rows]
        if_even = packed_strides([self.box[i] for i in self.src_rows], strides[0])
        return not any((one - other) % WORD_BYTES for one, other in zip(strides, if_even, strict=True))

    def _span(self, run: list[int]) -> int:
        problem = self.problem
        return problem.src_size + sum([(self.box[i] - 1) * abs(problem.loops[i].src_stride) for i in run])

    def _row_alignment(self, run: list[int]) -> int:
        """The alignment of a row's lowest byte, which in a reversed row is not its first element."""
        backwards = [self.problem.loops[i].src_stride for i in run if self.problem.loops[i].src_stride < 0]
        return gcd(self.start_alignment(SRC, run), *backwards)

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
