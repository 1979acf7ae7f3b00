"""The transpose of 4-bit values, which `bits=4` asks for. `_request/packing.py` says how items hold them."""

from dataclasses import astuple, dataclass
from typing import Any, ClassVar, NamedTuple

from .. import dtypes
from ..arrangement import Arrangement, find_arrangement
from ..axes import integer
from ..factors import Scaling
from ..layout import Ints, Layout
from ..namespace import Namespace
from ..requests import Request
from . import Operation
from .transpose import Transpose, refuse_view

BITS = 4


@dataclass(frozen=True)
class Repack(Operation):
    """`axes` is whatever `cuttpy.transpose` takes, or an Arrangement. They count values, and shapes items."""

    may_cross: ClassVar[bool] = True

    axes: Any = None
    lengths: Any = None
    order: Any = "C"
    itemsize: int = 0  # of the input, once it has been checked

    def arrangement(self, shape: Ints, itemsize: int) -> Arrangement:
        if not shape:
            raise ValueError("bits=4 needs a last axis for the values, and x has no axes; pass x.reshape(1)")
        each = 2 * itemsize
        found = self.axes
        if not isinstance(found, Arrangement):
            found = find_arrangement((*shape[:-1], shape[-1] * each), self.axes, self.lengths, self.order)
        if over := found.shape[-1] % each:
            raise ValueError(
                f"with bits=4 the result's last axis has {found.shape[-1]} values, which do not fill whole "
                f"items of {each}; pad x so that this axis has {found.shape[-1] + each - over}, as "
                "cuttpy.virtual.pad does"
            )
        return found

    def request(self, x: Layout, scaling: Scaling | None) -> Request:
        _check(x.dtype, scaling)
        arranged = self.arrangement(x.shape, x.itemsize)
        shape = _in_items(arranged.shape, x.itemsize)
        return Request(x, arranged.axes, shape, x.dtype, arranged=arranged, has_nibbles=True)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Repack":
        itemsize = _check(x.dtype, scaling)
        arrangement = self.arrangement(tuple(x.shape), itemsize)
        return Repack(arrangement if xp.has_strides else arrangement.in_c_order(), itemsize=itemsize)

    def result_shape(self, shapes: list[Ints]) -> Ints:
        return _in_items(self.axes.shape, self.itemsize)

    def is_differentiable(self) -> bool:
        return False

    def batched(self, size: int) -> "Repack":
        return Repack(Transpose(self.axes).batched(size).axes, itemsize=self.itemsize)

    def moves(self) -> list[tuple[int, Operation]]:
        raise TypeError("a mask is for whole items, so it cannot follow bits=4; pass x.filled()")

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        arranged, each, shape = self.axes, 2 * self.itemsize, self.result_shape([])
        words = xp.as_integers(x)
        values = xp.module.stack([(words >> BITS * k) & 15 for k in range(each)], -1)
        # Dask can split axes or merge them, but not both at once.
        values = xp.reshape(xp.reshape(values, arranged.input_shape), arranged.parts)
        values = xp.reshape(xp.reshape(xp.permute(values, arranged.axes), arranged.shape), (*shape, each))
        words = values[..., 0]
        for k in range(1, each):
            words = words | (values[..., k] << BITS * k)
        axes = tuple(range(len(shape)))
        words = xp.from_integers(xp.contiguous(words, axes[::-1] if arranged.fortran else axes), x.dtype)
        return xp.reverse(words) if arranged.fortran else words

    def cells(self, shape: Ints, itemsize: int) -> "Cells | None":
        """None if the pattern splits an axis through an item, other than in powers of two."""
        arranged = self.arrangement(shape, itemsize)
        lengths = list(arranged.parts)
        orders, inner = (list(range(len(lengths))), list(arranged.axes)), (set[int](), set[int]())
        for order, inside in zip(orders, inner, strict=True):
            room = 2 * itemsize
            for part in order[::-1]:
                if room == 1:
                    break
                if not lengths[part] or max(room, lengths[part]) % min(room, lengths[part]):
                    return None
                if lengths[part] > room:
                    for each in orders:
                        each.insert(each.index(part), len(lengths))
                    inner[0].update([len(lengths)] * (part in inner[0]))
                    lengths.append(lengths[part] // room)
                    lengths[part] = room
                inside.add(part)
                room //= lengths[part]
        outer = [len(lengths) - len(inside) for inside in inner]
        parts, axes = tuple([lengths[part] for part in orders[0]]), tuple(map(orders[0].index, orders[1]))
        splits, merges = [(1,) * count + (len(parts) - count,) for count in outer]
        return Cells(Arrangement(parts, splits, axes, merges), itemsize)


class Cells(NamedTuple):
    """A repack between reshapes of x and of the result that end in an axis of one item.

    Any ranges along the shared axes, with all of each other axis, can be repacked by themselves.
    """

    arrangement: Arrangement
    itemsize: int

    @property
    def x_shape(self) -> Ints:
        return _in_items(self.arrangement.input_shape, self.itemsize)

    @property
    def result_shape(self) -> Ints:
        return _in_items(self.arrangement.shape, self.itemsize)

    @property
    def shared(self) -> list[tuple[int, int]]:
        """Pairs of an axis of `x_shape` and one of `result_shape`."""
        _, splits, axes, merges, _ = astuple(self.arrangement)
        return [(axis, place) for place, axis in enumerate(axes[: len(merges) - 1]) if axis < len(splits) - 1]

    def operation(self, shape: Ints) -> Repack:
        """For a slab of x that has this shape."""
        parts, *others = astuple(self.arrangement)
        return Repack(Arrangement((*shape[:-1], *parts[len(shape) - 1 :]), *others))


def repack(bits: Any, transpose: Transpose) -> Repack:
    """The operation of a call with `bits`, given the one that its other keywords stand for."""
    if integer(bits, "bits") != BITS:
        raise ValueError(f"bits={bits!r} must be 4, or None to move whole items")
    if transpose.dtype is not None or transpose.conj:
        raise _refuse("conj" if transpose.conj else "dtype")
    if transpose.copy is False:
        raise refuse_view("bits=4 never gives a view")
    return Repack(transpose.axes, transpose.lengths, transpose.order)


def packed_itemsize(dtype: Any) -> int:
    """torch.compile calls this, and does not trace it."""
    found = dtypes.canonical(dtype)
    if dtypes.kind(found) not in "iu" and not dtypes.same(found, dtypes.FLOAT4_PAIR):
        raise TypeError(
            f"bits=4 needs integers or {dtypes.FLOAT4_PAIR}, not {found}; view the packed bytes as uint8"
        )
    return dtypes.itemsize(found)


def _check(dtype: Any, scaling: Scaling | None) -> int:
    if scaling:
        raise _refuse("alpha, bias or beta")
    return packed_itemsize(dtype)


def _refuse(keyword: str) -> TypeError:
    return TypeError(f"bits=4 only moves values, so it takes no {keyword}")


def _in_items(shape: Ints, itemsize: int) -> Ints:
    return (*shape[:-1], shape[-1] // (2 * itemsize))
