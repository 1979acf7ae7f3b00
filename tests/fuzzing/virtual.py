"""Nested virtual arrays on both sides of random patterns.

NumPy builds each one out of labels: every item of every member and of every fill has its own. So the labels
of the input say what each item of the result is, and those of `out` say where it goes.
"""

import math
import random

import arrays_for_tests as reference
import numpy as np
from fuzz import ITEM_SIZES, draw_shape, draw_view
from fuzzing.groups import draw_pattern

import cuttpy
from cuttpy import virtual

# The label of an index that is out of range, which only a GPU takes.
STRAY = 0
# The emulator compiles each set of conversions that it meets, for seconds.
CONVERSIONS = [
    (["u1"], "f4"),
    (["u1", "f8"], "f4"),
    (["i2", "f4", "i8"], "f8"),
    (["f4", "f2"], "f2"),
    (["f4"], "i1"),
    (["u1", "i2"], "f2"),
]


class Tree:
    """It draws one side of a call."""

    def __init__(self, rng, device, dtypes, result_dtype, is_out):
        self.rng, self.device, self.dtypes, self.result_dtype, self.is_out = (
            rng,
            device,
            dtypes,
            result_dtype,
            is_out,
        )
        self.members, self.fills, self.count = [], [], STRAY + 1
        self.aligned = device.name == "gpu" or (result_dtype.kind != "V" and device.name != "cpu")

    def labels(self, shape):
        self.count += math.prod(shape)
        return np.arange(self.count - math.prod(shape), self.count).reshape(shape)

    def draw(self, shape, depth, layout=None):
        """A virtual array and its labels. Members with the same `layout` have the same strides."""
        kinds = [self.pad, self.roll, self.take, self.stack, self.concatenate]
        if not depth or not shape or self.rng.random() < 0.15:
            return self.member(shape, layout)
        return self.rng.choice(kinds)(shape, self.rng.randrange(len(shape)), depth - 1, layout)

    def member(self, shape, layout):
        rng = self.rng if layout is None else random.Random(layout)
        dtype = rng.choice(self.dtypes)
        view, memory = draw_view(
            rng, shape, dtype, aligned=self.aligned, writable=self.is_out or dtype.kind != "V"
        )
        memory[...] = reference.random_bytes(memory.shape, np.uint8, self.rng.getrandbits(32))
        if dtype.kind != "V":
            view[...] = reference.random_numbers(shape, dtype, self.rng.getrandbits(32))
        self.members.append((view, memory, labels := self.labels(shape)))
        return self.device.put(view), labels

    def draw_widths(self, rng, shape, axis):
        widths = []
        for length in shape:
            before = rng.choice([0, 0, 1, 3, length // 2]) % (length + 1)
            widths.append((before, rng.choice([0, 0, 1, 2, length // 3]) % (length - before + 1)))
        return widths

    def pad(self, shape, axis, depth, layout):
        rng = self.rng if layout is None else random.Random(layout)
        widths = self.draw_widths(rng, shape, axis)
        inner = tuple(length - sum(pair) for length, pair in zip(shape, widths, strict=True))
        part, labels = self.draw(inner, depth, layout)
        own = (
            (shape[axis],) + (1,) * (len(shape) - 1 - axis) if shape[axis] < 40 and rng.random() < 0.4 else ()
        )
        fill = (
            reference.random_numbers(own, self.result_dtype, rng.getrandbits(32))
            if self.result_dtype.kind != "V"
            else None
        )
        if fill is None:
            fill, given = np.zeros((), self.result_dtype), 0
        else:
            given = rng.choice([fill, fill, self.device.put(fill)])
        self.fills.append((fill, of_fill := self.labels(fill.shape)))
        padded = np.broadcast_to(of_fill, shape).copy()
        padded[tuple(slice(pair[0], pair[0] + n) for pair, n in zip(widths, inner, strict=True))] = labels
        return virtual.pad(part, widths, given), padded

    def roll(self, shape, axis, depth, layout):
        part, labels = self.draw(shape, depth, layout)
        axes = (axis, self.rng.randrange(-len(shape), 0))
        shifts = [self.rng.choice([0, 1, -3, shape[each] // 2, 1000]) for each in axes]
        return virtual.roll(part, shifts, axes), np.roll(labels, shifts, axes)

    def take(self, shape, axis, depth, layout):
        rng, count = self.rng, shape[axis]
        length = max(
            1, rng.choice([count, count + 2, count + count // 3] + [count // 2, 2] * (not self.is_out))
        )
        part, labels = self.draw((*shape[:axis], length, *shape[axis + 1 :]), depth, layout)
        chosen = rng.sample(range(length), count) if self.is_out else rng.choices(range(length), k=count)
        dtype = np.dtype(rng.choice(["i8", "i4", "u4", "u8"] + ["i1", "u1", "i2"] * (length < 100)))
        indices, _ = draw_view(rng, (count,), dtype, aligned=True, writable=True)
        indices[...] = [index - length * (dtype.kind == "i" and rng.random() < 0.2) for index in chosen]
        labels = labels.take(chosen, axis) if count else labels[(slice(None),) * axis + (slice(0),)]
        # The emulator cannot upload indices that outgrow a kernel's parameters.
        if self.device.name == "cpu" or (rng.random() < 0.4 and (count < 2000 or self.device.name == "gpu")):
            return virtual.take(part, rng.choice([indices, indices.tolist()]), axis), labels
        # Which arithmetic a stray zero gets, if any, depends on what is first along the axis.
        if (
            count
            and rng.random() < 0.5
            and (self.is_out or self.result_dtype.kind == "V" or not isinstance(part, virtual.Virtual))
            and (self.is_out or len(self.dtypes) == 1)
        ):
            indices[place := rng.randrange(count)] = rng.choice(
                [length, np.iinfo(dtype).max] + [-length - 1] * (dtype.kind == "i")
            )
            labels[(slice(None),) * axis + (place,)] = STRAY
        return virtual.take(part, self.device.put(indices), axis), labels

    def stack(self, shape, axis, depth, layout):
        if not 0 < shape[axis] < 300:
            return self.concatenate(shape, axis, depth, layout)
        layout = self.rng.choice([layout, self.rng.getrandbits(32), self.rng.getrandbits(32)])
        depth = depth if shape[axis] < 6 else min(depth, self.rng.random() < 0.3)
        drawn = [self.draw(shape[:axis] + shape[axis + 1 :], depth, layout) for _ in range(shape[axis])]
        parts, labels = zip(*drawn, strict=True)
        return virtual.stack(parts, axis), np.stack(labels, axis)

    def concatenate(self, shape, axis, depth, layout):
        cuts = sorted(self.rng.randint(0, shape[axis]) for _ in range(self.rng.choice([0, 1, 1, 2, 5])))
        lengths = np.diff([0, *cuts, shape[axis]]).tolist()
        drawn = [self.draw((*shape[:axis], n, *shape[axis + 1 :]), depth, layout) for n in lengths]
        parts, labels = zip(*drawn, strict=True)
        return virtual.concatenate(parts, axis - len(shape)), np.concatenate(labels, axis)

    def by_label(self, dtype):
        """The items of the members of this dtype, with zeros at all other labels; and which they are."""
        items, is_own = np.zeros(self.count, dtype), np.zeros(self.count, bool)
        for view, _, labels in self.members:
            if view.dtype == dtype:
                items[labels], is_own[labels] = view, True
        return items, is_own


def draw_factor(rng, device, shape, axis, numbers):
    if axis is None or (device.name == "emulated" and shape[axis] > 4) or rng.random() < 0.3:
        return rng.choice(numbers)
    own = (shape[axis],) + (1,) * (len(shape) - 1 - axis)
    return reference.random_numbers(own, "f4", rng.getrandbits(32))


def draw_dtypes(rng, device, item_sizes):
    """Those of the members, and the result's. Items that are only moved are void."""
    if rng.random() < 0.4:
        sources, result = rng.choice(CONVERSIONS[: 2 if device.name == "emulated" else None])
    else:
        sources = [result := f"V{rng.choice(item_sizes)}"]
    return [np.dtype(each) for each in sources], np.dtype(result)


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    sources, result = draw_dtypes(rng, device, ITEM_SIZES)
    parts = draw_shape(rng, 8, min(most_bytes, 8_000_000) // rng.choice([1, 4, 50]))
    source, target = Tree(rng, device, sources, result, False), Tree(rng, device, [result], result, True)
    depths = rng.choice([0, 1, 1, 2, 2, 3]), rng.choice([0, 1, 1, 2, 3])
    compare(seed, draw_pattern(rng, parts), source, target, depths)


def compare(seed, drawn_pattern, source, target, depths):
    """It draws both sides from their Trees, and the keywords."""
    rng, device, result = source.rng, source.device, source.result_dtype
    pattern, lengths, shape, moved = drawn_pattern
    converts = result.kind != "V"
    x, labels = source.draw(shape, depths[0])
    labels = moved(labels)
    out, places = target.draw(labels.shape, depths[1]) if rng.random() < 0.6 else (None, None)

    keywords = {"lengths": lengths, "order": rng.choice("CCF"), "threads": rng.choice([None, None, 1, 3])}
    alpha, bias, beta = 1, 0, 0
    if converts:
        axis = rng.randrange(len(shape)) if shape and rng.random() < 0.6 else None
        alpha, bias = (draw_factor(rng, device, shape, axis, each) for each in ([1, 1, -0.3], [0, 0, 0.5]))
        beta = 0 if out is None else rng.choice([0, 0, 1, -0.3])
        keywords |= {"alpha": alpha, "bias": bias, "beta": beta, "dtype": result}
    factors = [moved(np.broadcast_to(each, shape)) if np.ndim(each) else each for each in (alpha, bias)]
    old = None if out is None else target.by_label(result)[0][places]

    expected = np.zeros(labels.shape, result)
    for dtype in dict.fromkeys(view.dtype for view, _, _ in source.members):
        items, is_own = source.by_label(dtype)
        is_own[STRAY] = True
        values = items[labels]
        values = (
            reference.scaled(values, old, result, factors[0], beta, False, factors[1]) if converts else values
        )
        expected = np.where(is_own[labels], values, expected)
    for fill, of_fill in source.fills:
        if fill.size:
            number = labels - of_fill.flat[0]
            is_own = (number >= 0) & (number < fill.size)
            expected = np.where(is_own, fill.ravel()[np.where(is_own, number, 0)], expected)

    try:
        wanted = []
        if out is not None:
            items = target.by_label(result)[0]
            items[places] = expected
            for view, memory, own in target.members:
                wanted.append(after := memory.copy())
                np.ndarray(view.shape, result, after, view.ctypes.data - memory.ctypes.data, view.strides)[
                    ...
                ] = items[own]
        for _cold_then_warm in range(1 if beta else 2):
            got = cuttpy.transpose(x, pattern, out=out, **keywords)
            if out is None:
                assert device.get(got).flags[keywords["order"]]
                reference.assert_same(device.get(got), expected)
            for (_, memory, _), after in zip(target.members, wanted, strict=True):
                reference.assert_same(device.get(device.put(memory)), after)
    except Exception as error:
        error.add_note(f"seed {seed}: {pattern!r} {keywords}\nx: {x!r:.600}\nout: {out!r:.600}")
        raise
