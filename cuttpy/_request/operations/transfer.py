"""An operation whose result is on another device than its input."""

from dataclasses import dataclass
from typing import Any

from ..devices import HOST, gpu_named
from ..factors import Scaling, is_number
from ..keywords import stream_owner
from ..layout import Ints
from ..namespace import Namespace
from . import Operation, Scaled, View


@dataclass(frozen=True)
class Transfer(Operation):
    """`device` is whatever `device=` takes. Once `origin` is the input's device, both are numbered names."""

    operation: Operation
    device: Any
    origin: Any = None
    memory: Any = None  # It is kept here so that the gradient's transfer has the same cap.

    def device_of_stream(self, stream: Any) -> Any:
        """The GPU that `stream=` is for. Between two, that is the target, unless the stream says
        otherwise."""
        owner = stream_owner(stream)
        is_source = self.device == HOST or (owner is not None and gpu_named(owner) == self.origin)
        return self.origin if is_source else self.device

    def checked(self, xp: Namespace, x: Any, scaling: Scaling | None) -> "Transfer":
        return Transfer(self.operation.checked(xp, x, scaling), self.device, self.origin, self.memory)

    def result_shape(self, shapes: list[Ints]) -> Ints:
        return self.operation.result_shape(shapes)

    def changes_values(self) -> bool:
        return self.operation.changes_values()

    def is_differentiable(self) -> bool:
        return self.operation.is_differentiable()

    def adjoint(self, inputs: Ints, shape: Ints, dtype: Any, alpha: Any) -> list[Scaled | View]:
        """The step that has `alpha` is the one to go back, because only a transfer takes it from either
        side."""
        steps = self.operation.adjoint(inputs, shape, dtype, alpha)
        copies = [(place, step) for place, step in enumerate(steps) if isinstance(step, Scaled)]
        place, step = next((each for each in copies if not is_number(each[1].alpha)), copies[0])
        steps[place] = Scaled(Transfer(step.operation, self.origin, None, self.memory), step.alpha)
        return steps

    def batched(self, size: int) -> "Transfer":
        return Transfer(self.operation.batched(size), self.device, self.origin, self.memory)

    def reference(self, xp: Namespace, x: Any, scaling: Scaling | None, out: Any) -> Any:
        """The arithmetic is on the GPU, which takes factors from both sides, unless it must read `out`."""
        if str(self.device) == HOST and not (scaling is not None and scaling.beta != 0):
            return xp.to_device(self.operation.reference(xp, x, scaling, None), self.device)
        return self.operation.reference(xp, xp.to_device(x, self.device), scaling, out)


def on_device(operation: Operation, device: Any) -> Operation:
    """The operation of a call that has the keyword `device`."""
    return operation if device is None else Transfer(operation, device)
