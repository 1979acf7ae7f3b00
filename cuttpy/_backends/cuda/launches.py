"""A recipe as a kernel type and a launch. native/cuda/ fills in the plan that kernels/plan.cuh defines."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..._planner.boxes import ceil_div
from ..._planner.cuda import recipes, tuning
from ..._planner.cuda.mapping import Counter, make_counters
from ..._planner.cuda.recipes import Choice, CudaRecipe
from ..._planner.cuda.tiled import Tiling
from ..._planner.cuda.tuning import SHARED_MEMORY
from ..._request.epilogue import Epilogue
from ..._request.native import native

# The length of a list of alternatives, and how many of its places go to other boxes if there are any.
MOST_ALTERNATIVES, OTHER_BOXES = 8, 2
# An SM hands out shared memory in units that divide this.
SHARED_UNIT_BYTES = 256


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


class KernelType(NamedTuple):
    """What is compiled: kernels/<entry>.cu, for one operation on an element."""

    entry: str
    element: int | Epilogue  # its size, if it is only moved
    index_bits: int
    options: tuple[tuple[str, object], ...]

    @property
    def macros(self) -> tuple[tuple[str, object], ...]:
        element, op = self.element, f"Bits<{self.element}>"
        if isinstance(element, Epilogue):
            op = f"Convert<format::{element.src}, format::{element.dst}, {str(element.conj).lower()}>"
        return ("OP", op), ("INDEX", f"u{self.index_bits}"), *self.options


class Filled(NamedTuple):
    """A launch whose plan has been filled in for one problem, and the kernel that it needs."""

    kernel: KernelType | None  # None for a device copy
    launch: native.Launch


class Tiled(NamedTuple):
    """A tiling with none of an array's own lengths or strides in it."""

    tiling: native.Tiling
    options: tuple[tuple[str, object], ...]

    def fill(self, problem: native.Problem, epilogue: Epilogue | None) -> Filled:
        launch = native.tiled_launch(problem, self.tiling)
        return Filled(
            KernelType("tiled", epilogue or problem.src_size, launch.index_bits, self.options), launch
        )


def untiled(problem: native.Problem, epilogue: Epilogue | None, block_order: str = "dst") -> Filled:
    """A device copy or a gather. Neither takes any planning."""
    if problem.is_copy:
        return Filled(None, native.device_copy(problem))
    launch = native.generic_launch(problem, native.BlockOrder[block_order])
    options = (("LOOPS", launch.loop_capacity),)
    return Filled(KernelType("generic", epilogue or problem.src_size, launch.index_bits, options), launch)


def fill(recipe: CudaRecipe, problem: native.Problem, architecture: str) -> Filled:
    """The launch of a recipe that was planned for `problem`. `architecture` is a compute capability: "90"."""
    return _capped(_uncapped(recipe, problem), recipe, architecture)


def _uncapped(recipe: CudaRecipe, problem: native.Problem) -> Filled:
    order, epilogue = (recipe.choice or Choice()).block_order, recipe.problem.epilogue
    if tiling := recipe.tiling:
        return _tiled(tiling, tiling.counters, order).fill(problem, epilogue)
    return untiled(problem, epilogue, order)


def _capped(filled: Filled, recipe: CudaRecipe, architecture: str) -> Filled:
    if (shared_bytes := _capping_bytes(recipe, architecture)) <= filled.launch.shared_bytes:
        return filled
    launch = filled.launch.copy()
    launch.shared_bytes = shared_bytes
    return Filled(filled.kernel, launch)


def for_family(recipe: CudaRecipe, architecture: str) -> Tiled | None:
    """The recipe's tiling for similar shapes, whose last boxes may end anywhere; or None if it has none."""
    if not (recipe.choice and (tiling := recipe.tiling)):
        return None
    if not (counters := make_counters(tiling.staging, tiling.mapping, any_tail=True)):
        return None
    return _tiled(tiling, counters, recipe.choice.block_order, _capping_bytes(recipe, architecture))


