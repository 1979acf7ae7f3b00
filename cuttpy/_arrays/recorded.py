"""The operations under a library's reverse-mode differentiation. All are linear, so the gradient of each is
another of them, and none saves an array."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from .._request import dtypes
from .._request.axes import invert, permutation
from .._request.factors import channel_axis, is_number
from .direct import Direct
from .operations import Call, Operations, aligned

Map = Callable[[Any], Any]


class Recorded(Operations):
    def __init__(self, direct: Direct) -> None:
        self.name, self.direct = direct.name, direct

    @abstractmethod
    def record(self, x: Any, forward: Map, backward: Map) -> Any:
        """`forward(x)`, as a node of the library's graph."""

    @abstractmethod
    def real(self, x: Any) -> Any: ...

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        order, own = permutation(axes, len(x.shape)), dtypes.canonical(x.dtype)
        wanted = own if dtype is None else dtypes.canonical(dtype)
        forward = partial(self.direct.permute, axes=order, conj=conj, dtype=dtype, call=self._checked(call))
        if not copy:
            # A view is the library's own, and needs no node.
            try:
                return forward(x, copy=False)
            except ValueError:
                if copy is False:
                    raise
        if "float" not in str(wanted) and "complex" not in str(wanted):
            return forward(x, copy=True)

        alpha: Any = call.scaling.alpha if call.scaling else 1
        axis = channel_axis(call.scaling, x.shape)
        alpha = aligned(alpha, None if axis is None else len(order) - 1 - order.index(axis))
        was_complex = "complex" in str(own)
        if not (conj and was_complex) and "complex" in str(wanted):
            alpha = alpha.conjugate() if is_number(alpha) else alpha.conj()
        transpose = partial(call.perform, "transpose", threads=call.threads or None)

        def backward(grad: Any) -> Any:
            if was_complex or "complex" not in str(wanted):
                return transpose(grad, invert(order), True, conj, own, alpha=alpha)
            part = self.real(transpose(grad, invert(order), True, False, None, alpha=alpha))
            return transpose(part, range(len(order)), None, False, own)

        return self.record(x, partial(forward, copy=True), backward)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        return self._linear(x, call, ("diagonal", *where), ("diagonal_grad", tuple(x.shape), *where))

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        return self._linear(grad, call, ("diagonal_grad", shape, *where), ("diagonal", *where))

    def contiguous(self, x: Any, call: Call) -> Any:
        return (
            x if self.layout(x).is_packed else self.permute(x, call, range(len(x.shape)), True, False, None)
        )

    def layout(self, x: Any) -> Any:
        return self.direct.layout(x)

    def for_writing(self, out: Any) -> Any:
        raise _refuse_out()

    def _linear(self, x: Any, call: Call, operation: tuple[Any, ...], adjoint: tuple[Any, ...]) -> Any:
        call = self._checked(call)
        return self.record(
            x,
            lambda x: getattr(self.direct, operation[0])(x, call, *operation[1:]),
            lambda grad: call.perform(adjoint[0], grad, *adjoint[1:], threads=call.threads or None),
        )

    def _checked(self, call: Call) -> Call:
        """The memo must not learn of a call that goes around the graph."""
        if call.out is not None:
            raise _refuse_out()
        return call._replace(ticket=None)


def _refuse_out() -> RuntimeError:
    return RuntimeError("out= cannot be differentiated; leave it out, or call under no_grad()")
