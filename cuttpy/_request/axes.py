"""Check axes and shapes as users give them."""

import operator
import sys
from typing import Any

from numpy.exceptions import AxisError

from .layout import MOST_BYTES, Ints
from .native import native
from .patterns import from_pattern

MAX_RANK: int = native.MAX_RANK


def integer(value: Any, name: str) -> int:
    """Like `operator.index`, but it refuses bools and names the argument."""
    if type(value) is int:
        return value
    if not isinstance(value, bool) and "bool" not in str(getattr(value, "dtype", "")):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {value!r} ({type(value).__name__})")


def extent(value: Any, name: str) -> int:
    """The length of an axis. A tracer's symbol for one stays a symbol."""
    if type(value) is not int and _is_symbol(value):
        return value  # type: ignore[no-any-return]
    if not 0 <= (length := integer(value, name)) <= MOST_BYTES:
        raise ValueError(f"{name} is {length}, but must be from 0 to 2**63 - 1")
    return length


def _is_symbol(value: Any) -> bool:
    torch, export = sys.modules.get("torch"), sys.modules.get("jax.export")
    return bool((torch and isinstance(value, torch.SymInt)) or (export and export.is_symbolic_dim(value)))


def integers(values: Any, name: str) -> Ints:
    """A sequence or array of integers, or a single one as NumPy allows."""
    if type(values) is not tuple:
        values = _sequence(values, name)
    if len(values) > MAX_RANK:
        raise ValueError(f"{name} has {len(values)} entries, but arrays have at most {MAX_RANK} dimensions")
    return tuple([value if type(value) is int else integer(value, f"each of {name}") for value in values])


def _sequence(values: Any, name: str) -> Any:
    # A long array is refused by its length, so it need not be converted.
    if hasattr(values, "tolist") and not (getattr(values, "ndim", 0) and len(values) > MAX_RANK):
        values = values.tolist()
    if hasattr(values, "__getitem__") and not isinstance(values, (str, bytes, dict)):
        return values
    if not hasattr(values, "__index__"):
        raise TypeError(f"{name} must be a sequence of integers, not {type(values).__name__}")
    return (values,)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise ValueError(f"the array has {rank} dimensions, and the limit is {MAX_RANK}")


def check_shape(shape: Any) -> Ints:
    if isinstance(shape, (tuple, list)) and any([type(n) is not int and _is_symbol(n) for n in shape]):  # noqa: C419
        return tuple([extent(length, "each of shape") for length in shape])
    lengths = integers(shape, "shape")
    if any(length < 0 for length in lengths):
        raise ValueError(f"shape={lengths} has a negative length")
    return lengths


def check_axis(axis: int, rank: int, context: str) -> int:
    if not -rank <= axis < rank:
        raise AxisError(axis, rank, context)
    return axis % rank


def permutation(axes: Any, rank: int) -> Ints:
    """Each of 0 to rank - 1 once, from None, integers or a pattern."""
    check_rank(rank)
    if isinstance(axes, str):
        return from_pattern(axes, rank)
    given = () if axes is None else integers(axes, "axes")
    if not given:
        return tuple(range(rank - 1, -1, -1))
    if sorted(given) == list(range(rank)):
        return given
    if len(given) != rank:
        raise ValueError(f"axes={given} has {len(given)} entries, but the array has {rank} dimensions")
    order = tuple([check_axis(axis, rank, "axes") for axis in given])
    if len(set(order)) < rank:
        repeated = next(axis for axis in order if order.count(axis) > 1)
        raise ValueError(
            f"axes={given} repeats axis {repeated}; the array has {rank} dimensions, "
            f"so give each of {', '.join(map(str, range(rank)))} once"
        )
    return order


def invert(axes: Ints) -> Ints:
    inverse = [0] * len(axes)
    for place, axis in enumerate(axes):
        inverse[axis] = place
    return tuple(inverse)
