"""Pack the tiled kernel's edge checks into one word, so that one add and one mask test them all.

Each counter has a field of bits with a guard bit above it. The field is biased by its capacity less its
limit, so the guard comes on exactly when the counter reaches the limit. The lowest field counts columns.
"""

from typing import NamedTuple

from ..._request.native import native
from .staging import Staging
from .stores import COLUMNS, Deal


class Counter(NamedTuple):
    loop: int
    shift: int
    bits: int


def make_counters(staging: Staging, deal: Deal, *, any_tail: bool = False) -> list[Counter] | None:
    """A loop needs a counter if its pieces can overshoot a box: with `any_tail`, wherever a cut loop may end.
    None if they do not fit."""
    reach: dict[int, int] = {}
    for piece in deal.rows + deal.steps:
        if piece.loop != COLUMNS:
            reach[piece.loop] = reach.get(piece.loop, 0) + (piece.length - 1) * piece.unit
    counters, shift = [Counter(COLUMNS, 0, native.COLUMN_BITS)], native.COLUMN_BITS + 1
    for loop, highest in reach.items():
        if highest >= (1 if any_tail and loop in staging.cut else staging.tail(loop)):
            counters.append(Counter(loop, shift, highest.bit_length()))
            shift += highest.bit_length() + 1
    return counters if 1 << shift <= native.IDLE else None
