"""What users may pass to make a virtual array."""

from collections.abc import Callable, Iterable, Mapping
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from ..._engine.memo import function_methods
from ..._request.axes import MAX_RANK, check_axis, check_rank, integer
from ..._request.factors import factor_shape, is_number, is_sequence, make_scaling, refuse_masked
from ..._request.layout import Ints
from ..._request.native import native
from ..._request.virtual import MOST_MEMBERS, STACK, Virtual, refuse_members
from ..registry import adopt, is_compiling, shares_memory

_ndarray = np.ndarray
_Function = TypeVar("_Function", bound=Callable[..., Virtual])


def built_natively(kind: int) -> Callable[[_Function], _Function]:
    """For the function that makes this kind of node. native/binding/builders.cpp then takes the usual
    arguments, and the function runs only for the others, and under torch.compile."""

    def decorate(function: _Function) -> _Function:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        methods = function_methods(function, function)
        builder = native.virtual_builder(kind, function, names, function.__defaults__ or (), methods)
        return cast(_Function, update_wrapper(builder, function))

    return decorate


def holds_arrays(items: Any) -> bool:
    """Whether a list, which may be nested, starts with an array and not with a number."""
    for _ in range(MAX_RANK):
        if not isinstance(items, (list, tuple)) or not items:
            break
        items = items[0]
    return type(items) is Virtual or _is_array(items)


def _is_array(x: Any) -> bool:
    return isinstance(x, _ndarray) or (
        hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, np.generic)
    )


def as_member(x: Any) -> Any:
    """A Virtual, or an array with a shape and a dtype."""
    if type(x) is _ndarray or type(x) is Virtual or _is_array(x):
        return x
    if isinstance(x, (list, tuple)) and holds_arrays(x):
        return stacked(x, 0)
    array = adopt(x)[0]
    if not _is_array(array):
        raise TypeError(f"expected an array, not a whole {type(x).__name__}; index it by an array's name")
    if isinstance(array, _ndarray) and not shares_memory(x):
        # It is a copy that the caller never sees, so it must be refused as part of an `out`.
        array = array.view()
        array.flags.writeable = False
    return array


def as_members(xs: Any) -> tuple[Any, ...]:
    if type(xs) is not list and type(xs) is not tuple:
        if isinstance(xs, (Mapping, set, str, bytes)) or not isinstance(xs, Iterable):
            raise TypeError(f"xs must be a list of arrays, not {type(xs).__name__}")
        xs = [x for _, x in zip(range(MOST_MEMBERS + 1), xs)]  # noqa: B905
    if not 0 < len(xs) <= MOST_MEMBERS:
        raise refuse_members() if xs else ValueError("xs is empty; give at least one array")
    known: type = _ndarray
    for x in xs:
        if type(x) is not known:
            if as_member(x) is not x:
                return tuple([as_member(x) for x in xs])
            known = type(x)
    return tuple(xs)


@built_natively(STACK)
def stacked(xs: Any, /, axis: Any) -> Virtual:
    parts = as_members(xs)
    first = parts[0].shape
    for part in parts:
        if part.shape != first and tuple(part.shape) != tuple(first):
            number = [each is part for each in parts].index(True)
            raise ValueError(
                f"xs[{number}] has shape {tuple(part.shape)}, but xs[0] has {tuple(first)}; "
                "the arrays of a stack have one shape, so pad them to it"
            )
    shape = list(first)
    check_rank(len(shape) + 1)
    axis = check_axis(integer(axis, "axis"), len(shape) + 1, "axis")
    shape.insert(axis, len(parts))
    return Virtual(STACK, (axis,), parts, None, tuple(shape))


def as_indices(indices: Any) -> Any:
    if is_compiling():
        return _traced_indices(indices)
    if is_sequence(indices):
        indices = np.array(indices)
    elif not _is_array(indices) or _only_converts(indices):
        indices = adopt(indices)[0]
    if not _is_array(indices):
        raise TypeError(f"indices must be a sequence or an array, not {type(indices).__name__}")
    if tuple(indices.shape) == (0,) and not _holds_integers(indices):
        return np.zeros(0, np.intp)
    if isinstance(indices, _ndarray) and indices.dtype.kind in "iu":
        if np.ma.is_masked(indices):
            raise ValueError("indices has masked entries; pass indices.compressed()")
        indices = np.asarray(indices, indices.dtype.newbyteorder("="))
    return _checked_indices(indices)


def _only_converts(array: Any) -> bool:
    """Whether its values may have another dtype than it states, as pandas' nullable integers do."""
    return type(array) is not Virtual and hasattr(array, "__array__") and not shares_memory(array)


def _traced_indices(indices: Any) -> Any:
    import torch

    is_empty = is_sequence(indices) and not len(indices)
    return _checked_indices(torch.as_tensor(indices, dtype=torch.int64 if is_empty else None))


def _holds_integers(array: Any) -> bool:
    return "int" in str(array.dtype).lower()


def _checked_indices(indices: Any) -> Any:
    if len(indices.shape) != 1:
        raise ValueError(f"indices must have one dimension, but has shape {tuple(indices.shape)}")
    if not _holds_integers(indices):
        name = str(indices.dtype)
        fix = "; for a mask, pass the indices of its true entries" * ("bool" in name.lower())
        raise TypeError(f"indices must hold integers of at most 64 bits, not {name}{fix}")
    return indices


def refuse_named_dimensions(array: Any, name: str) -> None:
    """Against a labelled array it would broadcast by name, but a virtual array has only positions."""
    if getattr(array, "dims", None) and adopt(array)[1].has_labels:
        raise TypeError(
            f"{name} has named dimensions, and a virtual array has none to match them with; "
            f"pass {name}.data, shaped to broadcast by position"
        )


def as_fill(fill: Any, shape: Ints) -> Any:
    """Numbers on the host become Python's own, in tuples, which the memo can key by value."""
    if is_number(fill) and not isinstance(fill, np.generic):
        return fill
    refuse_masked(fill, "fill")
    if not isinstance(fill, (_ndarray, np.generic)):
        refuse_named_dimensions(fill, "fill")
    if isinstance(fill, (_ndarray, np.generic)):
        if not is_compiling() and fill.size and fill.dtype.kind in "biufc" and fill.dtype.char not in "gG":
            fill = fill.tolist()
    elif _is_array(fill):
        try:
            make_scaling(1, 0, False, fill)
        except TypeError:
            raise TypeError("fill requires a gradient, and would get none; pass fill.detach()") from None
    own = factor_shape(fill, "fill")
    if len(own) > len(shape) or any([n != 1 and n != shape[k - len(own)] for k, n in enumerate(own)]):  # noqa: C419
        raise ValueError(f"fill has shape {own}, which does not broadcast to the padded shape, {shape}")
    return as_tuples(fill)


def as_tuples(values: Any) -> Any:
    # A duration counts as a number, but its item may be an integer with no unit.
    if isinstance(values, np.number) and not isinstance(values, np.timedelta64):
        return values.item()
    return tuple([as_tuples(each) for each in values]) if is_sequence(values) else values
