"""Arrays whose items hold 4-bit values, or nibbles, along the last axis, the lowest bits first.

Such an array is a strided array of nibbles, with an item's nibbles as its fastest loops. A permutation cuts
the same nibbles into other loops. Where the two cuts nest, it is one strided copy, counted in nibbles:

    uint8 (4, 3), transposed      length   source stride   result stride
    the rows                         4           6               1
    the values of a row              6           1               4

They do not nest if, for example, a pattern splits a stepped axis of bytes into threes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from .layout import Ints

# A length and a stride for each axis, the fastest first.
Axes = tuple[tuple[int, int], ...]


class Packing(NamedTuple):
    """Where the items of each side lie, in the order of their values. Strides are in bytes."""

    src: Axes
    dst: Axes
    swapped: bool  # an item's lowest bits are in its last byte


class Loop(NamedTuple):
    length: int
    src: int
    dst: int


def fused(loops: Iterable[Loop]) -> list[Loop]:
    """Without loops of length 1, and with neighbours joined where both sides allow that."""
    kept: list[Loop] = []
    for loop in loops:
        if kept and loop[1:] == (kept[-1].length * kept[-1].src, kept[-1].length * kept[-1].dst):
            kept[-1] = kept[-1]._replace(length=kept[-1].length * loop.length)
        elif loop.length != 1:
            kept.append(loop)
    return kept


def item_axes(shape: Ints, strides: Ints) -> Axes:
    return _fused_axes(zip(shape[::-1], strides[::-1], strict=True))


def _fused_axes(axes: Iterable[tuple[int, int]]) -> Axes:
    return tuple([loop[:2] for loop in fused([Loop(length, stride, 0) for length, stride in axes])])


def byte_axes(items: Axes, itemsize: int, swapped: bool) -> Axes:
    """They count from `first_byte`."""
    return _fused_axes([(itemsize, -1 if swapped else 1), *items])


def first_byte(itemsize: int, swapped: bool) -> int:
    """Where an item's first value is."""
    return itemsize - 1 if swapped else 0


def value_loops(shape: Ints, perm: Ints) -> list[Loop]:
    """A key's permutation as a copy between contiguous arrays of values, in the result's order."""
    strides, loops, below = [1], [], 1
    for length in shape:
        strides.append(strides[-1] * length)
    for dimension in perm:
        loops.append(Loop(shape[dimension], strides[dimension], below))
        below *= shape[dimension]
    return fused(loops)


def nibble_loops(shape: Ints, perm: Ints, itemsize: int, packing: Packing) -> list[Loop] | None:
    """A key's strided copy, with strides in nibbles from each side's `first_byte`; or None if it has none."""

    def nibble_axes(items: Axes) -> Axes:
        of_bytes = byte_axes(items, itemsize, packing.swapped)
        return _fused_axes([(2, 1), *[(length, 2 * stride) for length, stride in of_bytes]])

    by_source = sorted(value_loops(shape, perm), key=lambda loop: loop.src)
    loops = _nested(nibble_axes(packing.src), [(loop.length, loop.dst) for loop in by_source])
    if loops is not None:
        by_result = fused(sorted(loops, key=lambda loop: loop.dst))
        loops = _nested([loop[:2] for loop in by_result], nibble_axes(packing.dst))
    return loops and fused(sorted(loops, key=lambda loop: abs(loop.dst)))


def _nested(src: Iterable[tuple[int, int]], dst: Iterable[tuple[int, int]]) -> list[Loop] | None:
    """The loops that count through two lists of axes in step, or None if the lists' cuts do not nest."""
    loops, sides = [], (list(src)[::-1], list(dst)[::-1])
    while sides[0]:
        tops = sides[0].pop(), sides[1].pop()
        length = min(tops)[0]
        loops.append(Loop(length, tops[0][1], tops[1][1]))
        for side, (own, stride) in zip(sides, tops, strict=True):
            if own % length:
                return None
            side += [(own // length, stride * length)] * (own > length)
    return loops


class Words(NamedTuple):
    """A copy of nibbles as one of words. Each bit of a nibble's place in its word is a loop of length 2."""

    src_bits: list[Loop]  # the lowest first
    dst_bits: list[Loop]  # A bit that stays inside its word is in both lists.
    loops: list[Loop]  # all the others. Every stride is still in nibbles.


def in_words(loops: list[Loop], bits: int) -> Words | None:
    """For aligned words of 2**bits nibbles; or None if either side's loops do not make up such words."""
    rest, low = list(loops), list[Loop]()
    for side in 1, 2:
        for stride in [1 << bit for bit in range(bits)]:
            if any(loop[side] == stride for loop in low):
                continue
            whole = next((loop for loop in rest if loop[side] == stride and not loop.length % 2), None)
            if not whole:
                return None
            low.append(Loop(2, whole.src, whole.dst))
            rest[rest.index(whole)] = Loop(whole.length // 2, 2 * whole.src, 2 * whole.dst)
            rest = [loop for loop in rest if loop.length > 1]
    found = []
    for side in 1, 2:
        inside = [next(loop for loop in low if loop[side] == 1 << bit) for bit in range(bits)]
        if any(loop[side] % (1 << bits) for loop in low + rest if loop not in inside):
            return None
        found.append(inside)
    return Words(found[0], found[1], rest)
