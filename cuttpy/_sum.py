"""The public sum of transposes."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Iterable
from typing import Any, overload

from . import _typing as t
from ._arrays.sums import add_terms
from ._request.epilogue import NoSuchResultError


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
    try:
        return add_terms(terms, out, beta, stream, threads)
    except NoSuchResultError as error:
        cause = str(error).partition(";")[0].removesuffix(" with no dtype for the result")
        raise TypeError(
            f"{cause}; a sum has the dtype of its terms, so convert them to floats, or for a complex factor "
            "to complex numbers"
        ) from None
