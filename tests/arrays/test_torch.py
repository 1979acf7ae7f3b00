import pickle

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes, scaled

import cuttpy

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# Each call on a tensor of rank 3, and the same in torch's own operations.
CALLS = {
    "transpose": (lambda x: cuttpy.transpose(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1)),
    "pattern": (lambda x: cuttpy.transpose(x, "a b ... -> ... b a"), lambda x: x.permute(2, 1, 0)),
    "scaled": (
        lambda x: cuttpy.transpose(x, alpha=-0.5, conj=True),
        lambda x: -0.5 * x.permute(2, 1, 0).conj(),
    ),
    "transpose_grad": (lambda x: cuttpy.transpose_grad(x, (2, 0, 1)), lambda x: x.permute(1, 2, 0)),
    "diagonal": (lambda x: cuttpy.diagonal(x, 1, -1, 1), lambda x: x.diagonal(1, -1, 1)),
    "diagonal_grad": (
        lambda x: cuttpy.diagonal_grad(x, (*x.shape[:2], x.shape[2] + 1, x.shape[2] + 1), -1, 2, 3),
        lambda x: torch.diag_embed(x, -1),
    ),
    "contiguous": (lambda x: cuttpy.ascontiguousarray(x.mT), lambda x: x.mT),
    "groups": (
        lambda x: (
            cuttpy.transpose(x.flatten(1), "a (b c) -> (b a) c", lengths={"c": x.shape[2]}, order="F").T
        ),
        lambda x: x.permute(2, 1, 0).flatten(1),
    ),
}
each_call = pytest.mark.parametrize(("ours", "theirs"), CALLS.values(), ids=CALLS)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def sample(*shape, dtype=torch.float64, **keywords):
    return torch.randn(*(shape or (2, 3, 4)), dtype=dtype, **keywords)


@each_call
def test_values_for_views_and_lazy_flags(ours, theirs, where):
    z = sample(4, 6, 8, dtype=torch.complex64, device=where)
    for x in z, z[::2, 1:, ::3], z[:1].expand(3, 6, 8), z.conj(), z.conj().imag, z[:0], z[:1, :1]:
        result = ours(x)
        assert result.is_contiguous()
        assert torch.equal(result, theirs(x))
    assert cuttpy.plan_cache.info().misses


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint16",
        "int64",
        "bfloat16",
        "complex32",
        "float8_e4m3fn",
        "float8_e5m2",
        "float4_e2m1fn_x2",
        "bits16",
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype(name, where):
    if not (dtype := getattr(torch, name, None)):
        pytest.skip(f"needs {name}")
    data = random_bytes((5, 7), f"u{dtype.itemsize}") % (2 if name == "bool" else 251)
    x = torch.from_numpy(data.view(np.uint8)).to(where).view(dtype)
    for result, expected in (
        (cuttpy.transpose(x), data.T),
        (cuttpy.diagonal_grad(x[0], (7, 7)), np.diag(data[0])),
    ):
        assert result.dtype == dtype
        assert_same(result.view(torch.uint8).cpu().numpy().view(data.dtype), expected)
    assert cuttpy.plan(cuttpy.ArraySpec((5, 7), dtype, device=where)).execute(x).shape == (7, 5)


@pytest.mark.parametrize("route", ["direct", "recorded", "compiled", "meta"])
def test_order_and_groups_on_every_route(route, where):
    x = sample(6, 4, device="meta" if route == "meta" else where, requires_grad=route == "recorded")

    def calls(x):
        return (
            cuttpy.asfortranarray(x),
            cuttpy.asfortranarray(x, torch.float32),
            cuttpy.ascontiguousarray(x.T, torch.float32),
            cuttpy.transpose(x, "(a b) c -> b (c a)", lengths={"b": 2}, order="F"),
            cuttpy.rearrange([x, x], "n a b -> a (n b)"),
            cuttpy.transpose(x.T, "c (a b) -> (b c) a", lengths={"b": 2}, order="F", copy=False),
        )

    results = (torch.compile(calls, fullgraph=True, backend="aot_eager") if route == "compiled" else calls)(x)
    merged = x.view(3, 2, 4).permute(1, 2, 0).reshape(2, 12)
    expected = x, x.float(), x.T.float(), merged, torch.cat([x, x], 1), x.view(3, 8).T
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    assert [result.stride() for result in results] == [(1, 6), (1, 6), (6, 1), (1, 2), (8, 1), (1, 8)]
    assert {result.requires_grad for result in results} == {x.requires_grad}
    results[3].relu_()  # autograd forbids this on a view that a Function made
    assert cuttpy.asfortranarray(results[0], x.dtype) is results[0]


