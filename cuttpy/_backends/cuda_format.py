"""Write a recipe as the kernel type and the `Plan` struct that kernels/*.cu declare."""

import struct
from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from .._planner.boxes import ceil_div
from .._planner.counters import IDLE
from .._planner.cuda import CudaRecipe
from .._planner.digits import divider, fold, small_divider
from .._planner.key import reach
from .._planner.staging import WORD_BYTES
from .._planner.stores import MOST_STEPS, Piece
from .._planner.tiled import MOST_DIGITS, MOST_OUTER, Tiling

# Most problems have few loops, and a smaller parameter launches faster.
GENERIC_CAPACITIES = 8, 40


class KernelType(NamedTuple):
    """What is compiled: kernels/<entry>.cu, with these macros."""

    entry: str
    macros: tuple[tuple[str, str], ...]


def encode(recipe: CudaRecipe) -> tuple[KernelType, bytes]:
    """The bytes stop short of the last field, the scaling, which belongs to the call."""
    problem, writer = recipe.problem, _Writer(recipe.index_bits)
    op = f"Bits<{problem.src_size}>"
    if epilogue := problem.epilogue:
        op = f"Convert<format::{epilogue.src}, format::{epilogue.dst}, {str(epilogue.conj).lower()}>"
    macros = {"OP": op, "INDEX": f"u{writer.bits}"}
    (src_low, src_high), (dst_low, _) = recipe.reach(0), recipe.reach(1)
    origins = problem.src_start - src_low, problem.dst_start - dst_low
    if recipe.tiling:
        macros |= {"WIDTH": str(recipe.tiling.deal.width), "STORE": recipe.tiling.deal.store}
        writer.indices(src_high - src_low, *origins)
        _write_tiling(writer, recipe.tiling, recipe.block_order, src_high - src_low)
    else:
        capacity = next(size for size in GENERIC_CAPACITIES if size >= len(problem.loops))
        macros["LOOPS"] = str(capacity)
        writer.indices(problem.elements, *origins, len(problem.loops))
        writer.loops(problem.loops, capacity)
    return KernelType(recipe.kernel, tuple(macros.items())), bytes(writer.data)


