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
from typing import Any

from ..._backends import cpu
from ..._engine.stores import Region, extents, grid, whole
from ..._engine.transfer import in_turns
from ..._request import virtual as trees
from ..._request.call import Call
from ..._request.factors import is_by_parts, make_scaling
from ..._request.layout import Ints, Layout, c_strides
from ..._request.native import native
from ..._request.operations.batch import Batch
from ..._request.operations.transpose import Transpose
from ..dispatch import apply, plain_factors, route
from . import virtual
from .blocks import Block, Side, pieces
from .ends import End, bring_factor, check_apart
from .staging import Crossing, Staging

# It packs or unpacks a slab, given the lowest address of its staged bytes.
_Work = Callable[[Region, int], None]
_NO_BUFFER = -1


class Slabs:
    """The work of one crossing. `move` may be called only inside the context `link`."""

    def __init__(self, crossing: Crossing, out: Any) -> None:
        """`out` is the target's memory, if it has any."""
        self.crossing, call = crossing, crossing.call
        self.source, self.target = source, target = crossing.source, crossing.target
        self._gpus = [end for end in (source, target) if end.gpu]
        self._scratch: dict[End, list[int]] = {source: [], target: []}
        limit = next((end.library.threads for end in (source, target) if not end.gpu), None)
        self._threads = call.threads or (min(limit(), native.get_threads()) if limit else None)

        self._factors: list[Any] = [1, 0]
        if (end := crossing.converter) and call.scaling:
            scaling, owners = plain_factors(call.scaling, call._replace(stream=end.stream))
            for place, factor in enumerate((scaling.alpha, scaling.bias)):
                other = target if end is source else source
                factor = bring_factor(factor, owners[place], crossing.request, end, other, crossing.cap)
                check_apart(factor, out)
                self._factors[place] = self._by_parts(factor) if isinstance(factor, Block) else factor

        direction = "up" if not source.gpu else "across" if target.gpu else "down"
        ends = [(end.gpu, end.work, end.others) for end in self._gpus]
        self.link = native.Link(native.Direction[direction], ends, (source.owners, target.owners))

    def move(self, source: Side, target: Side, region: Region | None = None) -> None:
        """When this returns, the host's array is no longer in use, unless it is pinned."""
        crossing = self.crossing
        region = whole(crossing.lengths) if region is None else region
        staging = crossing.staging(
            crossing.leader(source, target), source, self._is_pinned(source, target, region)
        )
        slab = crossing.slab(staging, target if staging.leader is source else source, region)
        if crossing.is_in_parts:
            start = partial(self._start_in_parts, source, target)
        else:
            start = partial(self._start, source, target, staging, {})
        # A kernel can be queued at once, but the host must wait for a slab before it unpacks it.
        in_turns(
            grid(region, slab, staging.leader.order), start, 1 if self.target.gpu else native.RING_BUFFERS
        )

    def _is_pinned(self, source: Side, target: Side, region: Region) -> bool:
        """Whether the host's array is, where that would save packing it."""
        host, side = (self.target, target) if self.source.gpu else (self.source, source)
        if host.gpu or host is self.crossing.converter or not side.is_dense:
            return False
        block, gpu = side.cropped(region), self._gpus[0].gpu
        assert gpu
        return native.is_pinned(gpu, *[block.address + edge for edge in block.layout.span])

    # A slab's way across

    def _start(
        self, source: Side, target: Side, staging: Staging, known: dict[Ints, Any], slab: Region
    ) -> Callable[[], object]:
        """Pack a slab and start its copy. The function that this gives unpacks it. Little runs here, because
        each slab has driven the interpreter out of the cache: `known` has the rest, for each shape of
        slab."""
        if (shape := extents(slab)) not in known:
            pack = self._work(self.source, source, staging, staging.once(slab))
            known[shape] = (
                self.crossing.staged(staging, slab).span,
                pack,
                self._work(self.target, target, staging, slab),
            )
        (low, high), pack, unpack = known[shape]
        origin, packed_in = (
            self._buffer(self.source, high - low) if pack else (source.address(slab) + low, _NO_BUFFER)
        )
        if pack:
            pack(staging.once(slab), origin)
        into, buffer = (
            self._buffer(self.target, high - low) if unpack else (target.address(slab) + low, _NO_BUFFER)
        )
        self._send(into, origin, high - low, max(packed_in, buffer))
        return partial(self._finish, buffer, unpack, slab, into)

    def _start_in_parts(self, source: Side, target: Side, slab: Region) -> Callable[[], object]:
        """The same for a virtual array whose even parts cross one after another (virtual.py)."""
        tree = source.cropped(slab)
        parts, nbytes, places = virtual.even_parts(tree), 0, {}
        layouts = [_packed(part) for part in parts]
        # With the widest items first, each part is aligned.
        for number in sorted(range(len(parts)), key=lambda number: -layouts[number].itemsize):
            places[number], nbytes = nbytes, nbytes + prod(layouts[number].shape) * layouts[number].itemsize

        def copies(end: End, address: int) -> list[Block]:
            return [
                Block(address + places[number], layout._replace(device=end.device), end.library)
                for number, layout in enumerate(layouts)
            ]

        def unpack(slab: Region, address: int) -> None:
            rebuilt = virtual.over(tree, iter(copies(self.target, address)))
            starts = tuple([cut.start for cut in source.ranges(slab)])
            self._apply(self.target, source._replace(array=rebuilt, starts=starts), target, slab)

        origin, packed_in = self._buffer(self.source, nbytes)
        self._pack_parts(parts, copies(self.source, origin))
        into, buffer = self._buffer(self.target, nbytes)
        self._send(into, origin, nbytes, max(packed_in, buffer))
        return partial(self._finish, buffer, unpack, slab, into)

    def _buffer(self, end: End, nbytes: int) -> tuple[int, int]:
        """The address of room for a staged slab, and the number of its pinned buffer."""
        if not end.gpu:
            number, address = self.link.take(nbytes, self.crossing.buffer_bytes)
            return address, number
        # By the time that a copy or a kernel reuses one of the two, `meet` has ordered it after the last.
        turns = self._scratch[end]
        most = min(self.crossing.buffer_bytes, self.crossing.nbytes)
        turns.append(turns.pop(0) if len(turns) == 2 else end.allocate(most))
        return turns[-1], _NO_BUFFER

    def _send(self, to: int, origin: int, nbytes: int, buffer: int) -> None:
        if self.source.gpu:
            self.link.meet(0)
        if nbytes:
            self.link.copy(to, origin, nbytes, buffer)
        if self.target.gpu:
            self.link.meet(len(self._gpus) - 1)

    def _finish(self, buffer: int, unpack: _Work | None, slab: Region, address: int) -> None:
        if buffer != _NO_BUFFER:
            self.link.wait(buffer)
        if unpack:
            unpack(slab, address)

    # Packing and unpacking

    def _work(self, end: End, side: Side, staging: Staging, first: Region) -> _Work | None:
        """What an end does with each slab that has the shape of `first`. None if those cross as they lie."""
        crossing, packs = self.crossing, end is self.source
        layout = crossing.staged(staging, first)._replace(device=end.device)
        if (end.gpu or staging.is_pinned) and crossing.lies_as_staged(end, side, staging, layout):
            return None
        low = layout.span[0]

        def sides(slab: Region, address: int) -> tuple[Side, Side]:
            staged = staging.leader.holding(slab, Block(address - low, layout, end.library))
            return (side, staged) if packs else (staged, side)

        if side.strides is None:
            return lambda slab, address: self._apply(end, *sides(slab, address), slab)
        bound, x, beta = None, None, crossing.scaling.beta * (crossing.converter is end)
        span = side.cropped(first).layout.span if side.array.drop_pages else None

        def run(slab: Region, address: int) -> None:
            nonlocal bound, x
            own, staged = side.address(slab), address - low
            alpha, bias = self._shares(end, side if packs else None, slab)
            if bound is None:
                bound, x = self._bind(end, *sides(slab, address), slab, make_scaling(alpha, beta, True, bias))
            bound.run(x, own if packs else staged, x, staged if packs else own, end.work, alpha, beta, bias)
            if span:
                side.array.drop_pages(own + span[0], own + span[1])

        return run

    def _bind(
        self, end: End, source: Side, target: Side, slab: Region, scaling: Any
    ) -> tuple[native.Bound, Block]:
        """The operation on a slab, and that slab's input."""
        x, out, held = source.cropped(slab), target.cropped(slab), None
        operation = self.crossing.operation(end, source.groups, target.groups, extents(slab))
        if not end.gpu and isinstance(operation, Transpose):
            key = operation.request(x.layout, scaling).key(out.layout.strides)
            held = cpu.as_part_of(key, self.crossing.nbytes)
        call = Call(operation, x, out, end.work, self._threads or 0, scaling, None, None, held, True)
        return route(call, True), x

    def _apply(self, end: End, source: Side, target: Side, slab: Region) -> None:
        """Pack or unpack where one side is virtual, and each slab is another tree."""
        crossing = self.crossing
        beta = crossing.scaling.beta * (crossing.converter is end)
        for piece in pieces(slab, crossing.unit, source, target):
            x, out = source.cropped(piece), target.cropped(piece)
            operation = crossing.operation(end, source.groups, target.groups, extents(piece))
            alpha, bias = self._shares(end, source, piece)
            apply(operation, x, out, end.work, self._threads, alpha, beta, bias, True)
            _drop_pages(x, out)

    def _pack_parts(self, parts: list[Any], copies: list[Block]) -> None:
        pairs = [(part, copy) for part, copy in zip(parts, copies, strict=True) if 0 not in part.shape]
        # One batch shares many small parts among the threads, and plans none of them.
        plain = [pair for pair in pairs if type(pair[0]) is Block and pair[1].dtype is pairs[0][1].dtype]
        if not self.source.gpu and len(plain) > 1:
            xs, outs = map(list, zip(*plain, strict=True))
            batch = Batch([tuple(range(len(x.shape))) for x in xs], [1], False, None)
            route(Call(batch, xs, outs, None, self._threads or 0, plain=True))
            pairs = [
                pair for pair in pairs if not (type(pair[0]) is Block and pair[1].dtype is outs[0].dtype)
            ]
        for part, copy in pairs:
            apply(
                Transpose(tuple(range(len(part.shape)))),
                part,
                copy,
                self.source.work,
                self._threads,
                plain=True,
            )
        _drop_pages(*parts)

    def _by_parts(self, factor: Block) -> tuple[Side, Block | None]:
        """A factor with an axis for each part; and broadcast to the input, unless it goes by the parts."""
        crossing = self.crossing
        if is_by_parts(factor, crossing.arrangement):
            groups = tuple([(part,) for part in range(len(crossing.lengths))])
            return Side(factor.broadcast(crossing.lengths), groups, crossing.lengths), None
        spread = factor.broadcast(crossing.arrangement.input_shape)
        return crossing.input(spread), spread

    def _shares(self, end: End, source: Side | None, piece: Region) -> list[Any]:
        """`alpha` and `bias` for a piece of the source of that end's operation."""

        def share(side: Side, spread: Block | None) -> Block:
            if spread and source and not source.is_by_parts:
                side = Side(spread, source.groups, source.lengths)
            return side.cropped(piece).without_repeats()  # type: ignore[no-any-return]

        if self.crossing.converter is not end:
            return [1, 0]
        return [share(*each) if type(each) is tuple else each for each in self._factors]


def _packed(x: Any) -> Layout:
    """That of a dense copy of a Block, or of a virtual array of one dtype."""
    layout: Layout = trees.members(x)[0].layout
    return Layout(x.shape, c_strides(x.shape, layout.itemsize), *layout[2:])


def _drop_pages(*arrays: Any) -> None:
    for block in (member for array in arrays for member in trees.members(array) if member.drop_pages):
        block.drop_pages(*[block.address + edge for edge in block.layout.span])
