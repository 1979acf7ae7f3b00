"""The public operations. Each hands its arguments to the memo as they are."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Sequence
from functools import partial
from typing import Any, SupportsIndex, TypedDict, Unpack, overload

import numpy as np

from . import _typing as t
from ._arrays.dispatch import entrance, first_call, past_the_memo, stacked
from ._arrays.torch_import import define_operators_with_torch
from ._engine.door import Fixed, door

define_operators_with_torch()


class _Keywords(TypedDict, total=False):
    """Those of `transpose` that do not decide its result's type."""

    lengths: t.Lengths
    order: t.Order
    stream: t.Stream
    copy: bool | None
    alpha: t.Factor
    bias: t.Factor
    beta: t.Number
    conj: bool
    threads: t.Threads
    memory: t.Memory
    chunks: Any


@overload
def transpose(
    x: object, /, axes: t.Axes = None, *, out: t.Out, dtype: t.DTypeLike = None, **keywords: Unpack[_Keywords]
) -> t.Out: ...
@overload
def transpose(
    x: t.Lazy,
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: t.DTypeLike = None,
    **keywords: Unpack[_Keywords],
) -> t.Lazy: ...
@overload
def transpose(
    x: t.NDArray[Any],
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: type[t.Scalar] | np.dtype[t.Scalar],
    **keywords: Unpack[_Keywords],
) -> t.NDArray[t.Scalar]: ...
@overload
def transpose(
    x: t.NDArray[Any],
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: t.DType,
    **keywords: Unpack[_Keywords],
) -> t.NDArray[Any]: ...
@overload
def transpose(
    x: t.Array[t.Result],
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: t.DTypeLike = None,
    **keywords: Unpack[_Keywords],
) -> t.Result: ...
@overload
def transpose(
    x: object,
    /,
    axes: t.Axes = None,
    *,
    out: object = None,
    dtype: t.DTypeLike = None,
    **keywords: Unpack[_Keywords],
) -> t.NDArray[Any]: ...
@door(
    *(Fixed(first_call), "x", "out", "stream", "alpha", "beta", "bias", "threads"),
    *(Fixed("transpose"), "axes", "copy", "conj", "dtype", "lengths", "order"),
)
def transpose(
    x: Any,
    /,
    axes: t.Axes = None,
    *,
    lengths: t.Lengths = None,
    order: t.Order = "C",
    out: Any = None,
    stream: t.Stream = None,
    copy: bool | None = True,
    alpha: t.Factor = 1,
    bias: t.Factor = 0,
    beta: t.Number = 0,
    conj: bool = False,
    dtype: t.DTypeLike = None,
    threads: t.Threads = None,
    memory: t.Memory = None,
    chunks: Any = None,
) -> Any:
    """Permute the axes of `x` into a contiguous array of the same library and device, or into `out`.

    `axes` is a sequence of integers, a pattern such as "NHWC->NCHW", or None to reverse. A pattern may split
    and merge axes as that of `rearrange` does, with `lengths` for its names. With `alpha`, `bias`, `beta`,
    `conj` or `dtype`, the same pass computes `out = (alpha * conj(x) + bias) transposed + beta * out`, where
    `alpha` and `bias` may vary along one axis of `x`. With `copy=None` or `False`, a permutation that moves
    no data gives a view. `memory` is for datasets, and `chunks` for Dask arrays.

    >>> import numpy as np
    >>> transpose(np.arange(6).reshape(2, 3))
    array([[0, 3],
           [1, 4],
           [2, 5]])
    >>> transpose(np.uint8([[0, 255]]), alpha=1 / 255, dtype="float32")
    array([[0.],
           [1.]], dtype=float32)
    """
    if memory is None and chunks is None:
        enter, first = entrance(x), first_call
    else:
        enter, first = past_the_memo, partial(first_call, memory=memory, chunks=chunks)
    return enter(
        first,
        x,
        out,
        stream,
        alpha,
        beta,
        bias,
        threads,
        "transpose",
        axes,
        copy,
        conj,
        dtype,
        lengths,
        order,
    )


