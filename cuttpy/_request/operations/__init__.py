"""Operations are frozen values that hold a call's arguments, but no array, and know no array library.

Each one can describe itself in the ways that the different kinds of array need:

    request      a strided copy, for memory that our kernels can reach
    adjoint      the steps of its gradient, for automatic differentiation
    batched      the same operation with one more leading axis, for `vmap`
    reference    the same result from a few calls of the array's own library, for everything else

An operation holds its arguments as the user gave them, and `request` and `reference` check them.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..factors import Scaling
from ..layout import Ints, Layout
from ..namespace import Namespace
from ..requests import Request


@dataclass(frozen=True)
class View:
    """A way to look at an array that moves no data. Its fields apply in order, and with none it is the array
    itself."""

    axes: Ints | None = None
    shape: Ints | None = None
    reverse: bool = False
    real: bool = False

    def of(self, xp: Namespace, x: Any) -> Any:
        if self.axes is not None:
            x = xp.permute(x, self.axes)
        if self.shape is not None:
            x = xp.reshape(x, self.shape)
        if self.reverse:
            x = xp.reverse(x)
        return xp.real(x) if self.real else x


@dataclass(frozen=True)
class Scaled:
    """An operation with its `alpha`, as one step of a gradient."""

    operation: "Operation"
    alpha: Any = 1


class Operation:
    """Subclasses are frozen dataclasses. The memo keys one by its class and its fields."""

    # The input is a sequence of arrays, not one array.
    takes_list: ClassVar[bool] = False
    # Each input has a result of its own, so the operation can run as one call for each.
    separable: ClassVar[bool] = False
    # The result takes the input's own memory.
    in_place: ClassVar[bool] = False
    # The result may be on another device than the input.
    may_cross: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "__slots__" in vars(cls):
            raise TypeError("the memo reads an operation's fields from its __dict__, so it cannot have slots")

    def request(self, x: Layout, scaling: Scaling | None) -> Request:
        """The one strided copy that gives the result. An operation that takes several copies has a module
        in `_engine/schedules` instead."""
        raise NotImplementedError

    def reads(self, x: Layout) -> tuple[int, Layout]:
        """The first byte and the layout of the items that it reads of an input."""
        return 0, x

    def view(self, shape: Ints, strides: Ints, itemsize: int, values_change: bool) -> View | None:
        """The view of such an input that is the result, if the caller accepts one and there is one."""
        return None

    def may_be_view(self) -> bool:
        return False

    def must_be_view(self) -> bool:
        """If so, `view` raises an error in place of giving None."""
        return False

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Operation":
        """The same operation with its arguments checked against `x`, and in an immutable, canonical form.
        The methods below need that form."""
        raise NotImplementedError

    def result_shape(self, shapes: list[Ints]) -> Ints:
        """From the shapes of the inputs. Only an operation that has a torch operator needs this."""
        raise NotImplementedError

    def changes_values(self) -> bool:
        return False

    def is_differentiable(self) -> bool:
        return True

    def distinct(self, x: Any) -> tuple["Operation", Any]:
        """The same operation on inputs among which no array comes twice, and those inputs."""
        return self, x

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        """The steps from the result's gradient to that of the inputs with these numbers, the first of which
        has this shape and dtype. Only a separable operation is asked about several inputs at once."""
        raise NotImplementedError

    def batched(self, size: int) -> "Operation":
        raise NotImplementedError

    def moves(self) -> list[tuple[int, "Operation"]]:
        """Where the items go, apart from any arithmetic: pairs of an input's number and an operation on that
        input alone. A mask follows these."""
        return [(0, self)]

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        """A fresh result. `out` is only read, where `beta` needs it."""
        raise NotImplementedError
