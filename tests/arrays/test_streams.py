"""CuPy and PyTorch in one call, and the devices that a call leaves alone."""

import ctypes
import sys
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
    from cuttpy._arrays import torch as of_torch

    monkeypatch.setattr(of_cupy, "_DEFAULT_STREAM", PER_THREAD_STREAM)
    assert of_cupy.LIBRARY.stream(None, 0) == PER_THREAD_STREAM
    assert of_torch.LIBRARY.stream(None, 0) == of_cupy.LIBRARY.stream(torch.cuda.default_stream(), 0) == 1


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


def captured(cupy, work):
    """The graph of `work`, and its stream."""
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            work()
        finally:
            graph = stream.end_capture()
        return graph, stream


def replayed(graph, stream, out):
    graph.launch(stream)
    return out.get(stream)


class Interface:
    def __init__(self, x, **changes):
        self.owner, self.__cuda_array_interface__ = x, x.__cuda_array_interface__ | changes


@pytest.mark.parametrize("job", ["factor", "in place", "list"])
def test_a_capture_takes_no_temporary_from_cupys_pool(cupy, job):
    x, out = cupy.asarray(X), cupy.asarray(np.zeros(X.T.shape, "f4"))
    alpha, rows = cupy.asarray(np.full(X.shape[1], 2, "i4")), list(x)
    wider = cupy.asarray(np.full(X.shape[1], 2.0))
    call = {
        "factor": lambda: cuttpy.transpose(x, alpha=alpha, out=out),
        "in place": lambda: cuttpy.transpose_inplace(x),
        "list": lambda: cuttpy.diagonal(rows),
    }[job]
    if job == "factor":
        call()

    def work():
        with pytest.raises(ValueError, match="a CUDA graph cannot capture this call"):
            call()
        cuttpy.transpose(x, alpha=wider, out=out)

    assert_same(replayed(*captured(cupy, work), out), 2 * X.T)


def test_an_array_outlives_its_stream_with_malloc_async(cupy):
    x, errors = cupy.asarray(X), []
    with pytest.MonkeyPatch.context() as patch, cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        patch.setattr(sys, "unraisablehook", errors.append)
        for spelled in (lambda stream: stream), (lambda stream: stream.ptr):
            stream = cupy.cuda.Stream()
            result = cuttpy.transpose(x, stream=spelled(stream))
            assert_same(result.get(stream), X.T)
            del stream
            del result
    assert not errors


@pytest.mark.parametrize("given", [False, True])
def test_a_producer_with_both_protocols_is_waited_for(cupy, given):
    producer, source, x = cupy.cuda.Stream(non_blocking=True), cupy.asarray(X), cupy.asarray(np.zeros_like(X))

    class Both:
        __cuda_array_interface__ = {k: v for k, v in x.__cuda_array_interface__.items() if k != "stream"} | {
            "version": 2
        }
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **keywords):
            with producer:
                return x.__dlpack__(**keywords)

    cupy.cuda.runtime.deviceSynchronize()
    x.data.copy_from_device_async(source.data, X.nbytes, producer)
    stream = cupy.cuda.Stream(non_blocking=True) if given else None
    assert_same(cuttpy.transpose(Both(), stream=stream).get(stream), X.T)


@pytest.mark.parametrize("job", ["interface", "dlpack", "batch", "sum"])
def test_a_capture_waits_for_no_stream_outside_it(cupy, job):
    x, out, other = (
        cupy.asarray(X),
        cupy.asarray(np.zeros(X.T.shape, "f4")),
        cupy.cuda.Stream(non_blocking=True),
    )
    foreign = Interface(x, stream=other.ptr)

    class Exporter:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **keywords):
            with other:
                return x.__dlpack__(**keywords)

    work = {
        "interface": lambda: cuttpy.transpose(foreign, out=out),
        "dlpack": lambda: cuttpy.transpose(Exporter(), out=out),
        "batch": lambda: cuttpy.transpose_many([foreign], out=[out]),
        "sum": lambda: cuttpy.transpose_sum([(2, foreign, None), (-1, foreign, None)], out=out),
    }[job]
    assert_same(replayed(*captured(cupy, work), out), X.T)


def test_work_outside_the_capture_of_its_out_is_refused(cupy, torch):
    x, out = torch.from_numpy(X).cuda(), cupy.asarray(np.zeros(X.T.shape, "f4"))

    def work():
        with pytest.raises(ValueError, match="pass the capturing stream as stream="):
            cuttpy.transpose(x, out=out)
        cuttpy.transpose(x, out=out, stream=cupy.cuda.get_current_stream())

    assert_same(replayed(*captured(cupy, work), out), X.T)
