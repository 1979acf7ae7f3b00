"""Plan for a GPU: choose between a device copy, kernels/generic.cu and kernels/tiled.cu.

A recipe has a name, such as "tiled box=16K run=256 order=src resident=4". The name holds the planner's inputs
and not its output, so it applies to any shape. Wisdom files store it, so a name never changes its meaning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd
from typing import NamedTuple

from ..._request.native import native
from ..problem import Problem
from . import tuning
from .staging import SECTOR_BYTES, WORD_BYTES, Alignment
from .tiled import Tiling, best_tiling
from .tuning import KIB

# Consecutive blocks continue the source's runs, the result's, or some of both.
BLOCK_ORDERS = "src", "dst", "grouped"
_NAME = re.compile(
    r"(?:generic|tiled box=(?P<box>[1-9][0-9]?)K run=(?P<run>[1-9][0-9]{1,3})(?= order))"
    r"(?: order=(?P<order>dst|src|grouped))?(?: resident=(?P<resident>[1-9][0-9]?))?"
)
_ORDER_WORDS = {"src": "the source's order", "dst": "the result's order", "grouped": "groups"}
_MEASURED = "it was measured to be the fastest"


class Choice(NamedTuple):
    """What a recipe's name says."""

    box_kib: int = 0  # 0 for the generic kernel
    run_bytes: int = 0
    block_order: str = "dst"
    resident_blocks: int = 0  # the most that one SM may hold, or 0 for as many as fit

    def __str__(self) -> str:
        kernel = f"tiled box={self.box_kib}K run={self.run_bytes}" if self.box_kib else "generic"
        order = f" order={self.block_order}" if self.box_kib or self.block_order != "dst" else ""
        return kernel + order + (f" resident={self.resident_blocks}" if self.resident_blocks else "")


def parse(name: str) -> Choice | None:
    """None if `name` is not a recipe's name."""
    parts = _NAME.fullmatch(name)
    if not parts or (parts["run"] and int(parts["run"]) < 2 * WORD_BYTES):
        return None
    box, run, resident = (int(parts[field] or 0) for field in ("box", "run", "resident"))
    return Choice(box, run, parts["order"] or "dst", resident)


# The recipes that the benchmarks sweep.
CHOICES = ["generic"] + [
    str(Choice(box, run, order)) for run in (256, 512, 128) for box in (16, 32, 8) for order in BLOCK_ORDERS
]


@dataclass(frozen=True)
class CudaRecipe:
    problem: Problem
    alignment: Alignment
    choice: Choice | None  # None for a device copy
    why: str
    tiling: Tiling | None = None

    @property
    def kernel(self) -> str:
        return "tiled" if self.tiling else "generic" if self.choice else "copy"

    @property
    def name(self) -> str:
        """Every name gives a device copy where one will do, so that has the generic kernel's."""
        return str(self.choice or Choice())

    def describe(self, launch: native.Launch) -> dict[str, str]:
        lines = {"problem": str(self.problem), "kernel": self.kernel}
        if choice := self.choice:
            lines["kernel"] += f": {launch.index_bits}-bit offsets"
            lines["grid"] = (
                f"{launch.blocks} blocks of {launch.threads} threads, in {_ORDER_WORDS[choice.block_order]}"
            )
            if choice.resident_blocks:
                lines["grid"] += f", at most {choice.resident_blocks} on an SM"
        if tiling := self.tiling:
            staging, estimate = tiling.staging, tiling.estimate
            lines["kernel"] += (
                f", {tiling.mapping.store} stores of {tiling.mapping.width * self.problem.dst_size} bytes"
            )
            lines["box"] = (
                f"{' x '.join(map(str, staging.box))} ({tiling.shared_bytes} bytes of shared memory)"
            )
            cap = self.choice.resident_blocks if self.choice else 0
            in_flight = min(tiling.resident_blocks, cap or tiling.resident_blocks) * staging.loaded_bytes
            lines["estimate"] = (
                f"sector use {1 / max(staging.src_sectors, staging.dst_sectors):.0%}, "
                f"edge waste {staging.edge_waste:.0%}, bank conflicts {estimate.conflicts:.1f}x, "
                f"{in_flight / KIB:.0f} KiB in flight per SM; per 512 bytes, "
                f"{estimate.l1_cycles:.0f} L1 cycles and {estimate.instructions:.0f} instructions"
            )
            if self.problem.epilogue:
                lines["estimate"] += f" ({estimate.factor_instructions:.0f} with per-channel factors)"
        return lines | {"why": self.why}


