"""Transposes a matrix of any extents in two passes. Every rotation of axes is such a matrix.

The source's rows are cut into q panels of b, and r rows remain. Each row of the result is then q runs of b
items, and a gap for r more. The panels are transposed straight into those places, in order, so the runs only
have to trade places afterwards, and no pass is spent on opening the gaps:

    source            after the slide          result
    a a a a a a       aa aa aa .               aa bb cc r
    a a a a a a       aa aa aa .               aa bb cc r
    b b b b b b       bb bb bb .               aa bb cc r
    b b b b b b  ->   bb bb bb .         ->    aa bb cc r
    c c c c c c       cc cc cc .               aa bb cc r
    c c c c c c       cc cc cc .               aa bb cc r
    r r r r r r

For that a panel must fill whole rows, and so the last few columns remain too. If there are fewer columns than
panels, a row takes whole panels instead. The slide shifts the array, as gather.py explains.

The inverses of the same steps, in reverse order, cut the columns into panels instead.
"""

from collections.abc import Iterator
from itertools import islice

from ..boxes import ceil_div
from ..problem import Loop
from .runs import least_for_runs, move_runs, run_cost, scratch_of
from .steps import Copy, Cycles, Dense, Pattern, Remainders, Schedule, through_scratch
from .tuning import InplaceTuning

_LEAST_PANELS, _TRIALS = 4, 16


class Panels:
    def __init__(self, matrix: Dense, tuning: InplaceTuning, count: int, by_columns: bool) -> None:
        self.matrix, self.tuning, self.count, self.by_columns = matrix, tuning, count, by_columns
        item, ((columns, _, _), (rows, row_bytes, _)) = matrix
        self.rows, self.columns = rows // count, columns - columns % count if count <= columns else columns
        self.run_bytes, self.gap_bytes = self.rows * item, rows % count * item
        self.panel_bytes, self.src_stride = self.columns * self.run_bytes, self.rows * row_bytes
        self.remainders = Remainders(matrix, (self.columns, count * self.rows))
        # The gaps make the panels outgrow their sources. They start far enough behind never to catch up.
        self.shift = 1 + max(0, ceil_div(self._place(count) - count * self.src_stride, self.src_stride))
        for_runs = least_for_runs(self.remainders.kept_bytes, self.run_bytes, tuning)
        self.least_bytes = self.remainders.scratch_bytes + max(self.shift * self.panel_bytes, for_runs)

    def _place(self, panel: int) -> int:
        run = panel * self.columns
        return run * self.run_bytes + run // self.count * self.gap_bytes

    def cost(self, memory: int, threads: int) -> float:
        slide = 1 + self.tuning.chunk_cost(self.panel_bytes) + self.shift / self.count
        scatter = run_cost(self.matrix, self.run_bytes, self.tuning, self.gap_bytes)
        return slide + scatter + self.remainders.cost

    def schedule(self, memory: int, threads: int) -> Schedule:
        item, (across, down) = self.matrix
        count, shift, run_bytes, panel_bytes = self.count, self.shift, self.run_bytes, self.panel_bytes
        in_a_row = min(count, self.columns)
        rows = Loop(self.columns // in_a_row, in_a_row * item, across.dst_stride)
        panel = Pattern(item, (down._replace(length=self.rows), Loop(in_a_row, item, run_bytes), rows))
        save, restore = through_scratch(panel)
        slide = [Copy(save, i * self.src_stride, i * panel_bytes, to_scratch=True) for i in range(shift)]
        slide += [Copy(panel, i * self.src_stride, self._place(i - shift)) for i in range(shift, count)]
        slide += [Copy(restore, i * panel_bytes, self._place(count - shift + i), True) for i in range(shift)]

        loops = Loop(count, panel_bytes, run_bytes), Loop(self.columns, run_bytes, count * run_bytes)
        room = memory - self.remainders.scratch_bytes
        scatter = move_runs(run_bytes, loops, (shift * panel_bytes, 0), room, self.tuning)
        steps, used = self.remainders.around(
            [*slide, scatter._replace(row_runs=count, gap_bytes=self.gap_bytes)],
            max(shift * panel_bytes, scratch_of(scatter, self.tuning)),
        )
        if self.by_columns:
            steps = tuple([step.inverse() for step in reversed(steps) if isinstance(step, Copy | Cycles)])
        return Schedule(steps, used)


def methods(array: Dense, tuning: InplaceTuning, least_run_bytes: int) -> Iterator[Panels]:
    """Tries two counts of panels for each doubling, each adjusted to leave the smallest remainder."""
    if len(array.loops) != 2:
        return
    least_items = ceil_div(least_run_bytes, array.item_bytes)
    for by_columns, matrix in (False, array), (True, Dense(array.item_bytes, array.inverse().loops[::-1])):
        columns, rows = (loop.length for loop in matrix.loops)
        most = min(tuning.most_chunks, rows // max(2, least_items))
        near = _LEAST_PANELS
        while near <= most:
            unit = 1 if near <= columns else columns
            first = ceil_div(near, unit) * unit
            counts = range(first, min(most if unit > 1 else min(most, columns), 2 * near) + 1, unit)
            # A remainder of columns shortens every row, which must stay long enough to be a run.
            uncut = (
                n for n in counts if columns % min(n, columns) == 0 or columns - columns % n >= least_items
            )
            if tried := list(islice(uncut, _TRIALS)):
                count = min(tried, key=lambda n: rows % n / rows + columns % min(n, columns) / columns)
                if (method := Panels(matrix, tuning, count, by_columns)).shift < count:
                    yield method
            near += near // 2
