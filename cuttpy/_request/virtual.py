"""A virtual array is a tree that holds arrays at its leaves, and moves no data.

    roll(pad(x, ...), ...)        ROLL -- PAD -- x
    take(stack([a, b]), indices)  TAKE -- STACK -+- a
                                                 `- b

The arrays at the leaves are its members. Those, its indices and any fill that is another library's array are
its operands, which each call may replace. native/binding/virtual.h walks the tree as `operands`
does: a node's parts in order, and then its own `extra`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from . import dtypes
from .layout import MOST_BYTES, Ints
from .native import native

# The kinds of node. native/virtual/pieces.h has the same numbers.
PAD, ROLL, TAKE, STACK, CONCATENATE = range(5)
_NAMES = "pad", "roll", "take", "stack", "concatenate"
# The roles of an operand. native/binding/operand_list.h numbers them in this order.
ROLES = MEMBER, INDICES, FILL = "member", "indices", "fill"

MOST_MEMBERS, MOST_DEPTH = 1 << 16, 32
_SHOWN_PARTS = 3
_MODES_OF_NUMPY = "constant", "edge", "reflect", "symmetric", "wrap"


class Virtual:
    """A padded, rolled, indexed, stacked or concatenated view of some arrays, which `cuttpy.virtual` makes.

    It can be the input or the `out` of a transpose. It holds its arrays, and reads them only then.
    """

    __module__ = "cuttpy.virtual"
    __slots__ = "depth", "extra", "kind", "member_count", "numbers", "parts", "shape"

    def __init__(self, kind: int, numbers: Ints, parts: tuple[Any, ...], extra: Any, shape: Ints) -> None:
        """`numbers` are a pad's two widths for each axis, a roll's shift for each axis, or else one axis.
        `extra` is a pad's fill or a take's indices."""
        self.kind = kind
        self.numbers = numbers
        self.parts = parts
        self.extra = extra
        self.shape = shape
        self.depth = 1
        self.member_count = len(parts)
        for part in parts:
            if type(part) is Virtual:
                self._count(part)

    def _count(self, part: "Virtual") -> None:
        self.depth, self.member_count = (
            max(self.depth, part.depth + 1),
            self.member_count + part.member_count - 1,
        )
        if self.depth > MOST_DEPTH:
            raise ValueError(f"virtual arrays nest at most {MOST_DEPTH} deep; make an inner one contiguous")
        if self.member_count > MOST_MEMBERS:
            raise refuse_members()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """That of its members. Where they differ, it is the NumPy dtype that holds them all, or None."""
        found = distinct_dtypes(members(self))
        if len(found) == 1:
            return found[0]
        try:
            return np.result_type(*map(dtypes.canonical, found))
        except TypeError:
            return None

    def __repr__(self) -> str:
        return f"<Virtual {tuple(self.shape)} {_dtype_name(self.dtype)}: {_spelled(self)}>"

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        """Otherwise NumPy would take it for one object, and `np.sum` would give it back."""
        raise TypeError("only cuttpy reads a virtual array; pass cuttpy.ascontiguousarray(x) in its place")

    def __reduce__(self) -> tuple[Any, ...]:
        return Virtual, (self.kind, self.numbers, self.parts, self.extra, self.shape)


native.set_virtual_type(Virtual, MOST_MEMBERS, MOST_DEPTH)


def refuse_members() -> ValueError:
    return ValueError(f"a virtual array has at most {MOST_MEMBERS} members; split the job into several calls")


def check_length(length: Any) -> Any:
    if type(length) is int and length > MOST_BYTES:
        raise ValueError(f"an axis would have length {length}, and the limit is 2**63 - 1")
    return length


def is_constant(fill: Any) -> bool:
    """Whether a pad holds its fill by value. NumPy's numbers have become Python's, and sequences tuples."""
    return not hasattr(fill, "shape") or isinstance(fill, (np.ndarray, np.generic))


def operands(x: Any) -> list[tuple[str, Any]]:
    """Each with its role. A plain array is its own one member."""
    if type(x) is not Virtual:
        return [(MEMBER, x)]
    found: list[tuple[str, Any]] = []
    for part in x.parts:
        found += operands(part) if type(part) is Virtual else [(MEMBER, part)]
    if x.kind == TAKE:
        found.append((INDICES, x.extra))
    elif x.kind == PAD and not is_constant(x.extra):
        found.append((FILL, x.extra))
    return found


def members(x: Any) -> list[Any]:
    if type(x) is not Virtual:
        return [x]
    return list(x.parts) if x.depth == 1 else [each for part in x.parts for each in members(part)]


def nodes(x: Any, kind: int) -> list[Virtual]:
    """Those of one kind, each after its parts."""
    if type(x) is not Virtual:
        return []
    if x.depth == 1:
        return [x] if x.kind == kind else []
    found = [node for part in x.parts for node in nodes(part, kind)]
    return [*found, x] if x.kind == kind else found


def replaced(x: Any, replace: Callable[[str, Any], Any]) -> Any:
    """The same tree with `replace(role, array)` in place of each operand, which it asks for in order."""
    if type(x) is not Virtual:
        return replace(MEMBER, x)
    parts, extra = tuple([replaced(part, replace) for part in x.parts]), x.extra
    if x.kind == TAKE:
        extra = replace(INDICES, extra)
    elif x.kind == PAD and not is_constant(extra):
        extra = replace(FILL, extra)
    return Virtual(x.kind, x.numbers, parts, extra, x.shape)


def distinct_dtypes(arrays: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for array in arrays:
        dtype = array.dtype
        if found and dtype is found[-1]:
            continue
        if not any([type(known) is type(dtype) and known == dtype for known in found]):  # noqa: C419
            found.append(dtype)
    return found


def check_one_dtype(found: Sequence[Any], wanted: Any) -> None:
    """`found` are the distinct dtypes of an input's members, and `wanted` is the `dtype` keyword."""
    if len(found) > 1 and wanted is None:
        raise TypeError(f"the members of x have dtypes {found[0]} and {found[1]}; pass dtype= for the result")


