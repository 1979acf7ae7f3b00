"""Which tensors can be transposed in their own memory."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ..._engine.adapter import Adapter
from .adapter import ADAPTER, check_dense, has_memory, tracing, transforms_active


def check_tensor(x: Any) -> Adapter:
    """A conjugate or negation bit does no harm: the result is a view, and keeps it."""
    check_dense(x)
    if transforms_active() or forward_ad.unpack_dual(x).tangent is not None:
        raise RuntimeError(
            "transpose_inplace cannot run under forward mode or a torch.func transform; use transpose"
        )
    if x.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            "x requires grad, and transpose_inplace cannot be differentiated; use transpose, or call under "
            "torch.no_grad()"
        )
    if tracing():
        raise RuntimeError(
            "a tracer or a dispatch mode would not see what transpose_inplace writes; use transpose"
        )
    if not has_memory(x):
        raise TypeError(
            f"x, a {type(x).__name__} on {x.device}, has no plain CPU or CUDA memory; use transpose"
        )
    return ADAPTER
