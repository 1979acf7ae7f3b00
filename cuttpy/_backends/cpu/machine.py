"""This machine: its instruction set, its caches and how many threads to use."""

import os
import re
from contextlib import suppress
from functools import cache

import threadpoolctl

from ..._planner.cpu.tuning import CPU, KIB, CpuTuning, Host
from ..._request.environment import bad_variable
from ..._request.keywords import MOST_THREADS
from ..._request.native import native


def _instruction_set() -> str:
    available = native.instruction_sets()
    cap = os.environ.get("CUTTPY_ISA", "").strip().lower()
    if not available:
        raise ImportError("cuttpy needs a processor with SSE4.1, and this one has none")
    if cap in available:
        return cap
    if cap == "sse2":
        return available[0]
    if cap in ("", "sse4", "avx2"):
        return available[-1]
    raise bad_variable(
        f"CUTTPY_ISA={cap!r} is not an instruction set; this machine has {', '.join(available)}"
    )


def _default_threads() -> int:
    if own := os.environ.get("CUTTPY_NUM_THREADS", "").strip():
        if not own.isdecimal() or not 1 <= int(own) <= MOST_THREADS:
            raise bad_variable(f"CUTTPY_NUM_THREADS={own!r} must be a whole number from 1 to {MOST_THREADS}")
        return int(own)
    # OpenMP's variable lists a count for each level of nesting. A bad value is not ours to refuse.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmp.isdecimal() and int(openmp):
        return min(int(openmp), MOST_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def model(device: str = "cpu") -> str:
    """Virtual machines report one name for several generations, so the caches are part of it."""
    name = None
    with suppress(OSError), open("/proc/cpuinfo") as info:
        name = re.search(r"^model name\s*: (.+)$", info.read(), re.MULTILINE)
    caches = f"L2 {HOST.l2_bytes // KIB} KiB, L3 {HOST.l3_bytes // KIB} KiB"
    return f"{name[1] if name else os.uname().machine} ({INSTRUCTION_SET}, {caches})"


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "cuttpy"
    filename_prefixes = ("_cuttpy_native",)
    check_symbols = ("cuttpy_get_num_threads", "cuttpy_set_num_threads")

    def get_num_threads(self) -> int:
        return native.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        native.set_threads(min(num_threads, MOST_THREADS))

    def get_version(self) -> None:
        return None


def fields(host: Host, tuning: CpuTuning) -> dict[str, object]:
    """Native code picks those of native/host/machine.h."""
    shares = {"cached_bytes": tuning.cached_l3s, "sequential_cached_bytes": tuning.sequential_cached_l3s}
    return host._asdict() | tuning._asdict() | {name: host.l3_share(share) for name, share in shares.items()}


def for_native(host: Host, tuning: CpuTuning, instruction_set: str) -> native.Machine:
    return native.Machine(fields(host, tuning), native.instruction_sets().index(instruction_set))


INSTRUCTION_SET = _instruction_set()
HOST = Host(
    l2_bytes=native.cache_bytes(2) or 512 * KIB,
    l3_bytes=native.cache_bytes(3) or 16 * KIB * KIB,
    blocks=2 if INSTRUCTION_SET == "avx2" else 1,
    slow_uncore=native.has_slow_uncore(),
    follows_pages=native.follows_pages(),
)
MACHINE = for_native(HOST, CPU, INSTRUCTION_SET)
native.set_threads(_default_threads())
threadpoolctl.register(_PoolController)
