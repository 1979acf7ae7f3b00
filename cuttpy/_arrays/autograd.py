"""What a node of any library's automatic differentiation does. Every operation is linear in its input, so its
gradient is made of other operations, and a node saves no input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._request.call import Call
from .._request.factors import is_complex, is_number, is_sequence, make_scaling
from .._request.namespace import Namespace
from .._request.operations import Operation, Scaled, View
from .._request.operations.transpose import Contiguous, Transpose
from .._request.operations.virtual import VirtualTranspose, scattered, shares
from .._request.virtual import MEMBER, ROLL, TAKE, Virtual, distinct_dtypes, members, replaced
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


class StandIn(NamedTuple):
    """What a node keeps of an array."""

    shape: tuple[int, ...]
    dtype: Any


class _VirtualNode(Node):
    """One transpose gives the gradient of the whole virtual array, and each member then gets its share."""

    operation: VirtualTranspose

    def forward(self, inputs: Sequence[Any], alpha: Any = 1, bias: Any = 0) -> Any:
        remaining = list(inputs)[::-1]
        x = replaced(self.operation.outline, lambda role, array: remaining.pop() if role == MEMBER else array)
        return self.run(self.operation.transpose, x, alpha, bias)

    def backward(self, grads: Sequence[Any], needed: Sequence[bool], alpha: Any = 1) -> list[Any]:
        outline, found = self.operation.outline, [None] * len(needed)
        wanted = {k: each for k, each in enumerate(members(outline)) if needed[k]}
        for dtype in distinct_dtypes(list(wanted.values())):
            whole = StandIn(outline.shape, dtype)
            transpose = self.operation.transpose.checked(self.xp, whole, make_scaling(alpha, 0, False))
            grad = Node(self.xp, transpose, [whole], self.threads or 0).gradient((0,), grads[0], alpha)
            for k, share in enumerate(self._shares(outline, grad)):
                found[k] = share if k in wanted and wanted[k].dtype == dtype else found[k]
        return found

    def _shares(self, node: Any, grad: Any) -> list[Any]:
        xp = self.xp
        if type(node) is not Virtual:
            return [grad]
        if node.kind == ROLL:
            back = tuple(
                [-shift % length for shift, length in zip(node.numbers, node.shape, strict=True)]
                if all(node.shape)
                else node.numbers
            )
            parts = [self.run(Contiguous(), Virtual(ROLL, back, (grad,), None, node.shape), 1)]
        elif node.kind == TAKE:
            parts = [scattered(xp, node, grad)]
        else:
            parts = shares(xp, node, grad)
        return [
            each for part, share in zip(node.parts, parts, strict=True) for each in self._shares(part, share)
        ]


def node_for(xp: Namespace, call: Call) -> Node:
    kind = _VirtualNode if isinstance(call.operation, VirtualTranspose) else Node
    return kind(xp, call.operation, inputs_of(call), call.threads)


def inputs_of(call: Call) -> Sequence[Any]:
    return call.x if call.operation.takes_list else (call.x,)


def snapshot(alpha: Any) -> Any:
    """The caller may change a list or an array before the backward pass."""
    if is_number(alpha):
        return alpha
    if is_sequence(alpha) or isinstance(alpha, np.ndarray):
        return np.array(alpha, complex if is_complex(alpha) else float)
    return apply(Transpose(range(len(alpha.shape))), alpha)
