"""Binds the steps of a transpose in place to host programs and addresses."""

from functools import cache, lru_cache

from ..._planner.cpu.recipes import candidates
from ..._planner.inplace.steps import Copy, Cycles, Pattern, Schedule
from ..._request.devices import HOST
from ..._request.native import native
from . import machine

_MOST_PROGRAMS = 64


def add_steps(steps: native.HostSteps, schedule: Schedule, array: int, scratch: int, nbytes: int) -> None:
    by_rule, large = cache(_by_rule), nbytes > machine.HOST.l3_share(machine.HOST.tuning.cached_l3s)
    for step in schedule.steps:
        if isinstance(step, Copy):
            program = _from_memory(step.pattern, machine.MACHINE) if large else by_rule(step.pattern)
            steps.copy(program, *step.addresses(array, scratch))
        elif isinstance(step, Cycles):
            steps.cycles(native.Cycles(*step), array, scratch)
        else:
            steps.exchange(step, by_rule(step.there), by_rule(step.back), array, scratch)


def _by_rule(pattern: Pattern) -> native.Program:
    program = native.Program()
    program.lay_out_by_rule(native.Problem(pattern.key(HOST)), machine.MACHINE)
    return program


@lru_cache(_MOST_PROGRAMS)
def _from_memory(pattern: Pattern, laid_out_for: native.Machine) -> native.Program:
    """A chunk of a large array is in no cache, however small it is. The plan cache would assume otherwise."""
    problem = native.Problem(pattern.key(HOST))
    recipes = candidates(problem, machine.HOST._replace(l3_bytes=0).for_native())
    return next(program for recipe in recipes if (program := recipe.lay_out(problem, laid_out_for)))
