"""Boxes: the pieces that a block or a thread moves at once. native/box.h says how they are grown."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from .._request.native import native
from .problem import SRC, Loop, Side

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


class Grower(NamedTuple):
    """Grows boxes along two orders of the loops, cutting where runs end on `align_bytes` if it can."""

    loops: Sequence[Loop]
    src_order: Sequence[int]
    dst_order: Sequence[int]
    align_bytes: int

    def grow(self, side: Side, run_elements: int, box_elements: int) -> Box:
        """Gives one side its run, and spends the rest of the box on the other."""
        return tuple(native.grow_box(*self, side is SRC, run_elements, box_elements))
