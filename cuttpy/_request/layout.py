"""Where an array's items are. Strides are in bytes, and dimensions in NumPy's order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .dtypes import DType

Ints = tuple[int, ...]
MOST_BYTES = 2**63 - 1


class Layout(NamedTuple):
    shape: Ints
    strides: Ints
    dtype: DType
    itemsize: int
    device: str

    @property
    def is_packed(self) -> bool:
        return same_strides(self.shape, self.strides, c_strides(self.shape, self.itemsize))

    @property
    def span(self) -> tuple[int, int]:
        if 0 in self.shape or not self.itemsize:
            return 0, 0
        return reach(zip(self.shape, self.strides, strict=True), self.itemsize)


def packed_strides(shape: Sequence[int], itemsize: int) -> Ints:
    """The strides of a contiguous array whose first dimension is the fastest."""
    strides = []
    for length in shape:
        strides.append(itemsize)
        itemsize = itemsize * length
    return tuple(strides)


def c_strides(shape: Ints, itemsize: int) -> Ints:
    return packed_strides(shape[::-1], itemsize)[::-1]


def same_strides(shape: Ints, a: Ints, b: Ints) -> bool:
    """Strides that no index ever multiplies do not count."""
    return a == b or 0 in shape or all(n == 1 or i == j for n, i, j in zip(shape, a, b, strict=True))


def reach(lengths_and_strides: Iterable[tuple[int, int]], itemsize: int) -> tuple[int, int]:
    """The bytes that a layout spans, as (lowest, past the highest) from its first item."""
    low, high = 0, itemsize
    for length, stride in lengths_and_strides:
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high
