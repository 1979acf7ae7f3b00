"""Which program a key with 4-bit values runs on the host. native/host/kernels/nibbles.cpp has the method."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._planner.cpu.recipes import CpuRecipe, candidates
from ..._request.native import native
from ..._request.packing import Loop, Words, in_words
from ..executable import Alignments, Prepared
from ..nibbles import GATHERS, NibbleExecutable
from . import machine


class Planned(NamedTuple):
    recipe: CpuRecipe | None  # None for the gather
    program: native.Program


class CpuNibbles(NibbleExecutable):
    _planned: Planned | None = None

    def prepare(self, alignments: Alignments, hot: bool, capturing: bool) -> Prepared:
        return self.planned().program, native.FOR_GOOD, False

    def planned(self) -> Planned:
        if not self._planned:
            loops = self.loops
            pairs = loops and in_words(loops, 1)
            self._planned = (
                next(offered(pairs, self.first_byte) if pairs else iter(()), None) or self._gather()
            )
        return self._planned

    def _gather(self) -> Planned:
        program = native.Program()
        native.lay_out_nibble_gather(program, self.gather_maps, self.first_byte, machine.MACHINE)
        return Planned(None, program)

    @property
    def kernel(self) -> str:
        return "tiled" if self.planned().recipe else "generic"

    def describe(self) -> dict[str, str]:
        lines, recipe = {"problem": self.describe_problem()}, self.planned().recipe
        if not recipe:
            return lines | {"kernel": "generic: values one by one", "why": GATHERS}
        stores = "non-temporal" if recipe.nontemporal else "plain"
        return lines | {
            "kernel": f"tiled: bytes, and then an exchange of nibbles, {stores} stores",
            "box": " x ".join(map(str, recipe.box)),
            "why": "each pair of bytes in the source holds the values of one pair in the result",
        }


def offered(pairs: Words, first_byte: int) -> Iterator[Planned]:
    """The recipes for the bytes, each made a staged one whose boxes hold whole pairs."""
    (leaving,), (entering,) = pairs.src_bits, pairs.dst_bits
    exchanged = [Loop(2, entering.src, leaving.dst)] * (entering != leaving)
    loops = [(length, src // 2, dst // 2) for length, src, dst in pairs.loops + exchanged]
    problem, stride = native.unfused_problem(loops, first_byte), leaving.dst // 2
    for recipe in candidates(problem, machine.MACHINE):
        program = native.Program()
        if not exchanged:
            suits = program.lay_out(problem, recipe, machine.MACHINE)
        elif suits := not recipe.band_rows:
            box = [
                2 if loop[2] == abs(stride) else n for n, loop in zip(recipe.box, problem.loops, strict=True)
            ]
            recipe = recipe._replace(route="staged", box=tuple(box))
            suits = program.lay_out_nibbles(problem, recipe, machine.MACHINE, stride)
        if suits:
            yield Planned(recipe, program)