@overload
def rearrange(x: t.Lazy | list[t.Lazy], pattern: str, /, **lengths: SupportsIndex) -> t.Lazy: ...
@overload
def rearrange(
    x: t.Array[t.Result] | Sequence[t.Array[t.Result]], pattern: str, /, **lengths: SupportsIndex
) -> t.Result: ...
@overload
def rearrange(x: object, pattern: str, /, **lengths: SupportsIndex) -> t.NDArray[Any]: ...
def rearrange(x: Any, pattern: str, /, **lengths: SupportsIndex) -> Any:
    """What `einops.rearrange` gives, as a fresh contiguous array. A list of arrays is stacked first.

    >>> import numpy as np
    >>> rearrange(np.arange(6), "(row column) -> column row", column=2)
    array([[0, 2, 4],
           [1, 3, 5]])
    """
    if type(x) is list or type(x) is tuple:
        x = stacked(x)
    return entrance(x)(first_call, x, None, None, 1, 0, 0, None, "rearrange", pattern, lengths)


@t.keeps_type
def transpose_grad(
    grad: Any, /, axes: t.Axes = None, *, out: Any = None, stream: t.Stream = None, threads: t.Threads = None
) -> Any:
    """The gradient of `transpose(x, axes)` with respect to `x`, given that of its result.

    >>> import numpy as np
    >>> transpose_grad(np.zeros((4, 2, 3)), (2, 0, 1)).shape
    (2, 3, 4)
    """
    return entrance(grad)(first_call, grad, out, stream, 1, 0, 0, threads, "transpose_grad", axes)


@t.keeps_type
def diagonal(
    x: Any,
    /,
    offset: SupportsIndex = 0,
    axis1: SupportsIndex = 0,
    axis2: SupportsIndex = 1,
    *,
    out: Any = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> Any:
    """A contiguous copy of what `numpy.diagonal` gives: the other axes, then the diagonal.

    >>> import numpy as np
    >>> diagonal(np.arange(9).reshape(3, 3), 1)
    array([1, 5])
    """
    return entrance(x)(first_call, x, out, stream, 1, 0, 0, threads, "diagonal", offset, axis1, axis2)


@t.keeps_type
def diagonal_grad(
    grad: Any,
    /,
    shape: t.Integers,
    offset: SupportsIndex = 0,
    axis1: SupportsIndex = 0,
    axis2: SupportsIndex = 1,
    *,
    out: Any = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> Any:
    """The gradient of `diagonal` for an input of this `shape`: zeros, with `grad` on that diagonal.

    >>> diagonal_grad([7, 8], (2, 3), 1)
    array([[0, 7, 0],
           [0, 0, 8]])
    """
    return entrance(grad)(
        first_call, grad, out, stream, 1, 0, 0, threads, "diagonal_grad", shape, offset, axis1, axis2
    )


@t.converts
def ascontiguousarray(
    x: Any, /, dtype: t.DTypeLike = None, *, stream: t.Stream = None, threads: t.Threads = None
) -> Any:
    """`x` itself if it is C-contiguous and has that `dtype`, and otherwise a copy that is and has.

    >>> import numpy as np
    >>> ascontiguousarray(np.zeros((2, 3)).T).strides
    (16, 8)
    """
    return entrance(x)(first_call, x, None, stream, 1, 0, 0, threads, "packed", dtype, "C")


@t.converts
def asfortranarray(
    x: Any, /, dtype: t.DTypeLike = None, *, stream: t.Stream = None, threads: t.Threads = None
) -> Any:
    """`x` itself if it is Fortran-contiguous and has that `dtype`, and otherwise a copy that is and has.

    >>> import numpy as np
    >>> asfortranarray(np.zeros((2, 3)), "float32").strides
    (4, 8)
    """
    return entrance(x)(first_call, x, None, stream, 1, 0, 0, threads, "packed", dtype, "F")
