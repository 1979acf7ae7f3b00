"""The cost model of kernels/tiled.cu. Its coefficients are in tuning.py.

Costs are shares of a copy's time. Three resources count, each for 512 bytes moved: DRAM (sectors
touched, and short runs), the L1 cache's cycles (sectors and shared-memory wavefronts), and issue slots.
The last two cost little until they pass their budgets.
"""

from math import gcd, prod

from ..boxes import ceil_div
from ..problem import Problem
from .banks import WAVEFRONT_BYTES
from .mapping import WARP, ThreadMapping
from .staging import SECTOR_BYTES, WORD_BYTES, Staging
from .tuning import COSTS, INSTRUCTIONS, CudaTuning

UNIT_BYTES = 512
# The L1 cache takes a wavefront in a cycle, so a unit takes this many to load, and to store.
UNIT_CYCLES = UNIT_BYTES // WAVEFRONT_BYTES


def wanted_box_bytes(problem: Problem, tuning: CudaTuning) -> int:
    share = problem.elements * problem.src_size // tuning.least_blocks
    return min(tuning.box_bytes, max(tuning.least_box_bytes, share))


def box_cost(staging: Staging, tuning: CudaTuning) -> float:
    """What DRAM loses, and what a box loses by being the wrong size."""
    wanted, run_bytes = wanted_box_bytes(staging.problem, tuning), staging.shorter_run_bytes
    misfit = max(staging.mean_bytes / wanted, wanted / staging.mean_bytes) - 1
    # The L2 cache gives a shared sector to the neighbouring block for nothing, most of the time.
    waste = max(staging.src_sectors, staging.dst_sectors) - 1
    bursts = COSTS.run_start_bytes / run_bytes + max(0, WAVEFRONT_BYTES / run_bytes - 1)
    return waste + bursts + COSTS.edge_waste * staging.edge_waste + COSTS.misfit * misfit


def block_threads(mapping: ThreadMapping) -> int:
    return max(2, mapping.warps) * WARP


