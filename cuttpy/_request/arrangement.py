"""A permutation that may also split the input's axes, merge the result's, and lay that out in Fortran order.

    "b (h p) c -> b h (c p)", on (8, 32, 3) with p = 16

    the input     8     32     3
    its parts     8   2   16   3        splits = (1, 2, 1)
    permuted      8   2   3   16        axes   = (0, 1, 3, 2)
    the result    8   2     48          merges = (1, 1, 2)

Splitting an axis only adds strides, on either side. So any of these is one strided copy of the parts.
Lengths may be symbols, under torch.compile or jax.export.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any

from .axes import MAX_RANK, check_rank, extent, invert, permutation
from .layout import Ints
from .patterns import argument_name, parse


# Not a NamedTuple, whose properties torch.compile cannot follow in torch 2.10.
@dataclass(frozen=True)
class Arrangement:
    parts: Ints
    splits: Ints
    axes: Ints
    merges: Ints
    fortran: bool = False

    @property
    def moved(self) -> Ints:
        """The parts' lengths, in the result's order."""
        return tuple([self.parts[axis] for axis in self.axes])

    @property
    def shape(self) -> Ints:
        """The result's."""
        return tuple([prod(group) for group in in_groups(self.moved, self.merges)])

    @property
    def input_shape(self) -> Ints:
        return tuple([prod(group) for group in in_groups(self.parts, self.splits)])

    @property
    def is_permutation(self) -> bool:
        """Whether nothing is split or merged."""
        return all(count == 1 for count in self.splits + self.merges)

    def inverse(self) -> "Arrangement":
        return Arrangement(self.moved, self.merges, invert(self.axes), self.splits)

    def in_c_order(self) -> "Arrangement":
        return Arrangement(self.parts, self.splits, self.axes, self.merges)

    def in_memory(self) -> "Arrangement":
        """The arrangement in C order whose result has the same bytes. Its axes may be reversed."""
        if not self.fortran:
            return self
        axes = tuple([axis for group in in_groups(self.axes, self.merges)[::-1] for axis in group])
        return Arrangement(self.parts, self.splits, axes, self.merges[::-1])


def permuting(shape: Ints, axes: Ints, fortran: bool = False) -> Arrangement:
    ones = (1,) * len(shape)
    return Arrangement(shape, ones, axes, ones, fortran)


def in_groups(values: Ints, counts: Ints) -> list[Ints]:
    groups, start = [], 0
    for count in counts:
        groups.append(values[start : start + count])
        start += count
    return groups


def split_strides(strides: Ints, parts: Ints, counts: Ints) -> Ints:
    """The strides of the parts, from those of the axes that they make up."""
    return tuple(
        [
            stride * prod(group[place + 1 :])
            for stride, group in zip(strides, in_groups(parts, counts), strict=True)
            for place in range(len(group))
        ]
    )


def is_fortran(order: Any) -> bool:
    if not isinstance(order, str):
        raise TypeError(f"order must be 'C' or 'F', not {order!r}")
    if order.upper() not in ("C", "F"):
        raise ValueError(f"order={order!r} must be 'C' or 'F'")
    return order.upper() == "F"


def find_arrangement(
    shape: Ints, axes: Any, lengths: Any = None, order: Any = "C", *, as_einops: bool = False
) -> Arrangement:
    """`axes` is whatever `transpose` takes, and `lengths` gives those of some of a pattern's names."""
    shape, fortran = tuple(shape), is_fortran(order)
    if lengths is not None and not isinstance(lengths, Mapping):
        raise TypeError(f"lengths must be a mapping such as {{'p': 16}}, not {type(lengths).__name__}")
    if not isinstance(axes, str):
        if as_einops:
            raise TypeError(f"pattern must be a string, not {type(axes).__name__}; transpose takes integers")
        if lengths:
            raise ValueError("lengths= is for the names of a pattern, and axes is not one")
        return permuting(shape, permutation(axes, len(shape)), fortran)

    check_rank(len(shape))
    names, splits, order_of_parts, merges = parse(axes, len(shape), as_einops)
    parts: list[int] = []
    try:
        if len(names) > MAX_RANK or len(merges) > MAX_RANK:
            raise _MisfitError(f"has {max(len(names), len(merges))} axes, and the limit is {MAX_RANK}")
        known = _known(lengths or {}, names)
        for axis, count in enumerate(splits):
            parts += _split(axis, shape[axis], names[len(parts) : len(parts) + count], known)
    except _MisfitError as cause:
        raise ValueError(f"{argument_name(as_einops)}={axes!r} {cause}") from None
    # torch.compile fails where it is asked the type of a parsed integer, but not that of a sum.
    order_of_parts = tuple([axis + 0 for axis in order_of_parts])
    return Arrangement(tuple(parts), splits, order_of_parts, merges, fortran)


class _MisfitError(Exception):
    """Its text continues a sentence that starts with the pattern."""


def _known(lengths: Mapping[Any, Any], names: tuple[str, ...]) -> dict[str, int]:
    known = {}
    for name, given in lengths.items():
        if name not in names or name.startswith("."):
            hint = "" if isinstance(given, Integral) else f"; if {name}= is a keyword, pass it to transpose"
            raise _MisfitError(f"has no axis named {name!r}, but a length is given for it{hint}")
        known[name] = extent(given, f"the length of {name!r}")
    return known


def _split(axis: int, length: int, names: tuple[str, ...], known: dict[str, int]) -> list[int]:
    unknown = [name for name in names if name not in known]
    if len(names) == 1 == len(unknown):
        return [length]
    if len(unknown) > 1:
        raise _MisfitError(
            f"cannot split axis {axis}: give the length of all but one of {', '.join(unknown)}"
        )
    product = prod([known[name] for name in names if name in known])
    if not unknown:
        if length != product:
            raise _MisfitError(f"needs axis {axis} to have length {product}, but it has {length}")
        return [known[name] for name in names]
    if product == 0 or length % product != 0:
        raise _MisfitError(f"cannot split axis {axis}, of length {length}, into pieces of {product}")
    return [known[name] if name in known else length // product for name in names]
