"""The cache key. Its first four fields are Jittor's."""

from typing import NamedTuple

from .devices import HOST
from .epilogue import Epilogue
from .layout import Ints
from .native import native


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
    dst_size = epilogue.dst_size if epilogue else itemsize
    lengths, perm, src, dst = native.key_numbers(shape, axes, itemsize, dst_size, src_strides, dst_strides)
    return PlanKey(len(perm), lengths, perm, itemsize, device, src, dst, epilogue)


def is_empty(key: PlanKey) -> bool:
    return not key.dsize or 0 in key.shape
