"""Taking a diagonal, and putting values on one. Each is the other's adjoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..axes import check_axis, check_rank, check_shape, integer, invert
from ..factors import Scaling
from ..layout import MOST_BYTES, Ints, Layout
from ..namespace import Namespace
from ..requests import Request
from . import Operation, Scaled, View

_Least = Callable[[int, int], int]


@dataclass(frozen=True)
class Line:
    """A diagonal of arrays of one shape. It starts at index `start1` of `axis1` and `start2` of `axis2`."""

    axis1: int
    axis2: int
    start1: int
    start2: int
    others: Ints  # the remaining axes
    shape: Ints  # their lengths, and then the diagonal's

    def layout(self, strides: Ints) -> tuple[int, Ints]:
        """The diagonal's first byte and its strides, in an array with these strides."""
        first, second = strides[self.axis1], strides[self.axis2]
        return self.start1 * first + self.start2 * second, (
            *[strides[i] for i in self.others],
            first + second,
        )


@dataclass(frozen=True)
class Diagonal(Operation):
    offset: Any
    axis1: Any
    axis2: Any

    def line(self, shape: Ints, least: _Least = min) -> Line:
        """`least` is for symbolic lengths, which Python cannot compare."""
        offset = integer(self.offset, "offset")
        axis1, axis2 = integer(self.axis1, "axis1"), integer(self.axis2, "axis2")
        check_rank(rank := len(shape))
        if rank < 2:
            raise ValueError(f"a diagonal needs at least 2 dimensions, but the shape is {shape}")
        first, second = check_axis(axis1, rank, "axis1"), check_axis(axis2, rank, "axis2")
        if first == second:
            raise ValueError(f"axis1={axis1} and axis2={axis2} are the same axis; a diagonal needs two")
        start1, start2 = least(max(-offset, 0), shape[first]), least(max(offset, 0), shape[second])
        others = tuple([axis for axis in range(rank) if axis not in (first, second)])
        length = least(shape[first] - start1, shape[second] - start2)
        return Line(first, second, start1, start2, others, (*[shape[axis] for axis in others], length))

    def reads(self, x: Layout) -> tuple[int, Layout]:
        line = self.line(x.shape)
        offset, strides = line.layout(x.strides)
        return offset, Layout(line.shape, strides, *x[2:])

    def request(self, x: Layout, scaling: Scaling | None) -> Request:
        offset, src = self.reads(x)
        return Request(src, tuple(range(len(src.shape))), src.shape, x.dtype, None, offset)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Diagonal":
        return self.canonical(self.line(tuple(x.shape), xp.least))

    def canonical(self, line: Line) -> "Diagonal":
        """An offset past any array's edge is cut short, so that it fits a library's integers."""
        offset = max(-MOST_BYTES, min(integer(self.offset, "offset"), MOST_BYTES))
        return Diagonal(offset, line.axis1, line.axis2)

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        return [Scaled(DiagonalGrad(shape, self))]

    def result_shape(self, shapes: list[Ints]) -> Ints:
        return self.line(tuple(shapes[0])).shape

    def batched(self, size: int) -> "Diagonal":
        return Diagonal(self.offset, self.axis1 + 1, self.axis2 + 1)

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        line = self.line(tuple(x.shape), xp.least)
        matrices = xp.permute(x, (*line.others, line.axis1, line.axis2))
        values = xp.diagonal(matrices, line.start1, line.start2, line.shape[-1])
        return xp.copy(values, tuple(range(len(line.shape))))


@dataclass(frozen=True)
class DiagonalGrad(Operation):
    """Zeros of this `shape`, with the input on that `diagonal`."""

    shape: Any
    diagonal: Diagonal

    def line(self, grad_shape: Ints, least: _Least = min) -> tuple[Ints, Line]:
        """The result's shape, and its diagonal."""
        shape = check_shape(self.shape)
        line = self.diagonal.line(shape, least)
        if grad_shape != line.shape:
            raise ValueError(
                f"grad has shape {grad_shape}, but that diagonal of shape {shape} has {line.shape}"
            )
        return shape, line

    def request(self, x: Layout, scaling: Scaling | None) -> Request:
        shape, line = self.line(x.shape)
        return Request(x, tuple(range(len(x.shape))), shape, x.dtype, onto=line)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "DiagonalGrad":
        shape, line = self.line(tuple(x.shape), xp.least)
        return DiagonalGrad(shape, self.diagonal.canonical(line))

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        return [Scaled(self.diagonal)]

    def result_shape(self, shapes: list[Ints]) -> Ints:
        return tuple(self.shape)

    def batched(self, size: int) -> "DiagonalGrad":
        return DiagonalGrad((size, *self.shape), self.diagonal.batched(size))

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        line = self.diagonal.line(self.shape, xp.least)
        rows, columns = self.shape[line.axis1], self.shape[line.axis2]
        row = xp.pad(x, line.start2, columns - line.start2 - line.shape[-1])
        on_it = xp.arange(rows, x)[:, None] - line.start1 == xp.arange(columns, x) - line.start2
        matrices = xp.astype(xp.where(on_it, row[..., None, :], xp.zeros((), x)), x.dtype)
        return xp.copy(matrices, invert((*line.others, line.axis1, line.axis2)))
