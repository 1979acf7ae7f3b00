"""The few calls of an array library from which every operation's reference is made, and the reference
epilogue: `alpha * conj(x) + bias + beta * out`, rounded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import dtypes
from .epilogue import check_factors, find_epilogue
from .factors import Scaling, is_complex, is_number, on_host
from .layout import Ints, c_strides
from .requests import refuse_shape
from .virtual import constant_fill, is_constant


class Namespace:
    """By convention an instance is called `xp`. These defaults suit a module that follows NumPy."""

    # Without strides there is no Fortran order, and no view to tell from a copy.
    has_strides = True

    def __init__(self, module: Any) -> None:
        self.module = module

    def asarray(self, x: Any) -> Any:
        return self.module.asarray(x)

    def itself(self, x: Any) -> Any:
        """`x` as a result."""
        return x

    def permute(self, x: Any, axes: Ints) -> Any:
        """A view."""
        return self.asarray(x).transpose(axes)

    def reverse(self, x: Any) -> Any:
        return self.permute(x, tuple(range(len(x.shape) - 1, -1, -1)))

    def reshape(self, x: Any, shape: Ints) -> Any:
        """A view, where it only splits axes or `x` is contiguous."""
        return x.reshape(shape)

    def copy(self, x: Any, axes: Ints) -> Any:
        """A fresh C-contiguous array with the axes permuted."""
        return self.permute(x, axes).copy()

    def contiguous(self, x: Any, axes: Ints) -> Any:
        """The same, or a view where the library itself finds that one will do."""
        return self.copy(x, axes)

    def knows_strides(self) -> bool:
        """A compiler may lay an array out otherwise than it seems while it is traced."""
        return True

    def strides(self, x: Any) -> tuple[Ints, int]:
        """With an item's size in the same unit."""
        return (x.strides, x.itemsize) if self.has_strides else (c_strides(tuple(x.shape), 1), 1)

    def assign(self, out: Any, values: Any) -> None:
        out[...] = values

    def stack(self, arrays: list[Any], axis: int) -> Any:
        return self.module.stack(arrays, axis)

    def concatenate(self, arrays: list[Any], axis: int) -> Any:
        return self.module.concatenate(arrays, axis)

    def broadcast(self, x: Any, shape: Ints) -> Any:
        return self.module.broadcast_to(x, shape)

    def filling(self, fill: Any, like: Any) -> Any:
        """A pad's fill, as an array with the dtype and the device of `like`."""
        if is_constant(fill):
            return self.asarray(constant_fill(fill, like.dtype))
        return self.astype(self.asarray(fill), like.dtype)

    def indices(self, indices: Any, like: Any) -> Any:
        """As signed integers that can index `like`."""
        return (
            indices.astype(np.intp) if isinstance(indices, np.ndarray) else self.asarray(indices).astype(int)
        )

    def host_indices(self, indices: Any) -> Any:
        """As a NumPy array, if that takes no wait. Or else as they are."""
        return indices

    def checks_indices(self, indices: Any) -> bool:
        """Whether one that is out of range is refused before `take` could use it."""
        return isinstance(indices, np.ndarray)

    def take(self, x: Any, indices: Any, axis: int) -> Any:
        return x[(slice(None),) * axis + (indices,)]

    def add_at(self, x: Any, indices: Any, values: Any, axis: int) -> Any:
        """`x`, plus each slice of `values` at its index. Only a library that records gradients needs this."""
        raise NotImplementedError

    def diagonal(self, matrices: Any, row: int, column: int, length: int) -> Any:
        """The diagonal of the last two axes that starts at this row and column."""
        return matrices.diagonal(column - row, -2, -1)

    def pad(self, x: Any, before: int, after: int) -> Any:
        """With so many zeros at each end of the last axis."""
        first, last = self.zeros((*x.shape[:-1], before), x), self.zeros((*x.shape[:-1], after), x)
        return self.module.concatenate([first, x, last], -1)

    def zeros(self, shape: Ints, like: Any) -> Any:
        return self.module.zeros(shape, like.dtype)

    def arange(self, length: int, like: Any) -> Any:
        return self.module.arange(length)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        return self.module.where(condition, chosen, otherwise)

    def least(self, first: int, second: int) -> int:
        """Of two lengths, which may be symbolic."""
        return min(first, second)

    def dtype(self, name: str) -> Any:
        return dtypes.for_numpy(dtypes.canonical(name))

    def astype(self, x: Any, dtype: Any) -> Any:
        return x if x.dtype == dtype else x.astype(dtype)

    def as_integers(self, x: Any) -> Any:
        """The bits of packed items, in a dtype that can be shifted."""
        return x

    def from_integers(self, x: Any, dtype: Any) -> Any:
        return self.astype(x, dtype)

    def real(self, x: Any) -> Any:
        return self.module.real(x)

    def complex(self, real: Any, imag: Any) -> Any:
        return self.module.complex(real, imag)

    def detach(self, x: Any) -> Any:
        """The same values, through which no gradient flows."""
        return x

    def to_device(self, x: Any, device: Any) -> Any:
        raise TypeError(
            f"this {type(x).__name__} of {x.dtype} cannot go to {device}; device= takes arrays whose items "
            "are plain bytes in memory or in a file"
        )

    def readable(self, scaling: Scaling | None) -> Scaling | None:
        """The factors in a form whose dtypes the library's tracer can tell."""
        return scaling

    def factor(self, factor: Any, name: str, like: Any, dtype: Any) -> Any:
        """A checked factor in a form that can multiply `like`, with this dtype."""
        return self.asarray(on_host(factor).astype(dtype))


