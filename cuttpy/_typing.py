"""The types in the public signatures. No optional library is imported, so their arrays are protocols."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import (
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import numpy as np

_Result_co = TypeVar("_Result_co", covariant=True)
_Others = ParamSpec("_Others")


class Array(Protocol[_Result_co]):
    """`squeeze` gives what our operations give: the library's own type and dtype, with any shape. So a
    `Parameter` gives a `Tensor`."""

    def squeeze(self) -> _Result_co: ...


class _Lazy(Protocol):
    """Dask's methods have no annotations to tell that by."""

    @property
    def numblocks(self) -> Any: ...


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


class _PaddleDType(Protocol):
    @property
    def name(self) -> str: ...


class _LibraryStream(Protocol):
    def synchronize(self) -> object: ...


class _ProtocolStream(Protocol):
    @property
    def __cuda_stream__(self) -> Any: ...


Result = TypeVar("Result")
Lazy = TypeVar("Lazy", bound=_Lazy)
Out = TypeVar("Out", bound=_Shaped)
Scalar = TypeVar("Scalar", bound=np.generic)

NDArray: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Scalar]]
Integers: TypeAlias = Sequence[SupportsIndex] | SupportsIndex | _Shaped
Axes: TypeAlias = Integers | Sequence[SupportsIndex | str | EllipsisType] | None
Lengths: TypeAlias = Mapping[str, SupportsIndex] | None
Order: TypeAlias = Literal["C", "F"]
Bits: TypeAlias = Literal[4] | None
Number: TypeAlias = complex | np.number[Any] | np.bool
Factor: TypeAlias = (
    Number | _Shaped | Sequence[Number | Sequence[Number | Sequence[Number | Sequence[Number]]]]
)
DType: TypeAlias = str | type | np.dtype[Any] | _TorchDType | _PaddleDType
DTypeLike: TypeAlias = DType | None
Stream: TypeAlias = int | _LibraryStream | _ProtocolStream | None
Device: TypeAlias = object  # a name, a number, or the device object of a library
Threads: TypeAlias = SupportsIndex | None
Memory: TypeAlias = float | str | None


class KeepsType(Protocol[_Others]):
    @overload
    def __call__(self, x: Lazy, /, *args: _Others.args, **kwargs: _Others.kwargs) -> Lazy: ...
    @overload
    def __call__(self, x: Array[Result], /, *args: _Others.args, **kwargs: _Others.kwargs) -> Result: ...
    @overload
    def __call__(self, x: object, /, *args: _Others.args, **kwargs: _Others.kwargs) -> NDArray[Any]: ...


def keeps_type(function: Callable[Concatenate[Any, _Others], Any]) -> KeepsType[_Others]:
    """Tells type checkers that the result has the library and dtype of the first argument."""
    return function


class _Where(TypedDict, total=False):
    stream: Stream
    threads: Threads
    memory: Memory


class Converts(Protocol):
    @overload
    def __call__(
        self,
        x: object,
        /,
        dtype: DTypeLike = None,
        *,
        out: Out,
        device: Device = None,
        **where: Unpack[_Where],
    ) -> Out: ...
    @overload
    def __call__(
        self, x: object, /, dtype: DTypeLike = None, *, device: Device, **where: Unpack[_Where]
    ) -> Any: ...
    @overload
    def __call__(self, x: Lazy, /, dtype: DTypeLike = None, **where: Unpack[_Where]) -> Lazy: ...
    @overload
    def __call__(
        self, x: NDArray[Any], /, dtype: type[Scalar] | np.dtype[Scalar], **where: Unpack[_Where]
    ) -> NDArray[Scalar]: ...
    @overload
    def __call__(self, x: NDArray[Any], /, dtype: DType, **where: Unpack[_Where]) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: Array[Result], /, dtype: DTypeLike = None, **where: Unpack[_Where]) -> Result: ...
    @overload
    def __call__(self, x: object, /, dtype: DTypeLike = None, **where: Unpack[_Where]) -> NDArray[Any]: ...


def converts(function: Callable[..., Any]) -> Converts:
    """The same, unless the second argument is a dtype."""
    return function
