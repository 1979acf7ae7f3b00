"""NumPy arrays: plain ones, those that hold references, and masked ones."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtypes
from .._backends.host import native
from .._dtypes import DType
from .._planner.axes import find_diagonal, find_diagonal_for_grad, permutation
from .._planner.key import Ints
from .._request import Options, find_epilogue
from .adapter import Adapter, Where
from .addressed import Addressed, View


class NumpyAdapter(Addressed):
    name = "NumPy"

    def view(self, x: Any) -> View:
        dtype = _dtypes.canonical(x.dtype)
        return View(native.address(x), x.shape, x.strides, x.itemsize, dtype, "cpu", x.flags.writeable)

    def allocate(self, like: Any, shape: Ints, dtype: DType | None, zeros: bool = False) -> tuple[Any, int]:
        dtype = like.dtype if dtype is None else _dtypes.for_numpy(dtype)
        # np.empty and np.zeros would turn strings of length 0 into strings of length 1.
        array = np.zeros(shape, dtype) if zeros and dtype.itemsize else np.ndarray(shape, dtype)
        return array, native.address(array)

    def permuted_view(self, x: Any, axes: Ints) -> Any:
        return np.asarray(x).transpose(axes)


class ReferenceAdapter(NumpyAdapter):
    """Objects and StringDType. Their bytes are pointers, so NumPy copies them."""

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        find_epilogue(x.dtype, options)
        order = permutation(axes, x.ndim)
        moved = self.permuted_view(x, order)
        if options.out is None and (
            options.copy is False or (options.copy is None and moved.flags.c_contiguous)
        ):
            return super().transpose(x, order, options)
        return self._assign(moved, moved.shape, np.asarray, options)

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        found = find_diagonal(x.shape, *where)
        part = np.asarray(x).diagonal(found.offset, found.axis1, found.axis2)
        return self._assign(part, part.shape, np.asarray, options)

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        shape, found = find_diagonal_for_grad(grad.shape, shape, where)

        def zeroed_diagonal(result: Any) -> Any:
            np.copyto(result, np.zeros((), grad.dtype))
            part = np.asarray(result).diagonal(found.offset, found.axis1, found.axis2)
            part.flags.writeable = True
            return part

        return self._assign(grad, shape, zeroed_diagonal, options)

    def _assign(self, values: Any, shape: Ints, part_of: Callable[[Any], Any], options: Options) -> Any:
        src = self.view(values)
        with self.scope((src,), options.stream):
            if options.out is None:
                result = array = np.empty(shape, values.dtype)
            else:
                result, array = options.out, self.check_out(options.out, src, shape, src.dtype).array
            np.copyto(part_of(array), values)
        return result


class MaskedAdapter(Adapter):
    """The mask goes through the same operation as the data."""

    name = "masked"

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        return self._both(x, options, lambda adapter, part, options: adapter.transpose(part, axes, options))

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        return self._both(x, options, lambda adapter, part, options: adapter.diagonal(part, where, options))

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        return self._both(
            grad, options, lambda adapter, part, options: adapter.diagonal_grad(part, shape, where, options)
        )

    def contiguous(self, x: Any, options: Options) -> Any:
        data = np.asarray(x)
        return (
            x
            if adapter_for_ndarray(data).contiguous(data, options) is data
            else self.transpose(x, range(x.ndim), options)
        )

    def view(self, x: Any) -> View:
        return ADAPTER.view(x)

    def _both(self, x: Any, options: Options, operation: Callable[[Adapter, Any, Options], Any]) -> Any:
        if options.out is not None:
            raise TypeError("out= would lose the mask of a masked array; leave it out, or pass x.filled()")
        data, mask = np.asarray(x), np.ma.getmask(x)
        result = operation(adapter_for_ndarray(data), data, options)
        if mask is not np.ma.nomask:
            # The mask is a view only where the data is.
            copy = None if np.may_share_memory(result, data) else True
            mask = operation(ADAPTER, mask, Options(threads=options.threads, copy=copy))
        fill_value = x.fill_value if result.dtype == x.dtype and x is not np.ma.masked else None
        return np.ma.MaskedArray(result, mask, fill_value=fill_value, hard_mask=x.hardmask)


ADAPTER, _REFERENCES, _MASKED = NumpyAdapter(), ReferenceAdapter(), MaskedAdapter()


def adapter_for_ndarray(x: Any) -> Adapter:
    if type(x) is not np.ndarray and "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
        return _MASKED
    return _REFERENCES if x.dtype.hasobject else ADAPTER
