"""Plan for a GPU: choose between a device copy, kernels/generic.cu and kernels/tiled.cu."""

import re
from dataclasses import dataclass, replace
from math import gcd

from ..._request.native import native
from ..problem import Problem
from .staging import SECTOR_BYTES, WORD_BYTES, Alignment
from .tiled import Tiling, best_tiling
from .tuning import CUDA, KIB, CudaTuning

# What measured planning chooses among, the likeliest first.
CHOICES = ["generic"] + [
    f"tiled box={box}K run={run} order={order}"
    for run in (256, 512, 128)
    for box in (16, 32, 8)
    for order in ("dst", "src")
]


def tuning_named(name: str) -> CudaTuning | None:
    """Any tiled recipe's name gives the tuning that it stands for, whether or not it is among CHOICES."""
    parts = re.fullmatch(r"tiled box=([1-9][0-9]?)K run=([1-9][0-9]{1,3}) order=(dst|src)", name)
    if not parts or int(parts[2]) < 2 * WORD_BYTES:
        return None
    return CUDA._replace(box_bytes=int(parts[1]) * KIB, run_bytes=int(parts[2]), block_order=parts[3])


@dataclass(frozen=True)
class CudaRecipe:
    problem: Problem
    kernel: str
    why: str
    tiling: Tiling | None = None
    block_order: str = CUDA.block_order

    def describe(self, launch: native.Launch) -> dict[str, str]:
        lines = {"problem": str(self.problem), "kernel": self.kernel}
        if self.kernel != "copy":
            lines["kernel"] += f": {launch.index_bits}-bit offsets"
            lines["grid"] = f"{launch.blocks} blocks of {launch.threads} threads"
        if tiling := self.tiling:
            staging, estimate = tiling.staging, tiling.estimate
            lines["kernel"] += (
                f", {tiling.deal.store} stores of {tiling.deal.width * self.problem.dst_size} bytes"
            )
            lines["box"] = (
                f"{' x '.join(map(str, staging.box))} ({tiling.shared_bytes} bytes of shared memory)"
            )
            lines["estimate"] = (
                f"sector use {1 / max(staging.src_sectors, staging.dst_sectors):.0%}, "
                f"edge waste {staging.edge_waste:.0%}, bank conflicts {estimate.conflicts:.1f}x, "
                f"{tiling.resident_bytes / KIB:.0f} KiB in flight per SM; per 512 bytes, "
                f"{estimate.l1_cycles:.0f} L1 cycles and {estimate.instructions:.0f} instructions"
            )
        return lines | {"why": self.why}


def plan(problem: Problem, alignment: Alignment, choice: str | None = None) -> CudaRecipe:
    """`choice` is a recipe's name, or None to estimate."""
    recipe = CudaRecipe(problem, "generic", "it was measured to be the fastest")
    if problem.is_copy:
        return CudaRecipe(problem, "copy", "both sides are one contiguous run")
    if choice is None and (why := _why_generic(problem, alignment)):
        return replace(recipe, why=why)
    tuning = tuning_named(choice) if choice else CUDA
    if not tuning:
        return recipe
    if not problem.loops or not (tiling := best_tiling(problem, alignment, tuning)):
        return replace(recipe, why="one side has no contiguous runs to build a box from")
    why = recipe.why if choice else "a box in shared memory gives both sides long runs; this one costs least"
    return CudaRecipe(problem, "tiled", why, tiling, tuning.block_order)


def _why_generic(problem: Problem, alignment: Alignment) -> str | None:
    if problem.elements * problem.src_size < CUDA.least_tiled_bytes:
        return "the array is too small for staging to pay"
    run_bytes = problem.kept_run * problem.src_size
    strides = [stride for loop in problem.loops[1:] for stride in (loop.src_stride, loop.dst_stride)]
    whole_sectors = (
        gcd(SECTOR_BYTES, run_bytes, problem.src_start, problem.dst_start, *strides) == SECTOR_BYTES
    )
    # Narrower elements would take too many instructions one by one.
    wide = min(problem.src_size, problem.dst_size, *alignment) == WORD_BYTES
    if wide and run_bytes >= (CUDA.run_bytes // 2 if whole_sectors else CUDA.run_bytes):
        return f"runs of {run_bytes} bytes are kept, so a direct gather coalesces"
    return None
