"""transpose_inplace. With little memory, small arrays take the steps of large ones."""

import array
import sys
import tracemalloc
from types import SimpleNamespace

import devices
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes, random_numbers
from fuzzing import inplace as fuzzing

import cuttpy
from cuttpy import transpose_inplace
from cuttpy._backends.cuda import nvrtc
from cuttpy._backends.cuda.inplace import cycles_kernel
from cuttpy._planner import inplace as planner
from cuttpy._planner.inplace import gather, panels, tuning
from cuttpy._planner.inplace.steps import Cycles, dense
from cuttpy._request.key import make_key

X = random_numbers((131, 149), np.float32)
LITTLE = 12_000
QUBITS = (4, 9, 1, 11, 7, 0, 2, 10, 5, 3, 8, 6)
# Shape, axes, dtype and memory.
CASES = {
    "fits whole": ((31, 45), (1, 0), "u4", None),
    "prime square": ((101, 101), (1, 0), "u4", 9000),
    "swapped qubits": ((2,) * 12, (11, *range(1, 11), 0), "u8", 4096),
    "batch": ((50, 7, 5, 3), (0, 3, 1, 2), "u4", 3000),
    "long items": ((9, 14, 65), (1, 0, 2), "u4", 600),
    "items larger than the memory": ((3, 2, 9001), (1, 0, 2), "u4", 64),
    "primes": ((131, 149), (1, 0), "u4", LITTLE),
    "few long rows": ((2, 5003), (1, 0), "u4", 6000),
    "many short rows": ((5003, 3), (1, 0), "u4", 6000),
    "random qubits": ((2,) * 12, QUBITS, "u8", 4096),
}


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    return devices.Gpu() if request.param == "gpu" else devices.Host()


def check(device, x, axes, **keywords):
    expected, given = x.transpose(axes).copy(), device.put(x)
    assert_same(device.get(transpose_inplace(given, axes, **keywords)), expected)
    assert device.get(given).tobytes("A") == expected.tobytes()


def force(monkeypatch, make, chunks=None):
    """The method has the least memory that it asks for, or room for one of that many chunks more."""

    def schedule(key, memory, threads, table):
        whole = dense(key)
        method = make(whole, table._replace(log2_group=2))
        memory = method.least_bytes + (whole.nbytes // chunks if chunks else 0)
        made = method.schedule(memory, threads)
        assert made.scratch_bytes <= memory
        return made

    monkeypatch.setattr(planner, "schedule", schedule)


@pytest.mark.parametrize(("shape", "axes", "dtype", "memory"), CASES.values(), ids=CASES)
def test_the_result_is_in_the_memory_of_x(device, shape, axes, dtype, memory):
    check(device, random_bytes(shape, dtype), axes, memory=memory)


@pytest.mark.parametrize(
    ("shape", "axes", "box"),
    [
        ((24, 36), (1, 0), (6, 4)),
        ((3, 23, 29), (0, 2, 1), (4, 5, 1)),
        ((3, 23, 29), (0, 2, 1), (29, 5, 1)),
        ((3, 23, 29), (0, 2, 1), (4, 23, 1)),
        ((3, 23, 5, 29, 2), (2, 0, 3, 4, 1), (4, 1, 5, 1)),
        ((5, 2, 31, 3), (0, 3, 2, 1), (3, 4, 2, 1)),
    ],
    ids=["even", "both gaps", "no gather", "no scatter", "gaps within gaps", "one cut for both sides"],
)
def test_every_arrangement_of_passes(device, monkeypatch, shape, axes, box):
    """The box is in the source's order, fastest first, after fusing."""
    force(monkeypatch, lambda whole, table: gather.GatherScatter(whole, table, whole.result_order, box), 5)
    check(device, random_bytes(shape, "u4"), axes)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(
    ("shape", "shift"), [((41, 29), 1), ((43, 30), 2), ((101, 5), 2)], ids=["wide", "outgrowing", "narrow"]
)
def test_panels(device, monkeypatch, shape, shift, by_columns):
    def make(_, table):
        method = panels.Panels(dense(make_key(shape, (1, 0), 4, "cpu")), table, 10, by_columns)
        assert method.shift == shift
        return method

    force(monkeypatch, make)
    check(device, random_bytes(shape[::-1] if by_columns else shape, "u4"), (1, 0))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((67, 131), (1, 0)),
        ((3, 999), (1, 0)),
        ((4, 2, 8, 4, 6, 4), (3, 5, 1, 4, 0, 2)),
        ((37, 2, 37, 3), (2, 1, 0, 3)),
        ((5, 7, 11, 13), (2, 0, 3, 1)),
    ],
    ids=str,
)
def test_every_method_that_is_offered_is_right(monkeypatch, shape, axes):
    x = random_bytes(shape, "u2")
    for method in planner.every_method(dense(make_key(shape, axes, 2, "cpu")), tuning.HOST):
        force(monkeypatch, lambda *_, method=method: method)
        check(devices.Host(), x.copy(), axes)


