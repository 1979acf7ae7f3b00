"""Axes by name, alone or in groups. Nothing here looks at a length.

`rearrange` takes einops' grammar and no more. The `axes` of other functions may also be letters, have
commas between the names, or be typed with Unicode's arrow.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from .layout import Ints

MAX_PATTERN_CHARS = 4096
_DOTS = "..."

# The name of each part of the input, in order; how many parts each axis of the input has; the permutation
# of the parts; and how many each axis of the result has. It is a plain tuple for torch.compile's sake.
Parsed: TypeAlias = tuple[tuple[str, ...], Ints, Ints, Ints]
# Each entry is a name, or the names in a pair of parentheses.
_Side: TypeAlias = list[str | list[str]]


class _BadPatternError(Exception):
    """Its text continues a sentence that starts with the pattern."""


def may_have_groups(axes: object) -> bool:
    return isinstance(axes, str) and ("(" in axes or "1" in axes)


def from_pattern(pattern: str, rank: int) -> Ints:
    """`"NHWC->NCHW"`, or `"batch head ... -> head batch ..."`."""
    return _parse(pattern, rank, False, False)[2]


def parse(pattern: str, rank: int, as_einops: bool) -> Parsed:
    """Those, or `"b (h p) ... -> b h (p ...) 1"`."""
    return _parse(pattern, rank, as_einops, True)


def check_pattern(pattern: str, names: Iterable[str]) -> None:
    """What can be told of a pattern in einops' grammar, and of the names of its lengths, with no array."""
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string, not {type(pattern).__name__}")
    groups = re.sub(r"\([^)]*\)", " g ", pattern[:MAX_PATTERN_CHARS].partition("->")[0])
    known = parse(
        pattern, len(groups.replace(_DOTS, " ").replace("\N{HORIZONTAL ELLIPSIS}", " ").split()), True
    )[0]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"pattern={pattern!r} has no axis named {unknown[0]!r}, but a length is given for it"
        )


def argument_name(as_einops: bool) -> str:
    return "pattern" if as_einops else "axes"


@lru_cache(256)
def _parse(pattern: str, rank: int, as_einops: bool, with_groups: bool) -> Parsed:
    name = argument_name(as_einops)
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(
            f"{name} is a pattern of {len(pattern)} characters; the limit is {MAX_PATTERN_CHARS}"
        )
    try:
        before, after = _read_as_einops(pattern) if as_einops else _read(pattern, rank)
        if not with_groups and any(isinstance(entry, list) for entry in before + after):
            raise _BadPatternError(
                "has groups, which transpose, rearrange and plan take; here, only permutations are supported"
            )
        _check_names(before, after, as_einops)
        return _numbered(before, after, rank)
    except _BadPatternError as cause:
        raise ValueError(f"{name}={pattern!r} {cause}") from None


def _sides(pattern: str) -> list[str]:
    sides = pattern.replace("\N{HORIZONTAL ELLIPSIS}", _DOTS).split("->")
    if len(sides) != 2:
        raise _BadPatternError("needs one '->', as in 'row column -> column row'")
    return sides


def _split(side: str) -> list[str]:
    """Into names, ones, dots and parentheses."""
    words = []
    for word in re.findall(r"[()]|[^() ]+", side):
        if word.isdecimal() and int(word) != 1:
            raise _BadPatternError(
                f"has the number {word}; only 1 needs no name, so name it and give its length"
            )
        if not (word in (_DOTS, "(", ")") or word.isdecimal() or word.isidentifier()):
            raise _BadPatternError(f"has {word!r}, which is not a name")
        words.append("1" if word.isdecimal() else word)
    return words


def _read_as_einops(pattern: str) -> list[_Side]:
    sides = [_split(side) for side in _sides(pattern)]
    for word in sides[0] + sides[1]:
        if word != word.strip("_"):
            raise _BadPatternError(f"has {word!r}, but a name cannot start or end with an underscore")
    return [_grouped(side) for side in sides]


def _read(pattern: str, rank: int) -> list[_Side]:
    sides = _sides(pattern.replace("\N{RIGHTWARDS ARROW}", "->"))
    words = before, after = [_split(re.sub(r"[\s,]", " ", side.replace(_DOTS, " ... "))) for side in sides]
    letters = [re.findall(r"\.\.\.|.", "".join(side)) for side in words]
    are_spaced = all(re.search(r"\w[\s,]+\w", side) for side in sides)
    if {"(", ")", "1"} & {*before, *after}:
        # What einops can read means what it does there.
        may_be_letters = not are_spaced and _names(before) != _names(after)
        are_letters = may_be_letters and _names(letters[0]) == _names(letters[1])
        return [_grouped(side) for side in (letters if are_letters else words)]
    # Two words on each side are names. A single word is one only if it is set apart from the dots, or is
    # the whole array's one axis. Anything else is one name for each letter.
    if sorted(before) == sorted(after):
        are_spaced |= all(re.search(r"\S[\s,]+\S", side) for side in sides) or (rank == 1 == len(before))
    return [[*side] for side in (words if are_spaced else letters)]


def _names(words: list[str]) -> list[str]:
    return sorted(word for word in words if word not in ("(", ")", "1"))


def _grouped(words: list[str]) -> _Side:
    side: _Side = []
    group: list[str] | None = None
    for word in words:
        if word == "(":
            if group is not None:
                raise _BadPatternError("has parentheses inside parentheses")
            side.append(group := [])
        elif word == ")":
            if group is None:
                raise _BadPatternError("closes a parenthesis that it did not open")
            group = None
        elif group is None:
            side.append([] if word == "1" else word)
        elif word != "1":
            group.append(word)
    if group is not None:
        raise _BadPatternError("leaves a parenthesis open")
    return side


def _flat(side: _Side) -> list[str]:
    return [name for entry in side for name in ([entry] if isinstance(entry, str) else entry)]


def _check_names(before: _Side, after: _Side, as_einops: bool) -> None:
    left, right = _flat(before), _flat(after)
    for side, other, place in (left, right, "left"), (right, left, "right"):
        for name in side:
            if side.count(name) > 1:
                raise _BadPatternError(f"repeats {name!r} on the {place}")
            if name not in other:
                hint = "; rearrange needs spaces between names" * (as_einops and len(side) == 1 < len(name))
                raise _BadPatternError(
                    f"has {name!r} on the {place}, but it is missing from the other side{hint}"
                )
    if _DOTS in left and _DOTS not in before:
        raise _BadPatternError("has '...' in a group on the left, where nothing tells how to split it")


def _numbered(before: _Side, after: _Side, rank: int) -> Parsed:
    named = len(before) - (_DOTS in before)
    if named > rank or (named < rank and _DOTS not in before):
        raise _BadPatternError(f"names {named} axes, but the array has {rank} dimensions")
    rest = [f"{_DOTS}{number}" for number in range(rank - named)]

    def spelled_out(side: _Side) -> list[list[str]]:
        groups = []
        for entry in side:
            if isinstance(entry, str):
                groups += [[name] for name in (rest if entry == _DOTS else [entry])]
            else:
                groups.append([name for word in entry for name in (rest if word == _DOTS else [word])])
        return groups

    left, right = spelled_out(before), spelled_out(after)
    names = tuple([name for group in left for name in group])
    axes = tuple([names.index(name) for group in right for name in group])
    return names, tuple(map(len, left)), axes, tuple(map(len, right))
