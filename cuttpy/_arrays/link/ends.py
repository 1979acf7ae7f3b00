"""The two devices of a transfer, and the factors on the one that does the arithmetic."""

from math import gcd, prod
from typing import Any

import numpy as np

from ..._backends import gpu_for
from ..._engine.library import Library
from ..._engine.overlap import share_bytes
from ..._engine.streams import own_stream, streams_to_join
from ..._planner.link import least_memory
from ..._request import dtypes
from ..._request import virtual as trees
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.dtypes import DType
from ..._request.factors import is_complex, is_number, is_sequence
from ..._request.layout import Layout, c_strides
from ..._request.native import native
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Contiguous
from ..._request.requests import Request
from ..dispatch import apply
from ..numpy import NUMPY
from ..registry import adopt
from .blocks import Block, allocate_bytes


class End:
    """One device of a transfer. On a GPU, all work is ordered on the stream `work`."""

    def __init__(self, library: Library, device: str, call: Call) -> None:
        assert isinstance(call.operation, Transfer)
        self.library, self.device, self.gpu = library, device, None if device == HOST else gpu_for(device)
        self.stream = call.stream if device == call.operation.device_of_stream(call.stream) else None
        self._allocating = library
        self.work: int | None = None
        self.others: list[int] = []  # streams that the work waits for, and that then wait for it
        self.owners: list[Any] = []  # of the memory that the work uses
        if self.gpu:
            self.work = library.stream(self.stream, self.gpu.number)
            native.refuse_capture(self.gpu, self.work)

    def use(self, array: Any) -> Any:
        """The memory of an array on this device, as a Block or as a virtual array of Blocks."""
        self.owners.append(array)
        return trees.replaced(array, self._block)

    def _block(self, role: str, array: Any) -> Any:
        if isinstance(array, Block):
            self._allocating = array.library
            return array
        owner = adopt(array)[1]
        address, layout = owner.describe(array)
        if role == trees.INDICES and layout.device == HOST:
            return array if isinstance(array, np.ndarray) else np.array(array.tolist(), np.int64)
        own = own_stream(owner, array, self.library, self.stream, self.gpu.number) if self.gpu else None
        if self.gpu and self.work and own and own not in self.others:
            self.others = streams_to_join(self.gpu, self.work, [*self.others, own])
        return Block(address, layout, self.library, owner.page_dropper(array))

    def are_aligned(self, arrays: list[Any], only_moved: DType | None = None) -> bool:
        """Whether this device can convert their items where they lie. Those of the dtype `only_moved` need no
        conversion."""
        for array in arrays if self.gpu else ():
            address, (shape, strides, dtype, itemsize, _) = adopt(array)[1].describe(array)
            if 0 in shape or (only_moved is not None and dtypes.same(dtype, only_moved)):
                continue
            if gcd(address, *[step for step, n in zip(strides, shape, strict=True) if n > 1]) % itemsize:
                return False
        return True

    def allocate(self, nbytes: int) -> int:
        """The address of memory that lasts as long as this does."""
        array, address = allocate_bytes(self._allocating, nbytes, self.device, self.stream)
        self.owners.append(array)
        return address


def refuse_misaligned(name: str) -> ValueError:
    return ValueError(
        f"for a GPU to compute with them, the addresses and strides of {name} must be multiples of the item "
        "size; copy it to an aligned array first"
    )


def arithmetic_dtype(factor: Any, request: Request) -> np.dtype[Any]:
    assert request.epilogue
    part = np.finfo(request.epilogue.arithmetic).dtype
    return np.result_type(part, np.complex64) if is_complex(factor) else part


def goes_by_value(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Whether a launch takes such a factor from the host among its parameters."""
    return prod(shape) * dtype.itemsize <= native.FEW_FACTOR_BYTES


def bring_factor(
    factor: Any, owner: Library | None, request: Request, to: End, other: End, memory: int
) -> Any:
    """A number, or a Block that operations on the end `to` can read. `owner` is None for what NumPy reads."""
    if is_number(factor):
        return factor
    wanted = arithmetic_dtype(factor, request)
    if owner is None:
        is_fit = not is_sequence(factor) and factor.dtype.isnative and factor.itemsize <= wanted.itemsize
        factor, owner = np.asarray(factor, None if is_fit else wanted), NUMPY
    address, layout = owner.describe(factor)
    if layout.device == to.device:
        return to.use(factor)
    if layout.device == HOST and goes_by_value(layout.shape, wanted):
        to.owners.append(factor)
        return Block(address, layout, owner)
    itemsize = layout.itemsize
    packed = Layout(layout.shape, c_strides(layout.shape, itemsize), layout.dtype, itemsize, to.device)
    copy = Block(to.allocate(prod(layout.shape) * itemsize), packed, to.library)
    stream = to.work if to.gpu else other.stream if layout.device == other.device else None
    memory = max(memory, least_memory(itemsize, prod(layout.shape) * itemsize))
    apply(Transfer(Contiguous(), to.device, None, memory), factor, copy, stream, plain=True)
    return copy


def check_apart(factor: Any, out: Any) -> None:
    """A slab would overwrite what a later one reads."""
    for each in trees.members(out) if isinstance(factor, Block) and out is not None else ():
        if factor.layout.device != each.layout.device:
            return
        if share_bytes(factor.address, factor.layout, each.address, each.layout, "a factor overlaps out"):
            raise ValueError("alpha or bias lies in the memory of out; pass a copy of it")
