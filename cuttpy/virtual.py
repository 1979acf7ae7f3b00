"""Virtual arrays: layouts that strides cannot express, described without moving any data.

Each function here has NumPy's meaning, and gives a `Virtual`. That can be the input of `transpose`,
`rearrange`, `ascontiguousarray` or `plan`, or an `out`, and the whole job is then one pass over the data.

>>> import numpy as np, cuttpy
>>> from cuttpy.virtual import pad, roll
>>> shifted = roll(pad(np.arange(1, 7).reshape(2, 3), ((0, 0), (0, 1))), 1, axis=1)
>>> shifted
<Virtual (2, 4) int64: roll(pad(int64[2, 3], ((0, 0), (0, 1)), fill=0), (1,), axis=(1,))>
>>> cuttpy.transpose(shifted)
array([[0, 0],
       [1, 4],
       [2, 5],
       [3, 6]])
"""

from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from . import _typing as t
from ._arrays import registry
from ._arrays.virtual.operands import as_fill, as_indices, as_member, as_members, built_natively, stacked
from ._request.axes import check_axis, extent, integer, integers
from ._request.factors import is_sequence
from ._request.virtual import CONCATENATE, PAD, ROLL, STACK, TAKE, Virtual, check_length

__all__ = ["Virtual", "concatenate", "pad", "roll", "stack", "take"]

# torch.compile cannot follow an import.
registry.load(".virtual")


@built_natively(PAD)
def pad(x: object, /, widths: object, fill: object = 0) -> Virtual:
    """`x` with `fill` around it. `widths` is what `numpy.pad` takes, such as `(before, after)` for each axis.

    `fill` is what the result holds there, so no factor applies to it. It may be an array that broadcasts to
    the padded shape, such as one value for each channel. As `out`, a pad drops what falls on its padding.

    >>> import numpy as np, cuttpy
    >>> cuttpy.ascontiguousarray(pad(np.array([1, 2]), (1, 2), fill=9))
    array([9, 1, 2, 9, 9])
    """
    source = as_member(x)
    numbers, shape = _widths(widths, len(source.shape)), []
    for axis, length in enumerate(source.shape):
        shape.append(check_length(numbers[2 * axis] + _known(length, axis) + numbers[2 * axis + 1]))
    padded = tuple(shape)
    return Virtual(PAD, numbers, (source,), as_fill(fill, padded), padded)


@built_natively(ROLL)
def roll(x: object, /, shift: t.Integers, axis: t.Integers) -> Virtual:
    """`x` with its items moved `shift` places along `axis`. Those that pass the end come back at the start.
    Either argument may be a sequence.

    >>> import numpy as np, cuttpy
    >>> cuttpy.ascontiguousarray(roll(np.arange(5), 2, 0))
    array([3, 4, 0, 1, 2])
    """
    source = as_member(x)
    shape = tuple(source.shape)
    if axis is None:
        axis = _axis(axis, len(shape), "roll")
    given, axes = integers(shift, "shift"), integers(axis, "axis")
    if len(given) != len(axes):
        if len(given) != 1 and len(axes) != 1:
            raise ValueError(f"shift has {len(given)} entries and axis has {len(axes)}; give one, or as many")
        given, axes = (given * len(axes), axes) if len(given) == 1 else (given, axes * len(given))
    shifts = [0] * len(shape)
    for number, each in enumerate(axes):
        each = check_axis(each, len(shape), "axis")
        shifts[each] = (shifts[each] + given[number]) % (_known(shape[each], each) or 1)
    return Virtual(ROLL, tuple(shifts), (source,), None, shape)


