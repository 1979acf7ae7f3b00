"""Which launch a key with 4-bit values runs on a GPU."""

from math import gcd
from typing import NamedTuple

from ..._planner.cuda import nibbles
from ..._request.factors import Scaling
from ..._request.native import native
from ..executable import Alignments, Prepared
from ..nibbles import GATHERS, NibbleExecutable
from . import devices, nvrtc
from .launches import KernelType, Launch

GATHER = KernelType("nibble_gather", 1, 64, ())


def tiles_kernel(access_bytes: int) -> KernelType:
    return KernelType("nibble_tiles", access_bytes, 64, ())


class Planned(NamedTuple):
    kernel: KernelType
    launch: native.Launch


class CudaNibbles(NibbleExecutable):
    def planned(self, src: int, dst: int) -> Planned:
        """For first items at these addresses."""
        loops = self.loops
        if tile := loops and nibbles.plan(loops, gcd(src, dst, native.WORD_BYTES)):
            return Planned(tiles_kernel(tile.access_bytes), native.nibble_tiles_launch(tile, self.first_byte))
        return Planned(GATHER, native.nibble_gather_launch(self.gather_maps, self.first_byte))

    def prepare(self, alignments: Alignments, hot: bool, capturing: bool) -> Prepared:
        kernel, launch = self.planned(*alignments)
        launch.function = nvrtc.load(kernel, self.key.device).ptr
        return launch, native.FOR_GOOD, False

    def lower(
        self, src: int, dst: int, scaling: Scaling, factors: native.FactorArrays | None
    ) -> tuple[Launch, ...]:
        kernel, launch = self.planned(src, dst)
        ptx = nvrtc.to_ptx(kernel, devices.architecture(self.key.device))
        sizes = (launch.blocks, 1, 1), (launch.threads, 1, 1), launch.shared_bytes
        return (Launch(ptx, kernel.entry, *sizes, launch.arguments(src, dst, 1, 0)),)

    @property
    def kernel(self) -> str:
        return "generic" if self.planned(0, 0).kernel == GATHER else "tiled"

    def describe(self) -> dict[str, str]:
        kernel, launch = self.planned(0, 0)
        tiled = f"tiled: nibbles are exchanged in registers, between accesses of {kernel.element} bytes"
        return {
            "problem": self.describe_problem(),
            "kernel": "generic: values one by one" if kernel == GATHER else tiled,
            "grid": f"{launch.blocks} blocks of {launch.threads} threads",
            "why": GATHERS
            if kernel == GATHER
            else "a few words of the source hold the values of as many results",
        }
