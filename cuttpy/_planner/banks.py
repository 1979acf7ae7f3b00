"""Pad a box's rows in shared memory, so that a warp's reads fall in different banks."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from .staging import WORD_BYTES, Staging
from .stores import COLUMNS, WARP, Deal, Piece

BANK_BYTES, WAVEFRONT_BYTES = 4, 128
# One warp-wide read: for each lane, its source row and its offset from that row's first word.
Read = list[tuple[int, int]]


class Padding(NamedTuple):
    """Row r starts at r * pitch + (r >> group_shift) * group_pad."""

    pitch: int
    group_shift: int = 0
    group_pad: int = 0

    def start(self, row: int) -> int:
        return row * self.pitch + (row >> self.group_shift) * self.group_pad


def paddings(staging: Staging, deal: Deal) -> Iterator[Padding]:
    """The likeliest first.

    Neighbouring lanes are `width` rows apart, and their rows' skews put up to four of them in different
    banks of a word. The next group of lanes should then start an odd number of words further on.
    """
    pitch = staging.row_words * WORD_BYTES
    if staging.row_count == 1:
        yield Padding(pitch)
        return
    row_stride = staging.problem.loops[staging.src_rows[0]].src_stride
    skews = WORD_BYTES // max(gcd(WORD_BYTES, deal.width * row_stride), BANK_BYTES)
    likeliest = (deal.width * skews).bit_length() - 1

    def grouped(pitch: int, shift: int) -> Padding:
        return Padding(pitch, shift, WORD_BYTES * (1 - (pitch << shift) // WORD_BYTES % 2))

    if staging.src_rows[0] == staging.dst_run[0]:
        yield grouped(pitch, likeliest)
        for shift in range(max(1, likeliest - 2), likeliest + 2):
            yield grouped(pitch + WORD_BYTES * (shift == likeliest), shift)
    for extra in range(0, WAVEFRONT_BYTES, WORD_BYTES):
        yield Padding(pitch + extra)
    if staging.src_rows[0] != staging.dst_run[0] and staging.row_count > 16:
        for shift in range(1, 5):
            for pad in WORD_BYTES, 3 * WORD_BYTES:
                yield Padding(pitch, shift, pad)
                yield Padding(pitch + WORD_BYTES, shift, pad)


def sample_reads(staging: Staging, deal: Deal, threads: list[Piece]) -> list[Read]:
    """One read by the first warp and one by a later one, of different columns of a word."""
    loops, box = staging.problem.loops, staging.box
    digits, rows_below = [], 1
    for i in deal.column_loops:
        in_row = i in staging.src_run
        digits.append((box[i], 0 if in_row else rows_below, loops[i].src_stride))
        rows_below *= 1 if in_row else box[i]
    count, last_column = deal.store_threads, prod([digit[0] for digit in digits]) - 1
    reads = []
    for first, j in (0, 0), (deal.warps // 2 * WARP if deal.warps > 2 else 0, deal.width // 2):
        read = []
        for number in range(first, min(first + WARP, count)):
            column, offset, row, skew = j, 0, 0, 0
            for length, _, shared, loop, unit in threads:
                if loop == COLUMNS:
                    column += number % length * unit
                else:
                    offset += number % length * shared
                number //= length
            if column > last_column:
                column = last_column
            for length, rows, stride in digits:
                if rows:
                    row += column % length * rows
                    skew += column % length * stride
                else:
                    offset += column % length * stride
                column //= length
            read.append((row, offset + skew % WORD_BYTES))
        reads.append(read)
    return reads


def wavefronts(reads: list[Read], padding: Padding, size: int) -> float:
    """The mean for one read. Elements over 4 bytes are served half or a quarter of a warp at a time."""
    pitch, shift, pad = padding
    word = max(size, BANK_BYTES)
    lanes = WAVEFRONT_BYTES // word
    total = 0
    for read in reads:
        words = [(row * pitch + (row >> shift) * pad + offset) // word for row, offset in read]
        for start in range(0, len(words), lanes):
            depths = [0] * lanes
            for each in set(words[start : start + lanes]):
                depths[each % lanes] += 1
            total += max(depths)
    return total / len(reads)
