"""Biases, factors for each channel and conversions, on each route that a tensor can take."""

import numpy as np
import pytest
from arrays_for_tests import raw
from layout_jobs import JOBS

import cuttpy

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
DIFFERENTIABLE = ["bias", "groups", "split channel", "to complex", "to complex alone", "complex"]


class Elsewhere(torch.Tensor):
    pass


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    torch.compiler.reset()
    return request.param


def compiled(call, **keywords):
    return torch.compile(call, fullgraph=True, backend="aot_eager", **keywords)


def in_double(name, where):
    x, axes, keywords = JOBS[name]
    keywords = keywords | {"dtype": "complex128"} if "dtype" in keywords else keywords
    x = torch.from_numpy(x.astype(np.result_type(x, float))).to(where).requires_grad_()
    return x, lambda x: cuttpy.transpose(x, axes, **keywords)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_route_gives_the_same_bytes(job, where):
    from torch.fx.experimental.proxy_tensor import make_fx

    host, axes, keywords = job
    x, expected = torch.from_numpy(host).to(where), cuttpy.transpose(host, axes, **keywords)

    def call(x):
        return cuttpy.transpose(x, axes, **keywords)

    results = {
        "direct": call(x),
        "recorded": call(x.clone().requires_grad_(x.is_floating_point() or x.is_complex())),
        "transformed": torch.func.vmap(call)(x[None])[0],
        "custom op": make_fx(call)(x)(x),
        "torch's own": call(x.as_subclass(Elsewhere)),
    }
    for route, result in results.items():
        assert (result.shape, str(result.dtype)) == (expected.shape, f"torch.{expected.dtype}"), route
        assert result.detach().contiguous().view(torch.uint8).cpu().numpy().tobytes() == raw(expected), route


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(name, where):
    x, call = in_double(name, where)
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, x, fast_mode=True)


def test_values_and_gradients_under_compile(where):
    inputs, calls = zip(
        *[in_double(name, where) for name in ("groups", "split channel", "to complex")], strict=True
    )

    def run(*inputs):
        return [call(x) for call, x in zip(calls, inputs)]  # noqa: B905

    results, expected = compiled(run)(*inputs), run(*inputs)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    torch.testing.assert_close(*[torch.autograd.grad(each, inputs, expected) for each in (results, expected)])


def test_new_values_compile_and_plan_nothing(where):
    def call(x, alpha, bias):
        return cuttpy.transpose(x, "NHWC->NCHW", alpha=alpha, bias=bias, dtype=torch.float32)

    run, x = compiled(call), torch.randint(256, (2, 5, 4, 3), dtype=torch.uint8, device=where)
    for number in range(3):
        alpha, bias = torch.rand(3, device=where), np.full(3, number / 7)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            result = run(x, alpha, bias)
        assert torch.equal(result, (x * alpha + np.float32(number / 7)).permute(0, 3, 1, 2))
        assert cuttpy.plan_cache.info().misses == 1


def test_opcheck(where):
    x, factor = torch.randn(2, 3, 4, device=where, requires_grad=True), torch.randn(3, 1, device=where)
    arguments = x, [2, 0, 1], factor, factor, False, torch.float64
    assert set(torch.library.opcheck(torch.ops.cuttpy.transpose_affine.default, arguments).values()) == {
        "SUCCESS"
    }


def test_the_backward_pass_uses_the_alpha_of_the_forward_pass(where):
    x = torch.ones(2, 3, device=where, requires_grad=True)
    for alpha in [1.0, 2.0, 3.0], np.arange(1.0, 4.0):
        total, alpha[0] = cuttpy.transpose(x, alpha=alpha).sum(), 9
        assert torch.autograd.grad(total, x)[0].tolist() == [[1, 2, 3]] * 2
    total = cuttpy.transpose(x, alpha=(alpha := torch.ones(3, device=where))).sum()
    alpha += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_each_sample_may_have_its_own_factors(where):
    x, alpha = torch.randn(4, 2, 3, device=where), torch.randn(4, 3, device=where)
    result = torch.func.vmap(lambda x, alpha: cuttpy.transpose(x, alpha=alpha))(x, alpha)
    assert torch.equal(result, (x * alpha[:, None]).mT)


@pytest.mark.parametrize("kind", [torch.Tensor, Elsewhere])
def test_the_gradient_passes_a_saturating_float_and_stops_at_an_integer(kind, where):
    x = torch.tensor([[1.0, 1e6]], device=where).as_subclass(kind).requires_grad_()
    cuttpy.transpose(x, alpha=2, dtype="float8_e4m3fn").float().sum().backward()
    assert x.grad.tolist() == [[2, 2]]
    assert not cuttpy.transpose(x, dtype="int8").requires_grad


def test_accumulating_with_a_split_channel_rounds_once():
    x, axes, keywords = JOBS["split channel"]
    old, keywords = np.full((4, 9), 0.37, np.float16), keywords | {"beta": 3, "dtype": "float16"}
    out = cuttpy.transpose(
        torch.from_numpy(x).as_subclass(Elsewhere), axes, out=torch.tensor(old), **keywords
    )
    assert raw(out.numpy()) == raw(cuttpy.transpose(x, axes, out=old, **keywords))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_what_is_refused(device):
    x = torch.ones(2, 3, device=device)
    with pytest.raises(TypeError, match="torch has no dtype"):
        cuttpy.transpose(x, dtype=np.dtype("f4").newbyteorder())
    with pytest.raises(ValueError, match=r"give it shape \(2, 1\)"):
        cuttpy.transpose(x, alpha=[1, 2])
    with pytest.raises(TypeError, match="requires a gradient"):
        cuttpy.transpose(x, bias=torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("alpha", [np.array([1.0, 2, 4]), [np.float32(1), 2, 4]], ids=["array", "scalars"])
def test_numpys_factors_are_exported(alpha):
    class Normalise(torch.nn.Module):
        def forward(self, x):
            return cuttpy.transpose(x, alpha=alpha, dtype="float32")

    x = torch.ones(2, 3, dtype=torch.uint8)
    assert torch.export.export(Normalise(), (x,), strict=False).module()(x).tolist() == [
        [1, 1],
        [2, 2],
        [4, 4],
    ]
