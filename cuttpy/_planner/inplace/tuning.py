"""The constants to tune for transposes in place, each with its reason. None of them affects the result."""

from math import log2
from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class InplaceTuning(NamedTuple):
    # Shorter runs are moved only where nothing else fits in the scratch.
    long_run_bytes: int
    # Reaching a run that is far from the last costs as much as moving this many bytes.
    run_jump_bytes: int
    # Runs that are no multiple of this are moved in narrower words, or share their lines with others.
    word_bytes: int
    # Starting a copy costs as much as moving this many bytes.
    copy_start_bytes: int
    # Larger chunks gain nothing, and push more out of the cache.
    ample_chunk_bytes: int
    # A thread's two buffers leave most of its L2 cache to the runs in flight. A GPU has no such buffers.
    best_buffer_bytes: int
    most_buffer_bytes: int
    # At most one run in 2 ** this is marked. A chain is about that many runs long, and one worker moves it.
    log2_group: int
    # The host keeps a flag for each run that it has moved.
    flag_bytes: int
    # A square box is exchanged fastest where its rows are a multiple of this.
    line_bytes: int
    # Its exchange then takes this share of the time that another box's does.
    square_cost: float = 0.75
    # A box uses part of each page that it touches. Its neighbours go next, while the TLB still knows those.
    sweep_bytes: int = 4 * KIB
    # This bounds a schedule's length, and so the time to make it and the launches that it takes.
    most_chunks: int = 1 << 14

    def chunk_cost(self, chunk_bytes: int) -> float:
        """What copying in chunks of this size adds to a pass."""
        return self.copy_start_bytes / chunk_bytes + max(0, log2(chunk_bytes / self.ample_chunk_bytes)) / 16


HOST = InplaceTuning(
    long_run_bytes=256,
    run_jump_bytes=256,
    word_bytes=1,
    copy_start_bytes=32 * KIB,
    ample_chunk_bytes=8 * MIB,
    best_buffer_bytes=64 * KIB,
    most_buffer_bytes=4 * MIB,
    log2_group=8,
    flag_bytes=1,
    line_bytes=64,
)
GPU = InplaceTuning(
    long_run_bytes=256,
    run_jump_bytes=128,
    word_bytes=16,
    copy_start_bytes=4 * MIB,
    ample_chunk_bytes=256 * MIB,
    best_buffer_bytes=0,
    most_buffer_bytes=0,
    log2_group=6,
    flag_bytes=0,
    line_bytes=1,
)


def for_host(threads: int) -> InplaceTuning:
    """HOST suits two threads. All threads meet after each copy, so more of them need larger chunks."""
    if threads <= 2:
        return HOST
    return HOST._replace(
        copy_start_bytes=HOST.copy_start_bytes * threads // 2,
        ample_chunk_bytes=max(HOST.ample_chunk_bytes, threads * MIB),
    )
