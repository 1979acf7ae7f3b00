"""What cuttpy is timed beside, by `cuttpy bench` and by the project's benchmarks: a plain copy, and each
installed library in its best form, writing into memory that it already has."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

SECTOR_BYTES = 32


class Contender(NamedTuple):
    run: Callable[[], object]
    result: Callable[[], Any] | None = None  # of the last run, on the host; a copy has none


def random_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Random bytes that are finite numbers in any float format, so that no library has a NaN to rewrite."""
    x = np.empty(shape, dtype)
    data = x.reshape(-1).view(np.uint8)
    words = np.random.default_rng(0).bit_generator.random_raw(-(-data.size // 8)).view(np.uint8)[: data.size]
    np.bitwise_and(words, 1 if dtype.kind == "b" else 0xBF, out=data)
    return x


def copy_bytes(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """The size of a plain copy with the same traffic as gathering this view into a dense result.

    Memory is fetched in whole sectors, so a stepped view fetches more than it writes. A broadcast view
    fetches less.
    """
    run, runs = itemsize, 1
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if runs == 1 and stride < run + SECTOR_BYTES:
            run += (length - 1) * stride
        else:
            runs *= length
    return ((max(run, SECTOR_BYTES) * runs if runs > 1 else run) + prod(shape) * itemsize) // 2


def check(contenders: dict[str, Contender], expected: Any) -> None:
    """Run each once, and compare its bytes."""
    want = np.ascontiguousarray(expected).reshape(-1).view(np.uint8)
    for name, contender in contenders.items():
        contender.run()
        if contender.result and not np.array_equal(
            np.asarray(contender.result()).reshape(-1).view(np.uint8), want
        ):
            raise RuntimeError(f"{name} gave wrong bytes")


def summarise(seconds: dict[str, float]) -> dict[str, float]:
    """The copy is the fastest of its forms."""
    copy = min(value for name, value in seconds.items() if name.startswith("copy"))
    return {"copy": copy} | {name: value for name, value in seconds.items() if not name.startswith("copy")}
