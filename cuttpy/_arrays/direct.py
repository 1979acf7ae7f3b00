"""The operations on arrays that are an address and strides: describe, request, bind, and run the Bound."""

from typing import Any

from .._engine.adapter import Adapter
from .._engine.binding import Target, bind, bind_view, open_target
from .._request.arrangement import Arrangement, find_arrangement
from .._request.layout import Ints, Layout
from .._request.native import native
from .._request.requests import Request, arranging, gives_view, putting_diagonal, taking_diagonal, transposing
from .operations import Call, Operations
from .tables import make_tables


class Direct(Operations):
    def __init__(self, name: str, adapter: Adapter) -> None:
        self.name, self.adapter = name, adapter

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        address, layout = self.adapter.describe(x)
        request = transposing(layout, axes, call.scaling, conj, dtype)
        if not copy and call.out is None:
            shape, strides, _, itemsize, device = layout
            if gives_view(copy, shape, strides, itemsize, request.axes, bool(request.epilogue)):
                return self._view(x, call, device, request.axes)
        return self.copy(x, address, call, request)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        address, layout = self.adapter.describe(x)
        request = arranging(layout, arrangement, call.scaling, conj, dtype)
        if not copy and call.out is None and _needs_no_copy(request, arrangement, copy):
            return self._regrouped_view(x, call, layout, arrangement)
        return self.copy(x, address, call, request)

    def packed(self, x: Any, call: Call, dtype: Any, order: str) -> Any:
        if dtype is None and order == "C":
            return self.contiguous(x, call)
        address, layout = self.adapter.describe(x)
        as_it_is = find_arrangement(layout.shape, range(len(layout.shape)), None, order)
        request = arranging(layout, as_it_is, None, False, dtype)
        if _needs_no_copy(request, as_it_is, None):
            return self._view(x, call, layout.device, None)
        return self.copy(x, address, call, request)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        address, layout = self.adapter.describe(x)
        return self.copy(x, address, call, taking_diagonal(layout, where))

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        address, layout = self.adapter.describe(grad)
        return self.copy(grad, address, call, putting_diagonal(layout, shape, where))

    def contiguous(self, x: Any, call: Call) -> Any:
        address, layout = self.adapter.describe(x)
        if layout.is_packed:
            return self._view(x, call, layout.device, None)
        return self.copy(x, address, call, transposing(layout, range(len(layout.shape))))

    def layout(self, x: Any) -> Layout:
        return self.adapter.describe(x)[1]

    def for_writing(self, out: Any) -> Adapter:
        return self.adapter

    def copy(self, x: Any, address: int, call: Call, request: Request) -> Any:
        out, writer = call.out, call.writer
        target = open_target(writer.for_writing(out), out, request, address) if writer else None
        return _run(self.bind(call, request, target), x, address, call, target.address if target else 0)

    def bind(self, call: Call, request: Request, target: Target | None) -> native.Bound:
        tables = None
        if call.scaling and not call.scaling.is_scalar:
            shape = request.arranged.input_shape if request.arranged else request.src.shape
            key = request.key(target.layout.strides if target else None)
            tables = make_tables(call.perform, self.adapter, call.scaling, shape, key)
        bound = bind(self.adapter, request, target, call.stream, call.threads, call.held)
        if tables:
            bound.use_tables(tables)
        return bound

    def _view(self, x: Any, call: Call, device: str, axes: Ints | None) -> Any:
        return _run(bind_view(self.adapter, device, axes, call.stream), x, 0, call, 0)

    def _regrouped_view(self, x: Any, call: Call, layout: Layout, arrangement: Arrangement) -> Any:
        """`x` is dense, and its memory already holds the result."""
        if arrangement.is_permutation:
            return self._view(x, call, layout.device, arrangement.axes)
        by_stride = tuple(sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis]))
        shape = arrangement.in_memory().shape

        def view(x: Any, stream: Any) -> tuple[Any, int]:
            result = self.reshape(self.adapter.view(x, by_stride), shape)
            return self.reverse(result) if arrangement.fortran else result, 0

        bound = bind_view(self.adapter, layout.device, None, call.stream)
        bound.allocate_with(view, (), 0)
        return _run(bound, x, 0, call, 0)


def _needs_no_copy(request: Request, arrangement: Arrangement, copy: bool | None) -> bool:
    parts, strides, _, itemsize, _ = request.src
    return gives_view(copy, parts, strides, itemsize, arrangement.in_memory().axes, bool(request.epilogue))


def _run(bound: native.Bound, x: Any, src: int, call: Call, dst: int) -> Any:
    if call.ticket:
        call.ticket.redeem(bound, x, call.out)
    return bound.run(x, src, call.out, dst, call.stream, *call.scaling or (1, 0))
