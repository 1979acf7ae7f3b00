"""What the engine needs of an array library. An adapter knows no operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .._request.dtypes import DType
from .._request.layout import Ints, Layout
from .._request.native import native

# An array's address, its GPU's number or -1, a mode, its dtype, its shape and its strides, each as its
# library has it. Two arrays of one type that agree on all but the address must pass the same checks.
# An adapter with an `exchange_api` leaves the device, shape and strides to that.
Glance = tuple[int, int, int, Any, Ints, Ints] | tuple[int, int, Any]
# From the input and the `stream` keyword to the result and its address.
Allocator = Callable[[Any, Any], tuple[Any, int]]


class Adapter(ABC):
    # Native code calls these hooks on every warm call, so they do as little as they can.
    types: tuple[type, ...]  # whose instances `glance` takes; no subclass is assumed
    glance: Callable[[Any], Glance | None]  # None sends the call to Python
    glance_out: Callable[[Any], Glance | None]
    stream: Callable[[Any, int], int]  # from the `stream` keyword and a GPU's number to a handle
    written: Callable[[Any], object] | None = None  # tells the library that `out` has changed
    threads: Callable[[], int] | None = None  # the library's own limit
    exchange_api: object = None  # the types' __dlpack_c_exchange_api__

    # From an array to the stream on which its producer may still be working, where that is not a current one.
    producer: Callable[[Any], int | None] | None = None

    def __init__(self) -> None:
        self.library = native.claim(self)

    @abstractmethod
    def describe(self, x: Any) -> tuple[int, Layout]:
        """The address of its first item, and its layout."""

    @abstractmethod
    def allocator(self, shape: Ints, dtype: DType | None, device: str) -> Any:
        """An Allocator of C-contiguous arrays. With no `dtype`, they have the input's."""

    def fortran_allocator(self, shape: Ints, dtype: DType | None, device: str) -> Any:
        """The same, of Fortran-contiguous arrays."""
        allocate, reversal = self.allocator(shape[::-1], dtype, device), tuple(range(len(shape)))[::-1]

        def allocate_reversed(x: Any, stream: Any) -> tuple[Any, int]:
            array, address = allocate(x, stream)
            return self.view(array, reversal), address

        return allocate_reversed

    @abstractmethod
    def view(self, x: Any, axes: Ints | None) -> Any:
        """`x` with its axes permuted. With none, `x` itself, as a result."""

    def is_writable(self, out: Any) -> bool:
        return True
