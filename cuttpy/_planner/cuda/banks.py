"""Pad a box's rows in shared memory, so that a warp's reads fall in different banks."""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from .staging import WORD_BYTES, Staging
from .stores import COLUMNS, Deal, Piece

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
    loops, box, width, lanes = staging.problem.loops, staging.box, deal.width, deal.warp_lanes
    later = deal.warps // 2 * lanes if deal.warps > 2 else 0
    warps = [range(first, min(first + lanes, deal.store_threads)) for first in (0, later)]
    numbers = [*warps[0], *warps[1]]
    zeros = [0] * len(numbers)

    def add_digit(sums: list[int], values: list[int], below: int, length: int, weight: int) -> list[int]:
        return [total + value // below % length * weight for total, value in zip(sums, values, strict=True)]

    columns = [
        (j + (lane // 8 & deal.rotation_mask)) % width
        for j, warp in zip((0, width // 2), warps, strict=True)
        for lane in range(len(warp))
    ]
    offsets, below = zeros, 1
    for length, _, shared, loop, unit in threads:
        if loop == COLUMNS:
            columns = add_digit(columns, numbers, below, length, unit)
        else:
            offsets = add_digit(offsets, numbers, below, length, shared)
        below *= length

    rows, skews, below, rows_below = zeros, zeros, 1, 1
    for i in deal.column_loops:
        if i in staging.src_run:
            offsets = add_digit(offsets, columns, below, box[i], loops[i].src_stride)
        else:
            rows = add_digit(rows, columns, below, box[i], rows_below)
            if loops[i].src_stride % WORD_BYTES:
                skews = add_digit(skews, columns, below, box[i], loops[i].src_stride)
            rows_below *= box[i]
        below *= box[i]
    places = [
        (row, offset + skew % WORD_BYTES) for row, offset, skew in zip(rows, offsets, skews, strict=True)
    ]
    return [places[: len(warps[0])], places[len(warps[0]) :]]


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