def test_groups_into_out_under_compile():
    def call(x, out):
        return cuttpy.transpose(x, "(a b) c -> b (c a)", lengths={"b": 2}, out=out)

    x, out = sample(6, 4), sample(12, 2).T
    torch.compile(call, fullgraph=True, backend="aot_eager")(x, out)
    assert torch.equal(out, x.view(3, 2, 4).permute(1, 2, 0).reshape(2, 12))


def test_out_is_written_in_place_and_its_version_goes_up(where):
    x, out = sample(3, 4, device=where), torch.zeros(4, 6, dtype=torch.float64, device=where)[:, ::2]
    version = out._version
    assert cuttpy.transpose(x, out=out) is out
    assert torch.equal(out, x.T)
    assert out._version > version
    square = sample(3, 3, device=where)
    for bad, message in (square, "overlaps the input"), (square[0].clone().expand(3, 3), "overlaps itself"):
        with pytest.raises(ValueError, match=message):
            cuttpy.transpose(square, out=bad)
    z = sample(3, 3, dtype=torch.complex64, device=where)
    assert torch.equal(cuttpy.transpose(z, out=torch.zeros_like(z).conj()), z.T)
    with pytest.raises(ValueError, match="overlaps the input"):
        cuttpy.transpose(z, out=z.conj())


@pytest.mark.filterwarnings("ignore:torch.quantize")
def test_what_is_refused():
    x = sample(2, 2)
    with pytest.raises(TypeError, match="sparse"):
        cuttpy.transpose(x.to_sparse())
    with pytest.raises(TypeError, match="quantized"):
        cuttpy.diagonal(torch.quantize_per_tensor(x.float(), 0.1, 0, torch.qint8))
    for source, out in (x.clone().requires_grad_(), x.clone()), (x, x.clone().requires_grad_()):
        with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
            cuttpy.transpose(source, out=out)
        with torch.no_grad():
            assert torch.equal(cuttpy.transpose(source, out=out), x.T)
    for each in x, x.clone().requires_grad_(), x.to("meta"):
        with pytest.raises(ValueError, match="repeats axis 0"):
            cuttpy.transpose(each, (0, 0))
        with pytest.raises(TypeError, match="must be an integer"):
            cuttpy.transpose(each, (1.0, 0))
        with pytest.raises(ValueError, match="stream="):
            cuttpy.transpose(each, stream=0)


@each_call
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_derivatives_of_every_mode_and_order(ours, theirs, dtype, where):
    x = sample(dtype=dtype, device=where, requires_grad=True)
    assert torch.autograd.gradcheck(ours, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(ours, x, check_fwd_over_rev=True, fast_mode=True)
    assert torch.equal(*[torch.autograd.grad(f(x).sum().real, x)[0] for f in (ours, theirs)])


@pytest.mark.parametrize("conj", [False, True])
def test_gradients_follow_the_epilogue(conj):
    z = sample(dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda z: cuttpy.transpose(z, alpha=2 - 1j, conj=conj), z, check_forward_ad=True
    )
    x = sample(dtype=torch.bfloat16, requires_grad=True)
    cuttpy.plan(x, dtype=torch.float32).execute(x, alpha=3 + 0j).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 3))


def test_a_factor_that_carries_a_derivative_is_refused():
    x, alpha = sample(), torch.tensor(2.0)
    for name in "alpha", "bias":
        for transform in torch.func.jacfwd, torch.func.jacrev:
            with pytest.raises(TypeError, match=rf"pass {name}.detach\(\)"):
                transform(lambda factor, name=name: cuttpy.transpose(x, **{name: factor}))(alpha)


def test_freed_storage_is_refused(where):
    whole = sample(30, 40, device=where)
    part = whole[1:]
    whole.untyped_storage().resize_(0)
    for call in (
        lambda: cuttpy.transpose(part),
        lambda: cuttpy.diagonal(whole),
        lambda: cuttpy.transpose(sample(40, 30, device=where), out=whole),
    ):
        with pytest.raises(ValueError, match="storage has been freed"):
            call()


def test_symbolic_tracing_is_told_what_to_use():
    with pytest.raises(TypeError, match=r"use torch\.compile"):
        torch.fx.symbolic_trace(lambda x: cuttpy.transpose(x))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="needs a newer compiler")
