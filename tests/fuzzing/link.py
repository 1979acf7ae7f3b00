"""Transfers in each direction, with any views, patterns, factors and `memory`, against the host's own
result."""

import random

import arrays_for_tests as reference
import devices
import numpy as np
import pytest
from emulator.card import Card, RealCard
from fuzz import draw_shape, draw_view
from fuzzing import nibbles, virtual
from fuzzing.epilogue import draw_pattern

import cuttpy
from cuttpy._arrays.link.virtual import crosses_in_parts, is_even
from cuttpy._request.virtual import MEMBER, members, replaced

# The emulator compiles each pair that it meets, for seconds.
PAIRS = [("f4", "f4"), ("u1", "u1"), ("u1", "f4"), ("f4", "f2")]
PLACES = [("cpu", 0), ("cpu", 0), (0, "cpu"), (0, "cpu"), (0, 1)]


def check(seed, device, most_bytes, card=None):
    if card is None:
        with pytest.MonkeyPatch.context() as monkeypatch:
            card = RealCard() if device.name == "gpu" else Card(monkeypatch)
            check(seed, device, most_bytes, card)
            return card.finish()
    rng = random.Random(seed)
    origin, target = rng.choice(PLACES)
    if rng.random() < 0.3:
        return check_virtual(seed, rng, card, origin, target, most_bytes // 8)
    src, dst = map(np.dtype, rng.choice(PAIRS))
    shape, keywords = draw_shape(rng, 4, most_bytes // rng.choice([1, 4, 50])), {}
    pattern, keywords["lengths"], _, _ = draw_pattern(rng, shape)
    if dst == "u1" and rng.random() < 0.5:
        pattern, keywords["lengths"], shape, _ = nibbles.draw_case(rng, 2, most_bytes // 4)
        keywords["bits"] = 4
    x, _ = draw_view(rng, shape, src, aligned=True, writable=False)
    x[...] = reference.random_numbers(shape, src, seed)

    def put(array, place):
        return array if place == "cpu" else card.put(array, place)

    def get(array):
        return array if isinstance(array, np.ndarray) else card.get(array)

    placed = {}
    if src != dst:
        keywords |= {"dtype": dst, "alpha": rng.choice([1, -0.3]), "bias": rng.choice([0, 2])}
        if shape and rng.random() < 0.6:
            axis = rng.randrange(len(shape))
            own = (shape[axis],) + (1,) * (len(shape) - 1 - axis)
            keywords["alpha"] = reference.random_numbers(own, "f4", seed + 2)
            placed["alpha"] = put(keywords["alpha"], rng.choice([origin, target]))
    order = rng.choice("CCF")
    expected = cuttpy.transpose(x, pattern, order=order, **keywords)
    placed["memory"] = rng.choice([None, max(x.nbytes // rng.choice([1, 3]), 4096)])

    try:
        if rng.random() < 0.4:
            result = cuttpy.transpose(
                put(x, origin), pattern, order=order, device=target, **keywords | placed
            )
            return reference.assert_same(get(result), expected)
        out, memory = draw_view(rng, expected.shape, dst, aligned=True, writable=True)
        out[...] = reference.random_numbers(out.shape, dst, seed + 1)
        keywords["beta"] = rng.choice([0, 0, 0.5 * (src != dst)])
        wanted, there = memory.copy(), put(memory, target)
        offset = out.ctypes.data - memory.ctypes.data
        cuttpy.transpose(x, pattern, out=np.ndarray(out.shape, dst, wanted, offset, out.strides), **keywords)
        view = out if target == "cpu" else card.view(there, out.shape, dst, offset, out.strides)
        cuttpy.transpose(put(x, origin), pattern, out=view, **keywords | placed)
        return reference.assert_same(get(there), wanted)
    except Exception as error:
        where = f"from {origin} to {target}, memory {placed['memory']}"
        error.add_note(f"seed {seed}: {src} to {dst}, {shape} {x.strides} by {pattern}, {where}, {keywords}")
        raise


def check_virtual(seed, rng, card, origin, target, most_bytes):
    sources, result = rng.choice([(["f4"], "f4"), (["u1"], "f4"), (["u1", "f2"], "f4"), (["f4"], "f2")])
    sources, result, host = [np.dtype(each) for each in sources], np.dtype(result), devices.Host()
    pattern, lengths, shape, moved = virtual.draw_pattern(rng, draw_shape(rng, 4, most_bytes))
    x, labels = virtual.Tree(rng, host, sources, result, False).draw(shape, rng.choice([0, 1, 2, 3]))
    out, _ = virtual.Tree(rng, host, [result], result, True).draw(moved(labels).shape, rng.choice([0, 1, 2]))
    keywords = {"lengths": lengths, "dtype": result}
    if sources != [result]:
        keywords |= {"alpha": rng.choice([1, -0.3]), "bias": np.arange(shape[-1], dtype="f4") if shape else 2}

    # Only the source can convert such a virtual array, and of two GPUs one must be able to.
    needs_aligned_x = target != "cpu" or not (is_even(x) or crosses_in_parts(x))

    def put(tree, place):
        def copy(array):
            """The trees are drawn for the host, and have misaligned members."""
            if place == "cpu":
                return array.copy()
            return card.put(np.require(array, None, "A") if tree is x and needs_aligned_x else array, place)

        def other(array):
            """The stand-in cannot upload indices that outgrow a kernel's parameters."""
            return card.put(array.copy(), place) if place != "cpu" and array.size > 200 else array

        return replaced(tree, lambda role, array: copy(array) if role == MEMBER else other(np.asarray(array)))

    memory, there = rng.choice([None, 4096]), put(out, target)
    try:
        cuttpy.transpose(
            x if origin == "cpu" else put(x, origin), pattern, out=there, memory=memory, **keywords
        )
        cuttpy.transpose(x, pattern, out=out, **keywords)
        for got, expected in zip(members(there), members(out), strict=True):
            reference.assert_same(got if target == "cpu" else card.get(got), expected)
    except Exception as error:
        where = f"from {origin} to {target}, memory {memory}"
        error.add_note(f"seed {seed}: {pattern!r}, {where}\nx: {x!r:.600}\nout: {out!r:.600}")
        raise
