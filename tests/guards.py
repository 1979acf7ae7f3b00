"""Arrays between pages that cannot be touched."""

import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds


def fenced(view, at_end):
    """A copy with the same strides, whose span ends at a page that cannot be touched, or starts after one."""
    low, high = byte_bounds(view)
    page, inside = mmap.PAGESIZE, -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    start = page + (inside - (high - low)) * at_end
    ctypes.memmove(memory.ctypes.data + start, low, high - low)
    for guard in 0, page + inside:
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(page), 0)
            == 0
        )
    return np.ndarray(view.shape, view.dtype, memory, start + view.ctypes.data - low, view.strides)
