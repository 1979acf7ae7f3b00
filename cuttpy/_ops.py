"""The public operations. Each hands its arguments to the memo as they are."""

from functools import partial
from typing import Any

from ._arrays.dispatch import entrance, first_call, past_the_memo, stacked


def transpose(
    x: Any,
    /,
    axes: Any = None,
    *,
    lengths: Any = None,
    order: str = "C",
    out: Any = None,
    stream: Any = None,
    copy: bool | None = True,
    alpha: complex = 1,
    beta: complex = 0,
    conj: bool = False,
    dtype: Any = None,
    threads: int | None = None,
    memory: Any = None,
    chunks: Any = None,
) -> Any:
    """Permute the axes of `x` into a contiguous array of the same library and device, or into `out`.

    `axes` is a sequence of integers, a pattern such as "NHWC->NCHW", or None to reverse. A pattern may split
    and merge axes as that of `rearrange` does, with `lengths` for its names. With `alpha`,
    `beta`, `conj` or `dtype`, the same pass computes `out = alpha * conj(x transposed) + beta * out`. With
    `copy=None` or `False`, a permutation that moves no data gives a view.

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
        first, x, out, stream, alpha, beta, 0, threads, "transpose", axes, copy, conj, dtype, lengths, order
    )


def rearrange(x: Any, pattern: str, /, **lengths: Any) -> Any:
    """What `einops.rearrange` gives, as a fresh contiguous array. A list of arrays is stacked first.

    >>> import numpy as np
    >>> rearrange(np.arange(6), "(row column) -> column row", column=2)
    array([[0, 2, 4],
           [1, 3, 5]])
    """
    if type(x) is list:
        x = stacked(x)
    return entrance(x)(first_call, x, None, None, 1, 0, 0, None, "rearrange", pattern, lengths)


def transpose_grad(
    grad: Any, /, axes: Any = None, *, out: Any = None, stream: Any = None, threads: int | None = None
) -> Any:
    """The gradient of `transpose(x, axes)` with respect to `x`, given that of its result.

    >>> import numpy as np
    >>> transpose_grad(np.zeros((4, 2, 3)), (2, 0, 1)).shape
    (2, 3, 4)
    """
    return entrance(grad)(first_call, grad, out, stream, 1, 0, 0, threads, "transpose_grad", axes)


def diagonal(
    x: Any,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    out: Any = None,
    stream: Any = None,
    threads: int | None = None,
) -> Any:
    """A contiguous copy of what `numpy.diagonal` gives: the other axes, then the diagonal.

    >>> import numpy as np
    >>> diagonal(np.arange(9).reshape(3, 3), 1)
    array([1, 5])
    """
    return entrance(x)(first_call, x, out, stream, 1, 0, 0, threads, "diagonal", offset, axis1, axis2)


def diagonal_grad(
    grad: Any,
    /,
    shape: Any,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    out: Any = None,
    stream: Any = None,
    threads: int | None = None,
) -> Any:
    """The gradient of `diagonal` for an input of this `shape`: zeros, with `grad` on that diagonal.

    >>> diagonal_grad([7, 8], (2, 3), 1)
    array([[0, 7, 0],
           [0, 0, 8]])
    """
    return entrance(grad)(
        first_call, grad, out, stream, 1, 0, 0, threads, "diagonal_grad", shape, offset, axis1, axis2
    )


def ascontiguousarray(x: Any, /, dtype: Any = None, *, stream: Any = None, threads: int | None = None) -> Any:
    """`x` itself if it is C-contiguous and has that `dtype`, and otherwise a copy that is and has.

    >>> import numpy as np
    >>> ascontiguousarray(np.zeros((2, 3)).T).strides
    (16, 8)
    """
    return entrance(x)(first_call, x, None, stream, 1, 0, 0, threads, "packed", dtype, "C")


def asfortranarray(x: Any, /, dtype: Any = None, *, stream: Any = None, threads: int | None = None) -> Any:
    """`x` itself if it is Fortran-contiguous and has that `dtype`, and otherwise a copy that is and has.

    >>> import numpy as np
    >>> asfortranarray(np.zeros((2, 3)), "float32").strides
    (4, 8)
    """
    return entrance(x)(first_call, x, None, stream, 1, 0, 0, threads, "packed", dtype, "F")
