"""Paddle tensors, against Paddle's own operators."""

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_numbers

import cuttpy

paddle = pytest.importorskip("paddle")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

SCALE = [[2.0], [-1.0], [0.5]]
# Each call on a tensor of shape (2, 3, 4), and the same in Paddle's own operations.
CALLS = {
    "transpose": (lambda x: cuttpy.transpose(x, (2, 0, 1)), lambda x: x.transpose([2, 0, 1])),
    "scaled": (lambda x: cuttpy.transpose(x, alpha=-0.5), lambda x: -0.5 * x.transpose([2, 1, 0])),
    "channels": (
        lambda x: cuttpy.transpose(x, "abc->bca", alpha=SCALE, bias=1, dtype=paddle.float64),
        lambda x: (x.astype("float64") * paddle.to_tensor(SCALE, "float64") + 1).transpose([1, 2, 0]),
    ),
    "groups": (
        lambda x: cuttpy.rearrange(x, "a b (c d) -> d (b a) c", d=2),
        lambda x: x.reshape([2, 3, 2, 2]).transpose([3, 1, 0, 2]).reshape([2, 6, 2]),
    ),
    "transpose_grad": (lambda x: cuttpy.transpose_grad(x, (2, 0, 1)), lambda x: x.transpose([1, 2, 0])),
    "diagonal": (lambda x: cuttpy.diagonal(x, 1, -1, 1), lambda x: paddle.diagonal(x, 1, -1, 1)),
    "diagonal_grad": (
        lambda x: cuttpy.diagonal_grad(x, (2, 3, 5, 5), -1, 2, 3),
        lambda x: paddle.scatter_nd(
            paddle.to_tensor([[k + 1, k] for k in range(4)]),
            x.transpose([2, 0, 1]).contiguous(),
            [5, 5, 2, 3],
        ).transpose([2, 3, 0, 1]),
    ),
    "contiguous": (lambda x: cuttpy.ascontiguousarray(x.T), lambda x: x.T),
    "sum": (
        lambda x: cuttpy.transpose_sum([(1, x[:, :2], (0, 1, 2)), (-2, x[:, 1:], (1, 0, 2))]),
        lambda x: x[:, :2] - 2 * x[:, 1:].transpose([1, 0, 2]),
    ),
    "many": (
        lambda x: cuttpy.transpose_many([x.detach(), x], (1, 0, 2))[1],
        lambda x: x.transpose([1, 0, 2]),
    ),
}
each_call = pytest.mark.parametrize(("ours", "theirs"), CALLS.values(), ids=CALLS)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], autouse=True)
def _place(request):
    if request.param == "gpu" and not paddle.is_compiled_with_cuda():
        pytest.skip("needs a CUDA build of Paddle")
    paddle.set_device(request.param)


@pytest.fixture(params=["our kernels", "own operations"])
def _route(request, monkeypatch):
    if request.param == "own operations":
        monkeypatch.setattr("cuttpy._arrays.paddle._gpu_of", lambda x: None)


def sample(*shape, dtype="float32", **keywords):
    return paddle.to_tensor(random_numbers(shape or (2, 3, 4), dtype), **keywords)


def values(x):
    return x.contiguous().numpy()


@pytest.mark.usefixtures("_route")
@each_call
def test_values(ours, theirs):
    for x in sample(), sample(), sample(4, 4, 9)[::2, 1:, 2::2], sample(4, 3, 2).T:
        result = ours(x)
        assert isinstance(result, paddle.Tensor)
        assert result.is_contiguous()
        assert result.stop_gradient
        assert_same(result.numpy(), values(theirs(x)))


@pytest.mark.usefixtures("_route")
@each_call
def test_gradients(ours, theirs):
    ours(sample())  # the memo knows the call with nothing recording
    x = sample(stop_gradient=False)
    result = ours(x)
    grad = sample(*result.shape).astype(result.dtype)
    (found,), (expected,) = paddle.grad(result, x, grad), paddle.grad(theirs(x), x, grad)
    np.testing.assert_allclose(values(found), values(expected), rtol=1e-6)
    with paddle.no_grad():
        assert ours(x).stop_gradient