@pytest.mark.parametrize("factor", [lambda x, _: x.shape[-1] ** -0.5, lambda _, given: given])
def test_a_varying_factor_is_not_compiled_for_each_value(factor):
    def ours(x, given):
        return cuttpy.transpose(x, alpha=factor(x, given))

    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for n in range(2, 14):
        x = sample(n, n + 1, n + 2)
        torch.testing.assert_close(compiled(x, 1 / n), ours(x, 1 / n))


@each_call
def test_backward_saves_no_tensor(ours, theirs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        assert ours(sample(requires_grad=True)).requires_grad
    assert not saved


@each_call
@pytest.mark.parametrize("compiled", [False, True])
def test_function_transforms(ours, theirs, compiled, full):
    if compiled and not full and ours not in (CALLS["groups"][0], CALLS["diagonal_grad"][0]):
        pytest.skip("runs with --full")
    x, batch = sample(), sample(2, 5, 3, 4)
    for transform in (
        lambda f: torch.func.vmap(f, in_dims=1)(batch),
        lambda f: torch.func.grad(lambda x: f(x).sin().sum())(x),
        lambda f: torch.func.vmap(torch.func.grad(lambda x: f(x).sin().sum()), in_dims=1)(batch),
        lambda f: torch.func.jvp(f, (x,), (x.cos(),))[1],
    ):
        run = torch.compile(transform, fullgraph=True, backend="aot_eager") if compiled else transform
        torch.testing.assert_close(run(ours), transform(theirs))


@each_call
def test_compile_with_dynamic_shapes(ours, theirs, where):
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, shape in enumerate([(5, 7, 4), (6, 9, 3), (3, 11, 8)]):
        x = sample(*shape, device=where, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            results = compiled(x), theirs(x)
        assert torch.equal(*results)
        assert cuttpy.plan_cache.info().misses
        torch.testing.assert_close(*[torch.autograd.grad(result.sin().sum(), x)[0] for result in results])


@pytest.mark.parametrize("alpha", [2 - 1j, 3 + 0j])
def test_a_complex_factor_compiles(alpha):
    z = sample(dtype=torch.complex64)
    compiled = torch.compile(lambda z: cuttpy.transpose(z, alpha=alpha), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(z), cuttpy.transpose(z, alpha=alpha))


def test_a_first_call_may_be_compiled(python):
    script = """
        import torch, cuttpy
        compiled = torch.compile(lambda x: cuttpy.transpose(x, "ij->ji"), fullgraph=True, backend="aot_eager")
        print(compiled(torch.ones(2, 3)).shape, cuttpy.plan_cache.info().misses)
    """
    assert "torch.Size([3, 2]) 1\n" in python(script)


def test_the_released_schemas():
    for name, parameters in [
        ("transpose", "SymInt[] axes, float real, float imag, bool conj, ScalarType dtype"),
        ("diagonal", "SymInt offset, SymInt axis1, SymInt axis2"),
        ("diagonal_grad", "SymInt[] shape, SymInt offset, SymInt axis1, SymInt axis2"),
    ]:
        schema = getattr(torch.ops.cuttpy, name).default._schema
        assert str(schema) == f"cuttpy::{name}(Tensor x, {parameters}) -> Tensor"


def test_an_exported_program_loads_after_imports_in_either_order(python, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return cuttpy.transpose_sum([(1, cuttpy.transpose(x), (0, 1)), (2, x, (1, 0))])

    torch.export.save(torch.export.export(Model(), (torch.ones(2, 3),), strict=False), tmp_path / "model.pt2")
    script = """
        import sys, cuttpy
        assert "torch" not in sys.modules
        import torch
        assert not any(type(finder).__module__.startswith("cuttpy.") for finder in sys.meta_path)
        print(torch.export.load("model.pt2").module()(torch.ones(2, 3)).tolist())
    """
    assert "[[3.0, 3.0], [3.0, 3.0], [3.0, 3.0]]" in python(script)
    python("import torch, cuttpy; torch.ops.cuttpy.transpose, torch.ops.cuttpy.transpose_sum")


def test_a_torch_that_is_too_old_fails_only_calls_on_tensors(python):
    script = """
        import torch
        torch.__version__ = type(torch.__version__)("2.5.1")
        import cuttpy
        print(cuttpy.transpose([[1, 2]]).shape)
        cuttpy.transpose(torch.ones(2))
    """
    output = python(script, check=False)
    assert "(2, 1)" in output
    assert "needs torch 2.6 or later for tensors, and this is 2.5.1" in output


def test_an_inference_tensor_is_written_only_in_inference_mode(where):
    x = sample(3, 4, device=where)
    sources = [x, x.numpy()] if where == "cpu" else [x]
    with torch.inference_mode():
        out = torch.zeros(4, 3, dtype=x.dtype, device=where)
    for source in sources * 2:
        with pytest.raises(RuntimeError, match="outside inference mode"):
            cuttpy.transpose(source, out=out)
        assert not out.any()
        with torch.inference_mode():
            assert torch.equal(cuttpy.transpose(source, out=out), x.T)
            out.zero_()
    assert not cuttpy.transpose(out).is_inference()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_rank_65_is_refused(device):
    x = torch.ones((1,) * 65, device=device)
    for call in (
        cuttpy.transpose,
        cuttpy.diagonal,
        cuttpy.ascontiguousarray,
        cuttpy.asfortranarray,
        cuttpy.plan,
    ):
        with pytest.raises(ValueError, match="65 dimensions, and the limit is 64"):
            call(x)
    assert cuttpy.transpose(x[0]).ndim == 64


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cuda"], indirect=True)
def test_a_generic_stream(where):
    x, stream = sample(50, 60, device=where), torch.Stream(where)
    torch.cuda.synchronize()
    with stream:
        torch.cuda._sleep(10**7)
        doubled = 2 * x
    results = [
        cuttpy.transpose(each, stream=stream)
        for each in (doubled, doubled, doubled.detach().requires_grad_())
    ]
    stream.synchronize()
    assert all(torch.equal(result, 2 * x.T) for result in results)
    with pytest.raises(ValueError, match="stream belongs to cpu"):
        cuttpy.transpose(x, stream=torch.Stream("cpu"))


def test_opcheck(where):
    x = sample(device=where, requires_grad=True)
    cuttpy.transpose(x)
    for op, arguments in (
        (torch.ops.cuttpy.transpose, ([2, 0, 1], 1.0, 0.0, False, x.dtype)),
        (torch.ops.cuttpy.transpose, ([1, 0, 2], 0.5, 0.0, False, torch.float32)),
        (torch.ops.cuttpy.diagonal, (1, 0, 2)),
        (torch.ops.cuttpy.diagonal_grad, ([2, 3, 4, 5], 1, 2, 3)),
    ):
        assert set(torch.library.opcheck(op.default, (x, *arguments)).values()) == {"SUCCESS"}


@each_call
def test_meta_tensors_and_tracing(ours, theirs):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = sample()
    result = ours(x.to("meta").requires_grad_())
    assert (result.shape, result.is_meta, result.is_contiguous(), result.requires_grad) == (
        theirs(x).shape,
        *[True] * 3,
    )
    assert torch.equal(make_fx(ours)(x)(x + 1), theirs(x + 1))


@each_call
def test_tensors_that_no_kernel_reaches_use_torchs_operations(ours, theirs):
    class Elsewhere(torch.Tensor):
        pass

    x = sample(dtype=torch.complex64)
    result = ours(x.as_subclass(Elsewhere))
    assert (type(result), result.is_contiguous(), cuttpy.plan_cache.info().misses) == (Elsewhere, True, 0)
    assert torch.equal(result, theirs(x))
    out = torch.ones(4, 3, 2, dtype=torch.complex128)
    expected = scaled(x.numpy().T, out.numpy(), np.complex128, 3, 2)
    assert_same(
        cuttpy.transpose(x.as_subclass(Elsewhere), alpha=3, beta=2, dtype=out.dtype, out=out).numpy(),
        expected,
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_an_attention_block_trains_to_the_same_losses(compiled, where, full):
    # On the host, Inductor spends a minute on its own C++ before the first graph.
    backend = "inductor" if full or where != "cpu" else "aot_eager"

    def losses(permute):
        torch.manual_seed(0)
        project, x = torch.nn.Linear(16, 48, device=where), torch.randn(4, 10, 16, device=where)

        def loss():
            q, k, v = permute(project(x).view(4, 10, 3, 2, 8), (2, 0, 3, 1, 4))
            mixed = (q @ permute(k, (0, 1, 3, 2))).softmax(-1) @ v
            return (permute(mixed, (0, 2, 1, 3)).view(4, 10, 16) - x).square().mean()

        step, optimiser = (
            torch.compile(loss, fullgraph=True, backend=backend) if compiled else loss,
            torch.optim.SGD(project.parameters(), 0.5),
        )
        history = []
        for _ in range(10):
            optimiser.zero_grad()
            (value := step()).backward()
            optimiser.step()
            history.append(value.item())
        return history

    ours = losses(cuttpy.transpose)
    assert ours == pytest.approx(losses(lambda x, axes: x.permute(axes).contiguous()), rel=1e-5)
    assert ours[-1] < ours[0]


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cuda"], indirect=True)
def test_torchs_stream_and_graph_capture(where):
    x, stream = sample(500, 600, device=where), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**7)
        doubled = 2 * x
        implicit = cuttpy.transpose(doubled)
    explicit = cuttpy.transpose(doubled, stream=stream)
    stream.synchronize()
    assert torch.equal(implicit, 2 * x.T)
    assert torch.equal(explicit, implicit)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = cuttpy.transpose(x)
    x += 1
    graph.replay()
    assert torch.equal(captured, x.T)


@pytest.mark.parametrize("name", ["bool", "uint16", "bfloat16", "float8_e4m3fn", "complex128", "bits8"])
def test_a_warm_call_tells_layouts_of_one_memory_apart(name):
    memory = torch.arange(24 * getattr(torch, name).itemsize, dtype=torch.uint8)
    items = memory.view(getattr(torch, name))
    for _ in range(2):
        for shape, strides in ((4, 6), (6, 1)), ((4, 6), (1, 4)), ((6, 4), (4, 1)), ((4, 6), (0, 2)):
            expected = memory.view(24, -1).as_strided(
                (*shape[::-1], items.itemsize), (*[items.itemsize * step for step in strides[::-1]], 1)
            )
            result = cuttpy.transpose(items.as_strided(shape, strides))
            assert torch.equal(result.view(torch.uint8), expected.flatten(1))


@pytest.mark.parametrize("nested", [False, True])
def test_a_list_of_tensors_gives_a_tensor(nested, where):
    a, b = sample(2, 3, device=where, requires_grad=True), sample(2, 3, device=where)
    result = cuttpy.transpose([[a, b]] if nested else (a, b))
    assert torch.equal(result.flatten(2), torch.stack([a, b]).permute(2, 1, 0))
    assert torch.equal(torch.autograd.grad(result.sum(), a)[0], torch.ones_like(a))
    assert isinstance(cuttpy.diagonal([a, b]), torch.Tensor)


@pytest.mark.skipif(torch.__version__ < "2.10", reason="needs a newer compiler")
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_compiler_chooses_the_strides_that_decide_a_copy(order):
    """Inductor may lay a tensor out otherwise than its trace says, so the graph must not depend on that."""
    contiguous = (
        cuttpy.ascontiguousarray if order == "C" else lambda x: cuttpy.asfortranarray(x).permute(3, 2, 1, 0)
    )

    def masked(x):
        return contiguous(x[x[:, 0, 0, 0] > 0])

    x = sample(6, 3, 4, 5).to(memory_format=torch.channels_last)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        result = torch.compile(masked, fullgraph=True, backend="aot_eager")(x)
    assert result.is_contiguous()
    assert torch.equal(result, masked(x))


def test_inductor_keeps_a_contiguous_result_contiguous(full):
    if not full:
        pytest.skip("runs with --full")
    x = sample(6, 3, 4, 5).to(memory_format=torch.channels_last)
    result = torch.compile(lambda x: cuttpy.ascontiguousarray(x.roll(1, 0)), fullgraph=True)(x)
    assert result.is_contiguous()
    assert torch.equal(result, x.roll(1, 0))


class Everything(torch.nn.Module):
    def __init__(self, with_diagonal):
        super().__init__()
        self.with_diagonal = with_diagonal

    def forward(self, x):
        patches = cuttpy.rearrange(x, "b (h p) w -> b h (w p)", p=2)
        scaled = cuttpy.transpose(patches, (0, 2, 1), alpha=[[1.0], [2.0]], bias=3)
        total = cuttpy.transpose_sum([(1, x, (0, 1, 2)), (-2, x, (0, 2, 1))])
        line = cuttpy.diagonal(total, 1, 1, 2) if self.with_diagonal else total[:, 0, 1:]
        return scaled, cuttpy.diagonal_grad(line, (2, 4, 4), 1, 1, 2)


@pytest.mark.needs("onnxscript")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_onnx_gets_standard_operators(dynamo, tmp_path):
    import onnx
    from onnx.reference import ReferenceEvaluator

    x, path = sample(2, 4, 4, dtype=torch.float32), tmp_path / "model.onnx"
    # ONNX's evaluator cannot run what the older exporter makes of torch's own diagonal.
    ours = Everything(with_diagonal=dynamo).eval()
    torch.onnx.export(ours, (x,), path, input_names=["x"], dynamo=dynamo)
    model = onnx.load(path)
    assert {node.domain for node in model.graph.node} == {""}
    for got, expected in zip(
        ReferenceEvaluator(model).run(None, {"x": (x + 1).numpy()}), ours(x + 1), strict=True
    ):
        assert_same(got, expected.numpy())


def test_the_rearrange_layer():
    from einops.layers.torch import Rearrange as Theirs

    from cuttpy.torch import Rearrange

    pattern, x = "b (h p) ... -> b h (p ...)", sample(2, 6, 3, 2, requires_grad=True)
    ours, theirs = Rearrange(pattern, p=2), Theirs(pattern, p=2)
    model = torch.nn.Sequential(ours, torch.nn.ReLU())
    for each in (
        model,
        pickle.loads(pickle.dumps(model)),
        torch.compile(model, fullgraph=True, backend="aot_eager"),
    ):
        assert torch.equal(each(x), theirs(x).relu())
    assert (repr(ours), model.state_dict()) == (repr(theirs), {})
    for bad, lengths, message in (
        ("a b -> a", {}, "missing from the other side"),
        (pattern, {"q": 2}, "named 'q'"),
    ):
        with pytest.raises(ValueError, match=message):
            Rearrange(bad, **lengths)


def test_every_private_name_has_a_public_fallback(python):
    script = r"""
        import functools, pathlib, re, importlib.util, torch
        from torch.fx.experimental.proxy_tensor import make_fx

        folder = pathlib.Path(importlib.util.find_spec("cuttpy").origin).parent
        names = re.findall(r'_private\(\s*"(.+?)"', (folder / "_arrays/torch/compat.py").read_text())
        hidden = []
        for name in names:
            *path, last = name.split(".")
            owner = functools.reduce(getattr, path, torch)
            hidden.append((owner, last, getattr(owner, last, None)))
            setattr(owner, last, None)
        import cuttpy
        for owner, last, value in hidden:
            setattr(owner, last, value)
        from cuttpy._arrays import torch as row
        assert len(names) > 10
        assert not {id(value) for *_, value in hidden if value} & set(map(id, vars(row.compat).values()))

        for dispatch_modes in row.dispatch_modes, torch._C._len_torch_dispatch_stack:
            row.dispatch_modes = dispatch_modes
            x, out = torch.randn(3, 4, dtype=torch.float64), torch.zeros(4, 3, dtype=torch.float64)
            assert torch.equal(cuttpy.transpose(x, alpha=2, out=out), 2 * x.T) and out._version
            assert torch.equal(torch.func.vmap(cuttpy.transpose)(x[None])[0], x.T)
            assert torch.equal(make_fx(lambda x: cuttpy.diagonal(x))(x)(x + 1), (x + 1).diagonal())
            assert torch.autograd.gradcheck(cuttpy.transpose, x.requires_grad_(), check_forward_ad=True)
    """
    python(script)


def test_a_failure_to_define_the_operators_is_not_hidden(python):
    script = """
        import torch
        torch.library.custom_op = None
        import cuttpy
    """
    assert "'NoneType' object is not callable" in python(script, check=False)
    python("import sys, unittest.mock; sys.modules['torch'] = unittest.mock.MagicMock(); import cuttpy")


def test_a_plan_and_numpys_arrays_only_break_the_graph():
    x = sample(3, 4)
    plan = cuttpy.plan(x)
    assert torch.equal(torch.compile(lambda x: 2 * plan.execute(x + 1), backend="eager")(x), 2 * (x + 1).T)
    assert_same(torch.compile(lambda a: cuttpy.transpose(a + 1), backend="eager")(x.numpy()), x.numpy().T + 1)


def test_a_dual_tensor_is_refused_as_out_cold_and_warm():
    from torch.autograd import forward_ad

    x = np.ones((2, 3))
    for _ in range(2):
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="out= cannot be differentiated"):
            cuttpy.transpose(x, out=forward_ad.make_dual(sample(3, 2), sample(3, 2)))
        cuttpy.transpose(x, out=sample(3, 2))


def test_a_conjugate_view_may_have_a_numpy_out():
    z, outs = sample(2, 3, dtype=torch.complex128), np.zeros((2, 3, 2), complex)
    cuttpy.transpose(z.conj(), out=outs[0])
    cuttpy.transpose_many([z.conj()], out=[outs[1]])
    assert_same(outs, np.stack([z.numpy().T.conj()] * 2))
