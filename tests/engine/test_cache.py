import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy
from cuttpy import ArraySpec, plan_cache


def use(*lengths):
    for length in lengths:
        cuttpy.transpose(np.zeros((2, length)))


def held():
    return [key.shape[0] for key in plan_cache.keys()]  # noqa: SIM118 - it is no dict


def test_counts_and_order_are_true():
    plan_cache.resize(3)
    use(2, 3, 4, 2, 5)
    assert held() == held() == [4, 2, 5]
    assert plan_cache.info() == (1, 4, 1, 3, 3)
    use(3)
    plan_cache.resize(2)
    assert held() == [5, 3]
    assert repr(plan_cache) == "<plan cache: 2 of 2 plans, 1 hits, 5 misses, 3 evictions>"
    plan_cache.clear()
    assert plan_cache.info() == (0, 0, 0, 0, 2)


def test_size_zero_turns_it_off():
    plan_cache.resize(0)
    use(2, 2)
    assert plan_cache.info() == (0, 2, 0, 0, 0)
    with pytest.raises(ValueError, match="0 or more"):
        plan_cache.resize(-1)


def test_the_size_comes_from_the_environment(python):
    script = "import cuttpy; print(cuttpy.plan_cache.info().maxsize)"
    assert python(script, CUTTPY_PLAN_CACHE_SIZE=" 7 ") == "7\n"
    assert "'many' must be a whole number" in python(script, check=False, CUTTPY_PLAN_CACHE_SIZE="many")


def test_each_call_of_each_operation_is_one_look_up(device):
    x = device.put(np.zeros((4, 4)))
    for round_ in range(2):
        cuttpy.transpose(x)
        cuttpy.transpose(x, out=device.put(np.zeros((4, 8))[:, ::2]))
        cuttpy.transpose_grad(x, out=device.put(np.zeros((4, 4))))
        cuttpy.diagonal_grad(cuttpy.diagonal(x), (4, 4))
        assert plan_cache.info()[:2] == (1 + 5 * round_, 4)


def test_a_miss_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "cuttpy"):
        use(3, 3)
        cuttpy.plan(np.zeros((2, 3)))
    assert caplog.messages == ["missed 2,3,2,1,0,8.cpu", "planned 2,3,2,1,0,8.cpu: direct 2x3"]


@pytest.mark.parametrize("device", ["cpu", "sm_90"])
def test_many_threads_on_one_cold_key_plan_it_once(device, caplog, monkeypatch):
    spec, start, plans = ArraySpec((999, 997), "u1", device=device), threading.Barrier(8), []

    def count(record):
        if record.msg.startswith("planned"):
            plans.append(record)
            time.sleep(0.05)  # every other thread arrives while this one is still planning
        return True

    monkeypatch.setattr(logging.getLogger("cuttpy"), "filters", [count])
    with caplog.at_level(logging.DEBUG, "cuttpy"), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: (start.wait(), cuttpy.plan(spec)), range(8)))
    assert (len(plans), *plan_cache.info()[:2]) == (1, 7, 1)


@pytest.mark.parametrize("clearing", [False, True])
def test_threads_get_right_bytes_while_others_evict(clearing):
    plan_cache.resize(2)
    arrays = [random_bytes((300 + n, 500), np.float32, n) for n in range(5)]

    def work(number):
        x = arrays[number * number % 7 % 5]
        assert_same(cuttpy.transpose(x), x.T)
        if clearing and number % 9 == 0:
            plan_cache.clear()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(300)))
    hits, misses, evictions, size, _ = plan_cache.info()
    assert evictions == misses - size
    assert clearing or hits + misses == 300


def test_memory_is_flat(python, full):
    growth = python(f"""
        import resource, numpy as np, cuttpy
        data = np.zeros(1 << 20, np.uint8)

        def peak_after(shapes, calls):
            for n in shapes:
                rows, columns = 2 + n // 400, 2 + n % 400
                cuttpy.transpose(data[: rows * columns].reshape(rows, columns))
            x = data[:64].reshape(8, 8)
            for _ in range(calls):
                cuttpy.transpose(x)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        shapes = np.random.default_rng(0).permutation({104_000 if full else 24_000}).tolist()
        warm = peak_after(shapes[:4000], 1000)
        print(peak_after(shapes[4000:], 1_000_000) / warm)
    """)
    assert float(growth) < 1.08
