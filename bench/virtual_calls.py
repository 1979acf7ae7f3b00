"""Calls on a kilobyte with a virtual array, for the host and for a GPU. Each builds its virtual array."""

import numpy as np

import cuttpy
from cuttpy.virtual import concatenate, pad, roll, stack, take

NAMES = "pad", "roll", "take", "stack", "concatenate"


def pairs(xp, **placement):
    """Our call and the library's own, by name. `xp` is NumPy, CuPy or torch."""
    x = xp.asarray(np.arange(256, dtype=np.float32).reshape(16, 16), **placement)
    indices = xp.asarray(np.arange(16)[::-1].copy(), **placement)
    parts, widths = [x[k : k + 4] for k in range(0, 16, 4)], ((0, 2), (1, 1))
    ours = (
        lambda: cuttpy.transpose(pad(x, widths)),
        lambda: cuttpy.transpose(roll(x, 3, 0)),
        lambda: cuttpy.transpose(take(x, indices)),
        lambda: cuttpy.transpose(stack(parts)),
        lambda: cuttpy.transpose(concatenate(parts)),
    )
    if xp.__name__ == "torch":
        own = (
            lambda: xp.nn.functional.pad(x, (1, 1, 0, 2)).T.contiguous(),
            lambda: xp.roll(x, 3, 0).T.contiguous(),
            lambda: xp.index_select(x, 0, indices).T.contiguous(),
            lambda: xp.stack(parts).permute(2, 1, 0).contiguous(),
            lambda: xp.cat(parts).T.contiguous(),
        )
    else:
        own = (
            lambda: xp.pad(x, widths).T.copy(),
            lambda: xp.roll(x, 3, 0).T.copy(),
            lambda: xp.take(x, indices, 0).T.copy(),
            lambda: xp.stack(parts).T.copy(),
            lambda: xp.concatenate(parts).T.copy(),
        )
    return dict(zip(NAMES, zip(ours, own, strict=True), strict=True))
