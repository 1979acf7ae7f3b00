"""Transpose a .npy file of any size within a fixed amount of memory.

It is the planner's box once more, at the scale of a disk: read a box's source runs into one buffer,
transpose that into another, and write its destination runs.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import isqrt, prod
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from .._atomic import replacing
from .._ops import transpose
from .._planner.boxes import Box, Grower, chain, source_order
from .._planner.problem import DST, Problem, simplified
from .._request.axes import permutation
from .._request.devices import HOST
from .._request.key import make_key

PAGE_BYTES = 4096
# NumPy's default of 10,000 is too little for a record of many fields.
MOST_HEADER_BYTES = 1 << 20


def transpose_file(
    source: Path,
    target: Path,
    axes: Any,
    buffer_bytes: int,
    force: bool,
    report: Callable[[int, int], object],
) -> None:
    """`report` gets the bytes done so far and the total."""
    x = _open(source)
    order = permutation(axes, x.ndim)
    _check_target(source, target, force)
    with replacing(target) as writer, source.open("rb", buffering=0) as reader:
        shape = tuple(x.shape[axis] for axis in order)
        with warnings.catch_warnings(action="ignore"):  # that NumPy before 1.17 cannot read the header
            start = np.lib.format.open_memmap(writer.name, "w+", x.dtype, shape).offset
        if x.nbytes:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(writer.fileno(), start, x.nbytes)  # a full disk shows now, not in an hour
            problem = simplified(make_key(x.shape, order, x.itemsize, HOST, x.strides))
            done = 0
            for moved in _move_boxes(problem, reader, x.offset, writer, start, buffer_bytes):
                report(done := done + moved, x.nbytes)
        _check_target(source, target, force)


def _open(path: Path) -> Any:
    """The file as an array that is mapped, and never read."""
    with path.open("rb") as file:
        magic = file.read(len(np.lib.format.MAGIC_PREFIX))
    if magic != np.lib.format.MAGIC_PREFIX:
        cause = (
            "it is empty"
            if not magic
            else "it is a zip archive, as .npz files are"
            if magic[:2] == b"PK"
            else "it does not start like one"
        )
        raise ValueError(f"{path} is not a .npy file: {cause}")
    try:
        return np.lib.format.open_memmap(path, "r", max_header_size=MOST_HEADER_BYTES)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError) as error:
        cause = str(error).splitlines()[0][:200]
        if "Python objects" in cause:
            raise ValueError(f"{path} holds pickled Python objects, which cuttpy never loads") from None
        if "file size" in cause or "EOF: reading" in cause:
            raise ValueError(
                f"{path} is truncated: its header needs more than its {path.stat().st_size} bytes"
            ) from None
        raise ValueError(f"{path} has a damaged .npy header: {cause}") from None


def _check_target(source: Path, target: Path, force: bool) -> None:
    if target.exists() and target.samefile(source):
        raise ValueError(f"{target} is the input itself, which is never overwritten; choose another name")
    if target.is_file() and not force:
        raise ValueError(f"{target} exists; pass --force to replace it")


def _largest_box(problem: Problem, most_elements: int) -> Box:
    grower = Grower(problem.loops, source_order(problem.loops), range(len(problem.loops)), PAGE_BYTES)
    elements = most_elements
    # A short write costs more than a short read, so the destination gets the longer run.
    while prod(box := grower.grow(DST, isqrt(elements) * 5 // 4, elements)) > most_elements:
        elements = elements * 7 // 8
    return box


def _move_boxes(
    problem: Problem, reader: BinaryIO, src_start: int, writer: BinaryIO, dst_start: int, buffer_bytes: int
) -> Iterator[int]:
    """Yields the bytes of each box once it is written."""
    loops, size = problem.loops, problem.src_size
    box = _largest_box(problem, buffer_bytes // 2 // size)
    src_order, dst_order = source_order(loops), list(range(len(loops)))
    src_strides, dst_strides = [loop.src_stride for loop in loops], [loop.dst_stride for loop in loops]
    src_buffer, dst_buffer = (np.empty(prod(box) * size, np.uint8) for _ in range(2))

    for reversed_corner in product(*[range(0, loops[i].length, box[i]) for i in reversed(dst_order)]):
        corner = reversed_corner[::-1]
        extents = [min(box[i], loops[i].length - corner[i]) for i in dst_order]
        nbytes = prod(extents) * size
        for offset, part in _runs(src_buffer, src_order, src_strides, corner, extents, size):
            _transfer(os.preadv, reader, part, src_start + offset)
        src, dst = (
            buffer[:nbytes].view(f"V{size}").reshape([extents[i] for i in reversed(order)])
            for buffer, order in ((src_buffer, src_order), (dst_buffer, dst_order))
        )
        transpose(src, [src_order[::-1].index(i) for i in reversed(dst_order)], out=dst)
        for offset, part in _runs(dst_buffer, dst_order, dst_strides, corner, extents, size):
            _transfer(os.pwritev, writer, part, dst_start + offset)
        yield nbytes


def _runs(
    buffer: Any, order: list[int], strides: list[int], corner: Sequence[int], extents: list[int], size: int
) -> Iterator[tuple[int, memoryview]]:
    """One side's runs: where each is in the file, and its part of the buffer."""
    run = chain(order, extents, strides, size)
    run_bytes, memory = size * prod(extents[i] for i in run), memoryview(buffer)
    origin = sum(index * stride for index, stride in zip(corner, strides, strict=True))
    rows = [range(0, extents[i] * strides[i], strides[i]) for i in reversed(order[len(run) :])]
    for number, offsets in enumerate(product(*rows)):
        yield origin + sum(offsets), memory[number * run_bytes : (number + 1) * run_bytes]


def _transfer(call: Callable[[int, Any, int], int], file: BinaryIO, part: memoryview, offset: int) -> None:
    while part:
        if not (count := call(file.fileno(), [part], offset)):
            raise ValueError(f"{file.name} was truncated while it was being read")
        part, offset = part[count:], offset + count
