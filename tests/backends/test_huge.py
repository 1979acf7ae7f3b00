"""Offsets past 2**31 and 2**32. The emulator runs only the blocks that hold chosen elements."""

import math
import mmap

import emulator
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cuttpy
from cuttpy._backends.cuda.devices import import_cupy
from cuttpy._planner.boxes import ceil_div
from cuttpy._request.spec import layout_of

SRC, DST = 0x2000_0000_0000, 0x3000_0000_0000
GENERIC_BLOCK_ELEMENTS = 1024
CASES = [
    ((5800, 5800, 64), (2, 0, 1), "u1", None, 32),
    ((5800, 5800, 64), (1, 0, 2), "u1", None, 32),
    ((46340, 46341), (1, 0), "u1", None, 32),
    ((65535, 65533), (1, 0), "u1", None, 32),
    ((65537, 65539), (1, 0), "u1", None, 64),
    ((40000, 30000), (1, 0), "f4", None, 64),
    ((3000, 1000, 512), (1, 0, 2), "f4", None, 64),
    ((2, 2), (1, 0), "u1", (2147483656, 1), 32),
    ((3, 2), (1, 0), "u1", (2147483656, 1), 64),
    ((65537, 40000), (1, 0), "u1", (0, 0), 32),
    ((65537, 40000), (1, 0), "u1", (100, 0), 64),
]


def probes(shape, axes, size):
    """The corners, and the elements on either side of 2**31 and 2**32 bytes in both arrays."""
    count = math.prod(shape)
    numbers = [
        n for n in (0, count - 1, *[2**bits // size + d for bits in (31, 32) for d in (-1, 0)]) if n < count
    ]
    found = {tuple(map(int, np.unravel_index(n, shape))) for n in numbers}
    for n in numbers:
        index = np.unravel_index(n, [shape[axis] for axis in axes])
        found.add(tuple(int(index[axes.index(axis)]) for axis in range(len(shape))))
    return sorted(found)


def block_of(recipe, dst_offset):
    loops = recipe.problem.loops
    box, block = recipe.tiling.staging.box if recipe.tiling else [1] * len(loops), 0

    def place(i):
        """The generic kernel's first loop is its fastest, and so are the tiled kernel's cut loops."""
        stride = loops[i].src_stride if recipe.choice.block_order == "src" else loops[i].dst_stride
        return box[i] == 1 if recipe.tiling else i > 0, stride

    for i in sorted(range(len(loops)), key=place, reverse=True):
        length, _, stride = loops[i]
        block = block * ceil_div(length, box[i]) + dst_offset // stride % length // box[i]
    return block if recipe.tiling else block // GENERIC_BLOCK_ELEMENTS


@pytest.mark.parametrize(("shape", "axes", "dtype", "strides", "bits"), CASES)
def test_first_last_and_boundary_blocks(shape, axes, dtype, strides, bits):
    spec = cuttpy.ArraySpec(shape, dtype, strides=strides, device="sm_90")
    plan = cuttpy.plan(spec, axes)
    variant = plan._executable.planned(0, 0)
    launch, out_spec = variant.launch, cuttpy.ArraySpec(plan.out_shape, dtype)
    assert launch.index_bits == bits
    src, dst = (
        emulator.Span(base, base + layout_of(each).span[1], True)
        for base, each in [(SRC, spec), (DST, out_spec)]
    )
    memory = emulator.Memory([src, dst])
    x = np.ndarray(shape, dtype, memory.bytes(src), 0, spec.strides)
    out = np.ndarray(plan.out_shape, dtype, memory.bytes(dst))
    places = {index: tuple(index[axis] for axis in axes) for index in probes(shape, axes, x.itemsize)}
    for value, index in enumerate(places, 1):
        x[index] = value
    blocks = {block_of(variant.recipe, int(np.dot(place, out.strides))) for place in places.values()}
    assert {0, launch.blocks - 1} <= blocks
    args = launch.arguments(SRC, DST, 1, 0)
    emulator.launch(variant.kernel, sorted(blocks), launch.threads, launch.shared_bytes, args, memory)
    assert [out[place] for place in places.values()] == [x[index] for index in places]


def test_a_few_elements_over_a_huge_span_on_the_host():
    x = as_strided(np.frombuffer(mmap.mmap(-1, 2**32 + 4096), np.uint8), (3, 2), (2147483656, 1))
    x[...] = [[1, 2], [3, 4], [5, 6]]
    assert cuttpy.transpose(x).tolist() == [[1, 3, 5], [2, 4, 6]]
    cuttpy.transpose(np.uint8([[7, 8, 9], [1, 2, 3]]), out=x)
    assert x.tolist() == [[7, 1], [8, 2], [9, 3]]


@pytest.mark.large
@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("shape", "axes"), [case[:2] for case in CASES[:3]])
def test_whole_arrays_of_2_gib(shape, axes, where):
    x = np.zeros(shape, np.uint8)
    chosen = probes(shape, axes, 1)
    for value, index in enumerate(chosen, 1):
        x[index] = value
    out = (
        cuttpy.transpose(x, axes)
        if where == "cpu"
        else cuttpy.transpose(import_cupy().asarray(x), axes).get()
    )
    assert [out[tuple(index[axis] for axis in axes)] for index in chosen] == [x[index] for index in chosen]
    assert np.count_nonzero(out) == len(chosen)
