"""Join a transpose in place to its schedule and its scratch, and run it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends import gpu_for
from .._backends.cpu import inplace as on_host
from .._planner import inplace as planner
from .._planner.inplace import tuning
from .._planner.inplace.steps import Schedule
from .._request import dtypes
from .._request.devices import HOST
from .._request.inplace import InplaceRequest, refuse_memory, transposing_in_place
from .._request.keywords import refuse_stream
from .._request.memory import memory_bytes
from .._request.native import native
from .adapter import Adapter
from .cache import plan_cache

_BYTE = dtypes.canonical(np.dtype("uint8"))

# Native code sets its `finished` attribute after the last write of this thread's call.
_progress = threading.local()


def with_completion_note(call: Callable[..., Any], *args: Any) -> Any:
    """Gives call(*args). An exception that comes after the last write, such as Ctrl-C's, gets a note.

    Python handles a signal at the start of a function and after a call into C, but not on a plain return. So
    the public function must return this call's result directly, and pass no starred arguments.
    """
    _progress.finished = False
    try:
        result = call(*args)
        _handle_signals()
    except BaseException as error:
        if _progress.finished:
            error.add_note("transpose_inplace had finished: the memory of x holds the whole result")
        raise
    return result


def _handle_signals() -> None:
    """Entering any function makes Python handle the signals that came while the scratch was being freed."""


def transpose(adapter: Adapter, x: Any, axes: Any, memory: Any, stream: Any, threads: int) -> Any:
    return with_completion_note(_transpose, adapter, x, axes, memory, stream, threads)


def _transpose(adapter: Adapter, x: Any, axes: Any, memory: Any, stream: Any, threads: int) -> Any:
    address, layout = adapter.describe(x)
    request, device = transposing_in_place(layout, axes), layout.device
    if not adapter.is_writable(x):
        raise ValueError("x is read-only, so it cannot be transposed in place; use transpose")
    result = adapter.view(x, request.by_stride).reshape(request.shape)

    if device == HOST:
        if stream is not None:
            raise refuse_stream(stream)
        host = native.HostSteps(adapter.library, threads)
        schedule = _schedule(request, memory, host.threads, tuning.for_host(host.threads))
        scratch = np.empty(schedule.scratch_bytes, np.uint8)
        on_host.add_steps(host, schedule, address, native.address(scratch), request.nbytes)
        # An array of objects keeps the GIL: no other thread may see a reference in two places, or in none.
        run = partial(host.run, getattr(x.dtype, "hasobject", False))
    else:
        from .._backends.cuda import inplace as on_gpu

        gpu = native.GpuSteps(adapter.library, gpu_for(device), stream)
        schedule = _schedule(request, memory, 1, tuning.GPU)
        # The allocator reuses the scratch only to later work on the same stream.
        scratch, place = adapter.allocator((schedule.scratch_bytes,), _BYTE, device)(x, stream)
        on_gpu.add_steps(gpu, schedule, address, place, request.nbytes, device, plan_cache._get)
        run = partial(gpu.run, (adapter.producer and adapter.producer(x)) or 0)
    if adapter.written:
        adapter.written(x)
    run(_progress)
    return result


def _schedule(request: InplaceRequest, memory: Any, threads: int, table: tuning.InplaceTuning) -> Schedule:
    cap = planner.default_memory(request.nbytes) if memory is None else memory_bytes(memory)
    if (schedule := planner.schedule(request.key, cap, threads, table)) is None:
        raise refuse_memory(memory, planner.least_memory(request.key, table))
    return schedule
