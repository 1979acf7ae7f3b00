"""Move a variable's values into a target, or look through them, within its limit on memory."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.datasets.masks import is_masked
from ..._engine import transfer
from ..._engine.stores import Region, Store, Wrapper
from ..._ops import transpose
from ..._request.memory import memory_text
from .description import Variable

# What Python takes of --memory: with NumPy alone, for the formats' libraries, and for xarray.
_INTERPRETER_BYTES, _LIBRARY_BYTES, _XARRAY_BYTES = 64 << 20, 48 << 20, 64 << 20


class _Encoder(Wrapper):
    """A target that stores the values in another form."""

    def __init__(self, inner: Store, variable: Variable) -> None:
        super().__init__(inner, _result_dtype(variable))
        self.shape, self.missing = variable.shape, variable.missing
        self.is_masked = is_masked(variable.source) and self.dtype.kind in "iu"
        self.chunks = inner.chunks and inner.chunks[: len(self.shape)]
        self.order = inner.order[: len(self.shape)]

    def read(self, region: Region, into: Any) -> None:
        raise NotImplementedError("the command never adds to a target")

    def write(self, region: Region, values: Any) -> None:
        if self.is_masked:
            values = values.filled(self.missing or 0)
        if len(self.inner.shape) > len(self.shape):  # netCDF spells a string as an axis of characters
            values, region = values[..., None].view("S1"), (*region, slice(0, values.itemsize))
        elif values.dtype.kind == "O" and self.inner.dtype.kind in "OT":
            values = values.copy()
            for index, item in np.ndenumerate(values):
                values[index] = item.decode() if isinstance(item, bytes) else item  # as h5py reads text
        self.inner.write(region, values.astype(self.inner.dtype, copy=False))


class _Viewer(Store):
    """A target that only shows its values to a function."""

    copies = 3

    def __init__(self, variable: Variable, look: Callable[[Any], object]) -> None:
        source = variable.source
        super().__init__(source.shape, _result_dtype(variable), source.order)
        self.look, self.chunks, self.is_masked = look, source.chunks, is_masked(source)

    def read(self, region: Region, into: Any) -> None:
        raise NotImplementedError("the command never adds to a target")

    def write(self, region: Region, values: Any) -> None:
        self.look(values)


def copy(variable: Variable, target: Store) -> None:
    dtype = _result_dtype(variable)
    has_gaps = is_masked(variable.source) and dtype.kind in "iu"
    changes_library = dtype.hasobject and type(variable.source) is not type(target)
    is_direct = (target.dtype, target.shape) == (dtype, variable.shape) and not (has_gaps or changes_library)
    _transpose(variable, target if is_direct else _Encoder(target, variable), variable.operation)
    target.release()


def scan(variable: Variable, look: Callable[[Any], object]) -> None:
    """Calls `look` on the converted values, piece by piece. They are masked arrays if some may be missing."""
    unmoved = {"axes": tuple(range(len(variable.source.shape))), "lengths": None}
    token = transfer.progress.set(None)
    try:
        _transpose(variable, _Viewer(variable, look), {**variable.operation, **unmoved})
    finally:
        transfer.progress.reset(token)


def holds(variable: Variable, test: Callable[[Any], Any]) -> bool:
    """Whether the test is true for any of the converted values."""
    found: set[bool] = set()
    scan(variable, lambda values: found.add(bool(np.any(test(values)))))
    return True in found


def _result_dtype(variable: Variable) -> np.dtype[Any]:
    dtype: np.dtype[Any] = variable.operation.get("dtype", variable.source.dtype)
    return dtype


def _transpose(variable: Variable, target: Store, operation: Any) -> None:
    is_plain = variable.place.format == "npy" and target.serial_group == "files"
    taken = _INTERPRETER_BYTES + (
        0 if is_plain else _LIBRARY_BYTES + _XARRAY_BYTES * ("xarray" in sys.modules)
    )
    keywords = {"axes": tuple(range(len(variable.source.shape))), **operation}
    try:
        transpose(
            variable.source, out=target, memory=max(variable.memory // 2, variable.memory - taken), **keywords
        )
    except transfer.TooLittleMemoryError as error:
        _, what, least = error.args
        enough = memory_text(min(2 * least, least + taken))
        raise ValueError(f"--memory is too little for {what}; the least that would do is {enough}") from None
    variable.source.release()
