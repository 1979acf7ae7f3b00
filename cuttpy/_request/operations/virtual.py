"""Reading and writing through a virtual array, from a few calls of its members' own library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..namespace import Namespace
from ..virtual import PAD, ROLL, STACK, TAKE, Virtual
from . import Operation
from .transpose import Transpose


@dataclass(frozen=True)
class VirtualTranspose(Operation):
    """A transpose of a virtual array, as an operation on the list of its members. Automatic differentiation
    records this. `outline` is the Virtual with a stand-in for each member."""

    transpose: Transpose
    outline: Virtual

    takes_list = True


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def _inside(node: Virtual) -> tuple[slice, ...]:
    """The part of a pad that is not padding."""
    return tuple(
        [
            slice(node.numbers[2 * axis], node.numbers[2 * axis] + n)
            for axis, n in enumerate(node.parts[0].shape)
        ]
    )


def _rolled(xp: Namespace, x: Any, shifts: Any) -> Any:
    for axis, shift in enumerate(shifts):
        if shift != 0:
            x = xp.concatenate([x[_along(axis, slice(-shift, None))], x[_along(axis, slice(-shift))]], axis)
    return x


def _padded(xp: Namespace, x: Any, node: Virtual, fill: Any) -> Any:
    padding, inside = xp.broadcast(fill, tuple(node.shape)), _inside(node)
    for axis in range(node.ndim - 1, -1, -1):
        sides = slice(inside[axis].start), slice(inside[axis].stop, None)
        before, after = [
            [padding[(*inside[:axis], sides[k])]] if node.numbers[2 * axis + k] != 0 else [] for k in (0, 1)
        ]
        x = xp.concatenate([*before, x, *after], axis) if before or after else x
    return x


def positions(xp: Namespace, node: Virtual, like: Any) -> tuple[Any, Any]:
    """A take's indices from 0 up, and which of them are in range. That is None where the library checks them.
    An index out of range has become the axis's length."""
    indices, length = xp.indices(node.extra, like), node.parts[0].shape[node.numbers[0]]
    from_zero = xp.where(indices < 0, indices + length, indices)
    if xp.checks_indices(indices):
        return from_zero, None
    in_range = (indices >= -length) & (indices < length)
    return xp.where(in_range, from_zero, indices * 0 + length), in_range


def _with_spare(xp: Namespace, x: Any, axis: int) -> Any:
    """With zeros at one more index of that axis."""
    return xp.concatenate([x, xp.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x)], axis)


def evaluated(xp: Namespace, x: Any, member: Callable[[Any], Any], fill: Callable[[Any], Any]) -> Any:
    """The array that `x` stands for, with `member` applied to each member and `fill` to each fill."""
    if type(x) is not Virtual:
        return member(x)
    parts, numbers = [evaluated(xp, part, member, fill) for part in x.parts], x.numbers
    if x.kind == PAD:
        return _padded(xp, parts[0], x, xp.filling(fill(x.extra), parts[0]))
    if x.kind == ROLL:
        return _rolled(xp, parts[0], numbers)
    if x.kind == TAKE:
        indices, in_range = positions(xp, x, parts[0])
        source = parts[0] if in_range is None else _with_spare(xp, parts[0], numbers[0])
        return xp.take(source, indices if in_range is not None else xp.indices(x.extra, source), numbers[0])
    return xp.stack(parts, numbers[0]) if x.kind == STACK else xp.concatenate(parts, numbers[0])


def contents(xp: Namespace, x: Any) -> Any:
    """What a virtual array holds, with zeros in its padding."""
    return evaluated(xp, x, xp.asarray, lambda fill: 0)


def shares(xp: Namespace, node: Virtual, values: Any) -> list[Any]:
    """What each part of a node gets from values of the node's shape. A take has no such views."""
    if node.kind == PAD:
        return [values[_inside(node)] if node.ndim else values]
    if node.kind == ROLL:
        return [_rolled(xp, values, [-shift for shift in node.numbers])]
    axis, found, start = node.numbers[0], [], 0
    for number, part in enumerate(node.parts):
        if node.kind == STACK:
            found.append(values[(*_along(axis, number), ...)])
        else:
            found.append(values[_along(axis, slice(start, start + part.shape[axis]))])
            start += part.shape[axis]
    return found


def scattered(xp: Namespace, take: Virtual, values: Any) -> Any:
    """The adjoint of a take: zeros of its part's shape, plus each slice of `values` at its index."""
    axis, shape = take.numbers[0], tuple(take.parts[0].shape)
    indices, in_range = positions(xp, take, values)
    if in_range is None:
        return xp.add_at(xp.zeros(shape, values), indices, values, axis)
    longer = xp.zeros((*shape[:axis], shape[axis] + 1, *shape[axis + 1 :]), values)
    return xp.add_at(longer, indices, values, axis)[_along(axis, slice(-1))]


def write_through(xp: Namespace, out: Any, values: Any) -> None:
    if type(out) is not Virtual:
        return xp.assign(out, values)
    if out.kind != TAKE:
        for part, share in zip(out.parts, shares(xp, out, values)):  # noqa: B905 - for torch.compile
            write_through(xp, part, share)
        return None
    part, axis = out.parts[0], out.numbers[0]
    indices, in_range = positions(xp, out, values)
    if in_range is None and type(part) is not Virtual:
        part[_along(axis, xp.indices(out.extra, values))] = values
        return None
    updated = _with_spare(xp, contents(xp, part), axis)
    updated[_along(axis, indices)] = values
    return write_through(xp, part, updated[_along(axis, slice(-1))])
