"""Join a transpose in place to its schedule and its scratch, and run it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backends import gpu_for
from ..._backends.cpu import inplace as on_host
from ..._planner import inplace as planner
from ..._planner.inplace import tuning
from ..._planner.inplace.steps import Schedule
from ..._request import dtypes
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.keywords import refuse_stream
from ..._request.memory import memory_bytes
from ..._request.native import native
from ..._request.operations.inplace import InPlace, InplaceRequest, refuse_memory, transposing_in_place
from ..cache import plan_cache
from ..library import Library
from ..streams import check_temporary, streams_to_join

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


def run(call: Call, libraries: list[Library], writer: Library | None, may_cache: bool) -> Any:
    assert isinstance(call.operation, InPlace)
    library, x, axes = libraries[0], call.x, call.operation.axes
    memory, stream, threads = call.memory, call.stream, call.threads
    address, layout = library.describe(x)
    request, device = transposing_in_place(layout, axes), layout.device
    if not library.is_writable(x):
        raise ValueError("x is read-only, so it cannot be transposed in place; use transpose")
    result = library.xp.permute(x, request.by_stride).reshape(request.shape)

    if device == HOST:
        if stream is not None:
            raise refuse_stream(stream)
        host = native.HostSteps(library.native, threads)
        schedule = _schedule(request, memory, host.threads, tuning.for_host(host.threads))
        scratch = np.empty(schedule.scratch_bytes, np.uint8)
        on_host.add_steps(host, schedule, address, native.address(scratch), request.nbytes)
        # An array of objects keeps the GIL: no other thread may see a reference in two places, or in none.
        start = partial(host.run, getattr(x.dtype, "hasobject", False))
    else:
        from ..._backends.cuda import inplace as on_gpu

        gpu = native.GpuSteps(library.native, gpu_for(device), stream)
        schedule = _schedule(request, memory, 1, tuning.GPU)
        if schedule.scratch_bytes:
            check_temporary(library, device, stream, "a transpose in place takes", "use transpose with out=")
        card, producer = gpu_for(device), library.producer(x) if library.producer else None
        others = streams_to_join(card, library.stream(stream, card.number), [producer])
        # The allocator reuses the scratch only for later work on the same stream.
        scratch, place = library.allocator((schedule.scratch_bytes,), _BYTE, device)(x, stream)
        on_gpu.add_steps(gpu, schedule, address, place, request.nbytes, device, plan_cache._get)
        start = partial(gpu.run, others[0] if others else 0)
    if library.written:
        library.written((x,))
    start(_progress)
    return result


def _schedule(request: InplaceRequest, memory: Any, threads: int, table: tuning.InplaceTuning) -> Schedule:
    cap = planner.default_memory(request.nbytes) if memory is None else memory_bytes(memory)
    if (schedule := planner.schedule(request.key, cap, threads, table)) is None:
        raise refuse_memory(memory, planner.least_memory(request.key, table))
    return schedule
