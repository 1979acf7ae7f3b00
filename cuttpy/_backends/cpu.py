"""The host back end."""

import ctypes
from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter

import numpy as np

from .._planner.cpu import CpuRecipe, candidates
from .._planner.key import PlanKey
from .._planner.problem import from_key, simplify
from .._scaling import UNSCALED
from . import Executable, host
from .cpu_format import encode
from .host import native
from .timing import fastest, scratch_reach


class CpuExecutable:
    def __init__(self, recipe: CpuRecipe, measured: bool) -> None:
        self.recipe, self.kernel, self.choice = recipe, recipe.kernel, recipe.name if measured else None
        self.program = native.Program(encode(recipe), native.instruction_sets().index(host.INSTRUCTION_SET))

    def describe(self) -> dict[str, str]:
        return self.recipe.describe() | ({"why": "it was measured to be the fastest"} if self.choice else {})

    def run(self, src: int, dst: int, scaling: bytes, threads: int) -> None:
        self.program.run(src, dst, scaling, threads)


def _recipes(key: PlanKey) -> Iterator[CpuRecipe]:
    return candidates(simplify(from_key(key)), host.HOST)


def prepare(key: PlanKey, choice: str | None = None) -> CpuExecutable:
    return CpuExecutable(
        next(each for each in _recipes(key) if choice in (None, each.name)), choice is not None
    )


def choices(key: PlanKey) -> list[str]:
    return [recipe.name for recipe in _recipes(key)]


def contenders(key: PlanKey, count: int) -> list[Executable]:
    return [CpuExecutable(each, True) for each in islice(_recipes(key), count)]


def model(device: str) -> str:
    return host.model()


def time(key: PlanKey, executables: list[Executable]) -> list[float]:
    spans = scratch_reach(key)
    # Untouched pages would all be the same page of zeros, and so always in cache.
    buffers = [np.full(high - low, 0, np.uint8) for low, high in spans]
    src, dst = (native.address(buffer) - low for buffer, (low, _) in zip(buffers, spans, strict=True))

    def seconds(executable: Executable) -> Callable[[], float]:
        def once() -> float:
            start = perf_counter()
            executable.run(src, dst, UNSCALED, 0)
            return perf_counter() - start

        return once

    return fastest([seconds(executable) for executable in executables])


def zero(address: int, nbytes: int) -> None:
    ctypes.memset(address, 0, nbytes)
