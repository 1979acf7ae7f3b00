"""A schedule's steps on the host."""

from functools import cache, lru_cache

from ..._planner.cpu.tuning import CPU, CpuTuning, Host
from ..._planner.inplace.steps import Copy, Cycles, Pattern, Schedule
from ..._request.devices import HOST
from ..._request.native import native
from . import machine


def add_steps(steps: native.HostSteps, schedule: Schedule, array: int, scratch: int, nbytes: int) -> None:
    cold = nbytes > machine.HOST.l3_share(CPU.cached_l3s)
    target = _without_cache(machine.HOST, CPU, machine.INSTRUCTION_SET) if cold else machine.MACHINE

    @cache
    def program(pattern: Pattern, target: native.Machine) -> native.Program:
        laid_out = native.Program()
        laid_out.lay_out_by_rule(native.Problem(pattern.key(HOST)), target)
        return laid_out

    for step in schedule.steps:
        if isinstance(step, Copy):
            steps.copy(program(step.pattern, target), *step.addresses(array, scratch))
        elif isinstance(step, Cycles):
            steps.cycles(native.Cycles(*step), array, scratch)
        else:
            there, back = (program(each, machine.MACHINE) for each in (step.there, step.back))
            steps.exchange(step, there, back, array, scratch)


@lru_cache(1)
def _without_cache(host: Host, tuning: CpuTuning, instruction_set: str) -> native.Machine:
    """A chunk of a large array comes from memory, however small it is."""
    return machine.for_native(host._replace(l3_bytes=0), tuning, instruction_set)
