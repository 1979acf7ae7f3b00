"""The steps that a schedule is made of, and the loops that describe them.

Offsets count bytes from the start of the array, or from the start of the scratch.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ..._request.key import PlanKey, is_empty, make_key
from ..problem import Loop, simplified

Loops = tuple[Loop, ...]

# Each remainder starts at a multiple of this in the scratch, so that it can be moved in wide words.
_WORD_BYTES = 16
# A remainder is moved twice, in short runs, which costs as much as this many passes over it.
_REMAINDER_PASSES = 8


class Pattern(NamedTuple):
    """A strided copy without its addresses."""

    item_bytes: int
    loops: Loops

    @property
    def nbytes(self) -> int:
        return self.item_bytes * prod([loop.length for loop in self.loops])

    def inverse(self) -> "Pattern":
        return Pattern(self.item_bytes, tuple([Loop(n, dst, src) for n, src, dst in self.loops]))

    def key(self, device: str) -> PlanKey:
        loops = sorted(self.loops, key=lambda loop: -loop.src_stride)
        axes = tuple(sorted(range(len(loops)), key=lambda axis: -loops[axis].dst_stride))
        shape, src_strides = (
            tuple([loop.length for loop in loops]),
            tuple([loop.src_stride for loop in loops]),
        )
        dst_strides = tuple([loops[axis].dst_stride for axis in axes])
        return make_key(shape, axes, self.item_bytes, device, src_strides, dst_strides)


class Dense(Pattern):
    """The whole transpose, with fused loops in the source's order. A run that stays whole is one item."""

    @property
    def result_order(self) -> list[int]:
        return sorted(range(len(self.loops)), key=lambda i: self.loops[i].dst_stride)

    def box(self, extents: Sequence[int]) -> Pattern:
        loops = [Loop(extent, src, dst) for extent, (_, src, dst) in zip(extents, self.loops, strict=True)]
        return Pattern(self.item_bytes, tuple([loop for loop in loops if loop.length > 1]))

    def run_bytes(self, extents: Sequence[int], order: Iterable[int]) -> int:
        """The length of a box's contiguous runs, on the side whose loops have this order."""
        size = self.item_bytes
        for i in order:
            size *= extents[i]
            if extents[i] < self.loops[i].length:
                break
        return size


def dense(key: PlanKey) -> Dense:
    if is_empty(key):
        return Dense(0, ())
    problem = simplified(key, alignment=1)
    return Dense(
        problem.kept_run, tuple(sorted(problem.loops[problem.kept_run > 1 :], key=lambda loop: loop[1]))
    )


def fused(loops: Iterable[Loop]) -> Loops:
    """Joins neighbouring loops that are contiguous on both sides."""
    joined: list[Loop] = []
    for loop in loops:
        length, src, dst = joined[-1] if joined else (0, 0, 0)
        if (loop.src_stride, loop.dst_stride) == (length * src, length * dst):
            joined[-1] = Loop(length * loop.length, src, dst)
        else:
            joined.append(loop)
    return tuple(joined)


def through_scratch(box: Pattern) -> tuple[Pattern, Pattern]:
    """Two copies that do what `box` does. Between them it is packed, in the destination's order."""
    there, back, stride = [], [], box.item_bytes
    for length, src, dst in sorted(box.loops, key=lambda loop: loop.dst_stride):
        there.append(Loop(length, src, stride))
        back.append(Loop(length, stride, dst))
        stride *= length
    return Pattern(box.item_bytes, tuple(there)), Pattern(box.item_bytes, tuple(back))


def offsets(loops: Sequence[Loop]) -> Iterator[tuple[int, int]]:
    """The source and destination offsets for every index of the loops, with the first loop fastest."""
    steps = [[(i * src, i * dst) for i in range(length)] for length, src, dst in reversed(loops)]
    for parts in product(*steps):
        yield sum([src for src, _ in parts]), sum([dst for _, dst in parts])


class Copy(NamedTuple):
    """A strided copy whose source and destination do not overlap."""

    pattern: Pattern
    src: int
    dst: int
    from_scratch: bool = False
    to_scratch: bool = False

    def addresses(self, array: int, scratch: int) -> tuple[int, int]:
        src_base, dst_base = scratch if self.from_scratch else array, scratch if self.to_scratch else array
        return src_base + self.src, dst_base + self.dst

    def inverse(self) -> "Copy":
        return Copy(self.pattern.inverse(), self.dst, self.src, self.to_scratch, self.from_scratch)


class Cycles(NamedTuple):
    """Permutes the runs at the start of the array; see kernels/cycles.cuh. Strides and shifts count runs."""

    run_bytes: int
    loops: Loops  # in the destination's order
    src_shift: int
    dst_shift: int
    log2_group: int
    row_runs: int = 1  # A gap follows each row of this many runs.
    gap_bytes: int = 0

    @property
    def runs(self) -> int:
        return prod([loop.length for loop in self.loops])

    def inverse(self) -> "Cycles":
        loops = sorted(Pattern(1, self.loops).inverse().loops, key=lambda loop: loop.dst_stride)
        return self._replace(loops=tuple(loops), src_shift=self.dst_shift, dst_shift=self.src_shift)


class Exchange(NamedTuple):
    """Threads exchange pairs of boxes; see native/host/inplace.h."""

    first: int
    second: int  # If it equals `first`, the grid lists each pair twice, once in each order.
    grid: Loops
    first_runs: Pattern  # from the array to a buffer
    second_runs: Pattern
    there: Pattern  # from buffer to buffer
    back: Pattern
    square: tuple[int, int, int] | None  # the fields of the native Square, if its kernel suits the boxes
    buffer_bytes: int
    threads: int


Step = Copy | Cycles | Exchange


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    scratch_bytes: int


class Remainders:
    """The ends of the loops that a cut does not divide. They wait in the scratch while the rest moves."""

    def __init__(self, array: Dense, kept: Sequence[int]) -> None:
        self._array, self._kept = array, kept
        self.uneven = [i for i, loop in enumerate(array.loops) if kept[i] < loop.length]
        self.kept_bytes, nbytes = array.item_bytes * prod(kept), array.nbytes
        self.scratch_bytes = nbytes - self.kept_bytes + _WORD_BYTES * len(self.uneven)
        self.cost = _REMAINDER_PASSES * self.scratch_bytes / nbytes

    def around(self, steps: Sequence[Step], used_bytes: int) -> Schedule:
        """Saves the remainders before the steps, beyond the scratch that those use, and restores them."""
        saves, restores, lengths = [], [], [loop.length for loop in self._array.loops]
        for i in self.uneven:
            (length, src_stride, dst_stride), kept = self._array.loops[i], self._kept[i]
            lengths[i] = length - kept
            save, restore = through_scratch(self._array.box(lengths))
            lengths[i] = kept
            place = used_bytes + -used_bytes % _WORD_BYTES
            saves.append(Copy(save, kept * src_stride, place, to_scratch=True))
            restores.append(Copy(restore, place, kept * dst_stride, from_scratch=True))
            used_bytes = place + save.nbytes
        return Schedule((*saves, *steps, *restores), used_bytes)
