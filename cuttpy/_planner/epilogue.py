"""Which conversions exist. kernels/epilogue.cuh does their arithmetic."""

from typing import NamedTuple

FLOATS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
COMPLEX = {"complex64": 8, "complex128": 16}
INTEGERS = {"int8": 1, "uint8": 1, "int16": 2, "uint16": 2}
# Item sizes, in the order of `Format` in kernels/cpu/recipe.h.
FORMATS = FLOATS | COMPLEX | INTEGERS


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