def alternatives(
    recipe: CudaRecipe,
    problem: native.Problem,
    architecture: str,
    *,
    replan: bool = False,
    any_kernel: bool = False,
) -> Iterator[tuple[CudaRecipe, Filled]]:
    """`recipe` and up to seven others to time against it, no two of which launch alike.

    They differ in block order and in their cap on resident blocks. With `replan`, the last few have other
    boxes, which take a full plan each. Unless `any_kernel`, all have the kernel type of `recipe`, so running
    them compiles and loads nothing.
    """
    # The launches that differ only in their cap are copies of one, which is filled in once.
    uncapped: dict[object, tuple[Filled, bytes]] = {}

    def launch_of(candidate: CudaRecipe) -> tuple[Filled, object]:
        if (key := candidate.choice and candidate.choice[:3]) not in uncapped:
            filled = _uncapped(candidate, problem)
            uncapped[key] = filled, filled.launch.arguments(0, 0, 1, 0)[2]
        filled, plan = uncapped[key]
        filled = _capped(filled, candidate, architecture)
        return filled, (filled.kernel, filled.launch.threads, filled.launch.shared_bytes, plan)

    first, identity = launch_of(recipe)
    seen = {identity}

    def different(candidates: Iterator[CudaRecipe]) -> Iterator[tuple[CudaRecipe, Filled]]:
        for candidate in candidates:
            filled, identity = launch_of(candidate)
            if (any_kernel or filled.kernel == first.kernel) and identity not in seen:
                seen.add(identity)
                yield candidate, filled

    yield recipe, first
    same_box = different(recipes.other_orders_and_caps(recipe))
    yield from islice(same_box, MOST_ALTERNATIVES - OTHER_BOXES - 1)
    if replan and (recipe.tiling or any_kernel):
        yield from islice(different(recipes.other_boxes(recipe)), MOST_ALTERNATIVES - len(seen))
    yield from islice(same_box, MOST_ALTERNATIVES - len(seen))


def _capping_bytes(recipe: CudaRecipe, architecture: str) -> int:
    """The least shared memory that a block must ask for, so that an SM holds no more than the recipe's cap.
    A GPU that the table lacks is capped as far as it can be without opting in to more."""
    if not (resident_blocks := recipe.choice and recipe.choice.resident_blocks):
        return 0
    sm_bytes, reserved_bytes = tuning.shared_memory(architecture)
    units = sm_bytes // (resident_blocks + 1) // SHARED_UNIT_BYTES + 1
    return min(units * SHARED_UNIT_BYTES - reserved_bytes, most_shared_bytes(architecture))


def most_shared_bytes(architecture: str) -> int:
    """What a kernel must opt in to, so that it can run under every cap."""
    memory = SHARED_MEMORY.get(architecture)
    alone = memory.sm_bytes // 2 + SHARED_UNIT_BYTES - memory.reserved_bytes if memory else 0
    return max(alone, tuning.CUDA.most_shared_bytes)


def _tiled(tiling: Tiling, counters: list[Counter], block_order: str, least_shared_bytes: int = 0) -> Tiled:
    staging, mapping = tiling.staging, tiling.mapping
    fields = {
        **mapping._asdict(),
        **tiling.padding._asdict(),
        "box": staging.box,
        "cut": staging.cut,
        "src_run": staging.src_run,
        "src_rows": staging.src_rows,
        "threads": tiling.threads,
        "counters": counters,
        "block_threads": tiling.block_threads,
        "shared_bytes": max(tiling.shared_bytes, least_shared_bytes),
        "row_lanes": tiling.row_lanes,
        "store_threads": mapping.store_threads,
        "store_columns": mapping.columns,
        "last_column": mapping.words * mapping.width - 1 if mapping.periodic else mapping.columns - 1,
        "padded_walk": ceil_div(mapping.walk, mapping.unroll) * mapping.unroll,
        "aligned": not mapping.has_head_tail,
        "front": tiling.front,
        "linear_rows": staging.linear_rows,
        "src_alignment": staging.alignment.src,
        "block_order": native.BlockOrder[block_order],
    }
    return Tiled(native.Tiling(fields), (("WIDTH", mapping.width), ("STORE", mapping.store)))
