import math
import pickle
import random

import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_bytes, random_numbers
from datasets_for_tests import Counted
from emulator import driver
from fuzzing import many
from numpy.lib.stride_tricks import as_strided

import cuttpy
from cuttpy import ArraySpec, plan_many, transpose_many
from cuttpy._backends.cuda import batches
from cuttpy._engine.schedules import listing


def blocks(count, rank=4, most=5, dtype=np.float64):
    rng = random.Random(count)
    return [random_numbers([rng.randint(2, most) for _ in range(rank)], dtype, i) for i in range(count)]


def assert_all_same(got, expected):
    assert type(got) is list
    for ours, theirs in zip(got, expected, strict=True):
        assert_same(np.asarray(ours), theirs)


def test_random_batches(device, full, monkeypatch):
    count = {"cpu": 200, "emulated": 25, "gpu": 10}[device.name] * (5 if full else 1)
    for seed in range(count):
        if seed == count // 2:
            tunings.shrink_the_machine(monkeypatch)
        many.check(seed, device, 60_000)


@pytest.mark.parametrize(
    ("axes", "meant"),
    [
        (None, [(2, 1, 0)] * 3),
        ([2, 0, 1], [(2, 0, 1)] * 3),
        (np.array([-1, 0, 1]), [(2, 0, 1)] * 3),
        ("abc->cab", [(2, 0, 1)] * 3),
        ([None, "abc->bac", [0, -1, 1]], [(2, 1, 0), (1, 0, 2), (0, 2, 1)]),
        (np.array([[0, 1, 2], [1, 2, 0], [2, 0, 1]]), [(0, 1, 2), (1, 2, 0), (2, 0, 1)]),
    ],
)
def test_axes_are_one_for_all_or_one_each(axes, meant):
    xs = blocks(3, 3)
    assert_all_same(transpose_many(iter(xs), axes), [x.transpose(a) for x, a in zip(xs, meant, strict=True)])


def test_ranks_may_differ_and_arrays_may_be_empty(device):
    xs = [random_numbers(shape, "f4") for shape in [(3, 4), (2, 0, 5), (2, 3, 4, 5), (0, 0)]]
    got = transpose_many([device.put(x) for x in xs], "... a b -> ... b a")
    assert_all_same([device.get(y) for y in got], [x.mT for x in xs])


def test_an_empty_list():
    assert (
        transpose_many([]) == transpose_many((), (1, 0), out=[], alpha=[]) == plan_many([]).execute([]) == []
    )
    assert "no arrays" in pickle.loads(pickle.dumps(plan_many([]))).explain()


@pytest.mark.parametrize("dtype", ["S0", ">i4", "M8[s]", "i2,f4", object, np.dtypes.StringDType()], ids=str)
def test_any_dtype(dtype):
    xs = (
        [np.ndarray((3, 2), dtype)]
        if dtype == "S0"
        else [np.arange(6).reshape(n, -1).astype(dtype) for n in (2, 3)]
    )
    for y, x in zip(transpose_many(xs), xs, strict=True):
        assert (y.dtype, y.tolist()) == (x.dtype, x.T.tolist())


def test_an_alpha_of_one_keeps_the_bytes_as_a_single_call_does(device):
    x = np.arange(0x7C00, 0x7C40, dtype=np.uint16).view(np.float16).reshape(8, 8)
    ones = np.ones((2, 3), np.float16)
    got = transpose_many([device.put(x), device.put(ones)], alpha=np.array([1, -2]))
    assert_all_same([device.get(y) for y in got], [x.T, -2 * ones.T])


def test_results_outlive_one_another_and_do_not_overlap():
    xs = blocks(50)
    results = transpose_many(xs)
    kept = results[7]
    for result in results[:7] + results[8:]:
        result[...] = 0
    del results, result
    transpose_many(xs[::-1])
    assert_same(kept, xs[7].T)


def test_lists_buffers_and_masks():
    masked, out = np.ma.masked_equal([[1, 2], [3, 4]], 2), memoryview(bytearray(32)).cast("q", (2, 2))
    assert transpose_many([[[1, 2]], np.array([[3], [4]])])[0].tolist() == [[1], [2]]
    assert transpose_many([masked])[0].tolist() == [[1, 3], [None, 4]]
    assert transpose_many([masked.data], out=[out])[0] is out
    assert out.tolist() == [[1, 3], [2, 4]]


A, B = np.ones((2, 3)), np.ones((4, 5))


