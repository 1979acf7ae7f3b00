"""Random cases for driver.cpp, with NumPy's results. Each function lists the fields that the driver reads."""

import math
import random
import re
import struct
from pathlib import Path

import arrays_for_tests as reference
import nests
import numpy as np
import tunings
from fuzz import ITEM_SIZES, draw_shape, draw_view
from fuzzing.epilogue import PAIRS
from fuzzing.inplace import draw_case
from fuzzing.sums import DTYPES, expected_sum

from cuttpy._backends.cpu import machine
from cuttpy._planner import inplace
from cuttpy._planner.inplace.steps import Copy, Cycles
from cuttpy._planner.inplace.tuning import for_host
from cuttpy._request.channels import find_channels
from cuttpy._request.epilogue import Epilogue
from cuttpy._request.key import make_key
from cuttpy._request.layout import c_strides
from cuttpy._request.native import native

MACHINE_FIELDS = re.findall(r" X\((\w+)\)", (Path(__file__).parents[1] / "native/host/machine.h").read_text())


def encode(field):
    """A list has its length before its items, and a tuple does not."""
    if isinstance(field, (list, tuple)):
        return b"".join(map(encode, [len(field), *field] if isinstance(field, list) else field))
    if isinstance(field, complex):
        field = struct.pack("<dd", field.real, field.imag)
    if isinstance(field, str):
        field = field.encode()
    return struct.pack("<q", len(field)) + field if isinstance(field, bytes) else struct.pack("<q", field)


def array(view, memory=None, expected=None):
    """The bytes that a view spans, before the case and after it. With no `expected`, it is read-only."""
    memory = view.reshape(-1).view(np.uint8) if memory is None else memory
    low, high, first = (
        each - memory.ctypes.data for each in (*np.lib.array_utils.byte_bounds(view), view.ctypes.data)
    )
    after = b""
    if expected is not None:
        wanted = memory.copy()
        np.ndarray(view.shape, view.dtype, wanted, first, view.strides)[...] = expected
        after = wanted[low:high].tobytes()
    return memory[low:high].tobytes(), after, expected is not None, first - low


def epilogue(src, dst, conj=False):
    names = [each.name.replace("bool", "bool_") + "_swapped" * (not each.isnative) for each in (src, dst)]
    return Epilogue(*names, conj and src.kind == "c")


def items(size, converts=None):
    return size, *(converts or ("", "", False))


def shape_of(rng, size, most_bytes):
    while math.prod(shape := draw_shape(rng, size, most_bytes)) == 0:
        pass
    return shape, tuple(rng.sample(range(len(shape)), len(shape)))


