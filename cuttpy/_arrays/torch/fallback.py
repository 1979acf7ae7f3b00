"""The same results from torch's own operations, for tensors that our kernels cannot reach."""

from typing import Any

import torch

from ..._planner.axes import Diagonal
from ..._planner.key import Ints
from ..._request import Options


def transpose(x: Any, axes: Ints, dtype: Any, arithmetic: Any, options: Options) -> Any:
    result = x.permute(axes)
    _check_out(options.out, result.shape, dtype, x)
    if arithmetic is not None:
        alpha, beta = options.scaling or (1, 0)
        result = _scale(result.to(arithmetic).conj() if options.conj else result.to(arithmetic), alpha)
        if beta != 0:
            result = result + _scale(options.out.to(arithmetic), beta)
    return _deliver(result.to(dtype), options.out)


def diagonal(x: Any, found: Diagonal, options: Options) -> Any:
    _check_out(options.out, found.shape, x.dtype, x)
    return _deliver(x.diagonal(found.offset, found.axis1, found.axis2), options.out)


def diagonal_grad(grad: Any, shape: Ints, found: Diagonal, options: Options) -> Any:
    _check_out(options.out, shape, grad.dtype, grad)
    return _deliver(
        torch.ops.aten.diagonal_backward(grad, shape, found.offset, found.axis1, found.axis2), options.out
    )


def _scale(values: Any, factor: complex) -> Any:
    if factor == 1:
        return values
    if values.is_complex() and not isinstance(factor, complex):
        return torch.complex(values.real * factor, values.imag * factor)
    return values * factor


def _check_out(out: Any, shape: Ints, dtype: Any, x: Any) -> None:
    if out is not None and (tuple(out.shape), out.dtype, out.device) != (tuple(shape), dtype, x.device):
        raise ValueError(
            f"out has shape {tuple(out.shape)}, dtype {out.dtype} and device {out.device}, "
            f"but the result has {tuple(shape)}, {dtype} and {x.device}"
        )


def _deliver(result: Any, out: Any) -> Any:
    result = result.clone(memory_format=torch.contiguous_format)
    return result if out is None else out.copy_(result)
