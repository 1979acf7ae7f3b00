"""What one transfer decides before it moves anything: which end does the arithmetic, how a slab is staged,
and which operation each end runs on it."""

from math import prod
from typing import Any, NamedTuple

from ..._engine.stores import Region, extents
from ..._engine.transfer import TooLittleMemoryError
from ..._planner import link as planner
from ..._request import dtypes
from ..._request import virtual as trees
from ..._request.arrangement import Arrangement, in_groups, permuting
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import Scaling, is_number
from ..._request.layout import Ints, Layout, same_strides
from ..._request.memory import memory_bytes
from ..._request.operations import Operation
from ..._request.operations.repack import Repack
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Transpose
from ..._request.requests import Request
from . import virtual
from .blocks import Groups, Side
from .ends import End, refuse_misaligned


class Staging(NamedTuple):
    """How the slabs of a region are staged."""

    leader: Side  # They have its axes, in the order and directions that those have in its memory.
    repeated: frozenset[int]  # the parts along which the source has one value, which crosses once
    is_pinned: bool  # the host's array

    def once(self, slab: Region) -> Region:
        """The slab, with only the first index of each repeated part."""
        if not self.repeated:
            return slab
        return tuple(
            [slice(cut.start, cut.start + 1) if k in self.repeated else cut for k, cut in enumerate(slab)]
        )


