"""Transposes in one pass, where each box either stays in its place or trades places with one partner.

That holds for a batch of arrays that each fit in the scratch, and for a permutation that keeps the shape and
is its own inverse: a square matrix, or swapped qubits. The last box along a loop may be short, so prime
extents cost nothing here.
"""

from collections.abc import Iterator
from itertools import product
from math import log2, prod
from typing import NamedTuple

from ..boxes import Box, ceil_div
from ..problem import Loop
from .steps import Copy, Dense, Exchange, Loops, Pattern, Schedule, Step, offsets, through_scratch
from .tuning import InplaceTuning

# An extent that is a multiple of this has no partial tile.
_WHOLE_TILES = 16
_LINE_BYTES = 64


class Group(NamedTuple):
    """All the pairs whose boxes have these two shapes. The fields mean what those of Exchange do."""

    first: int
    second: int
    grid: Loops
    first_box: Pattern
    second_box: Pattern


class Pairing(NamedTuple):
    array: Dense
    box: Box
    partners: list[int]  # for each loop that the box cuts, the loop whose place it takes

    @property
    def box_bytes(self) -> int:
        return self.array.item_bytes * prod(self.box)

    @property
    def run_bytes(self) -> int:
        return self.array.run_bytes(self.box, range(len(self.box)))

    def groups(self, sweep_bytes: int = 0) -> Iterator[Group]:
        """Each grid visits neighbouring boxes together, until their runs add up to about `sweep_bytes`."""
        loops = self.array.loops
        choices = [_stretches(loop, n, sweep_bytes) for loop, n in zip(loops, self.box, strict=True)]
        for stretches in product(*choices):
            first, second = (sum([each.start[side] for each in stretches]) for side in (0, 1))
            if first <= second:
                grid = sorted(
                    [loop for each in stretches for loop in each.grid], key=lambda loop: min(loop[1:])
                )
                extents = [each.extent for each in stretches]
                boxes = (
                    self.array.box(extents),
                    self.array.box([extents[partner] for partner in self.partners]),
                )
                yield Group(first, second, tuple(grid), *boxes)


class _Stretch(NamedTuple):
    """Boxes of one extent along a loop."""

    start: tuple[int, int]  # on both sides
    extent: int
    grid: list[Loop]


