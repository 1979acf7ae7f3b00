"""Carry the winners of autotuning and of `plan(..., mode="measure")` to another process.

A file names recipes and holds no offsets. A recipe is rebuilt from its name and checked against its key, so
no edit to a file can change which bytes are read or written.
"""

import os
from typing import NamedTuple

from ._backends import backend_for
from ._backends.autotune import choices as _choices
from ._engine.cache import plan_cache
from ._request.devices import HOST
from ._request.errors import BackendError
from ._request.key import PlanKey
from ._request.keywords import check_flag

__all__ = ["load", "save"]

# Loaded entries that do not apply here. They are kept for the next save.
_unapplied: dict[tuple[str, PlanKey], str] = {}


class _Loaded(NamedTuple):
    applied: int
    other_device: int
    unknown_recipe: int


def save(path: str | os.PathLike[str], *, merge: bool = False) -> int:
    """Write every choice tuned, measured or loaded so far, and return how many the file then holds.

    The file is replaced atomically. With `merge`, its other entries are kept, under a lock, so that any
    number of processes can add to one file.
    """
    from . import _wisdom_file

    entries = _unapplied | _choices
    if check_flag(merge, "merge"):
        return _wisdom_file.merge(path, entries)
    _wisdom_file.write(path, entries)
    return len(entries)


def load(path: str | os.PathLike[str]) -> _Loaded:
    """Apply a file's choices, and count them as `applied`, `other_device` or `unknown_recipe`.

    A damaged file raises ValueError, and none of it is applied.
    """
    from . import _wisdom_file

    entries = _wisdom_file.read(path)
    models = {kind: _models(kind) for kind in {key.device for _, key in entries}}
    here = {slot: name for slot, name in entries.items() if slot[0] in models[slot[1].device]}
    applied = {
        slot: name for slot, name in here.items() if backend_for(slot[1].device).accepts(slot[1], name)
    }
    _unapplied.update({slot: name for slot, name in entries.items() if slot not in applied})
    _choices.update(applied)
    plan_cache._refresh()
    return _Loaded(len(applied), len(entries) - len(here), len(here) - len(applied))


def _models(kind: str) -> set[str]:
    if kind == HOST:
        return {backend_for(kind).model(kind)}
    from ._backends.cuda import devices

    try:
        return {devices.model(device) for device in devices.present()}
    except BackendError:
        return set()
