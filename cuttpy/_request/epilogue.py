"""Which conversions exist. kernels/epilogue.cuh does their arithmetic."""

from functools import lru_cache
from typing import Any, NamedTuple

from . import dtypes
from .dtypes import DType
from .keywords import Scaling
from .native import native

FORMATS: dict[str, int] = native.FORMATS  # name: item size
FLOATS = [name for name in FORMATS if "float" in name]
COMPLEX = [name for name in FORMATS if "complex" in name]


class Epilogue(NamedTuple):
    src: str
    dst: str
    conj: bool

    def __str__(self) -> str:
        return f"{'conj ' * self.conj}{self.src}->{self.dst}"

    @property
    def dst_size(self) -> int:
        return FORMATS[self.dst]

    @property
    def arithmetic(self) -> str:
        """The wider of the two dtypes, float32 at least."""
        return next((name for name in ("complex128", "complex64", "float64") if name in self[:2]), "float32")


def make_epilogue(src: str, dst: str, conj: bool) -> Epilogue:
    """Check a pair of dtype names."""
    if src not in FORMATS:
        raise TypeError(
            f"cannot scale or convert dtype {src}; x must be one of {', '.join(FORMATS)}, "
            "in the machine's byte order"
        )
    allowed = COMPLEX if src in COMPLEX else FLOATS
    if dst not in allowed:
        action = f"scale {src} and keep that dtype" if src == dst else f"convert {src} to {dst}"
        raise TypeError(f"cannot {action}; pass dtype= as one of {', '.join(allowed)}")
    return Epilogue(src, dst, conj and src in COMPLEX)


def find_epilogue(
    dtype: DType, scaling: Scaling | None, conj: bool, wanted: Any
) -> tuple[DType, Epilogue | None]:
    """The result's dtype, and the epilogue if the call needs one. `wanted` is the `dtype` keyword."""
    if not scaling and not conj and wanted is None:
        return dtype, None
    result = dtype if wanted is None else dtypes.canonical(wanted)
    kind = ("c" if dtype == "complex32" else "f") if isinstance(dtype, str) else dtype.kind
    if not scaling and dtypes.same(dtype, result) and (not conj or kind in "biuf"):
        return dtype, None
    epilogue = make_epilogue(_name(dtype), _name(result), conj)
    check_factors(scaling, epilogue.dst, epilogue.dst in COMPLEX)
    return result, epilogue


def check_factors(scaling: Scaling | None, dtype: Any, is_complex: bool) -> None:
    if (
        scaling
        and not is_complex
        and (isinstance(scaling.alpha, complex) or isinstance(scaling.beta, complex))
    ):
        raise TypeError(
            f"alpha and beta must be real to give {dtype}, not {scaling.alpha} and {scaling.beta}"
        )


# NumPy takes microseconds to name a dtype.
_name = lru_cache(64, typed=True)(str)
