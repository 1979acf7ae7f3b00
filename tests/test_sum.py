from itertools import permutations

import devices
import numpy as np
import pytest
import tunings
from arrays_for_tests import assert_same, random_numbers
from fuzzing import sums as fuzzing
from fuzzing.sums import expected_sum

import cuttpy
from cuttpy import transpose_sum
from cuttpy._engine.schedules import sums
from cuttpy._planner.sums import passes
from cuttpy._request.native import native

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ANTISYMMETRIC = [(1, (0, 1, 2, 3)), (-1, (1, 0, 2, 3)), (-1, (0, 1, 3, 2)), (1, (1, 0, 3, 2))]
TRIPLES = [(0.5 * k - 1.25, (*p, *[3 + i for i in p])) for k, p in enumerate(permutations(range(3)))]


def of(x, form=ANTISYMMETRIC):
    return [(alpha, x, axes) for alpha, axes in form]


def in_order(terms, out=None, beta=0):
    for alpha, x, axes in terms:
        out, beta = cuttpy.transpose(x, axes, alpha=alpha, beta=beta, out=out), 1
    return out


@pytest.fixture(params=["whole", "slabs"])
def _either_way(request, monkeypatch):
    if request.param == "slabs":
        fuzzing.shrink_the_caches(monkeypatch, 4096)


@pytest.mark.usefixtures("_either_way")
def test_the_bits_are_those_of_the_calls_in_order(device):
    t, old = random_numbers((2, 3, 3, 17, 17), "float32")
    terms = of(device.put(t))
    for _ in "cold", "warm", "known":
        assert_same(device.get(transpose_sum(terms)), expected_sum(of(t)))
        out = device.put(old.copy())
        assert transpose_sum(terms, out=out, beta=0.3) is out
        assert_same(device.get(out), device.get(in_order(terms, device.put(old.copy()), 0.3)))


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128", "bfloat16"])
def test_every_kernel_and_its_edges(instruction_set, dtype, monkeypatch):
    tunings.use_host(monkeypatch, instruction_set)
    fuzzing.shrink_the_caches(monkeypatch, 32 << 10)
    for side in 8, 9, 11, 19:
        terms = of(random_numbers((2, 2, 2, side, side, side), dtype), TRIPLES)
        assert_same(transpose_sum(terms, threads=2), expected_sum(terms))


@pytest.mark.parametrize(("shape", "form"), [((12, 12, 101, 101), ANTISYMMETRIC), ((11,) * 6, TRIPLES)])
def test_large_sums_take_one_pass(shape, form):
    t = random_numbers(shape, "float64")
    strides = tuple(t.transpose(axes).strides for _, axes in form)
    (only,) = passes(shape, t.strides, strides, 8, sums.cache_of("cpu"))
    assert np.prod(only.slab) < t.size // 8
    out = np.full(shape, np.nan)
    transpose_sum(of(t, form), out=out)
    assert not cuttpy.plan_cache.info().misses
    assert_same(out, in_order(of(t, form)))


def test_terms_that_no_slab_suits_are_split_into_passes():
    x = np.broadcast_to(0.0, (32,) * 6)
    packed = tuple(8 * 32**k for k in range(5, -1, -1))
    strides = tuple(packed[k:] + packed[:k] for k in range(6))
    schedule = passes(x.shape, packed, strides, 8, sums.cache_of("cpu"))
    assert len(schedule) > 1
    assert [k for each in schedule for k in each.terms] == list(range(6))


@pytest.mark.parametrize("shrunk", [False, True])
def test_fuzz_on_the_host(shrunk, monkeypatch):
    if shrunk:
        tunings.shrink_the_machine(monkeypatch)
    for seed in range(shrunk, 300, 2):
        fuzzing.check(seed, devices.Host(), 60_000)


def test_fuzz_on_the_emulator(emulated):
    for seed in range(8):
        fuzzing.check(seed, emulated, 8_000)


@pytest.mark.usefixtures("_either_way")
def test_signed_zeros_and_infinities():
    x = np.empty((40, 40), complex)
    x.real, x.imag = np.resize([-0.0, np.inf, 5e-324], x.shape), -0.0
    terms = [(1, x, (0, 1)), (2, x, (1, 0))]
    assert_same(transpose_sum(terms), expected_sum(terms))


