"""The CUDA back end. Work goes to CuPy's current device and stream, which the caller has set."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from .._errors import BackendError
from .._planner import cuda as planner
from .._planner.key import PlanKey
from .._planner.staging import WORD_BYTES, Alignment
from .._scaling import UNSCALED
from . import Executable, nvrtc
from .cuda_format import KernelType, encode
from .timing import fastest, scratch_reach


@dataclass(frozen=True)
class Launch:
    """One kernel launch. Its values are diagnostic, and may change in any release."""

    ptx: str
    entry: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    args: tuple[bytes, ...]

    def __repr__(self) -> str:
        return f"<Launch {self.entry} grid={self.grid} block={self.block} shared_bytes={self.shared_bytes}>"


class Variant(NamedTuple):
    """A recipe for one alignment of the two addresses, ready to launch."""

    recipe: planner.CudaRecipe
    kernel: KernelType | None  # None for a device copy
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    src_low: int
    dst_low: int
    plan: Any

    def arguments(self, src: int, dst: int, scaling: bytes) -> tuple[Any, ...]:
        """CuPy passes an int as 8 bytes, and an array of one item by value. The scaling ends the plan."""
        plan = self.plan if scaling is UNSCALED else _by_value(self.plan.tobytes()[: -len(scaling)] + scaling)
        return src + self.src_low, dst + self.dst_low, plan

    def packed_arguments(self, src: int, dst: int, scaling: bytes) -> tuple[bytes, ...]:
        arguments = self.arguments(src, dst, scaling)
        return tuple(
            struct.pack("<Q", each) if isinstance(each, int) else each.tobytes() for each in arguments
        )


def _by_value(data: bytes) -> Any:
    return np.frombuffer(data, f"V{len(data)}")


class CudaExecutable:
    def __init__(self, key: PlanKey, choice: str | None) -> None:
        self._key, self.choice = key, choice
        self._device = int(key.device[5:]) if key.device.startswith("cuda:") else -1
        self._variants: dict[tuple[int, int], Variant] = {}
        self.recipe = self.variant(0, 0).recipe
        self.kernel = self.recipe.kernel

    def describe(self) -> dict[str, str]:
        return self.recipe.describe()

    def variant(self, src: int, dst: int) -> Variant:
        alignment = gcd(src, WORD_BYTES), gcd(dst, WORD_BYTES)
        if variant := self._variants.get(alignment):
            return variant
        recipe = planner.plan(self._key, Alignment(*alignment), self.choice)
        kernel, plan = (None, b"") if recipe.kernel == "copy" else encode(recipe)
        sizes = (recipe.blocks, 1, 1), (recipe.block_threads, 1, 1)
        shared_bytes = recipe.tiling.shared_bytes if recipe.tiling else 0
        lows = recipe.reach(0)[0], recipe.reach(1)[0]
        variant = self._variants[alignment] = Variant(
            recipe, kernel, *sizes, shared_bytes, *lows, _by_value(plan + UNSCALED)
        )
        return variant

    def lower(self, src: int, dst: int, scaling: bytes) -> tuple[Launch, ...]:
        variant = self.variant(src, dst)
        if not variant.kernel:
            return ()
        architecture = self._key.device[3:]
        if self._device >= 0:
            architecture = nvrtc.import_cupy().cuda.Device(self._device).compute_capability
        ptx, args = nvrtc.to_ptx(variant.kernel, architecture), variant.packed_arguments(src, dst, scaling)
        return (Launch(ptx, variant.kernel.entry, variant.grid, variant.block, variant.shared_bytes, args),)

    def run(self, src: int, dst: int, scaling: bytes, threads: int) -> None:
        variant = self.variant(src, dst)
        try:
            if variant.kernel:
                function = nvrtc.load(variant.kernel, self._device)
                arguments = variant.arguments(src, dst, scaling)
                function(variant.grid, variant.block, arguments, variant.shared_bytes)
            else:
                cuda, problem = nvrtc.import_cupy().cuda, variant.recipe.problem
                copy = dst + variant.dst_low, src + variant.src_low, problem.elements * problem.src_size
                cuda.runtime.memcpyAsync(
                    *copy, cuda.runtime.memcpyDeviceToDevice, cuda.get_current_stream().ptr
                )
        except BackendError:
            raise
        except RuntimeError as error:
            raise BackendError(
                f"the launch on {self._key.device} failed: {error}. The stream must belong to that device. "
                "An earlier kernel's fault shows here too; CUDA_LAUNCH_BLOCKING=1 tells them apart"
            ) from error


def prepare(key: PlanKey, choice: str | None = None) -> CudaExecutable:
    return CudaExecutable(key, choice)


def choices(key: PlanKey) -> list[str]:
    return list(planner.CHOICES)


def contenders(key: PlanKey, count: int) -> list[Executable]:
    different: dict[bytes, Executable] = {}
    for choice in planner.CHOICES:
        executable = CudaExecutable(key, choice)
        different.setdefault(executable.variant(0, 0).plan.tobytes(), executable)
        if len(different) == count:
            break
    return list(different.values())


def devices() -> list[str]:
    runtime = nvrtc.import_cupy().cuda.runtime
    try:
        return [f"cuda:{number}" for number in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        raise BackendError(
            f"no CUDA device is usable ({error}); install NVIDIA's driver, at least as new as CuPy's CUDA "
            'version, or plan for an architecture such as device="sm_90", which needs no card'
        ) from error


def device_number(device: str) -> int:
    """The number of "cuda" (the current device) or "cuda:1", if there is such a device."""
    present = devices()
    if device != "cuda" and device not in present:
        raise BackendError(
            f"there is no {device}: CUDA sees {len(present)} devices; check CUDA_VISIBLE_DEVICES"
        )
    return int(device[5:] or nvrtc.import_cupy().cuda.runtime.getDevice())


@cache
def model(device: str) -> str:
    properties = nvrtc.import_cupy().cuda.runtime.getDeviceProperties(device_number(device))
    return f"{properties['name'].decode()} (sm_{properties['major']}{properties['minor']})"


@contextmanager
def using(stream: Any) -> Iterator[None]:
    """Like `with stream:`, whose exit would forget a stream that the caller had set with `use()`."""
    previous = nvrtc.import_cupy().cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        previous.use()


def time(key: PlanKey, executables: list[Executable]) -> list[float]:
    cupy = nvrtc.import_cupy()
    # A stream of its own keeps the timing out of the caller's work, and out of a capture.
    with cupy.cuda.Device(device_number(key.device)), using(cupy.cuda.Stream(non_blocking=True)):
        spans = scratch_reach(key)
        pool = cupy.cuda.MemoryPool()  # the usual one would keep the scratch buffers, for this stream alone
        buffers = [pool.malloc(high - low) for low, high in spans]
        src, dst = (buffer.ptr - low for buffer, (low, _) in zip(buffers, spans, strict=True))
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()

        def seconds(executable: Executable) -> Callable[[], float]:
            def once() -> float:
                # The first run keeps the GPU busy while the host queues the one that is timed.
                executable.run(src, dst, UNSCALED, 0)
                start.record()
                executable.run(src, dst, UNSCALED, 0)
                stop.record()
                stop.synchronize()
                return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3

            return once

        return fastest([seconds(executable) for executable in executables])


def zero(address: int, nbytes: int) -> None:
    cuda = nvrtc.import_cupy().cuda
    cuda.runtime.memsetAsync(address, 0, nbytes, cuda.get_current_stream().ptr)
