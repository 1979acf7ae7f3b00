"""Grow boxes: the pieces that a block or a thread moves at once. Both devices use this.

A box is an extent for each loop. It is the union of the loops that lead the source and those that lead
the destination, so it reads and writes long runs whatever the rank:

    source order   a0 a1 a2|a3 ...        a2 and d1 are cut; everything before them is whole
    result order   d0 d1|d2 ...

So at most two loops are cut, and each ends the run that it is in.
"""

from collections.abc import Iterable, Sequence
from math import gcd, prod

from .problem import DST, SRC, Loop, Side

Box = tuple[int, ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def source_order(loops: Sequence[Loop]) -> list[int]:
    """Loop numbers by source stride. Broadcast loops come last: they read nothing new."""
    return sorted(range(len(loops)), key=lambda i: (not loops[i].src_stride, abs(loops[i].src_stride)))


def chain(order: Iterable[int], lengths: Sequence[int], strides: Sequence[int], size: int) -> list[int]:
    """The leading loops of `order` that form one contiguous run of `size`-byte elements."""
    run = []
    for i in order:
        if strides[i] != size:
            break
        run.append(i)
        size *= lengths[i]
    return run


def count_boxes(loops: Sequence[Loop], box: Box) -> int:
    return prod([-(-loop.length // extent) for loop, extent in zip(loops, box, strict=True)])


def mean_elements(loops: Sequence[Loop], box: Box, run: Iterable[int]) -> float:
    """The mean length of a run, short last boxes included."""
    return prod([loops[i].length / -(-loops[i].length // box[i]) for i in run])


class Grower:
    """Grows boxes along two orders of the loops, cutting where runs end on `align_bytes` if it can."""

    def __init__(
        self, loops: Sequence[Loop], src_order: Sequence[int], dst_order: Sequence[int], align_bytes: int
    ) -> None:
        self._loops, self._orders, self._align_bytes = loops, {SRC: src_order, DST: dst_order}, align_bytes

    def grow(self, side: Side, run_elements: int, box_elements: int) -> Box:
        """Give one side its run, then spend the rest of the box on the other."""
        extents = [1] * len(self._loops)
        self._fill(extents, side, run_elements)
        if self._fill(extents, side.other, box_elements):
            self._fill(extents, side, box_elements)
        return tuple(extents)

    def _fill(self, extents: list[int], side: Side, elements: int) -> bool:
        """Extend one side until the box has about `elements`. True if it ran out of loops first."""
        size = prod(extents)
        for i in self._orders[side]:
            size //= extents[i]
            loop, room = self._loops[i], max(1, elements // size)
            extents[i] = max(extents[i], self._cut(loop, room, loop.stride(side)))
            if extents[i] < loop.length:
                return False
            size *= loop.length
        return True

    def _cut(self, loop: Loop, room: int, stride: int) -> int:
        """An extent near `room` that leaves the last box nearly full."""
        pieces = (2 * loop.length + room) // (2 * room)
        if pieces <= 1:
            return loop.length
        extent = ceil_div(loop.length, pieces)
        quantum = self._align_bytes // gcd(self._align_bytes, stride)
        while 2 * quantum > extent and quantum > 1 and quantum != extent:
            quantum //= 2
        rounding = ceil_div(extent, quantum) if pieces < 16 else (extent + quantum // 2) // quantum
        return min(loop.length, rounding * quantum)
