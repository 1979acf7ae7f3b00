"""Measured planning, and the choices that it has made. They are kept apart from the LRU, and outlive it."""

from .._backends import backend_for
from .._request import devices
from .._request.key import PlanKey, is_empty

MOST_TIMED = 8

# (the hardware's model, the key with "cpu" or "cuda" as its device) -> the name of a recipe
choices: dict[tuple[str, PlanKey], str] = {}


def _slot(key: PlanKey) -> tuple[str, PlanKey]:
    return backend_for(key.device).model(key.device), key._replace(device=devices.kind(key.device))


def choice_for(key: PlanKey) -> str | None:
    return choices.get(_slot(key)) if choices and not devices.architecture(key.device) else None


def measure(key: PlanKey) -> bool:
    """Time the likeliest recipes and remember the fastest. False if there is nothing left to decide."""
    if devices.architecture(key.device):
        raise ValueError(
            f"mode='measure' needs a real device, and {key.device} is an architecture; use 'cuda'"
        )
    if is_empty(key) or choice_for(key):
        return False
    backend = backend_for(key.device)
    executables = backend.contenders(key, MOST_TIMED)
    seconds = backend.time(key, executables) if len(executables) > 1 else [0.0]
    winner = executables[seconds.index(min(seconds))]
    assert winner.choice
    choices[_slot(key)] = winner.choice
    return True
