"""A strided copy of the array onto itself, where the outer loops have the same order on both sides.

No copy may overlap itself, and going by way of the scratch would move every byte twice. So only the first
chunk goes there. Each of the others lands where the one before it was, and the first comes back last:

    [ 0 | 1 | 2 | 3 ]   ->   [ 1' | 2' | 3' | 0' ]

That leaves the result rotated by one chunk, which a move of runs undoes at no cost.
"""

from typing import NamedTuple

from ..boxes import ceil_div
from ..problem import Loop
from .steps import Copy, Loops, Pattern, fused, offsets

# Chunks that start on such a multiple are all aligned alike, and so share their launch.
_ROUND = 16


class Slide(NamedTuple):
    copies: list[Copy]
    turn_bytes: int  # the first chunk, and the scratch that is used


def slide_down(atom: Pattern, outer: Loops, chunk_bytes: int) -> Slide:
    """The destination is packed, and left rotated. The source may have gaps. No chunk splits an `atom`."""
    chunks, total = _chunks(atom, fused(outer), chunk_bytes), Pattern(atom.nbytes, outer).nbytes
    turn = chunks[0].pattern.nbytes
    first = Copy(chunks[0].pattern, 0, 0, to_scratch=True)
    others = [Copy(pattern, src, dst - turn) for pattern, src, dst, _, _ in chunks[1:]]
    return Slide([first, *others, Copy(Pattern(turn, ()), 0, total - turn, from_scratch=True)], turn)


def slide_up(atom: Pattern, outer: Loops, chunk_bytes: int) -> Slide:
    """The source is packed, and must be rotated. The destination may have gaps."""
    copies, turn = slide_down(atom.undone(), Pattern(0, outer).undone().loops, chunk_bytes)
    return Slide([copy.undone() for copy in reversed(copies)], turn)


def _chunks(atom: Pattern, outer: Loops, chunk_bytes: int) -> list[Copy]:
    """In order, and none larger than the first."""
    while outer and atom.nbytes * outer[0].length <= chunk_bytes:
        atom, outer = Pattern(atom.item_bytes, (*atom.loops, outer[0])), outer[1:]
    if not outer:
        return [Copy(atom, 0, 0)]
    length, src_stride, dst_stride = outer[0]
    extent = ceil_div(length, ceil_div(length, chunk_bytes // atom.nbytes))
    if (rounded := ceil_div(extent, _ROUND) * _ROUND) < length and rounded * atom.nbytes <= chunk_bytes:
        extent = rounded
    elif extent > 4 * _ROUND:
        extent -= extent % _ROUND
    patterns = {
        n: Pattern(atom.item_bytes, (*atom.loops, Loop(n, src_stride, dst_stride)))
        for n in (extent, length % extent)
    }
    return [
        Copy(patterns[min(extent, length - i)], src + i * src_stride, dst + i * dst_stride)
        for src, dst in offsets(outer[1:])
        for i in range(0, length, extent)
    ]
