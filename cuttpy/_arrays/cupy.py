"""CuPy arrays."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from .. import _dtypes
from .._backends import cuda
from .._backends.nvrtc import import_cupy
from .._dtypes import DType
from .._planner.key import Ints
from .addressed import NO_SCOPE, Addressed, View
from .streams import on_stream

cupy = import_cupy()


class CupyAdapter(Addressed):
    name = "CuPy"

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
        if ordered and views[0].device == f"cuda:{cupy.cuda.runtime.getDevice()}":
            return NO_SCOPE
        return on_stream(views, stream)


ADAPTER = CupyAdapter()
