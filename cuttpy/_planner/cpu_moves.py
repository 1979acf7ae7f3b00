"""Choose the micro-kernel of kernels/cpu/moves.h for one box, and deal the box's loops to it."""

from math import prod
from typing import Literal, NamedTuple

from .boxes import ceil_div, chain, source_order
from .problem import Loop

Kind = Literal["none", "units", "tiles", "split", "merge", "blocks", "strips"]
ONCE = Loop(1, 0, 0)
LANE_BYTES = 16
MOST_CHANNELS = 8
# Tiles of 8-byte units are stacked, until they write a whole line.
STACKED_ROWS = 8
# The work of a shuffle grows with the square of its lanes.
MOST_BLOCK_BYTES = 5 * LANE_BYTES
STRIP_UNITS = 4, 8, 16
LEAST_STRIP_BYTES = 64
# Rows a multiple of this apart share an eighth of the L1 cache's sets, or less. Tiles would leave a line
# half written in each of them, and lose it before they came back.
CROWDED_BYTES = 512
# Unit bytes -> the units in a lane, and the shortest side that a tile of them may have.
TILE_SIDES = {1: (16, 2), 2: (8, 2), 4: (4, 2), 8: (2, 2), 3: (4, 4), 6: (2, 2)}


class Move(NamedTuple):
    kind: Kind
    unit_bytes: int
    repeats: tuple[Loop, ...] = ()
    along_src: tuple[Loop, ...] = ()
    along_dst: tuple[Loop, ...] = ()
    inner: Loop = ONCE
    tile: tuple[int, int] = (0, 0)

    @property
    def tables(self) -> tuple[tuple[Loop, ...], ...]:
        return self.along_src, self.along_dst, self.repeats

    def __str__(self) -> str:
        units, channels = f"{self.unit_bytes}-byte units", _count(self.along_src + self.along_dst)
        return {
            "none": "whole runs",
            "units": f"{units} one by one",
            "tiles": f"{self.tile[0]} x {self.tile[1]} tiles of {units}",
            "strips": f"strips of {units}",
            "split": f"{channels} channels of {units} split",
            "merge": f"{channels} channels of {units} merged",
            "blocks": f"blocks of {self.inner.src_stride} bytes shuffled",
        }[self.kind]


NO_MOVE = Move("none", 0)


def _count(loops: tuple[Loop, ...]) -> int:
    return prod(loop.length for loop in loops)


def choose_move(loops: list[Loop], unit_bytes: int, lanes: int, *, direct: bool) -> Move:
    """`loops` are the box's, in the order of what they are moved into: the result if `direct`, or a stage."""
    if loops and loops[0][1:] == (unit_bytes, unit_bytes):
        unit_bytes, loops = unit_bytes * loops[0].length, loops[1:]
    if move := _blocks(loops, unit_bytes):
        return move
    if move := strips(loops, unit_bytes):
        crowded = direct and move.along_src[0].dst_stride % CROWDED_BYTES == 0
        if crowded or unit_bytes == LANE_BYTES:
            return move
    along_src, along_dst = _sides(loops, unit_bytes)
    # The micro-kernels walk the source, because it is further away than what they write to.
    ordered = [loops[i] for i in source_order(loops)]
    if along_src and along_dst and unit_bytes in TILE_SIDES:
        sides = Move("tiles", unit_bytes, (), along_src, along_dst)
        if move := _channels(sides) or _tiles(sides, lanes):
            used = {*move.along_src, *move.along_dst, move.inner}
            return move._replace(repeats=tuple(loop for loop in ordered if loop not in used))
    long_enough = (loop for loop in ordered if loop.length * max(unit_bytes, 8) >= 64)
    inner = next(long_enough, None) or max(ordered, default=ONCE)
    return Move("units", unit_bytes, tuple(loop for loop in ordered if loop != inner), inner=inner)


def strips(loops: list[Loop], unit_bytes: int) -> Move | None:
    """Applies if both sides are long enough to be mostly whole tiles."""
    if unit_bytes not in STRIP_UNITS:
        return None
    along_src, along_dst = _sides(loops, unit_bytes)
    if min(_count(along_src), _count(along_dst)) * unit_bytes < LEAST_STRIP_BYTES:
        return None
    repeats = tuple(loop for loop in loops if loop not in along_src + along_dst)
    return Move("strips", unit_bytes, repeats, along_src, along_dst)


def _blocks(loops: list[Loop], unit_bytes: int) -> Move | None:
    """Applies if the leading loops only reorder a tiny block, and the next runs along such blocks."""
    block_bytes = unit_bytes
    for k, loop in enumerate(loops):
        if loop.dst_stride != block_bytes or block_bytes > MOST_BLOCK_BYTES:
            break
        inside = loops[:k]
        lengths, strides = [each.length for each in inside], [each.src_stride for each in inside]
        per_step = ceil_div(LANE_BYTES, block_bytes)
        closed = len(chain(source_order(inside), lengths, strides, unit_bytes)) == k > 0
        if closed and loop.src_stride == block_bytes and loop.length >= 4 * per_step:
            return Move(
                "blocks", unit_bytes, tuple(loops[k + 1 :]), tuple(inside), inner=loop, tile=(per_step, 0)
            )
        block_bytes *= loop.length
    return None


def _sides(loops: list[Loop], unit_bytes: int) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    """Leading loops of each side, with none in both. The shorter side has the first pick."""
    lengths = [loop.length for loop in loops]
    waiting = (
        chain(source_order(loops), lengths, [loop.src_stride for loop in loops], unit_bytes),
        chain(range(len(loops)), lengths, [loop.dst_stride for loop in loops], unit_bytes),
    )
    taken: tuple[list[int], list[int]] = [], []
    while sides := [s for s in (0, 1) if waiting[s] and waiting[s][0] not in taken[1 - s]]:
        side = min(sides, key=lambda s: prod(lengths[i] for i in taken[s]))
        taken[side].append(waiting[side].pop(0))
    return tuple(loops[i] for i in taken[0]), tuple(loops[i] for i in taken[1])


def _channels(move: Move) -> Move | None:
    """Applies if one side is pixels of a few channels, narrower than a lane, that follow one another."""
    unit = move.unit_bytes
    if LANE_BYTES % unit:
        return None

    def applies(channels: int, pixels: Loop, pixel_bytes: int) -> bool:
        narrow = channels <= MOST_CHANNELS and pixel_bytes == channels * unit < LANE_BYTES
        return narrow and pixels.length * unit >= LANE_BYTES

    if applies(_count(move.along_src), pixels := move.along_dst[0], pixels.src_stride):
        return Move("split", unit, along_src=move.along_src, inner=pixels)
    if applies(_count(move.along_dst), pixels := move.along_src[0], pixels.dst_stride):
        return Move("merge", unit, along_dst=move.along_dst, inner=pixels)
    return None


def _tiles(move: Move, lanes: int) -> Move | None:
    full, least = TILE_SIDES[move.unit_bytes]
    columns, rows = _count(move.along_src), _count(move.along_dst)
    if min(columns, rows) < least:
        return None
    tile_i, tile_j = (min(full, 1 << count.bit_length() - 1) for count in (columns, rows))
    # A wide tile costs about one and a half narrow ones.
    if rows >= lanes * full and 3 * ceil_div(rows, lanes * full) <= 2 * ceil_div(rows, full):
        tile_j = lanes * full
    if move.unit_bytes == 8 and (rows % STACKED_ROWS == 0 or rows >= 4 * STACKED_ROWS):
        tile_j = STACKED_ROWS
    return move._replace(tile=(tile_i, tile_j))
