"""Which launch a key runs on a GPU. Each alignment of the two addresses has a plan of its own."""

from dataclasses import replace
from math import gcd, prod
from typing import NamedTuple

from ..._planner.cuda import recipes, tuning
from ..._planner.cuda.costs import wanted_box_bytes
from ..._planner.cuda.recipes import CudaRecipe
from ..._planner.cuda.staging import WORD_BYTES, Alignment
from ..._planner.problem import Loop, Problem
from ..._request.epilogue import Epilogue
from ..._request.factors import Scaling
from ..._request.key import PlanKey
from ..._request.native import native
from .. import autotune
from ..autotune import Variant
from ..executable import (
    INHERITED,
    MEASURED,
    Alignments,
    Executable,
    Planning,
    Prepared,
    Similar,
    calls_until_hot,
    log,
    similar_to,
)
from . import devices, nvrtc
from .launches import KernelType, Launch, Tiled, alternatives, fill, for_family, untiled

# With more, the generic kernel's grid could pass 2**31 blocks.
MOST_BYTES = 1 << 40
# Problems with one signature share a few kernel types, which this many full plans are likely to have loaded.
EARLY_PLANS = 8

# The kernel types that have been loaded, each with its device.
loaded: set[tuple[KernelType, str]] = set()


class Planned(NamedTuple):
    recipe: CudaRecipe
    kernel: KernelType | None
    launch: native.Launch


class Family(NamedTuple):
    members: native.Family
    tiled: Tiled
    most_waste: float  # for a large member
    name: str
    functions: dict[int, int]  # the handles of its loaded kernels, by the bits of their indices

    def serves(self, problem: native.Problem, large: bool) -> bool:
        most_waste = self.most_waste if large else tuning.CUDA.small_family_waste
        return self.members.waste(problem) <= most_waste and self.tiled.tiling.ends_well(problem)


