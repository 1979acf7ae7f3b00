"""Plan kernels/tiled.cu: list boxes, lay out the best few, and rank them by a cost model.

Costs are shares of a copy's time. Three resources count, each for 512 bytes moved: DRAM (sectors
touched, and short runs), the L1 cache's cycles (sectors and shared-memory wavefronts), and issue slots.
The last two cost little until they pass their budgets. The instruction counts are fitted to the PTX.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from .banks import WAVEFRONT_BYTES, Padding, paddings, sample_reads, wavefronts
from .boxes import Grower, ceil_div, chain
from .counters import Counters, make_counters
from .problem import Problem
from .staging import SECTOR_BYTES, WORD_BYTES, Alignment, Staging, source_chain
from .stores import WARP, Deal, Piece, deals, thread_pieces
from .tuning import CudaTuning

UNIT_BYTES = 512
MOST_DIGITS, MOST_OUTER = 12, 32
MOST_BOXES_LAID_OUT = 4
# The steady cost of a resource that is exactly at its budget, and the cost of each budget beyond.
AT_BUDGET, PAST_BUDGET = 0.08, 1.0
# Stop looking once both resources are under this share of their budgets.
COMFORTABLE = 0.9


class Estimate(NamedTuple):
    cost: float
    l1_cycles: float
    instructions: float
    conflicts: float  # wavefronts over the fewest possible
    load: float  # the higher of the two resources, as a share of its budget


@dataclass(frozen=True)
class Tiling:
    staging: Staging
    deal: Deal
    threads: list[Piece]
    padding: Padding
    counters: Counters
    shared_bytes: int
    estimate: Estimate

    @property
    def block_threads(self) -> int:
        return _block_threads(self.deal)

    @property
    def row_lanes(self) -> int:
        return _row_lanes(self.staging, self.block_threads)

    @property
    def resident_bytes(self) -> float:
        """What the blocks on one SM of an H100 can be loading at once."""
        blocks = min(32, 2048 // self.block_threads, (228 << 10) // (self.shared_bytes + 1024))
        return blocks * self.staging.mean_bytes


def best_tiling(problem: Problem, alignment: Alignment, tuning: CudaTuning) -> Tiling | None:
    """None if either side has no run to speak of."""
    ranked = sorted(
        ((_box_cost(staging, tuning), staging) for staging in _stagings(problem, alignment, tuning)),
        key=lambda pair: pair[0],
    )
    best, laid_out = None, 0
    for box_cost, staging in ranked:
        if best and (best.estimate.load <= COMFORTABLE or laid_out == MOST_BOXES_LAID_OUT):
            break
        if tiling := _lay_out(staging, box_cost, tuning):
            laid_out += 1
            if not best or tiling.estimate.cost < best.estimate.cost:
                best = tiling
    return best


def _box_bytes(problem: Problem, tuning: CudaTuning) -> int:
    share = problem.elements * problem.src_size // tuning.least_blocks
    return min(tuning.box_bytes, max(tuning.least_box_bytes, share))


def _stagings(problem: Problem, alignment: Alignment, tuning: CudaTuning) -> Iterator[Staging]:
    loops, size = problem.loops, problem.src_size
    src_chain, density = source_chain(problem)
    lengths, _, dst_strides = zip(*loops, strict=True)
    dst_chain = chain(range(len(loops)), lengths, dst_strides, problem.dst_size)
    if not src_chain or not dst_chain:
        return
    grower = Grower(loops, src_chain, dst_chain, SECTOR_BYTES)
    elements = int(_box_bytes(problem, tuning) * density * 2 / (size + problem.dst_size))
    run = min(
        tuning.run_bytes // size, tuning.run_bytes // 2 * problem.elements // tuning.least_tiled_bytes + 1
    )
    # Runs that start anywhere waste a sector each, which takes larger boxes to make up for.
    sizes = (
        [(run, elements), (2 * run, elements)]
        if size > 2
        else [(run // 2, elements), (run * 3 // 4, elements * 3 // 2), (run, 2 * elements)]
    )
    if size > 2:
        sizes.append((run * 3 // 2, elements * 3 // 2))
    if elements * size < tuning.box_bytes // 2:
        sizes.append((round(elements**0.5), elements))
    for box in dict.fromkeys(grower.grow(side, max(1, run), most) for run, most in sizes for side in (1, 0)):
        staging = Staging(problem, box, src_chain, dst_chain, alignment)
        fits = staging.row_count * staging.row_words * WORD_BYTES <= tuning.most_shared_bytes
        if fits and staging.src_run and staging.dst_run and 8 * prod(box) >= elements:
            yield staging


def _box_cost(staging: Staging, tuning: CudaTuning) -> float:
    """What DRAM loses, and what a box loses by being the wrong size."""
    wanted = _box_bytes(staging.problem, tuning)
    misfit = max(staging.mean_bytes / wanted, wanted / staging.mean_bytes) - 1
    # The L2 cache gives a shared sector to the neighbouring block for nothing, most of the time.
    waste = max(staging.src_sectors, staging.dst_sectors) - 1
    return waste + 24 / staging.shorter_run_bytes + 0.3 * staging.edge_waste + 0.05 * misfit


def _block_threads(deal: Deal) -> int:
    return max(2, deal.warps) * WARP


def _row_lanes(staging: Staging, threads: int) -> int:
    """Threads that load one row together: a wavefront's worth, or more if there are few rows."""
    lanes = WAVEFRONT_BYTES // WORD_BYTES
    return min(staging.row_words, max(lanes, threads // staging.row_count // lanes * lanes))


def _instructions(staging: Staging, deal: Deal) -> float:
    width, size = deal.width, staging.problem.src_size
    threads = _block_threads(deal)
    lanes = _row_lanes(staging, threads)
    outer = sum([extent < loop[0] for extent, loop in zip(staging.box, staging.problem.loops, strict=True)])
    column_digits = len(deal.column_loops) - 1
    setup = 125 + 9 * max(0, outer - 3) + 11 * len(deal.rows) + 8 * width + (7 + 2 * width) * column_digits
    per_row = 16 + 8 * len(staging.src_rows) + 7 * ceil_div(staging.row_words, lanes)
    total = threads // WARP * (setup + ceil_div(staging.row_count, threads // lanes) * per_row)
    gather = 4.5 if deal.store == "walking" else width * {1: 2.75, 2: 2.5}.get(size, 2)
    total += deal.warps * deal.step_count * (gather + (10 if deal.store == "aligned" else 16))
    if deal.store != "aligned":
        fringe_threads = _dst_rows(staging, deal) * (3 if size == 1 else 1)
        total += threads // WARP * (50 + 11 * column_digits) + ceil_div(fringe_threads, WARP) * 50
    return total * UNIT_BYTES / staging.mean_bytes


def _dst_rows(staging: Staging, deal: Deal) -> int:
    return prod([staging.box[i] for i in staging.src_run if i not in deal.column_loops])


def _l1_cycles(staging: Staging, deal: Deal, lanes_across: int) -> tuple[float, float, float]:
    """Cycles without the gather, the gather's reads, and sectors stored over the fewest possible."""
    problem = staging.problem
    per_unit = UNIT_BYTES / staging.mean_bytes * (1 - staging.edge_waste)
    pieces = ceil_div(staging.row_words * WORD_BYTES, WAVEFRONT_BYTES) * staging.row_count * per_unit
    loads = 4 * staging.src_sectors + pieces * (1 + (staging.src_align < SECTOR_BYTES) / 8)

    word_bytes = deal.width * problem.dst_size
    segment_bytes = min(lanes_across, WARP) * word_bytes
    row_strides = [piece.dst_stride for piece in deal.rows + deal.steps]
    align = gcd(staging.dst_align, lanes_across * word_bytes, *row_strides)
    stores = 1 + (SECTOR_BYTES - align) / segment_bytes
    stepped = deal.warps * deal.step_count * per_unit
    reads, others = stepped * deal.width, 0.0
    if deal.store != "aligned":
        stores += 1.5 * _dst_rows(staging, deal) * per_unit * SECTOR_BYTES / UNIT_BYTES
        others = stepped * UNIT_BYTES / staging.mean_bytes / per_unit + 1
    if deal.store == "walking":
        reads = stepped * (1 + deal.width / deal.walk)
    return loads + 4 * stores + others, reads, stores


def _strain(share_of_budget: float) -> float:
    return AT_BUDGET * share_of_budget + PAST_BUDGET * max(0, share_of_budget - 0.95)


def _lay_out(staging: Staging, box_cost: float, tuning: CudaTuning) -> Tiling | None:
    problem = staging.problem
    size = problem.src_size
    if len(staging.src_rows) > MOST_DIGITS or len(problem.loops) - len(staging.dst_run) > MOST_OUTER - 2:
        return None
    l1_budget = tuning.cycles * (tuning.l1_budget if size >= 4 else tuning.small_element_l1_budget)
    issue_budget = 4 * tuning.cycles * tuning.issue_budget
    fewest_wavefronts = max(1, size // 4)
    usual = min(256, max(64, int(staging.mean_bytes / 128)))
    best: Tiling | None = None
    for found in deals(staging, (usual, usual * 5 // 4, usual * 8 // 5)):
        instructions, deal = min(((_instructions(staging, deal), deal) for deal in found), key=lambda p: p[0])
        counters = make_counters(staging, deal)
        if not counters or max(len(deal.column_loops), len(deal.rows) + 2, len(deal.steps)) > MOST_DIGITS:
            continue
        for lanes_across in _warp_shapes(deal):
            fixed_cycles, reads_per_unit, stores = _l1_cycles(staging, deal, lanes_across)
            base = box_cost + _strain(instructions / issue_budget) + _strain(stores / 2)
            fewest_cycles = fixed_cycles + reads_per_unit * fewest_wavefronts
            if best and base + _strain(fewest_cycles / l1_budget) >= best.estimate.cost:
                continue
            threads = thread_pieces(deal, lanes_across, problem.dst_size)
            reads = sample_reads(staging, deal, threads)
            for padding in paddings(staging, deal):
                shared_bytes = _shared_bytes(staging, deal, padding)
                if shared_bytes > tuning.most_shared_bytes:
                    continue
                conflicts = max(1, wavefronts(reads, padding, size) / fewest_wavefronts)
                cycles = fixed_cycles + reads_per_unit * fewest_wavefronts * conflicts
                cost = base + _strain(cycles / l1_budget) + 0.01 * shared_bytes / staging.mean_bytes
                if not best or cost < best.estimate.cost:
                    load = max(cycles / l1_budget, instructions / issue_budget, stores / 2)
                    estimate = Estimate(cost, cycles, instructions, conflicts, load)
                    best = Tiling(staging, deal, threads, padding, counters, shared_bytes, estimate)
                if conflicts == 1:
                    break
            if best and best.estimate.load <= COMFORTABLE and best.estimate.conflicts < 2:
                return best
    return best


def _warp_shapes(deal: Deal) -> list[int]:
    """How many of a warp's lanes may lie along a run. With fewer, it takes neighbours in the source too."""
    if deal.store != "aligned" or not deal.rows:
        return [deal.words]
    divisors = [lanes for lanes in (8, 7, 6, 5, 4) if deal.words % lanes == 0][:2]
    wider = [lanes for lanes in (16, 12, 14, 10) if deal.words % lanes == 0][:1]
    return list(dict.fromkeys([*divisors[:1], deal.words, *wider, *divisors[1:]]))


def _shared_bytes(staging: Staging, deal: Deal, padding: Padding) -> int:
    row_bytes = staging.row_words * WORD_BYTES
    if deal.store != "aligned":
        # Ragged threads read before they know whether they will store, so even past the box's edges.
        loops, last = staging.problem.loops, deal.column_loops[-1]
        reach = sum([(piece.length - 1) * piece.shared_stride for piece in deal.rows + deal.steps])
        reach += sum([(staging.box[i] - 1) * loops[i][1] for i in deal.column_loops if i in staging.src_run])
        if deal.periodic:
            period = deal.steps[-1]
            reach += period.shared_stride + (deal.width - staging.box[last]) * loops[last][1]
        row_bytes = max(row_bytes, reach + 2 * WORD_BYTES)
    return padding.start(staging.row_count - 1) + row_bytes
