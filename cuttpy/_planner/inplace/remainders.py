"""The ends of loops that a cut does not divide. They wait in the scratch while the rest is transposed."""

from collections.abc import Sequence
from math import prod

from .steps import Copy, Dense, Schedule, Step, through_scratch

_WORD_BYTES = 16
# In passes over them: they are moved twice, in short runs.
_COST = 8


class Remainders:
    def __init__(self, array: Dense, kept: Sequence[int]) -> None:
        self._array, self._kept = array, kept
        self.uneven = [i for i, loop in enumerate(array.loops) if kept[i] < loop.length]
        self.kept_bytes, nbytes = array.item_bytes * prod(kept), array.nbytes
        self.scratch_bytes = nbytes - self.kept_bytes + _WORD_BYTES * len(self.uneven)
        self.cost = _COST * self.scratch_bytes / nbytes

    def around(self, steps: Sequence[Step], used_bytes: int) -> Schedule:
        """They go after the scratch that the steps use."""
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
