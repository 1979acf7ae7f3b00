"""Any pattern between any two of a chunked dataset, a mapped file and an array, in a few slabs' memory."""

import math
import random
import tempfile

import arrays_for_tests as reference
import numpy as np
import pytest
from datasets_for_tests import Counted
from fuzz import draw_shape

import cuttpy
from cuttpy._planner import transfers


def draw_groups(rng, parts, merging):
    groups = []
    for part in parts:
        if groups and rng.random() < merging:
            groups[-1].append(part)
        else:
            groups.append([part])
    if merging and rng.random() < 0.1:
        groups.insert(rng.randint(0, len(groups)), [])
    return groups


def draw_pattern(rng, parts):
    """The pattern, its lengths, the input's shape, and a function that gives the result."""
    axes, merging = rng.sample(range(len(parts)), len(parts)), rng.choice([0, 0.4]) * all(parts)
    sides = draw_groups(rng, range(len(parts)), merging), draw_groups(rng, axes, merging)
    shape, result = ([math.prod(parts[part] for part in group) for group in side] for side in sides)
    if not merging:
        return axes, None, shape, lambda x: x.transpose(axes)
    words = [" ".join(f"({' '.join(f'a{part}' for part in group)})" for group in side) for side in sides]
    lengths = {f"a{part}": length for part, length in enumerate(parts)}
    return " -> ".join(words), lengths, shape, lambda x: x.reshape(parts).transpose(axes).reshape(result)


def draw_store(rng, values, file, kinds):
    """What to pass, and an array on the same items."""
    kind = rng.choice(kinds)
    if kind == "mapped" and values.size:
        array = np.memmap(file, values.dtype, "w+", rng.choice([0, 5000]), values.shape, rng.choice("CF"))
        array = np.flip(array) if values.ndim and rng.random() < 0.3 else array
        array[...] = values
        return array, np.asarray(array)
    values = values.copy()
    if kind == "array":
        return values, values
    chunks = tuple(rng.choice([1, max(n, 1), rng.randint(1, n + 1)]) for n in values.shape)
    return Counted(values, chunks if kind == "chunked" else None), values


def check(seed, device, most_bytes):
    if device.name != "cpu":
        return
    rng = random.Random(seed)
    scaled = rng.random() < 0.3
    dtype = np.dtype(rng.choice(["i2", ">f4", "f4", "f8"] if scaled else ["u1", ">i2", "V3", "V8", "V20"]))
    axes, lengths, shape, arrange = draw_pattern(
        rng, draw_shape(rng, dtype.itemsize, min(most_bytes, 60_000))
    )
    lengths = lengths or None
    draw = reference.random_numbers if scaled else reference.random_bytes
    values, keywords = draw(shape, dtype, seed), {"threads": rng.choice([None, None, 1])}
    if scaled:
        keywords |= {"alpha": rng.choice([1, -0.3]), "dtype": rng.choice(["u1", "f2", "f4", ">f4", "f8"])}
        if shape and rng.random() < 0.6:
            axis = rng.randrange(len(shape))
            for name in rng.sample(["alpha", "bias"], rng.randint(1, 2)):
                own = (shape[axis], *[1] * (len(shape) - 1 - axis))
                keywords[name] = np.random.default_rng(rng.getrandbits(32)).uniform(-3, 3, own)
    before = draw(arrange(values).shape, np.dtype(keywords.get("dtype", dtype)), seed + 1)
    memory = max(values.nbytes // rng.choice([1, 3, 10, 40]), 1)

    with (
        tempfile.TemporaryFile() as one,
        tempfile.TemporaryFile() as other,
        pytest.MonkeyPatch.context() as patch,
    ):
        # At this size, only costs without their fixed parts ever choose two passes or several slabs.
        for name in ("CHUNK_COST", "CALL_COST", "BLOCK_COST") if seed % 4 else ():
            patch.setattr(transfers, name, 200)
        x, _ = draw_store(rng, values, one, ["chunked"] * 4 + ["plain", "mapped", "array"])
        out, written = draw_store(rng, before, other, ["chunked"] * 4 + ["plain", "mapped", "array"])
        if rng.random() < 0.2:
            out, keywords["order"] = None, rng.choice("CF")
        elif scaled:
            keywords["beta"] = rng.choice([0, 2])
        try:
            if scaled:
                expected = cuttpy.transpose(
                    values, axes, lengths=lengths, out=None if out is None else before.copy(), **keywords
                )
            else:
                expected = arrange(values)
            result = cuttpy.transpose(x, axes, lengths=lengths, out=out, memory=memory, **keywords)
            assert result is out if out is not None else result.flags[keywords["order"]]
            reference.assert_same(result if out is None else written, expected)
            for side in x, out:
                assert getattr(side, "largest", 0) <= max(memory, before.itemsize, dtype.itemsize) or (
                    side is out and (isinstance(x, np.ndarray) or before.itemsize > dtype.itemsize)
                )
        except Exception as error:
            error.add_note(f"seed {seed}: {dtype} {shape} {axes} {lengths} {keywords} memory={memory}")
            raise
