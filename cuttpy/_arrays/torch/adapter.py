"""Tensors as addresses and strides, on torch's allocator and its current stream."""

from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._engine.adapter import Adapter, Allocator, Glance
from ..._request import dtypes
from ..._request.axes import check_rank
from ..._request.devices import HOST, gpu_named, gpu_number
from ..._request.dtypes import DType
from ..._request.keywords import LEGACY_STREAM, stream_handle
from ..._request.layout import Ints, Layout, c_strides, packed_strides

if torch.__version__ < "2.6.0a0":
    raise ImportError(f"cuttpy needs torch 2.6 or later for tensors, and this is {torch.__version__}")

PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_C = torch._C
transforms_active = _C._are_functorch_transforms_active
_dispatch_modes, _jit_tracing, _grad_enabled = (
    _C._len_torch_dispatch_stack,
    _C._is_tracing,
    torch.is_grad_enabled,
)
_WIDEST_ITEM_BYTES, _MOST_OFFSET_BYTES = 16, 1 << 44
_EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)

dtype_of = cache(dtypes.canonical)


def torch_dtype(dtype: DType) -> Any:
    if not isinstance(found := getattr(torch, str(dtype), None), torch.dtype):
        raise TypeError(f"torch has no dtype {dtype}; to get one, pass a NumPy array as x or as out")
    return found


def check_dense(x: Any) -> None:
    check_rank(x.ndim)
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
        type(x) in PLAIN_TYPES
        and (x.is_cpu or (x.is_cuda and torch.version.hip is None))
        and x.layout is torch.strided
        and not (x.is_quantized or x.is_nested or x._is_zerotensor())
        and not (_C._functorch.is_legacy_batchedtensor(x) or torch._is_functional_tensor(x))
    )


def tracing() -> bool:
    return bool(torch.compiler.is_compiling() or _dispatch_modes() or _jit_tracing())


def _glance(x: Any, for_writing: bool = False) -> Glance | None:
    """The mode says whether autograd would record. Tensors that are not plain memory have no address, or
    one that is only their offset. Each question costs 1% of a small call, so the rare ones are guarded."""
    if for_writing:
        if x.is_inference() and is_frozen(x):
            return None
    elif transforms_active() or _dispatch_modes() or _jit_tracing() or forward_ad._current_level >= 0:
        return None
    try:
        address, dtype = x.data_ptr(), x.dtype
        if address < _MOST_OFFSET_BYTES and address <= _WIDEST_ITEM_BYTES * x.storage_offset():
            return None
        if x.is_neg() or (dtype.is_complex and x.is_conj()):
            return None
        mode = x.requires_grad and _grad_enabled()
        if _EXCHANGE_API:
            return address, mode, dtype
        device = x.get_device() if x.is_cuda else -1 if x.is_cpu else -2
        return address, device, mode, dtype, x.shape, x.stride()
    except RuntimeError:
        return None


def is_frozen(x: Any) -> bool:
    """It has no version counter, so torch lets nothing write to it."""
    return x.is_inference() and not torch.is_inference_mode_enabled()


class TorchAdapter(Adapter):
    types = PLAIN_TYPES
    threads = staticmethod(torch.get_num_threads)
    glance = staticmethod(_glance)
    exchange_api = _EXCHANGE_API

    @staticmethod
    def glance_out(out: Any) -> Glance | None:
        return _glance(out, True)

    @staticmethod
    def written(out: Any) -> None:
        _C._increment_version((out,))

    @staticmethod
    def stream(given: Any, device: int) -> int:
        if given is None:
            return _C._cuda_getCurrentRawStream(device) or LEGACY_STREAM
        return stream_handle(given, device)

    def describe(self, x: Any) -> tuple[int, Layout]:
        check_rank(x.ndim)
        if not x.untyped_storage().nbytes() and x.numel():
            raise ValueError("the tensor's storage has been freed, as FSDP does between uses of a parameter")
        return x.data_ptr(), layout_of(x)

    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        return self._allocator(shape, c_strides(_unemptied(shape), 1), dtype, device)

    def fortran_allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        return self._allocator(shape, packed_strides(_unemptied(shape), 1), dtype, device)

    def _allocator(self, shape: Ints, strides: Ints, dtype: DType | None, device: str) -> Allocator:
        """Inductor's way to allocate takes a third of `new_empty`'s time, but only on the current GPU."""
        number, wanted = gpu_number(device), None if dtype is None else torch_dtype(dtype)
        guards = _C._dynamo.guards
        empty = guards._empty_strided_cpu if number is None else guards._empty_strided_cuda

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if number is None or (stream is None and _C._cuda_getDevice() == number):
                tensor = empty(shape, strides, wanted or x.dtype)
            elif stream is None:
                tensor = x.new_empty_strided(shape, strides, dtype=wanted)
            else:
                with on_stream(stream, number):
                    tensor = x.new_empty_strided(shape, strides, dtype=wanted)
            return tensor, tensor.data_ptr()

        return allocate

    def view(self, x: Any, axes: Ints | None) -> Any:
        return x if axes is None else x.permute(axes)

    def is_writable(self, out: Any) -> bool:
        if is_frozen(out):
            raise RuntimeError(
                "an inference tensor cannot be written outside inference mode; use a clone of it, "
                "or call under torch.inference_mode()"
            )
        return True


def _unemptied(shape: Ints) -> Ints:
    """What torch computes an empty tensor's strides from."""
    return tuple([length or 1 for length in shape]) if 0 in shape else shape


def layout_of(x: Any) -> Layout:
    size, device = x.itemsize, HOST if x.is_cpu else gpu_named(x.get_device())
    return Layout(
        tuple(x.shape), tuple([size * step for step in x.stride()]), dtype_of(x.dtype), size, device
    )


def on_stream(stream: Any, device: int) -> Any:
    """A context in which it is torch's current stream."""
    handle = stream_handle(stream, device)
    if not isinstance(stream, torch.cuda.Stream):
        legacy = handle == LEGACY_STREAM
        stream = torch.cuda.default_stream(device) if legacy else torch.cuda.ExternalStream(handle, device)
    return torch.cuda.stream(stream)


ADAPTER = TorchAdapter()
