"""Many transposes in one call. Some of its arguments are one for all arrays, or a list with one for each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.exceptions import AxisError

from ..axes import invert, permutation
from ..errors import BackendError
from ..factors import Scaling, make_scaling, number
from ..layout import Ints
from ..namespace import Namespace
from . import Operation, Scaled, View
from .transpose import Transpose

_Entry = TypeVar("_Entry")
REFUSALS = TypeError, ValueError, RuntimeError


@dataclass(frozen=True)
class Batch(Operation):
    """`axes` and `weights` each have one entry for all arrays, or one for each."""

    axes: list[Any]
    weights: list[complex]
    conj: bool
    dtype: Any

    takes_list = separable = True

    def single(self, index: int) -> Scaled:
        return Scaled(Transpose(entry(self.axes, index), self.conj, self.dtype), entry(self.weights, index))

    def scaling(self, beta: complex) -> Scaling | None:
        """With a complex weight if there is one, and otherwise with any that is not 1."""
        hardest = complex(1)
        for weight in self.weights:
            if weight != 1 and not hardest.imag:
                hardest = weight
        return make_scaling(hardest, beta, True)

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Batch":
        ranks = [array.ndim for array in x]
        if len(self.axes) > 1:
            axes = [permutation_at(self.axes[i], rank, i) for i, rank in enumerate(ranks)]
        else:
            by_rank = {
                rank: permutation_at(self.axes[0], rank, ranks.index(rank)) for rank in dict.fromkeys(ranks)
            }
            axes = [by_rank[rank] for rank in ranks]
        first = Transpose(axes[0], self.conj, self.dtype).checked(xp, x[0], self.scaling(0))
        return Batch(axes, self.weights, first.conj, first.dtype)

    def is_differentiable(self) -> bool:
        return Transpose(dtype=self.dtype).is_differentiable()

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        axes, weights = [invert(self.axes[i]) for i in inputs], [entry(self.weights, i) for i in inputs]
        weights = weights if self.conj else [weight.conjugate() for weight in weights]
        if "complex" in str(dtype) or "complex" not in str(self.dtype):
            return [Scaled(Batch(axes, weights, self.conj, self.dtype and dtype))]
        as_they_are = [range(len(each)) for each in axes]
        back, narrowed = Batch(axes, weights, False, None), Batch(as_they_are, [1], False, dtype)
        return [Scaled(back), View(real=True), Scaled(narrowed)]


def entry(entries: list[_Entry], index: int) -> _Entry:
    return entries[index if len(entries) > 1 else 0]


def listed(arrays: Any, name: str, count: int | None = None) -> list[Any]:
    if not isinstance(arrays, (list, tuple)):
        if hasattr(arrays, "shape"):
            raise TypeError(
                f"{name} must be a list of arrays, not one array; for its rows, pass list({name})"
            )
        if isinstance(arrays, (Mapping, set, str, bytes)) or not isinstance(arrays, Iterable):
            raise TypeError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
    found = list(arrays)
    if count is not None and len(found) != count:
        raise ValueError(f"{name} has {len(found)} arrays, but {count} are needed")
    return found


def axes_for(axes: Any, count: int) -> list[Any]:
    if getattr(axes, "ndim", 0) == 2:
        axes = axes.tolist()
    if isinstance(axes, (list, tuple)) and axes and _is_axes(axes[0]):
        return _one_each(list(axes), "axes", count)
    return [axes]


def _is_axes(value: Any) -> bool:
    """As against one axis."""
    return value is None or isinstance(value, (str, list, tuple, range)) or getattr(value, "ndim", 0) == 1


def _one_each(entries: list[Any], name: str, count: int) -> list[Any]:
    if len(entries) != count:
        raise ValueError(
            f"{name} has {len(entries)} entries for {count} arrays; give one for all, or one each"
        )
    return entries


def weights_for(alpha: Any, count: int) -> list[complex]:
    if getattr(alpha, "ndim", 0) == 1 and hasattr(alpha, "__array_interface__"):
        alpha = alpha.tolist()
    if not isinstance(alpha, (list, tuple)):
        return [number(alpha, "alpha")]
    alphas = _one_each(list(alpha), "alpha", count)
    return [each if type(each) is float else number(each, f"alpha[{i}]") for i, each in enumerate(alphas)]


def blame(name: str, index: int, error: Exception) -> Exception:
    """The same refusal, with the array that it is about."""
    kind = next(kind for kind in (AxisError, BackendError, *REFUSALS) if isinstance(error, kind))
    return kind(f"{name}[{index}]: {error}")


def permutation_at(axes: Any, rank: int, index: int) -> Ints:
    try:
        return permutation(axes, rank)
    except REFUSALS as error:
        raise blame("xs", index, error) from None


def refuse_mixture(name: str, index: int, field: str, found: object, first: object) -> ValueError:
    return ValueError(
        f"{name}[{index}] has {field} {found}, but {name}[0] has {first}; "
        "the arrays of one call share a library, a device and a dtype"
    )