@pytest.mark.parametrize(
    ("xs", "keywords", "error", "message"),
    [
        (A, {}, TypeError, r"not one array; for its rows, pass list\(xs\)"),
        ({"a": A}, {}, TypeError, "list of arrays, not dict"),
        ([A, None], {}, TypeError, r"xs\[1\]: expected an array"),
        ([A, B.astype("f4")], {}, ValueError, r"xs\[1\] has dtype float32, but xs\[0\] has float64"),
        ([A, np.ma.array(B)], {}, ValueError, r"xs\[1\] has library masked"),
        ([A, B[0]], {"axes": (1, 0)}, ValueError, r"xs\[1\]: axes=\(1, 0\) has 2 entries"),
        ([A, B], {"axes": [(1, 0), (0, 0)]}, ValueError, r"xs\[1\]: axes=\(0, 0\) repeats axis 0"),
        ([A, B], {"axes": [(1, 0), (0, 2)]}, np.exceptions.AxisError, r"xs\[1\]"),
        ([A, B], {"axes": [(1, 0), (True, False)]}, TypeError, r"xs\[1\].*bool"),
        ([A, B], {"axes": [(1, 0)]}, ValueError, "axes has 1 entries for 2 arrays"),
        ([A, B], {"alpha": [1, 2, 3]}, ValueError, "alpha has 3 entries for 2 arrays"),
        ([A, B], {"alpha": [1, "2"]}, TypeError, r"alpha\[1\] must be a number"),
        ([A, B], {"alpha": [1j, 2]}, TypeError, "must be real"),
        ([A, B], {"beta": 1}, ValueError, "needs out="),
        ([A, B], {"stream": 1}, ValueError, "on the host"),
        ([A, B], {"out": [A.T.copy()]}, ValueError, "out has 1 arrays, but 2 are needed"),
        ([np.broadcast_to(A[0, 0], (2**29, 2**30))] * 9, {}, MemoryError, None),
    ],
)
def test_what_is_refused(xs, keywords, error, message):
    with pytest.raises(error, match=message):
        transpose_many(xs, **keywords)


