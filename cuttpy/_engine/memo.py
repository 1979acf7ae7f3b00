"""Put the memo in front of a function. native/binding/memo.cpp says how it works."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

from .._request.arrangement import Arrangement
from .._request.call import Call
from .._request.native import native
from .._request.operations import Operation
from .cache import memo

_Function = TypeVar("_Function", bound=Callable[..., Any])
_HAS_OTHER_KEYWORDS = 0x08  # inspect.CO_VARKEYWORDS


def memoize(
    describe: _Function,
    route: Callable[[Call, bool], Any],
    is_compiling: Callable[[], bool],
    trace: Callable[[Call], Any],
) -> _Function:
    """`describe` gives the Call that its arguments stand for, and `route` runs that or gives its Bound.

    The memo knows the parameters by name. The input is `x` or `grad`. It takes new values of `out`, `stream`,
    `alpha`, `beta` and `bias` in each call, and keys the call by all of the others. A function of `self`
    uses the memo in that object's `_memo`.
    """
    code = describe.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if "x" not in names and "grad" not in names:
        raise TypeError(f"a memoized function calls its input x or grad, and {describe.__name__} has neither")
    defaults = dict(zip(names[: code.co_argcount][::-1], (describe.__defaults__ or ())[::-1], strict=False))
    signature = native.Signature(
        names,
        defaults | (describe.__kwdefaults__ or {}),
        code.co_posonlyargcount,
        code.co_argcount,
        bool(code.co_flags & _HAS_OTHER_KEYWORDS),
    )
    arguments = signature, memo, describe, route, (Operation, Arrangement)
    cached = native.memoized(*arguments, None, {})

    def traceable(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return trace(describe(*arguments, **keywords))
        return cached(*arguments, **keywords)

    # A Python frame with a dozen keywords costs as much as NumPy's whole transpose of a kilobyte. So the
    # native function is called directly, wherever it can tell when a compiler needs to see that frame.
    methods = function_methods(describe, traceable)
    entry = native.memoized(*arguments, traceable, methods) if native.SEES_FRAME_HOOKS else traceable
    return cast(_Function, update_wrapper(entry, describe))


def function_methods(original: Callable[..., Any], traceable: Callable[..., Any]) -> dict[str, Any]:
    """Those of a native function that stands in for `original` (native/binding/function.h)."""

    def call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
        """torch.compile looks for this, and traces it."""
        return traceable(*arguments, **keywords)

    def by_name(self: object) -> str:
        return original.__qualname__

    return {"__call__": call, "__reduce__": by_name}
