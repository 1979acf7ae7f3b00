"""Compile kernel types: for a device through CuPy's disk cache, or to PTX with no device at all."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

from ..._request.errors import BackendError
from ..._request.native import native
from . import devices
from .devices import INSTALL, import_cupy
from .launches import KernelType, most_shared_bytes

OPTIONS = ("--std=c++17",)
# What RawModule adds to those.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")

# Two threads that load NVRTC at once fail to find its built-ins.
_lock = threading.Lock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


def source(kernel: KernelType) -> str:
    """One string with the headers in it, because CuPy's disk cache does not see included files."""
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = resources.files("cuttpy.kernels").joinpath(name).read_text("utf-8").replace("#pragma once", "")
        return re.sub(r'^#include "(.+)"$', lambda match: expand(match[1]), text, flags=re.MULTILINE)

    macros = "".join(f"#define CUTTPY_{name} {value}\n" for name, value in kernel.macros)
    return macros + expand(f"{kernel.entry}.cu") + native.layout_assertions()


@contextmanager
def _compiling(kernel: KernelType) -> Iterator[None]:
    try:
        with _lock:
            yield
    except MemoryError:
        raise
    except Exception as error:
        raise BackendError(
            f"could not compile the {kernel.entry} kernel: {error}\nIf NVRTC is missing or too old, {INSTALL}"
        ) from error


@cache
def load(kernel: KernelType, device: str) -> Any:
    """CuPy's function, whose `ptr` the driver launches. It stays loaded."""
    cupy = import_cupy()
    with devices.current(device), _compiling(kernel):
        function = cupy.RawModule(code=source(kernel), options=OPTIONS).get_function(kernel.entry)
        if kernel.entry in ("generic", "tiled"):
            # A recipe caps its resident blocks by asking for shared memory that it does not use.
            function.max_dynamic_shared_size_bytes = most_shared_bytes(devices.architecture(device))
        return function.kernel


@cache
def to_ptx(kernel: KernelType, architecture: str) -> str:
    """`architecture` is a compute capability such as "90"."""
    nvrtc = import_cupy().cuda.nvrtc
    with _compiling(kernel):
        program = nvrtc.createProgram(source(kernel), f"{kernel.entry}.cu", [], [])
        try:
            nvrtc.compileProgram(program, [f"-arch=compute_{architecture}", *OPTIONS, *CUPY_OPTIONS])
            return str(nvrtc.getPTX(program).decode())
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"for sm_{architecture}, {nvrtc.getProgramLog(program) or error}") from error
        finally:
            nvrtc.destroyProgram(program)
