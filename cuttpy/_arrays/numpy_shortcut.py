"""The short way for plain calls on plain NumPy arrays: one memo, the LRU and one native call. Whatever
the native call declines goes the long way, which words the error."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import _dtypes
from .._backends import Executable, is_empty
from .._backends.host import native
from .._cache import plan_cache
from .._overlap import span
from .._planner.key import Ints, PlanKey, c_strides
from .._request import MEMO_SIZE, Options, memo_axes, route_for
from .._spec import ArraySpec
from .numpy import adapter_for_ndarray

_look_up = plan_cache._get


def _layout(shape: Ints, strides: Ints, itemsize: int) -> Any:
    return native.Layout(shape, strides, *span(shape, strides, itemsize))


@lru_cache(MEMO_SIZE)
def _shortcut_for(
    shape: Ints, strides: Ints, dtype: np.dtype[Any], axes: Ints | str | None
) -> tuple[PlanKey, Any]:
    size = dtype.itemsize
    _, out_shape, key, _ = route_for(shape, strides, size, "cpu", axes, None)
    if dtype.hasobject or is_empty(key):
        return key, None
    layouts = _layout(shape, strides, size), _layout(out_shape, c_strides(out_shape, size), size)
    return key, native.Shortcut(*layouts, dtype).call


def shortcut_transpose(x: Any, axes: Any, out: Any) -> Any:
    key, call = _shortcut_for(x.shape, x.strides, x.dtype, memo_axes(axes))
    pinned = None
    if call is not None and (out is None or (type(out) is np.ndarray and out.flags.c_contiguous)):
        executable: Any = _look_up(key)
        if (result := call(executable.program, x, out)) is not None:
            return result
        pinned = key, executable
    return adapter_for_ndarray(x).transpose(x, axes, Options(out, pinned=pinned))


def bind_shortcut(
    x: ArraySpec, out: ArraySpec, key: PlanKey, executable: Executable
) -> Callable[[Any, Any], Any]:
    """A function of (x, out) that gives the result, or None if it declines."""
    if hasattr(executable, "program") and not key.epilogue and not _dtypes.holds_references(x.dtype):
        try:
            dtype = _dtypes.for_numpy(x.dtype)
        except (TypeError, AttributeError):
            pass  # then no NumPy array has this dtype
        else:
            layouts = [_layout(spec.shape, spec.strides, key.dsize) for spec in (x, out)]
            return partial(native.Shortcut(layouts[0], layouts[1], dtype).call, executable.program)
    return lambda x, out: None
