"""What the operations ask of an array library."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from .._planner.axes import invert, permutation
from .._planner.key import Ints
from .._request import Options

if TYPE_CHECKING:
    from .addressed import Addressed, View

# A diagonal's offset, axis1 and axis2, as the user gave them.
Where = tuple[Any, Any, Any]
_DEFAULTS = Options()


class Adapter(ABC):
    """Axes and shapes arrive unchecked."""

    name: str

    @abstractmethod
    def transpose(self, x: Any, axes: Any, options: Options) -> Any: ...

    @abstractmethod
    def diagonal(self, x: Any, where: Where, options: Options) -> Any: ...

    @abstractmethod
    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any: ...

    @abstractmethod
    def contiguous(self, x: Any, options: Options) -> Any: ...

    def plain_transpose(self, x: Any, axes: Any) -> Any:
        """The commonest call, with no keywords. An adapter may have a shorter way to the same result."""
        return self.transpose(x, axes, _DEFAULTS)

    def inverse_axes(self, axes: Any, rank: int) -> Ints:
        return invert(permutation(axes, rank))

    def view(self, x: Any) -> "View":
        raise TypeError(
            f"{self.name} arrays have no layout to plan for; call transpose, or plan an ArraySpec"
        )

    def for_writing(self, out: Any) -> "Addressed":
        raise TypeError(f"out cannot be a {self.name} array")

    def refuse_out_and_stream(self, options: Options) -> None:
        for keyword, value in ("out", options.out), ("stream", options.stream):
            if value is not None:
                raise TypeError(f"{keyword}= does not apply to {self.name} arrays; leave it out")


def refuse_copy(cause: str) -> ValueError:
    return ValueError(f"copy=False, but {cause}; use copy=None to copy only when that is needed")


def refuse_view(axes: Ints, values_change: bool) -> ValueError:
    return refuse_copy("the values change" if values_change else f"axes={axes} moves the data")
