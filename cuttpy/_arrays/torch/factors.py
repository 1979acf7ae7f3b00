"""`alpha` and `bias` as tensors, for the routes on which torch must see them."""

from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..._request.factors import Scaling, is_complex, is_number

_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}
_COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


def refuse_tangents(scaling: Scaling) -> None:
    for name, factor in ("alpha", scaling.alpha), ("bias", scaling.bias):
        if isinstance(factor, torch.Tensor) and forward_ad.unpack_dual(factor).tangent is not None:
            raise TypeError(
                f"{name} has a tangent, which would be lost; pass {name}.detach(), or let torch apply it"
            )


def readable(scaling: Scaling | None) -> Scaling | None:
    """torch.compile can tell a NumPy array's dtype only once it is a tensor."""
    if not scaling or not torch.compiler.is_dynamo_compiling():
        return scaling
    alpha, beta, bias = [torch.as_tensor(each) if isinstance(each, np.ndarray) else each for each in scaling]
    return Scaling(alpha, beta, bias)


def varies(factor: Any) -> bool:
    """Whether it holds a number that torch.compile has seen change. A constant would compile again."""
    if not torch.compiler.is_compiling():
        return False
    if isinstance(factor, (list, tuple)):
        return any([varies(each) for each in factor])  # noqa: C419 - torch.compile cannot follow a generator here
    shapes = torch.fx.experimental.symbolic_shapes
    can_tell = hasattr(shapes, "has_static_value")  # an older torch cannot
    is_real = isinstance(factor, (int, float, torch.SymInt, torch.SymFloat))
    return can_tell and is_real and not shapes.has_static_value(factor)


def _times(one: Any, factor: Any) -> Any:
    """`torch.tensor` would make constants of the numbers."""
    return one * factor if is_number(factor) else torch.stack([_times(one, each) for each in factor])


def as_tensor(factor: Any, name: str, x: Any, arithmetic: Any) -> Any:
    """A checked factor, on the device of `x` and in that precision. A real one stays real."""
    part = _PARTS.get(arithmetic, arithmetic)
    dtype = _COMPLEX[part] if is_complex(factor) else part
    if isinstance(factor, torch.Tensor):
        if not factor.is_cpu and factor.device != x.device:
            raise ValueError(f"{name} is on {factor.device}, but the input is on {x.device}")
        return factor.to(x.device, dtype)
    if varies(factor):
        return _times(torch.ones((), dtype=dtype, device=x.device), factor)
    if is_number(factor) or torch.compiler.is_dynamo_compiling():
        return torch.tensor(factor, dtype=dtype, device=x.device)
    if not hasattr(factor, "__cuda_array_interface__"):
        factor = np.array(factor, complex if dtype.is_complex else float)
    return torch.as_tensor(factor, dtype=dtype, device=x.device)


def as_tensors(scaling: Scaling, x: Any, arithmetic: Any) -> Scaling:
    """Numbers stay numbers."""
    alpha, beta, bias = scaling
    return Scaling(
        alpha if is_number(alpha) else as_tensor(alpha, "alpha", x, arithmetic),
        beta,
        bias if is_number(bias) else as_tensor(bias, "bias", x, arithmetic),
    )
