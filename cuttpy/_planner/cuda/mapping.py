"""Map a box's destination runs to threads and steps.

The leading loops of the destination run are the columns, and a thread owns `width` of them. Shared addresses
are linear in every other loop. Each of those loops is spread over threads, or over a thread's steps, or is
split between the two. For a box of 64 runs of 64 float32 columns, and 128 threads:

    16 threads across the columns, 4 columns each  x  8 runs side by side  x  8 steps

If a run has too many columns for the threads, each step covers one period of it.
"""

from collections.abc import Iterator
from math import gcd, prod
from typing import Literal, NamedTuple

from ..._request.epilogue import Epilogue
from ..._request.native import native
from ..boxes import ceil_div
from .staging import SECTOR_BYTES, WORD_BYTES, Staging

StoreMode = Literal["aligned", "shifted", "ragged", "walking"]
MOST_THREADS, MOST_STEPS, WARP = native.MOST_BLOCK_THREADS, native.MOST_STEPS, native.WARP
# The `loop` of a piece that counts columns.
COLUMNS = native.COLUMNS
# What every store but an aligned one writes at a time, and the size of a bank of shared memory.
SMALL_WORD_BYTES = 4
# The wider a shifted store is, the longer are the heads and tails of its runs.
MOST_SHIFTED = 4
# The only usual count of channels that is not a power of two.
PIXEL_CHANNELS = 3


class Piece(NamedTuple):
    """`length` values of a loop's index, `unit` apart."""

    length: int
    dst_stride: int
    shared_stride: int
    loop: int
    unit: int


class ThreadMapping(NamedTuple):
    store: StoreMode
    width: int
    column_loops: list[int]
    columns: int  # those that one step covers: all of them, or one period
    words: int  # the threads that lie side by side across those columns
    rows: list[Piece]  # the threads' other pieces
    steps: list[Piece]
    walk: int  # consecutive steps that are neighbours in the source
    step_count: int  # with padding
    periodic: bool
    unroll: int
    rotation_mask: int
    warp_lanes: int  # of each warp's threads, those that store
    has_head_tail: bool  # a second pass writes each run's head and tail
    picks: bool  # single bytes are picked from whole words of shared memory

    @property
    def shuffles(self) -> bool:
        """Whether threads pass words to their neighbours, and so read even where they store nothing."""
        return self.store in ("ragged", "walking")

    @property
    def store_threads(self) -> int:
        return self.words * prod([piece.length for piece in self.rows])

    @property
    def warps(self) -> int:
        return ceil_div(self.store_threads, self.warp_lanes)


def most_converted(epilogue: Epilogue) -> int:
    """The elements that a thread has registers for, with their factors."""
    return 8 if epilogue.arithmetic == "float32" else 4