def test_terms_as_users_write_them():
    t = random_numbers((4, 4), "float64")
    expected = t - 0.5 * t.T
    assert_same(transpose_sum(([1, t, "ij->ij"], [np.float32(-0.5), t, "ji->ij"])), expected)
    assert_same(transpose_sum(zip([1, -0.5], [t.tolist(), t.data], [[0, -1], None], strict=True)), expected)
    buffer = np.empty((4, 4)).data
    assert transpose_sum([(1, t, (0, 1)), (-0.5, t, (1, 0))], out=buffer) is buffer
    assert_same(np.asarray(buffer), expected)
    assert transpose_sum([(1, np.float64(2), ()), (3, np.float64(1), ())]) == 5
    assert transpose_sum([(1, t[:0], None)] * 2).shape == (4, 0)


X = np.ones((40, 40))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        ((1, X[:3], None), ValueError, r"terms\[2\] has shape \(40, 3\) once transposed"),
        ((1, X.astype("f4"), None), TypeError, r"terms\[2\] has dtype float32"),
        ((1, X, (0, 0)), ValueError, r"(?s)repeats axis 0.*terms\[2\]"),
        ((1j, X, None), TypeError, "must be real"),
        (([1, 2], X, None), TypeError, r"the alpha of terms\[2\] must be a number"),
        ((1, X), TypeError, r"terms\[2\] must be \(alpha, x, axes\), not 2 items"),
        (X, TypeError, r"terms\[2\] must be \(alpha, x, axes\), not ndarray"),
        ("out", ValueError, "out overlaps"),
    ],
)
def test_a_bad_last_term_is_refused_before_anything_is_written(last, error, message):
    good, out = [(1, X, None), (2, X, None)], np.empty((40, 40))
    transpose_sum([*good, (1, X, None)], out=out)
    out[:] = 7
    with pytest.raises(error, match=message):
        transpose_sum([*good, (1, out, None) if isinstance(last, str) else last], out=out)
    assert (out == 7).all()


