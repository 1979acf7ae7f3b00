"""The direct route under reverse-mode autograd: the Bound runs inside a node of the graph."""

from numbers import Number
from typing import Any

import numpy as np
import torch

from ..._request.axes import invert
from ..._request.factors import Scaling, channel_axis, is_complex, number
from ..._request.native import native
from ..._request.requests import Request
from ..operations import Call, aligned
from .adapter import torch_dtype
from .graph import DirectTensors, Operation, Perform, Permute, PermuteBack, PutDiagonal, TakeDiagonal


class CuttpyCopy(torch.autograd.Function):
    """This older form of a Function, which torch.func cannot use, costs a sixth of the newer."""

    @staticmethod
    def forward(ctx: Any, x: Any, call: tuple[native.Bound, int, Any, Any]) -> Any:
        """Autograd inspects each argument, so all but `x` come as one."""
        bound, address, alpha, bias = call
        if type(alpha) is int or type(alpha) is float:
            ctx.call = bound.context, alpha
        elif isinstance(alpha, torch.Tensor):
            ctx.call = bound.context, None
            ctx.save_for_backward(alpha)
        else:
            ctx.call = bound.context, _snapshot(alpha)
        return bound.run(x, address, None, 0, None, alpha, 0, bias)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None]:
        (perform, request, shape, threads), alpha = ctx.call
        alpha = ctx.saved_tensors[0].detach() if alpha is None else alpha
        if request.arranged:
            grad = _through_groups(request, alpha, perform, grad, threads)
        else:
            grad = _adjoint(request, shape, alpha)(perform, grad, threads)
        return grad, None


# Function.apply only looks for torch.func before it calls this.
_apply = super(torch.autograd.Function, CuttpyCopy).apply


def _snapshot(alpha: Any) -> Any:
    """The caller may change a list or an array before the backward pass."""
    if isinstance(alpha, Number | np.generic):
        return number(alpha, "alpha")
    if hasattr(alpha, "__cuda_array_interface__"):
        return torch.as_tensor(alpha).clone()
    return np.array(alpha, complex if is_complex(alpha) else float)


def _adjoint(request: Request, shape: Any, alpha: Any) -> Operation | PermuteBack:
    if taken := request.taken:
        return PutDiagonal(shape, taken.offset, taken.axis1, taken.axis2)
    if onto := request.onto:
        return TakeDiagonal(onto.offset, onto.axis1, onto.axis2)
    if not (epilogue := request.epilogue):
        return Permute(invert(request.axes), 1, False, None)
    return PermuteBack(request.axes, alpha, epilogue.conj, torch_dtype(request.src.dtype))


def _through_groups(request: Request, alpha: Any, perform: Perform, grad: Any, threads: int | None) -> Any:
    assert request.arranged
    shape, splits = request.arranged.input_shape, request.arranged.splits
    grad, channel = grad.reshape(request.arranged.moved), channel_axis(Scaling(alpha, 0), shape)
    if channel is None or splits[channel] == 1:
        alpha = aligned(alpha, None if channel is None else sum(splits[channel + 1 :]))
        return _adjoint(request, shape, alpha)(perform, grad, threads).view(shape)
    # alpha varies along several of the gradient's axes, until they are merged again.
    grad = Permute(invert(request.axes), 1, False, None)(perform, grad, threads).view(shape)
    return _adjoint(request._replace(axes=tuple(range(len(shape)))), shape, alpha)(perform, grad, threads)


class Recorded(DirectTensors):
    def copy(self, x: Any, address: int, call: Call, request: Request) -> Any:
        bound = self.bind(call, request, None)
        bound.through, bound.context = _apply, (call.perform, request, tuple(x.shape), call.threads or None)
        if call.ticket:
            call.ticket.redeem(bound, x, None)
        alpha, _, bias = call.scaling or (1, 0, 0)
        return _apply(x, (bound, address, alpha, bias))
