"""What a plan keeps of its virtual arrays: their trees, with an ArraySpec in place of each array."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..._engine.schedules.virtual import Lowering, Operand
from ..._request import virtual as trees
from ..._request.axes import integer
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import Scaling
from ..._request.memory import memory_text
from ..._request.operations import Operation
from ..._request.operations.transpose import Transpose
from ..._request.requests import check_matches
from ..._request.spec import ArraySpec, layout_of
from ..._request.virtual import FILL, INDICES, MEMBER, Virtual
from .. import registry
from ..dispatch import plain_factors
from .operands import as_tuples

if TYPE_CHECKING:
    from ..._backends.cuda.launches import Launch


def outlined(x: Any, spec_of: Callable[[Any], ArraySpec]) -> Any:
    """A fill on the host is held by value."""

    def outline(role: str, array: Any) -> Any:
        spec = spec_of(array)
        return (
            as_tuples(array.tolist())
            if role == FILL and spec.device == HOST and hasattr(array, "tolist")
            else spec
        )

    return trees.replaced(x, outline)


@dataclass(frozen=True)
class Outline:
    """Either side may also be an ordinary ArraySpec, and `out` may be None."""

    x: Any
    out: Any

    @property
    def is_mixed(self) -> bool:
        return len(trees.distinct_dtypes(trees.members(self.x))) > 1

    def dense_x(self, dtype: Any) -> ArraySpec:
        trees.check_one_dtype(trees.distinct_dtypes(trees.members(self.x)), dtype)
        return _dense(self.x)

    def dense_out(self) -> ArraySpec | None:
        return None if self.out is None else _dense(self.out)

    def check_matches(self, x: Any, out: Any, takes_fresh: bool) -> None:
        """The values of indices and of fills may be new. `takes_fresh` says that a fresh result has the
        planned layout."""
        _check_tree("x", x, self.x)
        if out is not None and self.out is not None:
            _check_tree("out", out, self.out)
        elif type(self.out) is Virtual or type(out) is Virtual or (out is None and not takes_fresh):
            raise ValueError(
                f"this plan writes to {self.out or 'an ordinary array'}, so it needs such an out="
            )

    def describe(self, operation: Operation) -> dict[str, str]:
        if not isinstance(operation, Transpose):
            return {"kernel": "the virtual array is made contiguous, in a pass of its own"}
        copy = self._lowering(operation, None).copy
        lines = {"kernel": "pieces", "copies": f"{copy.copies}, with {copy.lookups} lookups in tables"}
        return lines | (
            {"buffers": f"{memory_text(copy.buffer_bytes)} a thread"} if copy.buffer_bytes else {}
        )

    def lower(
        self, operation: Operation, src: Any, dst: Any, scaling: Scaling | None
    ) -> "tuple[Launch, ...]":
        operands = self._operands()
        if not isinstance(operation, Transpose) or any(each.layout.device == HOST for each in operands):
            raise ValueError("lower needs the indices of a virtual array on its device, and whole items")
        addresses = _addresses("src", src, self.x) + _addresses("dst", dst, self.out)
        return self._lowering(operation, scaling).launches(
            addresses, 0 if type(self.out) is Virtual else addresses[-1], scaling
        )

    def _operands(self) -> list[Operand]:
        sides = [(self.x, False)] + [(self.out, True)] * (type(self.out) is Virtual)
        return [
            Operand(role, layout_of(spec), is_out)
            for side, is_out in sides
            for role, spec in trees.operands(side)
        ]

    def _lowering(self, operation: Transpose, scaling: Scaling | None) -> Lowering:
        out = layout_of(self.out) if isinstance(self.out, ArraySpec) else self.out
        scaling, owners = plain_factors(scaling, Call(operation, None)) if scaling else (None, [])
        return Lowering(operation, self.x, out, self._operands(), scaling, owners, None)


def _dense(side: Any) -> ArraySpec:
    first: ArraySpec = trees.members(side)[0]
    return ArraySpec(side.shape, first.dtype, device=first.device) if type(side) is Virtual else first


def _check_tree(name: str, given: Any, planned: Any) -> None:
    if type(planned) is not Virtual and type(given) is not Virtual:
        return check_matches(name, registry.layout_of(given), layout_of(planned))
    steps = [
        (each.kind, each.numbers, len(each.parts)) if type(each) is Virtual else None
        for each in (given, planned)
    ]
    if steps[0] != steps[1]:
        found = repr(given) if type(given) is Virtual else "an ordinary array"
        raise ValueError(f"{name} is {found}, but the plan needs {planned!r}")
    for number, parts in enumerate(zip(given.parts, planned.parts, strict=True)):
        _check_tree(f"{MEMBER} {number} of {name}" if len(given.parts) > 1 else name, *parts)
    if given.kind == trees.TAKE:
        check_matches(
            f"the array of {INDICES} of {name}", registry.layout_of(given.extra), layout_of(planned.extra)
        )
    return None


def _addresses(name: str, given: Any, side: Any) -> list[int]:
    count = len(trees.operands(side))
    listed = [integer(each, name) for each in (given if isinstance(given, list | tuple) else [given])]
    if len(listed) != count or not all(0 <= each < 2**63 for each in listed):
        raise ValueError(
            f"{name} must be {count} addresses, from 0 to 2**63 - 1: one for each array, in order"
        )
    return listed