def _stretches(loop: Loop, extent: int, sweep_bytes: int) -> list[_Stretch]:
    """Splits a loop into whole sweeps, the whole boxes that are left, and a short last box."""
    length, src, dst = loop
    boxes, tail = divmod(length, extent)
    sweep, stretches, start = max(1, sweep_bytes // (extent * min(src, dst))), [], 0
    for n, inner, outer in (extent, sweep, boxes // sweep), (extent, boxes % sweep, 1), (tail, 1, 1):
        if n * inner * outer:
            grid = Loop(inner, n * src, n * dst), Loop(outer, inner * n * src, inner * n * dst)
            stretches.append(
                _Stretch((start * src, start * dst), n, [each for each in grid if each.length > 1])
            )
            start += n * inner * outer
    return stretches


class Buffer(NamedTuple):
    """How a box lies in a thread's buffer, where each of its runs is a row."""

    runs: Pattern  # from the array to the buffer
    strides: dict[int, int]  # in the buffer, for each in the array
    nbytes: int


def buffer_for(box: Pattern) -> Buffer:
    """Lays out the buffer for the box's source side."""
    strides, size, run_bytes = {}, box.item_bytes, box.item_bytes
    rows: list[Loop] = []
    for length, stride, _ in sorted(box.loops, key=lambda loop: loop.src_stride):
        if stride == run_bytes:
            run_bytes *= length
        else:
            if not rows and size > _LINE_BYTES:
                # Rows that are an odd number of lines apart spread over all of the cache's sets.
                size = (ceil_div(size, _LINE_BYTES) | 1) * _LINE_BYTES
            rows.append(Loop(length, stride, size))
        strides[stride] = size
        size *= length
    return Buffer(Pattern(run_bytes, tuple(rows)), strides, size + -size % _LINE_BYTES)


def between_buffers(box: Pattern) -> Pattern:
    src, dst = buffer_for(box).strides, buffer_for(box.inverse()).strides
    return Pattern(box.item_bytes, tuple([Loop(n, src[one], dst[other]) for n, one, other in box.loops]))


def _square(box: Pattern) -> tuple[int, int, int] | None:
    if len(box.loops) != 2 or box.item_bytes not in (1, 2, 4, 8, 16):
        return None
    item, ((side, _, stride), _) = box
    is_square = box.loops == ((side, item, stride), (side, stride, item))
    return (item, side, stride) if is_square and side * item % _LINE_BYTES == 0 else None


class Copied:
    """Exchanges one pair at a time by three copies, each of which uses all threads or the whole GPU."""

    def __init__(self, pairing: Pairing, tuning: InplaceTuning) -> None:
        self.pairing, self.tuning, self.least_bytes = pairing, tuning, pairing.box_bytes

    def cost(self, memory: int, threads: int) -> float:
        pairing, tuning = self.pairing, self.tuning
        stays = all(
            partner == i or pairing.box[i] == pairing.array.loops[i].length
            for i, partner in enumerate(pairing.partners)
        )
        jumps = tuning.run_jump_bytes / pairing.run_bytes
        # The copy out of the scratch is cheaper than the others, because some of it is still in the cache.
        return (1.8 if stays else 1.5) * (1 + jumps + tuning.chunk_cost(pairing.box_bytes))

    def schedule(self, memory: int, threads: int) -> Schedule:
        steps: list[Step] = []
        for group in self.pairing.groups():
            save, restore = through_scratch(group.first_box)
            for first, second in offsets(group.grid):
                first, second = first + group.first, second + group.second
                if first <= second or group.first != group.second:
                    steps.append(Copy(save, first, 0, to_scratch=True))
                    steps += [Copy(group.second_box, second, first)] * (first != second)
                    steps.append(Copy(restore, 0, second, from_scratch=True))
        return Schedule(tuple(steps), self.least_bytes)


class Buffered:
    """Each thread takes whole pairs, through two buffers of its own."""

    def __init__(self, pairing: Pairing, tuning: InplaceTuning) -> None:
        self.pairing, self.tuning = pairing, tuning
        self.least_bytes = 2 * buffer_for(pairing.array.box(pairing.box)).nbytes

    def cost(self, memory: int, threads: int) -> float:
        pairing, tuning = self.pairing, self.tuning
        off_the_best = abs(log2(pairing.box_bytes / tuning.best_buffer_bytes))
        all_threads = 1 + tuning.run_jump_bytes / pairing.run_bytes / 4 + off_the_best / 12
        if _square(pairing.array.box(pairing.box)):
            all_threads *= tuning.square_cost
        return all_threads * threads / self._threads_that_fit(memory, threads)

    def _threads_that_fit(self, memory: int, threads: int) -> int:
        return max(
            1, min(threads, memory // self.least_bytes, self.pairing.array.nbytes // self.least_bytes // 2)
        )

    def schedule(self, memory: int, threads: int) -> Schedule:
        threads, steps = self._threads_that_fit(memory, threads), []
        for first, second, grid, one, other in self.pairing.groups(self.tuning.sweep_bytes):
            runs = buffer_for(one).runs, buffer_for(other).runs
            moves = between_buffers(one), between_buffers(other)
            steps.append(
                Exchange(first, second, grid, *runs, *moves, _square(one), self.least_bytes // 2, threads)
            )
        return Schedule(tuple(steps), threads * self.least_bytes)


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int) -> Iterator[Copied | Buffered]:
    least_chunk_bytes = array.nbytes // tuning.most_chunks
    least_buffer_bytes = min(least_chunk_bytes, tuning.best_buffer_bytes // 16)
    multiple = max(_WHOLE_TILES, tuning.line_bytes >> (array.item_bytes - 1).bit_length())
    for pairing in _pairings(array, multiple):
        if pairing.run_bytes >= min(least_run_bytes, array.nbytes):
            if pairing.box_bytes >= least_chunk_bytes:
                yield Copied(pairing, tuning)
            if least_buffer_bytes <= pairing.box_bytes <= tuning.most_buffer_bytes:
                yield Buffered(pairing, tuning)


def _pairings(array: Dense, multiple: int) -> Iterator[Pairing]:
    lengths, partners = [loop.length for loop in array.loops], array.result_order
    box, rank = [1] * len(lengths), len(lengths)
    if any(partners[partner] != i or lengths[partner] != lengths[i] for i, partner in enumerate(partners)):
        whole = rank - 1 if partners[-1] == rank - 1 else rank
        box[:whole], partners = lengths[:whole], list(range(rank))
        yield Pairing(array, tuple(box), partners)
    for i in range(rank):
        for extent in _extents(lengths[i], multiple) if box[i] == 1 else ():
            box[i] = box[partners[i]] = extent
            yield Pairing(array, tuple(box), partners)


def _extents(length: int, multiple: int) -> list[int]:
    """Two extents for each doubling from 2 to `length`, each of which leaves the last box nearly full."""
    wanted = [n << power for power in range(length.bit_length()) for n in (2, 3)]
    even = [ceil_div(length, ceil_div(length, n)) for n in wanted]
    return sorted({min(length, n + -n % multiple if n > 2 * multiple else n) for n in even})
