"""Pad a box's rows in shared memory, so that a warp's reads fall in different banks."""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from ..._request.native import native
from .mapping import COLUMNS, Piece, ThreadMapping
from .staging import WORD_BYTES, Staging

BANK_BYTES, WAVEFRONT_BYTES = 4, 128


class Padding(NamedTuple):
    """Row r starts at r * pitch + (r >> group_shift) * group_pad."""

    pitch: int
    group_shift: int = 0
    group_pad: int = 0

    def start(self, row: int) -> int:
        return row * self.pitch + (row >> self.group_shift) * self.group_pad


def paddings(staging: Staging, mapping: ThreadMapping) -> Iterator[Padding]:
    """The paddings to try, the likeliest first.

    Neighbouring lanes are `width` rows apart, and their rows' skews put up to four of them in different
    banks of a word. The next group of lanes should then start an odd number of words further on.
    """
    pitch = staging.pitch
    if staging.row_count == 1 or staging.linear_rows:
        yield Padding(pitch)
        return
    row_stride = staging.problem.loops[staging.src_rows[0]].src_stride
    skews = WORD_BYTES // max(gcd(WORD_BYTES, mapping.width * row_stride), BANK_BYTES)
    likeliest = (mapping.width * skews).bit_length() - 1

    def grouped(pitch: int, shift: int) -> Padding:
        return Padding(pitch, shift, WORD_BYTES * (1 - (pitch << shift) // WORD_BYTES % 2))

    if staging.src_rows[0] == staging.dst_run[0]:
        yield grouped(pitch, likeliest)
        for shift in range(max(1, likeliest - 2), likeliest + 2):
            yield grouped(pitch + WORD_BYTES * (shift == likeliest), shift)
    for extra in range(0, WAVEFRONT_BYTES, WORD_BYTES):
        yield Padding(pitch + extra)
    if staging.row_count > 16:
        for shift in range(1, 5):
            for pad in WORD_BYTES, 3 * WORD_BYTES:
                for extra in 0, WORD_BYTES, 2 * WORD_BYTES:
                    yield Padding(pitch + extra, shift, pad)


class _Digit(NamedTuple):
    """native/cuda/banks.h explains the fields."""

    length: int
    shared: int = 0
    column: int = 0
    dst: int = 0
    row: int = 0
    src_gap: int = 0


def sample_reads(staging: Staging, mapping: ThreadMapping, threads: list[Piece]) -> native.SampledReads:
    problem, box, shifts = staging.problem, staging.box, mapping.store == "shifted"
    columns, rows = [], 1
    for i in mapping.column_loops:
        if i in staging.shared_strides:
            columns.append(_Digit(box[i], staging.shared_strides[i]))
        else:
            columns.append(_Digit(box[i], row=rows, src_gap=problem.loops[i].src_stride))
            rows *= box[i]
    fields = {
        "src_size": problem.src_size,
        "dst_size": problem.dst_size,
        "width": mapping.width,
        "warp_lanes": mapping.warp_lanes,
        "store_threads": mapping.store_threads,
        "rotation_mask": mapping.rotation_mask,
        "picks": mapping.picks,
        "back": staging.back,
        "src_align": staging.src_align,
        "step": mapping.steps[0].shared_stride if mapping.steps else 0,
        "columns": columns,
        "threads": [
            _Digit(length, column=unit) if loop == COLUMNS else _Digit(length, shared, dst=dst * shifts)
            for length, dst, shared, loop, unit in threads
        ],
    }
    return native.SampledReads(fields)
