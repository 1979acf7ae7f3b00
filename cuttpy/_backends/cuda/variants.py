"""Which launch a key runs on a GPU. There is a variant for each alignment of the two addresses."""

from math import gcd
from typing import NamedTuple

from ..._planner.cuda import recipes
from ..._planner.cuda.costs import wanted_box_bytes
from ..._planner.cuda.counters import make_counters
from ..._planner.cuda.recipes import CudaRecipe
from ..._planner.cuda.staging import WORD_BYTES, Alignment
from ..._planner.cuda.tuning import CUDA
from ..._planner.problem import Loop, Problem
from ..._request.devices import architecture
from ..._request.epilogue import Epilogue
from ..._request.factors import Scaling
from ..._request.key import PlanKey
from ..._request.native import native
from ..executable import FOR_GOOD, Executable, Planning, line_of, log, patience
from . import devices, nvrtc
from .launches import Filled, KernelType, Launch, Tiled, tiled, untiled

# With more, the generic kernel's grid could pass 2**31 blocks.
MOST_BYTES = 1 << 40
ALIGNED = Alignment()


class Variant(NamedTuple):
    recipe: CudaRecipe
    kernel: KernelType | None
    launch: native.Launch


class Family(NamedTuple):
    members: native.Family
    tiled: Tiled
    most_waste: float  # for a large member


class CudaExecutable(Executable):
    _variants: dict[Alignment, Variant]

    def __init__(self, key: PlanKey, choice: str | None) -> None:
        super().__init__(False)
        self.key, self.choice, self._variants = key, choice, {}
        self._aligned = problem = oriented(key, WORD_BYTES)
        if (span := max([high - low for low, high in (problem.src_span, problem.dst_span)])) > MOST_BYTES:
            raise ValueError(f"an array on a GPU may span at most 2**40 bytes, and this one spans {span}")

    def prepare(self, src_alignment: int, dst_alignment: int, earned: bool) -> tuple[native.Launch, int]:
        alignment = Alignment(src_alignment, dst_alignment)
        problem, calls = self._problem(alignment), FOR_GOOD
        if not (earned or self._variants or self.choice) and (guess := self._guess(problem, alignment)):
            (kernel, launch), calls = guess, patience(problem.bytes, CUDA)
        else:
            _, kernel, launch = self.variant(*alignment)
        if kernel:
            launch.function = nvrtc.load(kernel, self.key.device).ptr
        return launch, calls

    def plan_in_full(self) -> None:
        self.variant(0, 0)

    def variant(self, src: int, dst: int) -> Variant:
        """The full plan for first items at these addresses."""
        alignment = Alignment(gcd(src, WORD_BYTES), gcd(dst, WORD_BYTES))
        with Planning.lock:
            if alignment not in self._variants:
                if not self._variants:
                    self.discard()
                self._variants[alignment] = self._plan(alignment)
            return self._variants[alignment]

    @property
    def kernel(self) -> str:
        return self.variant(0, 0).recipe.kernel

    def describe(self) -> dict[str, str]:
        recipe, _, launch = self.variant(0, 0)
        return recipe.describe(launch)

    def lower(self, src: int, dst: int, scaling: Scaling, tables: native.Tables | None) -> tuple[Launch, ...]:
        _, kernel, launch = self.variant(src, dst)
        if not kernel:
            return ()
        ptx = nvrtc.to_ptx(kernel, architecture(self.key.device) or devices.architecture(self.key.device))
        sizes = (launch.blocks, 1, 1), (launch.threads, 1, 1), launch.shared_bytes
        return (Launch(ptx, kernel.entry, *sizes, launch.arguments(src, dst, *scaling, tables)),)

    def _problem(self, alignment: Alignment) -> native.Problem:
        problem = self._aligned if alignment == ALIGNED else oriented(self.key, min(alignment))
        if self.key.epilogue:
            check_aligned("x", problem.src_size, alignment.src, *self.key.src_strides or ())
            check_aligned("out", problem.dst_size, alignment.dst, *self.key.dst_strides or ())
        return problem

    def _guess(self, problem: native.Problem, alignment: Alignment) -> Filled | None:
        """A launch that takes no planning, unless a plan would pay for itself now."""
        nbytes, epilogue = problem.bytes, self.key.epilogue
        if nbytes < CUDA.least_tiled_bytes or problem.is_copy:
            return untiled(problem, epilogue)
        line, large = line_of(problem.signature, alignment), nbytes >= CUDA.least_planned_bytes
        for members, member, most_waste in line.families():
            fits = members.waste(problem) <= (most_waste if large else CUDA.small_family_waste)
            if fits and member.tiling.ends_well(problem):
                return member.fill(problem, epilogue)  # type: ignore[no-any-return]
        line.unserved_bytes += nbytes
        if large or line.unserved_bytes >= CUDA.earning_bytes:
            line.unserved_bytes = 0
            return None
        return untiled(problem, epilogue)

    def _plan(self, alignment: Alignment) -> Variant:
        problem, epilogue = self._problem(alignment), self.key.epilogue
        recipe = recipes.plan(_for_planner(problem, epilogue), alignment, self.choice)
        log("planned %s: %s", self.key, recipe.kernel)
        if not (tiling := recipe.tiling):
            return Variant(recipe, *untiled(problem, epilogue))
        # A small array's boxes are too small for its larger relatives.
        founds = not self.choice and wanted_box_bytes(recipe.problem, CUDA) == CUDA.box_bytes
        if founds and (counters := make_counters(tiling.staging, tiling.deal, any_tail=True)):
            staging = tiling.staging
            members = native.Family(problem, staging.box, staging.whole_src_run, staging.dst_run)
            spare = min(max(1 - tiling.estimate.load, CUDA.least_family_waste), CUDA.most_family_waste)
            family = Family(members, tiled(tiling, counters, recipe.block_order), staging.edge_waste + spare)
            line_of(problem.signature, alignment).found(family)
        return Variant(recipe, *tiled(tiling, tiling.counters, recipe.block_order).fill(problem, epilogue))


def oriented(key: PlanKey, alignment: int) -> native.Problem:
    problem = native.Problem(key, alignment)
    native.orient(problem)
    return problem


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
    return choice == "generic" or recipes.tuning_named(choice) is not None


def contenders(key: PlanKey, count: int) -> list[Executable]:
    different: dict[tuple[bytes, ...], Executable] = {}
    for choice in recipes.CHOICES:
        executable = CudaExecutable(key, choice)
        different.setdefault(executable.variant(0, 0).launch.arguments(0, 0, 1, 0), executable)
        if len(different) == count:
            break
    return list(different.values())
