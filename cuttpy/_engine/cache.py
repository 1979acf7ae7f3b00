"""The process-wide plan cache, and the memo that stands in front of it."""

import os
import threading
from typing import NamedTuple

from cachetools import LRUCache

from .._backends import choice_for, make_executable
from .._backends.executable import Executable, log, similar_to
from .._request.axes import integer
from .._request.environment import bad_variable
from .._request.key import PlanKey
from .._request.native import native

_DEFAULT_SIZE = 1024

# The memo maps a call's arguments to its Bound. An entry is dropped when the LRU evicts its executable.
memo = native.Memo()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    evictions: int
    size: int
    maxsize: int


class PlanCache:
    """A thread-safe LRU of recipes, shared by every request with the same key."""

    def __init__(self, maxsize: int) -> None:
        # The LRU orders the executables themselves, because it would hash a key nine times in a miss.
        self._by_key: dict[PlanKey, Executable] = {}
        self._lru: LRUCache[Executable, None] = LRUCache(maxsize)
        self._maxsize = maxsize
        self._hits = self._misses = self._evictions = 0
        self._make_lock()

    def _make_lock(self) -> None:
        self._lock = threading.RLock()

    def info(self) -> CacheInfo:
        """The counts since the last `clear`."""
        with self._lock:
            hits = self._hits + native.hits()
            return CacheInfo(hits, self._misses, self._evictions, len(self._lru), self._maxsize)

    def keys(self) -> list[PlanKey]:
        """The keys held, from the least recently used to the most."""
        with self._lock:
            return self._rebuild(self._maxsize)

    def clear(self) -> None:
        """Drop every entry and zero the counts. Existing plans, and recipes chosen by timing, stay valid."""
        with self._lock:
            maxsize = self._maxsize
            self._rebuild(0)
            self._rebuild(maxsize)
            self._hits, self._misses, self._evictions = -native.hits(), 0, 0
            similar_to.cache_clear()

    def resize(self, n: int) -> None:
        """Keep at most `n` entries, the most recently used. 0 turns the cache off."""
        if (n := integer(n, "the cache size")) < 0:
            raise ValueError(f"the cache size must be 0 or more, not {n}")
        with self._lock:
            self._rebuild(n)

    def __repr__(self) -> str:
        hits, misses, evictions, size, maxsize = self.info()
        return f"<plan cache: {size} of {maxsize} plans, {hits} hits, {misses} misses, {evictions} evictions>"

    def _count_memo_hits(self) -> None:
        """Tell the LRU of the memo's hits, in their order."""
        for executable in native.take_used():
            if executable.cached:
                self._lru[executable]

    def _rebuild(self, maxsize: int) -> list[PlanKey]:
        """Refill the LRU, and give its keys. cachetools shows the order of use only by popping entries."""
        self._count_memo_hits()
        entries = [self._lru.popitem()[0] for _ in range(len(self._lru))]
        self._by_key, self._lru, self._maxsize = {}, LRUCache(maxsize), maxsize
        for executable in entries:
            self._add(executable)
        return list(self._by_key)

    def _add(self, executable: Executable) -> None:
        if not self._maxsize:
            return _retire(executable)
        if len(self._by_key) == self._maxsize:
            oldest = self._lru.popitem()[0]
            del self._by_key[oldest.key]
            _retire(oldest)
            self._evictions += 1
        self._by_key[executable.key] = executable
        self._lru[executable] = None
        executable.cached = True

    def _get(self, key: PlanKey) -> Executable:
        """A new entry is quick to make, because it plans nothing until it runs."""
        with self._lock:
            self._count_memo_hits()
            if executable := self._by_key.get(key):
                self._hits += 1
                self._lru[executable]
                return executable
            executable = make_executable(key)
            self._misses += 1
            self._add(executable)
        log("missed %s", key)
        return executable

    def _refresh(self) -> None:
        """Replace each entry whose recipe has been chosen by timing since it was made."""
        with self._lock:
            for key in self.keys():
                executable = self._by_key.pop(key)
                del self._lru[executable]
                if choice_for(key) != executable.choice:
                    _retire(executable)
                    executable = make_executable(key)
                self._add(executable)


def _retire(executable: Executable) -> None:
    executable.cached = False
    memo.forget(executable)


def _size_from_environment() -> int:
    text = os.environ.get("CUTTPY_PLAN_CACHE_SIZE", "").strip()
    if text and not text.isdecimal():
        raise bad_variable(f"CUTTPY_PLAN_CACHE_SIZE={text!r} must be a whole number; 0 turns the cache off")
    return int(text or _DEFAULT_SIZE)


plan_cache = PlanCache(_size_from_environment())
# Holding the lock across a fork keeps the child from inheriting an LRU in mid-update.
os.register_at_fork(
    before=lambda: plan_cache._lock.acquire(),
    after_in_parent=lambda: plan_cache._lock.release(),
    after_in_child=plan_cache._make_lock,
)
