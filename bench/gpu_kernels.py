"""Runs every kind of kernel on small arrays, for compute-sanitizer to watch. With no memory pool, a stray
access leaves its allocation."""

import cupy
import numpy as np

import cuttpy
from cuttpy._cli import doctor
from cuttpy._cli.peers import random_array


def main():
    cupy.cuda.set_allocator(None)
    for name, (shape, axes, dtype) in doctor.CHECKS.items():
        x = random_array(shape, np.dtype(dtype))
        for part in np.s_[:], np.s_[..., ::-1]:
            given = cupy.asarray(x)[part]
            assert np.array_equal(cuttpy.plan(given, axes).execute(given).get(), x[part].transpose(axes)), (
                name
            )

    image, alpha = random_array((160, 161, 3), np.dtype("uint8")), np.float32([2, 3, 4])
    given = cupy.asarray(image)
    planes = cuttpy.plan(given, (2, 0, 1), dtype="float32").execute(given, alpha=cupy.asarray(alpha), bias=1)
    assert np.array_equal(planes.get(), (image * alpha + 1).transpose(2, 0, 1))

    for count in 3, 300:  # in a narrow parameter, and in a wide one
        blocks = [random_array((2 + i % 7, 3, 2 + i % 5), np.dtype("float32")) for i in range(count)]
        results = cuttpy.transpose_many([cupy.asarray(block) for block in blocks])
        assert all(np.array_equal(y.get(), x.T) for x, y in zip(blocks, results, strict=True))

    x = random_array((131, 149), np.dtype("float32"))
    assert np.array_equal(cuttpy.transpose_inplace(cupy.asarray(x), memory=x.nbytes // 3).get(), x.T)


if __name__ == "__main__":
    main()
