"""What the public operations ask of a kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._backends.executable import Executable
from .._engine.adapter import Adapter
from .._request.axes import invert, permutation
from .._request.keywords import Scaling, check_flag
from .._request.layout import Ints, Layout
from .._request.native import native


class Call(NamedTuple):
    """The keywords that every operation has, and where the call came from."""

    # A wrapper calls perform(name, x, *arguments, **keywords) on what it has unwrapped.
    perform: Callable[..., Any]
    out: Any = None
    writer: "Operations | None" = None  # of `out`
    stream: Any = None
    threads: int = 0  # 0 for the default
    scaling: Scaling | None = None
    ticket: native.Ticket | None = None  # enters a Bound in the memo
    held: Executable | None = None  # by the plan that is being executed

    def again(self, name: str, x: Any, *arguments: Any) -> Any:
        """Another operation with the same keywords, or the same one on another array."""
        alpha, beta = self.scaling or (1, 0)
        keywords = {"out": self.out, "stream": self.stream, "threads": self.threads or None}
        return self.perform(name, x, *arguments, alpha=alpha, beta=beta, **keywords)


class Operations(ABC):
    """The arguments after `call` arrive unchecked, in the order of the public functions'."""

    name: str

    def transpose(self, x: Any, call: Call, axes: Any, copy: Any, conj: Any, dtype: Any) -> Any:
        if copy is not True and copy is not None:
            copy = check_flag(copy, "copy")
            if not copy and call.out is not None:
                raise ValueError(
                    "copy=False asks for a view, which cannot be written to out; drop one of them"
                )
        return self.permute(x, call, axes, copy, conj is not False and check_flag(conj, "conj"), dtype)

    def transpose_grad(self, grad: Any, call: Call, axes: Any) -> Any:
        return self.permute(grad, call, invert(self.permutation(axes, len(grad.shape))), True, False, None)

    @abstractmethod
    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any: ...

    @abstractmethod
    def diagonal(self, x: Any, call: Call, *where: Any) -> Any: ...

    @abstractmethod
    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any: ...

    @abstractmethod
    def contiguous(self, x: Any, call: Call) -> Any: ...

    def permutation(self, axes: Any, rank: int) -> Ints:
        return permutation(axes, rank)

    def layout(self, x: Any) -> Layout:
        raise TypeError(
            f"{self.name} arrays have no layout to plan for; call transpose, or plan an ArraySpec"
        )

    def for_writing(self, out: Any) -> Adapter:
        raise TypeError(f"out cannot be a {self.name} array")

    def refuse_out_and_stream(self, call: Call) -> None:
        for keyword, value in ("out", call.out), ("stream", call.stream):
            if value is not None:
                raise TypeError(f"{keyword}= does not apply to {self.name} arrays; leave it out")
