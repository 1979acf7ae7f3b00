"""A strided copy, simplified. The passes are native/problem.cpp's."""

from dataclasses import dataclass
from enum import Enum
from math import prod
from typing import NamedTuple

from .._request.epilogue import Epilogue
from .._request.key import PlanKey
from .._request.native import native


class Side(Enum):
    SRC = "x"
    DST = "out"

    @property
    def other(self) -> "Side":
        return DST if self is SRC else SRC


SRC, DST = Side


class Loop(NamedTuple):
    length: int
    src_stride: int  # bytes
    dst_stride: int

    def stride(self, side: Side) -> int:
        return self.src_stride if side is SRC else self.dst_stride


@dataclass(frozen=True)
class Problem:
    """Copy an element for every index of `loops`. The starts are bytes from each array's first item."""

    loops: tuple[Loop, ...]
    src_size: int
    dst_size: int
    epilogue: Epilogue | None = None
    src_start: int = 0
    dst_start: int = 0

    def size(self, side: Side) -> int:
        return self.src_size if side is SRC else self.dst_size

    def start(self, side: Side) -> int:
        return self.src_start if side is SRC else self.dst_start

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


def simplified(key: PlanKey, alignment: int = native.WORD_BYTES, passes: int = native.PASSES) -> Problem:
    """The loops come out in the destination's order. `alignment` divides both arrays' addresses."""
    found = native.Problem(key, alignment, passes)
    loops = tuple([Loop(*loop) for loop in found.loops])
    return Problem(loops, found.src_size, found.dst_size, key.epilogue, found.src_start, found.dst_start)
