"""The public operations that give one array. Most only describe their call, and `memoized` runs that."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

import sys
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypedDict, Unpack, overload

import numpy as np

from . import _typing as t
from ._arrays.dispatch import apply, memoized, route
from ._arrays.registry import is_compiling
from ._arrays.torch_import import define_operators_with_torch
from ._request.call import Call
from ._request.factors import make_scaling, number
from ._request.keywords import check_copy, check_flag, check_threads
from ._request.native import native
from ._request.operations.diagonal import Diagonal, DiagonalGrad
from ._request.operations.inplace import InPlace
from ._request.operations.repack import repack
from ._request.operations.sums import read_terms
from ._request.operations.transfer import on_device
from ._request.operations.transpose import Contiguous, Rearrange, Transpose, TransposeGrad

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
    bits: t.Bits
    threads: t.Threads
    memory: t.Memory
    chunks: Any


@overload
def transpose(
    x: object,
    /,
    axes: t.Axes = None,
    *,
    out: t.Out,
    dtype: t.DTypeLike = None,
    device: t.Device = None,
    **keywords: Unpack[_Keywords],
) -> t.Out: ...
@overload
def transpose(
    x: np.ndarray[Any, Any],
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: t.DTypeLike = None,
    device: object,
    **keywords: Unpack[_Keywords],
) -> Any: ...
@overload
def transpose(
    x: t.Lazy,
    /,
    axes: t.Axes = None,
    *,
    out: None = None,
    dtype: t.DTypeLike = None,
    device: t.Device = None,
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
    device: t.Device = None,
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
    device: t.Device = None,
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
    device: t.Device = None,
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
    device: t.Device = None,
    **keywords: Unpack[_Keywords],
) -> t.NDArray[Any]: ...
@memoized
def transpose(
    x: Any,
    /,
    axes: t.Axes = None,
    *,
    lengths: t.Lengths = None,
    order: t.Order = "C",
    out: Any = None,
    device: t.Device = None,
    stream: t.Stream = None,
    copy: bool | None = True,
    alpha: t.Factor = 1,
    bias: t.Factor = 0,
    beta: t.Number = 0,
    conj: bool = False,
    dtype: t.DTypeLike = None,
    bits: t.Bits = None,
    threads: t.Threads = None,
    memory: t.Memory = None,
    chunks: Any = None,
) -> Any:
    """Permute the axes of `x` into a contiguous array of the same library and device, or into `out`.

    `axes` is a sequence of integers, a pattern such as "NHWC->NCHW", or None to reverse. A pattern may split
    and merge axes as that of `rearrange` does, with `lengths` for its names. With `alpha`, `bias`, `beta`,
    `conj` or `dtype`, the same pass computes `out = (alpha * conj(x) + bias) transposed + beta * out`, where
    `alpha` and `bias` broadcast against `x`. With `copy=None` or `False`, a permutation that moves
    no data gives a view. With `bits=4`, each item holds 4-bit values along the last axis, and `axes` moves
    those. `chunks` is for Dask arrays.

    `device`, or an `out` on another device, sends the result between the host and a GPU, or between two GPUs.
    `memory` caps the buffers of such a transfer, and those of a dataset.

    >>> import numpy as np
    >>> transpose(np.arange(6).reshape(2, 3))
    array([[0, 3],
           [1, 4],
           [2, 5]])
    >>> transpose(np.uint8([[0, 255]]), alpha=1 / 255, dtype="float32")
    array([[0.],
           [1.]], dtype=float32)
    """
    operation = Transpose(axes, check_flag(conj, "conj"), dtype, check_copy(copy, out), lengths, order)
    scaling = make_scaling(alpha, beta, out is not None, bias)
    chosen = operation if bits is None else repack(bits, operation)
    return Call(on_device(chosen, device), x, out, stream, check_threads(threads), scaling, memory, chunks)


@overload
def rearrange(x: t.Lazy | list[t.Lazy], pattern: str, /, **lengths: SupportsIndex) -> t.Lazy: ...
@overload
def rearrange(
    x: t.Array[t.Result] | Sequence[t.Array[t.Result]], pattern: str, /, **lengths: SupportsIndex
) -> t.Result: ...
@overload
def rearrange(x: object, pattern: str, /, **lengths: SupportsIndex) -> t.NDArray[Any]: ...
@memoized
def rearrange(x: Any, pattern: str, /, **lengths: SupportsIndex) -> Any:
    """What `einops.rearrange` gives, as a fresh contiguous array. A list of arrays is stacked first.

    >>> import numpy as np
    >>> rearrange(np.arange(6), "(row column) -> column row", column=2)
    array([[0, 2, 4],
           [1, 3, 5]])
    """
    if isinstance(x, (list, tuple)) and not x:
        raise ValueError("x is an empty list, which has no axes to rearrange")
    return Call(Rearrange(pattern, lengths=lengths), x)


@t.keeps_type
@memoized
def transpose_grad(
    grad: Any, /, axes: t.Axes = None, *, out: Any = None, stream: t.Stream = None, threads: t.Threads = None
) -> Any:
    """The gradient of `transpose(x, axes)` with respect to `x`, given that of its result.

    >>> import numpy as np
    >>> transpose_grad(np.zeros((4, 2, 3)), (2, 0, 1)).shape
    (2, 3, 4)
    """
    return Call(TransposeGrad(axes), grad, out, stream, check_threads(threads))


@t.keeps_type
@memoized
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
    return Call(Diagonal(offset, axis1, axis2), x, out, stream, check_threads(threads))


@t.keeps_type
@memoized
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
    return Call(
        DiagonalGrad(shape, Diagonal(offset, axis1, axis2)), grad, out, stream, check_threads(threads)
    )


@t.converts
@memoized
def ascontiguousarray(
    x: Any,
    /,
    dtype: t.DTypeLike = None,
    *,
    out: Any = None,
    device: t.Device = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
    memory: t.Memory = None,
) -> Any:
    """`x` itself if it is C-contiguous and has that `dtype`, and otherwise a copy that is and has.

    `out`, `device` and `memory` are as in `transpose`.

    >>> import numpy as np
    >>> ascontiguousarray(np.zeros((2, 3)).T).strides
    (16, 8)
    """
    return Call(
        on_device(Contiguous(dtype=dtype), device), x, out, stream, check_threads(threads), None, memory
    )


@t.converts
@memoized
def asfortranarray(
    x: Any,
    /,
    dtype: t.DTypeLike = None,
    *,
    out: Any = None,
    device: t.Device = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
    memory: t.Memory = None,
) -> Any:
    """`x` itself if it is Fortran-contiguous and has that `dtype`, and otherwise a copy that is and has.

    `out`, `device` and `memory` are as in `transpose`.

    >>> import numpy as np
    >>> asfortranarray(np.zeros((2, 3)), "float32").strides
    (4, 8)
    """
    operation = on_device(Contiguous(dtype=dtype, order="F"), device)
    return Call(operation, x, out, stream, check_threads(threads), None, memory)


@overload
def transpose_sum(
    terms: Iterable[tuple[t.Number, object, t.Axes]],
    /,
    *,
    out: t.Out,
    beta: t.Number = 0,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> t.Out: ...
@overload
def transpose_sum(
    terms: Iterable[tuple[t.Number, t.Lazy, t.Axes]],
    /,
    *,
    out: None = None,
    beta: t.Number = 0,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> t.Lazy: ...
@overload
def transpose_sum(
    terms: Iterable[tuple[t.Number, t.Array[t.Result], t.Axes]],
    /,
    *,
    out: None = None,
    beta: t.Number = 0,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> t.Result: ...
@overload
def transpose_sum(
    terms: Iterable[tuple[t.Number, object, t.Axes]],
    /,
    *,
    out: Any = None,
    beta: t.Number = 0,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> t.NDArray[Any]: ...
def transpose_sum(
    terms: Iterable[tuple[t.Number, Any, Any]],
    /,
    *,
    out: Any = None,
    beta: t.Number = 0,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> Any:
    """`beta * out`, plus `alpha * transpose(x, axes)` for each `(alpha, x, axes)` of `terms`.

    The bits are those of one `transpose` for each term, in order, with `beta=1` from the second on. But a
    large result is finished piece by piece in the cache, and goes to main memory once.

    >>> import numpy as np
    >>> t = np.array([[1.0, 2.0], [5.0, 3.0]])
    >>> transpose_sum([(1, t, "ij->ij"), (-1, t, "ji->ij")])
    array([[ 0., -3.],
           [ 3.,  0.]])
    """

    def read() -> tuple[Any, Any, bool]:
        operation, inputs = read_terms(terms)
        return operation, inputs, len(inputs) == 1 and operation.weights == (1,) and number(beta, "beta") == 0

    # Even reading or comparing a float depends on the thread's floating-point mode.
    operation, inputs, is_transpose = read() if is_compiling() else native.in_default_float_mode(read)
    if is_transpose:
        return apply(Transpose(operation.axes[0]), inputs[0], out, stream, threads)
    return apply(operation, inputs, out, stream, threads, 1, beta)


@t.keeps_type
def transpose_inplace(
    x: Any,
    /,
    axes: t.Axes = None,
    *,
    memory: t.Memory = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> Any:
    """Permute the axes of `x` in its own memory, and give a C-contiguous view of it with the new shape.

    `x` must be writable and dense, with its axes in any order. It keeps its old shape, so use only the result
    from here on. `memory` caps the scratch, in bytes or as text such as "256MiB". By default that is 2% of
    the array plus 16 MiB at most.

    >>> import numpy as np
    >>> x = np.arange(6).reshape(2, 3)
    >>> y = transpose_inplace(x)
    >>> y
    array([[0, 3],
           [1, 4],
           [2, 5]])
    >>> np.shares_memory(x, y)
    True
    """
    call = Call(InPlace(axes), x, None, stream, check_threads(threads), None, memory)
    if is_compiling():
        return sys.modules["torch"].compiler.disable(_transpose_inplace)(call)
    return _transpose_inplace(call)


def _transpose_inplace(call: Call) -> Any:
    # Most programs never need its planner, and `import cuttpy` stays quick.
    from ._engine.schedules.inplace import with_completion_note

    return with_completion_note(route, call)
