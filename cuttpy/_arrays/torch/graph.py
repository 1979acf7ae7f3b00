"""The three operations as nodes of torch's graphs. All are linear, so each is its own derivative, and
needs only an adjoint and a batched form. None saves a tensor but a varying `alpha`. A bias, which is not
linear, is only in a custom op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from ..._engine.cache import memo
from ..._request.axes import invert
from ..._request.factors import is_complex, is_number, make_scaling
from ..._request.layout import Ints
from ..direct import Direct
from ..numpy import PLAIN
from ..operations import Call
from .adapter import ADAPTER


def reverse(x: Any) -> Any:
    return x.permute(tuple(range(x.ndim - 1, -1, -1)))


class DirectTensors(Direct):
    def reverse(self, x: Any) -> Any:
        return reverse(x)


DIRECT = DirectTensors("torch", ADAPTER)
Perform: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Permute:
    axes: Ints
    alpha: Any
    conj: bool
    dtype: Any

    def __call__(self, perform: Perform, x: Any, threads: int | None) -> Any:
        return perform(
            "transpose", x, self.axes, True, self.conj, self.dtype, alpha=self.alpha, threads=threads
        )

    def traced(self, x: Any) -> Any:
        if isinstance(self.alpha, torch.Tensor):
            return torch.ops.cuttpy.transpose_affine(x, self.axes, self.alpha, None, self.conj, self.dtype)
        real, imag = (
            (self.alpha.real, self.alpha.imag) if isinstance(self.alpha, complex) else (self.alpha * 1.0, 0.0)
        )
        return torch.ops.cuttpy.transpose(x, self.axes, real, imag, self.conj, self.dtype)

    def adjoint(self, x: Any) -> "PermuteBack":
        return PermuteBack(self.axes, self.alpha, self.conj, x.dtype)

    def batched(self, size: int) -> "Permute":
        return replace(self, axes=(0, *[axis + 1 for axis in self.axes]))


@dataclass(frozen=True)
class PermuteBack:
    """The adjoint of a Permute from this `dtype`. `alpha` is a number, or is shaped to broadcast against that
    one's input, and varies along one axis at most."""

    axes: Ints
    alpha: Any
    conj: bool
    dtype: Any

    def __call__(self, perform: Perform, grad: Any, threads: int | None) -> Any:
        return self._by(lambda step, x: step(perform, x, threads), grad)

    def traced(self, grad: Any) -> Any:
        return self._by(Permute.traced, grad)

    def _by(self, run: Callable[[Permute, Any], Any], grad: Any) -> Any:
        alpha = self.alpha
        if not is_number(alpha):
            alpha = alpha.reshape((1,) * (grad.ndim - alpha.ndim) + tuple(alpha.shape))
            alpha = alpha.reshape([alpha.shape[axis] for axis in self.axes])
        if is_complex(alpha) and not self.conj:
            alpha = alpha.conjugate() if is_number(alpha) else alpha.conj()
        if grad.is_complex() and not self.dtype.is_complex:
            if is_complex(alpha):
                grad, alpha = run(Permute(tuple(range(grad.ndim)), alpha, False, grad.dtype), grad), 1
            grad = grad.real
        return run(Permute(invert(self.axes), alpha, self.conj, self.dtype), grad)


@dataclass(frozen=True)
class TakeDiagonal:
    offset: int
    axis1: int
    axis2: int

    def __call__(self, perform: Perform, x: Any, threads: int | None) -> Any:
        return perform("diagonal", x, self.offset, self.axis1, self.axis2, threads=threads)

    def traced(self, x: Any) -> Any:
        return torch.ops.cuttpy.diagonal(x, self.offset, self.axis1, self.axis2)

    def adjoint(self, x: Any) -> "PutDiagonal":
        return PutDiagonal(tuple(x.shape), self.offset, self.axis1, self.axis2)

    def batched(self, size: int) -> "TakeDiagonal":
        return TakeDiagonal(self.offset, self.axis1 + 1, self.axis2 + 1)


@dataclass(frozen=True)
class PutDiagonal:
    shape: Ints
    offset: int
    axis1: int
    axis2: int

    def __call__(self, perform: Perform, x: Any, threads: int | None) -> Any:
        return perform("diagonal_grad", x, self.shape, self.offset, self.axis1, self.axis2, threads=threads)

    def traced(self, x: Any) -> Any:
        return torch.ops.cuttpy.diagonal_grad(x, self.shape, self.offset, self.axis1, self.axis2)

    def adjoint(self, x: Any) -> TakeDiagonal:
        return TakeDiagonal(self.offset, self.axis1, self.axis2)

    def batched(self, size: int) -> "PutDiagonal":
        return PutDiagonal((size, *self.shape), self.offset, self.axis1 + 1, self.axis2 + 1)


