"""The constants to tune for a GPU, each with its reason. None of them affects which bytes are written.
Those that mirror a kernel or the hardware stay beside the code that they describe."""

from typing import NamedTuple

KIB = 1024


class Instructions(NamedTuple):
    """Warp instructions of kernels/tiled.cu, by part, fitted to its PTX for sm_90."""

    # Each warp finds its box and its place in it, and then each of its columns.
    setup: int = 150
    outer_loop: int = 9  # past the three that are always there
    thread_digit: int = 11
    column: int = 8
    picker: int = 100
    column_digit: int = 7
    column_digit_column: int = 2
    # Loading a row: its address, and each word that a lane takes.
    row: int = 18
    row_digit: int = 9
    row_word: int = 7
    # A step gathers a word. Elements of 1 and 2 bytes must also be packed; a walk or a pick reads words.
    gather_element: float = 2
    gather_one_byte: float = 2.75
    gather_two_bytes: float = 2.5
    gather_word: float = 5
    pick_word: float = 10
    walk_start: int = 6  # for each column
    convert_step: int = 2
    convert_element: float = 2
    pack_byte: float = 1  # more for each 8-bit integer
    # Per-channel factors (kernels/factors.cuh). A thread tests at each step whether it must look them up
    # again, or else finds them anew for each word.
    factor_setup: int = 70
    factor_lookup: int = 45
    factor_lookup_element: int = 5
    factor_test: float = 3
    word_factors: float = 14
    factor_element: float = 2
    head_tail_factors: int = 150
    aligned_step: float = 9.5
    ragged_step: float = 16
    # The second pass of a ragged store, for the heads and tails of runs.
    head_tail_setup: int = 60
    head_tail_column_digit: int = 11
    head_tail: int = 25
    head_tail_digit: int = 9


class Costs(NamedTuple):
    """What a tiling loses, in shares of a copy's time."""

    # Starting a run wastes about this much of a DRAM burst.
    run_start_bytes: int = 24
    # An empty place in a box costs its instructions, but no traffic.
    edge_waste: float = 0.3
    # Tie-breakers: a box of twice or half the wanted size, and shared memory that holds padding.
    misfit: float = 0.05
    shared_memory: float = 0.01
    # A resource costs a little all the way up to its budget, and steeply from just under it.
    at_budget: float = 0.08
    knee: float = 0.95
    past_knee: float = 1.0
    # The search stops once every resource is under this share of its budget.
    comfortable: float = 0.94
    # A conversion takes the largest block that needs at most this share of the budget for instructions.
    conversion_share: float = 0.8
    # The L1 cache merges no stores, and twice the fewest sectors is the most that L2 hides.
    store_budget: float = 2
    # A ragged run's head and tail touch this many more sectors, in the mean.
    head_tail_sectors: float = 1.5
    # A row that starts off a sector needs another wavefront for one piece in this many.
    split_pieces: int = 8
    # Shares of the wanted box and run, in the order tried. A larger box with shorter runs gives each thread
    # more steps for its setup. Smaller ones are the way out of too many threads, steps or bytes.
    box_scales: tuple[tuple[float, float], ...] = (1, 1), (4 / 3, 7 / 8), (1 / 2, 1), (1 / 4, 1), (1 / 16, 1)
    # These bound the time of a cold plan, in units of about 15 microseconds. The search spends the extra
    # effort only while its best layout is over a budget, which would lose more time than the search takes.
    effort: int = 120
    extra_effort: int = 600
    padding_effort: float = 0.125


class CudaTuning(NamedTuple):
    # With 13 such boxes resident, an SM has several times the 32 to 48 KiB in flight that it needs.
    box_bytes: int = 16 * KIB
    # A run is several whole DRAM bursts. It is halved for 1- and 2-byte elements, so that their boxes fit.
    run_bytes: int = 256
    # Too many loads in flight make DRAM change pages often, and too few leave it idle. Only a card can tell
    # which is worse, so the estimate sets no cap, and its alternatives cap an SM's loads at these sizes.
    capped_bytes: tuple[int, ...] = 64 * KIB, 32 * KIB, 96 * KIB, 48 * KIB
    # The boxes and runs of the alternatives, in KiB and in bytes.
    other_boxes: tuple[tuple[int, int], ...] = (32, 512), (8, 256), (16, 512), (32, 256), (8, 128), (16, 128)
    # Smaller tensors get smaller boxes, down to this, until there are this many blocks (two for each of
    # an H100's SMs).
    least_box_bytes: int = 2 * KIB
    least_blocks: int = 264
    # For a smaller array, one pass with no barrier is expected to beat coalescing.
    least_tiled_bytes: int = 64 * KIB
    # Every architecture gives a block this much.
    most_shared_bytes: int = 48 * KIB
    # For every 512 bytes at copy speed, an H100's SM has about 80 cycles of 4 issue slots. A kernel
    # that takes more than these shares of its L1 cycles and its slots can no longer hide its latencies.
    cycles: int = 80
    l1_budget: float = 0.4
    small_element_l1_budget: float = 0.5
    issue_budget: float = 0.5
    # A shape runs on the gather until it has moved this much. By then a gather at a tenth of an H100's copy
    # speed has lost the 1 to 2 ms that a full plan takes.
    hot_bytes: int = 256 * KIB * KIB
    least_call_bytes: int = KIB * KIB
    # From this size on, a first call gets a tiled kernel whatever that takes.
    least_planned_bytes: int = 15 * KIB * KIB
    # A similar shape may leave more of a planned box empty, which costs instructions. A large array may
    # waste as much more as the plan had to spare of its budgets, within the first two limits. A smaller array
    # may waste up to the third, because it would otherwise run on the gather.
    least_family_waste: float = 0.005
    most_family_waste: float = 0.03
    small_family_waste: float = 0.5


class SharedMemory(NamedTuple):
    """What one SM has, and what the driver reserves of that for each block."""

    sm_bytes: int
    reserved_bytes: int = KIB


# By compute capability, from the CUDA programming guide's table.
SHARED_MEMORY = {
    "70": SharedMemory(96 * KIB, 0),
    "75": SharedMemory(64 * KIB, 0),
    **dict.fromkeys(["80", "87"], SharedMemory(164 * KIB)),
    **dict.fromkeys(["86", "89", "120", "121"], SharedMemory(100 * KIB)),
    **dict.fromkeys(["90", "100", "103", "110"], SharedMemory(228 * KIB)),
}


def shared_memory(architecture: str) -> SharedMemory:
    """A GPU that the table lacks is taken to be like an H100."""
    return SHARED_MEMORY.get(architecture, SHARED_MEMORY["90"])


CUDA = CudaTuning()
INSTRUCTIONS = Instructions()
COSTS = Costs()
