"""The one way from a call to its result.

    memoized function -> memo ----------------------------------------------> Bound -> launch
                           `-> Call -> route -> plain memory: request -> bind ---^
                                            |-> plain memory on two devices: link/
                                            |-> recorded: a node of the library's graph
                                            |-> traced: an operator that the tracer sees
                                            `-> foreign: the library's rule, or the operation's reference

torch.compile follows the traced and foreign routes as it does the user's own code.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from .._engine import schedules
from .._engine.binding import bind, bind_view, open_target
from .._engine.factors import factor_arrays
from .._engine.library import PLAIN, RECORDED, TRACED, Library
from .._engine.memo import memoize
from .._request.call import Call
from .._request.epilogue import is_unknown_float
from .._request.factors import Scaling, is_number, is_sequence, make_scaling, on_host
from .._request.keywords import check_threads
from .._request.memory import memory_bytes
from .._request.native import native
from .._request.operations import Operation
from .._request.operations.batch import Batch, blame
from .._request.operations.transfer import Transfer
from .._request.requests import check_out
from .._request.virtual import Virtual
from .checks import adopt_all, check_foreign_out, check_shapes_and_dtypes, locate, refuse_in_place, state_of
from .numpy import NUMPY
from .registry import adopt, adopt_out, is_compiling, load

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A list of arrays stands for their stack.
_VIRTUAL_TYPES = Virtual, list, tuple


def route(call: Call, may_cache: bool = False) -> Any:
    """The call's result. With `may_cache`, a route may instead give a Bound that it has not run, for the
    memo to keep and run."""
    if not isinstance(call, Call):
        return call
    operation, x, out = call.operation, call.x, call.out
    is_virtual = type(out) is Virtual or (not operation.takes_list and isinstance(x, _VIRTUAL_TYPES))
    if is_virtual and (result := load(".virtual").route(call, may_cache)) is not NotImplemented:
        return result
    if operation.takes_list:
        x, libraries, library, is_adopted = adopt_all(
            x, "xs" if operation.separable else "terms", call, adopt
        )
        arrays = x
    else:
        x, library = adopt_out(x, call.stream, "x") if operation.in_place else adopt(x, call.stream)
        arrays, libraries, is_adopted = [x], [library], x is not call.x
    writer, is_out_adopted = None, False
    if out is not None and operation.separable:
        out, _, writer, is_out_adopted = adopt_all(out, "out", call, adopt_out)
    elif out is not None:
        out, writer = adopt_out(out, call.stream)
        is_out_adopted = out is not call.out
    if is_adopted or is_out_adopted:
        result = apply_to(call, operation, x, out)
        return result if out is None else call.out

    if call.chunks is not None and not library.has_chunks:
        raise TypeError(f"chunks= applies to Dask arrays, not to {library.name} arrays; leave it out")
    if call.memory is not None:
        memory_bytes(call.memory)
    if type(operation) is Transfer or (writer is not None and operation.may_cross and call.held is None):
        origin, of_out = library.device(x), None if writer is None else writer.device(out)
        if type(operation) is Transfer or (origin != of_out and origin is not None and of_out is not None):
            located, condition = locate(call, origin, library, of_out)
            result = _route(with_operation(call, located, x), arrays, libraries, library, writer, may_cache)
            if condition is not None and type(result) is native.Bound:
                result.hold_while_current(*condition)
            return result
    return _route(call, arrays, libraries, library, writer, may_cache)


def _route(
    call: Call,
    arrays: Sequence[Any],
    libraries: list[Library],
    library: Library,
    writer: Library | None,
    may_cache: bool,
) -> Any:
    """`route`, for arrays whose libraries and devices are known."""
    operation = call.operation
    if writer is not None and writer.rule is not None and not library.has_labels and writer.claims_out(call):
        return writer.rule(call)

    state = PLAIN if call.plain else state_of(call, arrays, libraries, library, writer)
    if state == PLAIN and type(operation) is Transfer:
        return import_module(".link", __package__).run(call, library, writer, may_cache)
    if state == PLAIN and type(operation) in schedules.MODULES:
        return schedules.schedule_for(type(operation))(call, libraries, writer, may_cache)
    if state == PLAIN:
        return _copy(call, library, writer, may_cache, False)
    if operation.in_place:
        raise refuse_in_place(call, library, state)
    is_one_copy = not operation.takes_list and type(operation) is not Transfer
    if state == RECORDED and library.record_bound and is_one_copy and call.stream is None:
        return _copy(call, library, None, may_cache, True)
    if operation.separable and state != RECORDED:
        return _one_by_one(call, library, writer)
    if library.rule is not None and (result := library.rule(call)) is not NotImplemented:
        return result
    return _by_library(call, arrays, library, writer, state)


def run(call: Call) -> Any:
    """`route`, for a function that is not memoized."""
    if is_compiling() and isinstance(call, Call) and not _can_trace(call):
        return sys.modules["torch"].compiler.disable(route)(call)
    return route(call)


def _can_trace(call: Call) -> bool:
    first = call.x
    while type(first) is Virtual or (isinstance(first, (list, tuple)) and first):
        first = first.parts[0] if isinstance(first, Virtual) else first[0]
    return isinstance(first, sys.modules["torch"].Tensor) and call.held is None


def memoized(describe: _Function) -> _Function:
    """For a function that returns the Call that its arguments stand for. The decorated function returns that
    call's result, and the memo answers a call that it has seen before with no Python at all. A function
    that has the result already, from another memoized call, may return that instead."""
    return memoize(describe, route, is_compiling, run)


@memoized
def apply(
    operation: Operation,
    x: Any,
    out: Any = None,
    stream: Any = None,
    threads: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    bias: Any = 0,
    plain: bool = False,
) -> Any:
    """Run an operation on an array of any library."""
    scaling = make_scaling(alpha, beta, out is not None, bias)
    return Call(operation, x, out, stream, check_threads(threads), scaling, None, None, None, plain)


def apply_to(call: Call, operation: Operation, x: Any, out: Any) -> Any:
    """Another operation, or the same one on other arrays, with the keywords of `call`."""
    _, _, _, stream, threads, scaling, memory, chunks, held, plain = call
    if memory is None and chunks is None and held is None and not (operation.separable or operation.in_place):
        alpha, beta, bias = scaling or (1, 0, 0)
        return apply(operation, x, out, stream, threads or None, alpha, beta, bias, plain)
    return route(Call(operation, x, out, stream, threads, scaling, memory, chunks, held, plain))


def changed(call: Call, operation: Operation, x: Any, stream: Any, scaling: Scaling | None) -> Call:
    """Like `_replace`, which an older torch.compile cannot follow."""
    return Call(operation, x, call.out, stream, call.threads, scaling, call.memory, call.chunks, call.held)


def with_operation(call: Call, operation: Operation, x: Any) -> Call:
    _, _, out, stream, threads, scaling, memory, chunks, held, plain = call
    return Call(operation, x, out, stream, threads, scaling, memory, chunks, held, plain)


def _copy(call: Call, library: Library, writer: Library | None, may_cache: bool, is_recorded: bool) -> Any:
    """An operation that is one strided copy, or a view."""
    operation, x, out, stream, threads, scaling = call[:6]
    src, layout = library.describe(x)
    request, view, dst = operation.request(layout, scaling), None, 0
    if out is None and operation.may_be_view():
        view = operation.view(layout.shape, layout.strides, layout.itemsize, bool(request.epilogue))
    if view is not None:
        bound = bind_view(library, view, layout.device, stream)
    else:
        target = open_target(writer, out, request, src) if writer else None
        arrays, dst = None, target.address if target else 0
        if scaling and not scaling.is_scalar:
            readable, owners = plain_factors(scaling, call)
            if readable is not scaling:
                return apply_to(call._replace(scaling=readable), operation, x, out)
            arrays = factor_arrays(library, scaling, owners, request, target and target.layout.strides)
        bound = bind(library, request, target, stream, threads, call.held)
        if arrays:
            bound.use_factor_arrays(arrays)
        if is_recorded and library.record_bound:
            library.record_bound(bound, call._replace(operation=operation.checked(library.xp, x, scaling)))
    return bound if may_cache else bound.call(x, src, out, dst, stream, *scaling or (1, 0))


def plain_factors(scaling: Scaling, call: Call) -> tuple[Scaling, list[Library | None]]:
    """The factors as numbers, sequences or plain memory, and the library of each that NumPy cannot read."""
    factors, owners = [], list[Library | None]()
    for factor in scaling.alpha, scaling.bias:
        owner = None
        if isinstance(factor, np.ndarray) and type(factor) is not np.ndarray:
            factor = np.asarray(factor)  # The memo cannot see a mask, so it must not keep the call as given.
        if not (is_number(factor) or is_sequence(factor) or isinstance(factor, np.ndarray)):
            factor, owner = adopt(factor, call.stream)
            if owner.contents(factor) is not factor:
                factor, owner = adopt(owner.contents(factor), call.stream)
            is_plain = call.plain or owner.state([factor], call) == PLAIN
            if not is_plain or is_unknown_float(owner.layout(factor).dtype):
                factor, owner = on_host(factor), None
        factors.append(factor)
        owners.append(owner)
    is_same = factors[0] is scaling.alpha and factors[1] is scaling.bias
    return scaling if is_same else Scaling(factors[0], scaling.beta, factors[1]), owners


def _by_library(
    call: Call, arrays: Sequence[Any], library: Library, writer: Library | None, state: int
) -> Any:
    """The routes on which the library must see the operation, or do it."""
    operation, x, out, xp = call.operation, call.x, call.out, library.xp
    if call.stream is not None:
        device = operation.device_of_stream(call.stream) if isinstance(operation, Transfer) else None
        with library.on_stream(arrays[0], call.stream, device):
            return route(changed(call, operation, x, None, call.scaling))
    if library.accepts_numpy and operation.takes_list:
        x = [xp.asarray(array) for array in arrays]
    scaling = xp.readable(call.scaling)
    checked = operation.checked(xp, x, scaling)
    if out is None and operation.may_be_view() and (xp.knows_strides() or operation.must_be_view()):
        asked = operation if xp.has_strides else checked
        view = asked.view(tuple(x.shape), *xp.strides(x), checked.changes_values())
        if view is not None and xp.knows_strides():
            return view.of(xp, x)
    if not checked.is_differentiable() and out is None:
        x = [xp.detach(array) for array in x] if operation.takes_list else xp.detach(x)
    checked, x = checked.distinct(x)

    if state == RECORDED:
        return library.record(changed(call, checked, x, None, scaling))
    if (
        state == TRACED
        and (result := library.trace(changed(call, checked, x, None, scaling))) is not NotImplemented
    ):
        return result
    if writer is not None:
        check_foreign_out(checked, arrays, out, library, writer)
    result = checked.reference(xp, x, scaling, out)
    if out is None:
        return result
    check_out(out, tuple(result.shape), result.dtype, result.device)
    xp.assign(out, result)
    return out


def _one_by_one(call: Call, library: Library, writer: Library | None) -> list[Any]:
    """A separable operation, as one call for each array."""
    batch, xs, outs = call.operation, call.x, call.out
    assert isinstance(batch, Batch)
    if writer is not None and library.rule is not None and library.name != NUMPY.name:
        raise TypeError(
            f"a batch takes out= only for arrays whose memory it can see, and {library.name} arrays are not "
            "that; leave it out, or call transpose for each"
        )
    if writer is not None and all([library.has_memory(x) for x in xs] + [writer.has_memory(y) for y in outs]):
        from .._engine.schedules.batch import check

        check(call, library, writer)
    else:
        check_shapes_and_dtypes(batch, xs, outs, call.held)
    results, beta = [], call.scaling.beta if call.scaling else 0
    for index, x in enumerate(xs):
        single, out = batch.single(index), None if outs is None else outs[index]
        try:
            results.append(
                apply(single.operation, x, out, call.stream, call.threads or None, single.alpha, beta)
            )
        except (TypeError, ValueError) as error:
            raise blame("xs", index, error) from None
    return results
