"""From a call's arguments to its key. A bounded memo spares a repeated call the squeeze; it holds no
recipe, so every call still passes through the LRU."""

from functools import lru_cache
from typing import Any, NamedTuple

from . import _dtypes
from ._backends import Executable
from ._dtypes import DType
from ._planner.axes import integer, integers, permutation
from ._planner.epilogue import COMPLEX, Epilogue, make_epilogue
from ._planner.key import Ints, PlanKey, c_strides, make_key, same_strides
from ._scaling import Scaling

MEMO_SIZE = 1024
MOST_THREADS = 1024


class Options(NamedTuple):
    """The keyword arguments of a call, as the adapters get them."""

    out: Any = None
    stream: Any = None
    threads: int = 0  # 0 for the default
    copy: bool | None = True
    scaling: Scaling | None = None
    conj: bool = False
    dtype: Any = None
    pinned: tuple[PlanKey, Executable] | None = None  # to use in place of a look-up of that key


class Route(NamedTuple):
    axes: Ints
    out_shape: Ints
    key: PlanKey  # for a C-contiguous result
    moves_data: bool


def check_threads(threads: Any) -> int:
    if threads is None:
        return 0
    if not 1 <= (count := integer(threads, "threads")) <= MOST_THREADS:
        raise ValueError(f"threads={count} must be from 1 to {MOST_THREADS}, or None for the default")
    return count


def check_flag(value: Any, name: str) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise TypeError(f"{name} must be True or False{' or None' * (name == 'copy')}, not {value!r}")
    return bool(value)


def memo_axes(axes: Any) -> Ints | str | None:
    """Axes that are safe in a memo, where 1, 1.0 and True would otherwise be one key."""
    if type(axes) is tuple:
        for axis in axes:
            if type(axis) is not int:
                break
        else:
            return axes
    return axes if axes is None or isinstance(axes, str) else integers(axes, "axes")


key_for = lru_cache(MEMO_SIZE)(make_key)


@lru_cache(MEMO_SIZE)
def route_for(
    shape: Ints, strides: Ints, itemsize: int, device: str, axes: Ints | str | None, epilogue: Epilogue | None
) -> Route:
    order = permutation(axes, len(shape))
    out_shape, permuted = (tuple([each[axis] for axis in order]) for each in (shape, strides))
    key = make_key(shape, order, itemsize, device, strides, None, epilogue)
    return Route(order, out_shape, key, not same_strides(out_shape, permuted, c_strides(out_shape, itemsize)))


def find_epilogue(dtype: DType, options: Options) -> tuple[DType, Epilogue | None]:
    """The result's dtype, and the epilogue if the call needs one."""
    scaling = options.scaling
    if not scaling and not options.conj and options.dtype is None:
        return dtype, None
    result = dtype if options.dtype is None else _dtypes.canonical(options.dtype)
    kind = ("c" if dtype == "complex32" else "f") if isinstance(dtype, str) else dtype.kind
    if not scaling and _dtypes.same(dtype, result) and (not options.conj or kind in "biuf"):
        return dtype, None
    epilogue = _named_epilogue(dtype, result, options.conj)
    if scaling and epilogue.dst not in COMPLEX and (scaling.alpha.imag or scaling.beta.imag):
        raise TypeError(
            f"alpha and beta must be real to give {epilogue.dst}, not {scaling.alpha} and {scaling.beta}"
        )
    return result, epilogue


@lru_cache(MEMO_SIZE, typed=True)
def _named_epilogue(src: DType, dst: DType, conj: bool) -> Epilogue:
    return make_epilogue(str(src), str(dst), conj)