@pytest.mark.parametrize("shrunk", [False, True])
def test_random_cases_on_the_host(monkeypatch, shrunk):
    if shrunk:
        tunings.shrink_the_machine(monkeypatch)
    for seed in range(shrunk, 400, 2):
        fuzzing.check(seed, devices.Host(), 100_000)


def test_random_cases(device):
    for seed in range(1000, 1012):
        fuzzing.check(seed, device, 30_000)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("shape", "axes"), [((1201, 2003), (1, 0)), ((1601, 1601), (1, 0)), ((30, 70, 1000), (1, 0, 2))], ids=str
)
def test_threads_share_the_work(shape, axes, threads):
    check(devices.Host(), random_bytes(shape, "u4"), axes, memory="1.5MiB", threads=threads)


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
@pytest.mark.parametrize(
    ("shape", "axes"), [((701, 701), (1, 0)), ((3, 256, 256), (0, 2, 1)), ((320, 3, 320), (2, 1, 0))]
)
def test_squares_are_transposed_in_registers(shape, axes, size):
    x = random_bytes(shape, f"V{size}")
    steps, _ = planner.schedule(make_key(shape, axes, size, "cpu"), 1 << 20, 1, tuning.HOST)
    assert steps[0].square
    for threads in 1, 3:
        check(devices.Host(), x.copy(), axes, memory=1 << 20, threads=threads)


def test_chains_and_cycles_both_occur(device):
    """Groups of 64 runs or more have a mark each, and most of these short cycles have none."""
    shape, axes = (2,) * 9 + (64,), (3, 4, 5, 6, 7, 8, 0, 1, 2, 9)
    for table in tuning.HOST, tuning.GPU:
        (step,) = planner.schedule(make_key(shape, axes, 4, "cpu"), 4096, 1, table).steps
        assert isinstance(step, Cycles)
        assert 0 < 512 >> step.log2_group <= 8
    check(device, random_bytes(shape, "u4"), axes, memory=4096)


def test_axes_may_lie_in_any_order(device):
    x = random_bytes((7, 30, 11), "u4").transpose(2, 0, 1)
    expected = x.transpose(0, 2, 1).copy()
    assert_same(device.get(transpose_inplace(device.put(x), (0, 2, 1), memory=3000)), expected)


def test_what_already_lies_right_needs_no_memory():
    x = np.asfortranarray(X)
    assert_same(transpose_inplace(x, memory=0), X.T)
    assert_same(x, X)


@pytest.mark.parametrize("x", [np.zeros(()), np.zeros((0, 3)), np.zeros((2, 3), "V0"), np.ones((1, 4, 1))])
def test_nothing_to_move(x):
    assert_same(transpose_inplace(x, memory=0), x.T)


def test_patterns():
    x = random_bytes((4, 5, 6, 3), "u1")
    expected = x.transpose(0, 3, 1, 2).copy()
    assert_same(transpose_inplace(x.copy(), "NHWC->NCHW"), expected)
    assert_same(transpose_inplace(x, "n h w c -> n c (h w)"), expected.reshape(4, 3, 30))


def test_references_keep_their_counts():
    thing = object()
    x = np.array([[thing, 1, "a"], [None, 2.5, (1, 2)]], object)
    expected, before = x.T.tolist(), sys.getrefcount(thing)
    assert transpose_inplace(x).tolist() == expected
    assert sys.getrefcount(thing) == before
    texts = np.array([["a" * 40, "b", "c" * 300], ["d", "e" * 20, ""]], np.dtypes.StringDType())
    expected = texts.T.tolist()
    assert transpose_inplace(texts).tolist() == expected


def test_a_mapped_file_and_a_buffer(tmp_path):
    mapped = np.memmap(tmp_path / "x", X.dtype, "w+", shape=X.shape)
    mapped[...] = X
    transpose_inplace(mapped, memory=LITTLE)
    mapped.flush()
    assert (tmp_path / "x").read_bytes() == X.T.tobytes()
    numbers = array.array("B", range(6))
    transpose_inplace(memoryview(numbers).cast("B", (2, 3)))
    assert list(numbers) == [0, 3, 1, 4, 2, 5]