@dataclass(frozen=True)
class Conversion:
    """An epilogue with its dtypes by name, which a tracer can follow where it cannot follow NumPy's."""

    dtype: str
    arithmetic: str
    conj: bool
    limits: tuple[int, int] | None


def conversion_fields(dtype: Any, is_scaled: bool, conj: bool, wanted: Any) -> tuple[Any, ...] | None:
    """torch.compile calls this, and does not trace it."""
    result, epilogue = find_epilogue(
        dtypes.canonical(dtype), Scaling(2, 0) if is_scaled else None, conj, wanted
    )
    return epilogue and (str(result), epilogue.arithmetic, epilogue.conj, epilogue.limits)


def converts(dtype: Any, wanted: Any) -> bool:
    """Whether the `dtype` keyword takes an input of this dtype. torch.compile calls this too."""
    try:
        conversion_fields(dtype, False, False, wanted)
    except TypeError:
        return False
    return True


def find_conversion(dtype: Any, scaling: Scaling | None, conj: bool, wanted: Any) -> Conversion | None:
    """None where the items of an array of this `dtype`, as its library spells that, stay as they are."""
    if scaling is None and not conj and wanted is None:
        return None
    if (fields := conversion_fields(dtype, scaling is not None, conj, wanted)) is None:
        return None
    check_factors(scaling, fields[0], "complex" in fields[1])
    return Conversion(*fields)


def factor_dtype(factor: Any, arithmetic: str) -> str:
    """A factor has the precision of the arithmetic, and a real one stays real."""
    if is_complex(factor):
        return arithmetic
    return "float64" if arithmetic in ("float64", "complex128") else "float32"


def scaled(xp: Namespace, x: Any, conversion: Conversion, scaling: Scaling | None) -> Any:
    """`alpha * conj(x) + bias`. The number 1 never multiplies and 0 never adds, which keeps -0.0 and NaN."""
    if scaling is not None or conversion.limits is not None:
        x = xp.astype(x, xp.dtype(conversion.arithmetic))
    x = x.conj() if conversion.conj else x
    alpha, _, bias = scaling or (1, 0, 0)
    if not (is_number(alpha) and alpha == 1):
        x = _times(xp, x, alpha, "alpha", conversion.arithmetic)
    if is_number(bias) and bias == 0:
        return x
    term = xp.factor(bias, "bias", x, xp.dtype(factor_dtype(bias, conversion.arithmetic)))
    if "complex" in conversion.arithmetic and not is_complex(bias):
        return xp.complex(xp.real(x) + term, xp.module.imag(x))
    return x + term


def _times(xp: Namespace, x: Any, factor: Any, name: str, arithmetic: str) -> Any:
    """A real factor applies to each part of a complex number alone, so an infinite part makes no NaN."""
    values = xp.factor(factor, name, x, xp.dtype(factor_dtype(factor, arithmetic)))
    if "complex" in arithmetic and not is_complex(factor):
        return xp.complex(xp.real(x) * values, xp.module.imag(x) * values)
    return x * values


def rounded(xp: Namespace, values: Any, conversion: Conversion, beta: complex, out: Any) -> Any:
    """`values + beta * out`, in the result's dtype."""
    if beta != 0:
        if tuple(out.shape) != tuple(values.shape):
            raise refuse_shape(out.shape, tuple(values.shape))
        old = xp.astype(out, xp.dtype(conversion.arithmetic))
        values = values + (old if beta == 1 else _times(xp, old, beta, "beta", conversion.arithmetic))
    if conversion.limits is not None:
        (low, high), fixed, own = conversion.limits, xp.detach(values), xp.module
        if "float" not in conversion.dtype:
            values = own.clip(own.round(own.nan_to_num(fixed)), low, high)
        else:
            # As in any other conversion, the gradient passes unchanged.
            saturated = own.clip(fixed, low, high) + own.nan_to_num(values - fixed)
            values = xp.where(own.abs(fixed) > high, saturated, values)
    return xp.astype(values, xp.dtype(conversion.dtype))
