"""What cuttpy needs to know about one array library, as a row of the registry. It knows no operation."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._request.call import Call
from .._request.dtypes import DType
from .._request.layout import Ints, Layout
from .._request.namespace import Namespace
from .._request.native import native

# The states of a call's arrays. Of several arrays, the one with the highest state decides.
PLAIN = 0  # Our kernels read the memory, and nothing needs to know.
RECORDED = 1  # The same, inside a node of the library's automatic differentiation.
TRACED = 2  # A compiler or a function transform must see the operation.
FOREIGN = 3  # Our kernels cannot reach the items.

# An array's address, its GPU's number or -1, flags such as whether autograd records,
# its dtype, its shape and its strides, each as its
# library has it. Two arrays of one type that agree on all but the address must pass the same checks.
# A library with an `exchange_api` leaves the device, shape and strides to that.
Fingerprint = tuple[int, int, int, Any, Ints, Ints] | tuple[int, int, Any]
# From the input and the `stream` keyword to the result and its address.
Allocator = Callable[[Any, Any], tuple[Any, int]]


class Library:
    """A library that our kernels cannot reach needs only a `name` and an `xp`."""

    name: str
    xp: Namespace
    accepts_numpy = False  # NumPy's arrays may stand among its own in a list of inputs.
    has_chunks = False
    has_kernels = False  # Its arrays can be plain memory, and it has the methods for that.

    def state(self, arrays: Sequence[Any], call: Call) -> int:
        return PLAIN if self.has_kernels else FOREIGN

    # Plain memory. Native code calls the hooks of this first group on every warm call, so they do as little
    # as they can.

    types: tuple[type, ...] = ()  # `fingerprint` takes instances of exactly these.
    device_types: tuple[type, ...] = ()  # those of its device objects that can be hashed, and never change
    fingerprint: Callable[[Any], Fingerprint | None]  # None sends the call to Python.
    fingerprint_out: Callable[[Any], Fingerprint | None]
    # A quicker `fingerprint` for an array to which `exchange_api` gives the same dtype as to the one before.
    # It takes the array and the dtype of that one, and gives the mode, or None if `fingerprint` must look.
    mode: Callable[[Any, Any], int | None] | None = None
    # While one of these is true, something must see each operation, and no array has a fingerprint.
    watchers: tuple[Callable[[], object], ...] = ()
    stream: Callable[[Any, int], int]  # from the `stream` keyword and a GPU's number to a handle
    written: Callable[[tuple[Any, ...]], object] | None = None  # It learns that these arrays have changed.
    threads: Callable[[], int] | None = None  # the library's own limit
    exchange_api: object = None  # the types' __dlpack_c_exchange_api__

    # From an array to the stream on which its producer may still be working, where that is not a current one.
    producer: Callable[[Any], int | None] | None = None

    def __init__(self) -> None:
        self.native = native.claim(self) if self.types else native.NUMPY
        self.of_results = self  # the library whose arrays its allocator makes

    def has_memory(self, x: Any) -> bool:
        """Whether `describe` can tell where its items are, whatever its state."""
        return self.has_kernels

    def describe(self, x: Any) -> tuple[int, Layout]:
        """The address of its first item, and its layout."""
        raise TypeError(
            f"{self.name} arrays have no layout to plan for; call transpose, or plan an ArraySpec"
        )

    def layout(self, x: Any) -> Layout:
        """What a plan for `x` is made for."""
        return self.describe(x)[1]

    def stride_bytes(self, itemsize: int) -> int:
        """The unit of a fingerprint's strides."""
        return 1

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Any:
        """An Allocator of contiguous arrays. With no `dtype`, they have the input's. It asks nothing else of
        the input, which may be on another device."""
        raise NotImplementedError

    def graph_owns_memory(self, stream: Any, device: int) -> bool:
        """Whether memory that is allocated and freed during a capture stays reserved for the CUDA graph."""
        return False

    def is_writable(self, out: Any) -> bool:
        """It raises an error where the library has a reason of its own."""
        raise TypeError(f"out cannot be a {self.name} array")

    def on_stream(self, x: Any, stream: Any, device: str | None = None) -> AbstractContextManager[Any]:
        """A context in which the library's own operations run on that stream, on `device` or that of `x`."""
        raise self.refuse("stream")

    # Devices.

    # The row that holds a result which crosses between the host and a GPU, by its module's name. None means
    # that this library has arrays on both.
    counterpart: str | None = None
    current_gpu: Callable[[], int]  # its number

    def device(self, x: Any) -> str | None:
        """Where its items are, if that is the host or one CUDA GPU, and a transfer can take them from
        there."""
        return self.describe(x)[1].device if self.has_kernels and self.has_memory(x) else None

    def page_dropper(self, x: Any) -> Callable[[int, int], None] | None:
        """For an array that maps a file, a function that lets a range of its addresses leave memory."""
        return None

    # Automatic differentiation and tracing.

    def is_recorded(self, x: Any) -> bool:
        """Whether the result of an operation on `x` must carry a derivative."""
        return False

    def record(self, call: Call) -> Any:
        """Run a checked call as one node of the library's graph."""
        raise NotImplementedError

    # It makes a Bound run inside such a node, so that the memo can hold a recorded call.
    record_bound: Callable[[native.Bound, Call], None] | None = None

    def trace(self, call: Call) -> Any:
        """Show a checked call to the tracer. NotImplemented leaves it to the operation's reference."""
        return NotImplemented

    # Arrays that hold other arrays, such as chunks, a mask or labels.

    # It runs a call on what the arrays hold. NotImplemented leaves it to the operation's reference.
    rule: Callable[[Call], Any] | None = None
    has_labels = False  # Its rule unwraps `out` too.

    # From a call's inputs and outputs, it refuses those that share bytes of a file under other addresses.
    check_files_apart: Callable[[Sequence[Any], Sequence[Any]], None] | None = None

    def claims_out(self, call: Call) -> bool:
        """Whether its rule takes a call that has one of its arrays as `out`, whatever the input is."""
        return False

    def contents(self, x: Any) -> Any:
        """The array that `x` only puts labels on."""
        return x

    def positions(self, x: Any, axes: Any) -> Any:
        """`axes`, with positions in place of the names of dimensions."""
        return axes

    # Virtual arrays. Only their own row has these.

    def route(self, call: Call, may_cache: bool) -> Any:
        """As `dispatch.route`, for a call with a Virtual or a list. NotImplemented leaves it to that."""
        raise NotImplementedError

    def contiguous(self, x: Any, stream: Any) -> Any:
        raise NotImplementedError

    def refuse(self, keyword: str) -> TypeError:
        return TypeError(f"{keyword}= does not apply to {self.name} arrays; leave it out")