class Crossing:
    """One checked call between two ends."""

    def __init__(self, call: Call, request: Request, shape: Ints, source: End, target: End) -> None:
        """`shape` is the input's."""
        assert isinstance(call.operation, Transfer)
        self.call, self.request, self.source, self.target = call, request, source, target
        self.arrangement = arrangement = request.arranged or permuting(shape, request.axes)
        self.lengths, self.per_item = arrangement.parts, 2 * request.itemsize if request.has_nibbles else 1
        self.input_groups = tuple(in_groups(tuple(range(len(self.lengths))), arrangement.splits))
        self.result_groups = tuple(in_groups(arrangement.axes, arrangement.merges))
        self.scaling, self.conj = (
            call.scaling or Scaling(1, 0),
            getattr(call.operation.operation, "conj", False),
        )

        # These describe what crosses.
        self.dtype, self.itemsize, self.is_in_parts = request.src.dtype, request.src.itemsize, False
        self.has_misaligned_items = False
        self.converter = self._converter(call.x) if request.epilogue else None
        if self.converter is source:
            self.dtype, self.itemsize = request.dtype, request.itemsize
        self.nbytes = prod(shape) * self.itemsize

        self.memory = call.operation.memory
        self.cap = planner.DEFAULT_MEMORY_BYTES if self.memory is None else memory_bytes(self.memory)
        self.buffer_bytes = planner.buffer_bytes(self.cap, self.nbytes)

    def _converter(self, x: Any) -> End:
        """The end that scales and converts. It is the one that lets the narrower dtype cross, or else a GPU.
        Only the target can add to what `out` holds, and a GPU converts only items that are aligned."""
        source, target, adds = self.source, self.target, self.scaling.beta != 0
        assert self.request.epilogue
        if self.request.epilogue.needs_host:
            return target if source.gpu else source
        if is_even := virtual.is_even(x):
            narrowing = self.itemsize - self.request.itemsize
            prefers_source = narrowing > 0 or (narrowing == 0 and bool(source.gpu))
        else:
            found = trees.distinct_dtypes(trees.members(x))
            self.itemsize = max(dtypes.itemsize(dtypes.canonical(dtype)) for dtype in found)
            prefers_source = self.itemsize >= self.request.itemsize
        reaches_target = is_even or virtual.crosses_in_parts(x)
        if adds and not reaches_target:
            raise ValueError(
                "beta cannot add this virtual array to an out on another device: it has a fill on a GPU, or "
                "takes from a padded or mixed array; transfer it with device= first, and then add the result"
            )

        only_moved = None if self.call.scaling or self.conj else self.request.dtype
        is_x_aligned = source.are_aligned(trees.members(x), only_moved)
        is_out_aligned = self.call.out is None or target.are_aligned(trees.members(self.call.out))
        self.has_misaligned_items = not (is_x_aligned and is_out_aligned)
        source_can, target_can = is_x_aligned and not adds, is_out_aligned and reaches_target
        if not source_can and not target_can:
            raise refuse_misaligned("x" if is_out_aligned else "out")
        if source_can and (prefers_source or not target_can):
            return source
        self.is_in_parts = not is_even
        return target

    def input(self, array: Any) -> Side:
        return Side.of(array, self.input_groups, self.lengths, self.per_item)

    def result(self, array: Any) -> Side:
        return Side.of(array, self.result_groups, self.lengths, self.per_item)

    def choose_unit(self, *sides: Side) -> None:
        """Find the least box that can cross by itself, and refuse a `memory` that is too small for it."""
        unit, before = (1,) * len(self.lengths), None
        while unit != before:
            before = unit
            for side in sides:
                unit = side.widened(unit)
        unit_bytes = prod(unit) * self.itemsize // self.per_item
        least = planner.least_memory(unit_bytes, self.nbytes)
        if self.cap < least and self.memory is not None:
            raise TooLittleMemoryError(self.cap, "a transfer of this array", least)
        self.unit, self.buffer_bytes = unit, max(self.buffer_bytes, unit_bytes)

    def leader(self, source: Side, target: Side) -> Side:
        """The host's side, so that its threads copy long runs. Of two GPUs, one that then needs no kernel."""
        if self.is_in_parts or not self.source.gpu:
            return source
        is_ready = self.converter is not self.source and source.is_dense
        return source if self.target.gpu and (is_ready or target.strides is None) else target

    def staging(self, leader: Side, source: Side, is_pinned: bool) -> Staging:
        varies = self.converter is self.source and not all(map(is_number, self.scaling))
        if varies or source.strides is None or leader.strides is None or self.per_item > 1:
            return Staging(leader, frozenset(), is_pinned)
        repeated = [
            part for part, stride in enumerate(source.strides) if not stride and self.lengths[part] > 1
        ]
        return Staging(leader, frozenset(repeated), is_pinned)

    def staged(self, staging: Staging, slab: Region) -> Layout:
        """On the host. An axis that is repeated has stride 0."""
        leader = staging.leader
        shape, own = extents(leader.ranges(slab)), leader.strides
        strides, step = [0] * len(shape), self.itemsize
        for axis in reversed(leader.axes_by_stride):
            if axis not in staging.repeated:
                strides[axis] = -step if own and own[axis] < 0 else step
                step *= shape[axis]
        return Layout(shape, tuple(strides), self.dtype, self.itemsize, HOST)

    def slab(self, staging: Staging, other: Side, region: Region) -> Ints:
        """The extents of a region's slabs. `other` is the side that does not lead."""
        leader, unit, most = staging.leader, self.unit, self.buffer_bytes // self.itemsize * self.per_item
        lengths = tuple([1 if part in staging.repeated else n for part, n in enumerate(extents(region))])
        longest = None
        if leader.strides and leader.array.drop_pages:
            # The system maps whole pages, and more ahead of them, so it is the span that must be short.
            steps = {group[0]: abs(step) for group, step in zip(leader.groups, leader.strides, strict=True)}
            span_bytes = max(self.buffer_bytes, planner.SLAB_BYTES)
            longest = tuple([span_bytes // (steps.get(k) or 1) for k in range(len(lengths))])
        elif leader.strides and self.per_item == 1 and not staging.is_pinned:
            unit = planner.gpu_run(lengths, unit, other.order, self.itemsize, most)
        box = planner.grown(lengths, unit, leader.order, most, longest)
        return tuple([self.lengths[part] if part in staging.repeated else n for part, n in enumerate(box)])

    def lies_as_staged(self, end: End, side: Side, staging: Staging, staged: Layout) -> bool:
        """Whether the side's own bytes are those that cross."""
        if self.converter is end or side.strides is None or side.groups != staging.leader.groups:
            return False
        return same_strides(staged.shape, side.strides, staged.strides)

    def operation(self, end: End, source: Groups, target: Groups, lengths: Ints) -> Operation:
        """The work on one end, between arrays with these axes that hold a box of these lengths."""
        if self.per_item > 1 and source == target:
            return Transpose(tuple(range(len(source))))
        order = [part for group in source for part in group]
        axes = tuple([order.index(part) for group in target for part in group])
        parts = tuple([lengths[part] for part in order])
        arrangement = Arrangement(parts, tuple(map(len, source)), axes, tuple(map(len, target)))
        if self.per_item > 1:
            return Repack(arrangement)
        return (
            Transpose(arrangement, self.conj, self.request.dtype)
            if self.converter is end
            else Transpose(arrangement)
        )
