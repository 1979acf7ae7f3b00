"""Jobs for virtual arrays, on the host and on a GPU.

A job is a function of `xp`, which is NumPy or CuPy, and of `size`, which picks a length for a real run or for
a rehearsal. It gives three calls: "cuttpy", which also builds the virtual array; the library's own way, under
its name; and "plain", the same transpose between contiguous arrays. The first two return the same values.
"""

import numpy as np

import cuttpy
from cuttpy.virtual import pad, roll, stack, take


def numbers(xp, shape, dtype, seed=0):
    return xp.asarray(np.random.default_rng(seed).integers(0, 256, shape, np.uint8).astype(dtype))


def _calls(xp, virtual, own, axes, dense_dtype=None, **keywords):
    dense = cuttpy.ascontiguousarray(virtual(), dense_dtype)
    out = cuttpy.transpose(dense, axes, **keywords)
    return {
        "cuttpy": lambda: cuttpy.transpose(virtual(), axes, out=out, **keywords),
        xp.__name__: own,
        "plain": lambda: cuttpy.transpose(dense, axes, out=out, **keywords),
    }


def shifted_windows(xp, size):
    b, h, w = size(8, 1), size(22, 3), size(29, 4)
    x, widths = numbers(xp, (b, 7 * h - 2, 7 * w - 3, 96), "float32"), ((0, 0), (0, 2), (0, 3), (0, 0))

    def own():
        shifted = xp.roll(xp.pad(x, widths), (-3, -3), (1, 2))
        return shifted.reshape(b, h, 7, w, 7, 96).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 49, 96)

    pattern = "b (h p) (w q) c -> (b h w) (p q) c"
    return _calls(xp, lambda: roll(pad(x, widths), (-3, -3), (1, 2)), own, pattern, lengths={"p": 7, "q": 7})


def odd_fftshift(xp, size):
    x = numbers(xp, (size(3001, 101), size(3503, 131)), "complex64")
    shifts = [length // 2 for length in x.shape]
    return _calls(xp, lambda: roll(x, shifts, (0, 1)), lambda: xp.roll(x, shifts, (0, 1)).T.copy(), (1, 0))


def padded_scale_swizzle(xp, size):
    rows, columns = size(512, 3), size(224, 14)
    x, widths = numbers(xp, (128 * rows - 56, 4 * columns - 2), "uint8"), ((0, 56), (0, 2))

    def own():
        return xp.pad(x, widths).reshape(rows, 4, 32, columns, 4).transpose(0, 3, 2, 1, 4).copy()

    pattern = "(R a b) (C d) -> R C b a d"
    return _calls(xp, lambda: pad(x, widths), own, pattern, lengths={"a": 4, "b": 32, "d": 4})


def ragged_images(xp, size):
    side, rng = size(384, 48), np.random.default_rng(0)
    shapes = rng.integers(3 * side // 4, side + 1, (size(64, 4), 2)).tolist()
    images = [numbers(xp, (*shape, 3), "uint8", k) for k, shape in enumerate(shapes)]
    alpha, bias = xp.asarray(np.float32([0.017, 0.018, 0.019])), xp.asarray(np.float32([-2.1, -2.0, -1.8]))

    def virtual():
        return stack([pad(x, ((0, side - x.shape[0]), (0, side - x.shape[1]), (0, 0))) for x in images])

    def own():
        batch = xp.zeros((len(images), 3, side, side), "float32")
        for place, x in zip(batch, images, strict=True):
            place[:, : x.shape[0], : x.shape[1]] = (x * alpha + bias).transpose(2, 0, 1)
        return batch

    return _calls(xp, virtual, own, "NHWC->NCHW", alpha=alpha, bias=bias, dtype="float32")


def frames_to_a_clip(xp, size):
    frames = [numbers(xp, (size(720, 12), size(1280, 64), 3), "uint8", k) for k in range(size(32, 4))]
    return _calls(xp, lambda: frames, lambda: xp.stack(frames).transpose(3, 0, 1, 2).copy(), "THWC->CTHW")


def _columns(xp, size):
    return [numbers(xp, size(20_000, 200), "float32", k) for k in range(size(1000, 70))]


def columns_to_a_matrix(xp, size):
    columns = _columns(xp, size)
    return _calls(xp, lambda: columns, lambda: xp.stack(columns, 1), (1, 0))


def a_matrix_to_columns(xp, size):
    columns = _columns(xp, size)
    matrix, dense = xp.stack(columns[::-1], 1), xp.stack(columns)
    return {
        "cuttpy": lambda: cuttpy.transpose(matrix, out=stack(columns)) and columns[1],
        xp.__name__: lambda: [column.copy() for column in matrix.T][1],
        "plain": lambda: cuttpy.transpose(matrix, out=dense),
    }


def cache_pages(xp, size):
    count, rng = size(2000, 6), np.random.default_rng(0)
    cache = numbers(xp, (2 * count, 16, 8, 128), "float16")
    ours, theirs = (xp.zeros((2 * count, 8, 16, 128), "float16") for _ in range(2))
    pages, slots = (xp.asarray(rng.permutation(2 * count)[:count]) for _ in range(2))

    def own():
        theirs[slots] = cache[pages].transpose(0, 2, 1, 3)
        return theirs

    return {
        "cuttpy": lambda: cuttpy.transpose(take(cache, pages), (0, 2, 1, 3), out=take(ours, slots)) and ours,
        xp.__name__: own,
        "plain": lambda: cuttpy.transpose(cache[:count], (0, 2, 1, 3), out=theirs[:count]),
    }


def aligned_records(xp, size):
    """CuPy has no records, so each field is a strided view of their bytes."""
    kinds = ["f8", "i4", "u1", "f4", "i2", "i8", "u2", "f4"] * 2
    record, count = (
        np.dtype([(f"f{k}", kind) for k, kind in enumerate(kinds)], align=True),
        size(1_000_000, 300),
    )
    data, fields = xp.zeros((count, record.itemsize), "uint8"), []
    for k, (kind, offset) in enumerate(record.fields.values()):
        fields.append(data.view(kind)[:, offset // kind.itemsize])
        fields[-1][...] = numbers(xp, count, kind, k)
    return _calls(
        xp,
        lambda: fields,
        lambda: xp.stack([x.astype("float32") for x in fields], 1),
        (1, 0),
        "float32",
        dtype="float32",
    )


JOBS = shifted_windows, odd_fftshift, padded_scale_swizzle, ragged_images, frames_to_a_clip
JOBS += columns_to_a_matrix, a_matrix_to_columns, cache_pages, aligned_records
