"""The launcher, with the real CuPy. tests/test_ops.py has the operations themselves."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from arrays_for_tests import assert_same, diagonal_grad, random_numbers

import cuttpy
from cuttpy._backends import autotune
from cuttpy._backends.cuda import nvrtc

pytestmark = pytest.mark.gpu
X = random_numbers((130, 140), np.float32)
# Each call, and its result on X.
CALLS = {
    "tiled": (cuttpy.transpose, X.T),
    "copy": (lambda x, **keywords: cuttpy.transpose(x, (0, 1), **keywords), X),
    "scaled": (lambda x, **keywords: cuttpy.transpose(x, alpha=2, **keywords), 2 * X.T),
    "gradient": (cuttpy.transpose_grad, X.T),
    "diagonal": (cuttpy.diagonal, X.diagonal()),
    "diagonal_grad": (
        lambda x, **keywords: cuttpy.diagonal_grad(x[0, :9], (9, 9), **keywords),
        diagonal_grad(X[0, :9], (9, 9)),
    ),
}
each_call = pytest.mark.parametrize(("call", "expected"), CALLS.values(), ids=CALLS)


@pytest.fixture
def cupy():
    return nvrtc.import_cupy()


def written_late(cupy, stream):
    """X, by a copy that is only queued on the stream: work that is not ordered after it reads zeros."""
    source, x = cupy.asarray(X), cupy.asarray(np.zeros_like(X))
    cupy.cuda.runtime.deviceSynchronize()
    x.data.copy_from_device_async(source.data, X.nbytes, stream)
    return x, source


@each_call
@pytest.mark.parametrize("given", ["current", "object", "handle", "protocol"])
def test_work_is_ordered_on_the_stream(cupy, call, expected, given):
    stream = cupy.cuda.Stream(non_blocking=True)
    x, _source = written_late(cupy, stream)
    if given == "current":
        with stream:
            result = call(x)
    else:
        protocol = SimpleNamespace(__cuda_stream__=lambda: (0, stream.ptr))
        result = call(x, stream={"object": stream, "handle": stream.ptr, "protocol": protocol}[given])
    assert cupy.cuda.get_current_stream().ptr == 0
    assert_same(result.get(stream), expected)


@each_call
def test_capture_into_a_graph(cupy, call, expected):
    x, out = cupy.asarray(np.zeros_like(X)), cupy.asarray(np.ones(expected.shape, np.float32))
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        call(x, out=out)
        graph = stream.end_capture()
        assert out.get().all()
        x.set(X)
        graph.launch()
        assert_same(out.get(), expected)


@each_call
def test_each_array_runs_on_its_own_device(cupy, call, expected):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs a second GPU")
    with cupy.cuda.Device(1):
        far, far_stream = cupy.asarray(X), cupy.cuda.Stream()
    results = call(cupy.asarray(X)), call(far)
    assert [result.device.id for result in results] == [0, 1]
    assert [key.device for key in cuttpy.plan_cache.keys()] == ["cuda:0", "cuda:1"]  # noqa: SIM118
    assert cupy.cuda.runtime.getDevice() == 0
    for result in results:
        assert_same(result.get(), expected)
    with pytest.raises(ValueError, match="out is on cuda:0, but the input is on cuda:1"):
        cuttpy.diagonal(far, out=cuttpy.diagonal(cupy.asarray(X)))
    with pytest.raises(ValueError, match="stream belongs to cuda:1"):
        call(cupy.asarray(X), stream=far_stream)


def test_a_replayed_graph_touches_only_its_own_arrays(cupy):
    grad, out = cupy.asarray(X[0, :2]), cupy.asarray(X[:2, :4])[:, ::2]
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        cuttpy.diagonal_grad(grad, (2, 2), out=out)
        graph, bystander = stream.end_capture(), cupy.asarray(X[1, :3])
        graph.launch()
        assert_same(bystander.get(), X[1, :3])
        assert_same(out.get(), np.diag(X[0, :2]))


def test_a_stream_set_with_use_stays_current(cupy):
    x, stream = cupy.asarray(X[:4, :4]), cupy.cuda.Stream()
    stream.use()
    try:
        cuttpy.transpose(x, stream=0)
        cuttpy.plan(x, mode="measure")
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_a_bad_stream_or_device_is_refused(cupy):
    with pytest.raises(TypeError, match="stream must be"):
        cuttpy.transpose(cupy.asarray(X), stream="default")
    with pytest.raises(cuttpy.BackendError, match="no cuda:99"):
        cuttpy.plan(cuttpy.ArraySpec((2, 2), "f4", device="cuda:99"))


def test_nothing_is_allocated_but_the_result(cupy):
    x, pool = cupy.asarray(X), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = cuttpy.transpose(x[::-1])
        cuttpy.transpose(x, out=result)
    assert pool.total_bytes() == result.data.mem.size


def test_a_failed_allocation_is_cupys_error(cupy):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cuttpy.transpose(cupy.broadcast_to(cupy.asarray(X)[0, 0], (2**19, 2**19 - 1)))
    assert_same(cuttpy.transpose(cupy.asarray(X)).get(), X.T)


def test_first_calls_from_several_threads(cupy):
    nvrtc.load.cache_clear()
    arrays = [X.astype(dtype) for dtype in ("f2", "f4", "f8", "c16")]
    with ThreadPoolExecutor(4) as pool:
        for result, x in zip(
            pool.map(lambda x: cuttpy.transpose(cupy.asarray(x)).get(), arrays), arrays, strict=True
        ):
            assert_same(result, x.T)


def test_a_changed_header_is_compiled_again(cupy, monkeypatch):
    x, source = cupy.asarray(X[:4, :4]), nvrtc.source
    assert_same(cuttpy.transpose(x, alpha=2).get(), 2 * X[:4, :4].T)
    monkeypatch.setattr(nvrtc, "source", lambda kernel: source(kernel).replace("mul.rn.f32", "add.rn.f32"))
    nvrtc.load.cache_clear()
    cuttpy.plan_cache.clear()
    try:
        assert_same(cuttpy.transpose(x, alpha=2).get(), 2 + X[:4, :4].T)
    finally:
        nvrtc.load.cache_clear()


def test_measured_planning_and_wisdom(cupy, tmp_path):
    x = cupy.asarray(X)
    held = cupy.get_default_memory_pool().total_bytes()
    plan = cuttpy.plan(x, mode="measure")
    assert cupy.get_default_memory_pool().total_bytes() <= held
    assert_same(plan.execute(x).get(), X.T)
    cuttpy.wisdom.save(tmp_path / "wisdom.json")
    autotune.choices.clear()
    cuttpy.plan_cache.clear()
    assert cuttpy.wisdom.load(tmp_path / "wisdom.json").applied == 1
    assert cuttpy.plan(x)._executable.choice == plan._executable.choice


class Foreign:
    def __init__(self, x, **changes):
        self.owner, self.__cuda_array_interface__ = x, x.__cuda_array_interface__ | changes


def test_the_cuda_array_interface_is_read_in_place_after_its_stream(cupy):
    producer = cupy.cuda.Stream(non_blocking=True)
    x, _source = written_late(cupy, producer)
    assert_same(cuttpy.transpose(Foreign(x[::-1], stream=producer.ptr)).get(), X[::-1].T)
    assert cuttpy.ascontiguousarray(Foreign(x)).data.ptr == x.data.ptr
    out = cupy.asarray(np.zeros_like(X.T, order="C"))
    cuttpy.transpose(x, out=Foreign(out, stream=producer.ptr))
    assert_same(out.get(producer), X.T)


def test_the_cuda_array_interfaces_rules_are_kept(cupy):
    x = cupy.asarray(X[:4, :4])
    with pytest.raises(ValueError, match="stream 0"):
        cuttpy.transpose(Foreign(x, stream=0))
    with pytest.raises(TypeError, match="mask"):
        cuttpy.transpose(Foreign(x, mask=x))
    with pytest.raises(ValueError, match="read-only"):
        cuttpy.transpose(cupy.asarray(X[:4, :4]), out=Foreign(x, data=(x.data.ptr, True)))


def test_dlpack(cupy):
    x = cupy.asarray(X)
    foreign = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    assert_same(cuttpy.transpose(foreign).get(), X.T)