def thread_mappings(staging: Staging) -> Iterator[list[ThreadMapping]]:
    """For each way to store, the likeliest first, the mappings for a few sizes of block."""
    problem = staging.problem
    size = problem.dst_size
    run = [staging.box[i] for i in staging.dst_run]
    run_bytes = size * prod(run[:-1]) * gcd(run[-1], staging.tail(staging.dst_run[-1]))
    word_bytes = gcd(WORD_BYTES, staging.dst_align, run_bytes)
    small = size < SMALL_WORD_BYTES
    usual = min(256, max(64, int(min(staging.mean_bytes, 2 * staging.loaded_bytes) / 128)))

    def sized(store: StoreMode, width: int, *thread_counts: int) -> list[ThreadMapping]:
        return [
            mapping
            for threads in thread_counts
            if (mapping := _map_threads(staging, store, width, threads, word_bytes))
        ]

    # Idle lanes cost most where words are small, so those stores try more sizes of block.
    counts, width = (usual, usual * 3 // 4, usual * 5 // 8, usual // 2), SMALL_WORD_BYTES // size
    if problem.epilogue:
        # A conversion with factors has the longest setup, which fewer threads spread over more steps.
        counts = usual, usual * 3 // 4, usual // 2, 2 * usual
        most_bytes = min(most_converted(problem.epilogue) * size, WORD_BYTES)
        for each in 16, 8, 4, 2, 1:
            if not size <= each <= most_bytes:
                continue
            if each <= word_bytes:
                yield sized("aligned", each // size, *counts)
            elif each >= SMALL_WORD_BYTES and each // size <= MOST_SHIFTED:
                yield sized("shifted", each // size, *counts)
        return
    shifts = small and (word_bytes < SMALL_WORD_BYTES or size == 1)
    shares_words = abs(problem.loops[staging.dst_run[0]].src_stride) <= SMALL_WORD_BYTES
    if shifts and shares_words:
        yield sized("shifted", width, *counts, 2 * usual)
    for each in 16, 8, 4:
        if max(size, word_bytes // 4) <= each <= word_bytes:
            yield sized("aligned", each // size, usual, usual * 5 // 4) or sized(
                "aligned", each // size, 2 * usual
            )
    if small:
        yield (walking := sized("walking", width, *counts))
        if not (walking and walking[0].walk >= 16):
            if shifts and not shares_words:
                yield sized("shifted", width, *counts, 2 * usual)
            if word_bytes < SMALL_WORD_BYTES:
                yield sized("ragged", width, *counts, 2 * usual)


class _Columns(NamedTuple):
    loops: list[int]
    at_once: int
    period: list[Piece]  # the step from one period to the next, if they are not all covered


def _map_threads(
    staging: Staging, store: StoreMode, width: int, threads: int, word_bytes: int
) -> ThreadMapping | None:
    """`word_bytes` divides the address and the length of every destination run."""
    problem = staging.problem
    picks = store == "shifted" and problem.src_size == 1 and not problem.epilogue
    # A shifted store takes only steps that are whole words.
    step_bytes = width * problem.dst_size if store == "shifted" else 1
    columns = _choose_columns(staging, width, threads, picks)
    forced, pieces = _pieces(staging, columns.loops, step_bytes, picks)
    if columns.at_once * _count(forced) > width * max(threads, WARP * _count(forced)):
        columns = _choose_columns(staging, width, threads // _count(forced), picks)
        forced, pieces = _pieces(staging, columns.loops, step_bytes, picks)
    whole_words = word_bytes >= width * problem.dst_size and _ends_on_words(staging, columns.loops, width)
    if store == "aligned" and not whole_words:
        return None
    shuffles = store in ("ragged", "walking")
    # A ragged period ends with a thread that stores nothing, and only passes its word to its neighbour.
    words = ceil_div(columns.at_once, width) + (bool(columns.period) and shuffles)
    if store == "shifted":
        words = max(1, columns.at_once // width)
    unroll = native.unroll(native.StoreMode[store], width * staging.problem.src_size)
    if store == "walking":
        room = min(MOST_STEPS // _count(columns.period), ceil_div(words * _count(pieces), threads))
        steps, rows = _share(pieces, max(room, 2 * unroll), unroll)
        if (walk := _walk(steps, staging.problem.src_size)) < 2:
            return None
    else:
        (rows, steps), walk = _share(pieces, threads // words // _count(forced), 1), 0
    # In the destination's order, per-channel factors change least often from one step to the next.
    steps = sorted(steps + columns.period, key=lambda piece: abs(piece.dst_stride) * bool(problem.epilogue))
    lane_stride = problem.loops[staging.dst_run[0]].src_stride * width
    rotates = lane_stride % (WORD_BYTES // 2 if picks else WORD_BYTES) == 0 and (picks or store == "walking")
    mapping = ThreadMapping(
        store=store,
        width=width,
        column_loops=columns.loops,
        columns=columns.at_once,
        words=words,
        rows=_joined(forced + rows),
        steps=steps,
        walk=walk,
        step_count=_padded(_count(steps), walk, unroll),
        periodic=bool(columns.period),
        unroll=unroll,
        rotation_mask=width - 1 if rotates else 0,
        warp_lanes=WARP - shuffles,
        has_head_tail=shuffles or not whole_words,
        picks=picks,
    )
    return mapping if mapping.step_count <= MOST_STEPS and mapping.warps * WARP <= MOST_THREADS else None


def _pieces(
    staging: Staging, column_loops: list[int], step_bytes: int, picks: bool
) -> tuple[list[Piece], list[Piece]]:
    """Split the other loops in two lists. The first must go to threads, so that the steps are whole words."""
    forced, free = [], []
    for i, shared in staging.shared_strides.items():
        if i not in column_loops:
            length, dst = staging.box[i], staging.problem.loops[i].dst_stride
            unit = min(length, step_bytes // gcd(step_bytes, dst, shared * picks))
            if unit > 1:
                forced.append(Piece(unit, dst, shared, i, 1))
            if unit < length:
                free.append(Piece(ceil_div(length, unit), dst * unit, shared * unit, i, unit))
    return forced, free


def _joined(pieces: list[Piece]) -> list[Piece]:
    """Join the pieces of each loop into one."""
    by_loop: dict[int, Piece] = {}
    for piece in pieces:
        inner = by_loop.get(piece.loop)
        by_loop[piece.loop] = inner._replace(length=inner.length * piece.length) if inner else piece
    return list(by_loop.values())


def _choose_columns(staging: Staging, width: int, threads: int, picks: bool) -> _Columns:
    """The columns are all the loops that count padded rows, and as much more as the threads can cover."""
    loops, box, run = staging.problem.loops, staging.box, staging.dst_run
    taken = run.index(staging.src_rows[-1]) + 1 if staging.src_rows and not staging.linear_rows else 0
    columns = prod([box[i] for i in run[:taken]])
    others = prod([box[i] for i in staging.src_run if i not in run])
    # Threads that other runs can use are not spent on columns.
    most_columns = width * max(WARP, threads // others if others > 4 else threads)
    for i in run[taken:]:
        src, dst = staging.shared_strides[i], loops[i].dst_stride
        quantum, to_sector = width // gcd(width, columns), SECTOR_BYTES // gcd(SECTOR_BYTES, dst)
        if picks:
            quantum = max(quantum, SMALL_WORD_BYTES // gcd(SMALL_WORD_BYTES, src))
        # A period that is too long for the threads leaves the loop to them and their steps.
        if columns * min(quantum, box[i]) > most_columns and columns >= WARP * width:
            break
        if quantum < to_sector <= most_columns // columns // 2:
            quantum = to_sector
        # A run that is kept may be packed pixels. If a step is whole pixels, a thread keeps its factors.
        kept = staging.problem.epilogue and columns == 1 and abs(src) == staging.problem.src_size
        if kept and PIXEL_CHANNELS * quantum <= most_columns // 2:
            quantum *= PIXEL_CHANNELS
        count = max(quantum, most_columns // columns // quantum * quantum)
        if count == 1:
            break
        taken += 1
        if count < box[i]:
            count = ceil_div(ceil_div(box[i], ceil_div(box[i], count)), quantum) * quantum
            period = Piece(ceil_div(box[i], count), dst * count, src * count, COLUMNS, columns * count)
            return _Columns(run[:taken], columns * count, [period])
        columns *= box[i]
    return _Columns(run[:taken], columns, [])


def _ends_on_words(staging: Staging, column_loops: list[int], width: int) -> bool:
    if not column_loops:
        return True
    *whole, last = column_loops
    return prod([staging.box[i] for i in whole]) * gcd(staging.box[last], staging.tail(last)) % width == 0


def _count(pieces: list[Piece]) -> int:
    return prod([piece.length for piece in pieces])


def _padded(steps: int, walk: int, unroll: int) -> int:
    """Each walk, or else the whole list of steps, is padded to whole iterations of the unrolled loop."""
    return steps // (walk or steps) * ceil_div(walk or steps, unroll) * unroll


def _share(pieces: list[Piece], room: int, quantum: int) -> tuple[list[Piece], list[Piece]]:
    """The leading pieces that fit `room`, and the rest. One may be split, evenly, between the two."""
    for k, (length, dst, shared, loop, unit) in enumerate(pieces):
        if length > room:
            if room < 2:
                return pieces[:k], pieces[k:]
            inner = ceil_div(length, ceil_div(length, room))
            if k == 0:
                inner = min(length, ceil_div(inner, quantum) * quantum)
            outer = [Piece(ceil_div(length, inner), dst * inner, shared * inner, loop, unit * inner)] * (
                inner < length
            )
            return [*pieces[:k], Piece(inner, dst, shared, loop, unit)], outer + pieces[k + 1 :]
        room //= length
    return pieces, []


def _walk(steps: list[Piece], size: int) -> int:
    count = 1
    for piece in steps:
        if piece.shared_stride != count * size:
            break
        count *= piece.length
    return count


def thread_pieces(mapping: ThreadMapping, lanes_across: int, dst_size: int) -> list[Piece]:
    """A thread's digits: `lanes_across` words, then the rows, then the rest of the words."""
    near = Piece(lanes_across, mapping.width * dst_size, 0, COLUMNS, mapping.width)
    far = Piece(
        mapping.words // lanes_across, lanes_across * near.dst_stride, 0, COLUMNS, lanes_across * near.unit
    )
    return [piece for piece in (near, *mapping.rows, far) if piece.length > 1]


class Counter(NamedTuple):
    """A field of the word that holds all of a thread's edge checks, so that one add and one mask test them.

    The field has a guard bit above it. It is biased by its capacity less its limit, so the guard bit is set
    exactly when the counter reaches the limit. The lowest field counts columns.
    """

    loop: int
    shift: int
    bits: int


def make_counters(
    staging: Staging, mapping: ThreadMapping, *, any_tail: bool = False
) -> list[Counter] | None:
    """A counter for each loop whose pieces can overshoot a box, or None if they do not fit in the word. With
    `any_tail`, the last box along a cut loop may have any extent."""
    reach: dict[int, int] = {}
    for piece in mapping.rows + mapping.steps:
        if piece.loop != COLUMNS:
            reach[piece.loop] = reach.get(piece.loop, 0) + (piece.length - 1) * piece.unit
    counters, shift = [Counter(COLUMNS, 0, native.COLUMN_BITS)], native.COLUMN_BITS + 1
    for loop, highest in reach.items():
        if highest >= (1 if any_tail and loop in staging.cut else staging.tail(loop)):
            counters.append(Counter(loop, shift, highest.bit_length()))
            shift += highest.bit_length() + 1
    return counters if 1 << shift <= native.IDLE else None
