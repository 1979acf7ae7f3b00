"""Many tensors. Under reverse-mode autograd they are one node. Tracers and transforms get a loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._engine.batch import BoundMany
from ..._request.axes import invert
from ..._request.layout import Layout
from ..._request.lists import ManyCall, entry, many_call
from ..many.loop import in_a_loop
from ..many.together import Checked, Together
from .adapter import ADAPTER, check_dense, has_memory, tracing, transforms_active


class _Unreachable(Exception):
    pass


class _Tensors(Together):
    """One for each call."""

    lazy = False  # some tensor has its conjugate or negation bit set

    def stride_bytes(self, itemsize: int) -> int:
        return itemsize

    def describe(self, x: Any) -> tuple[int, Layout]:
        check_dense(x)
        if not has_memory(x):
            raise _Unreachable
        self.lazy |= x.is_conj() or x.is_neg()
        return super().describe(x)


def run_tensors(
    xs: list[Any], outs: list[Any] | None, call: ManyCall, held: BoundMany | None, alike: bool
) -> list[Any]:
    given = xs + outs if outs and alike else xs
    recording = torch.is_grad_enabled() and any(x.requires_grad for x in given)
    if recording and outs:
        raise RuntimeError("out= cannot be differentiated; leave it out, or call under torch.no_grad()")
    if tracing() or transforms_active() or forward_ad._current_level >= 0:
        return in_a_loop(xs, outs, call, held)
    tensors = _Tensors(ADAPTER)
    try:
        checked = tensors.check(xs, outs, call, held, alike)
    except _Unreachable:
        return in_a_loop(xs, outs, call, held)
    if tensors.lazy or not alike or (recording and call.stream is not None):
        return in_a_loop(xs, outs, call)
    if recording:
        return list(CuttpyMany.apply(lambda: tensors.run(xs, None, call, checked), call, checked, *xs))
    return tensors.run(xs, outs, call, checked)


class CuttpyMany(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[[], list[Any]], call: ManyCall, checked: Checked, *xs: Any) -> Any:
        ctx.call, ctx.batch, ctx.dtype = call, checked.bound.batch, xs[0].dtype
        results = run()
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[y for x, y in zip(xs, results, strict=True) if not x.requires_grad])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        call, needed = ctx.call, ctx.needs_input_grad[3:]
        numbers = [i for i, grad in enumerate(grads) if grad is not None and needed[i]]
        found = {}
        if numbers:
            axes = [invert(ctx.batch.axes(i)) for i in numbers]
            alphas = [entry(call.alphas, i) for i in numbers]
            # The gradient of a real tensor is the real part of what its complex result's would give.
            widened = grads[numbers[0]].is_complex() and not ctx.dtype.is_complex
            conj = call.conj and not widened
            adjoint = many_call(
                len(numbers),
                False,
                axes,
                alphas if conj else [alpha.conjugate() for alpha in alphas],
                0,
                conj,
                None if widened else ctx.dtype,
                None,
                call.threads or None,
            )
            results = run_tensors([grads[i] for i in numbers], None, adjoint, None, True)
            found = {
                i: result.real if widened else result for i, result in zip(numbers, results, strict=True)
            }
        return None, None, None, *map(found.get, range(len(grads)))
