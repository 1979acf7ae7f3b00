"""Tensors as addresses and strides, on torch's allocator and its current stream."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

import torch

from ... import _dtypes
from ..._cache import plan_cache
from ..._dtypes import DType
from ..._planner.key import Ints
from ..._request import MEMO_SIZE, Route, memo_axes, route_for
from ..._scaling import UNSCALED
from ..addressed import Addressed, View
from ..streams import handle_of, on_stream

_PLAIN = torch.Tensor, torch.nn.Parameter
_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor

dtype_of = cache(_dtypes.canonical)


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, str(dtype))


def check_dense(x: Any) -> None:
    if x.is_quantized:
        raise TypeError("quantized tensors are not supported; pass x.dequantize() or x.int_repr()")
    if x.is_nested:
        raise TypeError("nested tensors are not supported; pass each of x.unbind()")
    if x.layout != torch.strided:
        raise TypeError(
            f"sparse and other non-strided tensors ({x.layout}) are not supported; pass x.to_dense()"
        )


def has_memory(x: Any) -> bool:
    """Whether the tensor, once torch.func has unwrapped it, is strided memory that our kernels can reach."""
    return (
        type(x) in _PLAIN
        and (x.is_cpu or (x.is_cuda and torch.version.hip is None))
        and x.layout is torch.strided
        and not (x.is_quantized or x.is_nested or x._is_zerotensor())
        and not (_is_legacy_batched(x) or torch._is_functional_tensor(x))
    )


def _address(x: Any) -> int:
    if not x.untyped_storage().nbytes() and x.numel():
        raise ValueError("the tensor's storage has been freed, as FSDP does between uses of a parameter")
    return x.data_ptr()


@lru_cache(MEMO_SIZE)
def _host_route(shape: Ints, steps: Ints, itemsize: int, axes: Ints | str | None) -> Route:
    return route_for(tuple(shape), tuple([itemsize * step for step in steps]), itemsize, "cpu", axes, None)


class TensorMemory(Addressed):
    name = "torch"

    def plain_transpose_on_host(self, x: Any, axes: Any) -> Any:
        route = _host_route(x.shape, x.stride(), x.itemsize, memo_axes(axes))
        result = x.new_empty(route.out_shape)
        plan_cache._get(route.key).run(_address(x), result.data_ptr(), UNSCALED, 0)
        return result

    def view(self, x: Any) -> View:
        return self.describe(x, _address(x))

    def describe(self, x: Any, address: int) -> View:
        size, device = x.itemsize, "cpu" if x.is_cpu else f"cuda:{x.get_device()}"
        strides = tuple([size * stride for stride in x.stride()])
        return View(address, tuple(x.shape), strides, size, dtype_of(x.dtype), device)

    def allocate(self, like: Any, shape: Ints, dtype: DType | None, zeros: bool = False) -> tuple[Any, int]:
        tensor = like.new_empty(shape) if dtype is None else like.new_empty(shape, dtype=torch_dtype(dtype))
        if zeros:
            # As bytes, because torch cannot fill every dtype that it can hold.
            tensor.reshape(-1).view(torch.uint8).zero_()
        return tensor, tensor.data_ptr()

    def permuted_view(self, x: Any, axes: Ints) -> Any:
        return x.permute(axes)

    def written(self, out: Any) -> None:
        torch.autograd.graph.increment_version(out)

    def scope(self, views: Sequence[View], stream: Any) -> AbstractContextManager[Any]:
        """The adapter has made an explicit stream the current one."""
        if views[0].device == "cpu":
            return super().scope(views, stream)
        return on_stream(views, torch.cuda.current_stream(views[0].device).cuda_stream)


def torch_stream(stream: Any, device: Any) -> Any:
    if not isinstance(stream, torch.cuda.Stream):
        handle = handle_of(stream)
        stream = (
            torch.cuda.ExternalStream(handle, device) if handle > 1 else torch.cuda.default_stream(device)
        )
    if stream.device != device:
        raise ValueError(f"stream belongs to {stream.device}, but the tensor is on {device}")
    return stream


MEMORY = TensorMemory()
