"""Every private name of torch's that cuttpy uses, each with a public fallback for a torch that lacks it.

The private ones are quicker, or answer a question that has no public form. A fallback may be slow, or may
answer "perhaps" and so send a call to a slower route, but it never changes a result.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.autograd import forward_ad


def _private(name: str, fallback: Any) -> Any:
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch)
    return fallback if found is None else found


class _Probe(torch.autograd.Function):
    """torch.func refuses a Function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _probe_transforms() -> bool:
    if torch.compiler.is_compiling():
        return True
    try:
        _Probe.apply()
    except RuntimeError:
        return True
    return False


def _has_no_storage(x: Any) -> bool:
    try:
        return bool(x.numel()) and not x.untyped_storage().data_ptr()
    except RuntimeError:
        return True


def _empty_strided_on(device: str) -> Callable[..., Any]:
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


transforms_active = _private("_C._are_functorch_transforms_active", _probe_transforms)
# Nothing public tells whether a dispatch mode is watching, so the fallback always shows it the operators.
dispatch_modes = _private("_C._len_torch_dispatch_stack", lambda: 1)
jit_tracing = _private("_C._is_tracing", torch.jit.is_tracing)
is_zero_tensor = _private("Tensor._is_zerotensor", _has_no_storage)
is_legacy_batched = _private("_C._functorch.is_legacy_batchedtensor", _has_no_storage)
is_functional = _private("_is_functional_tensor", _has_no_storage)
increment_version = _private("_C._increment_version", torch.autograd.graph.increment_version)
current_device = _private("_C._cuda_getDevice", torch.cuda.current_device)
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
# Inductor's way to allocate takes a third of `new_empty`'s time. On CUDA it uses the current device.
empty_on_host = _private("_C._dynamo.guards._empty_strided_cpu", _empty_strided_on("cpu"))
empty_on_gpu = _private("_C._dynamo.guards._empty_strided_cuda", _empty_strided_on("cuda"))
_TELLS_STATICALLY = torch.__version__ >= "2.10"
_knows_forward_mode = _private("autograd.forward_ad._current_level", None) is not None


def forward_mode_active() -> bool:
    return not _knows_forward_mode or forward_ad._current_level >= 0


def quick_apply(function: Any) -> Any:
    """`Function.apply` only looks for torch.func before it calls that of its private base class."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def mark_constant(function: Callable[..., Any]) -> None:
    """torch.compile will call it, and not trace it. The public way takes a second, to import the compiler."""
    if torch.__version__ < "2.15.0a0":
        vars(function)["_dynamo_marked_constant"] = True
    else:
        torch.compiler.assume_constant_result(function)


def has_varied(number: Any) -> bool:
    """Whether torch.compile has seen this number change. Before torch 2.9 nothing tells, and it compiles
    again for each value."""
    shapes = torch.fx.experimental.symbolic_shapes
    return hasattr(shapes, "has_static_value") and not shapes.has_static_value(number)


def is_known(condition: Any) -> bool:
    """Whether a condition on symbolic lengths holds for all of their values. An older torch.compile cannot
    ask that, and guards on the condition instead."""
    if _TELLS_STATICALLY and torch.compiler.is_compiling():
        return torch.fx.experimental.symbolic_shapes.statically_known_true(condition)
    return True if condition else False  # noqa: SIM210 - It cannot follow `bool` either.
