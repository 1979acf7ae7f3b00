"""How to tell an element's channel from its address in the result. kernels/epilogue.cuh does that."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

from .key import PlanKey, is_empty
from .layout import Ints, packed_strides, reach
from .native import native


class Level(NamedTuple):
    stride: int  # bytes
    weight: int  # channels


class Channels(NamedTuple):
    """Take an element's offset from `low`, and divide it by each level's stride in turn, the remainder going
    on to the next. Its channel is `first`, plus each quotient times its weight."""

    levels: tuple[Level, ...]
    first: int
    cycle: int  # the elements in one step of the last level with no weight, if they leave no gaps; or else 0
    length: int  # how many channels there are
    low: int  # the result's span, from its first item
    high: int


class _Axis(NamedTuple):
    stride: int
    weight: int
    length: int


def find_channels(key: PlanKey, shape: Ints, axis: int | None) -> Channels:
    """For channels along `axis` of an input of this `shape`. The key's shape may have split that axis."""
    lengths, size = [key.shape[dimension] for dimension in key.perm], key.dst_size
    strides = key.dst_strides or packed_strides(lengths, size)
    low, high = reach(zip(lengths, strides, strict=True), size)
    if axis is None or is_empty(key):
        return Channels((), 0, 0, 1, low, high)

    inner, places = prod(shape[axis + 1 :]), packed_strides(key.shape, 1)
    axes, first = [], 0
    for dimension, length, stride in zip(key.perm, lengths, strides, strict=True):
        weight = places[dimension] // inner if places[dimension] < inner * shape[axis] else 0
        if stride < 0:
            first, weight = first + (length - 1) * weight, -weight
        axes.append(_Axis(abs(stride), weight, length))
    axes.sort(reverse=True)
    count = max([k for k, each in enumerate(axes, 1) if each.weight])

    levels = [Level(*above[:2]) for above, below in pairwise(axes[:count]) if not _continues(above, below)]
    levels.append(Level(*axes[count - 1][:2]))
    nested = all(_span(axes[k + 1 :], size) <= axes[k].stride for k in range(count))
    if not nested or len(levels) > native.MOST_LEVELS:
        raise ValueError(
            "the axes of out interleave, or too many are padded or split, for a factor that varies along an "
            "axis; use a contiguous out, and split that axis in fewer parts"
        )
    return Channels(tuple(levels), first, _cycle(axes, count, size), shape[axis], low, high)


def _continues(above: _Axis, below: _Axis) -> bool:
    """Dividing by the lower stride alone gives the same channel."""
    steps, rest = divmod(above.stride, below.stride)
    return not rest and above.weight == steps * below.weight


def _span(axes: list[_Axis], size: int) -> int:
    return reach([(each.length, each.stride) for each in axes], size)[1]


def _cycle(axes: list[_Axis], count: int, size: int) -> int:
    last = max([k for k in range(count) if not axes[k].weight], default=None)
    if last is None:
        return 0
    elements = prod([each.length for each in axes[last + 1 :]])
    return elements if elements * size == axes[last].stride and elements < 2**31 else 0