class _Writer:
    """Appends fields as a C++ compiler lays them out. Negative numbers wrap."""

    def __init__(self, bits: int) -> None:
        self.bits, self.data = bits, bytearray()
        self.index = "I" if bits == 32 else "Q"

    def indices(self, *values: int) -> None:
        self.data += struct.pack(f"<{len(values)}{self.index}", *[v % (1 << self.bits) for v in values])

    def words(self, *values: int) -> None:
        self.data += struct.pack(f"<{len(values)}I", *[v & 0xFFFFFFFF for v in values])

    def align(self) -> None:
        self.data += bytes(-len(self.data) % 16)

    def loops(self, loops: Sequence[Sequence[int]], capacity: int) -> None:
        for below, strides in fold(loops):
            self.indices(*divider(below, self.bits), *strides)
        self.data += bytes((capacity - len(loops)) * self.bits // 2)

    def digits(self, digits: Sequence[Sequence[int]], indices: int, words: int) -> None:
        """Each digit is a length, then a weight made of this many `Index` and `u32` fields."""
        start = len(self.data)
        digits = digits or [(1, *[0] * (indices + words))]
        for below, weight in fold(digits):
            self.indices(*weight[:indices])
            self.words(*weight[indices:], small_divider(below))
            self.align()
        self.data += bytes((len(self.data) - start) // len(digits) * (MOST_DIGITS - len(digits)))
        self.words(len(digits), 0, 0, 0)

    def steps(self, steps: Sequence[tuple[int, int, int]]) -> None:
        mask, pack = (1 << self.bits) - 1, struct.Struct("<3I4x" if self.bits == 32 else "<Q2I").pack
        self.data += b"".join([pack(dst & mask, shared, counters) for dst, shared, counters in steps])
        self.data += bytes(16 * (MOST_STEPS - len(steps)))


def _write_tiling(writer: _Writer, tiling: Tiling, block_order: str, src_bytes: int) -> None:
    staging, deal, counters = tiling.staging, tiling.deal, tiling.counters
    loops, box, size = staging.problem.loops, staging.box, staging.problem.src_size

    side = 2 if block_order == "dst" else 1
    cut = sorted(staging.cut, key=lambda i: abs(loops[i][side]))
    rest = sorted((loop for i, loop in enumerate(loops) if box[i] == 1), key=lambda loop: abs(loop[side]))
    outer: list[tuple[int, int, int]] = [
        (ceil_div(loops[i][0], box[i]), loops[i][1] * box[i], loops[i][2] * box[i]) for i in cut
    ]
    outer += [(1, 0, 0)] * (2 - len(cut)) + ([*rest] if rest else [(1, 0, 0)])
    row_loops = [i for i in staging.src_run if i not in deal.column_loops]
    lanes, steps = tiling.row_lanes, _steps(tiling)

    writer.words(len(outer), outer[0][0], outer[1][0], *tiling.padding)
    writer.words(lanes, ceil_div(1 << 31, lanes), tiling.block_threads // lanes)
    last_column = deal.words * deal.width - 1 if deal.periodic else deal.columns - 1
    writer.words(deal.warp_lanes, deal.store_threads, deal.columns, last_column, counters.guard, len(steps))
    writer.words(ceil_div(deal.walk, deal.unroll) * deal.unroll, deal.rotation_mask)
    writer.words(prod([box[i] for i in row_loops]))
    writer.align()
    for ends in range(4):
        extents = list(box)
        for place, i in enumerate(cut):
            if ends >> place & 1:
                extents[i] = staging.tail(i)
        rows, columns = (prod([extents[i] for i in each]) for each in (staging.src_rows, deal.column_loops))
        writer.words(rows, staging.src_run_bytes(tuple(extents)), columns, counters.bias(extents, columns))
        low, high = reach([(extent, loop[1]) for extent, loop in zip(extents, loops, strict=True)], size)
        writer.indices(WORD_BYTES - low, max(0, src_bytes - (high - low) - 2 * WORD_BYTES))
        writer.align()
    writer.loops(outer, MOST_OUTER)

    def places(pieces: Iterable[Piece]) -> list[tuple[int, ...]]:
        return [(*piece[:3], counters.weight(piece)) for piece in pieces]

    writer.digits([(box[i], loops[i].src_stride) for i in staging.src_rows], 1, 0)
    writer.digits(places(tiling.threads), 1, 2)
    writer.digits(_column_digits(tiling), 0, 1)
    fringe_loops = row_loops if deal.store != "aligned" else []
    writer.digits(places(Piece(box[i], loops[i][2], loops[i][1], i, 1) for i in fringe_loops), 1, 2)
    writer.steps(steps)


def _column_digits(tiling: Tiling) -> list[tuple[int, int]]:
    staging = tiling.staging
    digits, rows = [], 1
    for i in tiling.deal.column_loops:
        extent, stride = staging.box[i], staging.problem.loops[i].src_stride
        if i in staging.src_run:
            digits.append((extent, stride))
        else:
            digits.append((extent, (stride << 28) + (rows << 16) + rows * tiling.padding.pitch))
            rows *= extent
    return digits


def _steps(tiling: Tiling) -> list[tuple[int, int, int]]:
    deal, steps = tiling.deal, [(0, 0, 0)]
    for piece in deal.steps:
        length, dst, shared, _, _ = piece
        weight = tiling.counters.weight(piece)
        steps = [(a + i * dst, b + i * shared, c + i * weight) for i in range(length) for a, b, c in steps]
    walk = deal.walk or len(steps)
    idle = [(0, 0, IDLE)] * ((deal.step_count - len(steps)) * walk // len(steps))
    return [step for start in range(0, len(steps), walk) for step in steps[start : start + walk] + idle]
