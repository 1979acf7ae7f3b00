"""An operation together with its arrays and keywords."""

from typing import Any, NamedTuple

from .factors import Scaling
from .operations import Operation


class Call(NamedTuple):
    operation: Operation
    x: Any  # an array, or a list of them for an operation that takes one
    out: Any = None  # a list, for a separable operation
    stream: Any = None
    threads: int = 0  # 0 for the default
    scaling: Scaling | None = None
    memory: Any = None
    chunks: Any = None
    held: Any = None  # what the plan that is being executed has prepared
    plain: bool = False  # the arrays count as plain memory, whatever is recording or tracing around them
