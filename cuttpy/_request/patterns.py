"""Axes by name."""

import re

from .layout import Ints

MAX_PATTERN_CHARS = 4096


def from_pattern(pattern: str, rank: int) -> Ints:
    """`"NHWC->NCHW"`, or `"batch head ... -> head batch ..."`."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(f"axes is a pattern of {len(pattern)} characters; the limit is {MAX_PATTERN_CHARS}")

    def refuse(cause: str) -> ValueError:
        return ValueError(f"axes={pattern!r} {cause}")

    sides = (
        pattern.replace("\N{HORIZONTAL ELLIPSIS}", "...").replace("\N{RIGHTWARDS ARROW}", "->").split("->")
    )
    if len(sides) != 2:
        raise refuse("needs one '->', as in 'NHWC->NCHW' or 'row column -> column row'")
    before, after = (side.replace("...", " ... ").replace(",", " ").split() for side in sides)
    for word in before + after:
        if word != "..." and not word.isidentifier():
            raise refuse(f"has {word!r}, which is not a name; only permutations are supported")
    # Two words on each side are names. A single word is one only if it is set apart from the dots, or is
    # the whole array's one axis. Anything else is one name for each letter.
    as_words = all(re.search(r"\w[\s,]+\w", side) for side in sides)
    if sorted(before) == sorted(after):
        as_words |= all(re.search(r"\S[\s,]+\S", side) for side in sides) or (rank == 1 == len(before))
    if not as_words:
        before, after = (re.findall(r"\.\.\.|.", "".join(side)) for side in (before, after))

    for side, other, place in (before, after, "left"), (after, before, "right"):
        for name in side:
            if side.count(name) > 1:
                raise refuse(f"repeats {name!r} on the {place}")
            if name not in other:
                raise refuse(f"has {name!r} on the {place}, but it is missing from the other side")
    named = len(before) - ("..." in before)
    if named > rank or (named < rank and "..." not in before):
        raise refuse(f"names {named} axes, but the array has {rank} dimensions")
    numbers, start = {}, 0
    for name in before:
        count = rank - named if name == "..." else 1
        numbers[name] = range(start, start + count)
        start += count
    return tuple([axis for name in after for axis in numbers[name]])
