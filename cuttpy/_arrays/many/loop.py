"""Many transposes, as one call each."""

from typing import Any

from ..._engine.batch import BoundMany
from ..._request.lists import ManyCall, blame, entry, permutation_at, refuse_mixture
from ..._request.requests import check_matches, refuse_shape
from ..dispatch import describe, perform


def in_a_loop(
    xs: list[Any], outs: list[Any] | None, call: ManyCall, held: BoundMany | None = None
) -> list[Any]:
    """The arrays need have no memory, so this checks only what all libraries can tell."""
    for name, arrays in ("xs", xs), ("out", outs or []):
        for index, array in enumerate(arrays):
            found, first = getattr(array, "dtype", None), getattr(arrays[0], "dtype", None)
            if found != first:
                raise refuse_mixture(name, index, "dtype", found, first)
    for index, x in enumerate(xs):
        if held:
            check_matches(f"xs[{index}]", describe(x), held.sources[index])
        if outs:
            shape = tuple(
                [x.shape[axis] for axis in permutation_at(entry(call.axes, index), len(x.shape), index)]
            )
            if tuple(outs[index].shape) != shape:
                raise blame("out", index, refuse_shape(outs[index].shape, shape))
    return [_one(index, x, outs[index] if outs else None, call) for index, x in enumerate(xs)]


def _one(index: int, x: Any, out: Any, call: ManyCall) -> Any:
    operation = entry(call.axes, index), True, call.conj, call.dtype, None, "C"
    keywords = {"alpha": entry(call.alphas, index), "beta": call.beta, "threads": call.threads or None}
    try:
        return perform("transpose", x, *operation, out=out, stream=call.stream, **keywords)
    except (TypeError, ValueError) as error:
        raise blame("xs", index, error) from None
