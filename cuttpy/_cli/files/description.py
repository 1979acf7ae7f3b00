"""What a file means, in terms that every format shares.

Each format reads its files into these classes, and writes them out through its own library. Nothing passes
from a source to a target in any other way, so a detail that is not described here cannot change a value.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._engine.stores import Claim, Store
from ..._request.layout import Ints
from .places import Place


class Compression(NamedTuple):
    """Only what is lossless for any bytes has a name here."""

    codec: str | None  # gzip, zstd, lz4, lz4hc, blosclz, bzip2, lzf or szip; None for none
    level: int = 4
    shuffle: Literal["byte", "bit"] | None = None
    blosc: int = 0  # the version of Blosc that wraps the codec, if one does
    checksum: bool = False


@dataclass(frozen=True)
class Variable:
    """An array with all that its file says about it.

    `source` holds the values and `operation` has the keywords of `transpose` that are still to be applied to
    them. Every other field describes the outcome of that.
    """

    place: Place  # of the source
    source: Store
    shape: Ints
    dtype: np.dtype[Any]
    operation: Mapping[str, Any] = field(default_factory=dict)
    memory: int = 0  # the limit of the whole process, in bytes

    dimensions: tuple[str | None, ...] | None = None
    unlimited: frozenset[str] = frozenset()  # those of the dimensions that can grow
    attributes: Mapping[str, Any] = field(default_factory=dict)  # with the packing, as CF names it
    missing: Any = None  # the stored value that marks a missing one
    fill: Any = None  # the value of an item that was never written
    is_cf: bool = False  # whether the source's usual reader masks and unpacks
    is_decoded: bool = False  # whether `source` gives masked and unpacked values already
    labels: Mapping[str, int] | None = None  # of an enumeration
    item_type: Any = None  # for items of varying length: `str`, or the dtype of their elements
    type_name: str | None = None  # netCDF's name for an enumeration, a record or a vector

    fortran: bool = False
    chunks: Ints | None = None  # None leaves them to the format
    shards: Ints | None = None
    compression: Compression | None = None

    original: Any = None  # the library's own object, for details that only the same format can keep
    neighbours: Callable[[], "Group"] | None = None  # the variables among which its coordinates are

    @property
    def nbytes(self) -> int:
        return prod(self.source.shape) * self.source.dtype.itemsize

    @property
    def axis_names(self) -> tuple[str | None, ...]:
        return self.dimensions or (None,) * len(self.shape)

    @property
    def has_dimensions(self) -> bool:
        """Whether every axis has a name."""
        return self.dimensions is not None and all(self.dimensions)

    def without(self, *names: str) -> "Variable":
        """The variable without these attributes."""
        return replace(
            self, attributes={key: each for key, each in self.attributes.items() if key not in names}
        )


@dataclass(frozen=True)
class Group:
    place: Place
    attributes: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Variable] = field(default_factory=dict)
    groups: Mapping[str, "Group"] = field(default_factory=dict)
    # netCDF defines dimensions apart from variables. None is the length of an unlimited one.
    dimensions: Mapping[str, int | None] = field(default_factory=dict)
    unreadable: tuple[str, ...] = ()  # what its library skipped, so that a copy would lack it

    def map(self, change: Callable[[Variable], Variable]) -> "Group":
        return replace(
            self,
            variables={name: change(each) for name, each in self.variables.items()},
            groups={name: each.map(change) for name, each in self.groups.items()},
        )


Node = Variable | Group
# What a format gives for a target: each variable, as that format stores it, and where its values go.
Outputs = list[tuple[Variable, Store]]


def variables_of(node: Node) -> Iterator[Variable]:
    if isinstance(node, Variable):
        yield node
        return
    yield from node.variables.values()
    for group in node.groups.values():
        yield from variables_of(group)


def claims_of(node: Node) -> Iterator[Claim]:
    """All the storage from which its values are read."""
    return (claim for variable in variables_of(node) for claim in variable.source.claims())
