"""PyTorch tensors, on torch's allocator and its current stream.

plain      an ordinary CPU or CUDA tensor, with nothing recording
recorded   the same, under reverse-mode autograd                     functions.py
traced     forward mode, or a torch.func transform                   functions.py
           torch.compile, or another tracer                          operators.py
foreign    other devices, subclasses, and tensors with no memory     namespace.py
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._engine.library import FOREIGN, PLAIN, RECORDED, TRACED, Allocator, Fingerprint, Library
from ..._request import dtypes, patterns
from ..._request.axes import check_rank
from ..._request.call import Call
from ..._request.devices import HOST, gpu_named, gpu_number
from ..._request.dtypes import DType
from ..._request.factors import is_number
from ..._request.keywords import LEGACY_STREAM, stream_handle
from ..._request.layout import Ints, Layout, c_strides, packed_strides
from ..._request.namespace import conversion_fields, converts
from ..._request.native import native
from ..._request.operations import repack, sums
from ..dispatch import apply_to
from ..torch_import import OLDEST, is_supported

if not is_supported(torch):
    raise ImportError(f"cuttpy needs torch {OLDEST} or later for tensors, and this is {torch.__version__}")

from . import compat, functions, operators
from .compat import dispatch_modes, forward_mode_active, jit_tracing, transforms_active
from .namespace import XP

_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_WIDEST_ITEM_BYTES, _MOST_OFFSET_BYTES = 16, native.MOST_OFFSET_BYTES
_DTYPES = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
_COMPLEX = {each for each in _DTYPES if each.is_complex}
# DLPack does not say all of these: it has no conjugate bit, and it gives uint4 and others the code of a byte.
_AMBIGUOUS = _COMPLEX | {each for each in _DTYPES if each.itemsize == 1}
_EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
_dtype_of, _grad_enabled = cache(dtypes.canonical), torch.is_grad_enabled

for _function in (
    patterns.from_pattern,
    patterns.parse,
    conversion_fields,
    converts,
    sums.dtype_kind,
    repack.packed_itemsize,
):
    compat.mark_constant(_function)


def _fingerprint(x: Any) -> Fingerprint | None:
    """The mode says whether autograd would record. Tensors that are not plain memory have no address, or
    one that is only their offset. Each question costs 1% of a small call, so the rare ones are guarded."""
    try:
        address, dtype = x.data_ptr(), x.dtype
        if address < _MOST_OFFSET_BYTES and address <= _WIDEST_ITEM_BYTES * x.storage_offset():
            return None
        if x.is_neg() or (dtype in _COMPLEX and x.is_conj()):
            return None
        mode = x.requires_grad and _grad_enabled()
        if _EXCHANGE_API:
            return address, mode, dtype
        device = x.get_device() if x.is_cuda else -1 if x.is_cpu else -2
        return address, device, mode, dtype, x.shape, x.stride()
    except RuntimeError:
        return None


def _mode(x: Any, dtype: Any) -> int | None:
    """`_fingerprint` repeats these questions, because calling this function would slow it down."""
    if x.is_neg() or (dtype in _AMBIGUOUS and (x.dtype is not dtype or x.is_conj())):
        return None
    return x.requires_grad and _grad_enabled()


def _is_frozen(x: Any) -> bool:
    """It has no version counter, so torch lets nothing write to it."""
    return x.is_inference() and not torch.is_inference_mode_enabled()


def _check_dense(x: Any) -> None:
    check_rank(x.ndim)
    if x.is_quantized:
        raise TypeError("quantized tensors are not supported; pass x.dequantize() or x.int_repr()")
    if x.is_nested:
        raise TypeError("nested tensors are not supported; pass each of x.unbind()")
    if x.layout != torch.strided:
        raise TypeError(
            f"sparse and other non-strided tensors ({x.layout}) are not supported; pass x.to_dense()"
        )


def _is_reachable(x: Any) -> bool:
    """Whether the tensor, once torch.func has unwrapped it, is strided memory that our kernels can reach."""
    return (
        type(x) in _PLAIN_TYPES
        and (x.is_cpu or (x.is_cuda and torch.version.hip is None))
        and not (compat.is_zero_tensor(x) or compat.is_legacy_batched(x) or compat.is_functional(x))
    )


def _is_tracing() -> bool:
    return bool(torch.compiler.is_compiling() or dispatch_modes() or jit_tracing())


def _is_transformed(x: Any) -> bool:
    return transforms_active() or (forward_mode_active() and forward_ad.unpack_dual(x).tangent is not None)


def _exports_to_onnx() -> bool:
    """ONNX has none of our operators."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _refuse_tangents(call: Call) -> None:
    for name, factor in zip(("alpha", "beta", "bias"), call.scaling or ()):  # noqa: B905
        if isinstance(factor, torch.Tensor) and forward_ad.unpack_dual(factor).tangent is not None:
            raise TypeError(
                f"{name} has a tangent, which would be lost; pass {name}.detach(), or let torch apply it"
            )


def _state(x: Any, in_place: bool) -> int:
    _check_dense(x)
    if torch.compiler.is_compiling():
        is_ours = (x.is_cpu or x.is_cuda) and not (transforms_active() or forward_mode_active())
        return TRACED if is_ours and not _exports_to_onnx() else FOREIGN
    if not _is_reachable(x):
        return FOREIGN
    if _is_tracing():
        return FOREIGN if _exports_to_onnx() else TRACED
    # In place, the result is a view, and keeps a conjugate or negation bit.
    if _is_transformed(x) or (not in_place and (x.is_conj() or x.is_neg())):
        return TRACED
    return RECORDED if x.requires_grad and _grad_enabled() else PLAIN


