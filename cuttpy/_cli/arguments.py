"""Shapes, axes and sizes as people type them."""

import re
import unicodedata
from typing import Literal

from .._request.arrangement import is_fortran
from .._request.layout import Ints
from .._request.memory import memory_bytes

_LEAST_MEMORY_BYTES = 64 << 10
_INTEGERS = r"(-?\d+|[\s,x()\[\]])+"
_NUMBERS = r"[-+(\[]*\.?\d[\d.eE+\-/,;)\]]*"
# What a later word looks like if it still belongs to the option's value.
_CONTINUATIONS = {
    "--axes": _INTEGERS,
    "--shape": _INTEGERS,
    "--chunks": _INTEGERS,
    "--lengths": r"(\w+=\d+,?)+",
    "--alpha": _NUMBERS,
    "--bias": _NUMBERS,
    "--memory": r"(?i)[kmgt]?i?b|[kmgt]",
}


def rejoin(words: list[str]) -> list[str]:
    """The shell splits `--axes 2 0 1` and `--axes 2, 0, 1` into several words."""
    joined: list[str] = []
    for word in words:
        option, equals, _ = (joined[-1] if joined else "").partition("=")
        if option in _CONTINUATIONS and not equals and not word.startswith("--"):
            joined[-1] += f"={word}"
        elif option in _CONTINUATIONS and re.fullmatch(_CONTINUATIONS[option], word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def _words(text: str, separators: str) -> list[str]:
    inner = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip("()[]'\" \t\r\n")
    return re.split(rf"\s*[{separators}]\s*|\s+", inner.removesuffix(",").strip()) if inner else []


def _integers(text: str, option: str, separators: str, example: str) -> Ints:
    words = _words(text, separators)
    if not all(re.fullmatch(r"[+-]?\d[\d_]*", word) for word in words):
        raise ValueError(f"{option} {text!r} is not a list of whole numbers; write it like {example}")
    if any(re.match(r"0\d", word) for word in words):
        raise ValueError(
            f"{option} {text!r} has a number with a leading zero, so it is ambiguous; write it like {example}"
        )
    return tuple(map(int, words))


def shape(text: str) -> Ints:
    return _integers(text, "--shape", ",xX\N{MULTIPLICATION SIGN}", "64,224,224,3")


def axes(text: str | None) -> Ints | str | None:
    if text is None or "->" in text or "\N{RIGHTWARDS ARROW}" in text:
        return text
    if not text.strip():
        raise ValueError("--axes is empty; leave it out to reverse the axes")
    return _integers(text, "--axes", ",;", "2,0,1, or in quotes like 'HWC->CHW'")


def chunks(text: str | None) -> Ints | str | None:
    if text is None or text.strip().lower() == "auto":
        return text and "auto"
    return _integers(text, "--chunks", ",xX\N{MULTIPLICATION SIGN}", "32,32,-1")


def lengths(texts: list[str] | None) -> dict[str, int] | None:
    if not texts:
        return None
    text, pair = " ".join(texts), r"""['"]?(\w+)['"]?\s*[=:]\s*(\d+)(?![\w.])"""
    pairs = re.findall(pair, text)
    if not pairs or re.sub(pair, "", text).strip(",;{} \t\r\n"):
        raise ValueError(f"--lengths {text!r} is not a list of names and lengths; write it like p=16,q=16")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"--lengths {text!r} gives a name twice")
    return {name: int(length) for name, length in pairs}


def factor(text: str, option: str) -> float | list[float]:
    """One number, or one for each channel. Each may be a quotient, such as 1/255."""
    numbers = []
    try:
        for word in _words(re.sub(r"\s*/\s*", "/", text), ",;"):
            above, slash, below = word.partition("/")
            numbers.append(float(above) / (float(below) if slash else 1))
    except (ValueError, ZeroDivisionError):
        numbers = []
    if not numbers:
        raise ValueError(
            f"{option} {text!r} is not a number or a list of them; write it like 1/255 or 0.5,1,2"
        )
    if re.fullmatch(r"\s*[-+]?\d+,\d+\s*", text):
        raise ValueError(
            f"{option} {text!r} may be one number or two, so it is ambiguous; "
            f"write {text.replace(',', '.')} or {text.replace(',', '.0,')}"
        )
    return numbers if len(numbers) > 1 else numbers[0]


def order(text: str) -> Literal["C", "F"]:
    return "F" if is_fortran(text.strip()) else "C"


def memory(text: str) -> int:
    if (size := memory_bytes(text, "--memory")) < _LEAST_MEMORY_BYTES:
        raise ValueError(
            f"--memory {text!r} is {size} bytes, and the least is 64KiB; give a unit, as in 512MiB"
        )
    return size
