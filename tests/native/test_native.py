"""The host back end alone, under sanitizers and on another processor."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from native_cases import write_cases

from cuttpy._request.native import native

ROOT = Path(__file__).parents[2]


def build(name, *options):
    folder = ROOT / "build" / f"driver-{name}"
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-DCUTTPY_DRIVER=ON", *options], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "driver"


def has_simde():
    command = ["c++", "-E", "-x", "c++", "-include", "simde/x86/avx512/types.h", os.devnull]
    return not subprocess.run(command, capture_output=True, check=False).returncode


def check(command, tmp_path, monkeypatch, count):
    write_cases(tmp_path / "cases", monkeypatch, count)
    done = subprocess.run([*command, tmp_path / "cases"], capture_output=True, text=True, check=False)
    (tmp_path / "cases").unlink()
    assert (done.returncode, done.stdout) == (0, f"{count} cases, 0 wrong\n"), (
        done.stdout[:1000] + done.stderr[:4000]
    )


def sanitizing(sanitizer):
    # Instrumenting every inlined copy of a function takes five times as long to compile, and checks no more.
    return f"-DCMAKE_CXX_FLAGS=-O0 -Dalways_inline=unused -fsanitize={sanitizer} -fno-sanitize-recover=all"


# Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
FIXED_ADDRESSES = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_sanitizers(sanitizer, tmp_path, monkeypatch, full):
    # With nothing inlined, the instruction sets share functions, so only sets that this processor runs may be
    # built. The threads share their work in the same way on all of them.
    wider = len({"avx2", "avx512"} & set(native.instruction_sets())) if full or sanitizer != "thread" else 0
    driver = build(sanitizer.partition(",")[0], sanitizing(sanitizer), f"-DCUTTPY_WIDER_SETS={wider}")
    check([*FIXED_ADDRESSES, driver], tmp_path, monkeypatch, 7500 if full else 880)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_avx512_under_emulation(tmp_path, monkeypatch, full):
    if not full:
        pytest.skip("runs with --full")
    if (
        "avx512vbmi" in native.instruction_sets()
        or "avx2" not in native.instruction_sets()
        or not has_simde()
    ):
        pytest.skip("needs SIMDe's headers, on a processor with AVX2 and without all of AVX-512")
    driver = build(
        "emulated",
        f"{sanitizing('address,undefined')} -Wno-psabi -include {Path(__file__).with_name('avx512.h')}",
        "-DCUTTPY_AVX512_FLAGS=-mavx2;-mf16c;-DEMULATES_AVX512",
        "-DCUTTPY_VBMI_FLAGS=-DEMULATES_VBMI",
    )
    check([*FIXED_ADDRESSES, driver], tmp_path, monkeypatch, 1400)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_build_for_this_processor_fuses_no_multiply(tmp_path, monkeypatch, full):
    if not full:
        pytest.skip("runs with --full")
    driver = build("native", "-DCMAKE_CXX_FLAGS=-march=native", "-DCMAKE_BUILD_TYPE=Release")
    check([driver], tmp_path, monkeypatch, 6000)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("nm"), reason="needs x86-64 and nm")
@pytest.mark.parametrize(("name", "entry"), [("lines", "run_lines"), ("fused", "find_fused")])
def test_no_other_instruction_set_can_link_to_avx512_code(name, entry, tmp_path):
    """The linker keeps one copy of an inline function. With no optimisation, every such function is kept."""
    flags = ["-std=c++17", "-mavx512bw", "-mavx512vbmi", "-mf16c", "-DCUTTPY_TIER=wide", "-DCUTTPY_ISA=avx2"]
    source, built = ROOT / f"native/host/kernels/{name}.cpp", tmp_path / "kernels.o"
    subprocess.run(["c++", *flags, "-fno-exceptions", "-c", source, "-o", built], check=True)
    symbols = subprocess.check_output(["nm", "-C", "-g", "--defined-only", built], text=True).splitlines()
    assert [line.split(" ", 2)[2].partition("(")[0] for line in symbols] == [f"cuttpy::{entry}_wide"]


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