def test_too_little_memory_is_refused_with_the_least(device):
    x = device.put(X[:23, :29].copy())
    least = fuzzing.least_memory(x, None)
    with pytest.raises(ValueError, match=f"memory={least - 1} is too little.* at least {least} bytes"):
        transpose_inplace(x, memory=least - 1)
    assert_same(device.get(transpose_inplace(x, memory=least)), X[:23, :29].T)


@pytest.mark.parametrize(("memory", "most"), [("200KiB", 200 << 10), (None, (16 << 20) + 800_000)])
def test_the_scratch_keeps_to_its_cap(memory, most):
    x = np.zeros((2003, 4999), "f4")
    transpose_inplace(x, memory=memory)
    tracemalloc.start()
    try:
        transpose_inplace(x, memory=memory)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert most // 50 < peak < most + 50_000  # Python's own objects count too


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("view", "keywords", "error", "cause"),
    [
        (lambda x: x[:, :100], {}, ValueError, "must be dense.* has gaps"),
        (lambda x: x[::-1], {}, ValueError, "must be dense.* runs backwards"),
        (lambda x: np.broadcast_to(x, (2, *x.shape)), {}, ValueError, "must be dense.* share memory"),
        (read_only, {}, ValueError, "x is read-only"),
        (np.ma.asarray, {}, TypeError, "masked arrays cannot be transposed in place"),
        (np.ndarray.tolist, {}, TypeError, "writable buffer, not list"),
        (np.ndarray.tobytes, {}, ValueError, "x is read-only"),
        (np.asarray, {"axes": (0, 0)}, ValueError, "repeats axis 0"),
        (np.asarray, {"memory": "lots"}, ValueError, "memory='lots' is not a size"),
        (np.asarray, {"threads": 0}, ValueError, "threads=0"),
        (np.asarray, {"stream": 1}, ValueError, "applies to CUDA arrays"),
    ],
)
def test_a_refusal_writes_nothing(view, keywords, error, cause):
    x = X.copy()
    with pytest.raises(error, match=cause):
        transpose_inplace(view(x), **keywords)
    assert_same(x, X)


def test_out_that_is_x_points_here():
    x = np.zeros((4, 4))
    with pytest.raises(ValueError, match=r"out overlaps the input.*transpose_inplace"):
        cuttpy.transpose(x, out=x)


def test_a_kernel_that_fails_to_load_writes_nothing(emulated, monkeypatch):
    load = nvrtc.load
    monkeypatch.setattr(
        nvrtc, "load", lambda kernel, gpu: 1 / 0 if kernel.entry == "cycles" else load(kernel, gpu)
    )
    x = X.copy()
    with pytest.raises(ZeroDivisionError):
        transpose_inplace(emulated.put(x), memory=LITTLE)
    assert_same(x, X)


def test_a_signal_is_handled_before_the_first_write_or_after_the_last(python):
    printed = python("""
        import signal, numpy as np
        from cuttpy import transpose_inplace
        x = np.arange(2003 * 3001, dtype="u4").reshape(2003, 3001)
        before, after = x.ravel()[::9973].copy(), x.T.ravel()[::9973]

        def look(*_):
            if np.array_equal(x.ravel()[::9973], before):
                return signal.setitimer(signal.ITIMER_REAL, 0.0005)
            print(np.array_equal(x.ravel()[::9973], after))
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, look)
        look()
        try:
            transpose_inplace(x, memory="1MiB")
        except KeyboardInterrupt as interrupt:
            print(*interrupt.__notes__)
    """)
    assert printed == "True\ntranspose_inplace had finished: the memory of x holds the whole result\n"


def test_an_interrupt_at_any_moment_leaves_x_alone_or_has_the_note_or_follows_the_return(python):
    printed = python("""
        import collections, random, signal, time, numpy as np
        from cuttpy import transpose_inplace
        before, rng, outcomes = np.arange(90 * 130).reshape(90, 130), random.Random(0), collections.Counter()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        seconds = 1e-4
        transpose_inplace(before.copy())
        while min(outcomes["untouched"], outcomes["noted"]) < 500 and outcomes.total() < 50_000:
            x, result = before.copy(), None
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds * rng.uniform(0.8, 1.2))
                result = transpose_inplace(x)
                while True:
                    time.sleep(0.001)
            except KeyboardInterrupt as interrupt:
                noted, moved = hasattr(interrupt, "__notes__"), not np.array_equal(x, before)
            assert not moved or np.array_equal(x.ravel(), before.T.ravel())
            assert moved == (noted or result is not None)
            outcomes["noted" if noted else "returned" if moved else "untouched"] += 1
            # This keeps the interrupts near the end of the call.
            seconds *= 0.97 if result is not None else 1.03
        print(outcomes["untouched"] > 0, outcomes["noted"] > 0)
    """)
    assert printed == "True True\n"


