import os
import random
import signal
import subprocess
import sys
import time

import fuzz
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

from cuttpy._cli import npy

X = random_bytes((30, 40, 50), np.float32)
COMMAND = [sys.executable, "-P", "-m", "cuttpy", "transpose", "in.npy", "out.npy"]


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", X)
    return tmp_path / "in.npy"


def refused(command, *words):
    before = {name: os.stat(name) for name in os.listdir()}
    status, message = command("transpose", *words)
    assert (status, message.count("\n")) == (1, 0)
    assert {name: os.stat(name).st_mtime_ns for name in os.listdir()} == {
        n: s.st_mtime_ns for n, s in before.items()
    }
    return message


@pytest.mark.parametrize(
    "words",
    [
        ["2,0,1"],
        ["2 0 1"],
        ["2", "0", "1"],
        ["(2, 0, 1)"],
        ["[2,", "0,", "1]"],
        ["-1,0,-2"],
        ["-1", "0", "-2"],
        ["HWC->CHW"],
    ],
    ids=" ".join,
)
def test_axes_as_people_type_them(command, source, words):
    assert command("transpose", "--axes", *words, source, "out.npy") == (0, "")
    assert_same(np.load("out.npy"), X.transpose(2, 0, 1))


def test_any_shape_in_little_memory(command):
    rng = random.Random(0)
    for _ in range(150):
        dtype = np.dtype(rng.choice(["u1", ">i2", "f4", "S3", "c16", "V50000"]))
        shape = fuzz.draw_shape(rng, dtype.itemsize, 600_000, 1)
        x, axes = random_bytes(shape, dtype).copy(rng.choice("CF")), rng.sample(range(len(shape)), len(shape))
        np.save("in.npy", x)
        assert (
            command("transpose", "in.npy", "out.npy", "--axes", axes, "--memory", "64", "KiB", "--force")[0]
            == 0
        )
        result = np.load("out.npy")
        assert result.flags.c_contiguous
        assert_same(result, x.transpose(axes))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("version", "x"),
    [
        ((1, 0), np.array(3.5)),
        ((1, 0), np.zeros((2, 3), [])),
        ((2, 0), np.asfortranarray(X.view(">f8"))),
        ((2, 0), random_bytes((2, 3), [(f"field{n}", "u1") for n in range(5000)])),
        ((3, 0), random_bytes((4, 5), [("\N{GREEK SMALL LETTER OMEGA}", "f4")])),
    ],
)
def test_every_version_of_the_format(command, version, x):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    assert command("transpose", "in.npy", "out.npy") == (0, "")
    assert_same(np.load("out.npy", max_header_size=1 << 20), x.T)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: os.truncate(path, 1000), "is truncated"),
        (lambda path: os.truncate(path, 30), "is truncated"),
        (lambda path: os.truncate(path, 0), "it is empty"),
        (lambda path: path.write_text("1,2\n3,4\n"), "not a .npy file"),
        (lambda path: (np.savez(path.with_suffix(".npz"), X), path.with_suffix(".npz").rename(path)), ".npz"),
        (lambda path: np.save(path, np.array([{}]), allow_pickle=True), "pickled Python objects"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"descr", b"d(scr")), "damaged .npy header"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"(30,", b"(-3,")), "damaged .npy header"),
        (lambda path: path.unlink(), "in.npy: No such file"),
    ],
)
def test_a_bad_file_gets_one_line(command, source, spoil, cause):
    spoil(source)
    assert cause in refused(command, "in.npy", "out.npy")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--axes", "0,0,1"], "repeats axis 0"),
        (["--axes", "1,0"], "has 3 dimensions"),
        (["--axes", "2.0,0,1"], "not a list of whole numbers"),
        (["--axes", "021"], "ambiguous"),
        (["--axes", ""], "is empty"),
        (["--memory", "512"], "give a unit"),
        (["--memory", "lots"], "is not a size"),
    ],
)
def test_a_bad_argument_gets_one_line(command, source, words, cause):
    assert cause in refused(command, "in.npy", "out.npy", *words)


def test_nothing_is_overwritten_by_accident(command, source):
    os.symlink("in.npy", "link.npy")
    os.link("in.npy", "twin.npy")
    os.mkdir("folder")
    for name in "in.npy", "link.npy", "twin.npy":
        assert "the input itself" in refused(command, "in.npy", name, "--force")
    np.save("out.npy", 0)
    assert "--force" in refused(command, "in.npy", "out.npy")
    assert "not a regular file" in refused(command, "in.npy", "folder", "--force")
    assert "names a folder" in refused(command, "in.npy", "new/")
    os.chmod("out.npy", 0o600)
    assert command("transpose", "in.npy", "out.npy", "--force")[0] == 0
    assert os.stat("out.npy").st_mode & 0o777 == 0o600
    assert "nowhere/out.npy: No such file" in refused(command, "in.npy", "nowhere/out.npy")


def test_a_full_disk_leaves_nothing(command, source, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwritev", full_disk)
    assert refused(command, "in.npy", "out.npy") == "cuttpy: out.npy: No space left on device"


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(tmp_path, number):
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint8, (20_000, 20_000))
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job ignores it
    process = subprocess.Popen([*COMMAND, "--memory", "64K"], cwd=tmp_path, preexec_fn=restore)
    while not any(path.stat().st_size for path in tmp_path.glob(".*.partial")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() != 0
    assert os.listdir(tmp_path) == ["in.npy"]


def test_reads_and_writes_are_long(source, tmp_path, monkeypatch):
    np.save(source, np.zeros((3000, 3000), np.float32))
    sizes, transfer = [], npy._transfer
    monkeypatch.setattr(npy, "_transfer", lambda *args: (sizes.append(len(args[2])), transfer(*args)))
    npy.transpose_file(source, tmp_path / "out.npy", None, 16 << 20, False, lambda *_: None)
    assert np.mean(sizes) > 4000


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_file_larger_than_the_memory_allowed(tmp_path, full, python):
    side, memory = (32768, 512) if full else (9000, 128)
    x = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint32, (side, side))
    for row in range(side):
        x[row] = np.arange(row * side, (row + 1) * side)
    peak = python(f"""
        import resource, subprocess
        subprocess.run({[*COMMAND, "--memory", f"{memory}M"]}, check=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """)
    assert int(peak) << 10 < memory << 20
    out, column = np.load(tmp_path / "out.npy", "r"), np.arange(side, dtype=np.uint32) * side
    assert all(np.array_equal(out[row], column + row) for row in range(side))
    for name in "in.npy", "out.npy":
        (tmp_path / name).unlink()
