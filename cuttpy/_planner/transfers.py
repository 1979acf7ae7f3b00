"""Choose the slabs in which an array moves from one store to another.

A slab is a box of the array that is held in memory. It is read in pieces, and written in pieces.

    one pass     source -> slab -> target
    two passes   source -> slab -> temporary file -> slab -> target

One pass touches every chunk once if a slab can hold whole chunks of both sides. Between frames and time
series none can, and the more slabs there are, the more often each frame is read: the time would grow with
the square of the size. Two passes cut one grid of slabs for the source and another for the target, and the
file holds the blocks in which the two grids meet.

Axes here are the parts of the input, in its order. An axis of a store is a group of them. Costs are in
bytes: what a plain file could deliver in the same time.
"""

from bisect import bisect_left
from collections.abc import Callable
from math import gcd, lcm, log, prod
from typing import NamedTuple

from .._request.layout import Ints

MIB = 1 << 20
DEFAULT_MEMORY_BYTES = 512 * MIB
# What a library's copies of a chunk may take beyond `memory`, so that a small cap is not refused for them.
SLACK_BYTES = 32 * MIB
# A large array is refused less memory than this, which is likelier a number that lacks its unit.
FLOOR_BYTES = 32 << 10
# A piece is long enough to hide a call's overhead, and has enough chunks for a library's threads to share.
PIECE_BYTES, PIECE_CHUNKS = 8 * MIB, 8
# A chunk is usually compressed, and is looked up or opened before it is read.
CHUNK_BYTE_COST, CHUNK_COST = 4, 128 << 10
CALL_COST = 128 << 10
BLOCK_COST = 128 << 10  # of the temporary file, to write or to read


class Medium(NamedTuple):
    """What the cost of reading or writing a store depends on."""

    groups: tuple[Ints, ...]  # the parts of each of its axes, from the slowest to the fastest
    chunks: Ints | None
    itemsize: int
    run_cost: int  # the cost of starting one contiguous run, where there are no chunks
    copies: int  # how many copies of a piece its library holds while it works

    @property
    def order(self) -> Ints:
        return tuple(part for group in self.groups for part in group)

    @property
    def chunk_bytes(self) -> int:
        return self.itemsize * prod(self.chunks or ())


class SlabGrid(NamedTuple):
    """The slabs of one pass over the array."""

    slab: Ints
    buffers: int  # with two, one is read while the other is written


class Job(NamedTuple):
    """A source or target that is None is in memory."""

    lengths: Ints
    itemsize: int  # of the source
    source: Medium | None
    target: Medium | None


