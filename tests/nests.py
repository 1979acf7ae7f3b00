"""Random nests for the host's routes of large virtual arrays, with NumPy's results.

fuzzing/virtual.py tries every corner of the API, mostly on tiny pieces. These have pieces of hundreds of
elements, often with long rows, which a shrunken machine moves in groups, with margins and through a stage.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from fuzz import draw_view

# The dtypes of the members, and the result's. Small integers and these factors make all arithmetic exact.
CONVERSIONS = [
    (["u1"], "f4"),
    (["u1"], "f2"),
    (["f4"], "f4"),
    (["f4", "u1", "i2"], "f4"),
    (["f4", "f2"], "f2"),
]
FACTORS = [-2, 0.5, 1, 3]
ITEM_SIZES = [1, 1, 2, 3, 4, 4, 8, 12, 16, 64]


@dataclass
class Node:
    """`numbers` are the widths, the shifts or the axis. `array` is the member, the fill or the indices."""

    kind: str
    shape: tuple
    parts: list = field(default_factory=list)
    numbers: list = field(default_factory=list)
    array: np.ndarray = None
    memory: np.ndarray = None  # around a member

    def members(self):
        return [self] if self.kind == "member" else [each for part in self.parts for each in part.members()]

    def evaluate(self, of_member, of_fill):
        if self.kind == "member":
            return of_member(self)
        parts = [part.evaluate(of_member, of_fill) for part in self.parts]
        if self.kind == "pad":
            padded = np.broadcast_to(of_fill(self), self.shape).copy()
            lows = self.numbers[::2]
            padded[tuple(slice(low, low + n) for low, n in zip(lows, parts[0].shape, strict=True))] = parts[0]
            return padded
        if self.kind == "roll":
            return np.roll(parts[0], self.numbers, range(len(self.shape)))
        if self.kind == "take":
            return parts[0].take(self.array, *self.numbers)
        return getattr(np, self.kind)(parts, *self.numbers)


class Drawer:
    def __init__(self, rng, dtypes, result_dtype, is_out):
        self.rng, self.dtypes, self.result_dtype, self.is_out = rng, dtypes, result_dtype, is_out
        self.values = np.random.default_rng(rng.getrandbits(32))
        self.share_of_views = rng.choice([0, 0, 0.2, 1])

    def items(self, shape, dtype):
        if dtype.kind == "V":
            return np.frombuffer(self.values.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return self.values.integers(1, 100, shape).astype(dtype)

    def draw(self, shape, depth):
        if not depth or not shape:
            return self.member(shape)
        kinds = [self.pad, self.pad, self.roll, self.take, self.stack, self.concatenate]
        return self.rng.choice(kinds)(shape, self.rng.randrange(len(shape)), depth - 1)

    def member(self, shape):
        dtype = self.rng.choice(self.dtypes)
        if self.rng.random() < self.share_of_views:
            view, memory = draw_view(self.rng, shape, dtype, aligned=False, writable=True)
        else:
            memory = self.values.integers(0, 256, math.prod(shape) * dtype.itemsize + 128, np.uint8)
            view = np.ndarray(shape, dtype, memory, self.rng.choice([0, 16, 32, 48, 4, 1]))
        view[...] = self.items(shape, dtype)
        return Node("member", shape, array=view, memory=memory)

    def pad(self, shape, axis, depth):
        widths, inner = [], []
        for length in shape:
            before = min(self.rng.choice([0, 0, 0, 1, 3, length // 4]), (length - 1) // 2)
            after = min(self.rng.choice([0, 1, 2, length // 3]), length // 2)
            widths += [before, after]
            inner.append(length - before - after)
        varies = self.rng.random() < 0.2
        fill = self.items(
            (shape[axis],) + (1,) * (len(shape) - 1 - axis) if varies else (), self.result_dtype
        )
        return Node("pad", shape, [self.draw(tuple(inner), depth)], widths, fill)

    def roll(self, shape, axis, depth):
        shifts = [self.rng.choice([0, 0, 1, 7, length // 2]) % length for length in shape]
        return Node("roll", shape, [self.draw(shape, depth)], shifts)

    def take(self, shape, axis, depth):
        length = shape[axis] + self.rng.choice([0, 2])
        indices = self.values.choice(length, shape[axis], replace=not self.is_out)
        part = self.draw((*shape[:axis], length, *shape[axis + 1 :]), depth)
        return Node("take", shape, [part], [axis], indices.astype(self.rng.choice(["i4", "i8"])))

    def stack(self, shape, axis, depth):
        if shape[axis] > 70:
            return self.concatenate(shape, axis, depth)
        inner = shape[:axis] + shape[axis + 1 :]
        return Node(
            "stack", shape, [self.draw(inner, depth * (shape[axis] < 8)) for _ in range(shape[axis])], [axis]
        )

    def concatenate(self, shape, axis, depth):
        cuts = sorted({0, shape[axis], *self.rng.choices(range(shape[axis]), k=self.rng.choice([1, 2, 5]))})
        parts = [self.draw((*shape[:axis], n, *shape[axis + 1 :]), depth) for n in np.diff(cuts).tolist()]
        return Node("concatenate", shape, parts, [axis])


class Call:
    """It moves `x` to `out`. The first two parts are one axis of `x` if `splits` says so."""

    def __init__(self, rng, most_bytes):
        self.converts = rng.random() < 0.5
        sources, result = rng.choice(CONVERSIONS) if self.converts else ([f"V{rng.choice(ITEM_SIZES)}"], None)
        self.dtypes, self.dtype = [np.dtype(each) for each in sources], np.dtype(result or sources[0])
        parts = [rng.choice([2, 3, 4, 7, 16, 40]) for _ in range(rng.choice([0, 1, 1, 2]))]
        area = max(4, most_bytes // self.dtype.itemsize // math.prod(parts))
        width = min(area // 2, rng.choice([2, 16, 33, 64, 100, 128, 300]))
        for length in (width, area // width):
            parts.insert(rng.randint(0, len(parts)), length)
        self.parts, self.axes = parts, list(range(len(parts)))
        if rng.random() < 0.7:
            rng.shuffle(self.axes)
        self.splits = [2] + [1] * (len(parts) - 2) if rng.random() < 0.2 else [1] * len(parts)
        shape = (math.prod(parts[: self.splits[0]]), *parts[self.splits[0] :])
        self.x = Drawer(rng, self.dtypes, self.dtype, False).draw(shape, rng.choice([0, 1, 1, 1, 1, 2, 2, 3]))
        depth = rng.choice([0] * 8 * (self.x.kind != "member") + [1, 2])
        self.out = Drawer(rng, [self.dtype], self.dtype, True).draw(
            self.moved(np.empty(shape, "V0")).shape, depth
        )

        self.alpha, self.bias, self.beta = 1, 0, rng.choice([0, 0, 0, 0.5]) * self.converts
        if self.converts and rng.random() < 0.8:
            along = [rng.choice([1, 1, length]) for length in shape]
            self.alpha, self.bias = (
                np.float32(rng.choices(FACTORS, k=math.prod(along))).reshape(along) for _ in "ab"
            )

    def moved(self, array):
        return array.reshape(self.parts).transpose(self.axes)

    def expected(self):
        """Each member of `out`, with the items that it will have."""
        members = self.out.members()
        ends = np.cumsum([each.array.size for each in members])
        firsts = {id(each): end - each.array.size for each, end in zip(members, ends, strict=True)}
        # What falls on padding goes to one spare item.
        places = self.out.evaluate(
            lambda each: firsts[id(each)] + np.arange(each.array.size).reshape(each.shape), lambda _: ends[-1]
        )
        items = np.concatenate([*[each.array.ravel() for each in members], np.zeros(1, self.dtype)])
        values = self.x.evaluate(lambda each: each.array.astype(self.dtype), lambda each: each.array)
        if self.converts:
            is_padding = self.moved(self.x.evaluate(lambda each: np.zeros(each.shape, bool), lambda _: True))
            scaled = self.moved(self.alpha * values.astype("f4") + self.bias) + self.beta * items[
                places
            ].astype("f4")
            items[places] = np.where(is_padding, self.moved(values), scaled)
        else:
            items[places] = self.moved(values)
        return [
            (each, own.reshape(each.shape)) for each, own in zip(members, np.split(items, ends), strict=False)
        ]
