"""Spare a public function its Python frame. native/binding/door.cpp says why."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, NamedTuple, TypeVar, cast

from .._request.native import native
from .cache import memo

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Fixed(NamedTuple):
    value: object


def door(*slots: str | Fixed) -> Callable[[_Function], _Function]:
    """For a function that only calls the memo. `slots` are what it passes: the names of its parameters, and
    fixed values. A call with any other keyword still runs the function."""

    def decorate(function: _Function) -> _Function:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        positional = zip(names[1 : code.co_argcount], function.__defaults__ or (), strict=True)
        defaults = dict(positional) | (function.__kwdefaults__ or {})
        values = [slot.value if isinstance(slot, Fixed) else defaults.get(slot) for slot in slots]
        parameters = {name: slots.index(name) for name in names if name in slots}

        # torch.compile traces this.
        def call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        def by_name(self: object) -> str:
            return function.__name__

        methods = {"__call__": call, "__reduce__": by_name}
        made = native.make_door(function, memo.call, values, parameters, code.co_argcount, methods)
        return cast(_Function, update_wrapper(made, function))

    return decorate
