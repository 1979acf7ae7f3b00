"""Choose the tile of kernels/nibble_tiles.cu, and its two layouts in shared memory.

A tile is 13 bits of the loops' indices. They are the bits that change places with those inside a word, and
then whichever bit lengthens the shorter of the two sides' runs. Each pass orders those bits in its own way.

A layout in shared memory gives each bit an offset, and a word's offset is the exclusive or of its bits'. The
lanes of a warp meet no bank conflict if the offsets of their five bits are independent in the bank's number.
"""

from math import prod
from typing import NamedTuple

from ..._request.packing import Loop, Words, in_words
from ..boxes import ceil_div

THREAD_BITS, STEP_BITS, LANE_BITS = 8, 5, 5
TILE_BITS = THREAD_BITS + STEP_BITS
SRC, DST = 1, 2  # the places of the strides in a Loop
# A bit of a 16-byte access that is exchanged doubles the bank conflicts on its side. Past this many, on the
# two sides together, accesses of 4 bytes cost less.
MOST_EXCHANGED_IN_ACCESS = 2
LONG_RUN_WORDS = 64


class Bit(NamedTuple):
    """A bit of a loop's index. The exchanged bits are the first loops."""

    loop: int
    weight: int


class Tile(NamedTuple):
    """What native/cuda/nibbles.cpp takes. Lists of bits start with the threads', and offsets are in bytes."""

    access_bytes: int
    load: list[tuple[int, int, int]]  # a bit's offsets in global and in shared memory, and its counter
    store: list[tuple[int, int, int]]
    moves: list[tuple[int, int]]  # a bit's offset in each layout
    outer: list[tuple[int, int, int, int]]  # a count of tiles, the last one's bias, and two strides
    bias: int
    guard: int
    exchanges: int
    swaps: list[tuple[int, int]]


def plan(loops: list[Loop], alignment: int) -> Tile | None:
    """For loops in nibbles, between addresses that `alignment` divides. None if they make no whole bytes."""
    words = in_words(loops, 3) if alignment % 4 == 0 else None
    if not words:
        return (pairs := in_words(loops, 1)) and _tile(pairs, 1)
    if alignment % 16 == 0 and in_words(loops, 5):
        exchanged = _exchanges(words)[0].values()
        if sum(0 < each[side] < 32 for each in exchanged for side in (SRC, DST)) <= MOST_EXCHANGED_IN_ACCESS:
            return _tile(words, 16)
    return _tile(words, 4)


def _exchanges(words: Words) -> tuple[dict[int, Loop], list[tuple[int, int]]]:
    """The loop over the pairs of words for each bit of a nibble's place, and the swaps that follow."""
    places, wanted = list(words.src_bits), words.dst_bits
    entering, exchanged, swaps = [bit for bit in wanted if bit not in places], {}, []
    leaving = [place for place, bit in enumerate(places) if bit not in wanted]
    for place in sorted(leaving, key=lambda place: wanted[place] not in entering):
        bit = wanted[place] if wanted[place] in entering else entering[0]
        entering.remove(bit)
        exchanged[place], places[place] = Loop(2, bit.src, places[place].dst), bit
    for low, bit in enumerate(wanted):
        if (high := places.index(bit)) != low:
            places[low], places[high] = bit, places[low]
            mask = sum(15 << 4 * nibble for nibble in range(8) if nibble >> low & 1 > nibble >> high & 1)
            swaps.append((mask, (4 << high) - (4 << low)))
    return exchanged, swaps


def _tile(words: Words, access_bytes: int) -> Tile:
    exchanged, swaps = _exchanges(words)
    loops = [Loop(length, src // 2, dst // 2) for length, src, dst in [*exchanged.values(), *words.loops]]
    # A loop of one index takes the bits that a small array leaves over.
    loops.append(Loop(1, 0, 0))
    extents = _grow(loops, len(exchanged))
    bits = [Bit(k, 1 << b) for k, extent in enumerate(extents) for b in range(extent.bit_length() - 1)]

    def offset(bit: Bit, side: int) -> int:
        return bit.weight * loops[bit.loop][side]

    orders = {side: sorted(bits, key=lambda bit: _rank(offset(bit, side))) for side in (SRC, DST)}
    in_access = 2 if access_bytes == 16 else 0
    fixed = [bit for order in orders.values() for bit in order[:in_access]]
    free = [bit for bit in dict.fromkeys(fixed + orders[SRC]) if bit.loop >= len(exchanged)]
    threads, spare = free[:THREAD_BITS], free[THREAD_BITS:]
    numbers = {place: number for number, place in enumerate(exchanged)}
    steps = [Bit(numbers[place], 1) if place in numbers else spare.pop() for place in range(STEP_BITS)]
    shared = {side: _layout(order, threads[:LANE_BITS], in_access) for side, order in orders.items()}

    # A counter starts so high in a loop's last tile that it reaches its guard bit at the loop's end.
    units, outer, bias, guard, unit = [], [], 0, 0, 1
    for (length, src, dst), extent in zip(loops, extents, strict=True):
        last_bias = -length % extent * unit
        units.append(unit if last_bias else 0)
        if last_bias:
            guard, unit = guard | unit * extent, 2 * unit * extent
        if length > extent:
            outer.append((ceil_div(length, extent), last_bias, src * extent, dst * extent))
        else:
            bias += last_bias
    outer.sort(key=lambda loop: abs(loop[2]))

    load, store = (
        [(offset(bit, side), shared[side][bit], bit.weight * units[bit.loop]) for bit in order[in_access:]]
        for side, order in orders.items()
    )
    moves = [(shared[SRC][bit], shared[DST][bit]) for bit in threads + steps]
    exchanges = sum(1 << place for place in exchanged)
    return Tile(access_bytes, load, store, moves, outer, bias, guard, exchanges, swaps)


def _rank(stride: int) -> tuple[bool, int, bool]:
    """Broadcast loops come last, because they continue no run."""
    return not stride, abs(stride), stride < 0


def _grow(loops: list[Loop], whole: int) -> list[int]:
    """The tile's extent along each loop, of which the first few must be whole."""
    extents = [2] * whole + [1] * (len(loops) - whole)
    orders = [sorted(range(len(loops)), key=lambda k: _rank(loops[k][side])) for side in (SRC, DST)]

    def next_bit(order: list[int]) -> tuple[int, int]:
        """How many words a side's run has, and the loop that continues it."""
        run = 1
        for k in order:
            run *= min(extents[k], loops[k].length)
            if extents[k] < loops[k].length:
                return run, k
        return run, len(loops) - 1

    while prod(extents) < 1 << TILE_BITS:
        run, k = min(map(next_bit, orders))
        if run >= LONG_RUN_WORDS:
            # A last tile that is partly empty now costs more than a longer run saves.
            k = next((each for each in (k, *orders[0]) if not loops[each].length % (2 * extents[each])), k)
        extents[k] *= 2
    return extents


def _layout(order: list[Bit], lanes: list[Bit], in_access: int) -> dict[Bit, int]:
    """Words lie in this order, but each high bit among `lanes` also flips a bank bit that no lane has.
    The lowest `in_access` bits of a bank stay as they are, so that one access covers neighbours."""
    offsets = {bit: 4 << place for place, bit in enumerate(order)}
    unused = [bit for bit in order[in_access:LANE_BITS] if bit not in lanes]
    for bit, low in zip([bit for bit in lanes if order.index(bit) >= LANE_BITS], unused, strict=False):
        offsets[bit] ^= offsets[low]
    return offsets
