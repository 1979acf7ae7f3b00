"""Calls of `transpose` that each library's own route must agree with the kernels on: x, axes and keywords."""

import numpy as np
from arrays_for_tests import random_numbers

_SHAPE, _PER_ROW, _PER_COLUMN = (2, 6, 3), np.linspace(-2, 3, 6)[:, None], [0.3, -1.7, 2.5]
_REAL, _COMPLEX = random_numbers(_SHAPE, np.float32), random_numbers(_SHAPE, np.complex64)
_EDGES = np.float32([0.5, 1.5, 2.5, -0.5, -0.0, 255.5, -1e9, 1e9, np.inf, -np.inf, np.nan, 460]).reshape(3, 4)
_SPLIT = "a (b p) c -> (p a) (c b)"

JOBS = {
    "image": (
        random_numbers(_SHAPE, np.uint8),
        "NWC->NCW",
        {"alpha": _PER_COLUMN, "bias": _PER_COLUMN, "dtype": "f4"},
    ),
    "bias": (_REAL, (2, 0, 1), {"bias": 0.25}),
    "rows": (_REAL, (1, 2, 0), {"alpha": _PER_ROW, "bias": -1, "dtype": "float16"}),
    "groups": (_REAL, _SPLIT, {"lengths": {"p": 2}, "alpha": _PER_COLUMN, "order": "F"}),
    "split channel": (_REAL, _SPLIT, {"lengths": {"p": 2}, "alpha": _PER_ROW, "bias": _PER_ROW}),
    "to complex": (_REAL, None, {"alpha": [1j, 2, -4j], "conj": True, "dtype": "complex64"}),
    "to complex alone": (_REAL, None, {"dtype": "complex64"}),
    "complex": (_COMPLEX, None, {"alpha": [1j, 2, -4j], "bias": _PER_COLUMN, "conj": True}),
    "to bytes": (_EDGES, None, {"dtype": "uint8"}),
    "to float8": (_EDGES, None, {"dtype": "float8_e4m3fn"}),
    "integers": (random_numbers(_SHAPE, np.int16), None, {"alpha": 1.5, "dtype": "int16"}),
    "from int32": (random_numbers(_SHAPE, np.int32), None, {"dtype": "float32"}),
}