def _are_all_plain(arrays: Sequence[Any]) -> bool:
    """A quick test for a batch of thousands, whose first tensor is plain. Their devices, layouts and
    storage are checked when they are described."""
    if forward_mode_active() or not set(map(type, arrays)).issubset(_PLAIN_TYPES):
        return False
    tests = [torch.Tensor.is_neg, *[torch.Tensor.is_conj] * arrays[0].is_complex()]
    tests += [attrgetter("requires_grad")] * _grad_enabled()
    return not any(any(map(test, arrays)) for test in tests)


class Torch(Library):
    name, xp, has_kernels, types = "torch", XP, True, _PLAIN_TYPES
    fingerprint, mode = staticmethod(_fingerprint), staticmethod(_mode)
    watchers = transforms_active, dispatch_modes, jit_tracing, forward_mode_active
    written = staticmethod(compat.increment_version)
    threads = staticmethod(torch.get_num_threads)
    exchange_api, device_types = _EXCHANGE_API, (torch.device,)
    current_gpu = staticmethod(compat.current_device)
    record_bound = staticmethod(functions.record_bound)

    def state(self, arrays: Sequence[Any], call: Call) -> int:
        if call.scaling and forward_mode_active():
            _refuse_tangents(call)
        state = _state(arrays[0], call.operation.in_place)
        if len(arrays) > 1 and not (state == PLAIN and _are_all_plain(arrays)):
            state = max([_state(x, False) for x in arrays])
        return state

    @staticmethod
    def fingerprint_out(out: Any) -> Fingerprint | None:
        return None if out.is_inference() and _is_frozen(out) else _fingerprint(out)

    @staticmethod
    def stream(given: Any, device: int) -> int:
        if given is None:
            return compat.current_stream(device) or LEGACY_STREAM
        return stream_handle(given, device)

    def has_memory(self, x: Any) -> bool:
        return not _is_tracing() and not transforms_active() and _is_reachable(x)

    def device(self, x: Any) -> str | None:
        return str(x.device) if x.is_cpu or (x.is_cuda and torch.version.hip is None) else None

    def describe(self, x: Any) -> tuple[int, Layout]:
        layout = self.layout(x)
        if not (x.untyped_storage().nbytes() and x.untyped_storage().data_ptr()) and x.numel():
            raise ValueError("the tensor's storage has been freed, as FSDP does between uses of a parameter")
        return x.data_ptr(), layout

    def layout(self, x: Any) -> Layout:
        _check_dense(x)
        if not (x.is_cpu or x.is_cuda):
            raise TypeError(
                f"there are no plans for tensors on {x.device}; call transpose, or plan an ArraySpec"
            )
        size, device = x.itemsize, HOST if x.is_cpu else gpu_named(x.get_device())
        strides = tuple([size * step for step in x.stride()])
        return Layout(tuple(x.shape), strides, _dtype_of(x.dtype), size, device)

    def stride_bytes(self, itemsize: int) -> int:
        return itemsize

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Allocator:
        # torch computes an empty tensor's strides as if each length were at least 1.
        lengths = tuple([length or 1 for length in shape]) if 0 in shape else shape
        strides = packed_strides(lengths, 1) if fortran else c_strides(lengths, 1)
        number, wanted = gpu_number(device), None if dtype is None else XP.dtype(str(dtype))
        empty = compat.empty_on_host if number is None else compat.empty_on_gpu

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            if number is None or (stream is None and compat.current_device() == number):
                tensor = empty(shape, strides, wanted or x.dtype)
            else:
                with nullcontext() if stream is None else self.on_stream(x, stream, device):
                    tensor = torch.empty_strided(shape, strides, dtype=wanted or x.dtype, device=device)
            return tensor, tensor.data_ptr()

        return allocate

    def graph_owns_memory(self, stream: Any, device: int) -> bool:
        """torch gives its own graphs a pool, but knows nothing of a capture on another library's stream."""
        return isinstance(stream, torch.Stream) or self.stream(stream, device) == self.stream(None, device)

    def is_writable(self, out: Any) -> bool:
        if _is_frozen(out):
            raise RuntimeError(
                "an inference tensor cannot be written outside inference mode; use a clone of it, "
                "or call under torch.inference_mode()"
            )
        return True

    def on_stream(self, x: Any, stream: Any, device: str | None = None) -> Any:
        gpu = None if torch.compiler.is_compiling() else gpu_number(device or str(x.device))
        if gpu is None:
            raise ValueError("stream= applies only to CUDA tensors, outside torch.compile; leave it out")
        handle = stream_handle(stream, gpu)
        if not isinstance(stream, torch.cuda.Stream):
            legacy = handle == LEGACY_STREAM
            stream = torch.cuda.default_stream(gpu) if legacy else torch.cuda.ExternalStream(handle, gpu)
        return torch.cuda.stream(stream)

    def is_recorded(self, x: Any) -> bool:
        return (x.requires_grad and torch.is_grad_enabled()) or _is_transformed(x)

    def record(self, call: Call) -> Any:
        return functions.record(call)

    def trace(self, call: Call) -> Any:
        operation, x = call.operation, call.x
        alpha, _, bias = call.scaling or (1, 0, 0)
        inputs = x if operation.takes_list else [x]
        if not torch.compiler.is_compiling():
            if any(map(_is_transformed, inputs)):
                is_linear = is_number(alpha) and is_number(bias) and bias == 0
                return functions.record(call) if is_linear else NotImplemented
            if not _is_tracing() and any(each.is_conj() or each.is_neg() for each in inputs):
                inputs = list(map(operators.resolve_conj_neg, inputs))
                return apply_to(call, operation, inputs if operation.takes_list else inputs[0], call.out)
        return operators.emit(operation, x, alpha, bias) if call.out is None else NotImplemented


LIBRARY = Torch()
