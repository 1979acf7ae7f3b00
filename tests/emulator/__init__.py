"""Run the real .cu files on the host, under ASan and UBSan, with the real launch path's grid, block and
argument bytes."""

import ctypes
import functools
import hashlib
import mmap
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cuttpy._scaling import UNSCALED

HERE = Path(__file__).parent
KERNELS = HERE.parent.parent / "kernels"
BUILDS = HERE.parent.parent / "build" / "emulator"
FLAGS = [
    "-std=c++17",
    "-O1",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-ffp-contract=off",
]
SRC, DST = 0x2000_0000_0000, 0x3000_0000_0000


def _in_place_of(target, make):
    """Several test processes may build the same thing at once."""
    if not target.exists():
        partial = target.with_name(f"{target.name}.{os.getpid()}")
        make(partial)
        try:
            partial.rename(target)
        except OSError:
            shutil.rmtree(partial)
    return target


@functools.cache
def _folder():
    # The emulator's ptx.cuh comes later, and so replaces the real one.
    files = [*sorted(KERNELS.glob("*.cu*")), *sorted(HERE.glob("*.[ch]*"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*files, KERNELS / "cpu/arithmetic.h"]))

    def copy(folder):
        folder.mkdir(parents=True)
        for path in files:
            shutil.copy(path, folder)

    return _in_place_of(BUILDS / digest.hexdigest()[:16], copy)


def _compile(name, source, *flags):
    command = [os.environ.get("CXX", "c++"), *FLAGS, f"-I{KERNELS}", _folder() / source, *flags]
    return _in_place_of(
        _folder() / name, lambda partial: subprocess.run([*command, "-o", partial], check=True)
    )


def _library(kernel):
    macros = [f"-DCUTTPY_{name}={value}" for name, value in kernel.macros]
    macros += [f'-DCUTTPY_FILE="{kernel.entry}.cu"', f"-DCUTTPY_ENTRY={kernel.entry}"]
    name = hashlib.sha256(repr(kernel).encode()).hexdigest()[:16]
    return _compile(
        f"{name}.so", "entry.cpp", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wl,-Bsymbolic", *macros
    )


class Memory:
    """A sparse file that the emulator maps so that the array's first item is at `address`."""

    def __init__(self, base, skew, low, high):
        start = (skew + low) % mmap.PAGESIZE
        self.address = base + start - low
        size = (start + high - low) // mmap.PAGESIZE * mmap.PAGESIZE + mmap.PAGESIZE
        self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lives as long as this object
        self._file.truncate(size)
        self.bytes = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)[start : start + high - low]
        self.words = f'"{self._file.name}" {base} {size} {self.address + low} {self.address + high}'


@functools.cache
def _machine():
    program = _compile("machine", "machine.cpp", "-rdynamic", "-ldl")
    options = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0"}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([program], text=True, env=os.environ | options, **pipes)


def launch(variant, src, dst, scaling=UNSCALED, blocks=None):
    blocks = range(variant.grid[0]) if blocks is None else blocks
    args = b"".join(variant.packed_arguments(src.address, dst.address, scaling)).hex()
    words = [
        f'"{_library(variant.kernel)}"',
        variant.block[0],
        variant.shared_bytes,
        args,
        src.words,
        dst.words,
    ]
    machine = _machine()
    print(*words, len(blocks), *blocks, file=machine.stdin, flush=True)
    if machine.stdout.readline() != "done\n":
        _machine.cache_clear()
        raise AssertionError(f"{variant.kernel}: {machine.communicate()[1][:3000]}")


def run(executable, src, dst, scaling):
    """What the executable would do on a GPU, done to host memory at these addresses."""
    variant = executable.variant(src, dst)
    (src_low, src_high), (dst_low, dst_high) = variant.recipe.reach(0), variant.recipe.reach(1)
    if not variant.kernel:
        ctypes.memmove(dst + dst_low, src + src_low, src_high - src_low)
        return
    source, target = Memory(SRC, src, src_low, src_high), Memory(DST, dst, dst_low, dst_high)
    ctypes.memmove(source.bytes.ctypes.data, src + src_low, src_high - src_low)
    ctypes.memmove(target.bytes.ctypes.data, dst + dst_low, dst_high - dst_low)
    launch(variant, source, target, scaling)
    ctypes.memmove(dst + dst_low, target.bytes.ctypes.data, dst_high - dst_low)
