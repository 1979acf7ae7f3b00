"""How a box lies in a thread's buffer while it is exchanged: each of its runs is a row."""

from typing import NamedTuple

from ..boxes import ceil_div
from ..problem import Loop
from .steps import Pattern

_LINE_BYTES = 64


class Buffer(NamedTuple):
    runs: Pattern  # from the array to the buffer
    strides: dict[int, int]  # in the buffer, for each in the array
    nbytes: int


def buffer_for(box: Pattern) -> Buffer:
    """For the box's source side."""
    strides, size, run_bytes = {}, box.item_bytes, box.item_bytes
    rows: list[Loop] = []
    for length, stride, _ in sorted(box.loops, key=lambda loop: loop.src_stride):
        if stride == run_bytes:
            run_bytes *= length
        else:
            if not rows and size > _LINE_BYTES:
                # An odd number of lines apart, rows spread over all of the cache's sets.
                size = (ceil_div(size, _LINE_BYTES) | 1) * _LINE_BYTES
            rows.append(Loop(length, stride, size))
        strides[stride] = size
        size *= length
    return Buffer(Pattern(run_bytes, tuple(rows)), strides, size + -size % _LINE_BYTES)


def between_buffers(box: Pattern) -> Pattern:
    src, dst = buffer_for(box).strides, buffer_for(box.undone()).strides
    return Pattern(box.item_bytes, tuple([Loop(n, src[one], dst[other]) for n, one, other in box.loops]))
