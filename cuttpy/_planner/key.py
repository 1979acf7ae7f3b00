"""The cache key. Its first four fields are Jittor's."""

from collections.abc import Sequence
from typing import NamedTuple

from .epilogue import Epilogue

Ints = tuple[int, ...]


class PlanKey(NamedTuple):
    """A request with its size-1 dimensions dropped, in column-major order.

    Dimension `i` of the result is dimension `perm[i]` of the source. Strides are in bytes, in their
    own array's order, and are None where that array is contiguous.
    """

    dims: int
    shape: Ints
    perm: Ints
    dsize: int
    device: str
    src_strides: Ints | None = None
    dst_strides: Ints | None = None
    epilogue: Epilogue | None = None

    def __str__(self) -> str:
        words = [",".join(map(str, (self.dims, *self.shape, *self.perm, self.dsize))) + "." + self.device]
        for side, strides in ("src", self.src_strides), ("dst", self.dst_strides):
            if strides is not None:
                words.append(f"{side}={','.join(map(str, strides))}")
        if self.epilogue:
            words.append(str(self.epilogue))
        return " ".join(words)

    @property
    def dst_size(self) -> int:
        return self.epilogue.dst_size if self.epilogue else self.dsize


def packed_strides(shape: Sequence[int], itemsize: int) -> Ints:
    """The strides of a contiguous array whose first dimension is the fastest."""
    strides = []
    for length in shape:
        strides.append(itemsize)
        itemsize *= length
    return tuple(strides)


def c_strides(shape: Ints, itemsize: int) -> Ints:
    return packed_strides(shape[::-1], itemsize)[::-1]


def same_strides(shape: Ints, a: Ints, b: Ints) -> bool:
    """Strides that no index ever multiplies do not count."""
    return a == b or 0 in shape or all(n == 1 or i == j for n, i, j in zip(shape, a, b, strict=True))


def reach(lengths_and_strides: list[tuple[int, int]], itemsize: int) -> tuple[int, int]:
    """The bytes that a layout spans, as (lowest, past the highest) from its first item."""
    ends = [(length - 1) * stride for length, stride in lengths_and_strides]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0) + itemsize


def make_key(
    shape: Ints,
    axes: Ints,
    itemsize: int,
    device: str,
    src_strides: Ints | None = None,
    dst_strides: Ints | None = None,
    epilogue: Epilogue | None = None,
) -> PlanKey:
    """Build the key of a request that is given in NumPy's order, with axes already checked."""
    src_axes = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
    dst_axes = [place for place in reversed(range(len(shape))) if shape[axes[place]] != 1]
    renumbered = {axis: i for i, axis in enumerate(src_axes)}
    lengths = tuple(shape[axis] for axis in src_axes)
    perm = tuple(renumbered[axes[place]] for place in dst_axes)

    def unless_packed(strides: Ints | None, kept: list[int], side: Sequence[int], size: int) -> Ints | None:
        if strides is None or 0 in shape or not itemsize:
            return None
        squeezed = tuple(strides[axis] for axis in kept)
        return None if squeezed == packed_strides(side, size) else squeezed

    dst_size = epilogue.dst_size if epilogue else itemsize
    src_strides = unless_packed(src_strides, src_axes, lengths, itemsize)
    dst_strides = unless_packed(dst_strides, dst_axes, [lengths[i] for i in perm], dst_size)
    return PlanKey(len(lengths), lengths, perm, itemsize, device, src_strides, dst_strides, epilogue)
