"""How many threads a call uses by default, and how threadpoolctl changes that."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

import threadpoolctl

from ..._request.environment import bad_variable
from ..._request.keywords import MOST_THREADS
from ..._request.native import native


def default_threads() -> int:
    if own := os.environ.get("CUTTPY_NUM_THREADS", "").strip():
        if not own.isdecimal() or not 1 <= int(own) <= MOST_THREADS:
            raise bad_variable(f"CUTTPY_NUM_THREADS={own!r} must be a whole number from 1 to {MOST_THREADS}")
        return int(own)
    # OpenMP's variable lists a count for each level of nesting. A bad value is not ours to refuse.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmp.isdecimal() and int(openmp):
        return min(int(openmp), MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_THREADS, *cpu_quotas())


def cpu_quotas(process: str = "/proc/self") -> Iterator[int]:
    """The CPU quota of the process's cgroup and of each one above it, rounded up to whole cores.

    A container sees all of its host's cores. With more threads than its quota, it spends the quota early in
    each period, and the kernel then stops the whole container for the rest of that period.
    """
    with suppress(OSError, ValueError):
        for folder, files in _cgroups(process):
            # A cgroup with no limit lacks the files, or has the quota "max" in version 2 and -1 in version 1.
            with suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join([_read(f"{folder}/{name}") for name in files]).split())
                if quota > 0:
                    yield -(-quota // period)


def _cgroups(process: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The folder of each cgroup that contains the process, and the files that hold its quota and period."""
    paths: dict[str, str] = {}
    for line in _read(f"{process}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    for line in _read(f"{process}/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        if system.startswith("cgroup2 "):
            own, files = paths.get(""), ["cpu.max"]
        elif system.startswith("cgroup ") and "cpu" in system.split(" ")[-1].split(","):
            own, files = paths.get("cpu"), ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container often mounts only its own part of the hierarchy, which starts at `root`.
        root, folder = map(_unescape, mount.split(" ")[3:5])
        if own and ".." not in (names := os.path.relpath(own, root).split("/")):
            for depth in range(len(names) + 1):
                yield os.path.join(folder, *names[:depth]), tuple(files)


def _unescape(path: str) -> str:
    """The kernel writes a space or a backslash in a mount's path as three octal digits."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path) if "\\" in path else path


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


class PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "cuttpy"
    filename_prefixes = ("_cuttpy_native",)
    check_symbols = ("cuttpy_get_num_threads", "cuttpy_set_num_threads")

    def get_num_threads(self) -> int:
        return native.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        native.set_threads(min(num_threads, MOST_THREADS))

    def get_version(self) -> None:
        return None


native.set_threads(default_threads())
threadpoolctl.register(PoolController)
