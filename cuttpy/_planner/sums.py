"""Cut a sum into slabs, each of which is finished while it is in the cache.

A slab is a box of the result. Each term has its own fastest axes, and the slab must be long on all of
them, or that term is read in short runs. Terms that disagree too much are summed in separate passes.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

from .._request.layout import Ints
from .boxes import Box, ceil_div

# A cut leaves whole tiles where it can.
_TILE = 8


class Cache(NamedTuple):
    """The sizes and costs that decide a slab. Costs are in units of reading one array from main memory."""

    full_bytes: int  # a slab of this size leaves no room for a term
    most_bytes: int
    run_jump_bytes: int  # starting a run costs as much as moving this many bytes
    slab_jump_bytes: int  # and so does starting a term of a slab
    spill_cost: float  # for each term, if the slab is full
    alone_cost: float  # of a term that reads and writes the whole result


class TermGroup(NamedTuple):
    """The terms that one pass over the result adds."""

    terms: range
    slab: Box | None  # None for ordinary transposes


@lru_cache(64)
def passes(
    lengths: Ints, result: Ints, terms: tuple[Ints, ...], itemsize: int, cache: Cache
) -> list[TermGroup]:
    """The cheapest way to do the terms in order. `result` and `terms` are strides along `lengths`."""
    best: list[tuple[float, list[TermGroup]]] = [(0, [])]
    slabs: dict[frozenset[Ints], list[tuple[Box, dict[Ints, float]]]] = {}
    orders = [_fastest_first(strides) for strides in terms]
    own = _fastest_first(result)
    for end in range(1, len(terms) + 1):
        # A first pass does not read the result.
        options = [
            (
                best[-1][0] + cache.alone_cost - (end == 1),
                [*best[-1][1], TermGroup(range(end - 1, end), None)],
            )
        ]
        for start in range(end - 1):
            group = frozenset([own, *orders[start:end]])
            if group not in slabs:
                slabs[group] = list(_candidates(lengths, group, itemsize, cache))
            arrays = [own] * (1 + bool(start)) + orders[start:end]
            cost, slab = min((sum(costs[order] for order in arrays), slab) for slab, costs in slabs[group])
            options.append((best[start][0] + cost, [*best[start][1], TermGroup(range(start, end), slab)]))
        best.append(min(options, key=lambda option: option[0]))
    return best[-1][1]


def _fastest_first(strides: Ints) -> Ints:
    """A broadcast axis reads nothing new, so it is left out."""
    return tuple(sorted((i for i, stride in enumerate(strides) if stride), key=lambda i: abs(strides[i])))


def _candidates(
    lengths: Ints, orders: frozenset[Ints], itemsize: int, cache: Cache
) -> Iterator[tuple[Box, dict[Ints, float]]]:
    """Ever larger slabs, each with its cost for an array in each order. Every array gets the same length of
    run, so the slabs of a symmetric sum are symmetric, and read the same boxes as one another."""
    run, slab = 1, None
    while run < 2 * prod(lengths):
        extents = [1] * len(lengths)
        for order in orders:
            wanted = run
            for i in order:
                extents[i] = max(extents[i], _cut(lengths[i], wanted))
                if (wanted := ceil_div(wanted, lengths[i])) == 1:
                    break
        nbytes = prod(extents) * itemsize
        if slab and nbytes > cache.most_bytes:
            return
        if slab != (slab := tuple(extents)):
            shared = 1 + cache.slab_jump_bytes / nbytes + cache.spill_cost * min(1, nbytes / cache.full_bytes)
            runs = {order: _run(lengths, slab, order) * itemsize for order in orders}
            yield slab, {order: shared + cache.run_jump_bytes / runs[order] for order in orders}
        run = max(run + _TILE, run * 3 // 2)


def _cut(length: int, wanted: int) -> int:
    """An extent near `wanted` that leaves the last slab nearly full."""
    even = ceil_div(length, max(1, round(length / wanted)))
    return min(length, even if even < _TILE else ceil_div(even, _TILE) * _TILE)


def _run(lengths: Ints, slab: Box, order: Ints) -> float:
    """The mean number of items that follow one another in that order. What every slab reads whole, such as
    a broadcast vector, has no jumps."""
    run = 1.0
    for i in order:
        run *= lengths[i] / ceil_div(lengths[i], slab[i])
        if slab[i] < lengths[i]:
            return run
    return inf
