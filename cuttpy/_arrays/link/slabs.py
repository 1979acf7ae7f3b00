"""Move a region from one device to another, slab by slab.

Each slab is two ordinary operations and a copy. The slab is *staged* in between: dense, and with the same
layout on both devices.

    source -> pack -> staged -> copy -> staged -> unpack -> target

On the host, staged slabs are in a ring of pinned buffers, and on a GPU in two scratch arrays by turns. The
copies have a stream of their own, so the next slab is packed, and the last one unpacked, while this one
crosses. An array whose slab already has the staged layout is copied where it lies, if the copy engine can
reach it.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ..._engine.stores import Region, extents, grid, whole
from ..._engine.transfer import TooLittleMemoryError, in_turns
from ..._planner import link as planner
from ..._request.arrangement import Arrangement, in_groups, permuting
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.factors import Scaling, is_number
from ..._request.layout import Ints, Layout, same_strides
from ..._request.memory import memory_bytes
from ..._request.native import native
from ..._request.operations import Operation
from ..._request.operations.repack import Repack
from ..._request.operations.transfer import Transfer
from ..._request.operations.transpose import Transpose
from ..._request.requests import Request
from ..dispatch import apply, plain_factors
from .blocks import Block, Groups, Side
from .ends import End, bring_factor, check_apart, converting_end

# From the lowest and past the highest address of what a slab has touched of a mapped file.
DropPages = Callable[[int, int], None]


class Staging(NamedTuple):
    """How the slabs of a region are staged."""

    leader: Side  # They have its axes, in the order and directions that those have in its memory.
    repeated: frozenset[int]  # the parts along which the source has one value, which crosses once
    is_pinned: bool  # the host's array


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
        self.scaling = call.scaling or Scaling(1, 0)
        self.converter = converting_end(request, self.scaling.beta != 0, source, target)
        is_converted = self.converter is source
        self.dtype = request.dtype if is_converted else request.src.dtype
        self.itemsize = request.itemsize if is_converted else request.src.itemsize
        self.nbytes = prod(shape) * self.itemsize

        self.memory = call.operation.memory
        self.cap = planner.DEFAULT_MEMORY_BYTES if self.memory is None else memory_bytes(self.memory)
        self.buffer_bytes = planner.buffer_bytes(self.cap)
        host = next((end.library for end in (source, target) if not end.gpu), None)
        limit = host and host.threads and min(host.threads(), native.get_threads())
        self.threads = call.threads or limit or None
        self.drop_pages: DropPages | None = None
        self._factors: list[Any] = []
        self._scratch: dict[End, list[int]] = {source: [], target: []}

    def input(self, array: Any) -> Side:
        return Side.of(array, self.input_groups, self.lengths, self.per_item)

    def result(self, array: Any) -> Side:
        return Side.of(array, self.result_groups, self.lengths, self.per_item)

    # The plan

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

    def staging(
        self, source: Side, target: Side, is_pinned: bool = False, leads: Side | None = None
    ) -> Staging:
        if leads:
            leader = leads
        elif not (self.source.gpu and self.target.gpu):
            leader = target if self.source.gpu else source
        else:
            is_ready = self.converter is not self.source and _is_dense(source)
            leader = source if is_ready or target.strides is None else target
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

    def _slab(self, staging: Staging, other: Side, region: Region) -> Ints:
        leader, unit, most = staging.leader, self.unit, self.buffer_bytes // self.itemsize * self.per_item
        lengths = tuple([1 if part in staging.repeated else n for part, n in enumerate(extents(region))])
        longest = None
        if self.drop_pages and leader.strides:
            # The system maps whole pages, and more ahead of them, so it is the span that must be short.
            spans = {group[0]: abs(step) for group, step in zip(leader.groups, leader.strides, strict=True)}
            longest = tuple(
                [planner.MOST_BUFFER_BYTES // (spans.get(part) or 1) for part in range(len(lengths))]
            )
        elif leader.strides and self.per_item == 1 and not staging.is_pinned:
            unit = planner.gpu_run(lengths, unit, other.order, self.itemsize, most)
        box = planner.grown(lengths, unit, leader.order, most, longest)
        return tuple([self.lengths[part] if part in staging.repeated else n for part, n in enumerate(box)])

    def lies_as_staged(self, end: End, side: Side, staging: Staging, slab: Region, staged: Layout) -> bool:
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
        if self.converter is not end or not self.request.epilogue:
            return Transpose(arrangement)
        return Transpose(arrangement, self.request.epilogue.conj, self.request.dtype)

    # The work

    def open(self, out: Any) -> native.Link:
        """Bring the factors to where they are needed. `move` works only inside the context that this
        gives."""
        source, target = self.source, self.target
        self._factors = [1, 0]
        if self.converter and self.call.scaling:
            other = target if self.converter is source else source
            scaling, owners = plain_factors(
                self.call.scaling, self.call._replace(stream=self.converter.stream)
            )
            self._factors = [
                bring_factor(factor, owner, self.request, self.converter, other, self.cap)
                for factor, owner in zip((scaling.alpha, scaling.bias), owners, strict=True)
            ]
        for place, factor in enumerate(self._factors):
            check_apart(factor, out)
            if isinstance(factor, Block):
                self._factors[place] = factor.broadcast(self.arrangement.input_shape)
        self._gpus = [end for end in (source, target) if end.gpu]
        direction = "up" if not source.gpu else "across" if target.gpu else "down"
        ends = [(end.gpu, end.work, end.others) for end in self._gpus]
        self._link = native.Link(native.Direction[direction], ends, (source.owners, target.owners))
        return self._link

    def move(self, source: Side, target: Side, region: Region | None = None) -> None:
        """When this returns, the host's array is no longer in use, unless it is pinned."""
        region = whole(self.lengths) if region is None else region
        host = None if len(self._gpus) == 2 else target if self.source.gpu else source
        is_pinned = False
        if host and _is_dense(host) and not (self.converter and not self.converter.gpu):
            low, high = (block := host.cropped(region)).layout.span
            gpu = self.source.gpu or self.target.gpu
            assert gpu
            is_pinned = native.is_pinned(gpu, block.address + low, block.address + high)
        staging = self.staging(source, target, is_pinned)
        slab = self._slab(staging, target if staging.leader is source else source, region)
        start = partial(self._start, source, target, staging)
        # A kernel can be queued at once, but the host must wait for a slab before it unpacks it.
        in_turns(
            grid(region, slab, staging.leader.order), start, 1 if self.target.gpu else native.RING_BUFFERS
        )

    def _start(self, source: Side, target: Side, staging: Staging, slab: Region) -> Callable[[], object]:
        """Pack a slab and start its copy. The function that this gives unpacks it."""
        once = _once(slab, staging.repeated)
        layout = self.staged(staging, once)
        low, high = layout.span
        origin, packs, packed_in = self._place(self.source, source, staging, once, layout)
        if packs:
            self._copy(self.source, source, staging.leader.holding(once, origin), once)
        whole_layout = self.staged(staging, slab) if staging.repeated else layout
        into, unpacks, unpacked_from = self._place(self.target, target, staging, slab, whole_layout)

        if self.source.gpu:
            self._link.meet(0)
        self._link.copy(into.address + low, origin.address + low, high - low, max(packed_in, unpacked_from))
        if self.target.gpu:
            self._link.meet(len(self._gpus) - 1)

        def finish() -> None:
            if unpacked_from >= 0:
                self._link.wait(unpacked_from)
            if unpacks:
                self._copy(self.target, staging.leader.holding(slab, into), target, slab)

        return finish

    def _place(
        self, end: End, side: Side, staging: Staging, slab: Region, staged: Layout
    ) -> tuple[Block, bool, int]:
        """Where the staged slab is on this end; whether that is apart from the side's array; and the number
        of its pinned buffer, or -1."""
        if (end.gpu or staging.is_pinned) and self.lies_as_staged(end, side, staging, slab, staged):
            return side.cropped(slab), False, -1
        low, high = staged.span
        if end.gpu:
            # By the time that a copy or a kernel reuses one of the two, `meet` has ordered it after the last.
            turns = self._scratch[end]
            address = turns.pop(0) if len(turns) == 2 else end.allocate(min(self.buffer_bytes, self.nbytes))
            turns.append(address)
            buffer = -1
        else:
            buffer, address = self._link.take(high - low, self.buffer_bytes)
        return Block(address - low, Layout(*staged[:4], end.device), end.library), True, buffer

    def _copy(self, end: End, source: Side, target: Side, slab: Region) -> None:
        """Pack or unpack."""
        converts = self.converter is end
        for piece in (source if end is self.source else target).pieces(slab, self.unit):
            for cell in self._cells(piece, source) if converts else (piece,):
                alpha, bias = (
                    [self._share(each, source, cell) for each in self._factors] if converts else (1, 0)
                )
                x, out = source.cropped(cell), target.cropped(cell)
                operation = self.operation(end, source.groups, target.groups, extents(cell))
                beta = self.scaling.beta if converts else 0
                apply(operation, x, out, end.work, self.threads, alpha, beta, bias, True)
        if self.drop_pages and not end.gpu:
            block = (source if end is self.source else target).cropped(slab)
            self.drop_pages(*[block.address + edge for edge in block.layout.span])

    def _cells(self, piece: Region, source: Side) -> Any:
        """A factor may vary along one axis only, and a pattern may have split that one."""
        box = list(extents(piece))
        sides = [self.input(each) for each in self._factors if isinstance(each, Block)]
        varying = {part for side in sides for part, stride in enumerate(side.strides or ()) if stride}
        for part in sorted(varying, key=box.__getitem__)[:-1]:
            box[part] = 1
        return grid(piece, tuple(box), tuple(range(len(box))))

    def _share(self, factor: Any, source: Side, piece: Region) -> Any:
        """The factor for a piece of the source, with the same axes."""
        if not isinstance(factor, Block):
            return factor
        side = Side(factor, source.groups, self.lengths) if source.strides is None else self.input(factor)
        return side.cropped(piece).without_repeats()


def _once(slab: Region, repeated: frozenset[int]) -> Region:
    """The slab, with only the first index of each repeated part."""
    if not repeated:
        return slab
    return tuple([slice(cut.start, cut.start + 1) if k in repeated else cut for k, cut in enumerate(slab)])


def _is_dense(side: Side) -> bool:
    """Whether its items fill their span, in any order and direction."""
    if side.strides is None:
        return False
    step = side.array.layout.itemsize
    for axis in reversed(side.axes_by_stride):
        if (length := side.array.shape[axis]) > 1 and side.strides[axis]:
            if abs(side.strides[axis]) != step:
                return False
            step *= length
    return True
