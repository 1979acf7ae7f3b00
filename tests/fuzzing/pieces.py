"""Virtual arrays with few and large pieces, mostly of narrow items. Their tiles have whole words, heads and
tails, and several steps, which the small pieces of deep nests seldom do."""

import math
import random

from fuzzing import virtual
from fuzzing.groups import draw_pattern

EXTENTS = [2, 3, 3, 4, 7, 16, 33, 64, 100, 129, 260, 515, 1000, 4099]


class Fields(virtual.Tree):
    """Its root joins or pads along one short axis, which the call then makes the result's last."""

    axis = None

    def draw(self, shape, depth, layout=None):
        if (axis := self.axis) is None:
            return super().draw(shape, depth, layout)
        self.axis = None
        return self.rng.choice([self.stack, self.concatenate, self.concatenate, self.pad])(
            shape, axis, 0, layout
        )

    def draw_widths(self, rng, shape, axis):
        before = rng.randrange(shape[axis])
        widths = [(0, 0)] * len(shape)
        widths[axis] = before, rng.randrange(shape[axis] - before)
        return widths


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    sources, result = virtual.draw_dtypes(rng, device, [1, 1, 1, 2, 2, 3, 4, 8, 16])
    most_items = min(most_bytes, 8_000_000) // max(2, result.itemsize)
    target = virtual.Tree(rng, device, [result], result, True)
    if rng.random() < 0.25:
        source, width = Fields(rng, device, sources, result, False), rng.choice([2, 3, 4, 7, 16, 40])
        batches = rng.choice([1, 1, 3])
        rows = min(rng.choice([256, 300, 777, 5000]), max(256, most_items // (width * batches)))
        source.axis = rng.randrange(3)
        shape, names = [batches, rows], ["n", "r"]
        shape.insert(source.axis, width), names.insert(source.axis, "c")
        axes = [names.index(name) for name in "nrc"]
        pattern = f"{' '.join(names)} -> n r c", None, tuple(shape), lambda x: x.transpose(axes)
        return virtual.compare(seed, pattern, source, target, (1, 0))

    parts = [rng.choice(EXTENTS) for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4, 5]))]
    while math.prod(parts) > most_items:
        axis = parts.index(max(parts))
        parts[axis] = parts[axis] * rng.choice([2, 3]) // 4
    source = virtual.Tree(rng, device, sources, result, False)
    virtual.compare(
        seed, draw_pattern(rng, tuple(parts)), source, target, rng.choice([(1, 0), (1, 0), (0, 1), (1, 1)])
    )
