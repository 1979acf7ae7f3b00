"""The direct route under reverse-mode autograd: the Bound runs inside a node of the graph."""

from typing import Any

import torch

from ..._request.axes import invert
from ..._request.keywords import number
from ..._request.native import native
from ..._request.requests import Request
from ..operations import Call
from .adapter import torch_dtype
from .graph import DirectTensors, Operation, Permute, PutDiagonal, TakeDiagonal


class CuttpyCopy(torch.autograd.Function):
    """This older form of a Function, which torch.func cannot use, costs a sixth of the newer."""

    @staticmethod
    def forward(ctx: Any, x: Any, bound: native.Bound, address: int, alpha: Any, bias: Any) -> Any:
        ctx.call = bound.context, alpha
        return bound.run(x, address, None, 0, None, alpha, 0, bias)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None, None, None, None]:
        (perform, request, shape, threads), alpha = ctx.call
        adjoint = _adjoint(request, shape, number(alpha, "alpha"))
        if arranged := request.arranged:
            return adjoint(perform, grad.reshape(arranged.moved), threads).view(shape), None, None, None, None
        return adjoint(perform, grad, threads), None, None, None, None


# Function.apply only looks for torch.func before it calls this.
_apply = super(torch.autograd.Function, CuttpyCopy).apply


def _adjoint(request: Request, shape: Any, alpha: complex) -> Operation:
    if taken := request.taken:
        return PutDiagonal(shape, taken.offset, taken.axis1, taken.axis2)
    if onto := request.onto:
        return TakeDiagonal(onto.offset, onto.axis1, onto.axis2)
    if not (epilogue := request.epilogue):
        return Permute(invert(request.axes), 1, False, None)
    return Permute(request.axes, alpha, epilogue.conj, None).adjoint_to(torch_dtype(request.src.dtype))


class Recorded(DirectTensors):
    def copy(self, x: Any, address: int, call: Call, request: Request) -> Any:
        bound = self.bind(call, request, None)
        bound.through, bound.context = _apply, (call.perform, request, tuple(x.shape), call.threads or None)
        if call.ticket:
            call.ticket.redeem(bound, x, None)
        alpha, _, bias = call.scaling or (1, 0, 0)
        return _apply(x, bound, address, alpha, bias)
