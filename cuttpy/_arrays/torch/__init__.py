"""PyTorch tensors. A call takes one of five routes:

    direct      adapter.py   an ordinary CPU or CUDA tensor, with nothing recording
    recorded    recorded.py  the same, under reverse-mode autograd
    transformed graph.py     forward mode, or a torch.func transform
    custom op   graph.py     torch.compile, or another tracer
    torch's own fallback.py  other devices, and tensors with no memory of their own

The memo holds the first two. The custom op alone would not do: it gives a silently zero jvp.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from ..._engine.adapter import Adapter
from ..._engine.overlap import check_disjoint, check_no_self_overlap
from ..._request import patterns
from ..._request.arrangement import Arrangement
from ..._request.axes import find_diagonal, find_diagonal_for_grad, permutation
from ..._request.epilogue import check_factors, find_epilogue
from ..._request.factors import Scaling, channel_axis, is_number
from ..._request.layout import Layout
from ..._request.requests import gives_view
from ..direct import Direct
from ..operations import Call, Operations
from . import factors, fallback, graph
from .adapter import (
    ADAPTER,
    check_dense,
    dtype_of,
    has_memory,
    layout_of,
    on_stream,
    torch_dtype,
    tracing,
    transforms_active,
)
from .recorded import Recorded

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RECORDED = Recorded("torch", ADAPTER)


def _recording(x: Any) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def _transforming(x: Any) -> bool:
    return transforms_active() or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None
    )


def _is_lazy(x: Any) -> bool:
    return x.is_conj() or x.is_neg()


def _is_plain(x: Any) -> bool:
    return has_memory(x) and not (_transforming(x) or _is_lazy(x))


def _direct(x: Any, call: Call) -> Direct | None:
    if call.scaling and forward_ad._current_level >= 0:
        factors.refuse_tangents(call.scaling)
    if tracing() or not _is_plain(x):
        return None
    if _recording(x):
        return _RECORDED if call.out is None and call.stream is None else None
    if isinstance(call.out, torch.Tensor) and (_recording(call.out) or not _is_plain(call.out)):
        return None
    return graph.DIRECT


def _is_only_lazy(x: Any) -> bool:
    """Resolving its conjugate or negation bit, which autograd follows, is all that it needs."""
    return not tracing() and has_memory(x) and not _transforming(x) and _is_lazy(x)


def _on_given_stream(x: Any, call: Call, name: str, *arguments: Any) -> Any:
    """It becomes torch's current stream, so that every route, and every temporary, follows it."""
    if not x.is_cuda or torch.compiler.is_compiling():
        raise ValueError("stream= applies only to CUDA tensors, outside torch.compile; leave it out")
    with on_stream(call.stream, x.get_device()):
        return call._replace(stream=None).again(name, x, *arguments)


def _constant(function: _Function) -> _Function:
    """What `torch.compiler.assume_constant_result` does, without its second of importing torch._dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


# torch.compile calls these, and does not trace them.
_constant(patterns.from_pattern)
_constant(patterns.parse)


@_constant
def _conversion(dtype: Any, wanted: Any, conj: bool, scaled: bool) -> tuple[Any, Any]:
    """The result's dtype, and that of the arithmetic if there is any."""
    result, epilogue = find_epilogue(dtype_of(dtype), Scaling(2, 0) if scaled else None, conj, wanted)
    return torch_dtype(result), epilogue and getattr(torch, epilogue.arithmetic)


