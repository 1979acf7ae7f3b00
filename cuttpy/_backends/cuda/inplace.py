"""Binds the steps of a transpose in place to CUDA kernels and addresses."""

from collections.abc import Callable
from functools import cache
from math import gcd

from ..._planner.cuda import tuning
from ..._planner.inplace.steps import Copy, Cycles, Pattern, Schedule
from ..._request.key import PlanKey
from ..._request.native import native
from ..executable import Executable
from . import nvrtc
from .launches import KernelType


def cycles_kernel(word_bytes: int) -> KernelType:
    return KernelType("cycles", word_bytes, 32, ())


def add_steps(
    steps: native.GpuSteps,
    schedule: Schedule,
    array: int,
    scratch: int,
    nbytes: int,
    device: str,
    look_up: Callable[[PlanKey], Executable],
) -> None:
    @cache
    def executable(pattern: Pattern) -> Executable:
        found = look_up(pattern.key(device))
        # A chunk may be small, but it is copied many times, so it deserves the full planner.
        if nbytes >= tuning.CUDA.least_planned_bytes:
            found.plan_in_full()
        return found

    for step in schedule.steps:
        if isinstance(step, Copy):
            steps.copy(executable(step.pattern), *step.addresses(array, scratch))
        else:
            assert isinstance(step, Cycles)
            word_bytes = gcd(native.WORD_BYTES, step.run_bytes, step.gap_bytes, array, scratch)
            function = nvrtc.load(cycles_kernel(word_bytes), device).ptr
            steps.cycles(native.Cycles(*step), array, scratch, function, word_bytes)
