import arrays_for_tests as reference
import numpy as np
import pytest
from arrays_for_tests import assert_same
from layout_jobs import JOBS

import cuttpy

jax = pytest.importorskip("jax")
X = reference.random_numbers((3, 4, 4), np.float32)
X[0, 1, 1] = -0.0
CALLS = {
    "transpose": lambda x: cuttpy.transpose(x, "abc->cab"),
    "scaled": lambda x: cuttpy.transpose(x, alpha=0.3, dtype="bfloat16"),
    "transpose_grad": lambda x: cuttpy.transpose_grad(x, (1, 2, 0)),
    "diagonal": lambda x: cuttpy.diagonal(x, 0, 2, 1),
    "far diagonal": lambda x: cuttpy.diagonal(x, 2**40),
    "diagonal_grad": lambda x: cuttpy.diagonal_grad(x, (5, 3, 6, 4), -2, 2, 0),
    "contiguous": cuttpy.ascontiguousarray,
    "groups": lambda x: cuttpy.rearrange([x, x], "n a (b p) c -> (p a) 1 (c n b)", p=2),
    "fortran": lambda x: cuttpy.asfortranarray(x, "float16"),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_arrays_and_tracers_give_the_same_bytes_as_numpy_arrays(call):
    x = jax.numpy.asarray(X)
    for result in call(x), jax.jit(call)(x), jax.vmap(call)(x[None])[0], jax.jvp(call, [x], [x])[1]:
        assert isinstance(result, jax.Array)
        assert_same(np.asarray(result), call(X))


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_factors_and_conversions_give_the_kernels_bytes(job):
    x, axes, keywords = job
    assert_same(
        np.asarray(cuttpy.transpose(jax.numpy.asarray(x), axes, **keywords)),
        cuttpy.transpose(x, axes, **keywords),
    )


def test_factors_may_be_traced():
    def call(x, alpha):
        return cuttpy.transpose(x, "a (b p) c -> p a c b", lengths={"p": 2}, alpha=alpha, bias=alpha)

    alpha = np.float32([[1], [2], [4], [8]])
    assert_same(np.asarray(jax.jit(call)(X, alpha)), call(X, alpha))
    assert_same(np.asarray(jax.grad(lambda x: call(x, alpha).sum())(X)), np.ones_like(X) * alpha)
    with pytest.raises(ValueError, match="does not broadcast"):
        call(jax.numpy.asarray(X), alpha[:3])
    with pytest.raises(TypeError, match="no byte-swapped"):
        cuttpy.transpose(jax.numpy.asarray(X), dtype=X.dtype.newbyteorder())


@pytest.mark.filterwarnings("error")
def test_a_factor_may_be_another_librarys():
    alpha = pytest.importorskip("torch").tensor([1, 2])
    assert cuttpy.transpose(jax.numpy.ones((1, 2)), alpha=alpha).tolist() == [[1], [2]]


def test_a_real_factor_scales_each_part_alone():
    assert cuttpy.transpose(jax.numpy.array([complex(np.inf, 1)]), alpha=2)[0] == complex(np.inf, 2)


def test_reverse_mode():
    gradient = jax.grad(lambda x: cuttpy.diagonal(cuttpy.transpose(x)).sum())(jax.numpy.ones((2, 3)))
    assert_same(np.asarray(gradient), np.eye(2, 3, dtype=np.float32))


def test_the_identity_is_a_copy_unless_a_view_will_do():
    x = jax.numpy.asarray(X)
    for copied in cuttpy.transpose(x, (0, 1, 2)), cuttpy.rearrange(x, "a b c -> a b c"):
        assert copied.unsafe_buffer_pointer() != x.unsafe_buffer_pointer()
        copied.delete()
    assert cuttpy.transpose(x, (0, 1, 2), copy=None) is cuttpy.asfortranarray(x) is x
    assert_same(np.asarray(x), X)


def on_any_shape(x):
    a, b, c = x.shape
    return (
        cuttpy.diagonal(x, 1, 0, 2),
        cuttpy.diagonal_grad(x, (c + 1, a, c + 2, b), -1, 0, 2),
        cuttpy.transpose(x.reshape(a, b * c), "a (b c) -> c (b a)", lengths={"b": b}),
    )


def test_symbolic_shapes():
    export = pytest.importorskip("jax.export")
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape("a, b, c"), X.dtype)
    exported = export.export(jax.jit(on_any_shape))(symbolic)
    for result, expected in zip(exported.call(X), on_any_shape(X), strict=True):
        assert_same(np.asarray(result), expected)


@pytest.mark.skipif(not hasattr(jax.sharding, "AxisType"), reason="needs JAX 0.6")
def test_sharded_arrays(python):
    script = """
        import jax, numpy as np, cuttpy
        from jax.sharding import AxisType, NamedSharding, PartitionSpec

        def both(x):
            return cuttpy.diagonal(x, 1, 1, 2), cuttpy.diagonal_grad(x, (7, 2, 7, 4), 1, 0, 2)

        host = np.arange(48, dtype="f4").reshape(2, 4, 6)
        for kind in AxisType.Auto, AxisType.Explicit:
            mesh = jax.make_mesh((2,), ("m",), axis_types=(kind,))
            for spec in PartitionSpec("m"), PartitionSpec(None, None, "m"):
                x = jax.device_put(host, NamedSharding(mesh, spec))
                for run in both, jax.jit(both):
                    assert all(map(np.array_equal, run(x), both(host)))
    """
    python(script, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


def test_validation_is_ours():
    x = jax.numpy.asarray(X)
    with pytest.raises(ValueError, match="repeats axis 0"):
        cuttpy.transpose(x, (0, 0, 1))
    with pytest.raises(TypeError, match="out= does not apply to JAX"):
        cuttpy.transpose(x, out=X.T.copy())
    with pytest.raises(TypeError, match="out cannot be a JAX"):
        cuttpy.transpose(X, (0, 1, 2), out=x)
    with pytest.raises(TypeError, match="no layout"):
        cuttpy.plan(x)
