"""A sum from a library's own `+`, for arrays whose memory our kernels cannot reach."""

from typing import Any

from .._request.terms import Term
from .operations import Call


def add_by_operators(terms: list[Term], dtype: Any, arithmetic: Any, call: Call) -> Any:
    """The total is rounded to `dtype` after each term, as it is when it is kept in the result."""
    threads, identity = call.threads or None, tuple(range(len(terms[0].axes)))

    def converted(x: Any, wanted: Any) -> Any:
        return call.perform("transpose", x, identity, None, False, wanted, threads=threads)

    total = None
    for alpha, x, axes in terms:
        part = call.perform("transpose", x, axes, True, False, arithmetic, alpha=alpha, threads=threads)
        total = converted(part if total is None else part + converted(total, arithmetic), dtype)
    return total
