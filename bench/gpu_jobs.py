"""Whole jobs on a GPU, each beside what a CuPy user would write, and beside the cuttpy call that it should
come close to or beat.

A job is a function of CuPy and of `size`, which picks a length for a real run or for a rehearsal. It gives
calls by name. Each of those named "cuttpy" and "cupy" returns its result, and the two must agree.
"""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import virtual_jobs
from gpu_cases import race

import cuttpy
from cuttpy._backends.cuda.devices import import_cupy


def numbers(cupy, shape, dtype="float32"):
    return cupy.asarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype))


def normalised_planes(cupy, size):
    x = numbers(cupy, (size(256, 1), 224, size(224, 112), 3), "uint8")[..., ::-1]
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    alpha, bias = cupy.asarray(1 / (255 * std)), cupy.asarray(-mean / std)
    return {
        "cuttpy": lambda: cuttpy.transpose(x, "NHWC->NCHW", alpha=alpha, bias=bias, dtype="float32"),
        "cupy": lambda: (x * alpha + bias).transpose(0, 3, 1, 2).copy(),
        "one alpha": lambda: cuttpy.transpose(x, "NHWC->NCHW", alpha=1 / 255, dtype="float32"),
    }


def patches(cupy, size):
    b, side = size(256, 2), size(14, 6)
    x = numbers(cupy, (b, 3, 16 * side, 16 * side), "float16")
    split = x.reshape(b, 3, side, 16, side, 16)
    return {
        "cuttpy": lambda: cuttpy.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=16, q=16),
        "cupy": lambda: split.transpose(0, 2, 4, 3, 5, 1).reshape(b, side * side, -1),
    }


def pixel_shuffle(cupy, size):
    b, h, w = size(16, 1), size(540, 36), size(960, 64)
    x = numbers(cupy, (b, 12, h, w), "float16")
    split = x.reshape(b, 3, 2, 2, h, w)
    return {
        "cuttpy": lambda: cuttpy.rearrange(x, "b (c p q) h w -> b c (h p) (w q)", p=2, q=2),
        "cupy": lambda: split.transpose(0, 1, 4, 2, 5, 3).reshape(b, 3, 2 * h, 2 * w),
    }


def big_endian(cupy, size):
    """CuPy has no such dtype, so its bytes are lent through the CUDA array interface."""
    shape = size(6000, 160), size(7000, 128)
    x = cupy.asarray(np.random.default_rng(0).random(shape).astype(">f4").view("float32"))
    lent = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"typestr": ">f4"})
    out, swapped = cupy.empty(shape[::-1], "float32"), x.view("uint8").reshape(*shape, 4)[..., ::-1]
    return {
        "cuttpy": lambda: cuttpy.transpose(lent, dtype="float32", out=out),
        "cupy": lambda: swapped.transpose(1, 0, 2).copy().view("float32")[..., 0],
        "no swap": lambda: cuttpy.transpose(x, out=out),
    }


def _repack(cupy, x, pattern, lengths, parts, axes):
    """`parts` and `axes` are those of the pattern, for CuPy."""
    shape, data = cuttpy.plan(x, pattern, lengths=lengths, bits=4).out_shape, x.view("uint8")

    def in_cupy():
        values = cupy.stack([data & 15, data >> 4], -1).reshape(parts).transpose(axes).reshape(-1, 2)
        return (values[:, 0] | values[:, 1] << 4).view(x.dtype).reshape(shape)

    return {
        "cuttpy": lambda: cuttpy.transpose(x, pattern, lengths=lengths, bits=4),
        "cupy": in_cupy,
        "byte transpose": lambda: cuttpy.transpose(data),
    }


