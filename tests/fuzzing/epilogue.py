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
# CuPy holds the first four.
FACTOR_DTYPES = ["f4", "f8", "f2", "i2", "f4", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]


def draw_pair(rng, device):
    if device.name == "emulated":
        return rng.choice(FEW_PAIRS)
    if device.name == "gpu":  # CuPy holds neither float8 nor the other byte order
        return rng.choice([pair for pair in PAIRS if "float8" not in pair[0].name + pair[1].name])
    return [
        dtype.newbyteorder() if dtype.itemsize > 1 and rng.random() < 0.2 else dtype
        for dtype in rng.choice(PAIRS)
    ]


def draw_factor(rng, device, shape, parts, is_complex, numbers):
    """As it is passed, and broadcast to the parts. It varies along none, one or several axes."""
    if not shape or rng.random() < 0.4:
        number = rng.choice(numbers + [0.5 - 1.5j] * is_complex)
        return number, number
    dtypes = FACTOR_DTYPES[: 4 if device.name == "gpu" else None]
    dtype = np.dtype(rng.choice(dtypes + ["c8", "c16"] * is_complex))
    against, share = rng.choice([shape, parts]), rng.choice([0, 0, 0.5, 0.5, 1])
    own = [length if rng.random() < share else 1 for length in against]
    axis = rng.randrange(len(own))
    own[axis] = against[axis]
    while own[0] == 1 and len(against) == len(shape) and len(own) > 1 and rng.random() < 0.5:
        del own[0]
    values, _ = draw_view(rng, own, dtype, aligned=True, writable=True)
    values[...] = reference.random_numbers(own, "f4" if "8_" in dtype.name else dtype, rng.getrandbits(32))
    if "e8m0" in dtype.name:
        values.view("u1")[...] = 120 + values.view("u1") % 16
    spread = np.broadcast_to(values.astype("c16" if dtype.kind == "c" else "f8"), against).reshape(parts)
    # The emulator has no upload, and takes seconds to compile a conversion.
    if device.name == "emulated":
        return (device.put(values), spread) if dtype.kind not in "ic" else (2, 2)
    given = [values, device.put(values), np.broadcast_to(values, against)]
    return rng.choice(given + [values.tolist()] * (0 < values.size < 1000)), spread


def draw_pattern(rng, shape):
    """Splits some axes in two. Gives the pattern, its lengths, the parts, and their order."""
    groups, lengths = [], {}
    for axis, length in enumerate(shape):
        divisor = rng.choice([2, 3, 4])
        splits = length and length % divisor == 0 and len(lengths) < len(shape) < 9 and rng.random() < 0.3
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
    alpha, alphas = draw_factor(rng, device, shape, parts, is_complex, [1, 1, -0.3, 100])
    bias, biases = draw_factor(rng, device, shape, parts, is_complex, [0, 0, 0.5, -7])
    keywords = {"alpha": alpha, "bias": bias, "conj": rng.random() < 0.5, "dtype": dst, "lengths": lengths}
    keywords["threads"] = rng.choice([None, None, 1, 3])

    def moved(values):
        return values.reshape(parts).transpose(axes) if np.ndim(values) else values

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
        where = f"factors {np.shape(alpha)} {np.shape(bias)}, out {out is not None and out.strides}"
        error.add_note(f"seed {seed}: {src} to {dst}, {shape} {x.strides} by {pattern}, {where}, beta {beta}")
        raise
