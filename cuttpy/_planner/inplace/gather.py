"""Transposes any permutation in up to three passes, by a box that holds the fastest loops of both sides.

    gather    move the source's runs, so that each box is contiguous
    slide     transpose each box
    scatter   move the result's runs to their places

A box that is contiguous in the source needs no gather, and one that is contiguous in the result no scatter. A
box may cut two loops, one for each side. Where the cut does not divide its loop, the remainder waits in the
scratch. The gaps that it leaves are closed first and opened last: by the slide if that comes first or last,
and otherwise by a pass each.

A slide is a strided copy of the array onto itself, whose outer loops have the same order on both sides. No
copy may overlap itself, and going by way of the scratch would move every byte twice. So only the first chunk
goes there. Each other chunk lands where the one before it was, and the first comes back last:

    [ 0 | 1 | 2 | 3 ]   ->   [ 1' | 2' | 3' | 0' ]

That leaves the array shifted cyclically by one chunk, which the gather or the scatter undoes at no cost.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import isqrt, prod
from typing import NamedTuple

from ..._request.layout import packed_strides
from ..boxes import Box, ceil_div
from ..problem import Loop
from .pairs import Buffered, Pairing
from .runs import least_for_runs, move_runs, run_cost, scratch_of
from .steps import Copy, Dense, Loops, Pattern, Remainders, Schedule, Step, fused, offsets
from .tuning import InplaceTuning

# Chunks and boxes whose extents are a multiple of this are all aligned alike, and so share one launch.
_ROUND = 16
# These bound the searches for a divisor of a loop, and for a number that nearly divides it.
_MOST_FACTOR, _MOST_TRIALS = 1 << 12, 32


class _Digit(NamedTuple):
    """A loop is two digits: the index inside the box, and the box's own."""

    loop: int
    outer: bool


_Strides = dict[_Digit, int]


