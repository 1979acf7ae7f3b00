"""Amounts of memory, as people type them."""

import math
import re
import unicodedata
from typing import Any

import numpy as np

from .axes import integer

_PREFIXES = " kmgtp"
# Thousands may be set apart by underscores, spaces or commas, but "1,500" is 1.5 in half of the world.
_NUMBER = r"\d{1,3}(?:,\d{3}){2,}|\d{1,3}(?: \d{3})+|(?:\d(?:_?\d)*\.?\d*|\.\d+)(?:e\+?\d\d?)?"
_SIZE = re.compile(rf"\+?({_NUMBER}) ?(?:([kmgtp])(i?)(b|bytes?)?|b|bytes?)?", re.ASCII)


def memory_bytes(value: Any, name: str = "memory") -> int:
    """From a number of bytes, or text. KB, MB and GB are decimal. K, M and G are binary, as in GNU's tools.

    >>> memory_bytes("256MiB"), memory_bytes("1.5 gb"), memory_bytes(2e9)
    (268435456, 1500000000, 2000000000)
    """
    if isinstance(value, str):
        return _from_text(value, name)
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            raise ValueError(f"{name}={value} is not a size; give a number of bytes, or text like '512MiB'")
        size = math.floor(value)
    else:
        try:
            size = integer(value, name)
        except TypeError:
            raise TypeError(
                f"{name} must be a number of bytes or text like '512MiB', not {type(value).__name__}"
            ) from None
    if size < 0:
        raise ValueError(f"{name}={value} is negative; give a number of bytes, or text like '512MiB'")
    return size


def _from_text(text: str, name: str) -> int:
    plain = " ".join(unicodedata.normalize("NFKC", text).lower().split()).strip("'\" ")
    if not (match := _SIZE.fullmatch(plain)):
        cause = "has a comma, so it is ambiguous" if re.search(r"\d,\d", plain) else "is not a size"
        label = f"{name} " if name.startswith("-") else f"{name}="
        raise ValueError(f"{label}{text!r} {cause}; write it like 512MiB or 1.5GB")
    from fractions import Fraction  # It takes milliseconds to import, and few programs give a size.

    number, prefix, binary, unit = match.groups()
    base = 1000 if unit and not binary else 1024
    return int(Fraction(re.sub("[ ,_]", "", number)) * base ** _PREFIXES.index(prefix or " "))


def memory_text(size: int) -> str:
    """For a message: short, and never less than `size` when `memory_bytes` reads it.

    >>> memory_text(1000), memory_text(70_000), memory_text(256 << 20)
    ('1000B', '69KiB', '256MiB')
    """
    power = max((power for power in range(1, 5) if size >= 16 * 1024**power), default=0)
    return f"{-(-size // 1024**power)}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
