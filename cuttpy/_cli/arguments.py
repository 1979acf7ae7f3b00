"""Shapes, axes and sizes as people type them."""

import os
import re
import unicodedata
from typing import Any, Literal

from .._request.arrangement import is_fortran
from .._request.layout import Ints
from .._request.memory import memory_bytes

_LEAST_MEMORY_BYTES = 64 << 10
_COMMAS = "[,;\N{FULLWIDTH COMMA}]"
_QUOTES = "'\"\u2018\u2019\u201c\u201d \t\r\n\N{NO-BREAK SPACE}"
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


class Names(tuple[Any, ...]):
    """Names of dimensions, with at most one `...` for all the others."""


def _is_another_name(option: str, value: str, word: str) -> bool:
    """Whether a word is one more name, and not a file. A list with commas goes on only across a comma."""
    if option not in ("--axes", "--chunks") or value.lower() == "auto":
        return False
    if word.startswith("-") or not re.fullmatch(r"[\w,=()\[\]-]+|,?\.\.\.,?", word):
        return False
    is_spaced = re.fullmatch(r"[(\[]?(?!\d)[\w. ]+(=[\w= -]+)?", value) and not os.path.exists(word)
    return bool(is_spaced) or (bool(re.search(r"[^\W\d]|\.\.\.", value)) and "," in (value[-1], word[0]))


def rejoin(words: list[str]) -> list[str]:
    """The shell splits `--axes 2 0 1` and `--axes 2, 0, 1` into several words."""
    joined: list[str] = []
    for word in words:
        option, equals, value = (joined[-1] if joined else "").partition("=")
        if option in _CONTINUATIONS and not equals and not word.startswith("--"):
            joined[-1] += f"={word}"
        elif option in _CONTINUATIONS and (
            re.fullmatch(_CONTINUATIONS[option], word) or _is_another_name(option, value, word)
        ):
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


def axes_or_names(text: str | None) -> Names | Ints | str | None:
    has_names = (
        text and re.search(r"[^\W\d_]|\.\.\.", text) and not re.search("->|\N{RIGHTWARDS ARROW}", text)
    )
    return _names(text) if text and has_names else axes(text)


def axes(text: str | None) -> Ints | str | None:
    if text is None or "->" in text or "\N{RIGHTWARDS ARROW}" in text:
        return text
    if not text.strip():
        raise ValueError("--axes is empty; leave it out to reverse the axes")
    return _integers(text, "--axes", ",;", "2,0,1, or in quotes like 'HWC->CHW'")


def _names(text: str) -> Names:
    """A name may hold spaces if commas set the names apart. netCDF keeps names in Unicode's composed form."""
    inner = (
        unicodedata.normalize("NFC", text).replace("\N{HORIZONTAL ELLIPSIS}", "...").strip(_QUOTES + "()[]")
    )
    words = [
        word.strip(_QUOTES) for word in re.split(_COMMAS if re.search(_COMMAS, inner) else r"\s+", inner)
    ]
    if "" in words[:-1]:
        raise ValueError(f"--axes {text!r} has an empty name; write it like lat,lon,time")
    if repeated := [word for word in words if words.count(word) > 1]:
        raise ValueError(f"--axes {text!r} repeats {repeated[0]!r}")
    return Names(... if word == "..." else word for word in words if word)


def chunks(text: str | None) -> Ints | dict[str, int] | Literal["auto"] | None:
    if text is None or text.strip().lower() == "auto":
        return None if text is None else "auto"
    named = _named_lengths(text, "--chunks", "lat=16,time=-1", "-?") if re.search("[=:]", text) else None
    given = _integers(text, "--chunks", ",xX\N{MULTIPLICATION SIGN}", "32,32,-1") if named is None else named
    if not all(length > 0 or length == -1 for length in (named.values() if named else map(int, given))):
        raise ValueError(f"--chunks {text!r} must be positive lengths, or -1 for a whole axis")
    return given


def lengths(texts: list[str] | None) -> dict[str, int] | None:
    return _named_lengths(" ".join(texts), "--lengths", "p=16,q=16") if texts else None


def _named_lengths(text: str, option: str, example: str, sign: str = "") -> dict[str, int]:
    pair = rf"""['"]?(\w+)['"]?\s*[=:]\s*({sign}\d+)(?![\w.])"""
    pairs = re.findall(pair, text)
    if not pairs or re.sub(pair, "", text).strip(",;{} \t\r\n"):
        raise ValueError(f"{option} {text!r} is not a list of names and lengths; write it like {example}")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"{option} {text!r} gives a name twice")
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
