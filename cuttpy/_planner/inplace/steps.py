"""The steps of a schedule. Offsets count bytes from the start of the array, or of the scratch."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ..._request.key import PlanKey, is_empty, make_key
from ..problem import Loop, simplified

Loops = tuple[Loop, ...]


class Pattern(NamedTuple):
    """A strided copy of items, at no address."""

    item_bytes: int
    loops: Loops

    @property
    def nbytes(self) -> int:
        return self.item_bytes * prod([loop.length for loop in self.loops])

    def undone(self) -> "Pattern":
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
    """The whole transpose. Its loops are fused, in the source's order. What stays together is the item."""

    @property
    def result_order(self) -> list[int]:
        return sorted(range(len(self.loops)), key=lambda i: self.loops[i].dst_stride)

    def box(self, extents: Sequence[int]) -> Pattern:
        loops = [Loop(extent, src, dst) for extent, (_, src, dst) in zip(extents, self.loops, strict=True)]
        return Pattern(self.item_bytes, tuple([loop for loop in loops if loop.length > 1]))

    def run_bytes(self, extents: Sequence[int], order: Iterable[int]) -> int:
        """How much of a box lies together, on the side that has this order."""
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
    """With neighbours joined where they are contiguous on both sides."""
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
    """On both sides, for every index of the loops. The first is the fastest."""
    steps = [[(i * src, i * dst) for i in range(length)] for length, src, dst in reversed(loops)]
    for parts in product(*steps):
        yield sum([src for src, _ in parts]), sum([dst for _, dst in parts])


class Copy(NamedTuple):
    """Its two sides do not overlap."""

    pattern: Pattern
    src: int
    dst: int
    from_scratch: bool = False
    to_scratch: bool = False

    def addresses(self, array: int, scratch: int) -> tuple[int, int]:
        return (scratch if self.from_scratch else array) + self.src, (
            scratch if self.to_scratch else array
        ) + self.dst

    def undone(self) -> "Copy":
        return Copy(self.pattern.undone(), self.dst, self.src, self.to_scratch, self.from_scratch)


class Cycles(NamedTuple):
    """Permutes the runs at the start of the array; see kernels/cycles.cuh. Strides and turns count runs."""

    run_bytes: int
    loops: Loops  # in the destination's order
    src_turn: int
    dst_turn: int
    group_shift: int
    row_runs: int = 1  # a gap follows every so many
    gap_bytes: int = 0

    @property
    def runs(self) -> int:
        return prod([loop.length for loop in self.loops])

    def undone(self) -> "Cycles":
        loops = sorted(Pattern(1, self.loops).undone().loops, key=lambda loop: loop.dst_stride)
        return self._replace(loops=tuple(loops), src_turn=self.dst_turn, dst_turn=self.src_turn)


class Exchange(NamedTuple):
    """Threads exchange pairs of boxes; see native/host/exchange.h."""

    first: int
    second: int  # if they are equal, the grid has each pair both ways round
    grid: Loops
    first_runs: Pattern  # from the array to a buffer
    second_runs: Pattern
    there: Pattern  # from buffer to buffer
    back: Pattern
    buffer_bytes: int
    threads: int


Step = Copy | Cycles | Exchange


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    scratch_bytes: int
