"""The `cuttpy::` operators, which torch.compile, torch.export and other tracers put in their graphs.

Saved programs hold these schemas, so none may change. An operation that has no operator here is traced as
its reference, so a new one needs none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._request.factors import Scaling, in_parts, is_number
from ..._request.layout import Ints
from ..._request.namespace import factor_dtype, find_conversion
from ..._request.operations import Operation
from ..._request.operations.diagonal import Diagonal, DiagonalGrad
from ..._request.operations.sums import Sum
from ..._request.operations.transpose import Transpose
from ..autograd import Node
from ..dispatch import apply
from . import compat
from .namespace import XP, as_tensor, varies


def resolve_conj_neg(x: Any) -> Any:
    return x.resolve_conj().resolve_neg()


def emit(operation: Operation, x: Any, alpha: Any, bias: Any) -> Any:
    """A checked operation as calls of the operators, or NotImplemented."""
    if varies(alpha) or varies(bias):
        return NotImplemented
    if isinstance(operation, Transpose):
        if operation.may_be_view() and not operation.changes_values() and not _surely_moves(operation, x):
            return NotImplemented  # The reference leaves it to the compiler whether that takes a copy.
        return _emit_transpose(operation, x, alpha, bias)
    if isinstance(operation, Diagonal):
        return torch.ops.cuttpy.diagonal(x, operation.offset, operation.axis1, operation.axis2)
    if isinstance(operation, DiagonalGrad):
        line = operation.diagonal
        return torch.ops.cuttpy.diagonal_grad(x, operation.shape, line.offset, line.axis1, line.axis2)
    if isinstance(operation, Sum) and not varies(operation.weights):
        parts = [_parts(weight) for weight in operation.weights]
        axes = [axis for each in operation.axes for axis in each]
        return torch.ops.cuttpy.transpose_sum(
            x, operation.sources, axes, [part[0] for part in parts], [part[1] for part in parts]
        )
    return NotImplemented


def _surely_moves(operation: Transpose, x: Any) -> bool:
    """Whether the result's fastest axis is known not to be the input's, with no guard on any length."""
    stored = operation.axes.in_memory()
    if not (stored.axes and stored.is_permutation):
        return False
    return compat.is_known(x.stride(stored.axes[-1]) > 1) and compat.is_known(x.shape[stored.axes[-1]] > 1)


def _emit_transpose(operation: Transpose, x: Any, alpha: Any, bias: Any) -> Any:
    """The operators only permute, so groups and Fortran order are views around them."""
    stored, conj = operation.axes.in_memory(), operation.conj
    dtype = XP.dtype(operation.dtype) if isinstance(operation.dtype, str) else operation.dtype or x.dtype
    if not (is_number(alpha) and is_number(bias) and bias == 0):
        conversion = find_conversion(x.dtype, Scaling(2, 0), conj, dtype)
        assert conversion is not None
        alpha = _as_operand(alpha, "alpha", 1, x, conversion.arithmetic)
        bias = _as_operand(bias, "bias", 0, x, conversion.arithmetic)
    if not stored.is_permutation:
        x, alpha, bias = x.reshape(stored.parts), in_parts(alpha, stored), in_parts(bias, stored)
    result = _permute(x, stored.axes, alpha, bias, conj, dtype)
    result = result if stored.is_permutation else result.reshape(stored.shape)
    return XP.reverse(result) if operation.axes.fortran else result


def _as_operand(factor: Any, name: str, neutral: int, x: Any, arithmetic: str) -> Any:
    if is_number(factor) and factor == neutral:
        return factor
    return as_tensor(factor, name, x, XP.dtype(factor_dtype(factor, arithmetic)))


def _permute(x: Any, axes: Ints, alpha: Any, bias: Any, conj: bool, dtype: Any) -> Any:
    if is_number(alpha) and is_number(bias):
        return torch.ops.cuttpy.transpose(x, axes, *_parts(alpha), conj, dtype)
    alpha, bias = None if is_number(alpha) else alpha, None if is_number(bias) else bias
    return torch.ops.cuttpy.transpose_affine(x, axes, alpha, bias, conj, dtype)


def _parts(number: complex) -> tuple[float, float]:
    return (number.real, number.imag) if isinstance(number, complex) else (number * 1.0, 0.0)


def _number(real: float, imag: float) -> complex:
    return complex(real, imag) if imag else real


class _TracedNode(Node):
    """A backward pass is traced on tensors that have no memory, so it must name the operators itself."""

    def run(self, operation: Operation, x: Any, alpha: Any, bias: Any = 0) -> Any:
        return emit(operation, x, alpha, bias)


# From an operator's arguments after the input to its operation, alpha and bias.
_Decoder = Callable[..., tuple[Operation, Any, Any]]


def _operator(name: str, parameters: str) -> Callable[[_Decoder], None]:
    def define(decode: _Decoder) -> None:
        def kernel(x: Any, *arguments: Any) -> Any:
            operation, *factors = decode(*arguments)
            alpha, bias = [each if is_number(each) else resolve_conj_neg(each) for each in factors]
            inputs = list(map(resolve_conj_neg, x)) if operation.takes_list else resolve_conj_neg(x)
            return apply(operation, inputs, alpha=alpha, bias=bias, plain=True)

        def checked(x: Any, arguments: Sequence[Any]) -> tuple[Operation, Sequence[Any], Any]:
            operation, alpha, bias = decode(*arguments)
            is_unscaled = is_number(alpha) and is_number(bias) and alpha == 1
            operation = operation.checked(XP, x, None if is_unscaled else Scaling(alpha, 0, bias))
            return operation, x if operation.takes_list else [x], alpha

        def fake(x: Any, *arguments: Any) -> Any:
            operation, inputs, _ = checked(x, arguments)
            dtype = arguments[-1] if isinstance(arguments[-1], torch.dtype) else None
            return inputs[0].new_empty(operation.result_shape([each.shape for each in inputs]), dtype=dtype)

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            operation, arrays, alpha = checked(inputs[0], inputs[1:])
            ctx.node, ctx.alpha = _TracedNode(XP, operation, arrays), alpha if is_number(alpha) else None
            ctx.save_for_backward(*[] if is_number(alpha) else [alpha])

        def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
            needed, takes_list = ctx.needs_input_grad[0], ctx.node.operation.takes_list
            alpha = ctx.saved_tensors[0] if ctx.alpha is None else ctx.alpha
            grads = ctx.node.backward([grad], needed if takes_list else [needed], alpha)
            return grads if takes_list else grads[0], *[None] * parameters.count(",")

        # torch 2.6 cannot infer these schemas.
        schema = f"({parameters}) -> Tensor"
        operator = torch.library.custom_op(f"cuttpy::{name}", kernel, mutates_args=(), schema=schema)
        operator.register_fake(fake)
        operator.register_autograd(backward, setup_context=setup_context)

    return define


@_operator("transpose", "Tensor x, SymInt[] axes, float real, float imag, bool conj, ScalarType dtype")
def _transpose(axes: Any, real: float, imag: float, conj: bool, dtype: Any) -> tuple[Operation, Any, Any]:
    return Transpose(axes, conj, dtype), _number(real, imag), 0


@_operator(
    "transpose_affine", "Tensor x, SymInt[] axes, Tensor? alpha, Tensor? bias, bool conj, ScalarType dtype"
)
def _transpose_affine(axes: Any, alpha: Any, bias: Any, conj: bool, dtype: Any) -> tuple[Operation, Any, Any]:
    return Transpose(axes, conj, dtype), 1 if alpha is None else alpha, 0 if bias is None else bias


@_operator("diagonal", "Tensor x, SymInt offset, SymInt axis1, SymInt axis2")
def _diagonal(*where: int) -> tuple[Operation, Any, Any]:
    return Diagonal(*where), 1, 0


@_operator("diagonal_grad", "Tensor x, SymInt[] shape, SymInt offset, SymInt axis1, SymInt axis2")
def _diagonal_grad(shape: Any, *where: int) -> tuple[Operation, Any, Any]:
    return DiagonalGrad(shape, Diagonal(*where)), 1, 0


@_operator("transpose_sum", "Tensor[] tensors, int[] numbers, int[] axes, float[] reals, float[] imags")
def _transpose_sum(sources: Any, axes: Any, reals: Any, imags: Any) -> tuple[Operation, Any, Any]:
    rank = len(axes) // len(sources)
    each = tuple([tuple(axes[k * rank : (k + 1) * rank]) for k in range(len(sources))])
    return Sum(tuple(map(_number, reals, imags)), each, tuple(sources)), 1, 0
