"""Virtual arrays of each library: gradients, compilers, the libraries' own operations, and CUDA graphs."""

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes, random_numbers

from cuttpy import rearrange, transpose
from cuttpy.virtual import concatenate, pad, roll, stack, take

A, B = random_numbers((4, 3), np.float32), random_numbers((2, 3), np.float32, 1)
ALPHA, FILL, INDICES = [2.0, -1.0, 0.5], [7.0, 8.0, 9.0], [7, 0, 3, -2, 3, 1]


def nest(a, b, indices, fill=FILL):
    return stack([take(roll(pad(concatenate([a, b]), ((1, 1), (0, 0)), fill), 3, 0), indices)] * 2)


def job(a, b, indices=INDICES, fill=FILL):
    return transpose(
        nest(a, b, indices, fill), "s (i j) c -> c j (s i)", lengths={"j": 2}, alpha=ALPHA, bias=1
    )


def by_hand(xp, a, b):
    """`xp` is NumPy or torch."""
    fill = xp.asarray([FILL], dtype=a.dtype)
    padded = xp.concatenate([fill, xp.concatenate([a, b]) * xp.asarray(ALPHA, dtype=a.dtype) + 1, fill])
    parts = xp.stack([xp.roll(padded, 3, 0)[INDICES]] * 2).reshape(2, 3, 2, 3)
    return xp.einsum("sijc->cjsi", parts).reshape(3, 2, 6)


EXPECTED = by_hand(np, A, B)


def test_numpy():
    assert_same(job(A, B), EXPECTED)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs torch")


def test_tensors_and_their_versions(torch):
    a, b = torch.tensor(A), torch.tensor(B)
    for indices in INDICES, torch.tensor(INDICES, dtype=torch.int32), np.array(INDICES):
        assert_same(job(a, b, indices, torch.tensor(FILL)).numpy(), EXPECTED)
    first, second = torch.zeros(4), torch.zeros(4)
    for version in 1, 2:
        transpose(a, out=pad(stack([first, second]), ((1, 0), (0, 0))))
        assert (first._version, second._version) == (version, version)
    assert torch.equal(second, a[:, 2])


def test_gradients_reach_every_member(torch):
    a, b = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (A, B))
    weights, indices = torch.arange(36.0).reshape(3, 2, 6), torch.tensor(INDICES)
    result = job(a, b, indices)
    assert "Cuttpy" in result.grad_fn.name()
    indices.zero_()
    found = torch.autograd.grad((result * weights).sum(), [a, b])
    wanted = torch.autograd.grad((by_hand(torch, a, b) * weights).sum(), [a, b])
    assert all(map(torch.equal, found, wanted))
    assert torch.autograd.gradgradcheck(job, (a, b), fast_mode=True)
    assert torch.autograd.gradcheck(job, (a, b), fast_mode=True, check_forward_ad=True)
    assert torch.equal(torch.func.grad(lambda a: (job(a, b.detach()) * weights).sum())(a), wanted[0])
    batch = torch.stack([a, 2 * a]).detach()
    assert torch.equal(torch.vmap(job, (0, None))(batch, b.detach())[1], job(batch[1], b))


def test_gradients_of_mixed_dtypes(torch):
    columns = [torch.ones(3, dtype=dtype, requires_grad=True) for dtype in (torch.float16, torch.float64)]
    matrix = transpose([torch.arange(3), *columns], dtype=torch.float32, alpha=2)
    matrix.backward(torch.arange(9.0).reshape(3, 3))
    assert [(x.grad.dtype, x.grad.tolist()) for x in columns] == [
        (torch.float16, [2, 8, 14]),
        (torch.float64, [4, 10, 16]),
    ]
    assert not transpose(roll(columns[0], 1, 0), dtype=torch.int8).requires_grad
    with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
        transpose(torch.zeros(3, dtype=torch.float16), out=roll(columns[0], 1, 0))
    with pytest.raises(TypeError, match="fill requires a gradient"):
        pad(torch.zeros(3), 0, columns[0])


def test_torch_compile(torch):
    def step(a, b, indices, cache, slots):
        joined = transpose(stack([a.half(), a]), (0, 2, 1), dtype=torch.float32)
        transpose(joined, (0, 1, 2), out=take(pad(cache, ((0, 1), (0, 0), (0, 0))), slots))
        return job(a, b, indices), rearrange([b, b], "s i c -> (c s) i"), job(a, b)

    def run(function):
        a, cache = torch.tensor(A), torch.zeros(3, 3, 4)
        b = torch.tensor(B, requires_grad=True)
        results = function(a, b, torch.tensor(INDICES), cache, torch.tensor([3, 1]))
        return *results, cache, *torch.autograd.grad(results[0].square().sum(), b)

    compiled = run(torch.compile(step, fullgraph=True, backend="aot_eager"))
    assert all(map(torch.allclose, compiled, run(step)))
    assert torch.equal(compiled[3][1], torch.tensor(A).T)


def test_torch_compile_takes_no_mask_for_indices(torch):
    compiled = torch.compile(lambda x: transpose(take(x, [True, False])), backend="eager")
    with pytest.raises(TypeError, match="must hold integers"):
        compiled(torch.ones(2, 2))


def test_other_devices(torch):
    a, b = torch.tensor(A, device="meta"), torch.tensor(B, device="meta")
    result = job(a, b, torch.tensor(INDICES, device="meta"))
    assert (result.device.type, result.shape, result.dtype) == ("meta", EXPECTED.shape, torch.float32)
    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        job(a, b, [8, 0])
    with pytest.raises(RuntimeError, match="device"):
        transpose(stack([torch.tensor(A), a]))


