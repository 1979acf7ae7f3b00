"""A sum as one node of torch's graphs. Each tensor's gradient is a sum too, of the terms that hold it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._engine import sums
from ..._request.axes import invert
from ..._request.epilogue import check_factors
from ..._request.keywords import make_scaling
from ..._request.layout import Ints
from ..._request.requests import check_out
from ..._request.terms import Term, check_devices, check_terms
from ..direct import Direct
from ..operations import Call
from ..operators import add_by_operators
from . import _conversion, _direct, _is_only_lazy, _needs_fallback, _recording, _transforming, factors, graph
from .adapter import ADAPTER, check_dense, on_stream

# From terms, out, beta, stream and threads to their sum.
AddTerms = Callable[[Any, Any, Any, Any, Any], Any]


class Form(NamedTuple):
    """A sum without its tensors: for each term, its alpha, its tensor's number and its axes."""

    terms: list[tuple[complex, int, Ints]]

    def of(self, tensors: Any) -> list[Term]:
        return [Term(alpha, tensors[number], axes) for alpha, number, axes in self.terms]

    def adjoint(self, wanted: int) -> "Form":
        """From the result's gradient to that of one tensor."""
        held = [(alpha, axes) for alpha, number, axes in self.terms if number == wanted]
        return Form([(alpha.conjugate(), 0, invert(axes)) for alpha, axes in held])

    def batched(self) -> "Form":
        return Form([(alpha, n, (0, *[axis + 1 for axis in axes])) for alpha, n, axes in self.terms])

    def traced(self, tensors: list[Any]) -> Any:
        alphas = [alpha for alpha, _, _ in self.terms]
        return torch.ops.cuttpy.transpose_sum(
            tensors,
            [number for _, number, _ in self.terms],
            [axis for _, _, axes in self.terms for axis in axes],
            [alpha.real if isinstance(alpha, complex) else alpha * 1.0 for alpha in alphas],
            [alpha.imag if isinstance(alpha, complex) else 0.0 for alpha in alphas],
        )


def direct(x: Any, call: Call) -> Direct | None:
    return graph.DIRECT if _direct(x, call) is graph.DIRECT else None


def add(terms: list[Term], beta: complex, call: Call, add_terms: AddTerms) -> Any:
    first, out, threads = terms[0].x, call.out, call.threads or None
    if call.stream is not None:
        if not first.is_cuda or torch.compiler.is_compiling():
            raise ValueError("stream= applies only to CUDA tensors, outside torch.compile; leave it out")
        with on_stream(call.stream, first.get_device()):
            return add_terms(terms, out, beta, None, threads)
    for _, x, _ in terms:
        check_dense(x)
    check_devices([x.device for _, x, _ in terms])
    terms = check_terms(terms, [x for _, x, _ in terms])
    dtype, arithmetic = _conversion(first.dtype, None, False, True)
    for alpha, _, _ in terms:
        check_factors(make_scaling(alpha, beta, True), dtype, dtype.is_complex)

    form, tensors = _separate(terms)
    if any([_is_only_lazy(x) for x in tensors]):  # noqa: C419 - torch.compile cannot follow a generator here
        return add_terms(form.of([graph.shown(x) for x in tensors]), out, beta, None, threads)
    if any([_needs_fallback(x, call) or factors.varies(alpha) for alpha, x, _ in terms]):  # noqa: C419
        if out is None:
            return add_by_operators(terms, dtype, arithmetic, call)
        check_out(out, tuple([first.shape[axis] for axis in terms[0].axes]), dtype, first.device)
        kept = [Term(beta, out, tuple(range(out.ndim)))] if beta != 0 else []
        return out.copy_(add_by_operators(kept + terms, dtype, arithmetic, call))
    if torch.compiler.is_compiling() or not any(_recording(x) or _transforming(x) for x in tensors):
        return form.traced(tensors)
    return CuttpySum.apply(_Constants(form, add_terms, threads), *tensors)


def _separate(terms: list[Term]) -> tuple[Form, list[Any]]:
    tensors: list[Any] = []
    numbered = []
    for alpha, x, axes in terms:
        numbers = [number for number, other in enumerate(tensors) if other is x]
        numbered.append((alpha, numbers[0] if numbers else len(tensors), axes))
        if not numbers:
            tensors.append(x)
    return Form(numbered), tensors


class _Constants:
    """Not a tuple, which torch.func would take apart."""

    def __init__(self, form: Form, add_terms: AddTerms, threads: int | None) -> None:
        self.form, self._add_terms, self._threads = form, add_terms, threads

    def add(self, form: Form, tensors: Any) -> Any:
        return self._add_terms(form.of(tensors), None, 0, None, self._threads)


class CuttpySum(torch.autograd.Function):
    @staticmethod
    def forward(constants: _Constants, *tensors: Any) -> Any:
        return constants.add(constants.form, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.constants = inputs[0]

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        add, form = ctx.constants.add, ctx.constants.form
        needed = enumerate(ctx.needs_input_grad[1:])
        return None, *[add(form.adjoint(number), [grad]) if needs else None for number, needs in needed]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        return ctx.constants.add(ctx.constants.form, tangents)

    @staticmethod
    def vmap(info: Any, dims: Any, constants: _Constants, *tensors: Any) -> tuple[Any, int]:
        batched = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, dims[1:], strict=True)
        ]
        return constants.add(constants.form.batched(), batched), 0


def _form(numbers: list[int], axes: list[int], reals: list[float], imags: list[float]) -> Form:
    rank = len(axes) // len(numbers)
    alphas = [complex(real, imag) if imag else real for real, imag in zip(reals, imags, strict=True)]
    return Form([(alphas[k], n, tuple(axes[k * rank : (k + 1) * rank])) for k, n in enumerate(numbers)])


@torch.library.custom_op(
    "cuttpy::transpose_sum",
    mutates_args=(),
    schema="(Tensor[] tensors, int[] numbers, int[] axes, float[] reals, float[] imags) -> Tensor",
)
def _transpose_sum(tensors: Any, numbers: Any, axes: Any, reals: Any, imags: Any) -> Any:
    """Inside a custom op, a tensor is plain memory whatever is recording or tracing around it."""
    terms = _form(numbers, axes, reals, imags).of([graph.shown(x) for x in tensors])
    addends = sums.addends_of(terms, [ADAPTER] * len(terms), 0)
    out = sums.allocate(addends[0], None)
    sums.add_up(addends, out, ADAPTER, None, 0)
    return out


@_transpose_sum.register_fake
def _(tensors: Any, numbers: Any, axes: Any, reals: Any, imags: Any) -> Any:
    first = tensors[numbers[0]]
    return first.new_empty([first.shape[axis] for axis in axes[: first.ndim]])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.form = _form(*inputs[1:])


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    needed = enumerate(ctx.needs_input_grad[0])
    grads = [ctx.form.adjoint(number).traced([grad]) if needs else None for number, needs in needed]
    return grads, None, None, None, None


_transpose_sum.register_autograd(_backward, setup_context=_setup_context)
