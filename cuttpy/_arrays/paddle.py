"""Paddle tensors: on our kernels where their memory is the host's or CUDA's, and otherwise, as in a static
graph, by Paddle's own operations."""

from functools import cache
from typing import Any

import paddle

from .._engine.adapter import Adapter, Allocator, Glance
from .._request import dtypes
from .._request.axes import find_diagonal, find_diagonal_for_grad, permutation
from .._request.devices import HOST, gpu_named, gpu_number
from .._request.dtypes import DType
from .._request.epilogue import find_epilogue
from .._request.factors import channel_axis, is_number
from .._request.keywords import LEGACY_STREAM, stream_handle
from .._request.layout import Ints, Layout, c_strides
from .._request.requests import gives_view
from .direct import Direct
from .operations import Call, Operations
from .recorded import Map, Recorded

_dtype_of = cache(dtypes.canonical)


def _gpu_of(x: Any) -> int | None:
    """-1 for the host, and None where our kernels cannot reach."""
    if not (isinstance(x, paddle.Tensor) and x.is_dense() and (x._is_initialized() or not x.size)):
        return None
    if (place := x.place).is_cpu_place():
        return -1
    return place.gpu_device_id() if place.is_gpu_place() and not paddle.is_compiled_with_rocm() else None


def _is_recorded(x: Any) -> bool:
    return not x.stop_gradient and paddle.is_grad_enabled()


def _strides(x: Any) -> Ints:
    size = x.element_size()
    return tuple([size * step for step in x.strides])


class PaddleAdapter(Adapter):
    types = (paddle.Tensor,)
    written = staticmethod(paddle.Tensor._bump_inplace_version)

    @staticmethod
    def glance(x: Any) -> Glance | None:
        gpu = None if _is_recorded(x) else _gpu_of(x)
        return None if gpu is None else (x.data_ptr(), gpu, 0, x.dtype, tuple(x.shape), _strides(x))

    glance_out = glance

    @staticmethod
    def stream(given: Any, device: int) -> int:
        if given is not None:
            return stream_handle(given, device)
        return paddle.device.current_stream(f"gpu:{device}").stream_base.cuda_stream or LEGACY_STREAM

    def describe(self, x: Any) -> tuple[int, Layout]:
        device = HOST if x.place.is_cpu_place() else gpu_named(x.place.gpu_device_id())
        return x.data_ptr(), Layout(tuple(x.shape), _strides(x), _dtype_of(x.dtype), x.element_size(), device)

    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        wanted, number = None if dtype is None else getattr(paddle, str(dtype)), gpu_number(device)

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if stream is not None and number is not None:
                external = paddle.device.get_stream_from_external(stream_handle(stream, number), x.place)
                with paddle.device.stream_guard(external):
                    return allocate(x, None)
            tensor = paddle._C_ops.empty(shape, x.dtype if wanted is None else wanted, x.place)
            return tensor, tensor.data_ptr()

        return allocate

    def view(self, x: Any, axes: Ints | None) -> Any:
        return x.transpose(axes) if axes else x


class _Tensors(Operations):
    name = "Paddle"

    def stack(self, arrays: list[Any]) -> Any:
        return paddle.stack(arrays)


class _Direct(Direct, _Tensors):
    pass


class _Node(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Any, forward: Map, backward: Map) -> Any:
        ctx.adjoint = backward
        return forward(x)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return ctx.adjoint(grad)


class _Recorded(Recorded, _Tensors):
    record, real = staticmethod(_Node.apply), staticmethod(paddle.real)


class _Own(_Tensors):
    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        self.refuse_out_and_stream(call)
        order = permutation(axes, x.ndim)
        dtype, epilogue = find_epilogue(_dtype_of(x.dtype), call.scaling, conj, dtype)
        gives_view(copy, x.shape, c_strides(x.shape, 1), 1, order, bool(epilogue))
        if epilogue:
            x = x.astype(epilogue.arithmetic).conj() if epilogue.conj else x.astype(epilogue.arithmetic)
            if call.scaling:
                channel_axis(call.scaling, x.shape)
                x = x * _factor(call.scaling.alpha, x) + _factor(call.scaling.bias, x)
            if epilogue.rounds_to_integer:
                x = paddle.nan_to_num(x).round()
            x = (x.clip(*epilogue.limits) if epilogue.limits else x).astype(getattr(paddle, str(dtype)))
        return _fresh(x.transpose(order) if order else x)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        found = find_diagonal(tuple(x.shape), *where)
        return _fresh(x.diagonal(found.offset, found.axis1, found.axis2))

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        shape, found = find_diagonal_for_grad(tuple(grad.shape), shape, where)
        # diag_embed has no gradient.
        rows, columns, others = shape[found.axis1], shape[found.axis2], grad.shape[:-1]
        places = paddle.arange(found.shape[-1]) * (columns + 1) + found.start1 * columns + found.start2
        zeros = paddle.zeros([*others, rows * columns], grad.dtype)
        filled = zeros.put_along_axis(places.expand(grad.shape), grad, -1).reshape([*others, rows, columns])
        return _fresh(filled.moveaxis([-2, -1], [found.axis1, found.axis2]))

    def contiguous(self, x: Any, call: Call) -> Any:
        self.refuse_out_and_stream(call)
        return x.contiguous()


def _factor(factor: Any, x: Any) -> Any:
    return factor if is_number(factor) else paddle.to_tensor(factor, x.dtype)


def _fresh(x: Any) -> Any:
    return x.clone().contiguous() if isinstance(x, paddle.Tensor) else x


_DIRECT = _Direct("Paddle", PaddleAdapter())
_RECORDED, _OWN = _Recorded(_DIRECT), _Own()


def operations_for_tensor(x: Any) -> Operations:
    if _gpu_of(x) is not None:
        return _RECORDED if _is_recorded(x) else _DIRECT
    if isinstance(x, paddle.Tensor) and x.is_sparse():
        raise TypeError("sparse tensors are not supported; pass x.to_dense()")
    return _OWN
