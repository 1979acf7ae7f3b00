"""This machine: its instruction set and its caches."""

import os
import re
from contextlib import suppress
from functools import cache

from ..._planner.cpu.tuning import CORES, KIB, CpuTuning, Host
from ..._request.environment import bad_variable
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
    if cap in ("", "sse4", "avx2", "avx512", "avx512vbmi"):
        return available[-1]
    raise bad_variable(
        f"CUTTPY_ISA={cap!r} is not an instruction set; this machine has {', '.join(available)}"
    )


@cache
def model(device: str = "cpu") -> str:
    """Virtual machines report one name for several generations, so the caches are part of it."""
    name = None
    with suppress(OSError), open("/proc/cpuinfo") as info:
        name = re.search(r"^model name\s*: (.+)$", info.read(), re.MULTILINE)
    caches = f"L2 {HOST.l2_bytes // KIB} KiB, L3 {HOST.l3_bytes // KIB} KiB"
    # Released wisdom files say avx2 for a processor with AVX-512, and their recipes still hold there.
    instruction_set = "avx2" if INSTRUCTION_SET.startswith("avx512") else INSTRUCTION_SET
    return f"{name[1] if name else os.uname().machine} ({instruction_set}, {caches})"


INSTRUCTION_SET = _instruction_set()
HOST = Host(
    l2_bytes=native.cache_bytes(2) or 512 * KIB,
    l3_bytes=native.cache_bytes(3) or 16 * KIB * KIB,
    instruction_set=INSTRUCTION_SET,
    tuning=CpuTuning(**CORES[native.core_name()]),
)
MACHINE = HOST.for_native()
