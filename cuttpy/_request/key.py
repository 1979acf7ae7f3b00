"""The cache key. Its first four fields are Jittor's."""

from typing import NamedTuple

from .devices import HOST
from .epilogue import Epilogue
from .layout import Ints, packed_strides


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
    if epilogue and device != HOST and epilogue.needs_host:
        raise TypeError(f"a GPU has no long double, so it cannot convert {epilogue}")
    if 1 in shape:
        kept = [axis for axis, length in enumerate(shape) if length != 1]
        places = [place for place, axis in enumerate(axes) if shape[axis] != 1]
        src_strides = src_strides and tuple([src_strides[axis] for axis in kept])
        dst_strides = dst_strides and tuple([dst_strides[place] for place in places])
        axes = tuple([kept.index(axes[place]) for place in places])
        shape = tuple([shape[axis] for axis in kept])
    last, lengths = len(shape) - 1, shape[::-1]
    perm = tuple([last - axis for axis in axes[::-1]])
    src = dst = None
    if itemsize and 0 not in shape:
        if src_strides and (src := src_strides[::-1]) == packed_strides(lengths, itemsize):
            src = None
        if dst_strides:
            packed = packed_strides([lengths[i] for i in perm], epilogue.dst_size if epilogue else itemsize)
            dst = None if dst_strides[::-1] == packed else dst_strides[::-1]
    return PlanKey(last + 1, lengths, perm, itemsize, device, src, dst, epilogue)


def is_empty(key: PlanKey) -> bool:
    return not key.dsize or 0 in key.shape
