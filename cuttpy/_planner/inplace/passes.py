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
from math import isqrt, prod
from typing import NamedTuple

from ..._request.layout import packed_strides
from ..boxes import Box, ceil_div
from ..problem import Loop
from .cuts import cuts
from .remainders import Remainders
from .runs import least_for_runs, move_runs, run_cost, scratch_of
from .slides import Slide, slide_down, slide_up
from .steps import Dense, Loops, Pattern, Schedule
from .tuning import InplaceTuning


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


class Passes:
    def __init__(self, array: Dense, tuning: InplaceTuning, result_order: list[int], box: Box) -> None:
        self.array, self.tuning, self.result_order, self.box = array, tuning, result_order, box
        loops, self.box_bytes = array.loops, array.item_bytes * prod(box)
        self.src_run, self.dst_run = array.run_bytes(box, range(len(box))), array.run_bytes(box, result_order)
        self.gathers = self.src_run < self.box_bytes
        self.scatters = self.dst_run < self.box_bytes or not self.gathers
        self.remainders = Remainders(
            array, [loop.length - loop.length % n for loop, n in zip(loops, box, strict=True)]
        )
        self.closes = self.gathers and any(i != len(box) - 1 for i in self.remainders.uneven)
        self.opens = self.scatters and any(i != result_order[-1] for i in self.remainders.uneven)
        for_runs = least_for_runs(self.remainders.kept_bytes, min(self.src_run, self.dst_run), tuning)
        self.least_bytes = self.remainders.scratch_bytes + max(self.box_bytes, for_runs)

    def cost(self, memory: int, threads: int) -> float:
        tuning, chunk_bytes = self.tuning, self._chunk_bytes(memory)
        slide = 1 + tuning.chunk_cost(chunk_bytes) + chunk_bytes / self.array.nbytes
        return (
            slide * (1 + self.closes + self.opens)
            + self.gathers * run_cost(self.array, self.src_run, tuning)
            + self.scatters * run_cost(self.array, self.dst_run, tuning)
            + self.remainders.cost
        )

    def _chunk_bytes(self, memory: int) -> int:
        """The first chunk is moved twice, which should cost about as much as starting all the others."""
        tuning, nbytes = self.tuning, self.remainders.kept_bytes
        best = min(isqrt(tuning.copy_start_bytes * nbytes), tuning.ample_chunk_bytes)
        wanted = max(best, ceil_div(nbytes, tuning.most_chunks))
        return max(self.box_bytes, min(wanted, memory - self.remainders.scratch_bytes))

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

        room, gather, scatter = memory - self.remainders.scratch_bytes, [], []
        if self.gathers:
            turns = close.turn_bytes, 0 if self.scatters else slide.turn_bytes
            gather = [
                move_runs(self.src_run, digits.loops(src_runs, closed, gathered), turns, room, self.tuning)
            ]
        if self.scatters:
            turns = slide.turn_bytes, opening.turn_bytes
            loops = digits.loops(dst_runs, transposed, unopened)
            scatter = [move_runs(self.dst_run, loops, turns, room, self.tuning)]
        used = [each.turn_bytes for each in (close, slide, opening)]
        used += [scratch_of(each, self.tuning) for each in gather + scatter]
        return self.remainders.around(
            [*close.copies, *gather, *slide.copies, *scatter, *opening.copies], max(used)
        )


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int) -> Iterator[Passes]:
    result_order = array.result_order
    for box in boxes(array, least_run_bytes, memory):
        yield Passes(array, tuning, result_order, box)


def boxes(array: Dense, least_run_bytes: int, most_bytes: int) -> Iterator[Box]:
    """Those that join a run of each side, and have something to transpose."""
    result_order, most_bytes = array.result_order, min(most_bytes, array.nbytes // 2)
    source_runs, result_runs = (
        list(_runs(array, order, least_run_bytes, most_bytes))
        for order in (range(len(array.loops)), result_order)
    )
    for box in sorted({tuple(map(max, one, other)) for one in source_runs for other in result_runs}):
        if array.item_bytes * prod(box) <= most_bytes:
            held = [i for i in result_order if box[i] > 1]
            if held != sorted(held):
                yield box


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
