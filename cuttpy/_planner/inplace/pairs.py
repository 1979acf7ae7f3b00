"""One pass, for boxes that end up where they are, or where their partner is.

That holds for a batch of arrays that each fit in the scratch, and for a permutation that keeps the shape and
is its own inverse: a square matrix, or swapped qubits. The last box along a loop may be short, so prime
extents cost nothing here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import log2, prod

from ..boxes import Box, ceil_div
from ..problem import Loop
from .steps import Dense, Exchange, Schedule, Step, through_scratch
from .tuning import InplaceTuning

_LINE_BYTES, _WHOLE_TILES = 64, 16


@dataclass
class Pairs:
    array: Dense
    tuning: InplaceTuning
    box: Box
    mates: list[int]  # for each loop that the box does not hold whole, the one whose place it takes

    def __post_init__(self) -> None:
        self.least_bytes = self.array.item_bytes * prod(self.box)
        self.run_bytes = self.array.run_bytes(self.box, range(len(self.box)))

    def cost(self, memory: int) -> float:
        """A box that is not of the best size costs a little more for each doubling, which settles ties."""
        tuning, box_bytes = self.tuning, self.least_bytes
        copies = 2 if box_bytes > tuning.cached_bytes else 1.5
        jumps = tuning.run_jump_bytes / self.run_bytes
        starts = 0 if tuning.threads_take_pairs else tuning.copy_start_bytes / box_bytes
        return copies * (1 + jumps / 4 + starts) + abs(log2(box_bytes / tuning.pair_box_bytes)) / 8

    def schedule(self, memory: int, threads: int) -> Schedule:
        room = ceil_div(self.least_bytes, _LINE_BYTES) * _LINE_BYTES
        boxes = prod([ceil_div(loop.length, n) for loop, n in zip(self.array.loops, self.box, strict=True)])
        if self.tuning.threads_take_pairs and threads * room <= memory and boxes >= 8 * threads:
            return Schedule(tuple(self._exchanges(room, threads)), threads * room)
        steps: list[Step] = [copy for exchange in self._exchanges(room, 1) for copy in exchange.copies()]
        return Schedule(tuple(steps), self.least_bytes)

    def _exchanges(self, room: int, threads: int) -> Iterator[Exchange]:
        """One for each pair of shapes that boxes have."""
        loops = self.array.loops
        # Along each loop: where boxes of one extent start, that extent, and how many there are.
        stretches = [
            [(0, n, length // n), *[(length - length % n, length % n, 1)] * bool(length % n)]
            for (length, _, _), n in zip(loops, self.box, strict=True)
        ]
        for stretch in product(*stretches):
            starts, extents, counts = zip(*stretch, strict=True)
            first = sum([start * loop.src_stride for start, loop in zip(starts, loops, strict=True)])
            second = sum([start * loop.dst_stride for start, loop in zip(starts, loops, strict=True)])
            if first > second:
                continue
            grid = [
                Loop(count, n * loop.src_stride, n * loop.dst_stride)
                for count, n, loop in zip(counts, extents, loops, strict=True)
                if count > 1
            ]
            save, restore = through_scratch(self.array.box(extents))
            cross = self.array.box([extents[mate] for mate in self.mates])
            yield Exchange(save, cross, restore, tuple(grid), first == second, first, second, room, threads)


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int) -> Iterator[Pairs]:
    for box, mates in _boxes(array):
        method = Pairs(array, tuning, box, mates)
        few_enough = method.least_bytes >= array.nbytes // tuning.most_chunks
        if few_enough and method.run_bytes >= min(least_run_bytes, array.nbytes):
            yield method


def _boxes(array: Dense) -> Iterator[tuple[Box, list[int]]]:
    lengths, mates = [loop.length for loop in array.loops], array.result_order
    box, rank = [1] * len(lengths), len(lengths)
    if any(mates[mate] != i or lengths[mate] != lengths[i] for i, mate in enumerate(mates)):
        whole = rank - 1 if mates[-1] == rank - 1 else rank
        box[:whole], mates = lengths[:whole], list(range(rank))
        yield tuple(box), mates
    for i in range(rank):
        for extent in _extents(lengths[i]) if box[i] == 1 else ():
            box[i] = box[mates[i]] = extent
            yield tuple(box), mates


def _extents(length: int) -> list[int]:
    """From 2 to all of it, two to each doubling, and each with a last box that is nearly full."""
    wanted = [n << shift for shift in range(length.bit_length()) for n in (2, 3)]
    even = [ceil_div(length, ceil_div(length, n)) for n in wanted]
    return sorted({min(length, n + -n % _WHOLE_TILES if n > 2 * _WHOLE_TILES else n) for n in even})
