"""Back ends turn a key into something that runs. Each is a module with the functions of `Backend`."""

from functools import cache
from types import ModuleType
from typing import Any, Protocol

from .._request import devices
from .._request.key import PlanKey, is_empty
from .._request.native import native
from . import cpu
from .autotune import choices, entry_for
from .executable import ALIGNED, Executable, Nothing


class Backend(Protocol):
    def executable(self, key: PlanKey, choice: str | None, /) -> Executable:
        """It follows the recipe named `choice`, or else the planner's estimate. Nothing is planned yet."""

    def repacker(self, key: PlanKey, /) -> Executable:
        """For a key that has a packing."""

    def accepts(self, key: PlanKey, choice: str) -> bool:
        """Whether that names a recipe that is valid for the key. It need not be one that is offered."""

    def model(self, device: str) -> str:
        """The name of the hardware that a timing holds for."""

    def time(self, key: PlanKey, variants: list[Any]) -> list[float]:
        """The seconds that each program or launch takes on scratch buffers."""


def make_executable(key: PlanKey) -> Executable:
    """It follows the recipe that has been chosen for the key by timing, if there is one."""
    if is_empty(key):
        return Nothing(key)
    if key.packing:
        return backend_for(key.device).repacker(key)
    return backend_for(key.device).executable(key, choice_for(key) if choices else None)


def choice_for(key: PlanKey) -> str | None:
    return choices.get(entry_for(backend_for(key.device).model(key.device), key))


def measure(key: PlanKey) -> bool:
    """Time the key's variants and remember the fastest. False if there is nothing left to decide."""
    if devices.architecture(key.device):
        raise ValueError(
            f"mode='measure' needs a real device, and {key.device} is an architecture; use 'cuda'"
        )
    if is_empty(key) or key.packing or choice_for(key):
        return False
    backend = backend_for(key.device)
    variants = backend.executable(key, None).variants(ALIGNED, True)
    seconds = backend.time(key, [variant.ready for variant in variants]) if len(variants) > 1 else [0.0]
    choices[entry_for(backend.model(key.device), key)] = variants[seconds.index(min(seconds))].name
    return True


def backend_for(device: str) -> Backend:
    return cpu if device == devices.HOST else _cuda()


def gpu_for(device: str) -> native.Gpu:
    return _cuda().devices.gpu(device)  # type: ignore[no-any-return]


@cache
def _cuda() -> ModuleType:
    import cuttpy._backends.cuda

    return cuttpy._backends.cuda
