"""How to find an element's factors from its address in the result. kernels/epilogue.cuh has an example."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

from .layout import Ints, reach
from .native import native


class Level(NamedTuple):
    """All three are in bytes."""

    stride: int
    alpha_weight: int
    bias_weight: int


class Channels(NamedTuple):
    """Take an element's offset from `low`, and divide it by each level's stride in turn, the remainder going
    on to the next. Each of its factors lies at that factor's first, plus each quotient times its weight."""

    levels: tuple[Level, ...]
    firsts: tuple[int, int]
    cycle: int  # the elements in one step of the last level with no weight, if they leave no gaps; or else 0
    low: int  # the result's span, from its first item
    high: int
    itemsize: int


class _Axis(NamedTuple):
    level: Level
    length: int


def find_channels(shape: Ints, strides: Ints, size: int, of_alpha: Ints, of_bias: Ints) -> Channels:
    """From the result's layout, and the strides of each factor when it is broadcast to the result."""
    low, high = reach(zip(shape, strides, strict=True), size)
    axes, firsts = [], (0, 0)
    for length, stride, alpha, bias in zip(shape, strides, of_alpha, of_bias, strict=True):
        if length > 1 and 0 not in shape:
            if stride < 0:
                firsts = firsts[0] + (length - 1) * alpha, firsts[1] + (length - 1) * bias
                stride, alpha, bias = -stride, -alpha, -bias
            axes.append(_Axis(Level(stride, alpha, bias), length))
    axes.sort(reverse=True)
    if not (count := max([k for k, each in enumerate(axes, 1) if any(each.level[1:])], default=0)):
        return Channels((), firsts, 0, low, high, size)

    levels = [each.level for each in axes[:count]]
    levels = [above for above, below in pairwise(levels) if not _continues(above, below)] + levels[-1:]
    if any(_span(axes[k + 1 :], size) > axes[k].level.stride for k in range(count)):
        raise ValueError("the axes of out interleave, so no factor can vary along them; use a contiguous out")
    if len(levels) > native.MOST_LEVELS:
        raise ValueError(
            f"alpha and bias cut the result into {len(levels)} groups of axes, and the limit is "
            f"{native.MOST_LEVELS}; scale in one call, and permute in another"
        )
    return Channels(tuple(levels), firsts, _cycle(axes, count, size), low, high, size)


def _continues(above: Level, below: Level) -> bool:
    """Dividing by the lower stride alone gives the same factors."""
    steps = above.stride // below.stride
    return above == tuple([steps * each for each in below])


def _span(axes: list[_Axis], size: int) -> int:
    return reach([(each.length, each.level.stride) for each in axes], size)[1]


def _cycle(axes: list[_Axis], count: int, size: int) -> int:
    last = max([k for k in range(count) if not any(axes[k].level[1:])], default=None)
    if last is None:
        return 0
    elements = prod([each.length for each in axes[last + 1 :]])
    return elements if elements * size == axes[last].level.stride and elements < 2**31 else 0