class _Digits:
    """The digits of the array without its remainders. Digits of length 1 are left out."""

    def __init__(self, array: Dense, box: Box) -> None:
        self.item_bytes = array.item_bytes
        self.lengths: dict[_Digit, int] = {}
        self.src_strides: _Strides = {}
        self.dst_strides: _Strides = {}
        for i, (length, src, dst) in enumerate(array.loops):
            for outer, count, unit in (False, box[i], 1), (True, length // box[i], box[i]):
                if count > 1:
                    digit = _Digit(i, outer)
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


class GatherScatter:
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
        inner_source = [digit for digit in source if not digit.outer]
        inner_result = [digit for digit in result if not digit.outer]

        # These are the layouts between the passes. Only the source and the result have gaps.
        closed, unopened = digits.packed(source), digits.packed(result)
        gathered = digits.packed(inner_source + outer) if self.gathers else digits.src_strides
        transposed = digits.packed(inner_result + outer) if self.scatters else digits.dst_strides
        src_runs = [digit for digit in source if closed[digit] >= self.src_run]
        dst_runs = [digit for digit in result if unopened[digit] >= self.dst_run]

        close = opening = Slide([], 0)
        if self.closes:
            gaps = digits.loops(src_runs, digits.src_strides, closed)
            close = _slide_down(Pattern(self.src_run, ()), gaps, chunk_bytes)
        if self.opens:
            gaps = digits.loops(dst_runs, unopened, digits.dst_strides)
            opening = _slide_up(Pattern(self.dst_run, ()), gaps, chunk_bytes)
        box = Pattern(self.array.item_bytes, digits.loops(inner_source, gathered, transposed))
        box_starts = digits.loops(outer, gathered, transposed)
        slide = (_slide_down if self.scatters else _slide_up)(box, box_starts, chunk_bytes)

        room, gather, scatter = memory - self.remainders.scratch_bytes, [], []
        if self.gathers:
            shifts = close.shift_bytes, 0 if self.scatters else slide.shift_bytes
            loops = digits.loops(src_runs, closed, gathered)
            gather = [move_runs(self.src_run, loops, shifts, room, self.tuning)]
        if self.scatters:
            shifts = slide.shift_bytes, opening.shift_bytes
            loops = digits.loops(dst_runs, transposed, unopened)
            scatter = [move_runs(self.dst_run, loops, shifts, room, self.tuning)]
        used = [each.shift_bytes for each in (close, slide, opening)]
        used += [scratch_of(each, self.tuning) for each in gather + scatter]
        steps: list[Step] = [*close.copies, *gather, *slide.copies, *scatter, *opening.copies]
        return self.remainders.around(steps, max(used))


def gathering_methods(
    array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int
) -> Iterator[GatherScatter]:
    result_order = array.result_order
    for box in _boxes(array, least_run_bytes, memory):
        yield GatherScatter(array, tuning, result_order, box)


def _boxes(array: Dense, least_run_bytes: int, most_bytes: int) -> Iterator[Box]:
    """The boxes that join a run of the source with a run of the result, and have something to transpose."""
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
    """The boxes that are a single run on the side whose loops have this order."""
    box, size = [1] * len(array.loops), array.item_bytes
    for i in order:
        for extent in (*cuts(array.loops[i].length), array.loops[i].length):
            box[i] = extent
            if size * box[i] > most_bytes:
                return
            if size * box[i] >= least_bytes:
                yield tuple(box)
        size *= box[i]


class OverwriteScatter:
    """Saves the gather where extents divide one another, as those of qubits do.

    Each box is written back over its own runs: its digits, in the result's order, are laid along those runs.
    The result's runs are then whole, and the second pass scatters them.
    """

    def __init__(self, array: Dense, tuning: InplaceTuning, box: Box) -> None:
        self.array, self.tuning, self.box = array, tuning, box
        self.run_bytes = min(array.run_bytes(box, order) for order in (range(len(box)), array.result_order))
        # The first pass's cost and buffers depend only on the box's runs, so no partners are needed yet.
        self.exchange = Buffered(Pairing(array, box, []), tuning)
        self.least_bytes = max(
            self.exchange.least_bytes, least_for_runs(array.nbytes, self.run_bytes, tuning)
        )

    def cost(self, memory: int, threads: int) -> float:
        return self.exchange.cost(memory, threads) + run_cost(self.array, self.run_bytes, self.tuning)

    def schedule(self, memory: int, threads: int) -> Schedule:
        inner = _laid_over_itself(self.array, self.box)
        outer = [
            (Loop(length // n, n * src, n * src), n * dst)
            for n, (length, src, dst) in zip(self.box, self.array.loops, strict=True)
            if n < length
        ]
        digits = sorted(inner + outer, key=lambda digit: digit[0].src_stride)
        first = Dense(self.array.item_bytes, tuple([loop for loop, _ in digits]))
        box = tuple([digit[0].length if digit in inner else 1 for digit in digits])
        exchange = Buffered(Pairing(first, box, list(range(len(box)))), self.tuning)
        steps, used = exchange.schedule(memory, threads)
        loops = [Loop(loop.length, loop.dst_stride, dst) for loop, dst in digits if dst >= self.run_bytes]
        scatter = move_runs(self.run_bytes, tuple(loops), (0, 0), memory, self.tuning)
        return Schedule((*steps, scatter), max(used, scratch_of(scatter, self.tuning)))


def _laid_over_itself(array: Dense, box: Box) -> list[tuple[Loop, int]]:
    """The loops of the first pass, each with its stride in the result. The list is empty if the box's loops
    cannot be split where its runs end."""
    loops = array.box(box).loops
    places = [[length, src] for length, src, _ in reversed(fused([Loop(n, src, src) for n, src, _ in loops]))]
    digits = []
    for length, src, dst in sorted(loops, key=lambda loop: loop.dst_stride):
        while length > 1:
            room, stride = places.pop()
            n = min(length, room)
            if max(length, room) % n:
                return []
            digits.append((Loop(n, src, stride), dst))
            length, src, dst = length // n, src * n, dst * n
            if n < room:
                places.append([room // n, stride * n])
    return digits


def overwriting_methods(
    array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int
) -> Iterator[OverwriteScatter]:
    for box in _boxes(array, least_run_bytes, min(memory // 2, tuning.most_buffer_bytes)):
        even = not any(loop.length % n for loop, n in zip(array.loops, box, strict=True))
        if even and _laid_over_itself(array, box):
            yield OverwriteScatter(array, tuning, box)


class Slide(NamedTuple):
    copies: list[Copy]
    shift_bytes: int  # the size of the first chunk, which is all the scratch that the slide uses


def _slide_down(atom: Pattern, outer: Loops, chunk_bytes: int) -> Slide:
    """The source may have gaps, and the destination is packed and shifted. No chunk splits an `atom`."""
    chunks, total = _chunks(atom, fused(outer), chunk_bytes), Pattern(atom.nbytes, outer).nbytes
    shift = chunks[0].pattern.nbytes
    first = Copy(chunks[0].pattern, 0, 0, to_scratch=True)
    others = [Copy(pattern, src, dst - shift) for pattern, src, dst, _, _ in chunks[1:]]
    return Slide([first, *others, Copy(Pattern(shift, ()), 0, total - shift, from_scratch=True)], shift)


def _slide_up(atom: Pattern, outer: Loops, chunk_bytes: int) -> Slide:
    """The source must be packed and shifted. The destination may have gaps."""
    copies, shift = _slide_down(atom.inverse(), Pattern(0, outer).inverse().loops, chunk_bytes)
    return Slide([copy.inverse() for copy in reversed(copies)], shift)


def _chunks(atom: Pattern, outer: Loops, chunk_bytes: int) -> list[Copy]:
    """Splits a copy into chunks, in order. No chunk is larger than the first."""
    while outer and atom.nbytes * outer[0].length <= chunk_bytes:
        atom, outer = Pattern(atom.item_bytes, (*atom.loops, outer[0])), outer[1:]
    if not outer:
        return [Copy(atom, 0, 0)]
    length, src_stride, dst_stride = outer[0]
    extent = ceil_div(length, ceil_div(length, chunk_bytes // atom.nbytes))
    if (rounded := ceil_div(extent, _ROUND) * _ROUND) < length and rounded * atom.nbytes <= chunk_bytes:
        extent = rounded
    elif extent > 4 * _ROUND:
        extent -= extent % _ROUND
    patterns = {
        n: Pattern(atom.item_bytes, (*atom.loops, Loop(n, src_stride, dst_stride)))
        for n in (extent, length % extent)
    }
    return [
        Copy(patterns[min(extent, length - i)], src + i * src_stride, dst + i * dst_stride)
        for src, dst in offsets(outer[1:])
        for i in range(0, length, extent)
    ]


@lru_cache(256)
def cuts(length: int) -> tuple[int, ...]:
    """The extents, in rising order, at which a box may cut a loop so that little or nothing of it remains.

    For each doubling up to half of `length`, it gives the best extent and the best multiple of _ROUND.
    """
    divisors, found = _divisors(length), set()
    for power in range(1, length.bit_length()):
        low, high = 1 << power, min(2 << power, length // 2 + 1)
        near = [*range(low, high)[:_MOST_TRIALS], *range(low, high, _ROUND)[:_MOST_TRIALS]]
        near += [length // count for count in range(length // high + 1, length // low + 1)[:_MOST_TRIALS]]
        ranked = sorted([(length % n, -min(n & -n, _ROUND), n) for n in divisors + near if low <= n < high])
        found |= {n for _, _, n in ranked[:1] + [each for each in ranked if each[1] == -_ROUND][:1]}
    return tuple(sorted(found))


def _divisors(length: int) -> list[int]:
    """Finds every divisor, unless `length` has two large prime factors."""
    divisors = {1}
    for factor in range(2, _MOST_FACTOR):
        if factor * factor > length:
            break
        while length % factor == 0:
            length //= factor
            divisors |= {divisor * factor for divisor in divisors}
    return list(divisors | {divisor * length for divisor in divisors})
