"""Contenders on the host, and a timer for them."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..._plan import plan
from ..._request.layout import Ints
from ..._request.native import native
from . import Contender, copy_bytes

OWN_LIBRARY = "numpy"
LEAST_SECONDS = 0.005
# PyTorch's and JAX's threads spin for a while after their work, and would slow whatever is timed next.
SETTLE_SECONDS = 0.02

_pool = cache(ThreadPoolExecutor)


def in_parts(size: int, work: Callable[[int, int], object]) -> None:
    """Call work(start, stop) for an equal part on each thread."""
    threads = native.get_threads()
    edges = [size * part // threads for part in range(threads + 1)]
    others = [_pool(threads).submit(work, *edges[part : part + 2]) for part in range(1, threads)]
    work(*edges[:2])
    for other in others:
        other.result()


def contenders(x: Any, axes: Ints) -> dict[str, Contender]:
    def fresh() -> Any:
        return np.full_like(x.transpose(axes), 0, order="C")

    ours, theirs, planned = fresh(), fresh(), plan(x, axes)
    size = copy_bytes(x.shape, x.strides, x.itemsize)
    pair = (x, ours) if x.flags.c_contiguous else (np.ones(size, np.uint8), np.ones(size, np.uint8))
    src, dst = (each.reshape(-1).view(np.uint8) for each in pair)
    addresses = native.address(dst), native.address(src)
    found = {"numpy": Contender(lambda: np.copyto(theirs, x.transpose(axes)), lambda: theirs)}
    # JAX is left out for a view, which it would copy before the timing began.
    for name, make in [("torch", _torch)] + [("jax", _jax)] * x.flags.c_contiguous:
        if find_spec(name):
            with suppress(TypeError, ValueError):  # it has no such dtype, or no negative strides
                found[name] = make(x, axes, fresh())
    return found | {
        "copy, one thread": Contender(lambda: ctypes.memmove(*addresses, size)),
        "copy, all threads": Contender(lambda: in_parts(size, lambda a, b: np.copyto(dst[a:b], src[a:b]))),
        "cuttpy": Contender(lambda: planned.execute(x, out=ours), lambda: ours),
    }


def _torch(x: Any, axes: Ints, out: Any) -> Contender:
    import torch

    torch.set_num_threads(native.get_threads())
    source, target = torch.from_numpy(x), torch.from_numpy(out)
    return Contender(lambda: target.copy_(source.permute(axes)), lambda: out)


def _jax(x: Any, axes: Ints, out: Any) -> Contender:
    import jax

    jax.config.update("jax_enable_x64", True)
    cpu = jax.devices("cpu")[0]
    source, held = jax.device_put(x, cpu), [jax.device_put(out, cpu).copy()]
    jitted = jax.jit(lambda x, out: x.transpose(axes), donate_argnums=1, keep_unused=True)

    def run() -> None:
        held[0] = jitted(source, held[0]).block_until_ready()

    # A view of the result would keep it from being donated again.
    return Contender(run, lambda: np.array(held[0]))


def seconds(run: Callable[[], object]) -> float:
    """The time of one call. Short calls are repeated, and the mean is taken."""
    time.sleep(SETTLE_SECONDS)
    calls = 1
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        if (elapsed := time.perf_counter() - start) >= LEAST_SECONDS:
            return elapsed / calls
        calls *= 4
