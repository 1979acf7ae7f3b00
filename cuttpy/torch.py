"""Layers for PyTorch models. Unlike `import cuttpy`, importing this imports torch."""

from typing import Any, SupportsIndex

import torch

from ._ops import rearrange
from ._request.axes import extent
from ._request.patterns import check_pattern

__all__ = ["Rearrange"]


class Rearrange(torch.nn.Module):
    """`cuttpy.rearrange` as a layer, in place of `einops.layers.torch.Rearrange`. It has no parameters."""

    def __init__(self, pattern: str, **lengths: SupportsIndex) -> None:
        super().__init__()
        check_pattern(pattern, lengths)
        self.pattern = pattern
        self.axes_lengths = {name: extent(n, f"the length of {name!r}") for name, n in lengths.items()}

    def forward(self, x: Any) -> Any:
        return rearrange(x, self.pattern, **self.axes_lengths)

    def extra_repr(self) -> str:
        return ", ".join([repr(self.pattern), *(f"{name}={n}" for name, n in self.axes_lengths.items())])
