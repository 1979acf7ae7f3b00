"""The benchmark's problems: the fixed ones of cases.json, and random ones."""

import json
import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cuttpy._cli.peers import random_array

DTYPES = ["uint8", "float16", "float32", "float64", "complex128"]
QUICK = (
    "ttc01 ttc13 ttc55 matrix-f16 attention-heads photo-chw odd-u8 odd-rank6 tiny-matrix small-image frame"
    " bgr-to-rgb rot90-u8 real-part"
)


class Case(NamedTuple):
    group: str
    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None = None  # of the source, in bytes; None if it is contiguous
    view: str = ""  # how a user would come by those strides

    @property
    def nbytes(self):
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def span(self):
        """Where the first item is in the least memory that holds the source, and that memory's size."""
        if not self.strides:
            return 0, self.nbytes
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return -sum(min(0, r) for r in reaches), sum(map(abs, reaches)) + np.dtype(self.dtype).itemsize

    def source(self):
        first, size = self.span
        # A peer may read the whole of the last pixel, of which a view takes one channel.
        memory = random_array((size + 16,), np.dtype("uint8"))
        return np.ndarray(self.shape, self.dtype, memory, first, self.strides)


def fixed_cases(quick=False):
    records = json.loads((Path(__file__).parent / "cases.json").read_text())
    cases = [Case(**{k: tuple(v) if isinstance(v, list) else v for k, v in r.items()}) for r in records]
    return [case for case in cases if not quick or case.name in QUICK.split()]


def size_sweep():
    """A matrix and an image, from 1 KiB to 256 MiB. No extent is a power of two."""
    cases = []
    for power in range(10, 29, 2):
        label = f"{2 ** (power % 10)}{'KM'[power // 20]}iB"
        rows, height = round((2**power / 4 / 1.3) ** 0.5), round((2**power / 3 / 1.3) ** 0.5)
        cases += [
            Case("sizes", f"matrix-{label}", (rows, round(1.3 * rows)), (1, 0), "float32"),
            Case("sizes", f"image-{label}", (height, round(1.3 * height), 3), (2, 0, 1), "uint8"),
        ]
    return sorted(cases, key=lambda case: case.dtype)


def random_cases(count, seed):
    """Ranks 2 to 6 and about 45 to 270 MB, each element size in turn. A third have extents in eights."""
    rng, cases = random.Random(seed), []
    while len(cases) < count:
        rank, kind = rng.randint(2, 6), len(cases) % len(DTYPES)
        elements, weights = 2 ** (rng.uniform(25.5, 28) - kind), [rng.uniform(0.3, 1.7) for _ in range(rank)]
        shape = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
        if rng.random() < 1 / 3:
            shape = [max(8, round(length / 8) * 8) if length > 6 else length for length in shape]
        if (axes := rng.sample(range(rank), rank)) != sorted(axes):
            cases.append(Case("random", f"random{len(cases):02}", tuple(shape), tuple(axes), DTYPES[kind]))
    return cases
