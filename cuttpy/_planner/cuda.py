"""Plan for a GPU: choose between a device copy, kernels/generic.cu and kernels/tiled.cu."""

from dataclasses import dataclass, replace
from math import gcd

from .boxes import ceil_div
from .key import PlanKey, reach
from .problem import Problem, from_key, simplify
from .staging import SECTOR_BYTES, Alignment
from .tiled import Tiling, best_tiling
from .tuning import CUDA, KIB, CudaTuning

# With more, the generic kernel's grid could pass 2**31 blocks.
MOST_BYTES = 1 << 40
GENERIC_THREADS, GENERIC_BLOCK_ELEMENTS = 256, 1024

# What measured planning and wisdom choose among, the likeliest first. None forces the generic kernel.
CHOICES: dict[str, CudaTuning | None] = {"generic": None} | {
    f"tiled box={box}K run={run} order={order}": CUDA._replace(
        box_bytes=box * KIB, run_bytes=run, block_order=order
    )
    for run in (256, 512, 128)
    for box in (16, 32, 8)
    for order in ("dst", "src")
}


@dataclass(frozen=True)
class CudaRecipe:
    problem: Problem
    kernel: str
    why: str
    tiling: Tiling | None = None
    block_order: str = CUDA.block_order

    def reach(self, side: int) -> tuple[int, int]:
        """The bytes that one side spans (0 for the source), from its array's first item."""
        problem = self.problem
        start, size = (problem.dst_start, problem.dst_size) if side else (problem.src_start, problem.src_size)
        low, high = reach([(loop[0], loop[1 + side]) for loop in problem.loops], size)
        return start + low, start + high

    @property
    def index_bits(self) -> int:
        """The margins leave room for a last box or block that overshoots."""
        span = max(high - low for low, high in (self.reach(0), self.reach(1)))
        numbers = self.tiling.staging.blocks if self.tiling else self.problem.elements
        return 32 if span < (1 << 32) - (1 << 17) and numbers < (1 << 31) - GENERIC_BLOCK_ELEMENTS else 64

    @property
    def blocks(self) -> int:
        if self.tiling:
            return self.tiling.staging.blocks
        return ceil_div(self.problem.elements, GENERIC_BLOCK_ELEMENTS)

    @property
    def block_threads(self) -> int:
        return self.tiling.block_threads if self.tiling else GENERIC_THREADS

    def describe(self) -> dict[str, str]:
        lines = {"problem": str(self.problem), "kernel": self.kernel}
        if self.kernel != "copy":
            lines["kernel"] += f": {self.index_bits}-bit offsets"
            lines["grid"] = f"{self.blocks} blocks of {self.block_threads} threads"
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


def plan(key: PlanKey, alignment: Alignment, choice: str | None = None) -> CudaRecipe:
    """`choice` is one of CHOICES, or None to estimate."""
    problem = simplify(from_key(key), min(alignment))
    recipe = CudaRecipe(problem, "generic", "it was measured to be the fastest")
    spans = [high - low for low, high in (recipe.reach(0), recipe.reach(1))]
    if max(spans) > MOST_BYTES:
        raise ValueError(f"an array on a GPU may span at most 2**40 bytes, and this one spans {max(spans)}")
    if problem.is_copy:
        return CudaRecipe(problem, "copy", "both sides are one contiguous run")
    if problem.epilogue:
        _check_aligned(problem, alignment)
    if choice is None and (why := _why_generic(problem, alignment)):
        return replace(recipe, why=why)
    tuning = CHOICES[choice] if choice else CUDA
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
    strides = [stride for loop in problem.loops[1:] for stride in loop[1:]]
    whole_sectors = (
        gcd(SECTOR_BYTES, run_bytes, problem.src_start, problem.dst_start, *strides) == SECTOR_BYTES
    )
    # Narrower elements would take too many instructions one by one.
    wide = min(problem.src_size, problem.dst_size, *alignment) == 16
    if wide and run_bytes >= (CUDA.run_bytes // 2 if whole_sectors else CUDA.run_bytes):
        return f"runs of {run_bytes} bytes are kept, so a direct gather coalesces"
    return None


def _check_aligned(problem: Problem, alignment: Alignment) -> None:
    for side, name, size in (0, "x", problem.src_size), (1, "out", problem.dst_size):
        if gcd(alignment[side], *[loop[1 + side] for loop in problem.loops]) % size:
            raise ValueError(
                f"to scale or convert on a GPU, the address and strides of {name} must be multiples of its "
                f"item size, {size}"
            )
