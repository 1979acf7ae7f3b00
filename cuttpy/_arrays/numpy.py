"""NumPy arrays: plain ones, those that hold references, and masked ones."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._engine.adapter import Adapter, Allocator
from .._engine.binding import open_target
from .._request import dtypes
from .._request.arrangement import Arrangement
from .._request.devices import HOST
from .._request.dtypes import DType
from .._request.keywords import refuse_stream
from .._request.layout import Ints, Layout
from .._request.native import native
from .._request.requests import Request
from .direct import Direct
from .operations import Call, Operations


class NumpyAdapter(Adapter):
    """Native code reads and allocates NumPy's arrays itself."""

    def __init__(self) -> None:
        self.library = native.NUMPY

    def describe(self, x: Any) -> tuple[int, Layout]:
        return native.address(x), Layout(x.shape, x.strides, dtypes.canonical(x.dtype), x.itemsize, HOST)

    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Any:
        return None if dtype is None else dtypes.for_numpy(dtype)

    def fortran_allocator(self, shape: Ints, dtype: DType | None, device: str) -> Allocator:
        wanted = self.allocator(shape, dtype, device)

        def allocate(x: Any, stream: Any) -> tuple[Any, int]:
            array = np.ndarray(shape, x.dtype if wanted is None else wanted, None, 0, None, "F")
            return array, native.address(array)

        return allocate

    def view(self, x: Any, axes: Ints | None) -> Any:
        return x if axes is None else np.asarray(x).transpose(axes)

    def is_writable(self, out: Any) -> bool:
        return bool(out.flags.writeable)


class References(Direct):
    """Objects and StringDType. Their bytes are pointers, so NumPy copies them."""

    def copy(self, x: Any, address: int, call: Call, request: Request) -> Any:
        if call.stream is not None:
            raise refuse_stream(call.stream)
        if call.writer:
            open_target(call.writer.for_writing(call.out), call.out, request, address)
        result = (
            np.empty(request.shape, x.dtype, "F" if request.fortran else "C")
            if call.out is None
            else call.out
        )
        values, part = np.asarray(x), np.asarray(result)
        if arranged := request.arranged:
            values, part = values.reshape(arranged.parts), part.reshape(arranged.moved)
        if taken := request.taken:
            values = values.diagonal(taken.offset, taken.axis1, taken.axis2)
        if onto := request.onto:
            np.copyto(part, np.zeros((), x.dtype))
            part = part.diagonal(onto.offset, onto.axis1, onto.axis2)
            part.flags.writeable = True
        np.copyto(part, values.transpose(request.axes))
        return result


class Masked(Operations):
    """The mask goes through the same operation as the data."""

    name = "masked"

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        return self._moved(x, call, "transpose", axes, copy, conj, dtype)

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        return self._moved(x, call, "arrange", arrangement, copy, conj, dtype)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        return self._both(x, call, "diagonal", *where)

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        return self._both(grad, call, "diagonal_grad", shape, *where)

    def contiguous(self, x: Any, call: Call) -> Any:
        data = self._data(x, call, "contiguous")
        return x if x.flags.c_contiguous else _with_mask(x, data, lambda mask: mask.copy())

    def packed(self, x: Any, call: Call, dtype: Any, order: str) -> Any:
        result = super().packed(x, call, dtype, order)
        return x if np.may_share_memory(result, x) else result

    def stack(self, arrays: list[Any]) -> Any:
        return np.ma.stack(arrays)

    def layout(self, x: Any) -> Layout:
        return PLAIN.layout(x)

    def _moved(
        self, x: Any, call: Call, name: str, how: Any, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        data = self._data(x, call, name, how, copy, conj, dtype)
        # The mask is a view only where the data is.
        copy = None if np.may_share_memory(data, x) else True
        return _with_mask(x, data, lambda mask: self._mask(mask, call, name, how, copy, False, None))

    def _both(self, x: Any, call: Call, *operation: Any) -> Any:
        return _with_mask(x, self._data(x, call, *operation), lambda mask: self._mask(mask, call, *operation))

    def _data(self, x: Any, call: Call, name: str, *arguments: Any) -> Any:
        if call.out is not None:
            raise TypeError("out= would lose the mask of a masked array; leave it out, or pass x.filled()")
        return call.again(name, np.asarray(x), *arguments)

    def _mask(self, mask: Any, call: Call, name: str, *arguments: Any) -> Any:
        return call.perform(name, mask, *arguments, threads=call.threads or None)


def _with_mask(x: Any, data: Any, move: Callable[[Any], Any]) -> Any:
    mask = np.ma.getmask(x)
    fill_value = x.fill_value if data.dtype == x.dtype and x is not np.ma.masked else None
    return np.ma.MaskedArray(
        data, mask if mask is np.ma.nomask else move(mask), fill_value=fill_value, hard_mask=x.hardmask
    )


_ADAPTER = NumpyAdapter()
PLAIN, _REFERENCES, _MASKED = Direct("NumPy", _ADAPTER), References("NumPy", _ADAPTER), Masked()


def operations_for_ndarray(x: Any) -> Operations:
    if type(x) is not np.ndarray and "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
        return _MASKED
    return _REFERENCES if x.dtype.hasobject else PLAIN
