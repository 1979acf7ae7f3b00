"""Any operation as a node of torch's autograd graph. The custom operators alone would not do: under forward
mode, one gives a silently zero derivative."""

from typing import Any

import torch

from ..._request.call import Call
from ..._request.factors import is_number
from ..._request.native import native
from ..autograd import Node, inputs_of, node_for, snapshot
from . import compat
from .namespace import XP


class CuttpyCopy(torch.autograd.Function):
    """It runs a Bound. This older form of a Function, which torch.func cannot use, costs a sixth of the
    newer."""

    @staticmethod
    def forward(ctx: Any, x: Any, call: tuple[native.Bound, int, Any, Any]) -> Any:
        """Autograd inspects each argument, so all but `x` come as one."""
        bound, address, alpha, bias = call
        if type(alpha) is int or type(alpha) is float:
            ctx.call = bound.node, alpha
        elif isinstance(alpha, torch.Tensor):
            ctx.call = bound.node, None
            ctx.save_for_backward(alpha)
        else:
            ctx.call = bound.node, snapshot(alpha)
        return bound.run(x, address, None, 0, None, alpha, 0, bias)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None]:
        node, alpha = ctx.call
        return node.gradient((0,), grad, ctx.saved_tensors[0].detach() if alpha is None else alpha), None


_apply_copy = compat.quick_apply(CuttpyCopy)


def record_bound(bound: native.Bound, call: Call) -> None:
    bound.autograd_apply, bound.node = _apply_copy, Node(XP, call.operation, (call.x,), call.threads)


class CuttpyLinear(torch.autograd.Function):
    """Under forward mode its `alpha` is a number, and it has no bias and no fill. So it is linear, and its
    own forward derivative."""

    @staticmethod
    def forward(node: Node, alpha: complex, *inputs: Any) -> Any:
        return node.forward(inputs, alpha)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.node, ctx.alpha, *arrays = inputs
        if ctx.node.operation.separable:
            ctx.set_materialize_grads(False)
            ctx.mark_non_differentiable(
                *[y for x, y in zip(arrays, output, strict=True) if not x.requires_grad]
            )

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, None, *ctx.node.backward(grads, ctx.needs_input_grad[2:], ctx.alpha)

    @staticmethod
    def jvp(ctx: Any, _node: None, _alpha: None, *tangents: Any) -> Any:
        return ctx.node.forward(tangents, ctx.alpha)

    @staticmethod
    def vmap(info: Any, dims: Any, node: Node, alpha: complex, *inputs: Any) -> tuple[Any, int]:
        batched = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(inputs, dims[2:], strict=True)
        ]
        return Node(XP, node.operation.batched(info.batch_size), batched).forward(batched, alpha), 0


class CuttpyAffine(torch.autograd.Function):
    """An operation that is no Bound, with a bias or with an array as `alpha`. It has reverse mode only."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Node, Any, Any], *inputs: Any) -> Any:
        node, alpha, bias = call
        ctx.node, ctx.alpha = node, snapshot(alpha)
        return node.forward(inputs, alpha, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, *ctx.node.backward(grads, ctx.needs_input_grad[1:], ctx.alpha)


def record(call: Call) -> Any:
    inputs = inputs_of(call)
    node = node_for(XP, call)
    alpha, _, bias = call.scaling or (1, 0, 0)
    if not (is_number(alpha) and is_number(bias) and bias == 0):
        return CuttpyAffine.apply((node, alpha, bias), *inputs)
    results = CuttpyLinear.apply(node, alpha, *inputs)
    return list(results) if call.operation.separable else results
