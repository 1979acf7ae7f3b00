"""Two passes where passes.py would take three, for extents that divide one another, as those of qubits do.

A box need not be gathered if it can be written back over its own runs. Its digits, in the result's order, are
laid along those runs, in the source's. The result's runs are then whole, and are moved to their places.
"""

from collections.abc import Iterator

from ..boxes import Box
from ..problem import Loop
from .pairs import Buffered, Pairing
from .passes import boxes
from .runs import least_for_runs, move_runs, run_cost, scratch_of
from .steps import Dense, Schedule, fused
from .tuning import InplaceTuning

# A loop of the first pass, and the stride that it has in the result.
Digit = tuple[Loop, int]


class Tiles:
    def __init__(self, array: Dense, tuning: InplaceTuning, box: Box) -> None:
        self.array, self.tuning, self.box = array, tuning, box
        self.run_bytes = min(array.run_bytes(box, order) for order in (range(len(box)), array.result_order))
        # Its cost and its buffers depend only on the box's runs.
        self.alike = Buffered(Pairing(array, box, []), tuning)
        self.least_bytes = max(self.alike.least_bytes, least_for_runs(array.nbytes, self.run_bytes, tuning))

    def cost(self, memory: int, threads: int) -> float:
        return self.alike.cost(memory, threads) + run_cost(self.array, self.run_bytes, self.tuning)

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
        steps, used = Buffered(Pairing(first, box, list(range(len(box)))), self.tuning).schedule(
            memory, threads
        )
        loops = [Loop(loop.length, loop.dst_stride, dst) for loop, dst in digits if dst >= self.run_bytes]
        scatter = move_runs(self.run_bytes, tuple(loops), (0, 0), memory, self.tuning)
        return Schedule((*steps, scatter), max(used, scratch_of(scatter, self.tuning)))


def _laid_over_itself(array: Dense, box: Box) -> list[Digit]:
    """The box's digits, split where its runs end. Empty if they do not split there."""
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


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int, memory: int) -> Iterator[Tiles]:
    for box in boxes(array, least_run_bytes, min(memory // 2, tuning.most_buffer_bytes)):
        even = not any(loop.length % n for loop, n in zip(array.loops, box, strict=True))
        if even and _laid_over_itself(array, box):
            yield Tiles(array, tuning, box)
