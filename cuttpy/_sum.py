"""The public sum of transposes."""

from collections.abc import Iterable
from typing import Any, SupportsComplex, SupportsFloat, TypeVar

from ._arrays.sums import add_terms

_Array = TypeVar("_Array")
_Number = SupportsComplex | SupportsFloat


def transpose_sum(
    terms: Iterable[tuple[_Number, _Array, Any]],
    /,
    *,
    out: Any = None,
    beta: _Number = 0,
    stream: Any = None,
    threads: int | None = None,
) -> _Array:
    """`beta * out`, plus `alpha * transpose(x, axes)` for each `(alpha, x, axes)` of `terms`.

    The bits are those of one `transpose` for each term, in order, with `beta=1` from the second on. But a
    large result is finished piece by piece in the cache, and goes to main memory once.

    >>> import numpy as np
    >>> t = np.array([[1.0, 2.0], [5.0, 3.0]])
    >>> transpose_sum([(1, t, "ij->ij"), (-1, t, "ji->ij")])
    array([[ 0., -3.],
           [ 3.,  0.]])
    """
    return add_terms(terms, out, beta, stream, threads)  # type: ignore[no-any-return]