class Tensors(Operations):
    name = "torch"

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        if direct := _direct(x, call):
            return direct.permute(x, call, axes, copy, conj, dtype)
        if call.stream is not None:
            return _on_given_stream(x, call, "transpose", axes, copy, conj, dtype)
        if copy and _is_only_lazy(x):
            return call.again("transpose", graph.shown(x), axes, copy, conj, dtype)
        check_dense(x)
        order, scaling = permutation(axes, x.ndim), factors.readable(call.scaling)
        dtype, arithmetic = _conversion(x.dtype, dtype, conj, scaling is not None)
        check_factors(scaling, dtype, dtype.is_complex)
        channel_axis(scaling, x.shape)
        if call.out is None and gives_view(copy, x.shape, x.stride(), 1, order, arithmetic is not None):
            return x.permute(order)
        conj = conj and x.is_complex()
        if call.out is None and not (dtype.is_floating_point or dtype.is_complex):
            x = x.detach()
        scaling = scaling and factors.as_tensors(scaling, x, arithmetic)
        alpha, _, bias = scaling or (1, 0, 0)
        is_linear = is_number(alpha) and is_number(bias) and bias == 0
        if (
            _needs_fallback(x, call)
            or factors.varies(alpha)
            or factors.varies(bias)
            or (_transforming(x) and not is_linear)
        ):
            return fallback.transpose(x, order, conj, dtype, arithmetic, call.step(call.out, scaling))
        if is_linear:
            return _apply(graph.Permute(order, alpha, conj, dtype), x, call)
        alpha = None if is_number(alpha) and alpha == 1 else factors.as_tensor(alpha, "alpha", x, arithmetic)
        bias = None if is_number(bias) and bias == 0 else factors.as_tensor(bias, "bias", x, arithmetic)
        return torch.ops.cuttpy.transpose_affine(x, order, alpha, bias, conj, dtype)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        if direct := _direct(x, call):
            return direct.arrange(x, call, arrangement, copy, conj, dtype)
        if call.stream is not None:
            return _on_given_stream(x, call, "arrange", arrangement, copy, conj, dtype)
        check_dense(x)
        if scaling := factors.readable(call.scaling):
            dtype, arithmetic = _conversion(x.dtype, dtype, conj, True)
            channel_axis(scaling, x.shape)
            call = call.step(call.out, factors.as_tensors(scaling, x, arithmetic))
        return super().arrange(x, call, arrangement, copy, conj, dtype)

    def scaled(self, x: Any, call: Call, copy: bool | None, conj: bool, dtype: Any) -> Any:
        """What `out` holds must be added before the one rounding."""
        if (scaling := call.scaling) and scaling.beta:
            dtype = _conversion(x.dtype, dtype, conj, True)[1]
            call = call.step(None, Scaling(scaling.alpha, 0, scaling.bias))
        return super().scaled(x, call, copy, conj, dtype)

    def packed(self, x: Any, call: Call, dtype: Any, order: str) -> Any:
        if direct := _direct(x, call):
            return direct.packed(x, call, dtype, order)
        check_dense(x)
        is_packed = (self.reverse(x) if order == "F" else x).is_contiguous()
        if is_packed and call.stream is None and _conversion(x.dtype, dtype, False, False)[1] is None:
            return x
        return super().packed(x, call, dtype, order)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        if direct := _direct(x, call):
            return direct.diagonal(x, call, *where)
        if call.stream is not None:
            return _on_given_stream(x, call, "diagonal", *where)
        if _is_only_lazy(x):
            return call.again("diagonal", graph.shown(x), *where)
        check_dense(x)
        found = find_diagonal(tuple(x.shape), *where)
        if _needs_fallback(x, call):
            return fallback.diagonal(x, found, call)
        return _apply(graph.TakeDiagonal(found.offset, found.axis1, found.axis2), x, call)

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        if direct := _direct(grad, call):
            return direct.diagonal_grad(grad, call, shape, *where)
        if call.stream is not None:
            return _on_given_stream(grad, call, "diagonal_grad", shape, *where)
        if _is_only_lazy(grad):
            return call.again("diagonal_grad", graph.shown(grad), shape, *where)
        check_dense(grad)
        shape, found = find_diagonal_for_grad(tuple(grad.shape), shape, where)
        if _needs_fallback(grad, call):
            return fallback.diagonal_grad(grad, shape, found, call)
        return _apply(graph.PutDiagonal(shape, found.offset, found.axis1, found.axis2), grad, call)

    def contiguous(self, x: Any, call: Call) -> Any:
        if direct := _direct(x, call):
            return direct.contiguous(x, call)
        check_dense(x)
        if x.is_contiguous() and (call.stream is None or x.is_cuda):
            return x
        return self.permute(x, call, tuple(range(x.ndim)), True, False, None)

    def reverse(self, x: Any) -> Any:
        return graph.reverse(x)

    def stack(self, arrays: list[Any]) -> Any:
        return torch.stack(arrays)

    def layout(self, x: Any) -> Layout:
        check_dense(x)
        if not (x.is_cpu or x.is_cuda):
            raise TypeError(
                f"there are no plans for tensors on {x.device}; call transpose, or plan an ArraySpec"
            )
        return layout_of(x)

    def for_writing(self, out: Any) -> Adapter:
        check_dense(out)
        _refuse_recording(out)
        if not _is_plain(out):
            raise ValueError(f"out, on {out.device}, has no plain memory on the input's device to write to")
        return ADAPTER


def _refuse_recording(x: Any) -> None:
    if _recording(x) or _transforming(x):
        raise RuntimeError("out= cannot be differentiated; leave it out, or call under torch.no_grad()")


def _needs_fallback(x: Any, call: Call) -> bool:
    if (out := call.out) is not None:
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"out must be a tensor here, not {type(out).__name__}")
        _refuse_recording(x)
        _refuse_recording(out)
        check_dense(out)
        if not tracing() and has_memory(x) and has_memory(out) and x.device == out.device:
            check_no_self_overlap(layout_of(out))
            check_disjoint(*ADAPTER.describe(x), *ADAPTER.describe(out))
        return True
    if torch.compiler.is_compiling():
        return not (x.is_cpu or x.is_cuda) or transforms_active() or forward_ad._current_level >= 0
    return not has_memory(x)


def _apply(operation: graph.Operation, x: Any, call: Call) -> Any:
    if torch.compiler.is_compiling() or not (_recording(x) or _transforming(x)):
        return operation.traced(x)
    return graph.Linear.apply(x, operation, call.perform, call.threads or None)


OPERATIONS = Tensors()
