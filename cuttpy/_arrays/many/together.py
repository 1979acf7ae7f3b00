"""Many arrays that are addresses and strides: list, bind, check, allocate and run."""

from typing import Any, NamedTuple

from ..._engine import listing
from ..._engine.adapter import Adapter
from ..._engine.batch import BoundMany
from ..._engine.listing import Listing
from ..._request import dtypes
from ..._request.layout import Layout
from ..._request.lists import ManyCall
from ..._request.native import native
from ..dispatch import operations_for


def _describe_out(out: Any) -> tuple[int, Layout]:
    operations = operations_for(out)
    assert operations
    adapter = operations.for_writing(out)
    if not adapter.is_writable(out):
        raise ValueError("out is read-only")
    return adapter.describe(out)


class Checked(NamedTuple):
    bound: BoundMany
    sources: Listing
    targets: Listing | None


class Together:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def stride_bytes(self, itemsize: int) -> int:
        """The unit of the strides that a glance gives."""
        return 1

    def describe(self, x: Any) -> tuple[int, Layout]:
        return self.adapter.describe(x)

    def check(
        self, xs: list[Any], outs: list[Any] | None, call: ManyCall, held: BoundMany | None, alike: bool
    ) -> Checked:
        """With `alike`, the outs are of the same library as `xs`."""
        sources = listing.read("xs", xs, self.describe, self.stride_bytes)
        targets = (
            listing.read("out", outs, _describe_out, self.stride_bytes if alike else None) if outs else None
        )
        if held:
            held.check_matches(sources, targets)
        bound = held or BoundMany(sources, call.axes, call.conj, call.dtype, targets, False)
        if targets:
            listing.check_all_disjoint(sources, targets)
        return Checked(bound, sources, targets)

    def run(self, xs: list[Any], outs: list[Any] | None, call: ManyCall, checked: Checked) -> list[Any]:
        bound, sources, targets = checked
        if outs and targets:
            results, dst = outs, targets.table.addresses
        else:
            results, dst = self.allocate(bound, xs[0], call.stream)
        bound.run(self.adapter, sources.table.addresses, dst, call)
        if outs and (written := self.adapter.written):
            for out in outs:
                written(out)
        return results

    def allocate(self, bound: BoundMany, x: Any, stream: Any) -> tuple[list[Any], native.Addresses]:
        dtype = bound.dtype if bound.conversion else None
        if self.adapter.library is native.NUMPY:
            return bound.batch.allocate(x.dtype if dtype is None else dtypes.for_numpy(dtype))
        shapes = bound.batch.results.shapes()
        allocators = {shape: self.adapter.allocator(shape, dtype, bound.device) for shape in set(shapes)}
        results, addresses = zip(*[allocators[shape](x, stream) for shape in shapes], strict=True)
        return list(results), native.Addresses(list(addresses))
