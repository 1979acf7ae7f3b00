"""Choose the slabs in which an array crosses the link between two devices.

A slab fills one buffer. It follows the order in memory of the side that packs it, or unpacks it, which is the
host wherever there is one: its threads then copy long runs, and the GPU, whose memory is some 60 times as
fast as the link, does the permuting. Axes here are the parts of the input, as in transfers.py.
"""

from math import prod

from .._request.layout import Ints
from .._request.native import native
from .transfers import FLOOR_BYTES, MIB

DEFAULT_MEMORY_BYTES = 64 * MIB
# A slab must be long enough to hide the cost of its few calls. But nothing overlaps the first slab or the
# last, so only a large array gets the longer kind.
SLAB_BYTES, LONG_SLAB_BYTES, LARGE_ARRAY_BYTES = 8 * MIB, 16 * MIB, 256 * MIB
# A slab also holds runs of the GPU's array, so that the kernel reads or writes whole cache lines.
GPU_RUN_BYTES = 128
# That is given up before the host's runs become shorter than this.
HOST_RUN_BYTES = 4 << 10
# A slab that cuts a long axis does so at a multiple of this, which keeps the next slab's runs aligned.
ALIGNMENT_ITEMS = 32


def buffer_bytes(memory: int, nbytes: int) -> int:
    return min(LONG_SLAB_BYTES if nbytes >= LARGE_ARRAY_BYTES else SLAB_BYTES, memory // native.RING_BUFFERS)


def least_memory(unit_bytes: int, nbytes: int) -> int:
    """The least in which each buffer holds a unit, and which does not cut `nbytes` into many thousand
    slabs."""
    return max(native.RING_BUFFERS * unit_bytes, min(FLOOR_BYTES, nbytes // 1000))


def gpu_run(lengths: Ints, unit: Ints, order: Ints, itemsize: int, most: int) -> Ints:
    """The multiple of `unit` that is one run of a GPU's array with this `order`, where a slab of `most` items
    has room for it."""
    items = max(1, GPU_RUN_BYTES // itemsize)
    return grown(lengths, unit, order, items) if most * itemsize >= items * HOST_RUN_BYTES else unit


def grown(lengths: Ints, unit: Ints, order: Ints, most: int, longest: Ints | None = None) -> Ints:
    """The largest multiple of `unit` with at most `most` items, that takes the last axes of `order` whole.
    No axis grows beyond its entry in `longest`."""
    box = list(unit)
    for part in reversed(order):
        extent = min(box[part] * (most // prod(box)), (longest or lengths)[part])
        if extent >= lengths[part]:
            box[part] = lengths[part]
            continue
        times = extent // box[part]
        box[part] *= max(1, times - times % ALIGNMENT_ITEMS * (times >= 8 * ALIGNMENT_ITEMS))
        break
    return tuple(box)