@pytest.mark.parametrize("dtype", [float, object])
@pytest.mark.parametrize("held", [False, True])
def test_a_bad_out_is_named_before_anything_is_written(held, dtype):
    memory = np.zeros(200, dtype)
    xs = [np.ones((2, 3), dtype), np.ones((2, 3), dtype), memory[100:106].reshape(2, 3)]
    good = [memory[6 * i : 6 * i + 6].reshape(3, 2) for i in range(3)]
    frozen = good[2].view()
    frozen.flags.writeable = False
    run = plan_many(xs).execute if held else transpose_many
    for bad, message in [
        (memory[12:18].reshape(2, 3), r"out\[2\].* shape \(2, 3\)"),
        (np.zeros((3, 2), "f4"), r"out\[2\] has dtype float32"),
        (frozen, r"out\[2\]: out is read-only"),
        (
            np.lib.stride_tricks.sliding_window_view(memory[20:24], 2, writeable=True),
            r"out\[2\].*(itself|strides)",
        ),
        (memory[11:17].reshape(3, 2), r"out\[2\] overlaps out\[1\]"),
        (memory[105:111].reshape(3, 2), r"out\[2\] overlaps xs\[2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(xs, out=[*good[:2], bad])
        assert not memory.any()
    with pytest.raises(ValueError, match=r"out\[0\] overlaps xs\[2\]"):
        run(xs, out=[xs[2].reshape(3, 2), *good[1:]])


def test_overlap_is_judged_exactly():
    rng, memory, refused = random.Random(0), np.zeros(400, np.uint16), 0

    def view():
        shape, row = (rng.randint(1, 4), rng.randint(1, 3)), rng.choice([20, 20, 20, 12, -20])
        return as_strided(memory[rng.randrange(80, 220) :], shape, (2 * row, rng.choice([2, 2, 4, -2])))

    for _ in range(1500):
        outs = [view() for _ in range(rng.randint(1, 7))]
        xs = [as_strided(memory[rng.randrange(300) :], out.shape[::-1], (2, 40)) for out in outs]
        if any(np.shares_memory(out, other) for i, out in enumerate(outs) for other in xs + outs[:i]):
            refused += 1
            with pytest.raises(ValueError, match="overlaps"):
                transpose_many(xs, out=outs)
        else:
            transpose_many(xs, out=outs)
    assert 300 < refused < 1200


@pytest.mark.parametrize("cuts", [(1, 1, 600), (30, 20, 1), (9, 9, 9)], ids=str)
def test_the_blocks_of_one_array_are_never_compared_in_pairs(cuts, monkeypatch):
    monkeypatch.setattr(listing, "share_bytes", lambda *_: pytest.fail("compared a pair"))
    whole = np.zeros([2 * n for n in cuts])
    outs = [whole[tuple(slice(2 * i, 2 * i + 2) for i in index)] for index in np.ndindex(cuts)]
    random.Random(0).shuffle(outs)
    xs = [random_numbers((2, 2, 2), float, i) for i in range(len(outs))]
    transpose_many(xs, out=outs)
    assert_all_same(outs, [x.T for x in xs])


def test_a_batch_does_not_flush_the_plan_cache():
    cuttpy.plan_cache.resize(16)
    mine = [cuttpy.plan(ArraySpec((n, 7), "f4")).key for n in range(2, 12)]
    transpose_many(blocks(500))
    assert cuttpy.plan_cache.keys() == mine
    large = [random_bytes((1024 + n, 1024), "u1", n) for n in range(20)]
    assert_all_same(transpose_many(large), [x.T for x in large])
    assert cuttpy.plan_cache.keys()[:10] == mine


def test_a_plan_checks_its_arrays_and_survives_a_pickle():
    xs = blocks(20, dtype=np.complex64)
    plan = plan_many([ArraySpec(x.shape, x.dtype) for x in xs], "abcd->dacb", conj=True, dtype="complex128")
    plan = pickle.loads(pickle.dumps(plan))
    expected = [x.transpose(3, 0, 2, 1).conj().astype("c16") for x in xs]
    assert plan.out_shapes == [y.shape for y in expected]
    assert_all_same(plan.execute(xs), expected)
    assert_all_same(plan.execute(xs, alpha=2), [2 * y for y in expected])
    with pytest.raises(ValueError, match=r"xs\[19\] has strides"):
        plan.execute([*xs[:19], np.asfortranarray(xs[19])])
    with pytest.raises(ValueError, match=r"xs\[0\] has dtype complex128"):
        plan.execute([x.astype("c16") for x in xs])
    with pytest.raises(ValueError, match="xs has 19 arrays, but 20"):
        plan.execute(xs[1:])
    with pytest.raises(ValueError, match="needs such an out="):
        plan_many([A], out=[np.empty((2, 3)).T]).execute([A])


@pytest.mark.parametrize(("device", "how"), [("cpu", "the threads share"), ("sm_90", "in 1 launch\n")])
def test_explain(device, how):
    text = plan_many(
        [ArraySpec(shape, "f4", device=device) for shape in [(3, 4), (0, 2), (999, 999)]]
    ).explain()
    assert text.startswith(f"<BatchPlan of 3 float32 arrays -> float32 on {device}>")
    assert all(words in text for words in ("1 arrays, 48 bytes", how, "1 tiled", "empty    1"))


@pytest.mark.parametrize(("rank", "scaled"), [(4, True), (8, False)])
def test_a_thousand_small_blocks_take_four_launches_at_most(emulated, rank, scaled):
    xs = blocks(1000, rank, 3, np.float32)
    alphas = [2 + i if scaled else 1 for i in range(1000)]
    got = transpose_many(map(emulated.put, xs), alpha=alphas)
    assert_all_same([y.array for y in got], [alpha * x.T for alpha, x in zip(alphas, xs, strict=True)])
    assert 1 <= len(driver.launches) <= 4


def test_an_older_driver_gets_narrow_parameters(emulated, monkeypatch):
    monkeypatch.setattr(batches, "takes_wide", lambda device: False)
    xs = blocks(200)
    assert_all_same([y.array for y in transpose_many(map(emulated.put, xs))], [x.T for x in xs])
    assert set(driver.launches) == {batches.kernel_type(None, 4096)}


def test_a_large_block_keeps_its_tiled_kernel(emulated):
    xs = [random_bytes(shape, "f4") for shape in [(5, 6), (512, 520), (7, 8)]]
    put = [emulated.put(x) for x in xs]
    assert_all_same([y.array for y in plan_many(put).execute(put)], [x.T for x in xs])
    assert [kernel.entry for kernel in driver.launches] == ["batch", "tiled"]


def test_a_misaligned_block_is_not_scaled_on_a_gpu(emulated):
    with pytest.raises(ValueError, match=r"xs\[1\].*multiples"):
        transpose_many([emulated.put(random_bytes((2, 2), "f4", skew=skew)) for skew in (0, 1)], alpha=2)
    assert not driver.launches


@pytest.mark.gpu
def test_a_held_plan_is_captured_in_a_graph():
    import cupy

    xs = [*blocks(300, dtype=np.float32), random_numbers((512, 520), "f4")]
    sources = [cupy.asarray(np.zeros_like(x)) for x in xs]
    outs = [cupy.asarray(np.ones(x.T.shape, "f4")) for x in xs]
    plan = plan_many(sources)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plan.execute(sources, out=outs, alpha=2)
        graph = stream.end_capture()
        for source, x in zip(sources, xs, strict=True):
            source.set(x)
        graph.launch()
        assert_all_same([out.get() for out in outs], [2 * x.T for x in xs])


@pytest.mark.needs("torch")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
class TestTorch:
    @pytest.fixture
    def torch(self):
        import torch

        return torch

    @pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
    def xs(self, request, torch):
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs a CUDA build of PyTorch")
        arrays = [random_numbers(shape, "c16") for shape in [(2, 3), (2, 2, 3), (0, 2), (4, 3)]]
        return [torch.from_numpy(array).to(request.param) for array in arrays]

    def test_views_lazy_flags_and_out(self, torch, xs):
        for given in xs, [xs[0].T, xs[1][:, 1:], xs[2], xs[3].conj()]:
            expected = [x.permute(*range(x.ndim)[::-1]) for x in given]
            outs = [torch.zeros(y.shape, dtype=y.dtype, device=y.device) for y in expected]
            assert all(map(torch.equal, transpose_many(given), expected))
            assert all(map(torch.equal, transpose_many(given, out=outs), expected))
            assert all(out._version for out in outs)

    @pytest.mark.parametrize("conj", [False, True])
    def test_derivatives(self, torch, xs, conj):
        def function(*leaves):
            given = [*leaves, xs[3]]
            return tuple(transpose_many(given, "a ... -> ... a", alpha=[2j, 1, 3], conj=conj))

        leaves = [x.requires_grad_() for x in xs[:2]]
        assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)
        first, second, constant = function(*leaves)
        assert first.grad_fn is second.grad_fn
        assert not constant.requires_grad
        with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
            transpose_many(leaves, out=[first.detach(), second.detach()])

    def test_compile_and_tensors_with_no_memory(self, torch):
        xs = [torch.arange(6.0).reshape(2, 3), torch.arange(8.0).reshape(4, 2)]
        compiled = torch.compile(
            lambda xs: transpose_many(xs, (1, 0), alpha=[2, 3]), backend="eager", fullgraph=True
        )
        assert all(map(torch.equal, compiled(xs), [2 * xs[0].T, 3 * xs[1].T]))
        assert [y.shape for y in transpose_many([x.to("meta") for x in xs])] == [(3, 2), (2, 4)]
        with pytest.raises(ValueError, match=r"xs\[1\] has library NumPy"):
            transpose_many([xs[0], A])


@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "dask")]
)
def test_other_libraries_get_a_loop(library):
    module = pytest.importorskip({"jax": "jax.numpy", "dask": "dask.array"}[library])
    xs = blocks(3, dtype=np.float32)
    got = transpose_many([module.asarray(x) for x in xs], alpha=[1, 2, 4])
    assert all(type(y) is type(module.asarray(xs[0])) for y in got)
    assert_all_same(got, [x.T * math.pow(2, i) for i, x in enumerate(xs)])


