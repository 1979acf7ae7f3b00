"""A transpose in place as a permutation of contiguous memory, and why an array may not have one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..key import PlanKey, make_key
from ..layout import Ints, Layout, c_strides, same_strides
from ..memory import memory_text
from . import Operation
from .transpose import Transpose


@dataclass(frozen=True)
class InPlace(Operation):
    """It has no gradient and no reference, so only plain memory can run it."""

    axes: Any

    in_place = True


class InplaceRequest(NamedTuple):
    key: PlanKey  # both of its sides are contiguous
    by_stride: Ints  # the axes that make the input C-contiguous
    shape: Ints  # the result's
    nbytes: int


def transposing_in_place(x: Layout, axes: Any) -> InplaceRequest:
    request = Transpose(axes).request(x, None)
    _check_dense(x)
    order = _by_stride(request.src)
    parts = tuple([request.src.shape[axis] for axis in order])
    key = make_key(parts, tuple([order.index(axis) for axis in request.axes]), x.itemsize, x.device)
    return InplaceRequest(key, _by_stride(x), request.shape, x.span[1])


def _by_stride(x: Layout) -> Ints:
    return tuple(sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis])))


def _check_dense(x: Layout) -> None:
    order = _by_stride(x)
    shape, strides = tuple([x.shape[axis] for axis in order]), tuple([x.strides[axis] for axis in order])
    packed = c_strides(shape, x.itemsize)
    if not x.itemsize or same_strides(shape, strides, packed):
        return
    if same_strides(shape, tuple(map(abs, strides)), packed):
        cause = "runs backwards along an axis"
    elif x.span[1] - x.span[0] < shape[0] * packed[0] or 0 in [
        s for n, s in zip(shape, strides, strict=True) if n > 1
    ]:
        cause = "has items that share memory"
    else:
        cause = "has gaps between its items"
    raise ValueError(
        f"x must be dense to be transposed in place, but it {cause} (shape {x.shape}, strides {x.strides} in "
        "bytes); pass the array that it is a view of, or use transpose"
    )


def refuse_memory(given: Any, least: int) -> ValueError:
    short = f" ({memory_text(least)})" * (not memory_text(least).endswith(f"{least}B"))
    return ValueError(
        f"memory={given!r} is too little for this transpose, which needs at least {least} bytes{short}"
    )
