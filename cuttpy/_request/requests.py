"""Each operation as one strided copy, and the rules for its result: a view, a fresh array or `out`."""

from typing import Any, NamedTuple

from . import dtypes
from .arrangement import Arrangement, split_strides
from .axes import Diagonal, find_diagonal, find_diagonal_for_grad, permutation
from .dtypes import DType
from .epilogue import Epilogue, find_epilogue
from .key import PlanKey, make_key
from .keywords import Scaling
from .layout import Ints, Layout, c_strides, packed_strides, same_strides


class Request(NamedTuple):
    """Copy `src`, by `axes`, into a result of this `shape` and `dtype`."""

    src: Layout
    axes: Ints
    shape: Ints
    dtype: DType
    epilogue: Epilogue | None = None
    src_offset: int = 0  # from the input's first item
    taken: Diagonal | None = None  # `src` is this diagonal of the input
    onto: Diagonal | None = None  # all of the result but this is zeros
    arranged: Arrangement | None = None  # `src` is the parts of the input, which `shape` merges

    @property
    def itemsize(self) -> int:
        """The result's."""
        return self.epilogue.dst_size if self.epilogue else self.src.itemsize

    @property
    def fortran(self) -> bool:
        """Whether a fresh result is in Fortran order."""
        return bool(self.arranged and self.arranged.fortran)

    def key(self, dst_strides: Ints | None = None) -> PlanKey:
        """With no `dst_strides`, the result is fresh."""
        shape, strides, _, itemsize, device = self.src
        if arranged := self.arranged:
            if dst_strides is None and arranged.fortran:
                dst_strides = packed_strides(self.shape, self.itemsize)
            if dst_strides is not None:
                dst_strides = split_strides(dst_strides, arranged.moved, arranged.merges)
        return make_key(shape, self.axes, itemsize, device, strides, dst_strides, self.epilogue)


def transposing(
    x: Layout, axes: Any, scaling: Scaling | None = None, conj: bool = False, dtype: Any = None
) -> Request:
    shape = x.shape
    order = permutation(axes, len(shape))
    return Request(
        x, order, tuple([shape[axis] for axis in order]), *find_epilogue(x.dtype, scaling, conj, dtype)
    )


def arranging(
    x: Layout, arrangement: Arrangement, scaling: Scaling | None = None, conj: bool = False, dtype: Any = None
) -> Request:
    parts = arrangement.parts
    src = Layout(parts, split_strides(x.strides, parts, arrangement.splits), x.dtype, x.itemsize, x.device)
    conversion = find_epilogue(x.dtype, scaling, conj, dtype)
    return Request(src, arrangement.axes, arrangement.shape, *conversion, arranged=arrangement)


def taking_diagonal(x: Layout, where: tuple[Any, Any, Any]) -> Request:
    diagonal = find_diagonal(x.shape, *where)
    offset, strides = diagonal.layout(x.strides)
    src = Layout(diagonal.shape, strides, x.dtype, x.itemsize, x.device)
    return Request(src, tuple(range(len(strides))), diagonal.shape, x.dtype, None, offset, diagonal)


def putting_diagonal(grad: Layout, shape: Any, where: tuple[Any, Any, Any]) -> Request:
    shape, diagonal = find_diagonal_for_grad(grad.shape, shape, where)
    return Request(grad, tuple(range(len(grad.shape))), shape, grad.dtype, onto=diagonal)


def gives_view(
    copy: bool | None, shape: Ints, strides: Ints, itemsize: int, axes: Ints, values_change: bool
) -> bool:
    """Whether a transpose with no `out` is a view. With `copy=False`, it must be."""
    if copy is True:
        return False
    lengths, moved = tuple([shape[axis] for axis in axes]), tuple([strides[axis] for axis in axes])
    if not values_change and same_strides(lengths, moved, c_strides(lengths, itemsize)):
        return True
    if copy is False:
        raise refuse_copy("the values change" if values_change else f"axes={axes} moves the data")
    return False


def refuse_copy(cause: str) -> ValueError:
    return ValueError(f"copy=False, but {cause}; use copy=None to copy only when that is needed")


def refuse_shape(of_out: Ints, of_result: Ints) -> ValueError:
    return ValueError(f"out has shape {tuple(of_out)}, but the result has shape {of_result}")


def check_out(out: Any, shape: Ints, dtype: Any, device: Any) -> None:
    """`out` is a Layout, or an array of a library that spells dtypes and devices as the arguments do."""
    if out.device != device:
        raise ValueError(f"out is on {out.device}, but the input is on {device}")
    if tuple(out.shape) != shape:
        raise refuse_shape(out.shape, shape)
    if not dtypes.same(out.dtype, dtype):
        raise ValueError(
            f"out has dtype {out.dtype}, but the result has dtype {dtype}; "
            "out never converts, so it needs the dtype of x, or the one that dtype= names"
        )


def check_matches(name: str, given: Layout, planned: Layout) -> None:
    if given.shape != planned.shape:
        field = "shape"
    elif not dtypes.same(given.dtype, planned.dtype):
        field = "dtype"
    elif given.device != planned.device:
        field = "device"
    elif not same_strides(planned.shape, given.strides, planned.strides):
        field = "strides"
    else:
        return
    raise ValueError(
        f"{name} has {field} {getattr(given, field)}, but the plan needs {getattr(planned, field)}"
    )
