"""PyTorch tensors. A call takes one of four routes:

    direct      memory.py    an ordinary CPU or CUDA tensor, with nothing recording
    autograd    graph.py     reverse or forward mode, or a torch.func transform
    custom op   graph.py     torch.compile, or another tracer
    torch's own fallback.py  other devices, and tensors with no memory of their own

The custom op alone would not do: it gives a silently zero jvp.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._overlap import check_disjoint, check_no_self_overlap
from ..._planner.axes import find_diagonal, find_diagonal_for_grad, invert, permutation
from ..._planner.key import Ints
from ..._request import Options, find_epilogue
from ..._scaling import Scaling
from ..adapter import Adapter, Where, refuse_view
from ..addressed import Addressed, View
from . import fallback, graph
from .memory import MEMORY, check_dense, dtype_of, has_memory, torch_dtype, torch_stream

_transforms_active = torch._C._are_functorch_transforms_active


def _differentiating(x: Any) -> bool:
    if (x.requires_grad and torch.is_grad_enabled()) or _transforms_active():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None


def _tracing() -> bool:
    return bool(
        torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


def _is_direct(x: Any, out: Any) -> bool:
    if _tracing() or not has_memory(x) or _differentiating(x):
        return False
    if out is None or not isinstance(out, torch.Tensor):
        return True
    return has_memory(out) and not (_differentiating(out) or out.is_conj() or out.is_neg())


def _on_given_stream(operation: Callable[..., Any], x: Any, *arguments: Any, options: Options) -> Any:
    """It becomes torch's current stream, so that every route, and every temporary, follows it."""
    if not x.is_cuda or torch.compiler.is_compiling():
        raise ValueError("stream= applies only to CUDA tensors, outside torch.compile; leave it out")
    with torch.cuda.stream(torch_stream(options.stream, x.device)):
        return operation(x, *arguments, options._replace(stream=None))


@torch.compiler.assume_constant_result
def _from_pattern(pattern: str, rank: int) -> Ints:
    return permutation(pattern, rank)


@torch.compiler.assume_constant_result
def _conversion(dtype: Any, wanted: Any, conj: bool, scaled: bool) -> tuple[Any, Any]:
    """The result's dtype, and that of the arithmetic if there is any."""
    result, epilogue = find_epilogue(
        dtype_of(dtype), Options(scaling=Scaling(2, 0) if scaled else None, conj=conj, dtype=wanted)
    )
    return torch_dtype(result), epilogue and getattr(torch, epilogue.arithmetic)


def _permutation(axes: Any, rank: int) -> Ints:
    return _from_pattern(axes, rank) if isinstance(axes, str) else permutation(axes, rank)


class TorchAdapter(Adapter):
    name = "torch"

    def plain_transpose(self, x: Any, axes: Any) -> Any:
        if x.is_cpu and _is_direct(x, None) and not (x.is_conj() or x.is_neg()):
            return MEMORY.plain_transpose_on_host(x, axes)
        return super().plain_transpose(x, axes)

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        if options.stream is not None:
            return _on_given_stream(self.transpose, x, axes, options=options)
        if _is_direct(x, options.out):
            if not (x.is_conj() or x.is_neg()):
                return MEMORY.transpose(x, axes, options)
            if options.copy is True:
                return MEMORY.transpose(x.resolve_conj().resolve_neg(), axes, options)
        check_dense(x)
        order, scaling = _permutation(axes, x.ndim), options.scaling
        dtype, arithmetic = _conversion(x.dtype, options.dtype, options.conj, scaling is not None)
        alpha, beta = scaling or (1, 0)
        if not dtype.is_complex and (isinstance(alpha, complex) or isinstance(beta, complex)):
            raise TypeError(f"alpha and beta must be real to give {dtype}")
        if options.copy is not True and options.out is None:
            if arithmetic is None and x.permute(order).is_contiguous():
                return x.permute(order)
            if options.copy is False:
                raise refuse_view(order, arithmetic is not None)
        if _needs_fallback(x, options) or _varies(alpha):
            return fallback.transpose(x, order, dtype, arithmetic, options)
        return _apply(graph.Permute(order, alpha, options.conj, dtype), x, options)

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        if options.stream is not None:
            return _on_given_stream(self.diagonal, x, where, options=options)
        if _is_direct(x, options.out):
            return MEMORY.diagonal(x.resolve_conj().resolve_neg(), where, options)
        check_dense(x)
        found = find_diagonal(tuple(x.shape), *where)
        if _needs_fallback(x, options):
            return fallback.diagonal(x, found, options)
        return _apply(graph.TakeDiagonal(found.offset, found.axis1, found.axis2), x, options)

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        if options.stream is not None:
            return _on_given_stream(self.diagonal_grad, grad, shape, where, options=options)
        if _is_direct(grad, options.out):
            return MEMORY.diagonal_grad(grad.resolve_conj().resolve_neg(), shape, where, options)
        check_dense(grad)
        shape, found = find_diagonal_for_grad(tuple(grad.shape), shape, where)
        if _needs_fallback(grad, options):
            return fallback.diagonal_grad(grad, shape, found, options)
        return _apply(graph.PutDiagonal(shape, found.offset, found.axis1, found.axis2), grad, options)

    def contiguous(self, x: Any, options: Options) -> Any:
        check_dense(x)
        if x.is_contiguous() and (options.stream is None or x.is_cuda):
            return x
        return self.transpose(x, tuple(range(x.ndim)), options)

    def inverse_axes(self, axes: Any, rank: int) -> Ints:
        return invert(_permutation(axes, rank))

    def view(self, x: Any) -> View:
        check_dense(x)
        if not (x.is_cpu or x.is_cuda):
            raise TypeError(
                f"there are no plans for tensors on {x.device}; call transpose, or plan an ArraySpec"
            )
        return MEMORY.describe(x, 0)

    def for_writing(self, out: Any) -> Addressed:
        check_dense(out)
        _refuse_recording(out)
        if not has_memory(out) or out.is_conj() or out.is_neg():
            raise ValueError(f"out, on {out.device}, has no plain memory on the input's device to write to")
        return MEMORY


def _refuse_recording(x: Any) -> None:
    if _differentiating(x):
        raise RuntimeError("out= cannot be differentiated; leave it out, or call under torch.no_grad()")


def _needs_fallback(x: Any, options: Options) -> bool:
    if options.out is not None:
        if not isinstance(options.out, torch.Tensor):
            raise TypeError(f"out must be a tensor here, not {type(options.out).__name__}")
        _refuse_recording(x)
        _refuse_recording(options.out)
        check_dense(options.out)
        if not _tracing() and has_memory(x) and has_memory(options.out) and x.device == options.out.device:
            out = MEMORY.view(options.out).extent
            check_no_self_overlap(*out[1:])
            check_disjoint(MEMORY.view(x).extent, out)
        return True
    if torch.compiler.is_compiling():
        return not (x.is_cpu or x.is_cuda) or _transforms_active() or forward_ad._current_level >= 0
    return not has_memory(x)


def _varies(alpha: complex) -> bool:
    """The custom op would be compiled again for each value."""
    if not torch.compiler.is_compiling() or isinstance(alpha, complex):
        return False
    return not torch.fx.experimental.symbolic_shapes.has_static_value(alpha)


def _apply(operation: graph.Operation, x: Any, options: Options) -> Any:
    if torch.compiler.is_compiling() or not _differentiating(x):
        return operation.traced(x)
    return graph.Linear.apply(x, operation, options.threads or None)


ADAPTER = TorchAdapter()