@built_natively(TAKE)
def take(x: object, /, indices: object, axis: SupportsIndex = 0) -> Virtual:
    """The items of `x` at these indices of `axis`. A negative index counts from the end.

    `indices` has one dimension, and is on the host or on the device of `x`. An array is read when the
    transpose runs. On the host, an index out of range raises `IndexError` then, and `out` may repeat none. On
    a GPU, one out of range reads as zero and writes nothing.

    >>> import numpy as np, cuttpy
    >>> cuttpy.transpose(take(np.arange(6).reshape(3, 2), [2, 0]))
    array([[4, 0],
           [5, 1]])
    """
    source, chosen = as_member(x), as_indices(indices)
    shape = list(source.shape)
    axis = _axis(axis, len(shape), "take")
    length, shape[axis] = _known(shape[axis], axis), chosen.shape[0]
    if length == 0 and shape[axis] != 0:
        raise IndexError(f"cannot take anything from axis {axis}, which has size 0")
    return Virtual(TAKE, (axis,), (source,), chosen, tuple(shape))


@built_natively(STACK)
def stack(xs: Iterable[object], /, axis: SupportsIndex = 0) -> Virtual:
    """Arrays of one shape, joined along a new axis. They may differ in dtype if the call has `dtype=`.

    >>> import numpy as np, cuttpy
    >>> cuttpy.ascontiguousarray(stack([np.int8([1, 2]), np.float64([3, 4])], axis=1), "float32")
    array([[1., 3.],
           [2., 4.]], dtype=float32)
    """
    return stacked(xs, axis)


@built_natively(CONCATENATE)
def concatenate(xs: Iterable[object], /, axis: SupportsIndex = 0) -> Virtual:
    """Arrays joined along an axis that they have. They may differ in dtype if the call has `dtype=`.

    >>> import numpy as np, cuttpy
    >>> cuttpy.ascontiguousarray(concatenate([np.arange(2), np.arange(3)]))
    array([0, 1, 0, 1, 2])
    """
    parts = as_members(xs)
    first = parts[0].shape
    shape = list(first)
    axis, total = _axis(axis, len(shape), "concatenate"), 0
    for part in parts:
        if (own := part.shape) != first:
            if len(own) == len(shape):
                shape[axis] = own[axis]
            if list(own) != shape:
                number = [each is part for each in parts].index(True)
                raise ValueError(
                    f"xs[{number}] has shape {tuple(own)}, but xs[0] has {tuple(first)}; "
                    f"they may differ only along axis {axis}"
                )
        total += own[axis]
    shape[axis] = check_length(total)
    return Virtual(CONCATENATE, (axis,), parts, None, tuple(shape))


def _axis(axis: Any, rank: int, function: str) -> int:
    if axis is None and rank != 1:
        raise TypeError(
            f"axis=None would flatten the array, which {function} cannot; name an axis, or reshape it"
        )
    return 0 if axis is None else check_axis(integer(axis, "axis"), rank, "axis")


def _known(length: Any, axis: int) -> Any:
    """Dask gives NaN for a length that it has not computed."""
    if isinstance(length, float):
        raise ValueError(
            f"the length of axis {axis} is unknown; call compute_chunk_sizes() on the array first"
        )
    return length


def _has_entries(value: Any) -> bool:
    """An array with no dimensions is one number."""
    return is_sequence(value) or bool(getattr(value, "ndim", 0))


def _widths(widths: Any, rank: int) -> tuple[int, ...]:
    """Two for each axis."""
    rows = widths.tolist() if hasattr(widths, "tolist") else widths
    if isinstance(rows, Mapping):
        rows = [0] * rank
        for axis, width in widths.items():
            rows[_axis(axis, rank, "pad")] = width
    elif not is_sequence(rows) or (len(rows) and not any([_has_entries(row) for row in rows])):  # noqa: C419
        rows = [rows]
    if len(rows) not in (1, rank):
        raise ValueError(
            f"widths has {len(rows)} pairs, but x has {rank} dimensions; give one pair, or one for each"
        )
    numbers = []
    for row in rows:
        pair = row if _has_entries(row) else (row,)
        if len(pair) not in (1, 2):
            raise ValueError(
                f"widths has {len(pair)} numbers where (before, after) belongs; give a pair for each axis"
            )
        for width in pair[0], pair[-1]:
            numbers.append(width if type(width) is int and width >= 0 else extent(width, "each of widths"))
    return tuple(numbers) if len(rows) == rank else tuple(numbers) * rank
