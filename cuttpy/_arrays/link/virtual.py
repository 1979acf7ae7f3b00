"""Cut a virtual array whose operands are Blocks into slabs, each of which is a virtual array again.

Factors must not touch a pad's fill, and each dtype of member has its own arithmetic. So where the arithmetic
is on the far side of the link, a slab does not cross as one dense array. Its *even parts* do, which have no
padding and one dtype, and the same tree is then put together over their copies.
"""

from collections.abc import Iterator
from typing import Any

from ..._engine.stores import Region, extents
from ..._request import virtual as trees
from ..._request.factors import factor_shape
from ..._request.virtual import CONCATENATE, PAD, ROLL, STACK, TAKE, Virtual


def cropped(x: Any, index: Region) -> Any:
    """`x[index]`, without the members that lie outside. No range of `index` may be empty."""
    if type(x) is not Virtual:
        return x.cropped(index) if hasattr(x, "cropped") else x[index]
    if x.kind == PAD:
        return _of_pad(x, index)
    if x.kind == ROLL:
        return _of_roll(x, index)
    (axis,), extra = x.numbers, None
    cut, parts = index[axis], list[Any]()
    if x.kind == TAKE:
        parts.append(cropped(x.parts[0], _along(index, axis, 0, x.parts[0].shape[axis])))
        extra = cropped(x.extra, (cut,))
    elif x.kind == STACK:
        parts += [cropped(part, index[:axis] + index[axis + 1 :]) for part in x.parts[cut]]
    else:
        start = 0
        for part in x.parts:
            low, high = max(cut.start - start, 0), min(cut.stop - start, part.shape[axis])
            if low < high:
                parts.append(cropped(part, _along(index, axis, low, high)))
            start += part.shape[axis]
    return Virtual(x.kind, x.numbers, tuple(parts), extra, extents(index))


def _along(index: Region, axis: int, start: int, stop: int) -> Region:
    return (*index[:axis], slice(start, stop), *index[axis + 1 :])


def _of_pad(x: Virtual, index: Region) -> Any:
    inner, widths = [], list[int]()
    for cut, before, length in zip(index, x.numbers[::2], x.parts[0].shape, strict=True):
        low, high = [min(max(edge - before, 0), length) for edge in (cut.start, cut.stop)]
        ahead = min(max(before, cut.start), cut.stop) - cut.start
        inner.append(slice(low, high))
        widths += ahead, cut.stop - cut.start - ahead - (high - low)
    shape = extents(tuple(inner))
    if 0 in shape:
        part = trees.members(x)[0].view(shape, (0,) * len(shape))
    else:
        part = cropped(x.parts[0], tuple(inner))
    if not any(widths):
        return part
    own = factor_shape(x.extra)
    cuts = [cut if n > 1 else slice(0, 1) for cut, n in zip(index[len(index) - len(own) :], own, strict=True)]
    return Virtual(PAD, tuple(widths), (part,), _of_fill(x.extra, tuple(cuts)), extents(index))


def _of_fill(fill: Any, index: Region) -> Any:
    if isinstance(fill, tuple) and index:
        return tuple([_of_fill(each, index[1:]) for each in fill[index[0]]])
    return cropped(fill, index) if index else fill


def _of_roll(x: Virtual, index: Region) -> Any:
    inner, shifts = list(index), list(x.numbers)
    for axis, (cut, shift, length) in enumerate(zip(index, x.numbers, x.shape, strict=True)):
        if cut.stop - cut.start == length:
            continue
        if cut.start < shift < cut.stop:
            halves = [
                _of_roll(x, _along(index, axis, *ends)) for ends in ((cut.start, shift), (shift, cut.stop))
            ]
            return Virtual(CONCATENATE, (axis,), tuple(halves), None, extents(index))
        start = (cut.start - shift) % length
        inner[axis], shifts[axis] = slice(start, start + cut.stop - cut.start), 0
    part = cropped(x.parts[0], tuple(inner))
    return Virtual(ROLL, tuple(shifts), (part,), None, extents(index)) if any(shifts) else part


def is_even(x: Any) -> bool:
    if type(x) is not Virtual:
        return True
    return not trees.nodes(x, PAD) and len(trees.distinct_dtypes(trees.members(x))) == 1


def crosses_in_parts(x: Virtual) -> bool:
    """Whether each slab needs only as many items of its even parts as it has, and nothing else on its
    device."""
    pads, takes = trees.nodes(x, PAD), trees.nodes(x, TAKE)
    return all(map(is_even, takes)) and all(trees.is_constant(node.extra) for node in pads)


def even_parts(x: Any) -> list[Any]:
    return [x] if is_even(x) else [each for part in x.parts for each in even_parts(part)]


def over(x: Any, copies: Iterator[Any]) -> Any:
    """The same tree, with the next of `copies` in the place of each even part."""
    if is_even(x):
        return next(copies)
    return Virtual(x.kind, x.numbers, tuple([over(part, copies) for part in x.parts]), x.extra, x.shape)
