"""NumPy arrays. Native code reads and allocates them itself, through NumPy's C API."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._engine.library import FOREIGN, PLAIN, Library
from .._request import dtypes
from .._request.call import Call
from .._request.devices import HOST
from .._request.dtypes import DType
from .._request.keywords import refuse_stream
from .._request.layout import Ints, Layout
from .._request.namespace import Namespace
from .._request.native import native


class NumPy(Library):
    name, xp = "NumPy", Namespace(np)
    has_kernels, counterpart = True, ".cupy"

    def state(self, arrays: Sequence[Any], call: Call) -> int:
        """The bytes of objects and of StringDType are pointers, so only NumPy can copy them."""
        return FOREIGN if arrays[0].dtype.hasobject and not call.operation.in_place else PLAIN

    def describe(self, x: Any) -> tuple[int, Layout]:
        return native.address(x), Layout(x.shape, x.strides, dtypes.canonical(x.dtype), x.itemsize, HOST)

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Any:
        wanted = None if dtype is None else dtypes.for_numpy(dtype)

        def allocate_fortran(x: Any, stream: Any) -> tuple[Any, int]:
            array = np.ndarray(shape, x.dtype if wanted is None else wanted, None, 0, None, "F")
            return array, native.address(array)

        return allocate_fortran if fortran else wanted

    def is_writable(self, out: Any) -> bool:
        return bool(out.flags.writeable)

    def device(self, x: Any) -> str:
        return HOST

    def on_stream(self, x: Any, stream: Any, device: str | None = None) -> Any:
        raise refuse_stream(stream)


LIBRARY = NUMPY = NumPy()
