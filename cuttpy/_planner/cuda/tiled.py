"""Plan kernels/tiled.cu: list boxes, lay out the best few, and rank them by the costs of costs.py."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd, inf, isqrt, prod
from typing import NamedTuple

from ..._request.native import native
from ..boxes import Grower, ceil_div, chain
from ..problem import DST, SRC, Problem
from . import costs
from .banks import Padding, paddings, sample_reads
from .mapping import (
    MOST_THREADS,
    WARP,
    Counter,
    Piece,
    ThreadMapping,
    make_counters,
    thread_mappings,
    thread_pieces,
)
from .staging import ROW_BYTES, SECTOR_BYTES, SHORT_ROW_BYTES, WORD_BYTES, Alignment, Staging, source_chain
from .tuning import COSTS, SHARED_MEMORY, CudaTuning

LEAST_BOX_BYTES = 256


class Estimate(NamedTuple):
    cost: float
    l1_cycles: float
    gather_cycles: float  # of those, reading shared memory
    instructions: float
    factor_instructions: float  # with per-channel factors, if there is an epilogue
    conflicts: float  # wavefronts over the fewest possible
    load: float  # the higher of the two resources, as a share of its budget


@dataclass(frozen=True)
class Tiling:
    staging: Staging
    mapping: ThreadMapping
    threads: list[Piece]
    padding: Padding
    counters: list[Counter]
    front: int  # shared memory before the first element, which reversed loops reach into
    shared_bytes: int
    estimate: Estimate

    @property
    def block_threads(self) -> int:
        return costs.block_threads(self.mapping)

    @property
    def row_lanes(self) -> int:
        return costs.row_lanes(self.staging, self.block_threads)

    @property
    def resident_blocks(self) -> int:
        """How many fit on one SM of an H100."""
        sm_bytes, reserved_bytes = SHARED_MEMORY["90"]
        return min(32, 2048 // self.block_threads, sm_bytes // (self.shared_bytes + reserved_bytes))


def best_tiling(problem: Problem, alignment: Alignment, tuning: CudaTuning) -> Tiling | None:
    """None if either side has no contiguous run to build a box from."""
    search = _Search(problem, tuning)
    wanted = costs.wanted_box_bytes(problem, tuning)
    for size, run in COSTS.box_scales:
        stagings = _stagings(problem, alignment, tuning, int(wanted * size), int(tuning.run_bytes * run))
        for staging in sorted(stagings, key=lambda staging: costs.box_cost(staging, tuning)):
            search.lay_out(staging)
            if search.best and (search.best.estimate.load <= COSTS.comfortable or search.is_spent):
                return search.best
        if search.best and size < 1:
            break
    return search.best


def _stagings(
    problem: Problem, alignment: Alignment, tuning: CudaTuning, box_bytes: int, run_bytes: int
) -> Iterator[Staging]:
    loops, size = problem.loops, problem.src_size
    src_chain, density = source_chain(problem)
    lengths, _, dst_strides = zip(*loops, strict=True)
    dst_chain = chain(range(len(loops)), lengths, dst_strides, problem.dst_size)
    if not dst_chain:
        return
    elements = max(1, int(box_bytes * 2 / (size / density + problem.dst_size)))
    size = min(size, problem.dst_size)
    run = run_bytes // size
    grower = Grower(loops, src_chain, dst_chain, SECTOR_BYTES)
    # Each try is a run and a box, in elements. A run that starts off a sector wastes one, and only longer
    # runs and larger boxes make up for that.
    if size > 2:
        tries = [(run, elements), (2 * run, elements), (run * 3 // 2, elements * 3 // 2)]
    elif _is_ragged(problem, alignment, run):
        # These runs fill whole warps of 31 lanes, in threes and in pairs.
        grower = Grower(loops, src_chain, dst_chain, 4)
        tries = [
            (run * 41 // 64, elements * 15 // 8),
            (run * 31 // 32, elements * 15 // 8),
            (run * 3 // 4, elements * 3 // 2),
        ]
    else:
        tries = [(run // 2, elements), (run * 3 // 4, elements * 3 // 2), (run, 2 * elements)]
    if box_bytes <= tuning.box_bytes // 2:
        tries.append((isqrt(elements), elements))
    for box in dict.fromkeys(grower.grow(side, run, most) for run, most in tries for side in (DST, SRC)):
        if not LEAST_BOX_BYTES / problem.src_size <= prod(box) < 1 << native.COLUMN_BITS:
            continue
        stagings = [Staging(problem, box, src_chain, dst_chain, alignment, ROW_BYTES)]
        if any(SHORT_ROW_BYTES <= abs(loops[i].src_stride) < ROW_BYTES for i in stagings[0].src_run):
            shorter = Staging(problem, box, src_chain, dst_chain, alignment, SHORT_ROW_BYTES)
            stagings += [shorter] * (shorter.src_run != stagings[0].src_run)
        for staging in stagings:
            fits = staging.row_count * staging.row_words * WORD_BYTES <= tuning.most_shared_bytes
            if fits and staging.src_run and staging.dst_run:
                yield staging


def _is_ragged(problem: Problem, alignment: Alignment, run: int) -> bool:
    strides = [stride for _, _, stride in problem.loops if stride >= run * problem.dst_size // 2]
    return gcd(alignment.dst, *strides) % 4 > 0


class _Search:
    """Tries layouts, likeliest first, until one is well within its budgets or the search's time is spent."""

    def __init__(self, problem: Problem, tuning: CudaTuning) -> None:
        self.best: Tiling | None = None
        self.effort_left: float = COSTS.effort
        self._tuning, self._size = tuning, problem.src_size
        self._l1_budget = tuning.cycles * (
            tuning.l1_budget if self._size >= 4 else tuning.small_element_l1_budget
        )
        self._issue_budget = 4 * tuning.cycles * tuning.issue_budget

    @property
    def is_spent(self) -> bool:
        over_budget = not self.best or self.best.estimate.load > 1
        return self.effort_left + COSTS.extra_effort * over_budget <= 0

    def lay_out(self, staging: Staging) -> None:
        outer = len(staging.problem.loops) - len({*staging.src_run, *staging.dst_run})
        if len(staging.src_rows) > native.MOST_DIGITS or outer > native.MOST_OUTER - 2:
            return
        for mapping, lanes_across, counters in self._layouts(staging):
            self._pad(staging, mapping, lanes_across, counters)
            estimate = self.best and self.best.estimate
            if estimate and (
                self.is_spent or (estimate.load <= COSTS.comfortable and estimate.conflicts < 2)
            ):
                return

    def _layouts(self, staging: Staging) -> Iterator[tuple[ThreadMapping, int, list[Counter]]]:
        """Yield the likeliest shape of warp for every way to store, and only then the other shapes."""
        later = []
        for found in filter(None, thread_mappings(staging)):
            self.effort_left -= 2 * len(found)
            mapping = self._best_block_size(staging, found)
            counters = make_counters(staging, mapping)
            digits = (
                len(mapping.column_loops),
                len(mapping.rows) + 2,
                len(staging.shared_strides) * mapping.has_head_tail,
            )
            if counters and max(digits) <= native.MOST_DIGITS:
                first, *others = [(*shape, counters) for shape in _warp_shapes(staging, mapping)]
                yield first
                later += others
        yield from later

    def _best_block_size(self, staging: Staging, mappings: list[ThreadMapping]) -> ThreadMapping:
        """Fewer threads take fewer instructions, but hide less latency. A conversion is offered very few, and
        takes them only as far as its budget demands."""

        def count(mapping: ThreadMapping) -> float:
            return costs.instructions(staging, mapping) + costs.factor_instructions(staging, mapping)

        if staging.problem.epilogue:
            for mapping in mappings:
                if count(mapping) <= COSTS.conversion_share * self._issue_budget:
                    return mapping
        return min(mappings, key=count)

    def _pad(
        self, staging: Staging, mapping: ThreadMapping, lanes_across: int, counters: list[Counter]
    ) -> None:
        instructions = costs.instructions(staging, mapping)
        fixed_cycles, reads_per_unit, stores = costs.l1_cycles(staging, mapping, lanes_across)
        with_factors = instructions + costs.factor_instructions(staging, mapping)
        plain, *shares = (
            instructions / self._issue_budget,
            with_factors / self._issue_budget,
            stores / COSTS.store_budget,
        )
        # One plan serves the calls with per-channel factors and those without.
        issue_cost = (costs.strain(plain) + costs.strain(shares[0])) / 2
        base = costs.box_cost(staging, self._tuning) + issue_cost + costs.strain(shares[1])
        fewest = 2 if mapping.picks else max(1, self._size // 4)
        self.effort_left -= 1
        if (
            self.best
            and base + costs.strain((fixed_cycles + reads_per_unit * fewest) / self._l1_budget)
            >= self.best.estimate.cost
        ):
            return
        threads = thread_pieces(mapping, lanes_across, staging.problem.dst_size)
        reads, (front, last_row_bytes) = sample_reads(staging, mapping, threads), _room(staging, mapping)
        self.effort_left -= 3
        least = inf
        for padding in paddings(staging, mapping):
            self.effort_left -= COSTS.padding_effort
            if (conflicts := max(1, reads.wavefronts(*padding) / fewest)) >= least:
                continue
            shared_bytes = padding.start(staging.row_count - 1) + last_row_bytes
            if shared_bytes > self._tuning.most_shared_bytes:
                continue
            least = conflicts
            gather_cycles = reads_per_unit * fewest * conflicts
            cycles = fixed_cycles + gather_cycles
            cost = (
                base
                + costs.strain(cycles / self._l1_budget)
                + COSTS.shared_memory * shared_bytes / staging.mean_bytes
            )
            if not self.best or cost < self.best.estimate.cost:
                estimate = Estimate(
                    cost,
                    cycles,
                    gather_cycles,
                    instructions,
                    with_factors,
                    conflicts,
                    max(cycles / self._l1_budget, *shares),
                )
                self.best = Tiling(
                    staging, mapping, threads, padding, counters, front, shared_bytes, estimate
                )
            if conflicts == 1:
                return


def _warp_shapes(staging: Staging, mapping: ThreadMapping) -> Iterator[tuple[ThreadMapping, int]]:
    """Ways to fill a warp, each with the lanes that lie along one run. With fewer of those, a warp takes
    neighbours in the source too. Some patterns, such as three channels, avoid bank conflicts only if
    some lanes stay idle."""
    if mapping.shuffles:
        yield mapping, mapping.words
        return
    narrow = [lanes for lanes in (8, 7, 6, 5, 4) if mapping.rows and mapping.words % lanes == 0][:2]
    if mapping.has_head_tail:
        narrow = []
    wide = [lanes for lanes in (16, 12, 14, 10) if mapping.rows and mapping.words % lanes == 0][:1]
    shapes = list(dict.fromkeys([*narrow[:1], mapping.words, *wide, *narrow[1:]]))
    for lanes in shapes:
        yield mapping, lanes
    if mapping.picks and mapping.rows:
        for lanes in shapes:
            yield mapping._replace(rotation_mask=mapping.rotation_mask ^ 3), lanes
        for lanes in 16, 8:
            padded = mapping._replace(words=ceil_div(mapping.words, lanes) * lanes)
            if lanes not in shapes and not mapping.periodic and padded.warps <= MOST_THREADS // WARP:
                yield padded, lanes
    sparser = [_whole_periods(staging, mapping), 24] if mapping.picks else [24] * (mapping.width >= 8)
    for warp_lanes in dict.fromkeys(sparser):
        sparse = mapping._replace(warp_lanes=warp_lanes)
        if warp_lanes < WARP and sparse.warps * WARP <= MOST_THREADS:
            for lanes in shapes:
                if warp_lanes % lanes == 0 or lanes == mapping.words:
                    yield sparse, lanes


def _whole_periods(staging: Staging, mapping: ThreadMapping) -> int:
    """The lanes that cover whole periods of the leading loops, such as whole tiny matrices. If those lie
    together in the source, their words are all in different banks."""
    most, period = WARP * mapping.width, 1
    for i in mapping.column_loops:
        if period * staging.box[i] > most:
            break
        period *= staging.box[i]
    return ceil_div(most // period * period, mapping.width)


def _room(staging: Staging, mapping: ThreadMapping) -> tuple[int, int]:
    """The shared memory that is needed before the first element, and from the last row's start."""
    front, row_bytes, forwards = staging.back, staging.row_words * WORD_BYTES, 0
    if mapping.shuffles:
        # These threads read before they know whether they will store, so even past the box's edges.
        strides, last = staging.shared_strides, mapping.column_loops[-1]
        reaches = [(piece.length - 1) * piece.shared_stride for piece in mapping.rows + mapping.steps]
        reaches += [
            (staging.box[i] - 1) * strides[i]
            for i in mapping.column_loops[: -1 if mapping.periodic else None]
            if i in strides
        ]
        if mapping.periodic:
            reaches.append(mapping.steps[-1].shared_stride + (mapping.width - 1) * strides[last])
        front = max(front, -sum([reach for reach in reaches if reach < 0]))
        forwards = sum([reach for reach in reaches if reach > 0]) + 2 * WORD_BYTES
        if staging.linear_rows:
            forwards -= (staging.row_count - 1) * staging.pitch
    # A row that is cut short starts later, on a word; and so does one whose pitch includes its skew.
    slack = 2 * WORD_BYTES * bool(front) + WORD_BYTES * staging.linear_rows
    return front, front + max(row_bytes - staging.back, forwards) + slack
