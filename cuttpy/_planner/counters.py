"""Pack the tiled kernel's edge checks into one word, so that one add and one mask test them all.

Each counter has a field of bits with a guard bit above it. The field is biased by its capacity less its
limit, so the guard comes on exactly when the counter reaches the limit. The lowest field counts columns.
"""

from typing import NamedTuple

from .staging import Staging
from .stores import COLUMNS, Deal, Piece

COLUMN_BITS = 16
IDLE = 1 << 30


class Counters(NamedTuple):
    fields: dict[int, tuple[int, int]]  # loop -> (shift, bits)

    @property
    def guard(self) -> int:
        return 3 * IDLE + sum(1 << shift + bits for shift, bits in self.fields.values())

    def weight(self, piece: Piece) -> int:
        return piece.unit << self.fields[piece.loop][0] if piece.loop in self.fields else 0

    def bias(self, box: list[int], columns: int) -> int:
        return sum(
            (1 << bits) - (columns if loop == COLUMNS else box[loop]) << shift
            for loop, (shift, bits) in self.fields.items()
        )


def make_counters(staging: Staging, deal: Deal) -> Counters | None:
    """A loop needs a counter if it is cut, or if its pieces overshoot it. None if they do not fit."""
    reach: dict[int, int] = {}
    for length, _, _, loop, unit in deal.rows + deal.steps:
        if loop != COLUMNS:
            reach[loop] = reach.get(loop, 0) + (length - 1) * unit
    fields, shift = {COLUMNS: (0, COLUMN_BITS)}, COLUMN_BITS + 1
    for loop, highest in reach.items():
        if highest >= staging.tail(loop):
            fields[loop] = shift, highest.bit_length()
            shift += highest.bit_length() + 1
    return Counters(fields) if 1 << shift <= IDLE else None
