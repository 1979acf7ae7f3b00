"""The cache key. Its first four fields are Jittor's."""

from typing import NamedTuple

from .devices import HOST
from .epilogue import Epilogue
from .layout import Ints
from .native import native
from .packing import Packing, in_words, nibble_loops


class PlanKey(NamedTuple):
    """A request with its size-1 dimensions dropped, in column-major order.

    Dimension `i` of the result is dimension `perm[i]` of the source. Strides are in bytes, in their
    own array's order, and are None where that array is contiguous. With a `packing`, the shape counts 4-bit
    values, and the packing has the strides.
    """

    dims: int
    shape: Ints
    perm: Ints
    dsize: int
    device: str
    src_strides: Ints | None = None
    dst_strides: Ints | None = None
    epilogue: Epilogue | None = None
    packing: Packing | None = None

    def __str__(self) -> str:
        words = [",".join(map(str, (self.dims, *self.shape, *self.perm, self.dsize))) + "." + self.device]
        for side, strides in ("src", self.src_strides), ("dst", self.dst_strides):
            if strides is not None:
                words.append(f"{side}={','.join(map(str, strides))}")
        if self.epilogue:
            words.append(str(self.epilogue))
        if self.packing:
            src, dst = (",".join(f"{n}:{stride}" for n, stride in axes) for axes in self.packing[:2])
            words.append(f"bits=4 src={src} dst={dst}" + " swapped" * self.packing.swapped)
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


def make_packed_key(parts: Ints, axes: Ints, itemsize: int, device: str, packing: Packing) -> PlanKey:
    """The key of a permutation of 4-bit values. One that moves only whole bytes gets the key of those."""
    key = make_key(parts, axes, itemsize, device)
    if is_empty(key):
        return key
    loops = None if packing.swapped else nibble_loops(key.shape, key.perm, itemsize, packing)
    if not (pairs := loops and in_words(loops, 1)) or pairs.src_bits != pairs.dst_bits:
        return key._replace(packing=packing)
    by_source = sorted(pairs.loops, key=lambda loop: -abs(loop.src))
    by_result = sorted(pairs.loops, key=lambda loop: -abs(loop.dst))
    shape, order = tuple([loop.length for loop in by_source]), tuple(map(by_source.index, by_result))
    src, dst = tuple([loop.src // 2 for loop in by_source]), tuple([loop.dst // 2 for loop in by_result])
    return make_key(shape, order, 1, device, src, dst)


def is_empty(key: PlanKey) -> bool:
    return not key.dsize or 0 in key.shape
