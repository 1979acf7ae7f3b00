"""Back ends turn a key into something that runs. Each is a module with the functions of `Backend`."""

from functools import cache
from types import ModuleType
from typing import Any, Protocol

from .._request import devices
from .._request.key import PlanKey, is_empty
from .._request.native import native
from . import cpu
from .executable import Executable, Nothing


class Backend(Protocol):
    def executable(self, key: PlanKey, choice: str | None, /) -> Executable:
        """It follows the recipe named `choice`, or else the planner's estimate. Nothing is planned yet."""

    def accepts(self, key: PlanKey, choice: str) -> bool:
        """Whether that names a recipe that is valid for the key. It need not be one that is offered."""

    def model(self, device: str) -> str:
        """The name of the hardware that a timing holds for."""

    def time(self, key: PlanKey, variants: list[Any]) -> list[float]:
        """The seconds that each program or launch takes on scratch buffers."""


def make_executable(key: PlanKey, choice: str | None) -> Executable:
    return Nothing(key) if is_empty(key) else backend_for(key.device).executable(key, choice)


def backend_for(device: str) -> Backend:
    return cpu if device == devices.HOST else _cuda()


def gpu_for(device: str) -> native.Gpu:
    return _cuda().devices.gpu(device)  # type: ignore[no-any-return]


@cache
def _cuda() -> ModuleType:
    import cuttpy._backends.cuda

    return cuttpy._backends.cuda
