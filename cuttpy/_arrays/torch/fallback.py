"""The same results from torch's own operations, for tensors that our kernels cannot reach."""

from typing import Any

import torch

from ..._request.axes import Diagonal
from ..._request.epilogue import LIMITS
from ..._request.factors import is_complex, is_number
from ..._request.layout import Ints
from ..._request.requests import check_out
from ..operations import Call

_LIMITS = {getattr(torch, name): limits for name, limits in LIMITS.items()}


def transpose(x: Any, axes: Ints, conj: bool, dtype: Any, arithmetic: Any, call: Call) -> Any:
    """The factors are numbers, or tensors in the precision of `arithmetic`."""
    _check_out(call.out, tuple([x.shape[axis] for axis in axes]), dtype, x)
    if arithmetic is None:
        return _deliver(x.permute(axes), call.out)
    alpha, beta, bias = call.scaling or (1, 0, 0)
    values = x.to(arithmetic) if call.scaling or dtype in _LIMITS else x
    result = _shift(_scale(values.conj() if conj else values, alpha), bias).permute(axes)
    if beta != 0:
        result = result + _scale(call.out.to(arithmetic), beta)
    return _deliver(_saturate(result, dtype).to(dtype), call.out)


def diagonal(x: Any, found: Diagonal, call: Call) -> Any:
    _check_out(call.out, found.shape, x.dtype, x)
    return _deliver(x.diagonal(found.offset, found.axis1, found.axis2), call.out)


def diagonal_grad(grad: Any, shape: Ints, found: Diagonal, call: Call) -> Any:
    _check_out(call.out, shape, grad.dtype, grad)
    return _deliver(
        torch.ops.aten.diagonal_backward(grad, shape, found.offset, found.axis1, found.axis2), call.out
    )


def _scale(values: Any, factor: Any) -> Any:
    if is_number(factor) and factor == 1:
        return values
    if values.is_complex() and not is_complex(factor):
        return torch.complex(values.real * factor, values.imag * factor)
    return values * factor


def _shift(values: Any, bias: Any) -> Any:
    if is_number(bias) and bias == 0:
        return values
    if values.is_complex() and not is_complex(bias):
        return torch.complex(values.real + bias, values.imag)
    return values + bias


def _saturate(values: Any, dtype: Any) -> Any:
    if dtype not in _LIMITS:
        return values
    low, high = _LIMITS[dtype]
    fixed = values.detach()
    if not dtype.is_floating_point:
        return fixed.nan_to_num().round().clamp(low, high)
    # As in any other conversion, the gradient passes unchanged.
    return torch.where(fixed.abs() > high, fixed.clamp(low, high) + (values - fixed).nan_to_num(), values)


def _check_out(out: Any, shape: Ints, dtype: Any, x: Any) -> None:
    if out is not None:
        check_out(out, tuple(shape), dtype, x.device)


def _deliver(result: Any, out: Any) -> Any:
    result = result.clone(memory_format=torch.contiguous_format)
    return result if out is None else out.copy_(result)
