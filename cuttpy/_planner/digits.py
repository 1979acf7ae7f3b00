"""The constants of kernels/index.cuh: folded strides, and division by multiplication."""

from collections.abc import Iterable, Sequence

from .boxes import ceil_div


def fold(digits: Iterable[Sequence[int]]) -> list[tuple[int, list[int]]]:
    """Turn each (length, *strides) into (the product of the lengths below, folded strides)."""
    folded, below = [], 1
    carried: Sequence[int] = ()
    for length, *strides in digits:
        folded.append((below, [a - b for a, b in zip(strides, carried, strict=True)] if carried else strides))
        carried = [length * stride for stride in strides]
        below *= length
    return folded


def divider(divisor: int, bits: int) -> tuple[int, int]:
    """(magic, shift), such that n // divisor == 2 * n * magic >> bits + shift for n < 2**(bits - 1)."""
    shift = (divisor - 1).bit_length()
    return ceil_div(1 << bits - 1 + shift, divisor), shift


def small_divider(divisor: int) -> int:
    """The magic for which n // divisor == n * magic >> 32, with both under 2**16 and divisor above 1."""
    return ceil_div(1 << 32, divisor)
