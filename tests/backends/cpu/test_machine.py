"""Instruction sets, threads and fork."""

import os
import random
import sys

import devices
import fuzz
import pytest
import threadpoolctl
import tunings

import cuttpy
from cuttpy._request.native import native

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize("name", native.instruction_sets())
def test_every_instruction_set(name, monkeypatch, python):
    assert (
        python("import cuttpy; print(cuttpy._backends.cpu.machine.INSTRUCTION_SET)", CUTTPY_ISA=name)
        == f"{name}\n"
    )
    tunings.use_host(monkeypatch, name)
    for seed in range(4000):
        if seed == 1500:
            tunings.shrink_the_machine(monkeypatch)
        if seed == 2500:
            tunings.plan_at_first_sight(monkeypatch)
        fuzz.check(10_000 + seed, devices.Host(), 60_000)


@linux_only
@pytest.mark.parametrize(
    ("own", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", 1), ("", "none", 1)]
)
def test_the_default_number_of_threads(python, own, openmp, expected):
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import cuttpy, threadpoolctl
        print(threadpoolctl.ThreadpoolController().select(user_api="cuttpy").info()[0]["num_threads"])
    """
    assert python(script, CUTTPY_NUM_THREADS=own, OMP_NUM_THREADS=openmp) == f"{expected}\n"


@pytest.mark.parametrize(("variable", "value"), [("CUTTPY_NUM_THREADS", "0"), ("CUTTPY_ISA", "avx9")])
def test_a_bad_variable_is_named(python, variable, value):
    assert f"{variable}={value!r}" in python("import cuttpy", check=False, **{variable: value})


def test_threadpoolctl_limits_the_pool_and_restores_it():
    before = native.get_threads()
    with threadpoolctl.threadpool_limits(before + 1, "cuttpy"):
        assert native.get_threads() == before + 1
    assert native.get_threads() == before


@linux_only
def test_workers_start_when_needed_and_sleep_when_idle(python):
    script = """
        import os, time, numpy as np, cuttpy, threadpoolctl
        x, others = np.zeros((2000, 2000)), set(os.listdir("/proc/self/task"))

        def workers():
            return set(os.listdir("/proc/self/task")) - others

        cuttpy.transpose(x[:50, :50])
        cuttpy.transpose(x, threads=1)
        with threadpoolctl.threadpool_limits(1):
            cuttpy.transpose(x)
        print(len(workers()))
        cuttpy.transpose(x)
        print(len(workers()))
        cuttpy.transpose(x, threads=5)
        time.sleep(0.5)
        print(*[open(f"/proc/self/task/{worker}/stat").read().split()[2] for worker in workers()])
    """
    assert python(script, CUTTPY_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1").split() == ["0", "2", *"SSSS"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_and_during_threaded_work(python):
    script = """
        import os, signal, threading, warnings, numpy as np, cuttpy
        warnings.simplefilter("ignore")
        x, stop = np.arange(1500 * 1000).reshape(1500, 1000), threading.Event()

        def churn():
            while not stop.is_set():
                cuttpy.plan_cache.clear()
                cuttpy.transpose(x, threads=3)

        def child_works():
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not np.array_equal(cuttpy.transpose(x, threads=3), x.T))
            return os.waitpid(child, 0)[1] == 0

        cuttpy.transpose(x, threads=3)
        results = [child_works()]
        threading.Thread(target=churn).start()
        results += [child_works() for _ in range(20)]
        stop.set()
        print(all(results))
    """
    assert python(script) == "True\n"


def test_scratch_memory_is_under_2_mib_whatever_the_caches(monkeypatch):
    tunings.use_host(monkeypatch, l2_bytes=16 << 20)
    for seed in range(500):
        rng = random.Random(seed)
        shape = fuzz.draw_shape(rng, 1, 1 << 30, 2)
        plan = cuttpy.plan(
            cuttpy.ArraySpec(shape, f"V{rng.choice(fuzz.ITEM_SIZES)}"),
            rng.sample(range(len(shape)), len(shape)),
        )
        if plan.kernel != "empty":
            assert plan._executable.planned().program.scratch_bytes < 2 << 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_plans(python):
    script = """
        import itertools, os, signal, sys, threading, warnings, numpy as np, cuttpy
        warnings.simplefilter("ignore")
        sys.setswitchinterval(1e-5)

        def works(n):
            x = np.arange(n * 90).reshape(n, 90)
            return np.array_equal(cuttpy.plan(x).execute(x), x.T)

        lengths = itertools.cycle(range(99, 1500))
        threading.Thread(target=lambda: all(map(works, lengths)), daemon=True).start()
        for _ in range(300):
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(not works(77))
            assert os.waitpid(child, 0)[1] == 0
    """
    assert python(script) == ""


@pytest.mark.parametrize("call", ["transpose(x)", "transpose(x, alpha=2)", "diagonal_grad(x[0], x.shape)"])
def test_a_daemon_thread_inside_a_call_lets_the_interpreter_exit(python, call):
    script = f"""
        import threading, time, numpy as np, cuttpy
        x = np.zeros((140, 140))

        def work():
            while True:
                cuttpy.{call}

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
    """
    assert [python(script) for _ in range(3)] == [""] * 3


@linux_only
def test_measuring_a_sparse_view_touches_only_its_own_pages(python):
    script = """
        import numpy as np, cuttpy
        cuttpy.plan(np.zeros((40000, 50000), "u1")[::400, :100], mode="measure")
        print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    assert int(python(script)) < 100 << 10
