"""What a node of any library's automatic differentiation does. Every operation is linear in its input, so its
gradient is made of other operations, and a node saves no input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._request.call import Call
from .._request.factors import is_complex, is_number, is_sequence
from .._request.namespace import Namespace
from .._request.operations import Operation, Scaled, View
from .._request.operations.transpose import Transpose
from .dispatch import apply


class Node:
    """A checked call without its arrays. It is no tuple, because torch.func would take that apart."""

    def __init__(self, xp: Namespace, operation: Operation, inputs: Sequence[Any], threads: int = 0) -> None:
        self.xp, self.operation, self.threads = xp, operation, threads or None
        self.shapes, self.dtype = [tuple(x.shape) for x in inputs], inputs[0].dtype
        self._unscaled: list[Scaled | View] | None = None

    def forward(self, inputs: Sequence[Any], alpha: Any = 1, bias: Any = 0) -> Any:
        x = list(inputs) if self.operation.takes_list else inputs[0]
        result = self.run(self.operation, x, alpha, bias)
        return tuple(result) if self.operation.separable else result

    def run(self, operation: Operation, x: Any, alpha: Any, bias: Any = 0) -> Any:
        return apply(operation, x, None, None, self.threads, alpha, 0, bias)

    def backward(self, grads: Sequence[Any], needed: Sequence[bool], alpha: Any = 1) -> list[Any]:
        """From the gradient of each result to that of each input, or None where it is not needed."""
        if not self.operation.separable:
            return [self.gradient((k,), grads[0], alpha) if needs else None for k, needs in enumerate(needed)]
        numbers = tuple([k for k, grad in enumerate(grads) if grad is not None and needed[k]])
        found = self.gradient(numbers, [grads[k] for k in numbers], alpha) if numbers else []
        return list(map(dict(zip(numbers, found, strict=True)).get, range(len(needed))))

    def gradient(self, inputs: tuple[int, ...], grad: Any, alpha: Any) -> Any:
        # The node of a Bound serves every call of one shape, and most of those have no factor.
        is_reusable = type(alpha) is int and alpha == 1 and not self.operation.takes_list
        if not (steps := self._unscaled if is_reusable else None):
            steps = self.operation.adjoint(inputs, self.shapes[inputs[0]], self.dtype, alpha)
            self._unscaled = steps if is_reusable else self._unscaled
        for step in steps:
            if isinstance(step, Scaled):
                takes_one_list = step.operation.takes_list and not step.operation.separable
                grad = self.run(step.operation, [grad] if takes_one_list else grad, step.alpha)
            else:
                grad = (
                    [step.of(self.xp, each) for each in grad]
                    if type(grad) is list
                    else step.of(self.xp, grad)
                )
        return grad


def inputs_of(call: Call) -> Sequence[Any]:
    return call.x if call.operation.takes_list else (call.x,)


def snapshot(alpha: Any) -> Any:
    """The caller may change a list or an array before the backward pass."""
    if is_number(alpha):
        return alpha
    if is_sequence(alpha) or isinstance(alpha, np.ndarray):
        return np.array(alpha, complex if is_complex(alpha) else float)
    return apply(Transpose(range(len(alpha.shape))), alpha)
