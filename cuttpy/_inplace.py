"""The transpose of an array in its own memory."""

import sys
from typing import Any

from . import _typing as t
from ._request.keywords import check_threads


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
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_transpose_inplace)(x, axes, memory, stream, threads)
    return _transpose_inplace(x, axes, memory, stream, threads)


def _transpose_inplace(x: Any, axes: Any, memory: Any, stream: Any, threads: Any) -> Any:
    # Most programs never need its planner, and `import cuttpy` stays quick.
    from ._arrays.inplace import open_for_inplace
    from ._engine import inplace

    return inplace.transpose(*open_for_inplace(x), axes, memory, stream, check_threads(threads))
