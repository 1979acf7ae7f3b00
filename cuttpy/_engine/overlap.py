"""Refuse an `out` that overlaps the input or itself. Only addresses are looked at, so any device will do."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .._request.layout import Layout

# The exact question is NP-hard. This much search takes a few milliseconds.
_MAX_WORK: Any = 100_000


def share_bytes(a_address: int, a: Layout, b_address: int, b: Layout, question: str) -> bool:
    def stand_in(address: int, layout: Layout) -> Any:
        fields = {"shape": layout.shape, "strides": layout.strides, "typestr": f"|V{layout.itemsize}"}
        return np.asarray(
            SimpleNamespace(__array_interface__=fields | {"data": (address, True), "version": 3})
        )

    (a_low, a_high), (b_low, b_high) = a.span, b.span
    if max(a_address + a_low, b_address + b_low) >= min(a_address + a_high, b_address + b_high):
        return False
    try:
        return np.shares_memory(stand_in(a_address, a), stand_in(b_address, b), max_work=_MAX_WORK)
    except (np.exceptions.TooHardError, OverflowError):
        raise ValueError(f"cannot tell in reasonable time whether {question}; use a separate out") from None


def check_disjoint(x_address: int, x: Layout, out_address: int, out: Layout) -> None:
    if share_bytes(x_address, x, out_address, out, "out overlaps the input"):
        raise ValueError(
            "out overlaps the input; use a separate array, or cuttpy.transpose_inplace(x, axes) to transpose "
            "an array in its own memory"
        )


def check_no_self_overlap(out: Layout) -> None:
    if 0 in out.shape or not out.itemsize:
        return
    axes = sorted([(abs(stride), n) for n, stride in zip(out.shape, out.strides, strict=True) if n > 1])
    below, base = out.itemsize, 1 << 12
    for k, (stride, length) in enumerate(axes):
        # Two items that collide differ in some last axis; move the lower of them to index 0 of that one.
        if stride < below:
            first = out._replace(shape=tuple(n for _, n in axes[:k]), strides=tuple(s for s, _ in axes[:k]))
            others = out._replace(shape=(*first.shape, length - 1), strides=(*first.strides, stride))
            if share_bytes(base, first, base + stride, others, "out overlaps itself"):
                raise ValueError(
                    f"out overlaps itself (shape {out.shape}, strides {out.strides}); a broadcast or "
                    "windowed array cannot hold a result"
                )
        below += (length - 1) * stride