def four_bit_matrix(cupy, size):
    k, n = size(8192, 256), size(22528, 256)
    return _repack(cupy, numbers(cupy, (k, n // 2), "uint8"), None, None, (k, n), (1, 0))


def awq_to_gptq(cupy, size):
    k, n = size(8192, 256), size(22528, 256)
    x, lengths = numbers(cupy, (k, n // 2), "uint8").view("int32"), {"r": 8, "a": 2, "b": 4}
    parts = k // 8, 8, n // 8, 2, 4
    return _repack(cupy, x, "(k r) (n a b) -> k (n b a r)", lengths, parts, (0, 2, 4, 3, 1))


def gptq_to_marlin(cupy, size):
    k, n = size(8192, 256), size(22528, 256)
    x = numbers(cupy, (k // 8, 4 * n), "uint8").view("int32")
    pattern, lengths = (
        "(k h) (n j b c t e) -> k (n c t j e b h)",
        {"h": 2, "j": 4, "b": 2, "c": 8, "t": 4, "e": 2},
    )
    parts = k // 16, 2, n // 64, 4, 2, 8, 4, 2
    return _repack(cupy, x, pattern, lengths, parts, (0, 2, 5, 6, 3, 7, 4, 1))


def _block_scaled(cupy, size, rows, columns):
    """CuPy has no float8, so the result is int8. The products are whole numbers, which need no rounding."""
    m, n, rng = size(14336, 128), size(4096, 256), np.random.default_rng(0)
    x = cupy.asarray(
        rng.integers(0, 16, (m // rows, rows, n // columns, columns), np.uint8).astype("float16")
    )
    scales = cupy.asarray(rng.integers(0, 8, (m // rows, 1, n // columns, 1)).astype("float32"))
    pattern = "R r C c -> (C c) (R r)"
    return {
        "cuttpy": lambda: cuttpy.transpose(x, pattern, alpha=scales, dtype="int8"),
        "cupy": lambda: (x * scales).astype("int8").reshape(m, n).T.copy(),
        "one alpha": lambda: cuttpy.transpose(x, pattern, alpha=0.37, dtype="int8"),
    }


def scales_of_128_by_128(cupy, size):
    return _block_scaled(cupy, size, 128, 128)


def scales_of_1_by_32(cupy, size):
    return _block_scaled(cupy, size, 1, 32)


def _sum(cupy, shape, signed_orders):
    x = numbers(cupy, shape, "float64")
    terms, out = [(sign, x, axes) for sign, axes in signed_orders], cupy.empty_like(x)

    def one_by_one():
        for k, (sign, _, axes) in enumerate(terms):
            cuttpy.transpose(x, axes, out=out, alpha=sign, beta=int(k > 0))

    def in_cupy():
        total = x.copy()
        for sign, _, axes in terms[1:]:
            (cupy.add if sign > 0 else cupy.subtract)(total, x.transpose(axes), out=total)
        return total

    return {
        "cuttpy": lambda: cuttpy.transpose_sum(terms, out=out),
        "cupy": in_cupy,
        "beta=1 calls": one_by_one,
    }


def sum_of_four(cupy, size):
    o, v = size(48, 6), size(120, 16)
    return _sum(
        cupy, (o, o, v, v), [(1, (0, 1, 2, 3)), (-1, (1, 0, 2, 3)), (-1, (0, 1, 3, 2)), (1, (1, 0, 3, 2))]
    )


def sum_of_six(cupy, size):
    o, v = size(10, 3), size(32, 8)
    orders = [(*order, *(3 + axis for axis in order)) for order in itertools.permutations(range(3))]
    return _sum(cupy, (o, o, o, v, v, v), list(zip([1, -1, -1, 1, 1, -1], orders, strict=True)))


def _in_place(cupy, shape, axes, dtype="float32"):
    x = numbers(cupy, shape, dtype)
    unchanged, out = x.copy(), cupy.empty([shape[axis] for axis in axes], dtype)
    return {
        "cuttpy": lambda: cuttpy.transpose_inplace(x, axes),
        "cupy": lambda: unchanged.transpose(axes).copy(),
        "out of place": lambda: cuttpy.transpose(unchanged, axes, out=out),
        "copy": unchanged.copy,
    }


def square_in_place(cupy, size):
    return _in_place(cupy, (size(11003, 101),) * 2, (1, 0))


def primes_in_place(cupy, size):
    return _in_place(cupy, (size(10007, 131), size(12007, 149)), (1, 0))


def rotation_in_place(cupy, size):
    return _in_place(cupy, (size(400, 20), size(500, 24), size(600, 30)), (1, 2, 0))


def qubits_in_place(cupy, size):
    count = size(26, 12)
    return _in_place(cupy, (2,) * count, random.Random(0).sample(range(count), count), "complex64")


JOBS = normalised_planes, patches, pixel_shuffle, big_endian, sum_of_four, sum_of_six
JOBS += square_in_place, primes_in_place, rotation_in_place, qubits_in_place, *virtual_jobs.JOBS
JOBS += four_bit_matrix, awq_to_gptq, gptq_to_marlin, scales_of_128_by_128, scales_of_1_by_32


def measure(job, tiny, rounds):
    calls = job(import_cupy(), lambda real, rehearsed: rehearsed if tiny else real)
    ours, theirs = (calls[name]().get() for name in ("cuttpy", "cupy"))
    # CuPy may fuse a multiplication with an addition.
    if not np.array_equal(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    return race(calls, rounds)
