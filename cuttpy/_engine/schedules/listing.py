"""The layouts of many arrays, in a native table, and the checks that look at all of them."""

from collections.abc import Callable
from typing import Any

from ..._request import dtypes
from ..._request.layout import Ints, Layout
from ..._request.native import native
from ..._request.operations.batch import REFUSALS, blame, refuse_mixture
from ..overlap import check_no_self_overlap, share_bytes

Describe = Callable[[Any], tuple[int, Layout]]


class Listing:
    """Arrays of one dtype, on one device."""

    def __init__(self, first: Layout, table: native.Layouts) -> None:
        self.first, self.table = first, table

    def __getitem__(self, index: int) -> Layout:
        _, shape, strides = self.table[index]
        return Layout(shape, strides, *self.first[2:])

    def address(self, index: int) -> int:
        return int(self.table[index][0])


def read(
    name: str, arrays: list[Any], describe: Describe, stride_bytes: Callable[[int], int] | None
) -> Listing:
    """`describe` checks one array in full. With `stride_bytes`, which gives the unit of the library's strides
    from the item size, it is asked only about arrays whose fingerprint is unlike the first's."""

    def described(index: int) -> tuple[int, Layout]:
        try:
            return describe(arrays[index])
        except REFUSALS as error:
            raise blame(name, index, error) from None

    def like_the_first(index: int) -> tuple[int, Ints, Ints]:
        address, layout = described(index)
        if not dtypes.same(layout.dtype, first.dtype):
            raise refuse_mixture(name, index, "dtype", layout.dtype, first.dtype)
        if layout.device != first.device:
            raise refuse_mixture(name, index, "device", layout.device, first.device)
        return address, layout.shape, layout.strides

    first = described(0)[1]
    unit = stride_bytes(first.itemsize) if stride_bytes else 0
    return Listing(first, native.read_layouts(arrays, name == "out", first.itemsize, unit, like_the_first))


def check_no_self_overlaps(targets: Listing) -> None:
    for index in targets.table.not_nested():
        try:
            check_no_self_overlap(targets[index])
        except ValueError as error:
            raise blame("out", index, error) from None


def check_all_disjoint(sources: Listing, targets: Listing) -> None:
    def doubt(index: int, other: int, other_is_target: bool) -> None:
        name, others = ("out", targets) if other_is_target else ("xs", sources)
        question = f"out[{index}] overlaps {name}[{other}]"
        if share_bytes(
            targets.address(index), targets[index], others.address(other), others[other], question
        ):
            raise ValueError(f"{question}; each result needs memory of its own")

    targets.table.find_overlaps(sources.table, doubt)
