"""A recipe as a kernel type and a launch. native/cuda/ fills in the plan that kernels/plan.cuh defines."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._planner.boxes import ceil_div
from ..._planner.cuda.counters import Counter
from ..._planner.cuda.tiled import Tiling
from ..._request.epilogue import Epilogue
from ..._request.native import native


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


def untiled(problem: native.Problem, epilogue: Epilogue | None) -> Filled:
    if problem.is_copy:
        return Filled(None, native.device_copy(problem))
    launch = native.generic_launch(problem)
    options = (("LOOPS", launch.loop_capacity),)
    return Filled(KernelType("generic", epilogue or problem.src_size, launch.index_bits, options), launch)


def tiled(tiling: Tiling, counters: list[Counter], block_order: str) -> Tiled:
    staging, deal = tiling.staging, tiling.deal
    fields = {
        **deal._asdict(),
        **tiling.padding._asdict(),
        "box": staging.box,
        "cut": staging.cut,
        "src_run": staging.src_run,
        "src_rows": staging.src_rows,
        "threads": tiling.threads,
        "counters": counters,
        "block_threads": tiling.block_threads,
        "shared_bytes": tiling.shared_bytes,
        "row_lanes": tiling.row_lanes,
        "store_threads": deal.store_threads,
        "store_columns": deal.columns,
        "last_column": deal.words * deal.width - 1 if deal.periodic else deal.columns - 1,
        "padded_walk": ceil_div(deal.walk, deal.unroll) * deal.unroll,
        "aligned": not deal.fringed,
        "front": tiling.front,
        "linear_rows": staging.linear_rows,
        "in_result_order": block_order == "dst",
    }
    return Tiled(native.Tiling(fields), (("WIDTH", deal.width), ("STORE", deal.store)))
