"""The constants to tune for the host, each with its reason. None of them affects which bytes are written.
Those that mirror a kernel or the hardware stay beside the code that they describe."""

from typing import Any, NamedTuple

from ..._request.native import native

KIB = 1024


class CpuTuning(NamedTuple):
    # Up to this share of the L3 cache in traffic, a stage, prefetches and non-temporal stores cost more than
    # they save. Boxes that are read and written sequentially gain from them later still.
    cached_l3s: float = 0.5
    sequential_cached_l3s: float = 1
    # A virtual machine reports all of an L3 cache that it shares with others. So that cache counts for no
    # more than this many bytes, and no more than this many L2 caches.
    most_l3_bytes: int = 32 * KIB * KIB
    most_l3_l2s: int = 1024
    # Waking another thread pays once it has this much to do.
    bytes_per_thread: int = 256 * KIB
    # Whole runs are copied several times as fast, while they stay in the L2 cache.
    run_bytes_per_thread: int = 768 * KIB

    # A box takes up to this share of the L2 cache, which also holds the stage and the next box.
    box_l2s: float = 0.25
    # Larger boxes were slower even with 1 MiB of L2. This also keeps a thread's scratch memory under 2 MiB.
    most_box_bytes: int = 128 * KIB
    # Boxes are grown from runs of this length, twice it and four times it.
    least_run_bytes: int = 256
    # Starting a run costs as much as moving this many bytes, and so does starting a box.
    run_jump_bytes: int = 128
    box_jump_bytes: int = 256
    # A box as large as the L2 cache loses this much of a copy's time, by what it evicts from nearer caches.
    l2_permille: int = 1600
    # A run of four lines is worth copying by itself, and worth non-temporal stores.
    long_run_bytes: int = 256
    # The processor's own prefetcher follows this many runs. Their boxes can be small enough for the L1 cache.
    sequential_runs: int = 16
    sequential_box_bytes: int = 8 * KIB
    # A beta adds tiles straight into the result. That is fastest if the box stays in the L1 cache.
    added_box_bytes: int = 32 * KIB
    # A first call takes the box that usually ranks first out of cache, or else one that fits the L1 cache.
    rule_run_bytes: int = 512
    rule_box_bytes: int = 64 * KIB
    rule_cached_box_bytes: int = 32 * KIB
    # A shape is hot, and gets its full plan, once it has moved this much.
    hot_bytes: int = 32 * KIB * KIB
    # Every call counts for this much at least, so that any shape that keeps coming back gets its plan.
    least_call_bytes: int = 64 * KIB
    # A shape takes a similar shape's box unless that leaves more than this share of its boxes empty.
    family_waste: float = 0.3

    # This bounds a plan's memory, since an entry takes 16 bytes.
    table_entries: int = 4096
    # With the carries of its runs, a stage of this size keeps a thread's scratch memory under 2 MiB.
    most_stage_bytes: int = 1536 * KIB
    # A sweep goes this far along the source. A longer one would have too many carries for the L2 cache.
    sweep_bytes: int = 2 * KIB
    # Whole runs have few carries, and bands must be long enough for the L2 cache to get ahead.
    long_sweep_bytes: int = 8 * KIB
    # Sweeps stay short enough that threads have this many of them to share.
    least_sweeps: int = 32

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
    # Out of cache, a shuffle that fills a few long runs of the result writes them with non-temporal stores.
    shuffles_nontemporal: bool = True
    # On Zen 3, non-temporal stores to two runs at once are half as fast, or less, if the runs are this near a
    # multiple of the period apart. A stage writes them one after the other.
    alias_bytes: int = 192
    alias_period_bytes: int = 2 * KIB

    # The `lines` route cuts the source's rows after this many columns. Each column is a page of the result,
    # and the TLB must still know it when the next band comes.
    lines_columns: int = 1024
    # It prefetches each row this far ahead.
    lines_ahead_bytes: int = 512
    # A band has this many rows, or as many as fill a line. Autotuning tries other heights too.
    band_rows: int = 16
    # Items of 1 or 2 bytes take a taller band. So do columns that are a multiple of this stride apart,
    # because Zen 3 is slow to write single lines to those.
    tall_band_rows: int = 64
    tall_band_stride_bytes: int = 256
    # A stage is faster there if the columns are about a multiple of this apart. 0 says that it never is.
    lines_alias_bytes: int = 1 * KIB
    # A stage is also faster for shorter columns, which are mostly their two ends.
    least_column_bytes: int = 512

    # In cache, a box is a column: it takes a line of each source run and writes a few long runs, whose lines
    # it fetches just ahead of its stores.
    writes_in_columns: bool = False
    # Strips can take a larger column than tiles, which fetch lines for all of their runs at once.
    column_box_bytes: int = 32 * KIB
    strip_box_bytes: int = 128 * KIB
    # A smaller result is likely to be in the L1 cache already.
    least_fetched_bytes: int = 24 * KIB

    # Out of cache, a box is a band: it reads from no more pages than the L2 cache's prefetcher follows.
    reads_in_bands: bool = False
    followed_pages: int = 64
    # Bands have this size, twice it or four times it, and so stay in the L1 cache.
    band_box_bytes: int = 8 * KIB
    # Starting a run costs as much as moving this many bytes: in the result, in a result that is read too, in
    # a page of the source that the prefetcher follows, and in any other page.
    band_dst_jump_bytes: int = 60
    added_jump_bytes: int = 300
    followed_jump_bytes: int = 25
    unfollowed_jump_bytes: int = 300
    # A band loses this much of a copy's time for each page that it reads, and for each KiB of its size.
    page_permille: int = 3
    band_kib_permille: int = 2


# What each kind of core changes in those constants. native/host/machine.cpp tells the kinds apart.
CORES: dict[str, dict[str, Any]] = {
    "generic": {},
    # It reads its L3 cache hardly faster than memory, and fills a long run faster with plain stores.
    "skylake-server": {"most_l3_l2s": 14, "shuffles_nontemporal": False},
    # It has room for few misses of its L1 cache, which prefetches and non-temporal stores take up too, and
    # its plain stores miss one at a time. But its L2 cache reads ahead in dozens of pages by itself.
    # The constants for `lines` are those of a stand-alone trial on Sapphire Rapids, not of this code.
    "intel-large-l2": {
        "writes_in_columns": True,
        "reads_in_bands": True,
        "band_rows": 32,
        "tall_band_rows": 32,
        "lines_ahead_bytes": 256,
        "lines_alias_bytes": 0,
        "least_column_bytes": 256,
    },
}


class Host(NamedTuple):
    l2_bytes: int
    l3_bytes: int
    instruction_set: str
    tuning: CpuTuning

    def l3_share(self, share: float) -> int:
        tuning = self.tuning
        return int(share * min(self.l3_bytes, tuning.most_l3_bytes, tuning.most_l3_l2s * self.l2_bytes))

    def fields(self) -> dict[str, Any]:
        """Native code picks those that native/host/machine.h lists."""
        tuning = self.tuning
        return tuning._asdict() | {
            "l2_bytes": self.l2_bytes,
            "box_bytes": min(int(self.l2_bytes * tuning.box_l2s), tuning.most_box_bytes),
            "cached_bytes": self.l3_share(tuning.cached_l3s),
            "sequential_cached_bytes": self.l3_share(tuning.sequential_cached_l3s),
        }

    def for_native(self) -> native.Machine:
        return native.Machine(self.fields(), native.instruction_sets().index(self.instruction_set))
