"""What the public operations ask of a kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends.executable import Executable
from .._engine.adapter import Adapter
from .._request.arrangement import Arrangement, find_arrangement, is_fortran
from .._request.axes import invert, permutation
from .._request.factors import Scaling, channel_axis, is_number
from .._request.keywords import check_flag
from .._request.layout import Ints, Layout
from .._request.native import native
from .._request.patterns import may_have_groups
from .._request.requests import refuse_shape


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
    memory: Any = None  # these two are unchecked
    chunks: Any = None

    def step(self, out: Any, scaling: Scaling | None) -> "Call":
        """A part of this call, which the memo must not take for all of it. An older torch.compile cannot
        follow `_replace`."""
        perform, _, writer, stream, threads, _, _, held, memory, chunks = self
        writer = None if out is None else writer
        return Call(perform, out, writer, stream, threads, scaling, None, held, memory, chunks)

    def again(self, name: str, x: Any, *arguments: Any) -> Any:
        """Another operation with the same keywords, or the same one on another array."""
        alpha, beta, bias = self.scaling or (1, 0, 0)
        keywords = {"out": self.out, "stream": self.stream, "threads": self.threads or None}
        if self.memory is not None or self.chunks is not None:
            keywords |= {"memory": self.memory, "chunks": self.chunks}
        return self.perform(name, x, *arguments, alpha=alpha, beta=beta, bias=bias, **keywords)


def aligned(factor: Any, later: int | None) -> Any:
    """A checked factor, to vary along an axis that has so many after it, or along none."""
    if is_number(factor):
        return factor
    array = factor if hasattr(factor, "reshape") else np.asarray(factor)
    return array.reshape([] if later is None else [-1] + [1] * later)


class Operations(ABC):
    """The arguments after `call` arrive unchecked, in the order of the public functions'.

    A kind of array needs only the four abstract methods. Groups and Fortran order are made of those, and of
    views; a kind that can do them in one step overrides `arrange`.
    """

    name: str
    has_chunks = False

    def transpose(
        self,
        x: Any,
        call: Call,
        axes: Any,
        copy: Any,
        conj: Any,
        dtype: Any,
        lengths: Any = None,
        order: Any = "C",
    ) -> Any:
        if copy is not True and copy is not None:
            copy = check_flag(copy, "copy")
            if not copy and call.out is not None:
                raise ValueError(
                    "copy=False asks for a view, which cannot be written to out; drop one of them"
                )
        conj = conj is not False and check_flag(conj, "conj")
        if lengths is None and not is_fortran(order) and not may_have_groups(axes):
            return self.permute(x, call, axes, copy, conj, dtype)
        return self.arrange(x, call, find_arrangement(x.shape, axes, lengths, order), copy, conj, dtype)

    def rearrange(self, x: Any, call: Call, pattern: Any, lengths: Any) -> Any:
        arrangement = find_arrangement(x.shape, pattern, lengths, as_einops=True)
        return self.arrange(x, call, arrangement, True, False, None)

    def transpose_grad(self, grad: Any, call: Call, axes: Any) -> Any:
        return self.permute(grad, call, invert(permutation(axes, len(grad.shape))), True, False, None)

    def packed(self, x: Any, call: Call, dtype: Any, order: str) -> Any:
        """`ascontiguousarray` and `asfortranarray`."""
        if dtype is None and order == "C":
            return self.contiguous(x, call)
        return self.transpose(x, call, tuple(range(len(x.shape))), None, False, dtype, None, order)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        out, scaling = call.out, call.scaling
        if out is not None and tuple(out.shape) != arrangement.shape:
            raise refuse_shape(out.shape, arrangement.shape)
        stored = arrangement.in_memory() if out is None else arrangement
        if not stored.is_permutation:
            channel = channel_axis(scaling, x.shape)
            if scaling and channel is not None and stored.splits[channel] > 1:
                # Once that axis is split, the factors would vary along several. So they go first.
                x = self.scaled(x, call.step(None, scaling), copy, conj, dtype)
                scaling, conj = Scaling(1, scaling.beta) if scaling.beta else None, False
            elif scaling:
                later = None if channel is None else sum(stored.splits[channel + 1 :])
                scaling = Scaling(aligned(scaling.alpha, later), scaling.beta, aligned(scaling.bias, later))
            x = self.reshape(x, stored.parts)
            out = None if out is None else (call.writer or self).reshape(out, stored.moved)
        result = self.permute(x, call.step(out, scaling), stored.axes, copy, conj, dtype)
        if out is not None:
            return call.out
        result = result if stored.is_permutation else self.reshape(result, stored.shape)
        return self.reverse(result) if arrangement.fortran else result

    def scaled(self, x: Any, call: Call, copy: bool | None, conj: bool, dtype: Any) -> Any:
        """`alpha * op(x) + bias`, with the axes as they are."""
        return self.permute(x, call, tuple(range(len(x.shape))), copy, conj, dtype)

    def reshape(self, x: Any, shape: Ints) -> Any:
        """A view. Either axes are only split, or `x` is contiguous."""
        return x.reshape(shape)

    def reverse(self, x: Any) -> Any:
        """A view with the axes in reverse order."""
        return x.T

    def stack(self, arrays: list[Any]) -> Any:
        return np.stack(arrays)

    @abstractmethod
    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any: ...

    @abstractmethod
    def diagonal(self, x: Any, call: Call, *where: Any) -> Any: ...

    @abstractmethod
    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any: ...

    @abstractmethod
    def contiguous(self, x: Any, call: Call) -> Any: ...

    def numbered(self, x: Any, axes: Any) -> Any:
        return axes

    def contents(self, x: Any) -> Any:
        """The array that a plan is for, if `x` only wraps it."""
        return x

    def inner_layout(self, x: Any, call: Call) -> Layout:
        inner = self.contents(x)
        return self.layout(x) if inner is x else call.perform("inner_layout", inner)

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
