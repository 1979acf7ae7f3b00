"""Paddle tensors. They are plain memory on the host and on CUDA. Elsewhere, and in a static graph, they get
each operation's reference."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import paddle

from .._engine.library import FOREIGN, PLAIN, RECORDED, Allocator, Fingerprint, Library
from .._request import dtypes
from .._request.call import Call
from .._request.devices import HOST, gpu_named, gpu_number, read_device
from .._request.dtypes import DType
from .._request.factors import on_host
from .._request.keywords import LEGACY_STREAM, refuse_stream, stream_handle
from .._request.layout import Ints, Layout, c_strides
from .._request.namespace import Namespace
from .autograd import inputs_of, node_for, snapshot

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


class _Namespace(Namespace):
    def permute(self, x: Any, axes: Ints) -> Any:
        return x.transpose(axes) if axes else x

    def copy(self, x: Any, axes: Ints) -> Any:
        x = self.permute(x, axes)
        return x.clone().contiguous() if isinstance(x, paddle.Tensor) else x

    def strides(self, x: Any) -> tuple[Ints, int]:
        return tuple(x.strides) if isinstance(x, paddle.Tensor) else c_strides(tuple(x.shape), 1), 1

    def pad(self, x: Any, before: int, after: int) -> Any:
        first, last = self.zeros((*x.shape[:-1], before), x), self.zeros((*x.shape[:-1], after), x)
        return paddle.concat([first, x, last], -1)

    def asarray(self, x: Any) -> Any:
        return x if isinstance(x, paddle.Tensor | paddle.pir.Value) else paddle.to_tensor(x)

    def concatenate(self, arrays: list[Any], axis: int) -> Any:
        return paddle.concat(arrays, axis)

    def filling(self, fill: Any, like: Any) -> Any:
        return self.asarray(fill).astype(like.dtype)

    def indices(self, indices: Any, like: Any) -> Any:
        return self.asarray(indices).astype(paddle.int64)

    def add_at(self, x: Any, indices: Any, values: Any, axis: int) -> Any:
        return paddle.index_add(x, indices, axis, values)

    def dtype(self, name: str) -> Any:
        if (dtype := getattr(paddle, name, None)) is None:
            raise TypeError(f"Paddle has no dtype {name}; to get one, pass a NumPy array as x or as out")
        return dtype

    def to_device(self, x: Any, device: Any) -> Any:
        return x.to(device=read_device(device).replace("cuda", "gpu"))

    def detach(self, x: Any) -> Any:
        return x.detach()

    def factor(self, factor: Any, name: str, like: Any, dtype: Any) -> Any:
        """A number becomes a tensor too, because Paddle multiplies by one as `x * number + 0`."""
        if isinstance(factor, paddle.Tensor | paddle.pir.Value):
            return factor.astype(dtype)
        return paddle.to_tensor(on_host(factor), dtype)


class _Layer(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, holder: SimpleNamespace, *inputs: Any) -> Any:
        """Paddle would take the arrays in a tuple, such as the call, for inputs."""
        call = holder.call
        alpha, _, bias = call.scaling or (1, 0, 0)
        ctx.node, ctx.alpha = node_for(LIBRARY.xp, call), snapshot(alpha)
        ctx.needed = [not x.stop_gradient for x in inputs]
        results = ctx.node.forward(inputs, alpha, bias)
        if call.operation.separable:
            ctx.mark_non_differentiable(
                *[y for y, needs in zip(results, ctx.needed, strict=True) if not needs]
            )
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        found = ctx.node.backward(grads, ctx.needed, ctx.alpha)
        return tuple(found) if len(found) > 1 else found[0]


class Paddle(Library):
    name, xp, has_kernels, types = "Paddle", _Namespace(paddle), True, (paddle.Tensor,)
    is_recorded = staticmethod(_is_recorded)

    def state(self, arrays: Sequence[Any], call: Call) -> int:
        if all(map(self.has_memory, arrays)):
            return RECORDED if any(map(_is_recorded, arrays)) else PLAIN
        if any(isinstance(x, paddle.Tensor) and x.is_sparse() for x in arrays):
            raise TypeError("sparse tensors are not supported; pass x.to_dense()")
        if call.out is not None:
            raise self.refuse("out")
        return FOREIGN

    @staticmethod
    def fingerprint(x: Any) -> Fingerprint | None:
        gpu = None if _is_recorded(x) else _gpu_of(x)
        return None if gpu is None else (x.data_ptr(), gpu, 0, x.dtype, tuple(x.shape), _strides(x))

    fingerprint_out = fingerprint

    @staticmethod
    def stream(given: Any, device: int) -> int:
        if given is not None:
            return stream_handle(given, device)
        return paddle.device.current_stream(f"gpu:{device}").stream_base.cuda_stream or LEGACY_STREAM

    @staticmethod
    def current_gpu() -> int:
        return int(paddle.device.get_device().partition("gpu:")[2] or 0)

    @staticmethod
    def written(outs: tuple[Any, ...]) -> None:
        for out in outs:
            out._bump_inplace_version()

    def has_memory(self, x: Any) -> bool:
        return _gpu_of(x) is not None

    def describe(self, x: Any) -> tuple[int, Layout]:
        if (gpu := _gpu_of(x)) is None:
            return super().describe(x)
        device = HOST if gpu < 0 else gpu_named(gpu)
        return x.data_ptr(), Layout(tuple(x.shape), _strides(x), _dtype_of(x.dtype), x.element_size(), device)

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Allocator:
        wanted = None if dtype is None else self.xp.dtype(str(dtype))
        gpu = gpu_number(device)
        place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if stream is not None and gpu is not None:
                with self.on_stream(x, stream, device):
                    return allocate(x, None)
            kind = x.dtype if wanted is None else wanted
            tensor = paddle._C_ops.empty(shape[::-1] if fortran else shape, kind, place)
            return self.xp.reverse(tensor) if fortran else tensor, tensor.data_ptr()

        return allocate

    def graph_owns_memory(self, stream: Any, device: int) -> bool:
        return self.stream(stream, device) == self.stream(None, device)

    def is_writable(self, out: Any) -> bool:
        return True

    def on_stream(self, x: Any, stream: Any, device: str | None = None) -> Any:
        if (gpu := gpu_number(device) if device else _gpu_of(x)) is None:
            raise self.refuse("stream")
        if gpu < 0:
            raise refuse_stream(stream)
        # A tensor's `place` will not do here: Paddle takes only the device's name.
        external = paddle.device.get_stream_from_external(stream_handle(stream, gpu), f"gpu:{gpu}")
        return paddle.device.stream_guard(external)

    def record(self, call: Call) -> Any:
        results = _Layer.apply(SimpleNamespace(call=call), *inputs_of(call))
        return list(results) if call.operation.separable else results


LIBRARY = Paddle()
