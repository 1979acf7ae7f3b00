"""A weighted sum of transposes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import dtypes
from ..axes import invert, permutation
from ..factors import Scaling, make_scaling, number
from ..layout import Ints
from ..namespace import Namespace
from . import Operation, Scaled, View
from .transpose import Transpose


@dataclass(frozen=True)
class Sum(Operation):
    """Term `k` is `weights[k]` times the transpose of input `sources[k]` by `axes[k]`. Without `sources`,
    each term has an input of its own. The memo knows the field `weights` by
    that name, and leaves its values out of the key."""

    weights: tuple[complex, ...]
    axes: tuple[Any, ...]
    sources: Ints | None = None

    takes_list = True

    def terms(self, inputs: Sequence[Any]) -> list[Any]:
        """Each term's entry of a list that has one for each input."""
        return list(inputs) if self.sources is None else [inputs[source] for source in self.sources]

    def scaling(self, k: int, beta: complex) -> Scaling | None:
        """That of the transpose which adds term `k` to those before it."""
        return make_scaling(self.weights[k], 1 if k else beta, True)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Sum":
        """`x` may hold Layouts in place of arrays."""
        arrays, orders, shapes = self.terms(x), [], []
        for k, array in enumerate(arrays):
            try:
                orders.append(permutation(self.axes[k], len(array.shape)))
            except (TypeError, ValueError) as error:
                error.add_note(f"Those are the axes of terms[{k}].")
                raise
            shapes.append(tuple([array.shape[axis] for axis in orders[k]]))
            if shapes[k] != shapes[0]:
                raise ValueError(
                    f"terms[{k}] has shape {shapes[k]} once transposed, but terms[0] has {shapes[0]}"
                )
            if not dtypes.same(array.dtype, arrays[0].dtype):
                raise TypeError(
                    f"terms[{k}] has dtype {array.dtype}, but terms[0] has {arrays[0].dtype}; "
                    "convert one of them"
                )
        _check_dtype(arrays[0].dtype, [*self.weights, scaling.beta if scaling else 0])
        return Sum(self.weights, tuple(orders), self.sources)

    def result_shape(self, shapes: list[Ints]) -> Ints:
        first = self.terms(shapes)[0]
        return tuple([first[axis] for axis in self.axes[0]])

    def distinct(self, x: Any) -> tuple["Sum", Any]:
        inputs: list[Any] = []
        sources = []
        for array in self.terms(x):
            earlier = [source for source, other in enumerate(inputs) if other is array]
            sources.append(earlier[0] if earlier else len(inputs))
            inputs += [] if earlier else [array]
        return Sum(self.weights, self.axes, tuple(sources)), inputs

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        held = [k for k, source in enumerate(self.terms(range(len(self.axes)))) if source == inputs[0]]
        weights = tuple([self.weights[k].conjugate() for k in held])
        return [Scaled(Sum(weights, tuple([invert(self.axes[k]) for k in held]), (0,) * len(held)))]

    def batched(self, size: int) -> "Sum":
        return Sum(self.weights, tuple([(0, *[i + 1 for i in axes]) for axes in self.axes]), self.sources)

    def moves(self) -> list[tuple[int, Operation]]:
        return list(zip(self.terms(range(len(self.axes))), map(Transpose, self.axes), strict=True))

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        """The total is rounded after each term, as it is when the result holds it."""
        for k, array in enumerate(self.terms(x)):
            factors = self.scaling(k, scaling.beta if scaling else 0)
            out = Transpose(self.axes[k]).checked(xp, array, factors).reference(xp, array, factors, out)
        return out


def dtype_kind(dtype: Any) -> str:
    """NumPy's letter for the kind of any library's dtype. torch.compile calls this, and does not trace it."""
    return dtypes.kind(dtypes.canonical(dtype))


def _check_dtype(dtype: Any, factors: list[complex]) -> None:
    kind, advice = dtype_kind(dtype), "a sum has the dtype of its terms, so convert them to"
    if kind not in "fc":
        raise TypeError(f"cannot scale {dtype}; {advice} floats")
    if kind == "f" and any([isinstance(factor, complex) for factor in factors]):  # noqa: C419
        raise TypeError(f"alpha and beta must be real to give {dtype}; {advice} complex numbers")


def read_terms(terms: Any) -> tuple[Sum, list[Any]]:
    """The sum of `(alpha, x, axes)` triples, and its inputs."""
    if type(terms) is not list and (not isinstance(terms, Iterable) or hasattr(terms, "shape")):
        raise TypeError(f"terms must be a sequence of (alpha, x, axes), not {type(terms).__name__}")
    axes: list[Any] = []
    weights, inputs = [], []
    for term in terms:
        if not isinstance(term, (tuple, list)) or len(term) != 3:
            found = f"{len(term)} items" if isinstance(term, (tuple, list)) else type(term).__name__
            raise TypeError(
                f"terms[{len(axes)}] must be (alpha, x, axes), not {found}; pass a list of such triples"
            )
        alpha = term[0]
        is_plain = type(alpha) is int or type(alpha) is float
        weights.append(alpha if is_plain else number(alpha, f"the alpha of terms[{len(axes)}]"))
        inputs.append(term[1])
        axes.append(term[2])
    if not inputs:
        raise ValueError("terms is empty, so the sum has no shape; give at least one (alpha, x, axes)")
    return Sum(tuple(weights), tuple(axes)), inputs
