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

X = random_bytes((30, 40, 50), np.float32)
COMMAND = [sys.executable, "-P", "-m", "cuttpy", "transpose", "in.npy", "out.npy"]


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", X)
    return tmp_path / "in.npy"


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
    for _ in range(80):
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
def test_a_bad_file_gets_one_line(refused, source, spoil, cause):
    spoil(source)
    assert cause in refused("in.npy", "out.npy")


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
        (["--chunks", "1,1,1"], "applies to a .h5, .nc or .zarr target"),
        (["--lengths", "p"], "write it like p=16"),
        (["--lengths", "p=2.5"], "write it like p=16"),
        (["--lengths", "p=2,p=3"], "twice"),
        (["--alpha", "0,5"], "ambiguous"),
        (["--alpha", "1/0"], "not a number"),
        (["--bias", "1,2,3"], "--channel-axis names another"),
        (["--dtype", "bfloat16"], "could not say what it holds"),
        (["--order", "K"], "must be 'C' or 'F'"),
        (["--dtype", "nothing"], "is not a NumPy"),
    ],
)
def test_a_bad_argument_gets_one_line(refused, source, words, cause):
    assert cause in refused("in.npy", "out.npy", *words)


def test_nothing_is_overwritten_by_accident(command, refused, source):
    os.symlink("in.npy", "link.npy")
    os.link("in.npy", "twin.npy")
    os.mkdir("folder")
    for name in "in.npy", "link.npy", "twin.npy":
        assert "the input itself" in refused("in.npy", name, "--force")
    np.save("out.npy", 0)
    assert "--force" in refused("in.npy", "out.npy")
    assert "not a regular file" in refused("in.npy", "folder", "--force")
    assert "names a folder" in refused("in.npy", "new/")
    os.chmod("out.npy", 0o600)
    assert command("transpose", "in.npy", "out.npy", "--force")[0] == 0
    assert os.stat("out.npy").st_mode & 0o777 == 0o600
    assert "nowhere/out.npy: No such file" in refused("in.npy", "nowhere/out.npy")


def test_what_cannot_seek_is_named(refused, source):
    os.mkfifo("fifo.npy")
    reading, writing = os.pipe()
    assert "is a pipe" in refused("fifo.npy", "out.npy")
    assert "is a pipe" in refused(f"/dev/fd/{reading}", "out.npy")
    assert "is a device" in refused("/dev/null", "out.npy")
    assert "standard input" in refused("-", "out.npy")
    assert "standard output" in refused("in.npy", "-")
    assert "not a regular file" in refused("in.npy", "fifo.npy", "--force")
    assert "not a regular file" in refused("in.npy", f"/dev/fd/{writing}")
    assert "is a URL" in refused("in.npy", "file:///out.zarr")
    os.close(reading)
    os.close(writing)


def test_another_formats_suffix_is_refused(refused, source):
    assert "cannot write a .tif file" in refused(source, "out.tif")


def test_a_folder_with_a_files_suffix(command, source):
    os.mkdir("runs.nc")
    assert command("transpose", source, "runs.nc/out")[0] == 0
    assert_same(np.load("runs.nc/out"), X.T)


def test_odd_names_are_still_npy_files(command, source):
    source.rename("12:30.h5")
    assert command("transpose", "12:30.h5", "12:31")[0] == command("transpose", "12:31", "a.h5:b.npy")[0] == 0
    assert_same(np.load("a.h5:b.npy"), X)


@pytest.mark.parametrize("variable", ["CUTTPY_ISA", "CUTTPY_NUM_THREADS", "CUTTPY_PLAN_CACHE_SIZE"])
def test_a_bad_variable_gets_one_line(variable, tmp_path):
    script = tmp_path / "cuttpy"
    script.write_text("from cuttpy._cli import main; main()")
    words = ["-m", "cuttpy"] if variable == "CUTTPY_ISA" else [script]
    environment = os.environ | {variable: "many"}
    ended = subprocess.run([sys.executable, "-P", *words, "doctor"], env=environment, capture_output=True)
    assert (ended.returncode, ended.stderr.count(b"\n")) == (1, 1)
    assert ended.stderr.startswith(f"cuttpy: {variable}='many'".encode())


@pytest.mark.parametrize(
    "words", [["p=3,q=4"], ["p=3,", "q=4"], ["p=3", "--lengths", "q = 4"], ["{'p': 3, 'q': 4}"]]
)
def test_groups(command, source, words):
    pattern = "(h p) (w q) c -> (h w) (p q c)"
    assert command("transpose", "--lengths", *words, source, "out.npy", "--axes", pattern)[0] == 0
    assert_same(np.load("out.npy"), X.reshape(10, 3, 10, 4, 50).transpose(0, 2, 1, 3, 4).reshape(100, 600))


def test_factors_for_each_channel(command, refused):
    np.save("in.npy", x := np.arange(6000, dtype=">u2").reshape(3, 40, 50))
    words = "--alpha", "1/4,", "2,", "-0.5", "--bias", "-1e1", "--channel-axis", "0"
    assert "pass --dtype" in refused("in.npy", "out.npy", *words)
    assert command("transpose", *words, "in.npy", "out.npy", "--dtype", "f4")[0] == 0
    assert_same(np.load("out.npy"), x.T * np.float32([0.25, 2, -0.5]) - 10)


def test_order_and_dtype(command):
    np.save("in.npy", x := np.arange(60_000, dtype="u2").reshape(30, 40, 50))
    words = "--axes", "1,0,2", "--order", "F", "--dtype", "float32", "--memory", "64K"
    assert command("transpose", "in.npy", "out.npy", *words)[0] == 0
    assert np.load("out.npy").flags.f_contiguous
    assert_same(np.load("out.npy"), x.transpose(1, 0, 2).astype("f4"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_neither_file_is_mapped(tmp_path, python):
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint8, (2, 100_000_000))[1, -1] = 7
    python(f"""
        import os, resource
        os.environ["CUTTPY_NUM_THREADS"] = "1"
        from cuttpy._cli import app
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20),) * 2)
        app(["transpose", "{tmp_path}/in.npy", "{tmp_path}/out.npy", "--memory", "64MiB"])
    """)
    assert np.load(tmp_path / "out.npy", "r")[-1].tolist() == [0, 7]
    (tmp_path / "out.npy").unlink()


def test_a_full_disk_leaves_nothing(refused, source, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwritev", full_disk)
    assert refused("in.npy", "out.npy") == "cuttpy: out.npy: No space left on device"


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


def test_reads_and_writes_are_long(command, source, monkeypatch):
    np.save(source, np.zeros((3000, 3000), np.float32))
    sizes = []
    for name in "preadv", "pwritev":
        call = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, call=call: sizes.append(len(args[1][0])) or call(*args))
    assert command("transpose", source, "out.npy", "--memory", "32MiB")[0] == 0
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
