"""The constants to tune, each with its reason. None of them affects which bytes are written. Those that
mirror a kernel or the hardware stay beside the code that they describe."""

from typing import NamedTuple

KIB = 1024


class Host(NamedTuple):
    l2_bytes: int
    l3_bytes: int
    lanes: int  # 16-byte lanes in a vector


class CpuTuning(NamedTuple):
    # The L2 cache holds the stage, the box being read and the box being prefetched.
    box_l2s: float = 0.25
    # Larger boxes were slower even with 1 MiB of L2. This also keeps a thread's scratch memory under 2 MiB.
    most_box_bytes: int = 128 * KIB
    run_bytes: tuple[int, ...] = (256, 512, 1024)
    # Starting a run costs as much as moving this many bytes; so does starting a box.
    run_jump_bytes: int = 128
    box_jump_bytes: int = 256
    # Time lost by a box as large as the L2 cache, through what it pushes out of the nearer caches.
    l2_cost: float = 1.6
    # Two pages of the source. Short of that, a sweep still leaves enough of them to share among threads.
    sweep_bytes: int = 8 * KIB
    least_sweeps: int = 32
    # A run of four lines is worth copying by itself, and worth streaming.
    long_run_bytes: int = 256
    # The processor's own prefetcher follows this many runs. Their boxes can be small enough for the L1 cache.
    streak_runs: int = 16
    streak_box_bytes: int = 8 * KIB
    # Up to this share of the L3 cache in traffic, a stage, prefetches and streaming cost more than they save.
    cached_l3s: float = 0.5
    streak_cached_l3s: float = 1
    # A virtual machine reports all of an L3 cache that it shares with others.
    most_l3_bytes: int = 32 * KIB * KIB
    # Waking another thread pays once it has this much to do.
    bytes_per_thread: int = 256 * KIB
    # Bounds a plan's memory: an entry takes 16 bytes.
    table_entries: int = 4096


class CudaTuning(NamedTuple):
    # With 13 such boxes resident, an SM has several times the 32 to 48 KiB in flight that it needs.
    box_bytes: int = 16 * KIB
    # Whole DRAM bursts. Halved for 1- and 2-byte elements, whose boxes would otherwise outgrow shared memory.
    run_bytes: int = 256
    # Which side's run the next block continues. Writes merge in L2 only while their neighbours are there.
    block_order: str = "dst"
    # Smaller tensors get smaller boxes, down to this, until there are this many blocks (two for each of
    # an H100's SMs).
    least_box_bytes: int = 2 * KIB
    least_blocks: int = 264
    # Under this, one pass with no barrier beats coalescing.
    least_tiled_bytes: int = 64 * KIB
    # No kernel needs to opt in to more shared memory, on any architecture.
    most_shared_bytes: int = 48 * KIB
    # For every 512 bytes at copy speed, an H100's SM has about 80 cycles of 4 issue slots. A kernel
    # that takes more than these shares of its L1 cycles and its slots can no longer hide its latencies.
    cycles: int = 80
    l1_budget: float = 0.4
    small_element_l1_budget: float = 0.5
    issue_budget: float = 0.5


CPU = CpuTuning()
CUDA = CudaTuning()
