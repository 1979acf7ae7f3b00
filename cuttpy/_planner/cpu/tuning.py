"""The constants to tune for the host, each with its reason. None of them affects which bytes are written.
Those that mirror a kernel or the hardware stay beside the code that they describe."""

from typing import NamedTuple

KIB = 1024


class Host(NamedTuple):
    l2_bytes: int
    l3_bytes: int
    blocks: int  # 16-byte blocks in a vector
    # A core reads the L3 cache hardly faster than memory, and fills a long run faster than it streams one.
    slow_uncore: bool
    # A core has room for few misses of its L1 cache, which prefetches and streaming stores take up too, and
    # its plain stores miss one at a time. But its L2 cache reads ahead in dozens of pages by itself.
    follows_pages: bool

    def l3_share(self, share: float) -> int:
        most = CPU.slow_l3_l2s * self.l2_bytes if self.slow_uncore else CPU.most_l3_bytes
        return int(share * min(self.l3_bytes, most))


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
    # Of the source. Longer sweeps have too many carries for the L2 cache. Short of that, a sweep still leaves
    # enough of them to share among threads.
    sweep_bytes: int = 2 * KIB
    least_sweeps: int = 32
    # Whole runs have few carries, and bands must be long enough for the L2 cache to get ahead.
    long_sweep_bytes: int = 8 * KIB
    # Zen 3 streams two runs at once at half the speed or less, if they are this near a multiple of the period
    # apart. A stage writes them one after the other.
    alias_bytes: int = 192
    alias_period_bytes: int = 2 * KIB
    # A run of four lines is worth copying by itself, and worth streaming.
    long_run_bytes: int = 256
    # The processor's own prefetcher follows this many runs. Their boxes can be small enough for the L1 cache.
    sequential_runs: int = 16
    sequential_box_bytes: int = 8 * KIB
    # Up to this share of the L3 cache in traffic, a stage, prefetches and streaming cost more than they save.
    cached_l3s: float = 0.5
    sequential_cached_l3s: float = 1
    # A virtual machine reports all of an L3 cache that it shares with others.
    most_l3_bytes: int = 32 * KIB * KIB
    # A slow L3 cache counts for only this many L2 caches.
    slow_l3_l2s: int = 14
    # Waking another thread pays once it has this much to do.
    bytes_per_thread: int = 256 * KIB
    # Whole runs are copied several times as fast, while they stay in the L2 cache.
    run_bytes_per_thread: int = 768 * KIB
    # Bounds a plan's memory: an entry takes 16 bytes.
    table_entries: int = 4096
    # With the carries of its runs, a stage of this size keeps a thread's scratch memory under 2 MiB.
    most_stage_bytes: int = 1536 * KIB
    # Rows a multiple of this apart share an eighth of the L1 cache's sets, or less. Tiles would leave a line
    # half written in each of them, and lose it before they came back.
    conflict_stride_bytes: int = 512
    # With a shorter side, a strip would be mostly edges.
    least_strip_bytes: int = 64
    # A box that takes fewer instructions is done before a shuffle, or a pack, could be laid out.
    least_shuffle_instructions: int = 300
    least_pack_instructions: int = 2000
    # A shuffle moves this much between prefetches.
    turn_bytes: int = 1 * KIB
    # The box of a first call: the planner's usual choice out of cache, and what fits the L1 cache in it.
    rule_run_bytes: int = 512
    rule_box_bytes: int = 64 * KIB
    rule_cached_box_bytes: int = 32 * KIB
    # A full plan takes about a millisecond, which a box by rule has lost once it has moved this much.
    earning_bytes: int = 32 * KIB * KIB
    # Every call counts for this much at least, so that any shape that keeps coming back gets its plan.
    least_call_bytes: int = 64 * KIB
    # Past this share of a family's boxes left empty, their runs are much shorter than the founder's.
    family_waste: float = 0.3

    # The rest is for a host that follows pages; see bands.py.
    followed_pages: int = 64
    # A box that stays in the L1 cache is written while the next is read.
    band_box_bytes: tuple[int, ...] = (8 * KIB, 16 * KIB, 32 * KIB)
    band_run_bytes: tuple[int, ...] = (128, 256, 512)
    # What starting a run costs, in bytes moved: in the result, in one that is read too, in a followed
    # page of the source and in any other.
    band_dst_jump_bytes: int = 60
    added_jump_bytes: int = 300
    followed_jump_bytes: int = 25
    unfollowed_jump_bytes: int = 300
    # Time lost for each followed page, and for each KiB of a box.
    page_cost: float = 0.003
    band_kib_cost: float = 0.002
    # In cache, a box takes a line of each source run. Strips can take a larger one than tiles, which fetch
    # lines for all of their columns at once.
    column_box_bytes: int = 32 * KIB
    strip_box_bytes: int = 128 * KIB
    # A smaller result is likely to be in the L1 cache already.
    least_fetched_bytes: int = 24 * KIB


CPU = CpuTuning()
