"""What both back ends know of a key with 4-bit values. Such a key is planned by rule, and is never tuned."""

from .._request.key import PlanKey
from .._request.packing import Loop, byte_axes, first_byte, nibble_loops, value_loops
from .executable import Executable

GATHERS = "the pattern or the strides take a byte's two values to unrelated places"


class NibbleExecutable(Executable):
    choice = None

    def __init__(self, key: PlanKey) -> None:
        assert key.packing
        super().__init__(False)
        self.key, self.packing = key, key.packing
        self.first_byte = first_byte(key.dsize, key.packing.swapped)

    @property
    def loops(self) -> list[Loop] | None:
        """None if only a gather can do it."""
        return nibble_loops(self.key.shape, self.key.perm, self.key.dsize, self.packing)

    @property
    def gather_maps(self) -> list[object]:
        """The three maps of a NibbleGather, in kernels/nibbles.cuh."""
        src, dst, swapped = self.packing
        sides = [byte_axes(items, self.key.dsize, swapped) for items in (src, dst)]
        return [value_loops(self.key.shape, self.key.perm), *sides]

    def describe_problem(self) -> str:
        loops = self.loops or value_loops(self.key.shape, self.key.perm)
        text = " ".join(f"{length}:{src}:{dst}" for length, src, dst in loops)
        return f"4-bit values; loops (length:source stride:result stride) {text}"
