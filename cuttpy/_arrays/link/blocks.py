"""Plain memory on any device, as an array that can be cut into slabs without its library."""

from collections.abc import Iterator
from math import gcd, lcm, prod
from typing import Any, NamedTuple

import numpy as np

from ..._engine.library import Allocator, Fingerprint, Library
from ..._engine.stores import Region, extents, grid, ranges
from ..._request import dtypes
from ..._request.arrangement import split_strides
from ..._request.devices import HOST, gpu_number
from ..._request.dtypes import DType
from ..._request.keywords import stream_handle
from ..._request.layout import Ints, Layout, c_strides, packed_strides
from ..._request.native import native
from .virtual import cropped

Groups = tuple[Ints, ...]
BYTE = np.dtype(np.uint8)
# Binding looks at addresses only to tell that two arrays are apart. These are beyond any real one.
NOWHERE, ELSEWHERE = 1 << 60, 1 << 62


class Block:
    """An address and a layout. It owns nothing, and `library` allocates what an operation on it needs."""

    __slots__ = "address", "drop_pages", "layout", "library"

    def __init__(self, address: int, layout: Layout, library: Library, drop_pages: Any = None) -> None:
        """`drop_pages` is the library's `page_dropper` for the array that this is a part of."""
        self.address, self.layout, self.library, self.drop_pages = address, layout, library, drop_pages

    @property
    def shape(self) -> Ints:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    def view(self, shape: Ints, strides: Ints, offset: int = 0) -> "Block":
        return Block(
            self.address + offset, Layout(shape, strides, *self.layout[2:]), self.library, self.drop_pages
        )

    def cropped(self, index: Region) -> "Block":
        strides = self.layout.strides
        offset = sum([cut.start * stride for cut, stride in zip(index, strides, strict=True)])
        return self.view(extents(index), strides, offset)

    def broadcast(self, shape: Ints) -> "Block":
        own = [stride * (length != 1) for length, stride in zip(*self.layout[:2], strict=True)]
        return self.view(shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def without_repeats(self) -> "Block":
        """The reverse of `broadcast`, at the same rank."""
        shape, strides = self.layout[:2]
        return self.view(tuple([n if step else 1 for n, step in zip(shape, strides, strict=True)]), strides)


class _Owning(Block):
    """A temporary that an operation on Blocks has asked for."""

    __slots__ = ("owner",)

    def __init__(self, address: int, layout: Layout, library: Library, owner: Any) -> None:
        super().__init__(address, layout, library)
        self.owner = owner


def allocate_bytes(library: Library, nbytes: int, device: str, stream: Any) -> tuple[Any, int]:
    """An array that owns them, and their address."""
    if device == HOST:
        return (array := np.empty(nbytes, BYTE)), native.address(array)
    return library.allocator((nbytes,), BYTE, device)(None, stream)  # type: ignore[no-any-return]


class _Blocks(Library):
    name, has_kernels, types = "staged", True, (Block, _Owning)
    stream = staticmethod(stream_handle)

    @staticmethod
    def fingerprint(x: Block) -> Fingerprint:
        shape, strides, dtype, _, device = x.layout
        gpu = gpu_number(device)
        return x.address, -1 if gpu is None else gpu, 0, dtype, shape, strides

    fingerprint_out = fingerprint

    def describe(self, x: Block) -> tuple[int, Layout]:
        return x.address, x.layout

    def allocator(self, shape: Ints, dtype: DType | None, device: str, fortran: bool = False) -> Allocator:
        def allocate(x: Block, stream: Any) -> tuple[Any, int]:
            kind = x.dtype if dtype is None else dtype
            itemsize = dtypes.itemsize(kind)
            owner, address = allocate_bytes(x.library, prod(shape) * itemsize, device, stream)
            strides = (packed_strides if fortran else c_strides)(shape, itemsize)
            return _Owning(address, Layout(shape, strides, kind, itemsize, device), x.library, owner), address

        return allocate

    def is_writable(self, out: Block) -> bool:
        return True


LIBRARY = _Blocks()


class Side(NamedTuple):
    """An array, and the parts of the input that make up each of its axes. Regions count parts."""

    array: Any
    groups: Groups
    lengths: Ints
    per_item: int = 1  # how many values of the last axis an item holds
    starts: Ints = ()  # the index of the first item of `array`, where it holds only some of the side

    @classmethod
    def of(cls, array: Any, groups: Groups, lengths: Ints, per_item: int = 1) -> "Side":
        """A Block gets an axis for each part, in the input's order, so that any region is a view of it. Only
        parts that share an item stay together."""
        if not isinstance(array, Block):
            return cls(array, groups, lengths, per_item)
        shape, strides = array.layout[:2]
        last: Groups = ()
        if per_item > 1:
            tails = [groups[-1][place:] for place in reversed(range(len(groups[-1])))]
            last = (next(tail for tail in tails if not prod([lengths[part] for part in tail]) % per_item),)
            items = prod([lengths[part] for part in last[0]]) // per_item
            groups = (*groups[:-1], groups[-1][: -len(last[0])])
            shape, strides = (items,), (*strides[:-1], strides[-1] * items)
        parts = [part for group in groups for part in group]
        found = split_strides(strides, tuple([lengths[part] for part in parts]), tuple(map(len, groups)))
        parts, by_part = sorted(parts), dict(zip(parts, found, strict=True))
        block = array.view(
            (*[lengths[part] for part in parts], *shape[: len(last)]),
            (*[by_part[part] for part in parts], *array.layout.strides[-1:][: len(last)]),
        )
        return cls(block, (*[(part,) for part in parts], *last), lengths, per_item)

    @property
    def strides(self) -> Ints | None:
        return self.array.layout.strides if isinstance(self.array, Block) else None

    @property
    def axes_by_stride(self) -> list[int]:
        """From the slowest to the fastest. An axis that repeats its items counts as the slowest."""
        strides = self.strides or (0,) * len(self.groups)
        return sorted(range(len(strides)), key=lambda axis: -(abs(strides[axis]) or float("inf")))

    @property
    def is_by_parts(self) -> bool:
        return all(len(group) == 1 for group in self.groups)

    @property
    def is_dense(self) -> bool:
        """Whether its items fill their span, in any order and direction."""
        if self.strides is None:
            return False
        step = self.array.layout.itemsize
        for axis in reversed(self.axes_by_stride):
            if (length := self.array.shape[axis]) > 1 and self.strides[axis]:
                if abs(self.strides[axis]) != step:
                    return False
                step *= length
        return True

    @property
    def order(self) -> Ints:
        return tuple([part for axis in self.axes_by_stride for part in self.groups[axis]])

    def ranges(self, region: Region) -> Region:
        """The region must be one range on each axis."""
        index = ranges(self.groups, self.lengths, region)
        if self.starts:
            index = tuple(
                [slice(cut.start - at, cut.stop - at) for cut, at in zip(index, self.starts, strict=True)]
            )
        if self.per_item == 1:
            return index
        return (*index[:-1], slice(index[-1].start // self.per_item, index[-1].stop // self.per_item))

    def cropped(self, region: Region) -> Any:
        return cropped(self.array, self.ranges(region))

    def address(self, region: Region) -> int:
        """That of the region's first item, in a Block."""
        block: Block = self.array
        index, strides = region if self.per_item == 1 else self.ranges(region), block.layout.strides
        return block.address + int(sum([cut.start * step for cut, step in zip(index, strides, strict=True)]))

    def holding(self, region: Region, block: Block) -> "Side":
        """A side of which only `region` exists. That is `block`, which has the axes of this one."""
        starts = [cut.start for cut in self.ranges(region)]
        offset = sum([start * stride for start, stride in zip(starts, block.layout.strides, strict=True)])
        block = block.view(block.shape, block.layout.strides, -offset)
        # Where items hold several values, the same axes let them be copied as items.
        return self._replace(array=block) if self.per_item > 1 else Side.of(block, self.groups, self.lengths)

    def widened(self, box: Ints) -> Ints:
        """The least multiple of `box` whose grid cuts no item, and is one range on each axis."""
        wider = list(box)
        for group in self.groups:
            first = next((place for place, part in enumerate(group) if wider[part] > 1), len(group))
            for part in group[first + 1 :]:
                wider[part] = self.lengths[part]
        room = self.per_item
        for part in reversed(self.groups[-1] if room > 1 else ()):
            length = self.lengths[part]
            if length % room == 0:
                wider[part] = min(length, lcm(wider[part], room))
                break
            wider[part], room = length, room // gcd(room, length)
        return tuple(wider)


def pieces(region: Region, unit: Ints, *sides: Side) -> Iterator[Region]:
    """The region, in boxes that are each one range on each axis of the sides. `unit` must be such a box."""
    box, before = list(extents(region)), None
    while box != before:
        before = box.copy()
        for side in sides:
            for group in side.groups:
                is_whole = True
                for part in reversed(group):
                    box[part] = box[part] if is_whole else unit[part]
                    is_whole = is_whole and box[part] == side.lengths[part]
    return grid(region, tuple(box), tuple(range(len(box))))
