"""Check axes and offsets as users give them."""

import operator
import re
from typing import Any, NamedTuple

from numpy.exceptions import AxisError

from .key import Ints

MAX_RANK = 64
MAX_PATTERN_CHARS = 4096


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


def integers(values: Any, name: str) -> Ints:
    """A sequence or array of integers, or a single one as NumPy allows."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not hasattr(values, "__getitem__") or isinstance(values, str | bytes | dict):
        if not hasattr(values, "__index__"):
            raise TypeError(f"{name} must be a sequence of integers, not {type(values).__name__}")
        values = (values,)
    if len(values) > MAX_RANK:
        raise ValueError(f"{name} has {len(values)} entries, but arrays have at most {MAX_RANK} dimensions")
    return tuple([integer(value, f"each of {name}") for value in values])


def check_shape(shape: Any) -> Ints:
    lengths = integers(shape, "shape")
    if any(length < 0 for length in lengths):
        raise ValueError(f"shape={lengths} has a negative length")
    return lengths


def _axis(axis: int, rank: int, context: str) -> int:
    if not -rank <= axis < rank:
        raise AxisError(axis, rank, context)
    return axis % rank


def permutation(axes: Any, rank: int) -> Ints:
    """Each of 0 to rank - 1 once, from None, integers or a pattern."""
    if isinstance(axes, str):
        return _from_pattern(axes, rank)
    given = () if axes is None else integers(axes, "axes")
    if not given:
        return tuple(range(rank - 1, -1, -1))
    if len(given) != rank:
        raise ValueError(f"axes={given} has {len(given)} entries, but the array has {rank} dimensions")
    order = tuple([_axis(axis, rank, "axes") for axis in given])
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


def _from_pattern(pattern: str, rank: int) -> Ints:
    """`"NHWC->NCHW"`, or `"batch head ... -> head batch ..."`."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(f"axes is a pattern of {len(pattern)} characters; the limit is {MAX_PATTERN_CHARS}")

    def refuse(cause: str) -> ValueError:
        return ValueError(f"axes={pattern!r} {cause}")

    sides = (
        pattern.replace("\N{HORIZONTAL ELLIPSIS}", "...").replace("\N{RIGHTWARDS ARROW}", "->").split("->")
    )
    if len(sides) != 2:
        raise refuse("needs one '->', as in 'NHWC->NCHW' or 'row column -> column row'")
    before, after = (side.replace("...", " ... ").replace(",", " ").split() for side in sides)
    for word in before + after:
        if word != "..." and not word.isidentifier():
            raise refuse(f"has {word!r}, which is not a name; only permutations are supported")
    # Two words on each side are names. A single word is one only if it is set apart from the dots, or is
    # the whole array's one axis. Anything else is one name for each letter.
    as_words = all(re.search(r"\w[\s,]+\w", side) for side in sides)
    if sorted(before) == sorted(after):
        as_words |= all(re.search(r"\S[\s,]+\S", side) for side in sides) or (rank == 1 == len(before))
    if not as_words:
        before, after = (re.findall(r"\.\.\.|.", "".join(side)) for side in (before, after))

    for side, other, place in (before, after, "left"), (after, before, "right"):
        for name in side:
            if side.count(name) > 1:
                raise refuse(f"repeats {name!r} on the {place}")
            if name not in other:
                raise refuse(f"has {name!r} on the {place}, but it is missing from the other side")
    named = len(before) - ("..." in before)
    if named > rank or (named < rank and "..." not in before):
        raise refuse(f"names {named} axes, but the array has {rank} dimensions")
    numbers, start = {}, 0
    for name in before:
        count = rank - named if name == "..." else 1
        numbers[name] = range(start, start + count)
        start += count
    return tuple([axis for name in after for axis in numbers[name]])


class Diagonal(NamedTuple):
    """A diagonal of arrays of one shape. It starts at index `start1` of `axis1` and `start2` of `axis2`."""

    axis1: int
    axis2: int
    start1: int
    start2: int
    shape: Ints

    @property
    def offset(self) -> int:
        return self.start2 - self.start1

    def layout(self, strides: Ints) -> tuple[int, Ints]:
        """The diagonal's first byte and its strides, in an array with these strides."""
        first, second = strides[self.axis1], strides[self.axis2]
        others = [stride for axis, stride in enumerate(strides) if axis not in (self.axis1, self.axis2)]
        return self.start1 * first + self.start2 * second, (*others, first + second)


def find_diagonal(shape: Ints, offset: Any, axis1: Any, axis2: Any) -> Diagonal:
    offset, axis1, axis2 = integer(offset, "offset"), integer(axis1, "axis1"), integer(axis2, "axis2")
    if len(shape) < 2:
        raise ValueError(f"a diagonal needs at least 2 dimensions, but the shape is {shape}")
    first, second = _axis(axis1, len(shape), "axis1"), _axis(axis2, len(shape), "axis2")
    if first == second:
        raise ValueError(f"axis1={axis1} and axis2={axis2} are the same axis; a diagonal needs two")
    start1, start2 = min(max(-offset, 0), shape[first]), min(max(offset, 0), shape[second])
    others = [length for axis, length in enumerate(shape) if axis not in (first, second)]
    length = min(shape[first] - start1, shape[second] - start2)
    return Diagonal(first, second, start1, start2, (*others, length))


def find_diagonal_for_grad(
    grad_shape: Ints, shape: Any, where: tuple[Any, Any, Any]
) -> tuple[Ints, Diagonal]:
    """The checked shape of the forward call's input, and its diagonal."""
    lengths = check_shape(shape)
    diagonal = find_diagonal(lengths, *where)
    if grad_shape != diagonal.shape:
        raise ValueError(
            f"grad has shape {grad_shape}, but that diagonal of shape {lengths} has {diagonal.shape}"
        )
    return lengths, diagonal