Operation: TypeAlias = Permute | TakeDiagonal | PutDiagonal


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(x: Any, operation: Operation, perform: Perform, threads: int | None) -> Any:
        return operation(perform, x, threads)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, Operation, Perform, int | None], output: Any) -> None:
        x, ctx.operation, ctx.perform, ctx.threads = inputs
        ctx.adjoint = ctx.operation.adjoint(x)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None, None, None]:
        return ctx.adjoint(ctx.perform, grad, ctx.threads), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Any, *_: None) -> Any:
        return ctx.operation(ctx.perform, tangent, ctx.threads)

    @staticmethod
    def vmap(
        info: Any, dims: Any, x: Any, operation: Operation, perform: Perform, threads: int | None
    ) -> tuple[Any, int]:
        return operation.batched(info.batch_size)(perform, x.movedim(dims[0], 0), threads), 0


def shown(x: Any) -> Any:
    return x.resolve_conj().resolve_neg()


def _perform(
    name: str, x: Any, *arguments: Any, out: Any = None, stream: Any = None, alpha: Any = 1, bias: Any = 0
) -> Any:
    """Inside a custom op, a tensor is plain memory whatever is recording or tracing around it."""
    return memo.call(_first_call, shown(x), out, stream, alpha, 0, bias, None, name, *arguments)


def _first_call(ticket: Any, x: Any, out: Any, stream: Any, alpha: Any, *others: Any) -> Any:
    _beta, bias, _threads, name, *arguments = others
    # The memo must not learn that a tensor which requires a gradient can go unrecorded.
    ticket = None if x.requires_grad and torch.is_grad_enabled() else ticket
    # Only a factor that must be converted has an `out`, which on the host is NumPy's.
    writer = None if out is None else DIRECT if isinstance(out, torch.Tensor) else PLAIN
    call = Call(_perform, out, writer, stream, scaling=make_scaling(alpha, 0, False, bias), ticket=ticket)
    return getattr(DIRECT, name)(x, call, *arguments)


def _alpha(real: float, imag: float) -> complex:
    return complex(real, imag) if imag else real


def _operator(name: str, parameters: str) -> Any:
    """Saved programs hold these schemas, so none may change. torch 2.6 cannot infer them."""
    return torch.library.custom_op(
        f"cuttpy::{name}", mutates_args=(), schema=f"(Tensor x, {parameters}) -> Tensor"
    )


@_operator("transpose", "SymInt[] axes, float real, float imag, bool conj, ScalarType dtype")
def _transpose(
    x: torch.Tensor, axes: Sequence[int], real: float, imag: float, conj: bool, dtype: torch.dtype
) -> torch.Tensor:
    return _perform("transpose", x, axes, True, conj, dtype, alpha=_alpha(real, imag))


@_operator("transpose_affine", "SymInt[] axes, Tensor? alpha, Tensor? bias, bool conj, ScalarType dtype")
def _transpose_affine(x: Any, axes: Sequence[int], alpha: Any, bias: Any, conj: bool, dtype: Any) -> Any:
    alpha, bias = 1 if alpha is None else shown(alpha), 0 if bias is None else shown(bias)
    return _perform("transpose", x, axes, True, conj, dtype, alpha=alpha, bias=bias)


@_operator("diagonal", "SymInt offset, SymInt axis1, SymInt axis2")
def _diagonal(x: torch.Tensor, offset: int, axis1: int, axis2: int) -> torch.Tensor:
    return _perform("diagonal", x, offset, axis1, axis2)


@_operator("diagonal_grad", "SymInt[] shape, SymInt offset, SymInt axis1, SymInt axis2")
def _diagonal_grad(
    x: torch.Tensor, shape: Sequence[int], offset: int, axis1: int, axis2: int
) -> torch.Tensor:
    return _perform("diagonal_grad", x, shape, offset, axis1, axis2)


def _register(op: Any, operation_of: Any, fake: Any) -> None:
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.adjoint, ctx.constants = operation_of(*inputs[1:]).adjoint(inputs[0]), len(inputs) - 1

    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        return ctx.adjoint.traced(grad), *[None] * ctx.constants

    op.register_fake(fake)
    op.register_autograd(backward, setup_context=setup_context)


def _fake_transpose(x: Any, axes: Sequence[int], *others: Any) -> Any:
    return x.new_empty([x.shape[axis] for axis in axes], dtype=others[-1])


def _keep_alpha(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, axes, alpha, _, conj, _ = inputs
    ctx.constants = tuple(axes), conj, x.dtype
    ctx.save_for_backward(alpha)


def _affine_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    (axes, conj, dtype), (alpha,) = ctx.constants, ctx.saved_tensors
    return PermuteBack(axes, 1 if alpha is None else alpha, conj, dtype).traced(grad), *[None] * 5


_transpose_affine.register_fake(_fake_transpose)
_transpose_affine.register_autograd(_affine_backward, setup_context=_keep_alpha)
_register(
    _transpose,
    lambda axes, real, imag, conj, dtype: Permute(tuple(axes), _alpha(real, imag), conj, dtype),
    _fake_transpose,
)
_register(_diagonal, TakeDiagonal, lambda x, *where: x.new_empty(x.diagonal(*where).shape))
_register(_diagonal_grad, PutDiagonal, lambda x, shape, *where: x.new_empty(shape))
