"""The transpose, which may also split and merge axes, scale and convert; and other ways to ask for one."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..arrangement import Arrangement, find_arrangement, permuting, split_strides
from ..axes import invert, permutation
from ..epilogue import find_epilogue
from ..factors import (
    Scaling,
    check_shapes,
    conjugate,
    in_parts,
    in_result_order,
    is_by_parts,
    is_complex,
    is_number,
)
from ..layout import Ints, Layout, c_strides, same_strides
from ..namespace import Namespace, find_conversion, rounded, scaled
from ..patterns import may_have_groups
from ..requests import Request
from . import Operation, Scaled, View


@dataclass(frozen=True)
class Transpose(Operation):
    """`axes` is whatever `cuttpy.transpose` takes, or an Arrangement."""

    may_cross: ClassVar[bool] = True

    axes: Any = None
    conj: bool = False
    dtype: Any = None
    copy: bool | None = True
    lengths: Any = None
    order: Any = "C"

    def arrangement(self, shape: Ints) -> Arrangement:
        if isinstance(self.axes, Arrangement):
            return self.axes
        return find_arrangement(shape, self.axes, self.lengths, self.order)

    def request(self, x: Layout, scaling: Scaling | None) -> Request:
        shape, arranged = x.shape, None
        # Building an Arrangement would be a fifth of the first call of a plain permutation.
        is_plain = type(self) is Transpose and self.lengths is None and self.order == "C"
        if is_plain and type(self.axes) is not Arrangement and not may_have_groups(self.axes):
            src, axes = x, permutation(self.axes, len(shape))
            result_shape = tuple([shape[axis] for axis in axes])
        else:
            arranged = self.arrangement(shape)
            strides = split_strides(x.strides, arranged.parts, arranged.splits)
            src, axes, result_shape = Layout(arranged.parts, strides, *x[2:]), arranged.axes, arranged.shape
        dtype, epilogue = x.dtype, None
        if scaling or self.conj or self.dtype is not None:
            check_shapes(scaling, arranged or permuting(shape, axes))
            dtype, epilogue = find_epilogue(dtype, scaling, self.conj, self.dtype)
        return Request(src, axes, result_shape, dtype, epilogue, 0, None, arranged)

    def may_be_view(self) -> bool:
        return not self.copy

    def must_be_view(self) -> bool:
        return self.copy is False

    def view(self, shape: Ints, strides: Ints, itemsize: int, values_change: bool) -> View | None:
        arrangement = self.arrangement(shape)
        stored = arrangement.in_memory()
        of_parts = split_strides(strides, stored.parts, stored.splits)
        moved = tuple([of_parts[axis] for axis in stored.axes])
        if values_change or not same_strides(stored.moved, moved, c_strides(stored.moved, itemsize)):
            if self.copy is False:
                raise refuse_view(
                    "the values change" if values_change else f"axes={stored.axes} moves the data"
                )
            return None
        if arrangement.is_permutation:
            return View(arrangement.axes)
        by_stride = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
        return View(by_stride, stored.shape, arrangement.fortran)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Transpose":
        arrangement = self.arrangement(tuple(x.shape))
        if not xp.has_strides:
            arrangement = arrangement.in_c_order()
        check_shapes(scaling, arrangement)
        if (conversion := find_conversion(x.dtype, scaling, self.conj, self.dtype)) is None:
            return Transpose(arrangement, False, None, self.copy)
        return Transpose(arrangement, conversion.conj, conversion.dtype, self.copy)

    def result_shape(self, shapes: list[Ints]) -> Ints:
        return self.arrangement(shapes[0]).shape

    def changes_values(self) -> bool:
        return self.dtype is not None

    def is_differentiable(self) -> bool:
        return self.dtype is None or "int" not in self.dtype

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        steps: list[Scaled | View] = []
        forward = self.axes
        back, identity = forward.inverse(), permuting(shape, tuple(range(len(shape))))
        if not is_number(alpha):
            alpha = in_result_order(alpha, forward)
            steps.append(View(shape=forward.moved))
            back = Arrangement(back.parts, (1,) * len(back.parts), back.axes, back.merges)

        alpha, wanted = alpha if self.conj else conjugate(alpha), None if self.dtype is None else dtype
        if "complex" in str(dtype) or "complex" not in str(self.dtype):
            return [*steps, Scaled(Transpose(back, self.conj, wanted), alpha)]
        # A real input's gradient is the real part of what a complex one would get.
        if not is_complex(alpha):
            return [*steps, View(real=True), Scaled(Transpose(back, False, wanted), alpha)]
        return [
            *steps,
            Scaled(Transpose(back), alpha),
            View(real=True),
            Scaled(Transpose(identity, False, wanted)),
        ]

    def batched(self, size: int) -> "Transpose":
        own, axes = self.axes, (0, *[axis + 1 for axis in self.axes.axes])
        return Transpose(
            Arrangement((size, *own.parts), (1, *own.splits), axes, (1, *own.merges)), self.conj, self.dtype
        )

    def moves(self) -> list[tuple[int, Operation]]:
        return [(0, Transpose(self.axes, False, None, self.copy or None))]

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        conversion = find_conversion(x.dtype, scaling, self.conj, self.dtype)
        stored = self.axes.in_memory()
        if scaling and (is_by_parts(scaling.alpha, stored) or is_by_parts(scaling.bias, stored)):
            x = xp.reshape(x, stored.parts)
            scaling = Scaling(in_parts(scaling.alpha, stored), scaling.beta, in_parts(scaling.bias, stored))
        values = x if conversion is None else scaled(xp, x, conversion, scaling)
        move = xp.copy if self.copy or out is not None else xp.contiguous
        if stored.is_permutation:
            values = move(values, stored.axes)
        else:
            values = xp.reshape(move(xp.reshape(values, stored.parts), stored.axes), stored.shape)
        if conversion is not None:
            old = xp.reverse(out) if self.axes.fortran and out is not None else out
            values = rounded(xp, values, conversion, scaling.beta if scaling else 0, old)
        return xp.reverse(values) if self.axes.fortran else values


@dataclass(frozen=True)
class Rearrange(Transpose):
    """`axes` is a pattern in einops' grammar."""

    def arrangement(self, shape: Ints) -> Arrangement:
        return find_arrangement(shape, self.axes, self.lengths, as_einops=True)


@dataclass(frozen=True)
class TransposeGrad(Transpose):
    """`axes` are those of the forward call."""

    def arrangement(self, shape: Ints) -> Arrangement:
        return permuting(shape, invert(permutation(self.axes, len(shape))))


@dataclass(frozen=True)
class Contiguous(Transpose):
    """It keeps the axes as they are, and gives the input itself where that needs no copy."""

    copy: bool | None = None

    def arrangement(self, shape: Ints) -> Arrangement:
        return find_arrangement(shape, tuple(range(len(shape))), None, self.order)

    def view(self, shape: Ints, strides: Ints, itemsize: int, values_change: bool) -> View | None:
        return None if Transpose.view(self, shape, strides, itemsize, values_change) is None else View()


def refuse_view(cause: str) -> ValueError:
    return ValueError(f"copy=False, but {cause}; use copy=None to copy only when that is needed")
