"""The public operations. Each checks its keywords and hands over to the adapter for its array."""

from typing import Any

from numpy import ndarray

from ._arrays import adapter_for
from ._arrays.numpy_shortcut import shortcut_transpose
from ._request import Options, check_flag, check_threads
from ._scaling import make_scaling


def transpose(
    x: Any,
    /,
    axes: Any = None,
    *,
    out: Any = None,
    stream: Any = None,
    copy: bool | None = True,
    alpha: complex = 1,
    beta: complex = 0,
    conj: bool = False,
    dtype: Any = None,
    threads: int | None = None,
) -> Any:
    """Permute the axes of `x` into a C-contiguous array of the same library and device, or into `out`.

    `axes` is a sequence of integers, a pattern such as "NHWC->NCHW", or None to reverse. With `alpha`,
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
    plain = type(alpha) is type(beta) is int and alpha == 1 and beta == 0 and conj is False and dtype is None
    if plain and stream is None and threads is None and copy is True:
        if type(x) is ndarray:
            return shortcut_transpose(x, axes, out)
        if out is None:
            adapter, x = adapter_for(x)
            return adapter.plain_transpose(x, axes)
        options = Options(out)
    else:
        copy = None if copy is None else check_flag(copy, "copy")
        scaling = make_scaling(alpha, beta, out is not None)
        options = Options(out, stream, check_threads(threads), copy, scaling, check_flag(conj, "conj"), dtype)
        if copy is False and out is not None:
            raise ValueError("copy=False asks for a view, which cannot be written to out; drop one of them")
    adapter, x = adapter_for(x)
    return adapter.transpose(x, axes, options)


def transpose_grad(
    grad: Any, /, axes: Any = None, *, out: Any = None, stream: Any = None, threads: int | None = None
) -> Any:
    """The gradient of `transpose(x, axes)` with respect to `x`, given that of its result.

    >>> import numpy as np
    >>> transpose_grad(np.zeros((4, 2, 3)), (2, 0, 1)).shape
    (2, 3, 4)
    """
    adapter, grad = adapter_for(grad)
    axes = adapter.inverse_axes(axes, len(grad.shape))
    return adapter.transpose(grad, axes, Options(out, stream, check_threads(threads)))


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
    adapter, x = adapter_for(x)
    return adapter.diagonal(x, (offset, axis1, axis2), Options(out, stream, check_threads(threads)))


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
    adapter, grad = adapter_for(grad)
    options = Options(out, stream, check_threads(threads))
    return adapter.diagonal_grad(grad, shape, (offset, axis1, axis2), options)


def ascontiguousarray(x: Any, /, *, stream: Any = None, threads: int | None = None) -> Any:
    """`x` itself if it is C-contiguous, and otherwise a copy that is.

    >>> import numpy as np
    >>> ascontiguousarray(np.zeros((2, 3)).T).strides
    (16, 8)
    """
    adapter, x = adapter_for(x)
    return adapter.contiguous(x, Options(None, stream, check_threads(threads)))
