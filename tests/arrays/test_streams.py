"""CuPy and PyTorch in one call, and the devices that a call leaves alone."""

import ctypes
import threading
import weakref

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_numbers

import cuttpy

pytestmark = pytest.mark.gpu
X = random_numbers((130, 140), np.float32)
PER_THREAD_STREAM = 2


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return torch


def test_a_cupy_input_is_ordered_with_the_stream_of_a_torch_out(cupy, torch):
    x, out, stream = cupy.asarray(X), torch.zeros(X.T.shape, device="cuda"), torch.cuda.Stream()
    for _ in range(2):
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(stream):
            out.fill_(1)
            cuttpy.transpose(x, out=out, beta=1)
            assert_same(out.cpu().numpy(), X.T + 1)


def test_a_torch_input_is_ordered_with_the_stream_of_a_cupy_out(cupy, torch):
    x, ones = torch.from_numpy(X).cuda(), cupy.asarray(np.ones(X.T.shape, np.float32))
    out = cupy.asarray(np.zeros(X.T.shape, np.float32))
    for _ in range(2):
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.Stream()):
            out.data.copy_from_device_async(ones.data, ones.nbytes, stream)
            cuttpy.transpose(x, out=out, beta=1)
            assert_same(out.get(), X.T + 1)


def test_torchs_default_stream_is_the_legacy_one_whatever_cupys_is(cupy, torch, monkeypatch):
    from cuttpy._arrays import cupy as of_cupy
    from cuttpy._arrays.torch import adapter as of_torch

    monkeypatch.setattr(of_cupy, "_DEFAULT_STREAM", PER_THREAD_STREAM)
    assert of_cupy.CupyAdapter.stream(None, 0) == PER_THREAD_STREAM
    assert of_torch.ADAPTER.stream(None, 0) == of_cupy.CupyAdapter.stream(torch.cuda.default_stream(), 0) == 1


def test_measuring_frees_its_buffers(cupy, monkeypatch):
    """The card's free memory would not tell, because other processes change it."""
    buffers = []

    class Watched(cupy.cuda.Memory):
        def __init__(self, size):
            super().__init__(size)
            buffers.append(weakref.ref(self))

    monkeypatch.setattr(cupy.cuda, "Memory", Watched)
    cuttpy.plan(cuttpy.ArraySpec((300, 400), "float32", device="cuda"), mode="measure")
    assert [buffer() for buffer in buffers] == [None, None]


def test_a_call_on_the_second_gpu_makes_no_context_current_on_the_first(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs a second GPU")
    with cupy.cuda.Device(1):
        x = cupy.asarray(X)
    driver, context, results = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(1), []

    def in_a_thread_with_no_context():
        results.extend(cuttpy.transpose(x) for _ in range(2))
        driver.cuCtxGetCurrent(ctypes.byref(context))

    thread = threading.Thread(target=in_a_thread_with_no_context)
    thread.start()
    thread.join()
    assert not context.value
    assert_same(results[1].get(), X.T)
