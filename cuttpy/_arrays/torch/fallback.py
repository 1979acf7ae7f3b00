"""The same results from torch's own operations, for tensors that our kernels cannot reach."""

from typing import Any

import torch

from ..._request.axes import Diagonal
from ..._request.layout import Ints
from ..._request.requests import check_out
from ..operations import Call


def transpose(x: Any, axes: Ints, conj: bool, dtype: Any, arithmetic: Any, call: Call) -> Any:
    result = x.permute(axes)
    _check_out(call.out, result.shape, dtype, x)
    if arithmetic is not None:
        alpha, beta, _ = call.scaling or (1, 0, 0)
        result = _scale(result.to(arithmetic).conj() if conj else result.to(arithmetic), alpha)
        if beta != 0:
            result = result + _scale(call.out.to(arithmetic), beta)
    return _deliver(result.to(dtype), call.out)


def diagonal(x: Any, found: Diagonal, call: Call) -> Any:
    _check_out(call.out, found.shape, x.dtype, x)
    return _deliver(x.diagonal(found.offset, found.axis1, found.axis2), call.out)


def diagonal_grad(grad: Any, shape: Ints, found: Diagonal, call: Call) -> Any:
    _check_out(call.out, shape, grad.dtype, grad)
    return _deliver(
        torch.ops.aten.diagonal_backward(grad, shape, found.offset, found.axis1, found.axis2), call.out
    )


def _scale(values: Any, factor: complex) -> Any:
    if factor == 1:
        return values
    if values.is_complex() and not isinstance(factor, complex):
        return torch.complex(values.real * factor, values.imag * factor)
    return values * factor


def _check_out(out: Any, shape: Ints, dtype: Any, x: Any) -> None:
    if out is not None:
        check_out(out, tuple(shape), dtype, x.device)


def _deliver(result: Any, out: Any) -> Any:
    result = result.clone(memory_format=torch.contiguous_format)
    return result if out is None else out.copy_(result)
