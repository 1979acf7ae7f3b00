"""Which program a key runs on the host."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ..._planner.boxes import count_boxes
from ..._planner.cpu.recipes import REASONS, CpuRecipe, candidates, recipe_named
from ..._planner.cpu.runs import run_loops
from ..._planner.cpu.tuning import CPU
from ..._planner.problem import DST, SRC, Problem, simplified
from ..._request.key import PlanKey
from ..._request.native import native
from ..executable import FOR_GOOD, Executable, Planning, line_of, log, patience
from . import machine


class Planned(NamedTuple):
    problem: Problem
    recipe: CpuRecipe
    program: native.Program


class CpuExecutable(Executable):
    _planned: Planned | None = None

    def __init__(self, key: PlanKey, choice: str | None) -> None:
        super().__init__(False)
        self.key, self.choice = key, choice

    def prepare(self, src_alignment: int, dst_alignment: int, earned: bool) -> tuple[native.Program, int]:
        if not (earned or self._planned or self.choice):
            problem = native.Problem(self.key)
            nbytes = problem.bytes
            program = _by_family(problem) if nbytes > machine.HOST.l2_bytes else None
            if not program and nbytes < CPU.earning_bytes:
                program = native.Program()
                program.lay_out_by_rule(problem, machine.MACHINE)
            if program:
                return program, patience(nbytes, CPU)
        return self.planned().program, FOR_GOOD

    def plan_in_full(self) -> None:
        self.planned()

    def planned(self) -> Planned:
        with Planning.lock:
            if not self._planned:
                self._planned = _named(self.key, self.choice) if self.choice else None
                if not self._planned:
                    self._planned = next(_offered(self.key))
                    _found_family(self.key, self._planned)
                self.discard()
                log("planned %s: %s", self.key, self._planned.recipe.name)
            return self._planned

    @property
    def kernel(self) -> str:
        problem, _, program = self.planned()
        return (
            "copy"
            if problem.is_copy
            else "generic"
            if program.first_box.move.kernel.name in ("none", "units")
            else "tiled"
        )

    def describe(self) -> dict[str, str]:
        problem, recipe, program = self.planned()
        box, stores = program.first_box, "streaming" if recipe.stream else "plain"
        packed = "packed, then " * (box.pack.kernel.name != "none")
        return {
            "problem": str(problem),
            "kernel": f"{self.kernel}: {packed}{_describe_move(box.move)}, {stores} stores",
            "box": f"{' x '.join(map(str, recipe.box)) or 1} ({box.bytes} bytes), "
            f"read in runs of {box.src_run_bytes} bytes",
            "grid": f"{count_boxes(problem.loops, recipe.box)} boxes, in sweeps of {program.sweep_boxes}",
            "why": "it was measured to be the fastest" if self.choice else REASONS[recipe.route],
        }


def accepts(key: PlanKey, choice: str) -> bool:
    return _named(key, choice) is not None


def contenders(key: PlanKey, count: int) -> list[Executable]:
    return [CpuExecutable(key, each.recipe.name) for each in islice(_offered(key), count)]


def _lay_out(problem: native.Problem, recipe: CpuRecipe) -> native.Program | None:
    program, route = native.Program(), native.Route[recipe.route]
    fits = program.lay_out(problem, machine.MACHINE, route, recipe.stream, recipe.prefetch, recipe.box)
    return program if fits else None


def _offered(key: PlanKey) -> Iterator[Planned]:
    problem = simplified(key)
    for recipe in candidates(problem, machine.HOST):
        if program := _lay_out(native.Problem(key), recipe):
            yield Planned(problem, recipe, program)


def _named(key: PlanKey, name: str) -> Planned | None:
    problem = simplified(key)
    recipe = recipe_named(name, problem, machine.HOST)
    program = _lay_out(native.Problem(key), recipe) if recipe else None
    return Planned(problem, recipe, program) if recipe and program else None


def _signature(problem: native.Problem) -> tuple[object, ...]:
    """Relatives are on the same side of each test by which the planner changes its route."""
    shares = CPU.cached_l3s, CPU.sequential_cached_l3s
    crowded = native.result_rows_conflict(problem.loops, problem.src_size)
    return problem.signature, crowded, *[2 * problem.bytes > machine.HOST.l3_share(share) for share in shares]


def _found_family(key: PlanKey, planned: Planned) -> None:
    founder, box = native.Problem(key), planned.recipe.box
    if founder.bytes > machine.HOST.l2_bytes:
        runs = [run_loops(planned.problem, box, side) for side in (SRC, DST)]
        line_of(*_signature(founder)).found((native.Family(founder, box, *runs), planned.recipe))


def _by_family(problem: native.Problem) -> native.Program | None:
    for family, recipe in line_of(*_signature(problem)).families():
        if family.waste(problem) <= CPU.family_waste and (program := _lay_out(problem, recipe)):
            return program
    return None


def _describe_move(move: native.Move) -> str:
    units = f"{move.unit_bytes}-byte units"
    match move.kernel.name:
        case "units":
            return f"{units} one by one"
        case "tiles":
            return f"{move.tile_i} x {move.tile_j} tiles of {units}"
        case "strips":
            return f"strips of {units}"
        case "shuffle":
            lanes = sum(lanes for _, lanes in move.groups)
            lookups = sum(windows * lanes for windows, lanes in move.groups)
            return f"{units} shuffled, with {lookups / lanes:.2g} lookups for 16 bytes"
    return "whole runs"
