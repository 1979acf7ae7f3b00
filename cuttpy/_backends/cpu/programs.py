"""Which program a key runs on the host."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ..._planner.boxes import count_boxes
from ..._planner.cpu.recipes import REASONS, CpuRecipe, candidates, recipe_named
from ..._planner.problem import simplified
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
            if not program and nbytes < machine.HOST.tuning.hot_bytes:
                program = native.Program()
                program.lay_out_by_rule(problem, machine.MACHINE)
            if program:
                return program, calls_until_hot(nbytes, machine.HOST.tuning), True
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
        recipe, program = self.planned()
        if native.Problem(self.key).is_copy:
            return "copy"
        tiled = recipe.route == "lines" or program.first_box.move.kernel.name not in ("none", "units")
        return "tiled" if tiled else "generic"

    def describe(self) -> dict[str, str]:
        problem, (recipe, program) = simplified(self.key), self.planned()
        box, extents = program.first_box, " x ".join(map(str, recipe.box)) or "1"
        if recipe.route == "lines":
            move, shape = "whole lines", f"bands of {recipe.band_rows} rows, each {extents}"
            grid = f"{count_boxes(problem.loops, recipe.box)} rows"
        else:
            move = "packed, then " * (box.pack.kernel.name != "none") + _describe_move(box.move)
            shape = f"{extents} ({box.bytes} bytes), read in runs of {box.src_run_bytes} bytes"
            grid = f"{count_boxes(problem.loops, recipe.box)} boxes, in sweeps of {program.sweep_boxes}"
        return {
            "problem": str(problem),
            "kernel": f"{self.kernel}: {move}, {'non-temporal' if recipe.nontemporal else 'plain'} stores",
            "box": shape,
            "grid": grid,
            "why": MEASURED if self.choice else INHERITED if self._inherited else REASONS[recipe.route],
        } | self._describe_tuning()


def as_part_of(key: PlanKey, nbytes: int) -> CpuExecutable | None:
    """For a key that moves one slab of so many bytes. Where those do not fit in the cache, though a slab
    does, this gives an executable with non-temporal stores. No cache holds it, because the key alone does not
    choose it."""
    if nbytes <= machine.HOST.l3_bytes:
        return None
    problem = native.Problem(key)
    for recipe in candidates(problem, machine.MACHINE):
        if recipe.nontemporal and (program := recipe.lay_out(problem, machine.MACHINE)):
            executable = CpuExecutable(key, recipe.name)
            executable._planned = Planned(recipe, program)
            return executable
    return None


def accepts(key: PlanKey, choice: str) -> bool:
    return _named(key, choice) is not None


def _offered(key: PlanKey) -> Iterator[Planned]:
    problem = native.Problem(key)
    for recipe in candidates(problem, machine.MACHINE):
        if program := recipe.lay_out(problem, machine.MACHINE):
            yield Planned(recipe, program)


def _named(key: PlanKey, name: str) -> Planned | None:
    problem = native.Problem(key)
    recipe = recipe_named(name, problem, machine.MACHINE)
    program = recipe.lay_out(problem, machine.MACHINE) if recipe else None
    return Planned(recipe, program) if recipe and program else None


def _signature(problem: native.Problem) -> tuple[object, ...]:
    """Similar problems are on the same side of each test by which the planner changes its route."""
    host = machine.HOST
    shares = host.tuning.cached_l3s, host.tuning.sequential_cached_l3s
    conflict = native.result_rows_conflict(problem)
    return problem.signature, conflict, *[2 * problem.bytes > host.l3_share(share) for share in shares]


def _add_family(key: PlanKey, planned: Planned, won: bool) -> None:
    """A small array's winner says little about others, so it starts no family."""
    base, box = native.Problem(key), planned.recipe.box
    if base.bytes >= autotune.SETTINGS.least_bytes if won else base.bytes > machine.HOST.l2_bytes:
        runs = native.run_loops(base, box, machine.MACHINE)
        similar_to(*_signature(base)).add((native.Family(base, box, *runs), planned.recipe), won)


def _by_family(
    problem: native.Problem, families: tuple[tuple[native.Family, CpuRecipe], ...]
) -> tuple[CpuRecipe, native.Program] | None:
    for family, recipe in families:
        if family.waste(problem) <= machine.HOST.tuning.family_waste and (
            program := recipe.lay_out(problem, machine.MACHINE)
        ):
            return recipe, program
    return None


def _inherited(key: PlanKey) -> Planned | None:
    """The winner of a similar shape, for an array that is large enough to be autotuned itself."""
    problem = native.Problem(key)
    if problem.bytes < autotune.SETTINGS.least_bytes:
        return None
    found = _by_family(problem, similar_to(*_signature(problem)).winners)
    return Planned(*found) if found else None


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
            blocks = sum(blocks for _, blocks in move.groups)
            lookups = sum(windows * blocks for windows, blocks in move.groups)
            return f"{units} shuffled, with {lookups / blocks:.2g} lookups for 16 bytes"
    return "whole runs"
