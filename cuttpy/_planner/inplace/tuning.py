"""The constants to tune for transposes in place, each with its reason. None of them affects the result."""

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
    # The best size for boxes that are exchanged.
    pair_box_bytes: int
    # Boxes larger than this have left the cache by the time that they are written.
    cached_bytes: int
    # Whether threads take whole pairs of boxes. A GPU works on one copy at a time.
    threads_take_pairs: bool
    # One run in 2 ** this is saved first, or fewer. Each chain is about that long, and has one worker.
    group_shift: int
    # The host notes which runs it has moved.
    note_bytes: int
    # Bounds a schedule's length, and so the time to make it and the launches that it takes.
    most_chunks: int = 1 << 14


HOST = InplaceTuning(
    long_run_bytes=256,
    run_jump_bytes=256,
    word_bytes=1,
    copy_start_bytes=32 * KIB,
    pair_box_bytes=256 * KIB,
    cached_bytes=8 * MIB,
    threads_take_pairs=True,
    group_shift=8,
    note_bytes=1,
)
GPU = InplaceTuning(
    long_run_bytes=256,
    run_jump_bytes=64,
    word_bytes=16,
    copy_start_bytes=4 * MIB,
    pair_box_bytes=64 * MIB,
    cached_bytes=1 << 40,
    threads_take_pairs=False,
    group_shift=6,
    note_bytes=0,
)
