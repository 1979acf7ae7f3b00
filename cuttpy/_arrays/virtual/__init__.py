"""Virtual arrays, and lists of arrays, which stand for their stack. A call goes by the state of the members:

plain      one native copy of all the pieces                _engine/schedules/virtual.py
recorded   the same, as a node of the library's graph       autograd.py
any other  the library's own operations                     foreign.py
"""

from importlib import import_module
from typing import Any

import numpy as np

from ..._engine.library import PLAIN, RECORDED, Library
from ..._engine.schedules import virtual as schedule
from ..._engine.schedules.virtual import Held
from ..._engine.streams import check_temporary
from ..._request import virtual as trees
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.memory import memory_bytes
from ..._request.namespace import converts
from ..._request.native import native
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Contiguous, Transpose, refuse_view
from ..._request.operations.virtual import VirtualTranspose
from ..._request.virtual import INDICES, MEMBER, MOST_MEMBERS, ROLES, Virtual
from ..autograd import StandIn
from ..checks import locate
from ..dispatch import apply, apply_to, changed, plain_factors, with_operation
from ..numpy import NUMPY
from ..registry import adopt, adopt_out, is_compiling, library_of, load
from .foreign import by_library
from .operands import as_tuples, holds_arrays, refuse_named_dimensions, stacked


class VirtualArrays(Library):
    name = "virtual"

    def route(self, call: Call, may_cache: bool) -> Any:
        operation, x, out = call.operation, call.x, call.out
        if operation.in_place:
            if type(x) is Virtual:
                raise TypeError("a virtual array cannot be transposed in place; use transpose")
            return NotImplemented
        inner = operation.operation if isinstance(operation, Transfer) else operation
        if not operation.takes_list:
            x = as_virtual(x, getattr(inner, "dtype", None), call.stream)
        if type(x) is not Virtual and type(out) is not Virtual:
            return NotImplemented if x is call.x else apply_to(call, operation, x, out)
        if type(x) is Virtual and not is_compiling():
            samples = _of_each_type(trees.members(x))
            if any(hasattr(each, "dims") for each in samples):
                _check_labels(x, call)
            if any(map(_is_dataset, samples)):
                x = trees.replaced(x, lambda role, array: _read(array) if role == MEMBER else array)
                return apply_to(call, operation, x, out)
        if inner is not operation or (out is not None and operation.may_cross and call.held is None):
            (origin, library), of_out = (
                _place(x, call.stream),
                None if out is None else _place(out, call.stream)[0],
            )
            if inner is not operation or (origin != of_out and origin is not None and of_out is not None):
                located, condition = locate(call, origin, library, of_out)
                call = with_operation(call, located, x)
                return (
                    _transfer(call)
                    if type(located) is Transfer
                    else self.route(call, may_cache and not condition)
                )
        if isinstance(operation, Transpose) and not (_is_dataset(x) or _is_dataset(out)):
            return _transpose(call, x, may_cache)
        if type(x) is Virtual and isinstance(operation, Transpose):
            return _write_dataset(call, x)
        if type(x) is Virtual:
            return apply_to(call, operation, self.contiguous(x, call.stream), out)
        return _write_result(call, x)

    def contiguous(self, x: Any, stream: Any) -> Any:
        """The array that a Virtual or a list stands for, as a temporary."""
        if type(x := as_virtual(x, None, stream)) is not Virtual:
            return x
        _check_temporary(trees.members(x)[0], stream)
        return apply(Contiguous(), x, None, stream)


def as_virtual(x: Any, dtype: Any, stream: Any) -> Any:
    """A list of arrays as their stack. Where no virtual array can hold them, their library stacks them."""
    if not isinstance(x, (list, tuple)) or not holds_arrays(x):
        return x
    arrays = _flattened(x)
    if len(arrays) <= MOST_MEMBERS and all(map(holds_arrays, _of_each_type(arrays))):
        virtual = stacked(x, 0)
        found = trees.members(virtual)
        owners = [library_of(each) or NUMPY for each in _of_each_type(found)]
        if _can_join(owners) and _share_a_result(trees.distinct_dtypes(found), dtype):
            return _without_labels(virtual, owners)
    arrays = [_read(LIBRARY.contiguous(each, stream)) for each in x]
    owners = [library_of(each) or NUMPY for each in arrays]
    library = _leader(owners, owners[0])
    if library.name == NUMPY.name or library.has_labels or not _can_join(owners):
        return np.asarray(arrays)
    _check_temporary(arrays[0], stream)
    if stream is None:
        return library.xp.stack(arrays, 0)
    with library.on_stream(arrays[0], stream):
        return library.xp.stack(arrays, 0)


