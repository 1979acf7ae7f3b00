"""What a call leaves of its thread's CUDA context. CuPy binds that once, and then relies on it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from emulator import driver

import cuttpy
from cuttpy._backends.cuda import devices, nvrtc

X = np.arange(35, dtype=np.float32).reshape(5, 7)


def in_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize(
    ("numbers", "left"), [([0], 0), ([1], None), ([0, 1], 0), ([1, 0], 0), ([1, 0, 1], 0), ([1, 1], None)]
)
def test_a_thread_keeps_the_default_devices_context_once_cupy_may_have_seen_it(emulated, numbers, left):
    def work():
        with ExitStack() as stack:
            for number in numbers:
                stack.enter_context(devices.current(f"cuda:{number}"))
                assert driver.current_device() == number
        return driver.current_device()

    assert in_a_new_thread(work) == left


def test_a_threads_own_context_comes_back(emulated):
    def work():
        with devices.current("cuda:1"):
            with devices.current("cuda:0"):
                pass
            return driver.current_device()

    assert in_a_new_thread(work) == 1


def test_the_gpu_says_which_stream_is_capturing(emulated):
    with driver.capturing(0x100):
        assert [driver.gpu("cuda:0").captures(stream) for stream in (0, 1, 2, 0x100, 0x200)] == [
            0,
            0,
            0,
            1,
            0,
        ]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    [
        lambda x: cuttpy.transpose(x),
        lambda x: cuttpy.transpose(x, stream=1),
        lambda x: cuttpy.transpose(OnlyDlpack(x)),
        lambda x: cuttpy.transpose_many([x])[0],
        lambda x: cuttpy.plan(x, mode="measure").execute(x),
    ],
)
def test_cupy_works_after_a_threads_first_call(call):
    import cupy

    x = cupy.asarray(X)
    (x.T.copy() + 1, x + 1)  # the pool now has free blocks, so that no allocation binds the thread's context
    nvrtc.load.cache_clear()
    assert np.array_equal(in_a_new_thread(lambda: call(x) + 1).get(), X.T + 1)
