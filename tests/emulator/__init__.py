"""Run the real .cu files on the host, under ASan and UBSan, with the real launch path's grid, block and
argument bytes."""

import bisect
import functools
import hashlib
import mmap
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
_lock = threading.Lock()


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
    files = [
        *sorted(KERNELS.glob("*.cu*")),
        KERNELS.parent / "native/arithmetic.h",
        *sorted(HERE.glob("*.[ch]*")),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))

    def copy(folder):
        folder.mkdir(parents=True)
        for path in files:
            shutil.copy(path, folder)

    return _in_place_of(BUILDS / digest.hexdigest()[:16], copy)


def build(name, source, *flags):
    command = [os.environ.get("CXX", "c++"), *FLAGS, _folder() / source, *flags]
    return _in_place_of(
        _folder() / name, lambda partial: subprocess.run([*command, "-o", partial], check=True)
    )


def _library(kernel):
    macros = [f"-DCUTTPY_{name}={value}" for name, value in kernel.macros]
    macros += [f'-DCUTTPY_FILE="{kernel.entry}.cu"', f"-DCUTTPY_ENTRY={kernel.entry}"]
    # Conversions have many kernel types that each run briefly, so compiling takes most of their time.
    if any("Convert" in str(value) for _, value in kernel.macros):
        macros += ["-O0", "-Dalways_inline=unused"]
    name = hashlib.sha256(repr(kernel).encode()).hexdigest()[:16]
    return build(
        f"{name}.so", "entry.cpp", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wl,-Bsymbolic", *macros
    )


class Span(NamedTuple):
    """The addresses of an array's lowest byte, and past its highest."""

    begin: int
    end: int
    writable: bool


class Memory:
    """A sparse file with the pages of some spans. The emulator lets a kernel touch no other byte."""

    def __init__(self, spans):
        self._pages, size = [], 0  # [address, end, place in the file]
        for span in sorted(spans):
            begin, end = span.begin // mmap.PAGESIZE * mmap.PAGESIZE, span.end + -span.end % mmap.PAGESIZE
            if not self._pages or begin > self._pages[-1][1]:
                self._pages.append([begin, begin, size])
            size += max(0, end - self._pages[-1][1])
            self._pages[-1][1] = max(end, self._pages[-1][1])
        self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lives as long as this object
        self._file.truncate(size)
        self._bytes = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)
        numbers = (
            len(self._pages),
            *np.ravel(self._pages),
            len(spans),
            *np.ravel([span[:2] for span in spans]),
        )
        self.words = " ".join([f'"{self._file.name}"', *map(str, numbers)])

    def bytes(self, span):
        address, _, place = self._pages[
            bisect.bisect(self._pages, span.begin, key=lambda pages: pages[0]) - 1
        ]
        return self._bytes[place + span.begin - address : place + span.end - address]


@functools.cache
def _machine():
    program = build("machine", "machine.cpp", "-rdynamic", "-ldl")
    options = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0"}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([program], text=True, env=os.environ | options, **pipes)


def _ask(kernel, counting, *words):
    with _lock:
        machine = _machine()
        print(f'"{_library(kernel)}"', int(counting), *words, file=machine.stdin, flush=True)
        if answer := machine.stdout.readline():
            return list(map(int, answer.split()))
        _machine.cache_clear()
        raise AssertionError(f"{kernel}: {machine.communicate()[1][:3000]}")


@functools.cache
def plan_bytes(kernel):
    return _ask(kernel, False, 0)[0]


def launch(kernel, blocks, threads, shared_bytes, args, memory, *, counting=False):
    """With `counting`, gives the last block's different sectors staged, and its shared wavefronts."""
    assert list(map(len, args)) == [8, 8, plan_bytes(kernel)]
    words = threads, shared_bytes, b"".join(args).hex(), memory.words, len(blocks), *blocks
    return _ask(kernel, counting, *words)[1:]
