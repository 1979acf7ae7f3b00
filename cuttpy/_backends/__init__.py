"""Back ends turn a key into something that runs. Each is a module with the functions of `Backend`."""

from typing import Protocol

from .._planner.key import PlanKey


class Executable(Protocol):
    """What the plan cache holds. It has no stream, pointer or device memory."""

    @property
    def kernel(self) -> str: ...

    @property
    def choice(self) -> str | None:
        """The name of its recipe if that was measured, or None if it was estimated."""

    def describe(self) -> dict[str, str]: ...

    def run(self, src: int, dst: int, scaling: bytes, threads: int) -> None:
        """Copy between the arrays whose first items have these addresses, on the current stream."""


class Backend(Protocol):
    def prepare(self, key: PlanKey, choice: str | None = None) -> Executable:
        """Follow one of `choices(key)`, or else the planner's estimate."""

    def choices(self, key: PlanKey) -> list[str]:
        """The names of all the recipes for a key."""

    def contenders(self, key: PlanKey, count: int) -> list[Executable]:
        """At most `count` different recipes that are worth timing, the estimate among them."""

    def model(self, device: str) -> str:
        """The name of the hardware that a timing holds for."""

    def time(self, key: PlanKey, executables: list[Executable]) -> list[float]:
        """Each one's seconds on scratch buffers."""

    def zero(self, address: int, nbytes: int) -> None: ...


class Nothing:
    """The executable for an array with no bytes, on any device."""

    kernel, choice = "empty", None

    def describe(self) -> dict[str, str]:
        return {"kernel": self.kernel, "why": "the array has no bytes"}

    def run(self, src: int, dst: int, scaling: bytes, threads: int) -> None:
        pass


def is_empty(key: PlanKey) -> bool:
    return not key.dsize or 0 in key.shape


def prepare(key: PlanKey, choice: str | None) -> Executable:
    return Nothing() if is_empty(key) else backend_for(key.device).prepare(key, choice)


def backend_for(device: str) -> Backend:
    if device == "cpu":
        from . import cpu

        return cpu
    from . import cuda

    return cuda
