"""The arguments of a call on many arrays. Some are one for all, or a list with one for each array."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from numpy.exceptions import AxisError

from .axes import permutation
from .errors import BackendError
from .factors import Scaling, make_scaling, number
from .keywords import check_flag, check_threads
from .layout import Ints

_Entry = TypeVar("_Entry")
REFUSALS = TypeError, ValueError, RuntimeError


class ManyCall(NamedTuple):
    """Each list has one entry for all arrays, or one for each."""

    axes: list[Any]  # unchecked
    alphas: list[complex]
    beta: complex
    conj: bool
    dtype: Any
    stream: Any
    threads: int  # 0 for the default
    scaling: Scaling | None  # with the alpha that asks most of the dtype


def entry(entries: list[_Entry], index: int) -> _Entry:
    return entries[index if len(entries) > 1 else 0]


def listed(arrays: Any, name: str, count: int | None = None) -> list[Any]:
    if not isinstance(arrays, list | tuple):
        if hasattr(arrays, "shape"):
            raise TypeError(
                f"{name} must be a list of arrays, not one array; for its rows, pass list({name})"
            )
        if isinstance(arrays, Mapping | set | str | bytes) or not isinstance(arrays, Iterable):
            raise TypeError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
    found = list(arrays)
    if count is not None and len(found) != count:
        raise ValueError(f"{name} has {len(found)} arrays, but {count} are needed")
    return found


def axes_for(axes: Any, count: int) -> list[Any]:
    if getattr(axes, "ndim", 0) == 2:
        axes = axes.tolist()
    if isinstance(axes, list | tuple) and axes and _is_axes(axes[0]):
        return _one_each(list(axes), "axes", count)
    return [axes]


def _is_axes(value: Any) -> bool:
    """As against one axis."""
    return value is None or isinstance(value, str | list | tuple | range) or getattr(value, "ndim", 0) == 1


def _one_each(entries: list[Any], name: str, count: int) -> list[Any]:
    if len(entries) != count:
        raise ValueError(
            f"{name} has {len(entries)} entries for {count} arrays; give one for all, or one each"
        )
    return entries


def _alphas_for(alpha: Any, count: int) -> list[complex]:
    if getattr(alpha, "ndim", 0) == 1 and hasattr(alpha, "__array_interface__"):
        alpha = alpha.tolist()
    if not isinstance(alpha, list | tuple):
        return [number(alpha, "alpha")]
    alphas = _one_each(list(alpha), "alpha", count)
    return [each if type(each) is float else number(each, f"alpha[{i}]") for i, each in enumerate(alphas)]


def many_call(
    count: int,
    has_out: bool,
    axes: list[Any],
    alpha: Any,
    beta: Any,
    conj: Any,
    dtype: Any,
    stream: Any,
    threads: Any,
) -> ManyCall:
    alphas, beta, hardest = _alphas_for(alpha, count), number(beta, "beta"), complex(1)
    for each in alphas:
        if each != 1 and not hardest.imag:
            hardest = each
    scaling = make_scaling(hardest, beta, has_out)
    return ManyCall(
        axes, alphas, beta, check_flag(conj, "conj"), dtype, stream, check_threads(threads), scaling
    )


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
