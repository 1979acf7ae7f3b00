"""Deal a box's destination runs to threads and steps.

The leading loops of the destination run are the columns; a thread owns `width` of them. Every other
loop lies in the source run, where shared addresses are linear, and goes to the threads, to the steps,
or is split between them. A run with too many columns is taken a period at a time, one to a step.
"""

from collections.abc import Iterator
from math import gcd, prod
from typing import Literal, NamedTuple

from .boxes import ceil_div
from .staging import WORD_BYTES, Staging

Store = Literal["aligned", "ragged", "walking"]
MOST_THREADS, MOST_STEPS, WARP = 512, 64, 32
# The `loop` of a piece that counts columns.
COLUMNS = -1


class Piece(NamedTuple):
    """`length` values of a loop's index, `unit` apart."""

    length: int
    dst_stride: int
    shared_stride: int
    loop: int
    unit: int


class Deal(NamedTuple):
    store: Store
    width: int
    column_loops: list[int]
    columns: int  # covered at once: all of them, or a period
    words: int  # threads across them
    rows: list[Piece]  # the threads' other pieces
    steps: list[Piece]
    walk: int  # consecutive steps that are neighbours in the source
    step_count: int  # with padding
    periodic: bool

    @property
    def store_threads(self) -> int:
        return self.words * prod([piece[0] for piece in self.rows])

    @property
    def warps(self) -> int:
        return ceil_div(self.store_threads, WARP if self.store == "aligned" else WARP - 1)


def deals(staging: Staging, thread_counts: tuple[int, ...]) -> Iterator[list[Deal]]:
    """For each way to store, the deals that come near each of these block sizes."""
    problem = staging.problem
    size = problem.dst_size
    ways: list[tuple[Store, int]] = []
    run = [staging.box[i] for i in staging.dst_run]
    run_bytes = size * prod(run[:-1]) * gcd(run[-1], staging.tail(staging.dst_run[-1]))
    word_bytes = gcd(WORD_BYTES, staging.dst_align, run_bytes)
    small = size < 4 and not problem.epilogue
    least_bytes = 4 if small else max(size, word_bytes // 4)
    ways += [("aligned", each // size) for each in (16, 8, 4, 2) if least_bytes <= each <= word_bytes]
    if small and word_bytes < WORD_BYTES:
        ways.append(("walking", 4 // size))
    if small and word_bytes < 4:
        ways.append(("ragged", 4 // size))
    for store, width in ways:
        if found := [deal for threads in thread_counts if (deal := _deal(staging, store, width, threads))]:
            yield found


def _deal(staging: Staging, store: Store, width: int, threads: int) -> Deal | None:
    loops, box, run = staging.problem.loops, staging.box, staging.dst_run
    taken = run.index(staging.src_rows[-1]) + 1 if staging.src_rows else 0
    columns, period = prod([box[i] for i in run[:taken]]), []
    others = prod([box[i] for i in staging.src_run if i not in run])
    # Threads that other runs can use are not spent on columns.
    most_columns = width * max(WARP, threads // others if others > 8 else threads)
    for i in run[taken:]:
        quantum = width // gcd(width, columns)
        count = max(quantum, most_columns // columns // quantum * quantum)
        if count == 1:
            break
        taken += 1
        if count < box[i]:
            count = ceil_div(ceil_div(box[i], ceil_div(box[i], count)), quantum) * quantum
            _, src, dst = loops[i]
            period = [Piece(ceil_div(box[i], count), dst * count, src * count, COLUMNS, columns * count)]
            columns *= count
            break
        columns *= box[i]
    column_loops = run[:taken]
    if store == "aligned" and taken:
        last = column_loops[-1]
        run_columns = prod([box[i] for i in column_loops[:-1]]) * gcd(box[last], staging.tail(last))
        if run_columns % width:
            return None
    # A ragged period ends with a thread that only lends its word.
    words = ceil_div(columns, width) + (bool(period) and store != "aligned")
    pieces = [Piece(box[i], loops[i][2], loops[i][1], i, 1) for i in staging.src_run if i not in column_loops]

    if store == "walking":
        periods = period[0].length if period else 1
        room = min(MOST_STEPS // periods, ceil_div(words * prod([p[0] for p in pieces]), threads))
        steps, rows = _share(pieces, max(room, 2 * width), width)
        walk = _walk(steps, staging.problem.src_size)
        if walk < 2:
            return None
        unroll = width
    else:
        rows, steps = _share(pieces, threads // words, 1)
        walk, unroll = 0, 2
    steps += period
    count = prod([piece[0] for piece in steps])
    count = count // (walk or count) * ceil_div(walk or count, unroll) * unroll
    deal = Deal(store, width, column_loops, columns, words, rows, steps, walk, count, bool(period))
    return deal if count <= MOST_STEPS and deal.warps * WARP <= MOST_THREADS else None


def _share(pieces: list[Piece], room: int, quantum: int) -> tuple[list[Piece], list[Piece]]:
    """The leading pieces that fit `room`, and the rest. One may be split, evenly, between the two."""
    for k, (length, dst, shared, loop, _) in enumerate(pieces):
        if length > room:
            if room < 2:
                return pieces[:k], pieces[k:]
            inner = ceil_div(length, ceil_div(length, room))
            if k == 0:
                inner = min(length, ceil_div(inner, quantum) * quantum)
            outer = [Piece(ceil_div(length, inner), dst * inner, shared * inner, loop, inner)] * (
                inner < length
            )
            return [*pieces[:k], Piece(inner, dst, shared, loop, 1)], outer + pieces[k + 1 :]
        room //= length
    return pieces, []


def _walk(steps: list[Piece], size: int) -> int:
    count = 1
    for piece in steps:
        if piece.shared_stride != count * size:
            break
        count *= piece.length
    return count


def thread_pieces(deal: Deal, lanes_across: int, dst_size: int) -> list[Piece]:
    """A thread's digits: `lanes_across` words, then the rows, then the rest of the words."""
    near = Piece(lanes_across, deal.width * dst_size, 0, COLUMNS, deal.width)
    far = Piece(
        deal.words // lanes_across, lanes_across * near.dst_stride, 0, COLUMNS, lanes_across * near.unit
    )
    return [piece for piece in (near, *deal.rows, far) if piece.length > 1]