def copied_shape(rng, size, most_bytes):
    """A third of these are matrices of a few cache lines each way, as the `lines` route needs."""
    if rng.random() < 2 / 3:
        return shape_of(rng, size, most_bytes)
    tile = max(1, 64 // size)
    shape = [rng.choice([tile * rng.randint(2, 9), rng.randint(2 * tile, 3 * tile + 40)]) for _ in range(2)]
    return (rng.choice([1, 1, 2]), *shape), rng.choice([(0, 2, 1), (2, 0, 1), (2, 1, 0)])


def view(rng, shape, dtype, writable=True):
    """Some floats are tiny, so that flushing subnormals would change the result."""
    has_numbers = not dtype.name.startswith("void")
    x, memory = draw_view(rng, shape, dtype, aligned=False, writable=writable or has_numbers)
    if has_numbers:
        x[...] = reference.random_numbers(shape, dtype, rng.getrandbits(32))
    if dtype in (np.float32, np.complex64) and rng.random() < 0.3:
        x *= np.float32(1e-39)
    return x, memory


def loops(moved, out):
    return [*zip(out.shape, moved.strides, out.strides, strict=True)]


def factor_tables(values, alpha, bias, shape, strides, size):
    """`alpha` and `bias` are views of the two `values`, with the axes of the result."""
    channels = find_channels(
        shape, strides, size, *[np.broadcast_to(each, shape).strides for each in (alpha, bias)]
    )
    held = [
        (int(each.dtype.kind == "c"), native.FACTOR_FORMATS.get(each.dtype.name, 0), first, array(each))
        for each, first in zip(values, channels.firsts, strict=True)
    ]
    return 1, tuple(held), channels.low, channels.cycle, list(channels.levels)


def copy(rng, most_bytes, threads):
    dtype = np.dtype(f"V{rng.choice(ITEM_SIZES)}")
    shape, axes = copied_shape(rng, dtype.itemsize, most_bytes)
    x, source = view(rng, shape, dtype, writable=False)
    moved = x.transpose(axes)
    out, target = view(rng, moved.shape, dtype)
    arrays = array(x, source), array(out, target, moved)
    return "copy", items(dtype.itemsize), arrays, 1 + 0j, 0j, 0, loops(moved, out)


def scaled(rng, most_bytes, threads):
    """Half of these have a factor or a bias for each channel."""
    src, dst = (
        each.newbyteorder() if each.itemsize > 1 and rng.random() < 0.1 else each
        for each in rng.choice(PAIRS)
    )
    if rng.random() < 0.25:
        src = dst = np.dtype(rng.choice(DTYPES))
    shape, axes = copied_shape(rng, max(src.itemsize, dst.itemsize), most_bytes)
    x, source = view(rng, shape, src)
    moved, converts = x.transpose(axes), epilogue(src, dst, rng.random() < 0.5)
    out, target = view(rng, moved.shape, dst)
    numbers = [1, -0.3, 2] + [0.5 - 1.5j] * (dst.kind == "c")
    alpha, beta, bias, tables = rng.choice(numbers), rng.choice([0, 0, *numbers]), 0, 0
    factors = complex(alpha), complex(beta)
    if rng.random() < 0.5 and math.prod(shape) > 1:
        wide = np.dtype(converts.arithmetic)
        values = [
            reference.random_numbers(
                [rng.choice([1, length]) for length in shape],
                rng.choice([wide, np.finfo(wide).dtype, "f2", "bfloat16"]),
                rng.getrandbits(32),
            )
            for _ in range(2)
        ]
        alpha, bias = (each.transpose(axes) for each in values)
        tables = factor_tables(values, alpha, bias, out.shape, out.strides, dst.itemsize)
        factors = 1 + 0j, complex(beta)
    expected = reference.scaled(moved, out, dst, alpha, beta, converts.conj, bias)
    arrays = array(x, source), array(out, target, expected)
    return "copy", items(src.itemsize, converts), arrays, factors, tables, loops(moved, out)


def summed(rng, most_bytes, threads):
    dtype, shape = np.dtype(rng.choice(DTYPES)), ()
    while math.prod(shape) < 2:
        shape, _ = shape_of(rng, dtype.itemsize, most_bytes)
    numbers = [1, -0.3, 2] + [0.5 - 1.5j] * (dtype.kind == "c")
    out, target = view(rng, shape, dtype)
    order = sorted([axis for axis, n in enumerate(shape) if n > 1], key=lambda axis: abs(out.strides[axis]))
    beta, terms, fields = rng.choice([0, *numbers]), [], []
    for k in range(rng.choice([2, 3, 5])):
        alpha, keep, axes = rng.choice(numbers), 1 if k else beta, rng.sample(range(len(shape)), len(shape))
        x, source = view(rng, [shape[axes.index(axis)] for axis in range(len(shape))], dtype)
        converts = epilogue(dtype, dtype) if (alpha, keep) != (1, 0) else None
        strides = [x.strides[axes[axis]] for axis in order]
        terms.append((alpha, x, axes))
        fields.append(
            (items(dtype.itemsize, converts), array(x, source), strides, complex(alpha), complex(keep))
        )
    lengths = [shape[axis] for axis in order]
    slab = [-(-length // rng.choice([1, 1, 2, 3])) for length in lengths]
    result = array(out, target, expected_sum(terms, out, beta))
    return "sum", result, lengths, [out.strides[axis] for axis in order], slab, rng.random() < 0.5, fields


def batch(rng, most_bytes, threads):
    src, dst = map(
        np.dtype, rng.choice([("V1", "V1"), ("V12", "V12"), ("f4", "f4"), ("u1", "f4"), ("c16", "c16")])
    )
    numbers, count = [1] + [-0.3, 2] * (src.kind != "V"), rng.choice([1, 7, 40])
    beta, sources, results, blocks = rng.choice([0, *numbers[1:]]), [], [], []
    for i in range(count):
        if not i or rng.random() < 0.6:
            shape, axes = shape_of(rng, dst.itemsize, max(64, 2 * most_bytes // count))
        x, source = view(rng, shape, src, writable=False)
        alpha, moved = rng.choice(numbers), x.transpose(axes)
        out, target = view(rng, moved.shape, dst)
        expected = moved if src.kind == "V" else reference.scaled(moved, out, dst, alpha, beta)
        sources.append((array(x, source), list(x.shape), list(x.strides)))
        results.append((array(out, target, expected), list(out.shape), list(out.strides)))
        blocks.append((list(axes), complex(alpha)))
    converts = None if src.kind == "V" else epilogue(src, dst)
    return "batch", items(src.itemsize, converts), count, *sources, *results, *blocks, complex(beta)


def in_place(rng, most_bytes, threads):
    """Its steps share only a megabyte or more among threads, so each kind of step gets large cases too."""
    size = rng.choice([1, 2, 4, 8, 12, 16])
    side = math.isqrt(most_bytes // size)
    large = [
        ((side, side), (1, 0)),
        ((side - 7, side + 4), (1, 0)),
        ((side // 8, side // 16, 128), (1, 0, 2)),
    ]
    shape, axes = rng.choice(large) if most_bytes > 500_000 else draw_case(rng, size, most_bytes)
    key, schedule = make_key(shape, axes, size, "cpu"), None
    x = reference.random_bytes(shape, f"V{size}", rng.getrandbits(32))
    if not x.size:
        return in_place(rng, most_bytes, threads)
    memory = 64 + x.nbytes // rng.choice([2, 5, 20])
    while not (schedule := inplace.schedule(key, memory, threads, for_host(threads))):
        memory *= 2

    def program(pattern):
        return items(pattern.item_bytes), list(pattern.loops)

    steps = []
    for step in schedule.steps:
        if isinstance(step, Copy):
            fields = step.from_scratch, step.src, step.to_scratch, step.dst, program(step.pattern)
        elif isinstance(step, Cycles):
            fields = list(step.loops), [step.run_bytes, *step[2:]]
        else:
            runs = tuple(
                [(each.item_bytes, list(each.loops)) for each in (step.first_runs, step.second_runs)]
            )
            places = list(step.square or ()), [step.first, step.second, step.threads]
            fields = runs, program(step.there), program(step.back), list(step.grid), step.buffer_bytes, places
        steps.append((type(step).__name__, fields))
    scratch = bytes(schedule.scratch_bytes), b"", True, 0
    return "inplace", array(x, None, x.transpose(axes).reshape(shape)), scratch, steps


def virtual(rng, most_bytes, threads):
    call, constants = nests.Call(rng, min(most_bytes, 100_000)), bytearray()
    size, expected = call.dtype.itemsize, {id(member): items for member, items in call.expected()}
    kinds = [(items(each.itemsize, call.converts and epilogue(each, call.dtype)), 0) for each in call.dtypes]

    def nest(node, is_out):
        if node.kind == "member":
            name, kind = (
                "result" if node is call.out else "member",
                0 if is_out else call.dtypes.index(node.array.dtype),
            )
            return (
                name,
                array(node.array, node.memory, expected.get(id(node))),
                kind,
                list(node.shape),
                list(node.array.strides),
            )
        parts, own = [nest(part, is_out) for part in node.parts], node.array
        if node.kind == "pad" and not is_out:
            parts.append(
                (
                    "fill",
                    len(constants),
                    len(kinds),
                    list(node.shape),
                    list(np.broadcast_to(own, node.shape).strides),
                )
            )
            constants.extend(own.tobytes())
        indices = (array(own), own.size, own.itemsize, own.itemsize, is_out) if node.kind == "take" else ()
        return node.kind, parts, node.numbers, indices

    trees, shape = (nest(call.x, False), nest(call.out, True)), call.out.shape
    is_virtual, varies, tables = call.out.kind != "member", np.ndim(call.alpha) > 0, 0
    strides = c_strides(shape, size) if is_virtual else call.out.array.strides
    if varies:
        moved = [call.moved(np.broadcast_to(each, call.x.shape)) for each in (call.alpha, call.bias)]
        tables = factor_tables([call.alpha, call.bias], *moved, shape, strides, size)
    plan = [*kinds, (items(size), -1)], bytes(constants), math.prod(shape) * size, varies, is_virtual
    arrangement = call.parts, call.splits, call.axes, [1] * len(shape)
    at_strides = [strides[call.axes.index(part)] for part in range(len(shape))]
    return "virtual", plan, trees, arrangement, at_strides, 1 + 0j, complex(call.beta), tables


# Their number is prime, so that each kind meets every size and core below.
KINDS = [copy] * 12 + [scaled] * 6 + [summed, summed, batch, in_place, in_place] + [virtual] * 6


def write_cases(path, monkeypatch, count):
    """After the first third, the machine is so small that most cases take many boxes and threads."""
    with path.open("wb") as file:
        for seed in range(count):
            if seed == count // 3:
                tunings.shrink_the_machine(monkeypatch)
            tunings.use_host(monkeypatch, core="intel-large-l2" if seed % 2 else "generic")
            rng, kind, fields = random.Random(seed), KINDS[seed % len(KINDS)], machine.HOST.fields()
            threads = rng.choice([1, 2, 3, 5, 9])
            most_bytes = (
                1_200_000 if seed % (4 if kind is in_place else 10 if kind is copy else 30) == 0 else 40_000
            )
            head = tuple([int(fields[name]) for name in MACHINE_FIELDS]), threads
            file.write(encode(encode((head, kind(rng, most_bytes // rng.choice([1, 1, 1, 4]), threads)))))