def piece_bytes(medium: Medium, memory: int) -> int:
    return max(medium.chunk_bytes, min(memory // 16, max(PIECE_BYTES, PIECE_CHUNKS * medium.chunk_bytes)))


def least_memory(job: Job) -> int:
    """The least memory that holds a chunk, and that does not cut the array into thousands of slabs."""
    for_chunks = bisect_left(
        range(1 << 62), True, key=lambda size: _reserve(job, size) + _one_chunk(job) <= size + SLACK_BYTES
    )
    return max(for_chunks, min(FLOOR_BYTES, prod(job.lengths) * job.itemsize // 1000), 1)


def _reserve(job: Job, memory: int) -> int:
    """The bytes to set aside for the pieces that are being read and written."""
    return sum((side.copies + 1) * piece_bytes(side, memory) for side in (job.source, job.target) if side)


def _one_chunk(job: Job) -> int:
    """The bytes of a slab that holds a chunk of either side."""
    sides = [side for side in (job.source, job.target) if side and job.source]
    return job.itemsize * max((prod(_about_a_chunk(side, job.lengths)) for side in sides), default=0)


def plan_passes(job: Job, memory: int, overlap: bool, may_spill: bool) -> tuple[SlabGrid, ...]:
    lengths, itemsize, source, target = job
    if not source:
        return (SlabGrid(lengths, 0),)
    room = min(memory * 7 // 8, max(_one_chunk(job), memory + MIB - _reserve(job, memory))) // itemsize

    def reading(slab: Ints) -> float:
        return _cost(source, lengths, slab, False)

    def writing(slab: Ints) -> float:
        return _cost(target, lengths, slab, True) if target else 0

    def best(cost: Callable[[Ints], float], *units: Ints) -> tuple[float, SlabGrid]:
        """The cheapest slab that is a multiple of the first unit that fits. Its size counts as a cost,
        because its pages are new, and nothing overlaps with the first read or the last write."""
        unit, buffers = next(
            (unit, buffers)
            for unit in (*units, (1,) * len(lengths))
            for buffers in (2, 1)[not overlap :]
            if prod(unit) * buffers <= max(room, 1)
        )
        price, slab = _grow(
            lambda slab: cost(slab) + prod(slab) * itemsize, lengths, unit, units[0], room // buffers
        )
        return price, SlabGrid(slab, buffers)

    theirs = _whole_chunks(source, lengths), _about_a_chunk(source, lengths)
    if not target:
        return (best(reading, *theirs)[1],)
    ours = _whole_chunks(target, lengths), _about_a_chunk(target, lengths)
    both = tuple(min(lcm(a, b), n) for a, b, n in zip(theirs[0], ours[0], lengths, strict=True))
    direct_cost, direct = best(lambda slab: reading(slab) + writing(slab), both, *ours)
    if not may_spill or direct.slab == lengths:
        return (direct,)

    def spilling(first: Ints, second: Ints) -> float:
        blocks = prod(map(_stretches, lengths, first, second))
        return 2 * (prod(lengths) * itemsize + blocks * BLOCK_COST)

    second = best(lambda slab: writing(slab) + spilling(direct.slab, slab), *ours)[1]
    first = best(lambda slab: reading(slab) + spilling(slab, second.slab), *theirs)[1]
    cost, second = best(lambda slab: writing(slab) + spilling(first.slab, slab), *ours)
    cost += reading(first.slab) + prod(first.slab) * itemsize
    return (first, second) if cost < direct_cost else (direct,)


def piece_of(medium: Medium, lengths: Ints, slab: Ints, most_bytes: int) -> Ints:
    """The box in which a slab is read or written. It is one range on each of the store's axes."""
    most = most_bytes // medium.itemsize
    piece = list(map(min, _whole_chunks(medium, lengths), slab))
    if prod(piece) > 4 * most:
        piece = list(map(min, _about_a_chunk(medium, lengths), slab))
    for group in reversed(medium.groups):
        is_whole = True
        for part in reversed(group):
            piece[part] = min(slab[part], piece[part] * max(1, most // prod(piece))) if is_whole else 1
            is_whole = is_whole and piece[part] == lengths[part]
    return tuple(piece)


def _whole_chunks(medium: Medium, lengths: Ints) -> Ints:
    """The least box whose grid cuts no chunk."""
    return _chunk_box(medium, lengths, lambda chunk, length: chunk // gcd(chunk, length))


def _about_a_chunk(medium: Medium, lengths: Ints) -> Ints:
    """A box of about one chunk. It differs from `_whole_chunks` where parts do not divide a chunk."""
    return _chunk_box(medium, lengths, lambda chunk, length: chunk // length)


def _chunk_box(medium: Medium, lengths: Ints, slower: Callable[[int, int], int]) -> Ints:
    """`slower` gives what is left of a chunk for the slower parts of a group, once a part is taken whole."""
    box = [1] * len(lengths)
    for group, chunk in zip(medium.groups, medium.chunks or (), strict=False):
        for part in reversed(group):
            length = lengths[part]
            if part == group[0] or length % chunk == 0 or not slower(chunk, length):
                box[part] = min(chunk, length)
                break
            box[part], chunk = length, slower(chunk, length)
    return tuple(box)


def _stretches(length: int, a: int, b: int) -> int:
    """The number of ranges that result from cutting a length at every multiple of `a` and of `b`."""
    return 1 + (length - 1) // a + (length - 1) // b - (length - 1) // lcm(a, b)


def _ranges(parts: Ints, lengths: Ints, slab: Ints) -> tuple[int, int, int]:
    """How a grid of slabs cuts these parts, taken as one axis: the ranges' length, the period after which
    they repeat, and the number of periods."""
    size = period = 1
    for place in reversed(range(len(parts))):
        part = parts[place]
        size, period = period * slab[part], period * lengths[part]
        if size < period:
            return size, period, prod(lengths[part] for part in parts[:place])
    return size, period, 1


def _cost(medium: Medium, lengths: Ints, slab: Ints, writes: bool) -> float:
    cuts = [_ranges(group, lengths, slab) for group in medium.groups]
    calls = prod(-(-period // size) * periods for size, period, periods in cuts)
    if not medium.chunks:
        size, period, periods = _ranges(medium.order, lengths, slab)
        runs = -(-period // size) * periods
        return calls * CALL_COST + runs * medium.run_cost + prod(lengths) * medium.itemsize
    touches = count = 1
    for (size, period, periods), chunk in zip(cuts, medium.chunks, strict=True):
        along = -(-period * periods // chunk)
        count *= along
        if periods == 1 or period % chunk == 0:
            touches *= _stretches(period, size, chunk) * periods
        else:
            touches *= -(-period // size) * periods + (along - 1) * (chunk % period != 0)
    # A chunk that is written again is read first. A library's threads idle for a chunk's time in each call.
    each = CHUNK_COST + CHUNK_BYTE_COST * medium.chunk_bytes
    return calls * (CALL_COST + each // 4) + (touches + writes * (touches - count)) * each


def _grow(
    cost: Callable[[Ints], float], lengths: Ints, unit: Ints, ideal: Ints, most: int
) -> tuple[float, Ints]:
    """Lengthen a box by whole units, each time where that saves the most for the volume that it adds."""
    box, price = unit, cost(unit)
    while True:
        steps = []
        for part, (extent, step, length) in enumerate(zip(box, unit, lengths, strict=True)):
            longest = most // (prod(box) // extent)
            limit = length if length <= longest else longest // step * step
            for longer in {min(2 * extent, limit), min(lcm(extent, ideal[part]), limit), limit} - {extent}:
                grown = (*box[:part], longer, *box[part + 1 :])
                if longer > extent and (lower := cost(grown)) < price:
                    steps.append(((price - lower) / log(longer / extent), lower, grown))
        if not steps:
            return price, box
        _, price, box = max(steps)
