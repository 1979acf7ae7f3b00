"""Every conversion, with every kind of alpha, bias and beta, between random views."""

import random

import arrays_for_tests as reference
import numpy as np
from fuzz import draw_shape, draw_view

import cuttpy
from cuttpy._request import epilogue

RESULTS = [np.dtype(name) for name in epilogue.RESULTS]
SOURCES = RESULTS + [np.dtype(name) for name in ("bool", "int32", "uint32", "int64", "uint64")]
PAIRS = [(src, dst) for src in SOURCES for dst in RESULTS if dst.kind == "c" or src.kind != "c"]
# The emulator compiles each pair that it meets, for seconds.
FEW_PAIRS = [(np.dtype(src), np.dtype(dst)) for src, dst in [("u1", "f4"), (">f8", "u1"), ("f4", "c8")]]


def draw_pair(rng, device):
    if device.name == "emulated":
        return rng.choice(FEW_PAIRS)
    if device.name == "gpu":  # CuPy holds neither float8 nor the other byte order
        return rng.choice([pair for pair in PAIRS if "float8" not in pair[0].name + pair[1].name])
    return [
        dtype.newbyteorder() if dtype.itemsize > 1 and rng.random() < 0.2 else dtype
        for dtype in rng.choice(PAIRS)
    ]


def draw_factor(rng, device, shape, axis, is_complex, numbers):
    """As it is passed, and as an array that broadcasts."""
    if axis is None or rng.random() < 0.3:
        number = rng.choice(numbers + [0.5 - 1.5j] * is_complex)
        return number, number
    dtype = rng.choice(["f4", "f8", "f2", "i2"] + ["c8", "c16"] * is_complex)
    own = (1,) * rng.randint(0, axis) + (shape[axis],) + (1,) * (len(shape) - 1 - axis)
    values, _ = draw_view(rng, own, np.dtype(dtype), aligned=True, writable=True)
    values[...] = reference.random_numbers(own, dtype, rng.getrandbits(32))
    if device.name == "emulated":  # it has no upload, and converts no table
        return (values, values) if values.size <= 4 else (2, 2)
    return rng.choice([values, values.tolist() if values.size else values, device.put(values)]), values


def draw_pattern(rng, shape):
    """Splits some axes in two. Gives the pattern, its lengths, the parts, and their order."""
    groups, lengths = [], {}
    for axis, length in enumerate(shape):
        divisor = rng.choice([2, 3, 4])
        splits = length and length % divisor == 0 and len(lengths) < len(shape) and rng.random() < 0.3
        group = {f"a{axis}": length // divisor, f"b{axis}": divisor} if splits else {f"a{axis}": length}
        groups.append(f"({' '.join(group)})")
        lengths |= group
    names = list(lengths)
    axes = rng.sample(range(len(names)), len(names))
    if len(names) == len(shape):
        return axes, None, shape, axes
    return f"{' '.join(groups)} -> {' '.join(names[i] for i in axes)}", lengths, [*lengths.values()], axes


def check(seed, device, most_bytes):
    rng = random.Random(seed)
    src, dst = draw_pair(rng, device)
    shape = draw_shape(rng, max(src.itemsize, dst.itemsize), most_bytes // rng.choice([1, 1, 4, 50]))
    pattern, lengths, parts, axes = draw_pattern(rng, shape)
    aligned, is_complex = device.name != "cpu", dst.kind == "c"
    x, _ = draw_view(rng, shape, src, aligned=aligned, writable=True)
    x[...] = reference.random_numbers(shape, src, seed)
    axis = rng.randrange(len(shape)) if shape and rng.random() < 0.7 else None
    alpha, alphas = draw_factor(rng, device, shape, axis, is_complex, [1, 1, -0.3, 100])
    bias, biases = draw_factor(rng, device, shape, axis, is_complex, [0, 0, 0.5, -7])
    keywords = {"alpha": alpha, "bias": bias, "conj": rng.random() < 0.5, "dtype": dst, "lengths": lengths}
    keywords["threads"] = rng.choice([None, None, 1, 3])

    def moved(values):
        return np.broadcast_to(values, shape).reshape(parts).transpose(axes) if np.ndim(values) else values

    out, beta = None, 0
    if rng.random() < 0.6:
        out, memory = draw_view(rng, moved(x).shape, dst, aligned=aligned, writable=True)
        out[...] = reference.random_numbers(out.shape, dst, seed + 1)
        beta = rng.choice([0, 0, 1, -0.3] + [2j] * is_complex)
    expected = reference.scaled(moved(x), out, dst, moved(alphas), beta, keywords["conj"], moved(biases))

    try:
        if out is None:
            result = cuttpy.transpose(device.put(x), pattern, order=rng.choice("CCF"), **keywords)
            reference.assert_same(device.get(result), expected)
        else:
            wanted = memory.copy()
            np.ndarray(out.shape, dst, wanted, out.ctypes.data - memory.ctypes.data, out.strides)[...] = (
                expected
            )
            cuttpy.transpose(device.put(x), pattern, out=device.put(out), beta=beta, **keywords)
            reference.assert_same(device.get(device.put(memory)), wanted)
    except Exception as error:
        where = f"axis {axis}, out {out is not None and out.strides}"
        error.add_note(f"seed {seed}: {src} to {dst}, {shape} {x.strides} by {pattern}, {where}, beta {beta}")
        raise
