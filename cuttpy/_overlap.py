"""Refuse an `out` that overlaps the input or itself. Only addresses are looked at, so any device will do."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._planner.key import Ints, reach
from ._request import MEMO_SIZE

# The exact question is NP-hard. This much search takes a few milliseconds.
_MAX_WORK: Any = 100_000

# An address, a shape, strides and an item size.
Extent = tuple[int, Ints, Ints, int]


@lru_cache(MEMO_SIZE)
def span(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    return (0, 0) if 0 in shape or not itemsize else reach(list(zip(shape, strides, strict=True)), itemsize)


def _share(a: Extent, b: Extent, question: str) -> bool:
    def stand_in(address: int, shape: Ints, strides: Ints, itemsize: int) -> Any:
        interface = {"data": (address, True), "shape": shape, "strides": strides, "typestr": f"|V{itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))

    try:
        return np.shares_memory(stand_in(*a), stand_in(*b), max_work=_MAX_WORK)
    except (np.exceptions.TooHardError, OverflowError):
        raise ValueError(f"cannot tell in reasonable time whether {question}; use a separate out") from None


def check_disjoint(x: Extent, out: Extent) -> None:
    (x_low, x_high), (out_low, out_high) = span(*x[1:]), span(*out[1:])
    if max(x[0] + x_low, out[0] + out_low) >= min(x[0] + x_high, out[0] + out_high):
        return
    if _share(x, out, "out overlaps the input"):
        raise ValueError("out overlaps the input; there is no in-place transpose, so use a separate array")


@lru_cache(MEMO_SIZE)
def check_no_self_overlap(shape: Ints, strides: Ints, itemsize: int) -> None:
    if 0 in shape or not itemsize:
        return
    axes = sorted((abs(stride), length) for length, stride in zip(shape, strides, strict=True) if length > 1)
    below, base = itemsize, 1 << 12
    for k, (stride, length) in enumerate(axes):
        # Two items that collide differ in some last axis; move the lower of them to index 0 of that one.
        if stride < below:
            inner_strides, inner = tuple(s for s, _ in axes[:k]), tuple(n for _, n in axes[:k])
            first = base, inner, inner_strides, itemsize
            others = base + stride, (*inner, length - 1), (*inner_strides, stride), itemsize
            if _share(first, others, "out overlaps itself"):
                raise ValueError(
                    f"out overlaps itself (shape {shape}, strides {strides}); a broadcast or windowed "
                    "array cannot hold a result"
                )
        below += (length - 1) * stride
