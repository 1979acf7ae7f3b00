"""The cases of `cuttpy bench --suite`. Each grows to the size that is asked for."""

import random
from math import log2, prod
from typing import Any, NamedTuple

import numpy as np

from .._request.layout import Ints

# These stand for the lengths that grow, which are equal within a case: even, odd or a power of 2.
EVEN, ODD, POWER = -1, -2, -3


class Case(NamedTuple):
    name: str
    shape: Ints
    axes: Ints
    dtype: str
    view: Any = ...  # the index that makes the source from an array of that shape


_CASES = [
    Case("matrix, 1 byte", (EVEN, EVEN), (1, 0), "uint8"),
    Case("matrix, 2 bytes", (EVEN, EVEN), (1, 0), "float16"),
    Case("matrix, 4 bytes", (EVEN, EVEN), (1, 0), "float32"),
    Case("matrix, 8 bytes", (EVEN, EVEN), (1, 0), "float64"),
    Case("matrix, power of 2", (POWER, POWER), (1, 0), "float32"),
    Case("odd matrix, 1 byte", (ODD, ODD), (1, 0), "uint8"),
    Case("odd matrix, 4 bytes", (ODD, ODD), (1, 0), "float32"),
    Case("tall matrix", (EVEN, 80), (1, 0), "float32"),
    Case("3 x 3 matrices", (EVEN, 3, 3), (0, 2, 1), "float32"),
    Case("attention heads", (EVEN, 128, 8, 64), (0, 2, 1, 3), "float16"),
    Case("attention keys", (EVEN, 128, 8, 64), (0, 2, 3, 1), "float16"),
    Case("NCHW to NHWC", (EVEN, 64, 28, 28), (0, 2, 3, 1), "float16"),
    Case("HWC to CHW", (EVEN, EVEN, 3), (2, 0, 1), "uint8"),
    Case("CHW to HWC", (3, EVEN, EVEN), (1, 2, 0), "float32"),
    Case("rank 3 reversed", (EVEN,) * 3, (2, 1, 0), "float32"),
    Case("rank 4, complex", (EVEN,) * 4, (1, 3, 0, 2), "complex128"),
    Case("odd rank 5", (ODD,) * 5, (3, 0, 4, 2, 1), "float64"),
    Case("rank 6", (EVEN,) * 6, (4, 1, 5, 0, 3, 2), "float32"),
    Case("rotate an image", (EVEN, EVEN), (1, 0), "uint8", np.s_[::-1]),
    Case("BGR to RGB planes", (EVEN, EVEN, 3), (2, 0, 1), "uint8", np.s_[..., ::-1]),
]


def cases(nbytes: int) -> list[Case]:
    """Each has at most about `nbytes`, unless its fixed lengths alone take more."""
    qubits = max(2, int(log2(max(nbytes, 1) / 8)))
    order = tuple(random.Random(0).sample(range(qubits), qubits))
    return [*(_grown(case, nbytes) for case in _CASES), Case("qubits", (2,) * qubits, order, "complex64")]


def _grown(case: Case, nbytes: int) -> Case:
    growing = [length for length in case.shape if length < 0]
    fixed_bytes = np.dtype(case.dtype).itemsize * prod(length for length in case.shape if length > 0)
    most = max(2, int((nbytes / fixed_bytes) ** (1 / len(growing))))
    # The longer lengths are multiples of 64 too, so that rows are whole cache lines and sectors.
    step = 64 if most > 1024 else 8 if most > 24 else 2
    even = most // step * step
    if even > 1024 and even.bit_count() == 1:
        even -= step
    length = {EVEN: even, ODD: max(3, most - 1 | 1), POWER: 1 << most.bit_length() - 1}[growing[0]]
    return case._replace(shape=tuple(length if each < 0 else each for each in case.shape))
