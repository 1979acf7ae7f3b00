"""`cuttpy doctor`."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import __version__
from .._backends.cpu import machine
from .._backends.cuda import devices
from .._ops import transpose
from .._plan import plan
from .._request.errors import BackendError
from .._request.native import native
from .._request.spec import ArraySpec
from .peers import random_array

# Between them, these reach every kind of kernel on either kind of device.
CHECKS: dict[str, tuple[tuple[int, ...], tuple[int, ...], str]] = {
    "copy": ((1, 5000), (1, 0), "float32"),
    "generic": ((9, 7, 128), (1, 0, 2), "float32"),
    "tiled": ((160, 128), (1, 0), "float32"),
    "tiled, wide": ((75, 69), (1, 0), "complex128"),
    "strips": ((64, 131), (1, 0), "float64"),
    "tiled, odd": ((301, 259), (1, 0), "uint8"),
    "odd matrices": ((45, 45, 45), (0, 2, 1), "uint8"),
    "odd runs": ((31, 23, 131), (1, 0, 2), "uint8"),
    "tiny matrices": ((2000, 3, 3), (0, 2, 1), "float32"),
    "split": ((160, 160, 3), (2, 0, 1), "uint8"),
    "merge": ((3, 151, 151), (1, 2, 0), "uint8"),
}


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "missing", "failed"]
    detail: str


def examine() -> list[Finding]:
    threads, sets = native.get_threads(), ", ".join(native.instruction_sets())
    return [
        Finding("cuttpy", "ok", f"{__version__}, with NumPy {np.__version__}"),
        Finding("cpu", "ok", f"{machine.model()}, {threads} threads"),
        Finding("instruction set", "ok", f"{machine.INSTRUCTION_SET}, of {sets}"),
        *_self_check("cpu", np.asarray, np.asarray),
        *_examine_cuda(),
    ]


def _examine_cuda() -> Iterator[Finding]:
    subject = "CuPy"
    try:
        cupy = devices.import_cupy()
        yield Finding(subject, "ok", cupy.__version__)
        subject = "NVRTC"
        plan(ArraySpec((8, 8), "float32", device="sm_80")).lower(0, 1024)
        yield Finding(subject, "ok", ".".join(map(str, cupy.cuda.nvrtc.getVersion())))
        subject = "CUDA devices"
        for device in devices.present():
            yield Finding(device, "ok", devices.model(device))
            with devices.current(device):
                yield from _self_check(device, cupy.asarray, cupy.asnumpy)
    except BackendError as error:
        yield Finding(subject, "missing", " ".join(str(error).split()))


def _self_check(device: str, put: Callable[[Any], Any], get: Callable[[Any], Any]) -> Iterator[Finding]:
    def check(name: str, x: Any, axes: tuple[int, ...], expected: Any, **keywords: Any) -> Finding:
        try:
            there = put(x)
            # A first call, and then the full plan.
            first = get(transpose(there, axes, **keywords))
            planned = plan(there, axes, dtype=expected.dtype).execute(there, alpha=keywords.get("alpha", 1))
            right = first.tobytes() == get(planned).tobytes() == expected.tobytes()
        except (RuntimeError, MemoryError) as error:
            return Finding(f"{device} {name}", "failed", str(error))
        if not right:
            return Finding(
                f"{device} {name}", "failed", "wrong bytes; please report this, with all of this output"
            )
        return Finding(f"{device} {name}", "ok", f"{x.shape} {x.dtype} by {axes}")

    for name, (shape, axes, dtype) in CHECKS.items():
        x = random_array(shape, np.dtype(dtype))
        yield check(name, x, axes, x.transpose(axes))
    x = random_array((160, 160, 3), np.dtype("uint8"))
    yield check("convert", x, (2, 0, 1), x.transpose(2, 0, 1) * np.float32(0.5), alpha=0.5, dtype="float32")