@pytest.mark.usefixtures("_either_way")
def test_other_refusals():
    terms = [(1, X, None)] * 2
    for call, error, message in [
        (lambda: transpose_sum([]), ValueError, "terms is empty"),
        (lambda: transpose_sum(X), TypeError, "terms must be a sequence"),
        (lambda: transpose_sum(terms[0]), TypeError, "a list of such triples"),
        (lambda: transpose_sum(terms, beta=1), ValueError, "needs out="),
        (lambda: transpose_sum(terms, out=X[:3].copy()), ValueError, "out has shape"),
        (lambda: transpose_sum(terms, out=np.broadcast_to(X.copy(), X.shape)), ValueError, "read-only"),
        (lambda: transpose_sum(terms, stream=5), ValueError, "on the host"),
        (lambda: transpose_sum(terms, threads=0), ValueError, "threads=0"),
        (lambda: transpose_sum([(1, X.astype(object), None)] * 2), TypeError, "object"),
        (lambda: transpose_sum([(1, X.astype("u1"), None)] * 2), TypeError, "scale uint8; a sum has the"),
        (lambda: transpose_sum([(1j, X, None)]), TypeError, "must be real .*; a sum has the dtype"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_terms_on_two_devices_are_refused(emulated):
    with pytest.raises(ValueError, match=r"terms\[1\] is on sm_90, but terms\[0\] is on cpu"):
        transpose_sum([(1, X, None), (1, emulated.put(X), None)])


def test_masks_are_joined():
    x = np.ma.masked_array([[1.0, 2], [3, 4]], [[0, 1], [0, 0]])
    assert transpose_sum([(1, x, (0, 1)), (2, x, (1, 0))]).tolist() == [[3, None], [None, 12]]


@pytest.mark.needs("dask")
def test_dask_stays_lazy_whatever_the_chunks():
    import dask.array as da

    t = random_numbers((4, 4, 9, 9), "float32")
    for chunks in (2, 2, 3, 3), (1, 3, 4, (2, 7)):
        result = transpose_sum([*of(da.from_array(t, chunks)), (0.3, t, (1, 0, 2, 3))])
        assert isinstance(result, da.Array)
        assert_same(result.compute(), expected_sum([*of(t), (0.3, t, (1, 0, 2, 3))]))
    with pytest.raises(TypeError, match="out= does not apply to Dask"):
        transpose_sum(of(da.from_array(t)), out=t.copy())


@pytest.mark.needs("jax")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_jax(dtype):
    import jax

    t = random_numbers((3, 3, 5, 5), dtype)
    result = transpose_sum(of(jax.numpy.asarray(t)))
    assert isinstance(result, jax.Array)
    assert_same(np.asarray(result), expected_sum(of(t)))
    grad = jax.jit(jax.grad(lambda x: (transpose_sum(of(x)) * t).sum()))(t)
    np.testing.assert_allclose(grad, result, atol=0.02)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


def ours(x, y):
    return transpose_sum([(2, x, (1, 2, 0)), (-0.5, y, "abc->abc"), (1, x, (2, 1, 0))])


def theirs(x, y):
    return 2 * x.permute(1, 2, 0) - 0.5 * y + x.permute(2, 1, 0)


def tensors(torch, side=3, **keywords):
    shapes = (2, side, side), (side, side, 2)
    return [torch.randn(shape, **{"dtype": torch.float64} | keywords) for shape in shapes]


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors(torch, where):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    x, y = tensors(torch, 20, dtype=torch.complex64, device=where)
    assert torch.equal(ours(x, y), theirs(x, y))
    assert torch.equal(ours(x.conj(), y), theirs(x.conj(), y))
    out = y.clone()
    version = out._version
    transpose_sum([(1, y, (1, 0, 2)), (1, y, (0, 1, 2))], out=out, beta=2)
    assert torch.equal(out, y.transpose(0, 1) + 2 * y + y)
    assert out._version > version
    assert ours(x.to("meta"), y.to("meta")).shape == y.shape


def test_derivatives(torch):
    x, y = tensors(torch, dtype=torch.complex128, requires_grad=True)

    def call(x, y):
        return transpose_sum([(1j, x, (1, 2, 0)), (2 - 1j, y, (1, 0, 2)), (1, x, (2, 1, 0))])

    assert torch.autograd.gradcheck(call, (x, y), check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, (x, y.detach()), fast_mode=True)
    out = torch.zeros_like(y)
    with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
        transpose_sum([(1, y.detach(), (0, 1, 2)), (1, y, (0, 1, 2))], out=out)
    assert not out.any()


def test_torch_func(torch):
    x, y = tensors(torch)
    many = torch.stack([x, 2 * x], 1)
    for transform, arguments in [
        (lambda f: torch.func.vmap(f, (1, None)), (many, y)),
        (lambda f: torch.func.jacrev(f, (0, 1)), (x, y)),
        (lambda f: torch.func.jacfwd(f, 1), (x, y)),
    ]:
        torch.testing.assert_close(transform(ours)(*arguments), transform(theirs)(*arguments))


def test_torch_compile_has_one_node_each_way(torch):
    from torch._dynamo.testing import AotEagerAndRecordGraphs

    backend = AotEagerAndRecordGraphs()
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    for side in 3, 5:
        inputs = tensors(torch, side, requires_grad=True)
        result, grad = compiled(*inputs), torch.randn(side, side, 2, dtype=torch.float64)
        assert torch.equal(result, theirs(*inputs))
        expected = torch.autograd.grad(theirs(*inputs), inputs, grad)
        torch.testing.assert_close(torch.autograd.grad(result, inputs, grad), expected)
    (graph,) = backend.fw_graphs
    assert graph.code.count("cuttpy.transpose_sum") == 1


def test_torch_compile_with_out_and_a_varying_alpha(torch):
    def call(y, out, alpha):
        return transpose_sum([(alpha, y, (1, 0, 2)), (1, y, (0, 1, 2))], out=out, beta=0.5)

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    _, y = tensors(torch)
    for alpha in 2.0, 3.0, 4.0:
        assert torch.equal(compiled(y, y.clone(), alpha), call(y, y.clone(), alpha))