def test_second_and_complex_derivatives():
    x = sample(stop_gradient=False)
    (slope,) = paddle.grad((cuttpy.transpose(x, alpha=3) ** 2).sum(), x, create_graph=True)
    np.testing.assert_allclose(paddle.grad(slope.sum(), x)[0].numpy(), 18)
    z, grad = sample(dtype="complex64", stop_gradient=False), sample(4, 3, 2, dtype="complex64")
    g = grad.numpy().T
    for source, conj, expected in (z, False, -2j * g), (z, True, 2j * g.conj()), (x, True, (-2j * g).real):
        result = cuttpy.transpose(source, alpha=2j, conj=conj, dtype="complex64")
        np.testing.assert_array_equal(paddle.grad(result, source, grad)[0].numpy(), expected)


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "complex128"])
def test_dtypes(name):
    x = (sample() * 9).abs().astype(name)
    result = cuttpy.transpose(x)
    assert result.dtype == x.dtype
    assert_same(result.numpy(), x.numpy().T)
    assert cuttpy.plan_cache.info().misses == 1


def test_bfloat16_gradients():
    x = sample().astype("bfloat16")
    x.stop_gradient, grad = False, sample(4, 3, 2)
    cuttpy.transpose(x, dtype="float32").backward(grad)
    assert x.grad.dtype == paddle.bfloat16
    np.testing.assert_allclose(x.grad.astype("float32").numpy(), grad.numpy().T, rtol=2**-8)


@pytest.mark.usefixtures("_route")
def test_edges():
    x = paddle.to_tensor([[-3.0, 0.5, 1.5, 2.5, 300, float("nan"), float("inf")]])
    assert cuttpy.transpose(x, dtype="uint8").numpy().ravel().tolist() == [0, 0, 2, 2, 255, 0, 255]
    assert cuttpy.transpose(paddle.to_tensor(2.0), alpha=2).item() == 4
    assert cuttpy.transpose(paddle.empty([0, 3])).shape == [3, 0]
    with pytest.raises(ValueError, match="repeats axis 0"):
        cuttpy.transpose(x, (0, 0))


def test_views_parameters_and_plans():
    weight = paddle.create_parameter([1, 5], "float32")
    view = cuttpy.transpose(weight, copy=None)
    assert view.data_ptr() == weight.data_ptr()
    (view.sum() + cuttpy.plan(weight).execute(weight).sum()).backward()
    assert weight.grad.tolist() == [[2] * 5]
    x = sample()
    assert_same(values(cuttpy.transpose(x, order="F").T), x.numpy())
    assert_same(cuttpy.transpose(x[::-1]).numpy(), x.numpy()[::-1].T)


def test_out():
    x, out = sample(), paddle.zeros([4, 3, 2])
    for _ in range(2):
        version = out.inplace_version
        assert cuttpy.transpose(x, out=out, beta=1) is out
        assert out.inplace_version > version
    assert_same(out.numpy(), 2 * x.numpy().T)
    for source, target in (sample(stop_gradient=False), out), (x, sample(4, 3, 2, stop_gradient=False)):
        with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
            cuttpy.transpose(source, out=target, beta=1)
    with pytest.raises(TypeError, match="sparse"):
        cuttpy.transpose(x.to_sparse_coo(3))


@pytest.mark.parametrize("full_graph", [False, True])
def test_to_static(full_graph):
    ours, theirs = CALLS["scaled"]
    x = sample(stop_gradient=False)

    def doubled(x):
        return ours(x * 2) + 1

    result = paddle.jit.to_static(doubled, full_graph=full_graph)(x)
    assert_same(result.numpy(), values(theirs(x * 2) + 1))
    result.sum().backward()
    assert (x.grad.numpy() == -1).all()


@pytest.mark.usefixtures("_route")
def test_a_tensor_as_a_factor():
    x, scale = sample(stop_gradient=False), paddle.to_tensor(SCALE)
    result = cuttpy.transpose(x, alpha=scale)
    assert_same(result.numpy(), values((x * scale).T))
    assert_same(values(paddle.grad(result.sum(), x)[0]), values(scale.expand(x.shape)))
    scale.stop_gradient = False
    with pytest.raises(TypeError, match="alpha requires a gradient"):
        cuttpy.transpose(x, alpha=scale)


@pytest.mark.usefixtures("_route")
@pytest.mark.parametrize(
    "keywords", [{"alpha": 2}, {"alpha": [2, 2], "bias": 0}, {"dtype": "float64"}], ids=str
)
def test_a_zero_bias_is_never_added(keywords):
    assert np.signbit(cuttpy.transpose(paddle.to_tensor([[-0.0, -0.0]]), **keywords).numpy()).all()


def test_a_stream_is_wrapped_for_the_device_by_its_name(monkeypatch):
    from cuttpy._arrays import paddle as row

    wrapped = []
    monkeypatch.setattr(row, "_gpu_of", lambda x: 1)
    monkeypatch.setattr(paddle.device, "get_stream_from_external", lambda *given: wrapped.append(given))
    row.LIBRARY.on_stream(sample(), 77)
    assert wrapped == [(77, "gpu:1")]
