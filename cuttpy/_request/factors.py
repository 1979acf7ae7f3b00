"""What `alpha` and `bias` may be: numbers, or arrays that vary along one axis of the input.

torch.compile follows these checks, so they look at no array's values and convert no sequence.
"""

import sys
from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .axes import MAX_RANK
from .layout import Ints

_NUMBERS, _NUMPY = (int, float, complex), (np.ndarray, np.generic)


class Scaling(NamedTuple):
    """A number is one of Python's, and a `complex` only if it has an imaginary part. A sequence or an array
    is as it was given."""

    alpha: Any
    beta: complex
    bias: Any = 0

    @property
    def is_scalar(self) -> bool:
        """Whether two numbers, alpha and beta, say all of it."""
        return is_number(self.alpha) and is_number(self.bias) and self.bias == 0


def is_number(factor: Any) -> bool:
    return isinstance(factor, _NUMBERS)


def number(value: Any, name: str, or_else: str = "") -> complex:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if type(value) is complex:
        return value if value.imag else value.real
    if isinstance(value, _NUMPY) and not value.ndim:
        value = value.item()
    if isinstance(value, Number):
        return number(complex(value), name)  # type: ignore[call-overload]
    # Reading another library's scalar would wait for its device, and drop its derivative.
    owner = f"{name}." if name.isidentifier() else "its "
    fix = f"; pass {owner}item(), or multiply by it" if getattr(value, "ndim", None) == 0 else ""
    raise TypeError(f"{name} must be a number{or_else}, not {type(value).__name__}{fix}")


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray))


def _is_array(value: Any) -> bool:
    if isinstance(value, _NUMPY):
        return value.ndim > 0
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _factor(value: Any, name: str) -> Any:
    if is_number(value) or not (is_sequence(value) or _is_array(value)):
        return number(value, name, ", or a sequence or array of numbers")
    if isinstance(value, _NUMPY):  # torch.compile cannot ask these for an attribute that they lack
        return value
    library = "paddle" if hasattr(value, "stop_gradient") else "torch"
    wants_one = not value.stop_gradient if library == "paddle" else getattr(value, "requires_grad", False)
    if wants_one and sys.modules[library].is_grad_enabled():
        raise TypeError(
            f"{name} requires a gradient, and would get none; pass {name}.detach(), or let {library} apply it"
        )
    return value


def make_scaling(alpha: Any, beta: Any, has_out: bool, bias: Any = 0) -> Scaling | None:
    """None where they change nothing."""
    if type(alpha) is type(beta) is type(bias) is int and alpha == 1 and beta == bias == 0:
        return None
    alpha, beta = _factor(alpha, "alpha"), number(beta, "beta")
    scaling = Scaling(alpha, beta, 0 if bias is None else _factor(bias, "bias"))
    if beta != 0 and not has_out:
        raise ValueError(f"beta={beta} adds to what out holds, so it needs out=")
    # Not `is_scalar`: torch.compile 2.10 cannot follow a NamedTuple's properties.
    are_numbers = is_number(alpha) and is_number(scaling.bias)
    return None if are_numbers and alpha == 1 and beta == 0 and scaling.bias == 0 else scaling


def factor_shape(factor: Any, name: str = "a factor") -> Ints:
    """Of a nested sequence only the first items are read, so that a huge one is refused at once."""
    shape: list[int] = []
    while is_sequence(factor):
        if len(shape) == MAX_RANK:
            raise ValueError(f"{name} is nested more than {MAX_RANK} deep")
        shape.append(len(factor))
        factor = factor[0] if len(factor) else 0
    return (*shape, *(factor.shape if not is_number(factor) and _is_array(factor) else ()))


def is_complex(factor: Any, name: str = "a factor") -> bool:
    """This reads all of a sequence, and checks that it is a regular grid of numbers."""
    if is_number(factor):
        return isinstance(factor, complex)
    if is_sequence(factor):
        return _has_complex(factor, factor_shape(factor, name), name)
    kind = factor.dtype.name if isinstance(factor.dtype, np.dtype) else str(factor.dtype)
    if not any(word in kind for word in ("float", "complex", "int", "bool")):
        raise TypeError(f"{name} must hold numbers, not {factor.dtype}")
    return "complex" in kind


def _has_complex(item: Any, shape: Ints, name: str) -> bool:
    if not (is_number(item) or is_sequence(item) or isinstance(item, (np.ndarray, np.number))):
        item = number(item, f"each item of {name}")
    if factor_shape(item, name) != shape:
        raise ValueError(f"{name} is ragged: its items do not all have one shape")
    if not is_sequence(item):
        return is_complex(item, name)
    return any([_has_complex(each, shape[1:], name) for each in item])  # noqa: C419 - every item is checked


def conjugate(factor: Any) -> Any:
    if not is_complex(factor):
        return factor
    return factor.conjugate() if is_number(factor) else factor.conj()


def aligned(factor: Any, later_axes: int | None) -> Any:
    """A checked factor, reshaped to vary along the axis that has so many after it, or along none."""
    if is_number(factor):
        return factor
    array = factor if hasattr(factor, "reshape") else np.asarray(factor)
    return array.reshape([] if later_axes is None else [-1] + [1] * later_axes)


def on_host(factor: Any) -> Any:
    """A checked factor, of any library and device, as a NumPy array."""
    values = factor.tolist() if hasattr(factor, "tolist") else factor
    return np.array(values, complex if is_complex(factor) else float)


def complex_factor(scaling: Scaling | None) -> str | None:
    """The name of one that is complex."""
    if scaling:
        for name, factor in ("alpha", scaling.alpha), ("beta", scaling.beta), ("bias", scaling.bias):
            if is_complex(factor, name):
                return name
    return None


def channel_axis(scaling: Scaling | None, shape: Sequence[int]) -> int | None:
    """The axis of an input of this shape along which alpha or bias varies."""
    if not scaling:
        return None
    of_alpha, of_bias = _axis(scaling.alpha, "alpha", shape), _axis(scaling.bias, "bias", shape)
    if of_alpha is not None and of_bias is not None and of_alpha != of_bias:
        raise ValueError(
            f"alpha varies along axis {of_alpha} of x and bias along axis {of_bias}; they must vary along "
            "the same one axis"
        )
    return of_bias if of_alpha is None else of_alpha


def _axis(factor: Any, name: str, shape: Sequence[int]) -> int | None:
    own = factor_shape(factor, name)
    varying = [(len(shape) - len(own) + k, length) for k, length in enumerate(own) if length != 1]
    if len(own) > len(shape) or any(shape[axis] != length for axis, length in varying):
        fitting = [axis for axis, length in enumerate(shape) if len(varying) == 1 and length == varying[0][1]]
        fix = ""
        if fitting:
            wanted = (shape[fitting[-1]],) + (1,) * (len(shape) - 1 - fitting[-1])
            fix = f"; to vary along axis {fitting[-1]} of x, give it shape {wanted}"
        raise ValueError(
            f"{name} has shape {own}, which does not broadcast to the shape of x, {tuple(shape)}{fix}"
        )
    if len(varying) > 1:
        axes = tuple([axis for axis, _ in varying])
        raise ValueError(
            f"{name} has shape {own}, and so varies along axes {axes} of x; it may vary along one axis"
        )
    return varying[0][0] if varying else None
