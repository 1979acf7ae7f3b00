"""A checked strided copy, and what its `out` must be."""

from typing import Any, NamedTuple, Protocol

from . import dtypes
from .arrangement import Arrangement, split_strides
from .dtypes import DType
from .epilogue import Epilogue
from .key import PlanKey, make_key, make_packed_key
from .layout import Ints, Layout, c_strides, packed_strides, same_strides
from .packing import Packing, item_axes


class Part(Protocol):
    """Some of an array's items, which strides can describe."""

    def layout(self, strides: Ints) -> tuple[int, Ints]:
        """Their first byte and their strides, in an array with these strides."""


class Request(NamedTuple):
    """Copy `src`, by `axes`, into a result of this `shape` and `dtype`."""

    src: Layout
    axes: Ints
    shape: Ints
    dtype: DType
    epilogue: Epilogue | None = None
    src_offset: int = 0  # from the input's first item
    onto: Part | None = None  # the copy fills this part of the result, and the rest is zeros
    arranged: Arrangement | None = None  # `src` is the parts of the input, which `shape` merges
    has_nibbles: bool = False  # `src` is the input's items, and `arranged` counts their 4-bit values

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
        shape, strides, dtype, itemsize, device = self.src
        if arranged := self.arranged:
            if dst_strides is None and arranged.fortran:
                dst_strides = packed_strides(self.shape, self.itemsize)
            if self.has_nibbles:
                dst = item_axes(self.shape, dst_strides or c_strides(self.shape, itemsize))
                packing = Packing(item_axes(shape, strides), dst, not getattr(dtype, "isnative", True))
                return make_packed_key(arranged.parts, self.axes, itemsize, device, packing)
            if dst_strides is not None:
                dst_strides = split_strides(dst_strides, arranged.moved, arranged.merges)
        return make_key(shape, self.axes, itemsize, device, strides, dst_strides, self.epilogue)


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
