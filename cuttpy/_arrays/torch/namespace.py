"""torch's own operations, for the references and for factors that a tracer must see."""

from typing import Any

import numpy as np
import torch

from ..._request.factors import Scaling, is_number, on_host
from ..._request.layout import Ints
from ..._request.namespace import Namespace
from ..._request.virtual import check_whole, is_constant
from . import compat


class _Namespace(Namespace):
    def permute(self, x: Any, axes: Ints) -> Any:
        return x.permute(axes)

    def copy(self, x: Any, axes: Ints) -> Any:
        return x.permute(axes).clone(memory_format=torch.contiguous_format)

    def contiguous(self, x: Any, axes: Ints) -> Any:
        return x.permute(axes).contiguous()

    def knows_strides(self) -> bool:
        return not torch.compiler.is_compiling()

    def strides(self, x: Any) -> tuple[Ints, int]:
        return x.stride(), 1

    def assign(self, out: Any, values: Any) -> None:
        out.copy_(values)

    def zeros(self, shape: Ints, like: Any) -> Any:
        return like.new_zeros(shape)

    def arange(self, length: int, like: Any) -> Any:
        return torch.arange(length, device=like.device)

    def pad(self, x: Any, before: int, after: int) -> Any:
        return torch.nn.functional.pad(x, (before, after))

    def concatenate(self, arrays: list[Any], axis: int) -> Any:
        return torch.cat(arrays, axis)

    def asarray(self, x: Any) -> Any:
        return x if isinstance(x, torch.Tensor) else torch.as_tensor(x)

    def filling(self, fill: Any, like: Any) -> Any:
        if not is_constant(fill) or isinstance(fill, np.ndarray):
            return self.asarray(fill).to(like.device, like.dtype)
        if not (like.is_floating_point() or like.is_complex()):
            bounds = (
                (0, 1)
                if like.dtype == torch.bool
                else (torch.iinfo(like.dtype).min, torch.iinfo(like.dtype).max)
            )
            check_whole(fill, bounds, like.dtype)
        return torch.tensor(fill, dtype=like.dtype, device=like.device)

    def indices(self, indices: Any, like: Any) -> Any:
        return self.asarray(indices).to(like.device, torch.int64)

    def host_indices(self, indices: Any) -> Any:
        is_plain = type(indices) is torch.Tensor and indices.is_cpu and not compat.transforms_active()
        return (
            indices.numpy() if is_plain and not (compat.dispatch_modes() or compat.jit_tracing()) else indices
        )

    def checks_indices(self, indices: Any) -> bool:
        return bool(indices.is_cpu)

    def add_at(self, x: Any, indices: Any, values: Any, axis: int) -> Any:
        return x.index_add(axis, indices, values)

    def dtype(self, name: str) -> Any:
        if not isinstance(found := getattr(torch, name, None), torch.dtype):
            raise TypeError(f"torch has no dtype {name}; to get one, pass a NumPy array as x or as out")
        return found

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.to(dtype)

    def as_integers(self, x: Any) -> Any:
        """torch shifts neither its packed floats nor its wider unsigned integers."""
        return x.view(getattr(torch, f"int{8 * x.element_size()}"))

    def from_integers(self, x: Any, dtype: Any) -> Any:
        return x.view(dtype)

    def to_device(self, x: Any, device: Any) -> Any:
        return x.to(device)

    def detach(self, x: Any) -> Any:
        return x.detach()

    def readable(self, scaling: Scaling | None) -> Scaling | None:
        """torch.compile can tell a NumPy array's dtype only once it is a tensor."""
        if not scaling or not torch.compiler.is_dynamo_compiling():
            return scaling
        alpha, beta, bias = [
            torch.as_tensor(each) if isinstance(each, np.ndarray) else each for each in scaling
        ]
        return Scaling(alpha, beta, bias)

    def factor(self, factor: Any, name: str, like: Any, dtype: Any) -> Any:
        return factor if is_number(factor) else as_tensor(factor, name, like, dtype)


XP = _Namespace(torch)


def varies(factor: Any) -> bool:
    """Whether it holds a number that torch.compile has seen change. As a constant it would compile again."""
    if not torch.compiler.is_compiling():
        return False
    if isinstance(factor, (list, tuple)):
        return any([varies(each) for each in factor])  # noqa: C419 - torch.compile cannot follow a generator here
    return isinstance(factor, (int, float, torch.SymInt, torch.SymFloat)) and compat.has_varied(factor)


def as_tensor(factor: Any, name: str, like: Any, dtype: Any) -> Any:
    """A checked factor, on the device of `like`."""
    if isinstance(factor, torch.Tensor):
        if not factor.is_cpu and factor.device != like.device:
            raise ValueError(f"{name} is on {factor.device}, but the input is on {like.device}")
        return factor.to(like.device, dtype)
    if varies(factor):
        return _times(torch.ones((), dtype=dtype, device=like.device), factor)
    if is_number(factor) or torch.compiler.is_dynamo_compiling():
        return torch.tensor(factor, dtype=dtype, device=like.device)
    if not hasattr(factor, "__cuda_array_interface__"):
        factor = on_host(factor)
    return torch.as_tensor(factor, dtype=dtype, device=like.device)


def _times(one: Any, factor: Any) -> Any:
    """`torch.tensor` would make constants of the numbers."""
    return one * factor if is_number(factor) else torch.stack([_times(one, each) for each in factor])
