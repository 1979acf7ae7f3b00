"""What the calling thread and its process may be like: a CPU quota, a floating-point mode, little memory."""

import contextlib
import ctypes
import platform
import sys
from pathlib import Path

import arrays_for_tests as reference
import numpy as np
import pytest

import cuttpy
from cuttpy._backends.cpu import threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
TESTS = str(Path(__file__).parents[2])
V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("membership", "root", "system", "files", "expected"),
    [
        ("0::/", "/", V2, {"cpu.max": "250000 100000"}, [3]),
        ("0::/", "/", V2, {"cpu.max": "max 100000"}, []),
        ("0::/pod/app", "/", V2, {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "400000 100000"}, [1, 4]),
        ("0::/../other", "/", V2, {}, []),
        ("0::/other", "/pod", V2, {"cpu.max": "100000 100000"}, []),
        ("3:cpu,cpuacct:/a:b", "/a:b", V1, {"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "50000"}, [2]),
        ("3:cpu,cpuacct:/", "/", V1, {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, []),
        ("3:cpuset:/", "/", "cgroup cgroup rw,cpuset", {"cpu.max": "100000 100000"}, []),
        ("nonsense", "/", V2, {"cpu.max": "100000 100000"}, []),
    ],
)
def test_the_cpu_quotas_of_a_container(tmp_path, membership, root, system, files, expected):
    for name, text in files.items():
        (path := tmp_path / "c groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    (tmp_path / "cgroup").write_text(membership + "\n")
    mounts = [
        "1 0 8:1 / / rw - ext4 /dev/a rw",
        f"2 1 0:9 {root} {tmp_path}/c\\040groups rw shared:9 - {system}",
    ]
    (tmp_path / "mountinfo").write_text("\n".join(mounts) + "\n")
    assert sorted(set(threads.cpu_quotas(str(tmp_path)))) == expected


def test_the_lowest_quota_caps_the_default_but_not_a_chosen_count(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quotas", lambda: [12, 5])
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    for chosen, expected in ("", 5), ("8", 8):
        monkeypatch.setenv("CUTTPY_NUM_THREADS", chosen)
        assert threads.default_threads() == expected


# For each processor: the word of fenv_t that has the mode, its control bits, and some modes.
FLOAT_MODES = {
    "x86_64": (7, 0xFFC0, {"flush": 0x8040, "upward": 0x4000, "both": 0xE040}),
    "aarch64": (0, 0xFFFFFFFF, {"flush": 1 << 24, "upward": 1 << 22, "both": 7 << 22}),
}


@contextlib.contextmanager
def float_mode(name):
    word, control, modes = FLOAT_MODES[platform.machine()]
    libm, (before, during, after) = ctypes.CDLL("libm.so.6"), [(ctypes.c_uint32 * 16)() for _ in range(3)]
    libm.fegetenv(before), libm.fegetenv(during)
    during[word] |= modes[name]
    libm.fesetenv(during)
    try:
        yield
        libm.fegetenv(after)
    finally:
        libm.fesetenv(before)
    assert after[word] & control == during[word] & control


def arithmetic(side):
    """Calls whose results would change in another mode, each with NumPy's result in the default one."""
    x = reference.random_numbers((side, side), np.float32)
    tiny, small, each = x * np.float32(1e-39), np.float32(1e-40), np.linspace(1e-41, 1e-38, side)
    large, listed, keywords = x.astype("f8") * 1e300, each.tolist(), {"threads": 3}

    def scaled(source, dtype=np.float32, old=None, **factors):
        return reference.scaled(source.T, old, dtype, **factors)

    return [
        (lambda: cuttpy.transpose(tiny, dtype="f8", **keywords), scaled(tiny, "f8")),
        (lambda: cuttpy.transpose(x, alpha=100, dtype="i1", **keywords), scaled(x, "i1", alpha=100)),
        (lambda: cuttpy.transpose(x, alpha=0.7, bias=0.7, **keywords), scaled(x, alpha=0.7, bias=0.7)),
        (lambda: cuttpy.transpose(x, alpha=small, **keywords), scaled(x, alpha=small)),
        (lambda: cuttpy.transpose(x, alpha=listed, **keywords), scaled(x, alpha=each[:, None])),
        (lambda: cuttpy.transpose(tiny, bias=each, **keywords), scaled(tiny, bias=each[:, None])),
        (
            lambda: cuttpy.transpose(tiny, dtype="f8", beta=1e-310, out=large.copy(), **keywords),
            scaled(tiny, "f8", large, beta=1e-310),
        ),
        (lambda: cuttpy.plan(x, dtype="f2").execute(x, alpha=0.7, **keywords), scaled(x, "f2", alpha=0.7)),
        (lambda: cuttpy.transpose_many([x] * 4, alpha=[small] * 4, **keywords)[3], scaled(x, alpha=small)),
        (lambda: cuttpy.transpose_many([tiny] * 4, dtype="f8", **keywords)[3], scaled(tiny, "f8")),
        (
            lambda: cuttpy.transpose_sum([(0.7, tiny, (0, 1)), (small, x, (1, 0))], **keywords),
            scaled(x, old=scaled(tiny.T, alpha=0.7), alpha=small, beta=1),
        ),
    ]


@pytest.mark.skipif(platform.machine() not in FLOAT_MODES, reason="needs x86-64 or aarch64")
@pytest.mark.parametrize(("mode", "side"), [("flush", 5), ("upward", 5), ("flush", 40), ("both", 750)])
def test_no_result_depends_on_the_floating_point_mode(mode, side):
    for call, expected in arithmetic(side):
        with float_mode(mode):
            first, later = call(), call()
        reference.assert_same(first, expected)
        reference.assert_same(later, expected)


@pytest.mark.skipif(platform.machine() not in FLOAT_MODES, reason="needs x86-64 or aarch64")
def test_workers_do_not_keep_the_mode_that_they_started_in(python):
    script = f"""
        import sys, numpy as np, cuttpy
        sys.path += {[TESTS, str(Path(__file__).parent)]}
        from test_threads import float_mode
        x = np.full((2000, 2000), 1e-40, "f4")
        with float_mode("both"):
            cuttpy.transpose(x, threads=4)
        print(all((cuttpy.transpose(x, dtype="f8", threads=4) == x).all() for _ in range(3)))
    """
    assert python(script) == "True\n"


def test_under_any_memory_cap_a_call_works_or_raises_memory_error(python):
    """The caps are just around what the stacks of one and of two workers need."""
    script = """
        import os, resource, numpy as np, cuttpy
        x = np.arange(600 * 600, dtype="f4").reshape(600, 600)
        out, square, blocks = np.empty_like(x), x.copy(), list(x.reshape(100, 60, 60))
        outs, expected = list(out.reshape(100, 60, 60)), x.reshape(100, 60, 60).transpose(0, 2, 1).tobytes()
        turned, both = x.T.tobytes(), (x + x.T).tobytes()
        calls = [
            (lambda n: cuttpy.transpose(x, out=out, alpha=1 + 1e-9, threads=n), out, turned),
            (lambda n: cuttpy.transpose_many(blocks, out=outs, threads=n), out, expected),
            (lambda n: cuttpy.transpose_sum([(1, x, (0, 1)), (1, x, (1, 0))], out=out, threads=n), out, both),
            (lambda n: cuttpy.transpose_inplace(square, memory=300_000, threads=n), square, turned),
        ]
        for call, _, _ in calls:
            call(1)
        square[...], out[...], statuses = x, 0, set()
        for spare_kib in [mib * 1024 + kib for mib in (1, 2) for kib in (0, 4, 8, 12, 16, 72, 80)]:
            for call, result, wanted in calls:
                if not (child := os.fork()):
                    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                    _, hard = before = resource.getrlimit(resource.RLIMIT_AS)
                    resource.setrlimit(resource.RLIMIT_AS, (used + spare_kib * 1024, hard))
                    try:
                        call(3)
                    except MemoryError:
                        os._exit(3)
                    resource.setrlimit(resource.RLIMIT_AS, before)
                    os._exit(result.tobytes() != wanted)
                statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print(sorted(statuses - {3}))
    """
    assert python(script, OPENBLAS_NUM_THREADS="1") == "[0]\n"


@pytest.mark.parametrize(("device", "count"), [("host", 100), ("emulated", 1)])
def test_every_operation_runs_on_a_stack_of_64_kib(python, device, count):
    script = f"""
        import sys, threading, numpy as np, pytest, cuttpy
        sys.path.append({TESTS!r})
        import devices, fuzz, tunings
        from fuzzing import epilogue, groups, inplace, many, sums
        patch = pytest.MonkeyPatch()
        device = devices.Host() if {device == "host"} else devices.Emulated(patch)

        def work():
            for tune in None, tunings.shrink_the_machine, tunings.plan_at_first_sight, tunings.always_tile:
                tune and tune(patch)
                for module in fuzz, epilogue, groups, inplace, many, sums:
                    for seed in range({count} // 4 + 1):
                        module.check(seed, device, 20_000)
            flipped = np.zeros((2,) * 14, "u1")[(slice(None, None, -1),) * 14]
            cuttpy.transpose(device.put(flipped))
            for place in "cpu", "sm_90":
                cuttpy.plan(cuttpy.ArraySpec((3,) * 15, "u1", device=place)).explain()
            print("done")

        threading.stack_size(64 << 10)
        threading.Thread(target=work).start()
    """
    assert python(script) == "done\n"