def _share_a_result(found: list[Any], wanted: Any) -> bool:
    """Whether members of these dtypes need no promotion by their library."""
    return len(found) == 1 or (wanted is not None and all([converts(each, wanted) for each in found]))  # noqa: C419


def _can_join(owners: list[Library]) -> bool:
    """Whether one library takes all of their arrays."""
    library = _leader(owners, owners[0])
    return all([_is_taken_by(library, each) for each in owners])  # noqa: C419


def _is_taken_by(library: Library, owner: Library) -> bool:
    """Arrays that only follow a protocol go with the library that holds their results."""
    is_same = owner.name == library.name or owner.of_results is library.of_results
    return is_same or (owner.name == NUMPY.name and library.accepts_numpy)


def _of_each_type(arrays: list[Any]) -> list[Any]:
    """One array of each type, so that a long list takes only a few looks."""
    return arrays if is_compiling() else list(dict(zip(map(type, arrays), arrays, strict=True)).values())


def _flattened(items: Any) -> list[Any]:
    if not isinstance(items[0], (list, tuple)):
        return list(items)
    return [
        each
        for item in items
        for each in (_flattened(item) if isinstance(item, (list, tuple)) and item else [item])
    ]


def _leader(owners: list[Library], otherwise: Library) -> Library:
    """The library that takes NumPy's arrays among its own, if there is one."""
    return ([each for each in owners if each.accepts_numpy] + [otherwise])[0]


def _without_labels(x: Virtual, owners: list[Library]) -> Virtual:
    """A new axis has no name, so the stack of labelled arrays is that of their data."""
    if not any([each.has_labels for each in owners]):  # noqa: C419
        return x
    found = trees.members(x)
    if any([getattr(each, "dims", None) != getattr(found[0], "dims", ()) for each in found]):  # noqa: C419
        raise TypeError("these xarray objects have no dimensions in common to stack; use xarray.concat first")
    return trees.replaced(x, lambda role, array: array.data if role == MEMBER else array)  # type: ignore[no-any-return]


def _check_temporary(array: Any, stream: Any) -> None:
    library = library_of(array)
    if library is not None and not is_compiling() and library.has_memory(array):
        need, fix = "joining these arrays takes", "pass one array"
        check_temporary(library, library.layout(array).device, stream, need, fix)


def _is_dataset(array: Any) -> bool:
    """Whether its library reads it into memory, and writes to it from memory."""
    library = None if array is None or type(array) is Virtual else library_of(array)
    return library is not None and not library.has_kernels and library.of_results is NUMPY


def _read(array: Any) -> Any:
    """A dataset in memory, with its mask if it has one. Any other array stays as it is."""
    return apply(Contiguous(), array) if _is_dataset(array) else array


def _write_dataset(call: Call, x: Virtual) -> Any:
    """The result is finished in memory first, because factors must not touch the padding."""
    old = _read(call.out) if call.scaling and call.scaling.beta else None
    result = apply_to(call._replace(memory=None), call.operation, x, old)
    return apply_to(call._replace(scaling=None), Transpose(tuple(range(len(result.shape)))), result, call.out)


def _check_labels(x: Virtual, call: Call) -> None:
    """A virtual array goes by position, so this refuses what xarray would match up by name."""
    for name, factor in zip(("alpha", "beta", "bias"), call.scaling or (), strict=False):
        refuse_named_dimensions(factor, name)
    orders: dict[frozenset[Any], tuple[Any, ...]] = {}
    for member in trees.members(x):
        library = library_of(member)
        dims = member.dims if library and library.has_labels else ()
        if (first := orders.setdefault(frozenset(dims), dims)) != dims:
            raise ValueError(
                f"members of x have dimensions {first} and {dims}, and a virtual array joins them by "
                "position; transpose them to one order"
            )


