"""Many transposes in one call. Arrays that our kernels can reach run together, and others in a loop."""

from collections.abc import Callable
from typing import Any

from ..._engine.batch import BoundMany
from ..._request.lists import REFUSALS, ManyCall, blame, refuse_mixture
from ..direct import Direct
from ..dispatch import adopt, adopt_out, entrance, operations_for, past_the_memo
from ..numpy import References
from ..operations import Operations
from .loop import in_a_loop
from .together import Together


def run_many(xs: list[Any], outs: list[Any] | None, call: ManyCall, held: BoundMany | None) -> list[Any]:
    if not xs:
        return []
    if entrance(xs[0]) is past_the_memo:
        return in_a_loop(xs, outs, call)
    xs, operations = _adopted("xs", xs, adopt)
    targets, writer = _adopted("out", outs, adopt_out) if outs else (None, operations)
    if operations.name == "torch":
        from ..torch.many import run_tensors

        results = run_tensors(xs, targets, call, held, writer is operations)
    elif _are_plain(xs, operations):
        assert isinstance(operations, Direct)
        together = Together(operations.adapter)
        checked = together.check(xs, targets, call, held, writer is operations)
        # A single call orders the streams of other libraries, and counts references.
        if writer is not operations or operations.adapter.producer or isinstance(operations, References):
            results = in_a_loop(xs, targets, call)
        else:
            results = together.run(xs, targets, call, checked)
    elif outs:
        raise TypeError(
            f"a batch takes out= only for plain memory that nothing records, and these {operations.name} "
            "arrays are not that; leave it out, or call transpose for each"
        )
    else:
        results = in_a_loop(xs, None, call, held)
    return outs or results


def _are_plain(xs: list[Any], first: Operations) -> bool:
    """Paddle's tensors have one type, though some may be recorded, or on another device."""
    if first.name == "Paddle" and any(operations_for(x) is not first for x in xs):
        return False
    return isinstance(first, Direct)


def _adopted(name: str, arrays: list[Any], adopting: Callable[[Any], Any]) -> tuple[list[Any], Operations]:
    """The arrays in a form that has Operations, and those."""
    operations = operations_for(arrays[0])
    if operations and len(set(map(type, arrays))) == 1:
        return arrays, operations
    adopted: list[Any] = []
    for index, array in enumerate(arrays):
        try:
            if array is None:
                raise TypeError("expected an array, not None")
            adopted.append(adopting(array))
        except REFUSALS as error:
            raise blame(name, index, error) from None
        found = operations_for(adopted[-1])
        assert found
        operations = operations or found
        if found.name != operations.name:
            raise refuse_mixture(name, index, "library", found.name, operations.name)
    assert operations
    return adopted, operations
