"""The host back end alone, under sanitizers and on another processor."""

import ctypes
import os
import platform
import re
import shutil
import struct
import subprocess
from pathlib import Path

import devices
import fuzz
import numpy as np
import pytest
import tunings

from cuttpy._arrays.direct import Direct
from cuttpy._backends.cpu import machine
from cuttpy._request.native import native

ROOT = Path(__file__).parents[2]


def machine_numbers():
    fields = machine.HOST.fields()
    return [fields[name] for name in re.findall(r" X\((\w+)\)", (ROOT / "native/host/machine.h").read_text())]


def write_cases(path, monkeypatch, count):
    """Records the copies of fuzz cases, which check their results against NumPy."""
    cases, copy = [], Direct.copy

    def record(operations, x, address, call, request):
        key = request.key(None if call.out is None else call.out.strides)
        if request.onto or not x.size or 0 in key.shape:
            return copy(operations, x, address, call, request)
        problem = native.Problem(key)
        (src_low, src_high), (dst_low, dst_high) = native.Problem(key).src_span, native.Problem(key).dst_span

        def bytes_of(out):
            return ctypes.string_at(out.ctypes.data + dst_low, dst_high - dst_low)

        before = bytes(dst_high) if call.out is None else bytes_of(call.out)
        result = copy(operations, x, address, call, request)
        items = problem.src_size, problem.dst_size, problem.src_start - src_low, problem.dst_start - dst_low
        numbers = machine_numbers(), problem.loops, items
        names = [name.encode() for name in (key.epilogue or ("", ""))[:2]]
        factors = np.complex128([*(call.scaling or (1, 0))[:2], bool(key.epilogue and key.epilogue.conj)])
        source = ctypes.string_at(address + request.src_offset + src_low, src_high - src_low)
        numbers = [np.array(each, np.int64).tobytes() for each in numbers]
        cases.append([*numbers, *names, factors.tobytes(), source, before, bytes_of(result)])
        return result

    monkeypatch.setattr(Direct, "copy", record)
    for seed in range(count):
        if seed == count // 3:
            tunings.shrink_the_machine(monkeypatch)
        tunings.use_host(monkeypatch, core="intel-large-l2" if seed % 2 else "generic")
        fuzz.check(seed, devices.Host(), 1_000_000 if seed % 10 == 0 else 40_000)
    path.write_bytes(b"".join(struct.pack("<q", len(part)) + part for case in cases for part in case))
    return len(cases)


def build(name, *options):
    folder = ROOT / "build" / f"driver-{name}"
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-DCUTTPY_DRIVER=ON", *options], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "driver"


def check(command, tmp_path, monkeypatch, count):
    count = write_cases(tmp_path / "cases", monkeypatch, count)
    done = subprocess.run([*command, tmp_path / "cases"], capture_output=True, text=True, check=False)
    (tmp_path / "cases").unlink()
    assert (done.returncode, done.stdout) == (0, f"{count} cases, 0 wrong\n"), done.stderr[:4000]
    assert count > 500


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_sanitizers(sanitizer, tmp_path, monkeypatch, full):
    flags = f"-DCMAKE_CXX_FLAGS=-O0 -fsanitize={sanitizer} -fno-sanitize-recover=all"
    # The threads share the work in the same way on every instruction set.
    sets = f"-DCUTTPY_BASELINE_ONLY={sanitizer == 'thread' and not full}"
    driver = build(sanitizer.partition(",")[0], flags, sets)
    # Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
    fixed_addresses = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    check([*fixed_addresses, driver], tmp_path, monkeypatch, 6000 if full else 1200)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_build_for_this_processor_fuses_no_multiply(tmp_path, monkeypatch, full):
    if not full:
        pytest.skip("runs with --full")
    driver = build("native", "-DCMAKE_CXX_FLAGS=-march=native", "-DCMAKE_BUILD_TYPE=Release")
    check([driver], tmp_path, monkeypatch, 6000)


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-g++", "qemu-aarch64"])),
    reason="needs an aarch64 compiler and qemu",
)
def test_on_aarch64(tmp_path, monkeypatch, full):
    if not full:
        pytest.skip("runs with --full")
    options = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        "-DCMAKE_BUILD_TYPE=Release",
    ]
    driver = build("aarch64", *options)
    check(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", driver], tmp_path, monkeypatch, 3000)
