"""Random patterns with groups, in either order, against NumPy's reshape and transpose."""

import math
import random

import arrays_for_tests as reference
import numpy as np
from fuzz import ITEM_SIZES, draw_shape, draw_view

import cuttpy


def draw_groups(rng, parts):
    """Consecutive runs of `parts`, some of them empty."""
    groups = []
    for part in parts:
        if not groups or rng.random() < 0.6:
            groups += [[] for _ in range(1 + (rng.random() < 0.1))]
        groups[-1].append(part)
    return groups + [[]] * (rng.random() < 0.1)


def draw_pattern(rng, parts):
    """A pattern, its lengths, the input's shape, and what NumPy makes of such an input."""
    axes = rng.sample(range(len(parts)), len(parts))
    before, after = draw_groups(rng, range(len(parts))), draw_groups(rng, axes)

    def spelled(group):
        names = " ".join(f"a{part}" for part in group)
        return rng.choice(["1", "()"]) if not group else names if len(group) == 1 else f"({names})"

    def merged(groups):
        return tuple(math.prod(parts[part] for part in group) for group in groups)

    lengths = {}
    for group in filter(None, before):
        left_out = rng.choice([None, *group, *group]) if all(parts[part] for part in group) else None
        lengths |= {f"a{part}": parts[part] for part in group if part != left_out}
    pattern = " -> ".join(" ".join(map(spelled, side)) for side in (before, after))
    return pattern, lengths, merged(before), lambda x: x.reshape(parts).transpose(axes).reshape(merged(after))


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    converts = rng.random() < 0.2
    dtype = np.dtype("u1" if converts else f"V{rng.choice(ITEM_SIZES)}")
    parts = draw_shape(rng, dtype.itemsize, most_bytes // rng.choice([1, 4, 50]))
    pattern, lengths, shape, in_numpy = draw_pattern(rng, parts)
    aligned = device.name == "gpu" or (converts and device.name != "cpu")
    x, _ = draw_view(rng, shape, dtype, aligned=aligned, writable=False)
    expected, order = in_numpy(x), rng.choice("CF")
    keywords = {"lengths": lengths, "order": order}
    if converts:
        expected, keywords["dtype"] = expected.astype(np.float32), np.float32
    try:
        if rng.random() < 0.5:
            result = device.get(cuttpy.transpose(device.put(x), pattern, **keywords))
            assert result.flags[order]
            reference.assert_same(result, expected)
        else:
            out, memory = draw_view(rng, expected.shape, expected.dtype, aligned=aligned, writable=True)
            wanted, first = memory.copy(), out.ctypes.data - memory.ctypes.data
            np.ndarray(out.shape, out.dtype, wanted, first, out.strides)[...] = expected
            cuttpy.transpose(device.put(x), pattern, out=device.put(out), **keywords)
            reference.assert_same(device.get(device.put(memory)), wanted)
    except Exception as error:
        error.add_note(f"seed {seed}: {pattern!r} {dtype} {x.shape} {x.strides} {keywords}")
        raise
