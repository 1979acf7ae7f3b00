"""The host back end alone, under sanitizers and on another processor."""

import ctypes
import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import devices
import fuzz
import numpy as np
import pytest

import cuttpy
from cuttpy._arrays.numpy import adapter_for_ndarray
from cuttpy._backends import cpu, host
from cuttpy._planner.key import reach

ROOT = Path(__file__).parents[2]


def write_cases(path, monkeypatch, count, lanes):
    """Records what the back end is asked to do by fuzz cases, which check its results against NumPy."""
    cases, run = [], cpu.CpuExecutable.run

    def record(executable, src, dst, scaling, threads):
        problem, spans = executable.recipe.problem, []
        for side, start, size in (
            (1, problem.src_start, problem.src_size),
            (2, problem.dst_start, problem.dst_size),
        ):
            low, high = reach([(loop[0], loop[side]) for loop in problem.loops], size)
            spans.append((start + low, high - low))
        (src_low, src_bytes), (dst_low, dst_bytes) = spans
        before = [ctypes.string_at(src + src_low, src_bytes), ctypes.string_at(dst + dst_low, dst_bytes)]
        run(executable, src, dst, scaling, threads)
        numbers = [np.int64(each).tobytes() for each in (cpu.encode(executable.recipe), [-src_low, -dst_low])]
        cases.append([*numbers, scaling, *before, ctypes.string_at(dst + dst_low, dst_bytes)])

    monkeypatch.setattr(cpu.CpuExecutable, "run", record)
    monkeypatch.setattr(
        cuttpy._ops,
        "shortcut_transpose",
        lambda x, axes, out: adapter_for_ndarray(x).transpose(x, axes, cuttpy._request.Options(out)),
    )
    monkeypatch.setattr(host, "HOST", host.HOST._replace(lanes=lanes))
    for seed in range(count):
        if seed == count // 3:
            fuzz.shrink_the_machine(monkeypatch)
        fuzz.check(seed, devices.Host(), 1_000_000 if seed % 10 == 0 else 40_000)
    path.write_bytes(b"".join(struct.pack("<q", len(part)) + part for case in cases for part in case))
    return len(cases)


def build(name, *options):
    folder = ROOT / "build" / f"driver-{name}"
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-DCUTTPY_DRIVER=ON", *options], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "driver"


def check(command, tmp_path, monkeypatch, count, lanes):
    count = write_cases(tmp_path / "cases", monkeypatch, count, lanes)
    done = subprocess.run([*command, tmp_path / "cases"], capture_output=True, text=True, check=False)
    (tmp_path / "cases").unlink()
    assert (done.returncode, done.stdout) == (0, f"{count} cases, 0 wrong\n"), done.stderr[:4000]
    assert count > 500


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_sanitizers(sanitizer, tmp_path, monkeypatch, full):
    flags = f"-DCMAKE_CXX_FLAGS=-O0 -fsanitize={sanitizer} -fno-sanitize-recover=all"
    driver = build(sanitizer.partition(",")[0], flags)
    # Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
    fixed_addresses = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    check([*fixed_addresses, driver], tmp_path, monkeypatch, 6000 if full else 1200, host.HOST.lanes)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_build_for_this_processor_fuses_no_multiply(tmp_path, monkeypatch, full):
    if not full:
        pytest.skip("runs with --full")
    driver = build("native", "-DCMAKE_CXX_FLAGS=-march=native", "-DCMAKE_BUILD_TYPE=Release")
    check([driver], tmp_path, monkeypatch, 6000, host.HOST.lanes)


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
    check(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", driver], tmp_path, monkeypatch, 3000, 1)
