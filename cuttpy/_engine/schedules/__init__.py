"""The operations that take several strided copies. Each has a module here, which is imported when it is first
needed, so that `import cuttpy` stays quick."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from ..._request.call import Call
from ..._request.operations.batch import Batch
from ..._request.operations.inplace import InPlace
from ..._request.operations.sums import Sum
from ..library import Library

# From a call on plain memory, the library of each input, that of `out`, and whether the memo could keep a
# Bound, to the result or such a Bound.
Schedule = Callable[[Call, list[Library], Library | None, bool], Any]

MODULES: dict[type, str] = {Sum: "sums", Batch: "batch", InPlace: "inplace"}


def schedule_for(kind: type) -> Schedule:
    return _load(MODULES[kind])


@cache
def _load(module: str) -> Schedule:
    run: Schedule = import_module(f".{module}", __name__).run
    return run