@pytest.mark.needs("jax")
def test_jax():
    import jax
    import jax.numpy as jnp

    a = jnp.asarray(A)
    for function in job, jax.jit(job):
        result = function(a, B, jnp.asarray(INDICES))
        assert isinstance(result, jax.Array)
        np.testing.assert_allclose(result, EXPECTED, rtol=1e-6)
    gradient = jax.grad(lambda a: transpose(take(a, [1, 1, 3])).sum())(a)
    assert gradient[:, 0].tolist() == [0, 2, 0, 1]
    assert jax.jit(lambda indices: transpose(take(a, indices)))(jnp.array([4, -1]))[0].tolist() == [
        0,
        A[3, 0],
    ]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        transpose(take(a, jnp.array([4])))
    with pytest.raises(TypeError, match="out= does not apply to JAX"):
        transpose(a, out=roll(a.T, 1, 0))


@pytest.mark.needs("dask")
def test_dask_stays_lazy():
    import dask.array as da

    result = job(da.from_array(A, 2), B)
    assert isinstance(result, da.Array)
    assert_same(result.compute(), EXPECTED)


def test_masks_and_objects():
    result = job(np.ma.masked_less(A, 0), B)
    assert result.mask.any()
    assert_same(result.filled(np.nan), by_hand(np, np.where(A < 0, np.float32(np.nan), A), B))
    words, out = np.array([["a", "b"], ["c", "d"]], object), np.full((3, 2), None)
    transpose(pad(words, ((0, 0), (1, 0)), "-"), out=take(roll(out, 1, 0), [2, 0, 1]))
    assert out.tolist() == [["b", "d"], ["-", "-"], ["a", "c"]]


def test_a_mask_anywhere_in_a_list_survives():
    assert transpose([[A[0], A[0]], [A[0], np.ma.masked_all(3, np.float32)]]).mask.sum() == 3
    assert transpose([[A[0], A[0]], [A[0], np.ma.masked_all(3, np.float64)]]).mask.sum() == 3


def test_a_list_that_no_one_library_holds_is_numpys(torch):
    assert_same(transpose([torch.tensor(1.0, dtype=torch.float64), 2.0]), np.array([1.0, 2.0]))
    assert_same(transpose([torch.tensor(A), A]), np.stack([A, A]).T)


def test_two_mappings_of_one_file_overlap(tmp_path):
    for name in "ab":
        A.tofile(tmp_path / name)
    first, again, other = (np.memmap(tmp_path / name, A.dtype, shape=A.shape) for name in "aab")
    transpose(roll(first, 1, 0), (0, 1), out=roll(other, 1, 0))
    with pytest.raises(ValueError, match="overlaps it in the same file"):
        transpose(roll(first, 1, 0), (0, 1), out=roll(again, 1, 0))


@pytest.mark.needs("h5py")
def test_datasets(tmp_path):
    import h5py

    with h5py.File(tmp_path / "a.h5", "w") as file:
        source, target, out = (
            file.create_dataset("x", data=A),
            file.create_dataset("y", (3, 4), "f4"),
            A.T.copy(),
        )
        transpose(roll(source, 1, 0), out=target)
        transpose(source, out=roll(out, -1, 1))
        assert_same(target[...], np.roll(A, 1, 0).T)
    assert_same(out, np.roll(A, 1, 0).T)


@pytest.mark.gpu
def test_a_graph_captures_it_and_reads_new_indices():
    import cupy

    cache, frames = random_bytes((6, 5, 8), np.float32), random_bytes((3, 8, 5), np.float32, 1)
    source, members, out = (
        cupy.asarray(cache),
        list(map(cupy.asarray, frames)),
        cupy.zeros((6, 8, 5), np.float32),
    )
    pages, slots, stream = cupy.asarray([0, 1]), cupy.asarray([0, 1]), cupy.cuda.Stream(non_blocking=True)

    def work():
        transpose(take(source, pages), (0, 2, 1), out=take(out[:3], slots), stream=stream)
        transpose(members, (0, 1, 2), out=take(out[3:], [2, 0, 1]), stream=stream)

    cupy.cuda.Device().synchronize()
    work()
    stream.synchronize()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    stream.begin_capture()
    work()
    with pytest.raises(ValueError, match=r"cannot capture .* of indices and fills from the host"):
        transpose(
            take(source[:, 0, 0], [0] * 20_000),
            out=take(out.ravel()[:1], cupy.broadcast_to(slots[0], (20_000,))),
            stream=stream,
        )
    graph = stream.end_capture()
    assert pool.total_bytes() == before
    pages.set(np.array([5, 3])), slots.set(np.array([2, 0]))
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert_same(out.get(), np.concatenate([cache[[3, 1, 5]].transpose(0, 2, 1), frames[[1, 2, 0]]]))


@pytest.mark.gpu
def test_many_indices_from_the_host_are_uploaded():
    import cupy

    x, indices = random_bytes((50, 2), np.int16), np.arange(20_000) * 7 % 50
    assert_same(transpose(take(cupy.asarray(x), indices)).get(), x[indices].T)


@pytest.mark.gpu
def test_gradients_on_a_gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs torch for CUDA")
    x = torch.tensor(A, device="cuda", requires_grad=True)
    result = transpose(
        pad(take(x, torch.tensor([1, 9, -3], device="cuda")), ((0, 1), (0, 0)), torch.tensor(FILL))
    )
    result.sum().backward()
    assert result[0].tolist() == [A[1, 0], 0, A[1, 0], 7]
    assert x.grad[:, 0].tolist() == [0, 2, 0, 0]