class CudaExecutable(Executable):
    _plans: dict[Alignments, Planned]

    def __init__(self, key: PlanKey, choice: str | None) -> None:
        super().__init__(False)
        self.key, self.choice, self._plans = key, choice, {}
        # Most keys are plainly within the limit, and a new shape should not pay for finding its spans.
        if key.src_strides or key.dst_strides or prod(key.shape) * (key.dsize + WORD_BYTES) > MOST_BYTES:
            _check_span(native.Problem(key))

    def prepare(self, alignments: Alignments, hot: bool, capturing: bool) -> Prepared:
        problem = self._problem(alignments)
        # A graph replays what it captures for good, so a captured call deserves the full plan.
        is_new = not (hot or capturing or self._plans or self.choice)
        if is_new and (provisional := self._provisional(problem, alignments)):
            return provisional
        _, kernel, launch = self.planned(*alignments)
        if capturing and not self._is_loaded(kernel) and (warm := self._warmed_up(problem, alignments)):
            return warm, 0, True
        self._similar(problem, alignments).full_plans += problem.bytes >= tuning.CUDA.least_tiled_bytes
        return self._full_plan(self._load(kernel, launch), problem.bytes)

    def plan_in_full(self) -> None:
        self.planned(0, 0)

    def planned(self, src: int, dst: int) -> Planned:
        """The full plan for first items at these addresses."""
        alignments = gcd(src, WORD_BYTES), gcd(dst, WORD_BYTES)
        if alignments not in self._plans:
            with Planning.lock:
                if alignments not in self._plans:
                    self._plans[alignments] = self._plan(alignments)
                    if len(self._plans) == 1:
                        self.discard()
        return self._plans[alignments]

    def variants(self, alignments: Alignments, may_compile: bool) -> list[Variant]:
        first, problem = self.planned(*alignments), self._problem(alignments)
        architecture = devices.architecture(self.key.device)
        replan = may_compile or problem.bytes >= autotune.SETTINGS.least_replanned_bytes
        _, *others = alternatives(first.recipe, problem, architecture, replan=replan, any_kernel=may_compile)
        found = [first, *[Planned(recipe, *filled) for recipe, filled in others]]
        return [Variant(each.recipe.name, self._load(each.kernel, each.launch), each) for each in found]

    def adopt(self, alignments: Alignments, winner: Variant) -> None:
        recipe, kernel, launch = winner.planned
        self._plans[alignments] = Planned(replace(recipe, why=MEASURED), kernel, launch)
        self._add_family(self._problem(alignments), alignments, recipe, won=True)

    @property
    def model(self) -> str:
        return devices.model(self.key.device)

    @property
    def kernel(self) -> str:
        return self.planned(0, 0).recipe.kernel

    def describe(self) -> dict[str, str]:
        recipe, _, launch = self.planned(0, 0)
        return recipe.describe(launch) | self._describe_tuning()

    def lower(
        self, src: int, dst: int, scaling: Scaling, tables: native.FactorArrays | None
    ) -> tuple[Launch, ...]:
        _, kernel, launch = self.planned(src, dst)
        if not kernel:
            return ()
        ptx = nvrtc.to_ptx(kernel, devices.architecture(self.key.device))
        sizes = (launch.blocks, 1, 1), (launch.threads, 1, 1), launch.shared_bytes
        return (Launch(ptx, kernel.entry, *sizes, launch.arguments(src, dst, *scaling, tables)),)

    def _problem(self, alignments: Alignments) -> native.Problem:
        problem = native.Problem(self.key, min(alignments))
        native.orient(problem)
        if self.key.epilogue:
            check_aligned("x", problem.src_size, alignments[0], *self.key.src_strides or ())
            check_aligned("out", problem.dst_size, alignments[1], *self.key.dst_strides or ())
        return problem

    def _similar(self, problem: native.Problem, alignments: Alignments) -> Similar:
        return similar_to(problem.signature, alignments, self.key.device)

    def _is_loaded(self, kernel: KernelType | None) -> bool:
        return not kernel or (kernel, self.key.device) in loaded

    def _load(self, kernel: KernelType | None, launch: native.Launch) -> native.Launch:
        if kernel:
            launch.function = nvrtc.load(kernel, self.key.device).ptr
            loaded.add((kernel, self.key.device))
        return launch

    def _provisional(self, problem: native.Problem, alignments: Alignments) -> Prepared | None:
        """A launch that takes no planning, unless a plan would pay now. Each new shape comes here."""
        nbytes, table, epilogue = problem.bytes, tuning.CUDA, self.key.epilogue
        calls = calls_until_hot(nbytes, table)
        if nbytes < table.least_tiled_bytes or problem.is_copy:
            return self._load(*untiled(problem, epilogue)), calls, True
        similar, large = self._similar(problem, alignments), nbytes >= table.least_planned_bytes
        for family in similar.families:
            if family.serves(problem, large):
                launch = native.tiled_launch(problem, family.tiled.tiling)
                if (bits := launch.index_bits) not in family.functions:
                    family.functions[bits] = self._load(*family.tiled.fill(problem, epilogue)).function
                launch.function = family.functions[bits]
                return launch, calls, True
        similar.gathered_bytes += nbytes
        if large or similar.gathered_bytes >= table.hot_bytes:
            similar.gathered_bytes = 0
            return None
        # A second call may be the warm-up for a capture, which needs the full plan's kernel to be loaded.
        return (
            self._load(*untiled(problem, epilogue)),
            calls if similar.full_plans >= EARLY_PLANS else 0,
            True,
        )

    def _warmed_up(self, problem: native.Problem, alignments: Alignments) -> native.Launch | None:
        """A provisional launch whose kernel is loaded, because older drivers cannot load one in a capture."""
        large, epilogue = problem.bytes >= tuning.CUDA.least_planned_bytes, self.key.epilogue
        families = [
            each for each in self._similar(problem, alignments).families if each.serves(problem, large)
        ]
        found = [family.tiled.fill(problem, epilogue) for family in families]
        found += [] if large else [untiled(problem, epilogue)]
        return next((self._load(*filled) for filled in found if self._is_loaded(filled.kernel)), None)

    def _plan(self, alignments: Alignments) -> Planned:
        problem, epilogue = self._problem(alignments), self.key.epilogue
        request = _for_planner(problem, epilogue), Alignment(*alignments)
        similar = self._similar(problem, alignments)
        inherits = not self.choice and problem.bytes >= autotune.SETTINGS.least_bytes
        inherited = _winning_box(problem, similar) if inherits else None
        recipe = recipes.plan(*request, self.choice or inherited)
        if inherits and recipe.kernel == "generic" and (inherited := similar.winning_gather):
            recipe = recipes.plan(*request, inherited)
        if inherited:
            recipe = replace(recipe, why=INHERITED)
        log("planned %s: %s", self.key, recipe.kernel)
        self._add_family(problem, alignments, recipe, won=bool(self.choice))
        return Planned(recipe, *fill(recipe, problem, devices.architecture(self.key.device)))

    def _add_family(
        self, problem: native.Problem, alignments: Alignments, recipe: CudaRecipe, won: bool
    ) -> None:
        table, tiling = tuning.CUDA, recipe.tiling
        # A small array's winner says little about large ones, and its boxes are too small for them.
        if won and problem.bytes < autotune.SETTINGS.least_bytes:
            return
        if won and recipe.kernel == "generic":
            self._similar(problem, alignments).winning_gather = recipe.name
        if not tiling or wanted_box_bytes(recipe.problem, table) != table.box_bytes:
            return
        if member := for_family(recipe, devices.architecture(self.key.device)):
            staging = tiling.staging
            members = native.Family(problem, staging.box, staging.whole_src_run, staging.dst_run)
            spare = min(max(1 - tiling.estimate.load, table.least_family_waste), table.most_family_waste)
            family = Family(members, member, staging.edge_waste + spare, recipe.name, {})
            self._similar(problem, alignments).add(family, won)


def _winning_box(problem: native.Problem, similar: Similar) -> str | None:
    names = (family.name for family in similar.winners if family.serves(problem, False))
    return next(names, None)


def _check_span(problem: native.Problem) -> None:
    if (span := max(high - low for low, high in (problem.src_span, problem.dst_span))) > MOST_BYTES:
        raise ValueError(f"an array on a GPU may span at most 2**40 bytes, and this one spans {span}")


def _for_planner(problem: native.Problem, epilogue: Epilogue | None) -> Problem:
    loops = tuple([Loop(*loop) for loop in problem.loops])
    return Problem(loops, problem.src_size, problem.dst_size, epilogue, problem.src_start, problem.dst_start)


def check_aligned(name: str, itemsize: int, *offsets: int) -> None:
    if gcd(*offsets) % itemsize:
        raise ValueError(
            f"to scale or convert on a GPU, the address and strides of {name} must be multiples of its "
            f"item size, {itemsize}"
        )


def accepts(key: PlanKey, choice: str) -> bool:
    return recipes.parse(choice) is not None