@pytest.mark.needs("cupy")
@pytest.mark.parametrize(("word_bytes", "architecture"), [(1, 75), (2, 80), (4, 86), (8, 89), (16, 90)])
def test_the_kernel_compiles_and_keeps_to_registers(word_bytes, architecture):
    ptx = nvrtc.to_ptx(cycles_kernel(word_bytes), str(architecture))
    assert ".entry cycles(" in ptx
    assert ".local" not in ptx


@pytest.mark.gpu
class TestCupy:
    @pytest.fixture
    def cupy(self):
        return nvrtc.import_cupy()

    @pytest.mark.parametrize("given", ["current", "keyword", "producer"])
    def test_work_is_ordered_on_the_stream(self, cupy, given):
        stream, source, x = cupy.cuda.Stream(non_blocking=True), cupy.asarray(X), cupy.asarray(0 * X)
        cupy.cuda.runtime.deviceSynchronize()
        x.data.copy_from_device_async(source.data, X.nbytes, stream)
        if given == "current":
            with stream:
                result = transpose_inplace(x, memory=LITTLE)
        elif given == "keyword":
            result = transpose_inplace(x, memory=LITTLE, stream=stream)
        else:
            interface = x.__cuda_array_interface__ | {"stream": stream.ptr}
            result = transpose_inplace(SimpleNamespace(__cuda_array_interface__=interface), memory=LITTLE)
        assert result.data.ptr == x.data.ptr
        assert_same(result.get(stream), X.T)

    def test_the_host_does_not_wait_so_torch_can_capture_it(self):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA build of PyTorch")
        x = torch.tensor(X, device="cuda")
        transpose_inplace(x.clone(), memory=LITTLE)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = transpose_inplace(x, memory=LITTLE)
        assert_same(x.cpu().numpy(), X)
        graph.replay()
        assert_same(result.cpu().numpy(), X.T)


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.fixture
    def torch(self):
        import torch

        return torch

    @pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
    def x(self, request, torch):
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs torch for CUDA")
        return torch.tensor(X, device=request.param)

    def test_the_result_is_a_view_and_the_version_goes_up(self, x):
        version = x._version
        result = transpose_inplace(x, memory=LITTLE)
        assert (result.data_ptr(), result.is_contiguous()) == (x.data_ptr(), True)
        assert result._version == x._version > version
        assert_same(result.cpu().numpy(), X.T)

    def test_what_autograd_records_is_refused(self, torch, x):
        with pytest.raises(RuntimeError, match="x requires grad"):
            transpose_inplace(x.requires_grad_())
        with pytest.raises(RuntimeError, match=r"torch\.func"):
            torch.func.vmap(transpose_inplace)(x.detach())
        with torch.no_grad():
            assert_same(transpose_inplace(x).detach().cpu().numpy(), X.T)

    def test_backward_notices_that_a_saved_tensor_changed(self, torch, x):
        loss = (torch.ones_like(x, requires_grad=True) * x).sum()
        transpose_inplace(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_a_lazy_conjugate_stays_one(self, torch):
        values = random_numbers((5, 7), np.complex64)
        assert_same(transpose_inplace(torch.tensor(values).conj()).resolve_conj().numpy(), values.conj().T)

    def test_inference_mode(self, torch):
        with torch.inference_mode():
            assert_same(transpose_inplace(torch.tensor(X)).numpy(), X.T)

    def test_a_compiled_function_breaks_its_graph_here(self, torch):
        compiled = torch.compile(lambda x: transpose_inplace(x + 1) * 2, backend="eager")
        assert_same(compiled(torch.tensor(X)).numpy(), (X.T + 1) * 2)

    def test_a_tensor_with_no_memory_is_refused(self, torch):
        with pytest.raises(TypeError, match="on meta, has no plain CPU or CUDA memory"):
            transpose_inplace(torch.empty(2, 3, device="meta"))
