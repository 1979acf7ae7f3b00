"""The process-wide plan cache."""

import os
import sys
import threading
from typing import NamedTuple

from cachetools import LRUCache

from . import _measured
from ._backends import Executable, prepare
from ._planner.axes import integer
from ._planner.key import PlanKey

_DEFAULT_SIZE = 1024


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    evictions: int
    size: int
    maxsize: int


class PlanCache:
    """A thread-safe LRU of recipes, shared by every request with the same key."""

    def __init__(self, maxsize: int) -> None:
        self._lru: LRUCache[PlanKey, Executable] = LRUCache(maxsize)
        self._hits = self._misses = self._evictions = 0
        self._make_locks()

    def _make_locks(self) -> None:
        # Hits need only the first, so they never wait for planning.
        self._lock, self._planning = threading.RLock(), threading.RLock()

    def info(self) -> CacheInfo:
        """The counts since the last `clear`."""
        with self._lock:
            return CacheInfo(
                self._hits, self._misses, self._evictions, len(self._lru), int(self._lru.maxsize)
            )

    def keys(self) -> list[PlanKey]:
        """The keys held, from the least recently used to the most."""
        with self._lock:
            return self._rebuild(int(self._lru.maxsize))

    def clear(self) -> None:
        """Drop every entry and zero the counts. Existing plans, and measured choices, stay valid."""
        with self._lock:
            self._lru = LRUCache(self._lru.maxsize)
            self._hits = self._misses = self._evictions = 0

    def resize(self, n: int) -> None:
        """Keep at most `n` entries, the most recently used. 0 turns the cache off."""
        if (n := integer(n, "the cache size")) < 0:
            raise ValueError(f"the cache size must be 0 or more, not {n}")
        with self._lock:
            self._rebuild(n)

    def __repr__(self) -> str:
        hits, misses, evictions, size, maxsize = self.info()
        return f"<plan cache: {size} of {maxsize} plans, {hits} hits, {misses} misses, {evictions} evictions>"

    def _rebuild(self, maxsize: int) -> list[PlanKey]:
        """Popping is cachetools' only way to tell the order of use."""
        entries = [self._lru.popitem() for _ in range(len(self._lru))]
        self._lru = LRUCache(maxsize)
        for key, executable in entries:
            self._put(key, executable)
        return list(self._lru)

    def _put(self, key: PlanKey, executable: Executable) -> None:
        with self._lock:
            if not self._lru.maxsize:
                return
            self._evictions += key not in self._lru and len(self._lru) == self._lru.maxsize
            self._lru[key] = executable

    def _get(self, key: PlanKey) -> Executable:
        with self._lock:
            try:
                executable = self._lru[key]
                self._hits += 1
                return executable
            except KeyError:
                pass
        with self._planning:
            with self._lock:
                if key in self._lru:  # another thread has just planned it
                    return self._get(key)
            executable = prepare(key, _measured.choice_for(key))
            with self._lock:
                self._misses += 1
                self._put(key, executable)
        # Nobody listens who has not imported logging, and importing it takes milliseconds.
        if logging := sys.modules.get("logging"):
            log = logging.getLogger("cuttpy")
            if log.isEnabledFor(logging.DEBUG):
                log.debug("planned %s: %s", key, executable.describe()["kernel"])
        return executable

    def _refresh(self) -> None:
        """Bring the entries in line with the measured choices, in the same order."""
        with self._planning, self._lock:
            for key in self.keys():
                executable, choice = self._lru[key], _measured.choice_for(key)
                if choice != executable.choice:
                    self._lru[key] = prepare(key, choice)


def _size_from_environment() -> int:
    text = os.environ.get("CUTTPY_PLAN_CACHE_SIZE", "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"CUTTPY_PLAN_CACHE_SIZE={text!r} must be a whole number; 0 turns the cache off")
    return int(text or _DEFAULT_SIZE)


plan_cache = PlanCache(_size_from_environment())
# Holding the lock across a fork keeps the child from inheriting an LRU in mid-update.
os.register_at_fork(
    before=lambda: plan_cache._lock.acquire(),
    after_in_parent=lambda: plan_cache._lock.release(),
    after_in_child=plan_cache._make_locks,
)
