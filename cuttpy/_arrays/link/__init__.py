"""Transfers: operations whose result is on another device than their input.

The link between two devices is far slower than the memory of either. So only the items of the view cross it,
in the narrower of the two dtypes, and each device does its share with ordinary operations.

    blocks.py   plain memory that can be cut into slabs
    virtual.py  the same for virtual arrays
    ends.py     the two devices, with their streams, and the factors on one of them
    staging.py  where the arithmetic is done, and how a slab is laid out on its way
    slabs.py    the slabs on their way through the ring of pinned buffers
    small.py    a single slab, as a Bound that the memo holds

With a dataset on the host's side, the dataset schedule cuts the array, and each of its pieces crosses here
(datasets/gpu.py).
"""

from math import prod
from typing import Any

import numpy as np

from ..._engine.binding import describe_out
from ..._engine.library import Library
from ..._engine.overlap import check_no_self_overlap
from ..._engine.schedules import virtual as virtual_schedule
from ..._request import virtual as trees
from ..._request.call import Call
from ..._request.layout import MOST_BYTES, Ints, Layout, c_strides, packed_strides
from ..._request.native import native
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Transpose, refuse_view
from ..._request.requests import Request, check_out
from ..._request.virtual import Virtual
from ..registry import adopt, library_on
from ..virtual import hold
from . import small
from .blocks import NOWHERE, Block
from .ends import End, refuse_misaligned
from .slabs import Slabs
from .staging import Crossing


def run(call: Call, library: Library, writer: Library | None, may_cache: bool) -> Any:
    """A transfer between arrays that are plain memory, or virtual arrays of such, whose members have these
    libraries. With `may_cache`, it may give a Bound in its place."""
    transfer, out = call.operation, call.out
    assert isinstance(transfer, Transfer)
    request, layout = checked_request(call, *input_layouts(call))
    source, target = End(library, transfer.origin, call), target_end(call, library, writer)
    crossing = Crossing(call, request, layout.shape, source, target)
    of_result = result_layout(call, request)
    if may_cache and crossing.nbytes and small.is_small(crossing, layout, of_result):
        return small.bind(crossing, layout, of_result, _allocating(request, target) if out is None else None)

    origin = open_input(crossing)
    result, into = open_result(crossing)
    if crossing.nbytes:
        sides = crossing.input(origin), crossing.result(into)
        crossing.choose_unit(*sides)
        slabs = Slabs(crossing, into)
        with slabs.link:
            note_written(crossing)
            slabs.move(*sides)
    return result


def _dense(shape: Ints, like: Layout) -> Layout:
    return Layout(shape, c_strides(shape, like.itemsize), *like[2:])


def input_layouts(call: Call) -> list[Layout]:
    """That of `x`. A virtual array counts as a contiguous one, and has a layout for each dtype of member."""
    assert isinstance(call.operation, Transfer)
    if type(x := call.x) is not Virtual:
        return [adopt(x)[1].describe(x)[1]]
    one_of_each = {str(member.dtype): member for member in trees.members(x)}.values()
    layouts = [_dense(tuple(x.shape), adopt(member)[1].describe(member)[1]) for member in one_of_each]
    trees.check_one_dtype([each.dtype for each in layouts], getattr(call.operation.operation, "dtype", None))
    return layouts


def checked_request(call: Call, *layouts: Layout) -> tuple[Request, Layout]:
    """For that one of the input's layouts which needs the most precise arithmetic."""
    assert isinstance(call.operation, Transfer)
    operation = call.operation.operation
    found = [(operation.request(layout, call.scaling), layout) for layout in layouts]
    if operation.must_be_view():
        raise refuse_view(f"the result is on {call.operation.device}")
    if len(found) == 1:
        return found[0]
    return max(
        found, key=lambda each: np.dtype(each[0].epilogue.arithmetic).itemsize if each[0].epilogue else 0
    )


def target_end(call: Call, library: Library, writer: Library | None) -> End:
    assert isinstance(call.operation, Transfer)
    device = call.operation.device
    return End(writer or library_on(library, call.operation.origin, device), device, call)


def result_layout(call: Call, request: Request) -> Layout:
    """That of `out`, which this checks, or of a fresh result."""
    assert isinstance(call.operation, Transfer)
    strides = (packed_strides if request.fortran else c_strides)(request.shape, request.itemsize)
    layout = Layout(request.shape, strides, request.dtype, request.itemsize, call.operation.device)
    for member in trees.members(call.out) if call.out is not None else ():
        layout = describe_out(adopt(member)[1], member)[1]
        check_out(layout._replace(shape=tuple(call.out.shape)), request.shape, request.dtype, layout.device)
        check_no_self_overlap(layout)
    return layout


def open_input(crossing: Crossing) -> Any:
    """The memory of `x`."""
    blocks = crossing.source.use(crossing.call.x)
    _check_virtual(blocks, False, crossing.request, crossing.source)
    return blocks


def open_result(crossing: Crossing) -> tuple[Any, Any]:
    """`out` or a fresh result, and its memory."""
    call, target = crossing.call, crossing.target
    if (result := call.out) is None:
        result = _allocating(crossing.request, target).run(call.x, 0, None, 0, target.stream, 1, 0)
    blocks = target.use(result)
    _check_virtual(blocks, True, crossing.request, target)
    return result, blocks


def note_written(crossing: Crossing) -> None:
    if crossing.call.out is not None and (written := crossing.target.library.written):
        written(tuple(trees.members(crossing.call.out)))


def _check_virtual(blocks: Any, is_out: bool, request: Request, end: End) -> None:
    """Refuse now what a later slab would. This binds a copy of the whole array, and never runs it."""
    if type(blocks) is not Virtual:
        return
    trees.check_indices(blocks, is_out)
    for role, array in trees.operands(blocks):
        is_read = role == trees.INDICES or (role == trees.FILL and not is_out)
        only_moved = request.dtype if role == trees.FILL else None
        if is_read and isinstance(array, Block) and not end.are_aligned([array], only_moved):
            raise refuse_misaligned(role)
    shape = tuple(blocks.shape)
    layout = Layout(shape, c_strides(shape, request.itemsize), request.dtype, request.itemsize, end.device)
    other = Block(NOWHERE, layout, end.library)
    x, out = (other, blocks) if is_out else (blocks, other)
    copy = Transpose(tuple(range(len(shape))), False, request.dtype)
    virtual_schedule.run(Call(copy, x, out, end.work), *hold(x, out, None)[2:], [], True)


def _allocating(request: Request, target: End) -> native.Bound:
    """A Bound that only makes the result."""
    if (nbytes := prod(request.shape) * request.itemsize) > MOST_BYTES:
        raise MemoryError(f"a result of shape {request.shape} would take more than 2**63 - 1 bytes")
    bound = native.Bound(target.library.native, target.gpu, 0, None, 0, 0)
    allocator = target.library.allocator(request.shape, request.dtype, target.device, request.fortran)
    bound.allocate_with(allocator, request.shape, nbytes)
    return bound
