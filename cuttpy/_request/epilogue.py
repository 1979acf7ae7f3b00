"""Which conversions exist. kernels/formats.cuh does their arithmetic."""

from functools import lru_cache
from typing import Any, NamedTuple

from . import dtypes
from .dtypes import DType
from .factors import Scaling, complex_factor
from .native import native

# A format has NumPy's name for its scalar type, and then this if its bytes are not in the machine's order.
SWAPPED = "_swapped"
FORMATS: dict[str, int] = native.FORMATS | {
    name + SWAPPED: size for name, size in native.FORMATS.items() if size > 1
}  # name: item size

# The results that clip a value outside their range.
LIMITS = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "uint16": (0, 65535),
    "float8_e4m3fn": (-448, 448),
    "float8_e5m2": (-57344, 57344),
}
COMPLEX = ["complex64", "complex128"]
RESULTS = ["float16", "bfloat16", "float32", "float64", *COMPLEX, *LIMITS]
# No GPU has these, and on the host only their byte order changes.
LONG_DOUBLES = ["float128", "complex256"]
_IN_DOUBLE = ["float64", "complex128", "int32", "uint32", "int64", "uint64"]


def is_unknown_float(dtype: DType) -> bool:
    """Whether only its own library can convert it."""
    return isinstance(dtype, str) and dtype in dtypes.FLOAT8 and dtype not in FORMATS


def _unswapped(name: str) -> str:
    return name.removesuffix(SWAPPED)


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
        in_double = _unswapped(self.src) in _IN_DOUBLE or _unswapped(self.dst) in _IN_DOUBLE
        return (COMPLEX if _unswapped(self.dst) in COMPLEX else ["float32", "float64"])[in_double]

    @property
    def limits(self) -> tuple[int, int] | None:
        """Where the result saturates, if it does."""
        return LIMITS.get(_unswapped(self.dst))

    @property
    def needs_host(self) -> bool:
        return _unswapped(self.src) in LONG_DOUBLES


def make_epilogue(src: str, dst: str, conj: bool, scaling: Scaling | None = None) -> Epilogue:
    """Check a pair of formats' names."""
    source, result = _unswapped(src), _unswapped(dst)
    epilogue = Epilogue(src, dst, conj and "complex" in src)
    if (
        src in FORMATS
        and dst in FORMATS
        and src != dst
        and source == result
        and not (scaling or epilogue.conj)
    ):
        return epilogue
    if src not in FORMATS or source in LONG_DOUBLES:
        raise TypeError(
            f"cannot scale or convert dtype {_spoken(src)}; x must hold booleans, integers, or floats or "
            "complex numbers with parts of 16 to 64 bits, or be float8_e4m3fn, float8_e5m2 or float8_e8m0fnu"
        )
    if dst not in FORMATS or result not in (COMPLEX if source in COMPLEX else RESULTS):
        action = (
            f"scale {_spoken(src)} into {_spoken(dst)}"
            if source == result
            else f"convert {_spoken(src)} to {_spoken(dst)}"
        )
        raise TypeError(f"cannot {action}; {_advice(source, scaling)}")
    return epilogue


def find_epilogue(
    dtype: DType, scaling: Scaling | None, conj: bool, wanted: Any
) -> tuple[DType, Epilogue | None]:
    """The result's dtype, and the epilogue if the call needs one. `wanted` is the `dtype` keyword."""
    if not scaling and not conj and wanted is None:
        return dtype, None
    result = dtype if wanted is None else dtypes.canonical(wanted)
    kind = dtypes.kind(dtype)
    if not scaling and dtypes.same(dtype, result) and (not conj or kind in "biuf"):
        return dtype, None
    src = _format(dtype)
    # Whoever scales an image by 1 / 255 and forgets the dtype does not want zeros and ones.
    if wanted is None and kind in "biu":
        raise TypeError(f"cannot scale {_spoken(src)} with no dtype for the result; {_advice(src, scaling)}")
    epilogue = make_epilogue(src, _format(result), conj, scaling)
    check_factors(scaling, result, "complex" in epilogue.dst)
    return result, epilogue


def check_factors(scaling: Scaling | None, dtype: Any, is_complex: bool) -> None:
    if (name := complex_factor(scaling)) and not is_complex:
        raise TypeError(f"{name} must be real to give {dtype}; or {_advice('', scaling)}")


def _advice(source: str, scaling: Scaling | None) -> str:
    results = COMPLEX if source in COMPLEX or complex_factor(scaling) else RESULTS
    return f"pass dtype= as one of {', '.join(results)}"


def _spoken(name: str) -> str:
    return f"byte-swapped {_unswapped(name)}" if name.endswith(SWAPPED) else name.removesuffix("_")


# NumPy takes microseconds to name a dtype.
@lru_cache(64, typed=True)
def _format(dtype: DType) -> str:
    if isinstance(dtype, str):
        return dtype
    name = ("bool_" if dtype.kind == "b" else dtype.name) + SWAPPED * (not dtype.isnative)
    return name if name in FORMATS else str(dtype)