def test_integers_are_scaled_if_their_dtype_is_named(device):
    x = np.uint8([[1, 200], [3, 4]])
    xs, expected = [device.put(x)] * 2, [x.T, np.uint8([[2, 6], [255, 8]])]
    planned = plan_many(xs, dtype="uint8")
    for got in transpose_many(xs, alpha=[1, 2], dtype="uint8"), planned.execute(xs, alpha=[1, 2]):
        assert_all_same([device.get(y) for y in got], expected)
    with pytest.raises(TypeError, match="no dtype for the result"):
        transpose_many(xs, alpha=2)


def test_a_pickle_remembers_a_named_dtype():
    xs = [np.uint8([[3]])]
    assert pickle.loads(pickle.dumps(plan_many(xs, dtype="uint8"))).execute(xs, alpha=2)[0] == 6


def test_a_missing_gpu_is_still_a_backend_error():
    with pytest.raises(cuttpy.BackendError, match=r"xs\[0\]: "):
        plan_many([ArraySpec((2, 3), "float32", device="cuda:9999")])


def test_out_is_refused_where_its_overlap_cannot_be_judged():
    x, out = Counted(np.ones((2, 2))), np.zeros((2, 2))
    with pytest.raises(TypeError, match="call transpose for each"):
        transpose_many([x, x], out=[out, out])
    assert not out.any()


def test_a_weight_that_will_be_refused_is_found_before_anything_is_written():
    x, outs = np.ones((2, 3), object), [np.zeros((3, 2), object) for _ in range(2)]
    with pytest.raises(TypeError, match="object"):
        transpose_many([x, x], out=outs, alpha=[1, 2])
    assert not outs[0].any()


@pytest.mark.needs("torch")
def test_a_plan_checks_tensors_that_require_a_gradient():
    import torch

    with pytest.raises(ValueError, match=r"xs\[0\] has shape"):
        plan_many([torch.ones(2, 3)]).execute([torch.ones(4, 5, requires_grad=True)])