def plan(problem: Problem, alignment: Alignment, name: str | None = None) -> CudaRecipe:
    """The recipe with this name, or else the estimate."""
    if problem.is_copy:
        return CudaRecipe(problem, alignment, None, "both sides are one contiguous run")
    if name:
        return _named(problem, alignment, parse(name) or Choice())
    if why := _why_generic(problem, alignment):
        return CudaRecipe(problem, alignment, Choice(block_order=_order(_keeps_whole_sectors(problem))), why)
    recipe = _named(problem, alignment, choice := Choice(tuning.CUDA.box_bytes // KIB, tuning.CUDA.run_bytes))
    if not recipe.tiling:
        return recipe
    order = _order(recipe.tiling.staging.dst_align == SECTOR_BYTES)
    why = "a box in shared memory gives both sides long runs; this one costs least"
    return replace(recipe, choice=choice._replace(block_order=order), why=why)


def _order(stores_whole_sectors: bool) -> str:
    """DRAM serves reads best in their own order, and the L2 cache can delay and reorder writes. But it merges
    the parts of a sector only if the blocks that write them run at about the same time."""
    return "src" if stores_whole_sectors else "dst"


def _named(problem: Problem, alignment: Alignment, choice: Choice) -> CudaRecipe:
    if not choice.box_kib:
        return CudaRecipe(problem, alignment, choice, _MEASURED)
    table = tuning.CUDA._replace(box_bytes=choice.box_kib * KIB, run_bytes=choice.run_bytes)
    if problem.loops and (tiling := best_tiling(problem, alignment, table)):
        return CudaRecipe(problem, alignment, choice, _MEASURED, tiling)
    return CudaRecipe(problem, alignment, Choice(), "one side has no contiguous runs to build a box from")


def _keeps_whole_sectors(problem: Problem) -> bool:
    strides = [stride for loop in problem.loops[1:] for stride in (loop.src_stride, loop.dst_stride)]
    run_bytes = problem.kept_run * problem.src_size
    return gcd(run_bytes, problem.src_start, problem.dst_start, *strides) % SECTOR_BYTES == 0


def _why_generic(problem: Problem, alignment: Alignment) -> str | None:
    if problem.elements * problem.src_size < tuning.CUDA.least_tiled_bytes:
        return "the array is too small for staging to pay"
    run_bytes = problem.kept_run * problem.src_size
    # Narrower elements would take too many instructions one by one.
    wide = min(problem.src_size, problem.dst_size, *alignment) == WORD_BYTES
    if wide and run_bytes >= (
        tuning.CUDA.run_bytes // 2 if _keeps_whole_sectors(problem) else tuning.CUDA.run_bytes
    ):
        return f"runs of {run_bytes} bytes are kept, so a direct gather coalesces"
    return None


def other_orders_and_caps(recipe: CudaRecipe) -> Iterator[CudaRecipe]:
    """Recipes with the same box, the likeliest first. They take no planning, and some may launch alike."""
    if not (choice := recipe.choice):
        return
    block_bytes = (
        recipe.tiling.staging.loaded_bytes if recipe.tiling else native.GENERIC_BLOCK_ELEMENTS * WORD_BYTES
    )
    fitting = recipe.tiling.resident_blocks if recipe.tiling else 2048 // native.GENERIC_THREADS
    # A block does not overlap its loads with its stores, so an SM needs at least two.
    caps = [
        cap for nbytes in tuning.CUDA.capped_bytes if (cap := max(2, round(nbytes / block_bytes))) < fitting
    ]
    own = [(choice.block_order, cap) for cap in caps]
    uncapped = [(order, 0) for order in BLOCK_ORDERS]
    for order, cap in own[:1] + uncapped + own[1:2] + [("grouped", cap) for cap in caps[:1]] + own[2:]:
        yield replace(recipe, choice=choice._replace(block_order=order, resident_blocks=cap), why=_MEASURED)


def other_boxes(recipe: CudaRecipe) -> Iterator[CudaRecipe]:
    """Recipes in the same block order with another box, or with none. Each takes a full plan."""
    if not (choice := recipe.choice):
        return
    usual = (tuning.CUDA.box_bytes // KIB, tuning.CUDA.run_bytes)
    # Without a kept run, the generic kernel does not coalesce.
    generic = [(0, 0)] * (recipe.problem.kept_run * recipe.problem.src_size >= SECTOR_BYTES)
    for box in dict.fromkeys([usual, *generic, *tuning.CUDA.other_boxes]):
        if box != choice[:2]:
            yield _named(recipe.problem, recipe.alignment, Choice(*box, choice.block_order))
