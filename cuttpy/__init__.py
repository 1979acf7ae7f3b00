"""Planned, cached tensor transposes, on CUDA and on the CPU.

>>> import numpy as np, cuttpy
>>> cuttpy.transpose(np.zeros((8, 32, 32, 3)), "NHWC->NCHW").shape
(8, 3, 32, 32)
"""

from . import virtual, wisdom
from ._engine.cache import plan_cache
from ._many import BatchPlan, plan_many, transpose_many
from ._ops import (
    ascontiguousarray,
    asfortranarray,
    diagonal,
    diagonal_grad,
    rearrange,
    transpose,
    transpose_grad,
    transpose_inplace,
    transpose_sum,
)
from ._plan import Plan, plan
from ._request.errors import BackendError
from ._request.spec import ArraySpec

__version__ = "0.1.0"
__all__ = [
    "ArraySpec",
    "BackendError",
    "BatchPlan",
    "Plan",
    "ascontiguousarray",
    "asfortranarray",
    "diagonal",
    "diagonal_grad",
    "plan",
    "plan_cache",
    "plan_many",
    "rearrange",
    "transpose",
    "transpose_grad",
    "transpose_inplace",
    "transpose_many",
    "transpose_sum",
    "virtual",
    "wisdom",
]
