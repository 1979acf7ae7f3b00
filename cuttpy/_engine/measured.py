"""Measured planning, and the look-up of the recipes that have been chosen by timing."""

from .._backends import backend_for
from .._backends.autotune import choices, entry_for
from .._backends.executable import ALIGNED
from .._request import devices
from .._request.key import PlanKey, is_empty

__all__ = ["choice_for", "choices", "measure"]


def choice_for(key: PlanKey) -> str | None:
    return choices.get(entry_for(backend_for(key.device).model(key.device), key)) if choices else None


def measure(key: PlanKey) -> bool:
    """Time the key's variants and remember the fastest. False if there is nothing left to decide."""
    if devices.architecture(key.device):
        raise ValueError(
            f"mode='measure' needs a real device, and {key.device} is an architecture; use 'cuda'"
        )
    if is_empty(key) or choice_for(key):
        return False
    backend = backend_for(key.device)
    variants = backend.executable(key, None).variants(ALIGNED, True)
    seconds = backend.time(key, [variant.ready for variant in variants]) if len(variants) > 1 else [0.0]
    choices[entry_for(backend.model(key.device), key)] = variants[seconds.index(min(seconds))].name
    return True
