"""Time recipes on scratch memory."""

from collections.abc import Callable

from ..._request.key import PlanKey
from ..._request.native import native
from ..autotune import fastest, scratch_reach
from . import devices


def time(key: PlanKey, variants: list[native.Launch]) -> list[float]:
    cuda, gpu = devices.import_cupy().cuda, devices.gpu(key.device)
    with devices.current(key.device):
        # A stream of its own keeps the timing out of the caller's work.
        stream, start, stop = cuda.Stream(non_blocking=True), cuda.Event(), cuda.Event()
        spans = scratch_reach(key)
        buffers = [cuda.Memory(high - low) for low, high in spans]  # a memory pool would not free them
        src, dst = (buffer.ptr - low for buffer, (low, _) in zip(buffers, spans, strict=True))

        def seconds(launch: native.Launch) -> Callable[[], float]:
            def once() -> float:
                # The first run keeps the GPU busy while the host queues the one that is timed.
                native.run_variant(launch, native.NUMPY, gpu, src, dst, stream.ptr)
                start.record(stream)
                native.run_variant(launch, native.NUMPY, gpu, src, dst, stream.ptr)
                stop.record(stream)
                stop.synchronize()
                return float(cuda.get_elapsed_time(start, stop)) / 1e3

            return once

        try:
            return fastest([seconds(variant) for variant in variants])
        finally:
            buffers.clear()