def check_indices(x: Any, for_writing: bool) -> None:
    """It checks those that are NumPy's."""
    for node in nodes(x, TAKE):
        if isinstance(node.extra, np.ndarray):
            check_values(node.extra, node.numbers[0], node.parts[0].shape[node.numbers[0]], for_writing)


def check_values(indices: Any, axis: int, length: int, for_writing: bool) -> None:
    if (outside := indices[(indices >= length) | (indices < -length)]).size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis {axis} with size {length}")
    if for_writing:
        ordered = np.sort(indices.astype(np.int64) % max(length, 1))
        if (repeats := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            raise ValueError(f"the indices of out repeat {repeats[0]}, so two values would go to one place")


def constant_fill(fill: Any, dtype: np.dtype[Any]) -> Any:
    """A fill as a NumPy array of the result's dtype. The integer 0 gives zeros of any dtype."""
    if type(fill) is int and not fill:
        return np.zeros((), dtype)
    try:
        given = np.asarray(fill)
        is_number, is_exact = given.dtype.kind in "biufc", dtype.kind in "biu"
        if is_number and given.dtype.kind == "c" and dtype.kind not in "cO":
            raise ValueError
        with np.errstate(all="ignore"):
            values = np.array(fill, dtype)
        if is_exact and not (values == given).all():
            raise ValueError
        if dtype.kind in "SU" and (np.char.str_len(values) < np.char.str_len(given.astype(dtype.kind))).any():
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise _refuse_fill(fill, dtype) from None
    return values


def check_whole(fill: Any, bounds: tuple[int, int], dtype: Any) -> None:
    """For a dtype of integers, in a form that torch.compile can follow."""
    if isinstance(fill, tuple):
        for each in fill:
            check_whole(each, bounds, dtype)
    elif not isinstance(fill, (int, float)) or not bounds[0] <= fill <= bounds[1] or fill != int(fill):
        raise _refuse_fill(fill, dtype)


def _refuse_fill(fill: Any, dtype: Any) -> ValueError:
    is_mode = isinstance(fill, str) and fill in _MODES_OF_NUMPY
    cause = "pad takes a constant, and has no modes" if is_mode else "factors do not apply to a fill"
    return ValueError(f"fill={fill!r} is not a value of {dtype}, the result's dtype; {cause}")


def _dtype_name(dtype: Any) -> str:
    return "mixed" if dtype is None else str(dtype).removeprefix("torch.")


def _spelled(x: Any) -> str:
    """As the calls that would make it, with each array's dtype and shape in its place."""
    if type(x) is not Virtual:
        return f"{_dtype_name(x.dtype)}{list(x.shape)}"
    parts, numbers = [_spelled(part) for part in x.parts[:_SHOWN_PARTS]], x.numbers
    if x.kind == PAD:
        fill = repr(x.extra) if is_constant(x.extra) else _spelled(x.extra)
        widths = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        arguments = f"{parts[0]}, {widths}, fill={fill if len(fill) < 60 else fill[:56] + ' ...'}"
    elif x.kind == ROLL:
        axes = tuple([axis for axis, shift in enumerate(numbers) if shift])
        arguments = f"{parts[0]}, {tuple([numbers[axis] for axis in axes])}, axis={axes}"
    elif x.kind == TAKE:
        arguments = f"{parts[0]}, {_spelled(x.extra)}, axis={numbers[0]}"
    else:
        rest = [f"and {len(x.parts) - len(parts)} more"] * (len(x.parts) > len(parts))
        arguments = f"[{', '.join(parts + rest)}], axis={numbers[0]}"
    return f"{_NAMES[x.kind]}({arguments})"