def row_lanes(staging: Staging, threads: int) -> int:
    """Threads that load one row together: a wavefront's worth, or more if there are few rows."""
    lanes = WAVEFRONT_BYTES // WORD_BYTES
    return min(staging.row_words, max(lanes, threads // staging.row_count // lanes * lanes))


def instructions(staging: Staging, mapping: ThreadMapping) -> float:
    threads = block_threads(mapping)
    total: float = threads // WARP * (_setup(staging, mapping) + _loads(staging, threads))
    total += mapping.warps * mapping.step_count * _step(mapping, staging.problem)
    if mapping.has_head_tail:
        total += _head_tail(staging, mapping, threads)
    return total * UNIT_BYTES / staging.mean_bytes


def factor_instructions(staging: Staging, mapping: ThreadMapping) -> float:
    """What per-channel factors add to `instructions`. The plan does not know their axis, so this assumes
    the axis that changes least often from step to step."""
    if not staging.problem.epilogue:
        return 0
    each, warps = INSTRUCTIONS, mapping.warps
    lookups = mapping.steps[-1].length if len(mapping.steps) > 1 else 1
    cached = (
        each.factor_lookup + each.factor_lookup_element * mapping.width
    ) * lookups + each.factor_test * mapping.step_count
    stepping = (
        min(cached, each.word_factors * mapping.step_count)
        + mapping.width * mapping.step_count * each.factor_element
    )
    total = warps * (
        each.factor_setup + stepping
    ) + mapping.has_head_tail * each.head_tail_factors * _head_tail_warps(staging, mapping)
    return total * UNIT_BYTES / staging.mean_bytes


def _head_tail_warps(staging: Staging, mapping: ThreadMapping) -> int:
    return ceil_div(_dst_rows(staging, mapping) * (mapping.width - 1), WARP)


def _setup(staging: Staging, mapping: ThreadMapping) -> int:
    each, loops = INSTRUCTIONS, staging.problem.loops
    outer = sum([extent < loop.length for extent, loop in zip(staging.box, loops, strict=True)])
    column_digit = each.column_digit + each.column_digit_column * mapping.width
    places = each.setup + each.outer_loop * max(0, outer - 3) + each.thread_digit * len(mapping.rows)
    places += each.picker * mapping.picks
    return places + each.column * mapping.width + column_digit * (len(mapping.column_loops) - 1)


def _loads(staging: Staging, threads: int) -> int:
    each, lanes = INSTRUCTIONS, row_lanes(staging, threads)
    row = each.row + each.row_digit * max(0, len(staging.src_rows) - 1)
    return ceil_div(staging.row_count, threads // lanes) * (
        row + each.row_word * ceil_div(staging.row_words, lanes)
    )


def _step(mapping: ThreadMapping, problem: Problem) -> float:
    each, size = INSTRUCTIONS, problem.src_size
    element = {1: each.gather_one_byte, 2: each.gather_two_bytes}.get(size, each.gather_element)
    gather = each.gather_word if mapping.store == "walking" else mapping.width * element
    if mapping.picks:
        gather = each.pick_word
    if problem.epilogue:
        packs = problem.epilogue.dst in ("int8", "uint8")
        element = each.gather_element + each.convert_element + each.pack_byte * packs
        gather = each.convert_step + mapping.width * element
    if mapping.store == "walking":
        gather += each.walk_start * mapping.width / max(mapping.walk, mapping.unroll)
    return gather + (each.ragged_step if mapping.shuffles else each.aligned_step)


def _head_tail(staging: Staging, mapping: ThreadMapping, threads: int) -> int:
    each = INSTRUCTIONS
    warps = _head_tail_warps(staging, mapping)
    setup = each.head_tail_setup + each.head_tail_column_digit * (len(mapping.column_loops) - 1)
    return min(warps, threads // WARP) * setup + warps * (
        each.head_tail + each.head_tail_digit * len(staging.src_run)
    )


def _dst_rows(staging: Staging, mapping: ThreadMapping) -> int:
    return prod([staging.box[i] for i in staging.shared_strides if i not in mapping.column_loops])


def l1_cycles(staging: Staging, mapping: ThreadMapping, lanes_across: int) -> tuple[float, float, float]:
    """Cycles without the gather, the gather's reads, and sectors stored over the fewest possible."""
    per_unit = UNIT_BYTES / staging.mean_bytes * (1 - staging.edge_waste)
    row_bytes = staging.row_words * WORD_BYTES
    # Short rows share a wavefront, but their padding spoils some of that.
    row_pieces = min(ceil_div(row_bytes, WAVEFRONT_BYTES), 2 * row_bytes / WAVEFRONT_BYTES)
    pieces = row_pieces * staging.row_count * per_unit
    request_bytes = min(row_lanes(staging, block_threads(mapping)), WARP) * WORD_BYTES
    sectors = max(
        staging.src_sectors, 1 + (SECTOR_BYTES - staging.src_align) / max(request_bytes, WAVEFRONT_BYTES) / 2
    )
    loads = UNIT_CYCLES * sectors * staging.loaded_bytes / staging.mean_bytes
    loads += pieces * (1 + (staging.src_align < SECTOR_BYTES) / COSTS.split_pieces)

    word_bytes = mapping.width * staging.problem.dst_size
    segment_bytes = min(lanes_across, mapping.warp_lanes + mapping.shuffles) * word_bytes
    row_strides = [piece.dst_stride for piece in mapping.rows + mapping.steps]
    align = gcd(staging.dst_align, lanes_across * word_bytes, segment_bytes, *row_strides)
    stores = 1 + (SECTOR_BYTES - align) / segment_bytes
    # Ragged steps read even where an edge keeps them from storing.
    stepped = (
        mapping.warps
        * mapping.step_count
        * (UNIT_BYTES / staging.mean_bytes if mapping.shuffles else per_unit)
    )
    reads, others = stepped * (1 if mapping.picks else mapping.width), 0.0
    stored = staging.problem.elements * staging.problem.dst_size / staging.blocks / staging.mean_bytes
    if mapping.has_head_tail:
        head_tail = COSTS.head_tail_sectors * _dst_rows(staging, mapping) * per_unit / stored
        stores += head_tail * SECTOR_BYTES / UNIT_BYTES
        others = 1 + stepped * mapping.shuffles
    if mapping.store == "walking":
        reads = stepped * (1 + mapping.width / mapping.walk)
    return loads + UNIT_CYCLES * stores * stored + others, reads, stores


def strain(share_of_budget: float) -> float:
    return COSTS.at_budget * share_of_budget + COSTS.past_knee * max(0, share_of_budget - COSTS.knee)
