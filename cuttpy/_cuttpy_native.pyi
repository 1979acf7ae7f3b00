"""native/binding/ defines these, and says what they do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

MAX_RANK: int
PASSES: int
LINE_BYTES: int
SECTOR_BYTES: int
WORD_BYTES: int
WARP: int
GENERIC_THREADS: int
GENERIC_BLOCK_ELEMENTS: int
FEW_LOOPS: int
MANY_LOOPS: int
MOST_BLOCK_THREADS: int
MOST_STEPS: int
MOST_OUTER: int
MOST_DIGITS: int
COLUMNS: int
COLUMN_BITS: int
IDLE: int
FORMATS: dict[str, int]

# planning.cpp

class Problem:
    loops: list[tuple[int, int, int]]
    src_size: int
    dst_size: int
    src_start: int
    dst_start: int
    bytes: int
    is_copy: bool
    src_span: tuple[int, int]
    dst_span: tuple[int, int]
    signature: object
    def __init__(self, key: tuple[Any, ...], /, alignment: int = ..., passes: int = ...) -> None: ...

class Family:
    def __init__(
        self, founder: Problem, box: Sequence[int], src_run: list[int], dst_run: list[int], /
    ) -> None: ...
    def waste(self, problem: Problem, /) -> float: ...

def grow_box(
    loops: Sequence[Sequence[int]],
    src_order: Sequence[int],
    dst_order: Sequence[int],
    align_bytes: int,
    source_first: bool,
    run_elements: int,
    box_elements: int,
    /,
) -> tuple[int, ...]: ...
def result_rows_conflict(problem: Problem, /) -> bool: ...
def choices(problem: Problem, machine: Machine, /) -> list[tuple[Any, ...]]: ...
def should_prefetch(problem: Problem, recipe: tuple[Any, ...], machine: Machine, /) -> bool: ...
def run_loops(problem: Problem, box: Sequence[int], machine: Machine, /) -> list[list[int]]: ...
def cache_bytes(level: int, /) -> int: ...
def core_name() -> str: ...
def instruction_sets() -> list[str]: ...

class Machine:
    def __init__(self, fields: dict[str, Any], instruction_set: int, /) -> None: ...

StoreMode: Mapping[str, Enum]
BlockOrder: Mapping[str, Enum]

class Move:
    kernel: Enum
    unit_bytes: int
    tile_i: int
    tile_j: int
    groups: list[list[int]]

class Box:
    pack: Move
    move: Move
    bytes: int
    src_run_bytes: int

class Program:
    first_box: Box
    sweep_boxes: int
    scratch_bytes: int
    def lay_out(self, problem: Problem, recipe: tuple[Any, ...], machine: Machine, /) -> bool: ...
    def lay_out_by_rule(self, problem: Problem, machine: Machine, /) -> None: ...

def unroll(store: Enum, word_bytes: int, /) -> int: ...
def layout_assertions() -> str: ...

class Tiling:
    def __init__(self, fields: dict[str, Any], /) -> None: ...
    def ends_well(self, problem: Problem, /) -> bool: ...

class Launch:
    function: int
    index_bits: int
    loop_capacity: int
    blocks: int
    threads: int
    shared_bytes: int
    def arguments(
        self,
        src: int,
        dst: int,
        alpha: Any,
        beta: complex,
        bias: Any = 0,
        tables: FactorArrays | None = None,
        /,
    ) -> tuple[bytes, ...]: ...

class SampledReads:
    def __init__(self, fields: dict[str, Any], /) -> None: ...
    def wavefronts(self, pitch: int, log2_group: int, group_pad: int, /) -> float: ...

def orient(problem: Problem, /) -> None: ...
def device_copy(problem: Problem, /) -> Launch: ...
def generic_launch(problem: Problem, order: Enum, /) -> Launch: ...
def tiled_launch(problem: Problem, tiling: Tiling, /) -> Launch: ...

# library.cpp

class Library: ...

NUMPY: Library

def claim(adapter: Any, /) -> Library: ...
def address(array: Any, /) -> int: ...
def get_threads() -> int: ...
def set_threads(threads: int, /) -> None: ...

# executable.cpp

def word_driver_errors_with(make: Callable[[str], Exception], /) -> None: ...
def hits() -> int: ...
def take_used() -> list[Any]: ...

class Gpu:
    number: int
    def __init__(self, driver: str, number: int, /) -> None: ...
    def enter(self) -> bool: ...
    def leave(self) -> None: ...
    def order(self, first: int, then: int, /) -> None: ...
    def captures(self, stream: int, /) -> bool: ...

FOR_GOOD: int

def run_variant(
    ready: Program | Launch, library: Library, gpu: Gpu | None, src: int, dst: int, stream: int, /
) -> None: ...

class Executable:
    cached: bool
    def __init__(self, empty: bool, /) -> None: ...
    def discard(self) -> None: ...
    def run(self, library: Library, gpu: Gpu | None, src: int, dst: int, stream: int, /) -> None: ...

# tuner.cpp

TUNING_BUDGET: float

class Tuner:
    def __init__(
        self,
        variants: list[Program | Launch],
        calls: int,
        call_seconds: float,
        listing_seconds: float,
        timing_seconds: float,
        /,
    ) -> None: ...

# bound.cpp

class Bound:
    zeroed_bytes: int
    other_streams: Callable[[Any, Any, int], Iterable[int]]
    autograd_apply: Callable[[Any, tuple[Bound, int, Any, Any]], Any]
    node: Any
    counted: bool
    def __init__(
        self,
        library: Library,
        gpu: Gpu | None,
        threads: int,
        executable: Executable | None,
        src_offset: int,
        dst_offset: int,
        /,
    ) -> None: ...
    def allocate_with(self, allocator: Any, shape: Sequence[int], nbytes: int, /) -> None: ...
    def write_to(
        self, library: Library, src_low: int, src_high: int, dst_low: int, dst_high: int, /
    ) -> None: ...
    def spread(self, executable: Executable, offset: int, /) -> None: ...
    def run(
        self, x: Any, src: int, out: Any, dst: int, stream: Any, alpha: Any, beta: complex, bias: Any = 0, /
    ) -> Any: ...
    def call(
        self, x: Any, src: int, out: Any, dst: int, stream: Any, alpha: Any, beta: complex, bias: Any = 0, /
    ) -> Any: ...
    def add_term(self, executable: Executable, source: int, low: int, high: int, /) -> None: ...
    def use_factor_arrays(self, arrays: FactorArrays, /) -> None: ...

# tables.cpp

MOST_LEVELS: int
FEW_FACTOR_BYTES: int

class FactorArrays:
    def __init__(
        self, alpha: tuple[Any, bool], bias: tuple[Any, bool], part_bytes: int, channels: Any, /
    ) -> None: ...

# memo.cpp

SEES_FRAME_HOOKS: bool

class Memo:
    def forget(self, executable: Executable, /) -> None: ...
    def __len__(self) -> int: ...

class Signature:
    def __init__(
        self,
        names: tuple[str, ...],
        defaults: dict[str, Any],
        positional_only: int,
        positional: int,
        has_other_keywords: bool,
        /,
    ) -> None: ...

def memoized(
    signature: Signature,
    memo: Memo,
    describe: Any,
    route: Any,
    value_types: tuple[type, ...],
    traceable: Any,
    methods: dict[str, Any],
    /,
) -> Any: ...

# key.cpp

def key_numbers(
    shape: Sequence[int],
    axes: Sequence[int],
    src_size: int,
    dst_size: int,
    src_strides: Sequence[int] | None,
    dst_strides: Sequence[int] | None,
    /,
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...] | None, tuple[int, ...] | None]: ...

# dlpack.cpp

def read_dlpack(
    capsule: Any, /
) -> tuple[int, tuple[int, ...], tuple[int, ...], tuple[int, int, int], int]: ...

# sum.cpp

class Sum:
    def __init__(
        self,
        address: int,
        lengths: Sequence[int],
        strides: Sequence[int],
        slab: Sequence[int],
        stream: bool,
        /,
    ) -> None: ...
    def add(
        self, address: int, strides: Sequence[int], size: int, epilogue: Any, alpha: complex, beta: complex, /
    ) -> None: ...
    def run(self, machine: Machine, library: Library, threads: int, /) -> None: ...

# layouts.cpp

class Addresses:
    def __init__(self, values: list[int], /) -> None: ...

class Layouts:
    addresses: Addresses
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> tuple[int, tuple[int, ...], tuple[int, ...]]: ...
    def shapes(self) -> list[tuple[int, ...]]: ...
    def first_other_layout(self, other: Layouts, /) -> int: ...
    def first_other_shape(self, other: Layouts, /) -> int: ...
    def not_nested(self) -> list[int]: ...
    def find_overlaps(self, sources: Layouts, doubt: Callable[[int, int, bool], None], /) -> None: ...

def read_layouts(
    arrays: list[Any], for_writing: bool, itemsize: int, stride_bytes: int, describe: Callable[[int], Any], /
) -> Layouts: ...

# batch.cpp

class Batch:
    sources: Layouts
    results: Layouts
    together: int
    together_bytes: int
    def __init__(
        self, sources: Layouts, result_itemsize: int, axes: list[Any], permutation: Callable[..., Any], /
    ) -> None: ...
    def axes(self, index: int, /) -> tuple[int, ...]: ...
    def write_to(self, layouts: Layouts, /) -> None: ...
    def part(self, least_alone_bytes: int, on_gpu: bool, /) -> list[int]: ...
    def allocate(self, dtype: Any, /) -> tuple[list[Any], Addresses]: ...

class BatchRun:
    def __init__(
        self,
        batch: Batch,
        src: Addresses,
        dst: Addresses,
        epilogue: Any,
        converts: bool,
        alphas: list[complex],
        beta: complex,
        /,
    ) -> None: ...
    def misaligned(self) -> int: ...
    def launches(self, wide: bool, /) -> int: ...
    def on_host(
        self, library: Library, threads: int, machine: Machine, held: bool, alone: dict[int, Any], /
    ) -> None: ...
    def on_device(
        self,
        library: Library,
        gpu: Gpu,
        stream: int,
        wide: bool,
        load: Callable[[int], int],
        alone: dict[int, Any],
        /,
    ) -> None: ...

class Cycles:
    def __init__(
        self,
        run_bytes: int,
        loops: Sequence[Sequence[int]],
        src_shift: int,
        dst_shift: int,
        log2_group: int,
        row_runs: int,
        gap_bytes: int,
        /,
    ) -> None: ...

class HostSteps:
    threads: int
    def __init__(self, library: Library, threads: int, /) -> None: ...
    def copy(self, program: Program, src: int, dst: int, /) -> None: ...
    def cycles(self, cycles: Cycles, array: int, scratch: int, /) -> None: ...
    def exchange(self, step: Any, there: Program, back: Program, array: int, scratch: int, /) -> None: ...
    def run(self, keep_gil: bool, progress: Any, /) -> None: ...

class GpuSteps:
    def __init__(self, library: Library, gpu: Gpu, stream: Any, /) -> None: ...
    def copy(self, executable: Executable, src: int, dst: int, /) -> None: ...
    def cycles(self, cycles: Cycles, array: int, scratch: int, function: int, word_bytes: int, /) -> None: ...
    def run(self, producer: int, progress: Any, /) -> None: ...
