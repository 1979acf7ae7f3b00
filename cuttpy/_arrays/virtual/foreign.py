"""A transpose from or into a virtual array, by its members' own library.

Factors must not touch the padding, and each dtype of member has its own arithmetic. So where the items
change, the library joins and transposes the members of each dtype apart, and the fills too. Masks then pick
from those.
"""

from collections.abc import Callable
from typing import Any

from ..._engine.library import Library
from ..._engine.overlap import check_disjoint
from ..._request import virtual as trees
from ..._request.call import Call
from ..._request.factors import Scaling
from ..._request.operations.transpose import Transpose
from ..._request.operations.virtual import contents, evaluated, write_through
from ..._request.requests import refuse_shape
from ..._request.virtual import INDICES, PAD
from ..checks import check_foreign_out
from ..dispatch import apply_to, changed
from ..registry import is_compiling


def by_library(call: Call, out: Any, library: Library, writer: Library) -> Any:
    """`out` is that of the call, with its operands adopted."""
    operation, x, xp, inputs = call.operation, call.x, library.xp, trees.members(call.x)
    assert isinstance(operation, Transpose)
    if call.stream is not None:
        with library.on_stream(inputs[0], call.stream):
            return by_library(changed(call, operation, x, None, call.scaling), out, library, writer)
    dtypes = trees.distinct_dtypes(inputs)
    trees.check_one_dtype(dtypes, operation.dtype)
    if not is_compiling():
        _check(call, x, out, library, writer)
    scaling, arrangement = xp.readable(call.scaling), operation.arrangement(tuple(x.shape))
    if out is not None and tuple(out.shape) != arrangement.shape:
        raise refuse_shape(out.shape, arrangement.shape)
    old = contents(xp, out) if scaling is not None and scaling.beta != 0 else None
    conversion, move = Transpose(arrangement, operation.conj, operation.dtype), Transpose(arrangement)
    only_moves = scaling is None and not operation.conj and operation.dtype is None

    def spread(value: int, member: Any, like: Any) -> Any:
        return xp.broadcast(xp.filling(value, like), tuple(member.shape))

    def mask(is_set: Callable[[Any], bool], in_padding: int) -> Any:
        like = xp.zeros((), xp.asarray(inputs[0])) == 0
        marks = evaluated(xp, x, lambda each: spread(int(is_set(each)), each, like), lambda fill: in_padding)
        return _run(call, library, move, marks, None, None)

    def converted(dtype: Any) -> Any:
        like = xp.asarray([each for each in inputs if each.dtype == dtype][0])  # noqa: RUF015
        joined = evaluated(
            xp,
            x,
            lambda each: xp.asarray(each) if each.dtype == dtype else spread(0, each, like),
            lambda fill: fill if only_moves else 0,
        )
        return _run(call, library, conversion, joined, scaling, old)

    def merged(dtype: Any, others: Any) -> Any:
        return xp.where(mask(lambda each: each.dtype == dtype, 0), converted(dtype), others)

    result = converted(dtypes[0])
    for dtype in dtypes[1:]:
        result = merged(dtype, result)
    if not only_moves and trees.nodes(x, PAD):
        fills = evaluated(xp, x, lambda each: spread(0, each, result), lambda fill: fill)
        result = xp.where(mask(lambda each: False, 1), _run(call, library, move, fills, None, None), result)
    if out is None:
        return result
    for each in trees.members(out):
        if each.dtype != result.dtype:
            raise ValueError(f"out has dtype {each.dtype}, but the result has dtype {result.dtype}")
    write_through(xp, out, result)
    return call.out


def _run(
    call: Call, library: Library, operation: Transpose, x: Any, scaling: Scaling | None, old: Any
) -> Any:
    """A compiler gets the reference, which it can fuse with the operations around it."""
    if library.rule is not None and not library.has_kernels:
        return apply_to(
            Call(operation, x, None, None, call.threads, scaling, None, call.chunks), operation, x, None
        )
    xp = library.xp
    checked = operation.checked(xp, x, scaling)
    return checked.reference(xp, x if checked.is_differentiable() else xp.detach(x), scaling, old)


def _check(call: Call, x: Any, out: Any, library: Library, writer: Library) -> None:
    def on_host(role: str, array: Any) -> Any:
        return library.xp.host_indices(array) if role == INDICES else array

    trees.check_indices(trees.replaced(x, on_host), False)
    if out is None:
        return
    trees.check_indices(trees.replaced(out, on_host), True)
    sources, described = trees.members(x), list[Any]()
    for target in trees.members(out):
        check_foreign_out(call.operation, sources, target, library, writer)
        if writer.has_memory(target):
            address, layout = writer.describe(target)
            for other_address, other in described:
                check_disjoint(other_address, other, address, layout)
            described.append((address, layout))
