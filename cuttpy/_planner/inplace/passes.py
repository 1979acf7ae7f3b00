"""Any permutation, in up to three passes. A box holds the fastest digits of the source and of the result.

    gather    move the source's runs, so that each box is contiguous
    slide     transpose each box
    scatter   move the result's runs to their places

A box that is contiguous in the source needs no gather, and one that is in the result no scatter. A box may
cut two loops, one for each side. Where the cut does not divide its loop, the remainder waits in the scratch.
The gaps that it leaves are closed first, and opened last: by the slide if that comes first or last, and
otherwise by a pass each.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import isqrt, prod
from typing import NamedTuple

from ..._request.layout import packed_strides
from ..boxes import Box, ceil_div
from ..problem import Loop
from .cuts import cuts
from .slides import Slide, slide_down, slide_up
from .steps import Copy, Cycles, Dense, Loops, Pattern, Schedule, fused, through_scratch
from .tuning import InplaceTuning

_MOST_RUNS, _WORD_BYTES = 2**31 - 1, 16


class _Digit(NamedTuple):
    """A loop is two digits: the index inside the box, and the box's own."""

    loop: int
    outer: bool


_Strides = dict[_Digit, int]


class _Digits:
    """The array without its remainders. Digits of length 1 are left out."""

    def __init__(self, array: Dense, box: Box) -> None:
        self.item_bytes = array.item_bytes
        self.lengths: dict[_Digit, int] = {}
        self.src_strides: _Strides = {}
        self.dst_strides: _Strides = {}
        for i, (length, src, dst) in enumerate(array.loops):
            for digit, count, unit in (
                (_Digit(i, False), box[i], 1),
                (_Digit(i, True), length // box[i], box[i]),
            ):
                if count > 1:
                    self.lengths[digit] = count
                    self.src_strides[digit], self.dst_strides[digit] = unit * src, unit * dst

    def order(self, loops: Iterable[int]) -> list[_Digit]:
        return [
            digit for i in loops for digit in (_Digit(i, False), _Digit(i, True)) if digit in self.lengths
        ]

    def packed(self, order: list[_Digit]) -> _Strides:
        strides = packed_strides([self.lengths[digit] for digit in order], self.item_bytes)
        return dict(zip(order, strides, strict=True))

    def loops(self, digits: list[_Digit], src: _Strides, dst: _Strides) -> Loops:
        return tuple([Loop(self.lengths[digit], src[digit], dst[digit]) for digit in digits])


def _run_cost(run_bytes: int, tuning: InplaceTuning) -> float:
    narrow = tuning.word_bytes / min(tuning.word_bytes, run_bytes & -run_bytes)
    return 1 + tuning.run_jump_bytes / run_bytes + (narrow - 1) / 16


def _least_for_runs(nbytes: int, run_bytes: int, tuning: InplaceTuning) -> int:
    """The notes, and enough marks to keep a chain short."""
    return nbytes // run_bytes * tuning.note_bytes + ceil_div(nbytes, tuning.most_chunks)


def _scratch(step: Cycles, tuning: InplaceTuning) -> int:
    count = prod([loop.length for loop in step.loops])
    return (count >> step.group_shift) * step.run_bytes + count * tuning.note_bytes


def _cycles(run_bytes: int, loops: Loops, turns: tuple[int, int], room: int, tuning: InplaceTuning) -> Cycles:
    """The arguments are in bytes. It saves as many runs as there is room for, up to the usual share."""
    in_runs = [Loop(n, src // run_bytes, dst // run_bytes) for n, src, dst in loops]
    ordered = fused(sorted(in_runs, key=lambda loop: loop.dst_stride))
    src_turn, dst_turn = (turn // run_bytes % Pattern(1, loops).nbytes for turn in turns)
    step = Cycles(run_bytes, ordered, src_turn, dst_turn, tuning.group_shift)
    while _scratch(step, tuning) > room:
        step = step._replace(group_shift=step.group_shift + 1)
    return step


@dataclass
class Runs:
    """The items themselves are moved, in one pass."""

    array: Dense
    tuning: InplaceTuning

    @property
    def least_bytes(self) -> int:
        return _least_for_runs(self.array.nbytes, self.array.item_bytes, self.tuning)

    def cost(self, memory: int, threads: int) -> float:
        return _run_cost(self.array.item_bytes, self.tuning)

    def schedule(self, memory: int, threads: int) -> Schedule:
        step = _cycles(self.array.item_bytes, self.array.loops, (0, 0), memory, self.tuning)
        return Schedule((step,), _scratch(step, self.tuning))


class Passes:
    def __init__(self, array: Dense, tuning: InplaceTuning, result_order: list[int], box: Box) -> None:
        self.array, self.tuning, self.result_order, self.box = array, tuning, result_order, box
        loops, self.box_bytes = array.loops, array.item_bytes * prod(box)
        self.src_run, self.dst_run = array.run_bytes(box, range(len(box))), array.run_bytes(box, result_order)
        self.gathers = self.src_run < self.box_bytes
        self.scatters = self.dst_run < self.box_bytes or not self.gathers
        self.uneven = [i for i, n in enumerate(box) if loops[i].length % n]
        self.closes = self.gathers and any(i != len(box) - 1 for i in self.uneven)
        self.opens = self.scatters and any(i != result_order[-1] for i in self.uneven)
        self.kept_bytes = nbytes = array.nbytes
        for i in self.uneven:
            self.kept_bytes -= self.kept_bytes // loops[i].length * (loops[i].length % box[i])
        self.remainder_bytes = nbytes - self.kept_bytes + 2 * _WORD_BYTES * bool(self.uneven)
        for_runs = _least_for_runs(self.kept_bytes, min(self.src_run, self.dst_run), tuning)
        self.least_bytes = self.remainder_bytes + max(self.box_bytes, for_runs)

    def cost(self, memory: int, threads: int) -> float:
        tuning, chunk_bytes = self.tuning, self._chunk_bytes(memory)
        slide = 1 + tuning.chunk_cost(chunk_bytes)
        return (
            slide * (1 + self.closes + self.opens)
            + self.gathers * _run_cost(self.src_run, tuning)
            + self.scatters * _run_cost(self.dst_run, tuning)
            + (8 * self.remainder_bytes + chunk_bytes) / self.array.nbytes
        )

    def _chunk_bytes(self, memory: int) -> int:
        """The first chunk is moved twice, which should cost about as much as starting all the others."""
        tuning, nbytes = self.tuning, self.kept_bytes
        best = min(isqrt(tuning.copy_start_bytes * nbytes), tuning.ample_chunk_bytes)
        wanted = max(best, ceil_div(nbytes, tuning.most_chunks))
        return max(self.box_bytes, min(wanted, memory - self.remainder_bytes))

    def schedule(self, memory: int, threads: int) -> Schedule:
        digits, chunk_bytes = _Digits(self.array, self.box), self._chunk_bytes(memory)
        source, result = digits.order(range(len(self.box))), digits.order(self.result_order)
        outer = [digit for digit in (source if self.scatters else result) if digit.outer]
        inner_source, inner_result = (
            [digit for digit in order if not digit.outer] for order in (source, result)
        )

        # The layouts that the array goes through. All but the first and the last have no gaps.
        closed, unopened = digits.packed(source), digits.packed(result)
        gathered = digits.packed(inner_source + outer) if self.gathers else digits.src_strides
        transposed = digits.packed(inner_result + outer) if self.scatters else digits.dst_strides
        src_runs = [digit for digit in source if closed[digit] >= self.src_run]
        dst_runs = [digit for digit in result if unopened[digit] >= self.dst_run]

        close = opening = Slide([], 0)
        if self.closes:
            gaps = digits.loops(src_runs, digits.src_strides, closed)
            close = slide_down(Pattern(self.src_run, ()), gaps, chunk_bytes)
        if self.opens:
            gaps = digits.loops(dst_runs, unopened, digits.dst_strides)
            opening = slide_up(Pattern(self.dst_run, ()), gaps, chunk_bytes)
        box = Pattern(self.array.item_bytes, digits.loops(inner_source, gathered, transposed))
        slide = (slide_down if self.scatters else slide_up)(
            box, digits.loops(outer, gathered, transposed), chunk_bytes
        )

        room, gather, scatter = memory - self.remainder_bytes, [], []
        if self.gathers:
            turns = close.turn_bytes, 0 if self.scatters else slide.turn_bytes
            gather = [
                _cycles(self.src_run, digits.loops(src_runs, closed, gathered), turns, room, self.tuning)
            ]
        if self.scatters:
            turns = slide.turn_bytes, opening.turn_bytes
            loops = digits.loops(dst_runs, transposed, unopened)
            scatter = [_cycles(self.dst_run, loops, turns, room, self.tuning)]
        used = [each.turn_bytes for each in (close, slide, opening)]
        saves, restores, end = self._remainders(
            max(used + [_scratch(each, self.tuning) for each in gather + scatter])
        )
        return Schedule(
            (*saves, *close.copies, *gather, *slide.copies, *scatter, *opening.copies, *restores), end
        )

    def _remainders(self, place: int) -> tuple[list[Copy], list[Copy], int]:
        """The copies that save and restore them, from this place in the scratch on, and where they end."""
        saves, restores, lengths = [], [], [loop.length for loop in self.array.loops]
        for i in self.uneven:
            length, src_stride, dst_stride = self.array.loops[i]
            lengths[i] = length % self.box[i]
            save, restore = through_scratch(self.array.box(lengths))
            lengths[i] = length - lengths[i]
            place += -place % _WORD_BYTES
            saves.append(Copy(save, lengths[i] * src_stride, place, to_scratch=True))
            restores.append(Copy(restore, place, lengths[i] * dst_stride, from_scratch=True))
            place += save.nbytes
        return saves, restores, place


def methods(
    array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int
) -> Iterator[Runs | Passes]:
    result_order, most_box_bytes = array.result_order, min(memory, array.nbytes // 2)
    least_run_bytes = max(least_run_bytes, ceil_div(array.nbytes, _MOST_RUNS))
    if array.item_bytes >= least_run_bytes:
        yield Runs(array, tuning)
    source_runs, result_runs = (
        list(_runs(array, order, least_run_bytes, most_box_bytes))
        for order in (range(len(array.loops)), result_order)
    )
    for box in sorted({tuple(map(max, one, other)) for one in source_runs for other in result_runs}):
        if array.item_bytes * prod(box) <= most_box_bytes:
            held = [i for i in result_order if box[i] > 1]
            if held != sorted(held):
                yield Passes(array, tuning, result_order, box)


def _runs(array: Dense, order: Iterable[int], least_bytes: int, most_bytes: int) -> Iterator[Box]:
    """The boxes that are one run on the side that has this order."""
    box, size = [1] * len(array.loops), array.item_bytes
    for i in order:
        for extent in (*cuts(array.loops[i].length), array.loops[i].length):
            box[i] = extent
            if size * box[i] > most_bytes:
                return
            if size * box[i] >= least_bytes:
                yield tuple(box)
        size *= box[i]