def _write_result(call: Call, x: Any) -> Any:
    """An operation that has no pieces gives a fresh result, which is then written through `out`."""
    if call.scaling and call.scaling.beta:
        result = apply_to(call, call.operation, x, LIBRARY.contiguous(call.out, call.stream))
    else:
        _check_temporary(trees.members(call.out)[0], call.stream)
        result = apply_to(call, call.operation, x, None)
    return apply(
        Transpose(tuple(range(len(result.shape)))), result, call.out, call.stream, call.threads or None
    )


def _adopted(role: str, array: Any, is_of_out: bool, stream: Any) -> Any:
    is_written = is_of_out and role == MEMBER
    array, library = adopt_out(array, stream) if is_written else adopt(array, stream)
    if library.has_labels and is_written:
        raise TypeError(
            f"a virtual array has no labels to match those of an {library.name} out; pass its .data"
        )
    return _adopted(role, array.data, is_of_out, stream) if library.has_labels else array


def hold(x: Any, out: Any, stream: Any) -> tuple[Any, Any, Any, list[Held]]:
    """The two trees, which are new if an operand had to be adopted; their OperandList; and its samples.
    Under torch.compile there is no list, and every operand is a sample."""
    if is_compiling():
        listed, sides = None, [(x, False)] if out is None else [(x, False), (out, True)]
        samples = [(role, array, is_out) for tree, is_out in sides for role, array in trees.operands(tree)]
    else:
        listed = native.OperandList(x, out)
        samples = [(ROLES[role], array, is_of_out) for role, array, is_of_out in listed.samples()]
    held = []
    for role, array, is_of_out in samples:
        library = library_of(array)
        if library is None or library.has_labels:
            x = trees.replaced(x, lambda role, array: _adopted(role, array, False, stream))
            if out is not None:
                out = trees.replaced(out, lambda role, array: _adopted(role, array, True, stream))
            return hold(x, out, stream)
        held.append(Held(role, array, library, is_of_out))
    return x, out, listed, held


def _sides(held: list[Held]) -> tuple[list[Held], list[Held]]:
    return [each for each in held if not each.is_of_out], [each for each in held if each.is_of_out]


def _library_of_members(held: list[Held], name: str) -> Library:
    owners = [each.library for each in held if each.role == MEMBER]
    library = _leader(owners, owners[0])
    for each in owners:
        if not _is_taken_by(library, each):
            raise TypeError(
                f"the members of {name} are {library.name} and {each.name} arrays; they must share a library"
            )
    return library


def _transpose(call: Call, given: Any, may_cache: bool) -> Any:
    operation = call.operation
    assert isinstance(operation, Transpose)
    if operation.copy is False:
        raise refuse_view("a virtual array has no strides to give a view of")
    x, out, listed, held = hold(given, call.out, call.stream)
    sources, targets = _sides(held)
    library = _library_of_members(sources, "x")
    writer = _library_of_members(targets, "out") if targets else library
    if call.chunks is not None and not library.has_chunks:
        raise TypeError(f"chunks= applies to Dask arrays, not to {library.name} arrays; leave it out")
    if call.memory is not None:
        memory_bytes(call.memory)
        call = call._replace(memory=None)

    state, of_out = _state(sources, library, call), _state(targets, writer, call)
    for each in held if targets and (state or of_out) else ():
        if each.library.is_recorded(each.array):
            raise RuntimeError("out= cannot be differentiated; leave it out, or call under no_grad()")
    if state == PLAIN and of_out != PLAIN and writer.name != library.name:
        raise ValueError(f"out, a {writer.name} array, has no plain memory on the input's device to write to")
    if state > RECORDED or of_out > RECORDED:
        return by_library(changed(call, operation, x, call.stream, call.scaling), out, library, writer)

    x, out = _within_reach(x, out, held, call)
    scaling, owners = call.scaling, list[Library | None]()
    if scaling and not scaling.is_scalar:
        scaling, owners = plain_factors(scaling, call)
    if x is not given or out is not call.out or scaling is not call.scaling:
        result = apply_to(call._replace(scaling=scaling), operation, x, out)
        return result if out is None else call.out
    if state == RECORDED:
        return _record(call, x, library)
    for check in {each.library.check_files_apart for each in targets if each.library.check_files_apart}:
        sources, targets = _sides(schedule.every_operand(listed, held))
        check([each.array for each in sources], [each.array for each in targets])
        may_cache = False
    return schedule.run(call if x is call.x else call._replace(x=x), listed, held, owners, may_cache)


