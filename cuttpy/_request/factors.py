"""What `alpha` and `bias` may be: numbers, or arrays that broadcast against the input. One that has
more dimensions than the input broadcasts against the parts into which a pattern splits it.

torch.compile follows these checks, so they look at no array's values and convert no sequence.
"""

import sys
from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .arrangement import Arrangement, in_groups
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


def refuse_masked(value: Any, name: str) -> None:
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ValueError(
            f"{name} has masked items, whose hidden values would be used; pass {name}.filled(...)"
        )


def _factor(value: Any, name: str) -> Any:
    refuse_masked(value, name)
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


def in_parts(factor: Any, arrangement: Arrangement) -> Any:
    """A view of a factor that has one axis for each part. A number stays as it is."""
    if is_number(factor):
        return factor
    array = factor if hasattr(factor, "reshape") else np.asarray(factor)
    return array.reshape(list(shape_in_parts(factor, arrangement)))


def in_result_order(factor: Any, arrangement: Arrangement) -> Any:
    """The same, with the parts permuted."""
    array, axes = in_parts(factor, arrangement), list(arrangement.axes)
    if is_number(array) or not axes:
        return array
    return array.permute(axes) if hasattr(array, "permute") else array.transpose(axes)


def share_of(factor: Any, region: Sequence[slice]) -> Any:
    """What a factor `in_parts` has for a region of the parts."""
    if is_number(factor):
        return factor
    cuts = [cut if length != 1 else slice(None) for cut, length in zip(region, factor.shape, strict=True)]
    return factor[(*cuts, ...)]


def on_host(factor: Any) -> Any:
    """A checked factor, of any library and device, as a NumPy array of doubles."""
    values = factor.tolist() if hasattr(factor, "tolist") and not isinstance(factor, _NUMPY) else factor
    return np.array(values, complex if is_complex(factor) else float)


def for_numpy(factor: Any) -> Any:
    """A checked factor as a number or a NumPy array. One that is either already is not copied."""
    return factor if is_number(factor) or type(factor) is np.ndarray else on_host(factor)


def complex_factor(scaling: Scaling | None) -> str | None:
    """The name of one that is complex."""
    if scaling:
        for name, factor in ("alpha", scaling.alpha), ("beta", scaling.beta), ("bias", scaling.bias):
            if is_complex(factor, name):
                return name
    return None


def check_shapes(scaling: Scaling | None, arrangement: Arrangement) -> None:
    if scaling:
        shape_in_parts(scaling.alpha, arrangement, "alpha")
        shape_in_parts(scaling.bias, arrangement, "bias")


def is_by_parts(factor: Any, arrangement: Arrangement) -> bool:
    return len(factor_shape(factor)) > len(arrangement.splits)


def shape_in_parts(factor: Any, arrangement: Arrangement, name: str = "a factor") -> Ints:
    """A factor's length along each part, which is 1 where it does not vary. This checks its shape."""
    own, shape, parts = factor_shape(factor, name), arrangement.input_shape, arrangement.parts
    if len(own) == len(parts) > len(shape) and _broadcasts(own, parts):
        return own
    if len(own) > len(shape) or not _broadcasts(own, shape):
        raise ValueError(
            f"{name} has shape {own}, which does not broadcast to the shape of x, {shape}"
            + _advice(own, shape, parts)
        )
    own, lengths = (1,) * (len(shape) - len(own)) + own, []
    for axis, group in enumerate(in_groups(parts, arrangement.splits)):
        lengths += [1] * len(group) if own[axis] == 1 else list(group)
    return tuple(lengths)


def _broadcasts(own: Ints, shape: Ints) -> bool:
    # torch.compile can follow neither a generator nor a test of membership among symbols here.
    return all([n == 1 or n == shape[k - len(own)] for k, n in enumerate(own)])  # noqa: C419


def _advice(own: Ints, shape: Ints, parts: Ints) -> str:
    varying = [length for length in own if length != 1]
    fitting = [axis for axis, length in enumerate(shape) if varying == [length]]
    if fitting:
        wanted = (shape[fitting[-1]],) + (1,) * (len(shape) - 1 - fitting[-1])
        return f"; to vary along axis {fitting[-1]} of x, give it shape {wanted}"
    if len(parts) > len(shape):
        return f"; or give it a dimension for each of the pattern's axes, {parts}"
    return ""
