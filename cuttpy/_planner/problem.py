"""A strided copy, and the passes that simplify it. No pass changes which byte goes where."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple

from .epilogue import Epilogue
from .key import PlanKey, packed_strides

WIDEST_ELEMENT_BYTES = 16


class Loop(NamedTuple):
    length: int
    src_stride: int  # bytes
    dst_stride: int


@dataclass(frozen=True)
class Problem:
    """Copy an element for every index of `loops`. The starts are bytes from each array's first item."""

    loops: tuple[Loop, ...]
    src_size: int
    dst_size: int
    epilogue: Epilogue | None = None
    src_start: int = 0
    dst_start: int = 0

    @property
    def elements(self) -> int:
        return prod(loop.length for loop in self.loops)

    @property
    def kept_run(self) -> int:
        """How many elements stay together on both sides."""
        if self.loops and self.loops[0][1:] == (self.src_size, self.dst_size):
            return self.loops[0].length
        return 1

    @property
    def is_copy(self) -> bool:
        return not self.epilogue and self.kept_run == self.elements

    def __str__(self) -> str:
        loops = " ".join(f"{n}:{src}:{dst}" for n, src, dst in self.loops) or "none"
        return f"{self.src_size}-byte elements; loops (length:source stride:result stride) {loops}"


def from_key(key: PlanKey) -> Problem:
    """Unless an epilogue needs whole items, an item is one more loop, over its bytes."""
    src = key.src_strides or packed_strides(key.shape, key.dsize)
    dst = key.dst_strides or packed_strides([key.shape[i] for i in key.perm], key.dst_size)
    loops = tuple(Loop(key.shape[i], src[i], stride) for i, stride in zip(key.perm, dst, strict=True))
    if key.epilogue:
        return Problem(loops, key.dsize, key.dst_size, key.epilogue)
    return Problem((Loop(key.dsize, 1, 1), *loops), 1, 1)


def drop_unit_loops(problem: Problem) -> Problem:
    return replace(problem, loops=tuple(loop for loop in problem.loops if loop.length != 1))


def _reverse(problem: Problem, i: int) -> Problem:
    length, src, dst = problem.loops[i]
    return replace(
        problem,
        loops=(*problem.loops[:i], Loop(length, -src, -dst), *problem.loops[i + 1 :]),
        src_start=problem.src_start + (length - 1) * src,
        dst_start=problem.dst_start + (length - 1) * dst,
    )


def flip(problem: Problem) -> Problem:
    """Walk the destination forwards."""
    for i, loop in enumerate(problem.loops):
        if loop.dst_stride < 0:
            problem = _reverse(problem, i)
    return problem


def sort(problem: Problem) -> Problem:
    return replace(problem, loops=tuple(sorted(problem.loops, key=lambda loop: abs(loop.dst_stride))))


def fuse(problem: Problem) -> Problem:
    """Join neighbours that are contiguous on both sides."""
    fused = list(problem.loops[:1])
    for loop in problem.loops[1:]:
        length, src, dst = fused[-1]
        if loop[1:] == (length * src, length * dst):
            fused[-1] = Loop(length * loop.length, src, dst)
        else:
            fused.append(loop)
    return replace(problem, loops=tuple(fused))


def widen(problem: Problem, alignment: int = WIDEST_ELEMENT_BYTES) -> Problem:
    """Move the widest element that divides the kept run, every stride and both addresses."""
    if problem.epilogue or problem.kept_run == 1:
        return problem
    run_bytes, rest = problem.kept_run * problem.src_size, problem.loops[1:]
    strides = [stride for loop in rest for stride in loop[1:]]
    size = gcd(WIDEST_ELEMENT_BYTES, alignment, run_bytes, problem.src_start, problem.dst_start, *strides)
    run = [Loop(run_bytes // size, size, size)] if run_bytes > size else []
    return replace(problem, loops=(*run, *rest), src_size=size, dst_size=size)


def face_source(problem: Problem) -> Problem:
    """Walk a reversed source run forwards, unless it is the destination's run too."""
    unit = problem.kept_run * problem.src_size
    first = 2 if problem.kept_run > 1 else 1
    for i in range(first, len(problem.loops)):
        if problem.loops[i].src_stride == -unit:
            return _reverse(problem, i)
    return problem


def simplify(problem: Problem, alignment: int = WIDEST_ELEMENT_BYTES) -> Problem:
    """The loops come out in the destination's order. `alignment` divides both arrays' addresses."""
    return face_source(widen(fuse(sort(flip(drop_unit_loops(problem)))), alignment))
