"""The host's recipes, and their names. native/host/plan/choice.cpp lists and ranks them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._request.native import native
from ..boxes import Box

REASONS = {
    "direct": "a stage would cost more than it saves, so boxes go straight into the result",
    "staged": "boxes are reordered in cache, so that both arrays are walked in long runs",
    "runs": "nothing inside a run needs reordering",
    "lines": "whole cache lines go from a few rows of the source to the result, with no stage between",
}


class CpuRecipe(NamedTuple):
    route: str
    nontemporal: bool
    prefetch: bool
    box: Box
    band_rows: int = 0  # for the `lines` route

    @property
    def name(self) -> str:
        """Wisdom files hold these names, in which "streamed" stands for non-temporal stores."""
        route = f"lines-{self.band_rows}" if self.band_rows else self.route + "-streamed" * self.nontemporal
        return f"{route} {'x'.join(map(str, self.box))}"

    def lay_out(self, problem: native.Problem, machine: native.Machine) -> native.Program | None:
        """Gives None if the recipe does not suit the problem."""
        program = native.Program()
        return program if program.lay_out(problem, self, machine) else None


def candidates(problem: native.Problem, machine: native.Machine) -> Iterator[CpuRecipe]:
    """Lists every recipe worth trying, the likeliest first. Some may need tables too long to lay out."""
    return map(CpuRecipe._make, native.choices(problem, machine))


def recipe_named(name: str, problem: native.Problem, machine: native.Machine) -> CpuRecipe | None:
    """Any well-formed name gives its recipe, whether or not that is a candidate today."""
    parts = re.fullmatch(
        r"(?:(direct|staged|runs)(-streamed)?|lines-([1-9][0-9]{0,3})) ((?:[1-9][0-9]{0,8}(?:x(?=.)|\Z))*)",
        name,
    )
    if not parts:
        return None
    box, lengths = tuple(map(int, re.findall("[0-9]+", parts[4]))), [loop[0] for loop in problem.loops]
    if len(box) != len(lengths) or any(map(int.__gt__, box, lengths)):
        return None
    if parts[3]:
        return CpuRecipe("lines", True, True, box, int(parts[3]))
    recipe = CpuRecipe(parts[1], bool(parts[2]), False, box)
    return recipe._replace(prefetch=native.should_prefetch(problem, recipe, machine))
