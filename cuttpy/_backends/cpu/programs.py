"""Which program a key runs on the host."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ..._planner.boxes import count_boxes
from ..._planner.cpu.recipes import REASONS, CpuRecipe, candidates, recipe_named
from ..._planner.cpu.runs import run_loops
from ..._planner.cpu.tuning import CPU
from ..._planner.problem import DST, SRC, Problem, simplified
from ..._request.key import PlanKey
from ..._request.native import native
from .. import autotune
from ..autotune import MOST_VARIANTS, Variant
from ..executable import (
    INHERITED,
    MEASURED,
    Alignments,
    Executable,
    Planning,
    Prepared,
    calls_until_hot,
    log,
    similar_to,
)
from . import machine


class Planned(NamedTuple):
    problem: Problem
    recipe: CpuRecipe
    program: native.Program


class CpuExecutable(Executable):
    _planned: Planned | None = None
    _inherited = False  # its full plan is the winner of a similar shape

    def __init__(self, key: PlanKey, choice: str | None) -> None:
        super().__init__(False)
        self.key, self.choice = key, choice

    def prepare(self, alignments: Alignments, hot: bool, capturing: bool) -> Prepared:
        problem = native.Problem(self.key)
        nbytes = problem.bytes
        if not (hot or self._planned or self.choice):
            program = None
            if nbytes > machine.HOST.l2_bytes:
                _, program = _by_family(problem, similar_to(*_signature(problem)).families) or (None, None)
            if not program and nbytes < CPU.earning_bytes:
                program = native.Program()
                program.lay_out_by_rule(problem, machine.MACHINE)
            if program:
                return program, calls_until_hot(nbytes, CPU), True
        return self._full_plan(self.planned().program, nbytes)

    def plan_in_full(self) -> None:
        self.planned()

    def planned(self) -> Planned:
        if self._planned:
            return self._planned
        with Planning.lock:
            if not self._planned:
                key = self.key
                named = _named(key, self.choice) if self.choice else None
                inherited = None if named else _inherited(key)
                planned = named or inherited or next(_offered(key))
                if not inherited:
                    _add_family(key, planned, won=bool(named))
                log("planned %s: %s", key, planned.recipe.name)
                self._planned, self._inherited = planned, bool(inherited)
                self.discard()
            return self._planned

    def variants(self, alignments: Alignments, may_compile: bool) -> list[Variant]:
        by_name: dict[str, Variant] = {}
        for planned in chain([self.planned()], _offered(self.key)):
            by_name.setdefault(planned.recipe.name, Variant(planned.recipe.name, planned.program, planned))
            if len(by_name) == MOST_VARIANTS:
                break
        return list(by_name.values())

    def adopt(self, alignments: Alignments, winner: Variant) -> None:
        self._planned = winner.planned
        _add_family(self.key, winner.planned, won=True)

    @property
    def model(self) -> str:
        return machine.model()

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
            "why": MEASURED if self.choice else INHERITED if self._inherited else REASONS[recipe.route],
        } | self._describe_tuning()


def accepts(key: PlanKey, choice: str) -> bool:
    return _named(key, choice) is not None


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
    """Similar problems are on the same side of each test by which the planner changes its route."""
    shares = CPU.cached_l3s, CPU.sequential_cached_l3s
    crowded = native.result_rows_conflict(problem.loops, problem.src_size)
    return problem.signature, crowded, *[2 * problem.bytes > machine.HOST.l3_share(share) for share in shares]


def _add_family(key: PlanKey, planned: Planned, won: bool) -> None:
    """A small array's winner says little about others, so it starts no family."""
    base, box = native.Problem(key), planned.recipe.box
    if base.bytes >= autotune.SETTINGS.least_bytes if won else base.bytes > machine.HOST.l2_bytes:
        runs = [run_loops(planned.problem, box, side) for side in (SRC, DST)]
        similar_to(*_signature(base)).add((native.Family(base, box, *runs), planned.recipe), won)


def _by_family(
    problem: native.Problem, families: tuple[tuple[native.Family, CpuRecipe], ...]
) -> tuple[CpuRecipe, native.Program] | None:
    for family, recipe in families:
        if family.waste(problem) <= CPU.family_waste and (program := _lay_out(problem, recipe)):
            return recipe, program
    return None


def _inherited(key: PlanKey) -> Planned | None:
    """The winner of a similar shape, for an array that is large enough to be autotuned itself."""
    problem = native.Problem(key)
    if problem.bytes < autotune.SETTINGS.least_bytes:
        return None
    found = _by_family(problem, similar_to(*_signature(problem)).winners)
    return Planned(simplified(key), *found) if found else None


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