def _place(array: Any, stream: Any) -> tuple[str | None, Library]:
    """The device and the library of its first member."""
    while type(array) is Virtual:
        array = array.parts[0]
    array, library = adopt(array, stream)
    return library.device(array), library


def _transfer(call: Call) -> Any:
    """Between two devices. Members that are plain memory cross slab by slab."""
    x, out, _, held = hold(call.x, call.out, call.stream)
    sources, targets = _sides(held)
    libraries = [_library_of_members(sources, "x"), _library_of_members(targets, "out") if targets else None]
    for array, own, library in zip((x, out), (sources, targets), libraries):  # noqa: B905
        if library and not _is_dataset(array) and _state(own, library, call) != PLAIN:
            return _transfer_whole(call)
    x, out = _within_reach(x, out, held, call)
    adopted = call._replace(x=x, out=out)
    if _is_dataset(x) or _is_dataset(out):
        result = load(".datasets").rule(adopted)  # type: ignore[misc]
    else:
        result = import_module("..link", __package__).run(adopted, *libraries, False)
    return result if out is None else call.out


def _transfer_whole(call: Call) -> Any:
    """A library must see this call. So it is made where the input is, and its whole result then crosses."""
    transfer, out, threads = call.operation, call.out, call.threads or None
    assert isinstance(transfer, Transfer)
    alpha, beta, bias = call.scaling or (1, 0, 0)
    if beta != 0:
        raise ValueError("beta cannot add to an out on another device here; transfer x with device= first")
    first = (
        call.stream
        if call.stream is not None and transfer.device_of_stream(call.stream) == transfer.origin
        else None
    )
    result = apply(transfer.operation, call.x, None, first, threads, alpha, 0, bias)
    same = Transpose(
        tuple(range(len(result.shape))), False, None, None, None, getattr(transfer.operation, "order", "C")
    )
    result = apply(Transfer(same, transfer.device, None, transfer.memory), result, None, call.stream, threads)
    return (
        result if out is None else apply(same, result, out, call.stream if first is None else None, threads)
    )


def _state(held: list[Held], library: Library, call: Call) -> int:
    """The highest among the members that are this library's."""
    own = [] if call.plain else [each for each in held if each.library.name == library.name]
    return max([PLAIN, *[library.state([each.array], call) for each in own if each.role == MEMBER]])


def _within_reach(x: Any, out: Any, held: list[Held], call: Call) -> tuple[Any, Any]:
    """The trees, with indices that our kernels can read, and fills that are on a GPU or held by value."""

    def is_reachable(role: str, array: Any, library: Library) -> bool:
        if role == MEMBER or library.state([array], call) != PLAIN:
            return role == MEMBER
        return role == INDICES or library.layout(array).device != HOST

    def reachable(role: str, array: Any) -> Any:
        if is_reachable(role, array, library := adopt(array)[1]):
            return array
        values = array if library.has_kernels else np.asarray(array)
        return np.array(values.tolist(), np.int64) if role == INDICES else as_tuples(values.tolist())

    if all([is_reachable(*each[:3]) for each in held]):  # noqa: C419
        return x, out
    return trees.replaced(x, reachable), None if out is None else trees.replaced(out, reachable)


def _record(call: Call, x: Virtual, library: Library) -> Any:
    operation, xp, inputs = call.operation, library.xp, trees.members(x)
    assert isinstance(operation, Transpose)
    if call.stream is not None:
        with library.on_stream(inputs[0], call.stream):
            return apply_to(call._replace(stream=None), operation, x, None)
    if not operation.checked(xp, StandIn(x.shape, inputs[0].dtype), call.scaling).is_differentiable():
        return apply_to(
            call,
            operation,
            trees.replaced(x, lambda role, array: xp.detach(array) if role == MEMBER else array),
            None,
        )

    def kept(role: str, array: Any) -> Any:
        """The caller may change the indices before the backward pass."""
        if role == MEMBER:
            return StandIn(tuple(array.shape), array.dtype)
        return apply(Transpose((0,)), array) if role == INDICES else array

    recorded = VirtualTranspose(operation, trees.replaced(x, kept))
    return library.record(changed(call, recorded, inputs, None, call.scaling))


LIBRARY = VirtualArrays()
