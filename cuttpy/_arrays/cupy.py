"""CuPy arrays."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from .. import _dtypes
from .._backends import cuda
from .._backends.nvrtc import import_cupy
from .._cache import plan_cache
from .._dtypes import DType
from .._planner.key import Ints
from .._request import memo_axes, route_for
from .._scaling import UNSCALED
from .addressed import NO_SCOPE, Addressed, View
from .streams import on_stream

cupy = import_cupy()
_current_device = cupy.cuda.runtime.getDevice


class CupyAdapter(Addressed):
    name = "CuPy"

    def plain_transpose(self, x: Any, axes: Any) -> Any:
        if type(x) is not cupy.ndarray or (data := x.data).device_id != _current_device():
            return super().plain_transpose(x, axes)
        dtype = x.dtype
        route = route_for(x.shape, x.strides, dtype.itemsize, f"cuda:{data.device_id}", memo_axes(axes), None)
        result = cupy.ndarray(route.out_shape, dtype)
        plan_cache._get(route.key).run(data.ptr, result.data.ptr, UNSCALED, 0)
        return result

    def view(self, x: Any) -> View:
        data, dtype = x.data, x.dtype
        return View(
            data.ptr, x.shape, x.strides, dtype.itemsize, _dtypes.canonical(dtype), f"cuda:{data.device_id}"
        )

    def allocate(self, like: Any, shape: Ints, dtype: DType | None, zeros: bool = False) -> tuple[Any, int]:
        array = cupy.ndarray(shape, like.dtype if dtype is None else _dtypes.for_numpy(dtype))
        if zeros and array.nbytes:
            cuda.zero(array.data.ptr, array.nbytes)
        return array, array.data.ptr

    def permuted_view(self, x: Any, axes: Ints) -> Any:
        return x.transpose(axes)

    def scope(self, views: Sequence[View], stream: Any) -> AbstractContextManager[Any]:
        ordered = stream is None and views[0].stream is None and views[-1].stream is None
        if ordered and views[0].device == f"cuda:{_current_device()}":
            return NO_SCOPE
        return on_stream(views, stream)


ADAPTER = CupyAdapter()
