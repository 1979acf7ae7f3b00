"""A first call checks one sample of each kind of member, and the memo keeps only so many virtual arrays."""

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from numpy.lib.stride_tricks import as_strided

import cuttpy
from cuttpy import transpose
from cuttpy._arrays.numpy import NumPy
from cuttpy.virtual import concatenate, pad, roll, stack


def test_members_of_one_kind_are_not_described_one_by_one(monkeypatch):
    described, describe = [], NumPy.describe
    monkeypatch.setattr(NumPy, "describe", lambda self, x: described.append(x) or describe(self, x))
    parts = [random_bytes((k, 6), "i2" if k % 2 else "u1", k)[::-1, ::2] for k in range(1, 60)]
    result = transpose(concatenate(parts), dtype="float32")
    assert_same(result, np.concatenate(parts, dtype="float32").T)
    assert len(described) == 2


def test_each_tensor_has_its_own_strides_and_state():
    torch = pytest.importorskip("torch")
    x = torch.arange(24.0).reshape(4, 6)
    parts = [x[:2, :3], x[2:, ::2], x[:3, :2].T, torch._neg_view(x[:2, 3:])]
    assert torch.equal(transpose(parts[:3], (0, 1, 2)), torch.stack(parts[:3]))
    assert torch.equal(transpose(parts, (0, 1, 2)), torch.stack(parts))
    assert transpose([*parts[:3], parts[0].clone().requires_grad_()]).requires_grad


def test_a_later_tensor_of_a_warm_call_is_read_as_closely_as_the_first():
    torch = pytest.importorskip("torch")
    for x in torch.arange(6.0).reshape(2, 3), torch.arange(6.0).reshape(2, 3) * 1j:
        freed = torch.cat([x, x])[2:]
        freed.untyped_storage().resize_(0)
        for other in (
            x,
            x.conj(),
            torch._neg_view(x),
            x.to(torch.complex128 if x.is_complex() else torch.int32),
        ):
            assert torch.equal(transpose([x, other], (0, 1, 2)), torch.stack([x, other]))
        assert transpose([x, x.clone().requires_grad_()], (0, 1, 2)).requires_grad
        with pytest.raises(ValueError, match="storage has been freed"):
            transpose([x, freed], (0, 1, 2))


def test_dtypes_that_dlpack_confuses_stay_apart():
    torch = pytest.importorskip("torch")
    x = torch.zeros(2, 3, dtype=torch.uint8)
    with pytest.raises(ValueError, match="has dtype uint4"):
        cuttpy.transpose_many([x, x.view(torch.uint4)])
    transpose(stack([x, x]))
    with pytest.raises(TypeError, match="dtypes uint8 and uint4"):
        transpose(stack([x, x.view(torch.uint4)]))


@pytest.mark.parametrize(
    ("last", "text"),
    [
        (lambda: as_strided(np.zeros(3), (2, 2), (8, 8)), "overlap"),
        (lambda: np.broadcast_to(np.zeros((2, 2)), (2, 2)), "read-only"),
        (lambda: np.zeros((2, 2), "f4"), "out has dtype float32"),
    ],
)
def test_every_member_of_out_is_checked(last, text):
    first = np.zeros((2, 2))
    with pytest.raises(ValueError, match=text):
        transpose(np.ones((2, 2, 3)), out=stack([first, first.copy(), last()]))
    assert not first.any()


def test_equal_fills_keep_their_own_bits():
    x = np.ones((1, 1), "f4")
    fills = [(0.0,), (-0.0,), (-0.0,), (0,)]
    result = transpose(stack([pad(x, ((0, 1), (0, 0)), fill) for fill in fills]), (0, 1, 2))
    assert_same(result[:, 1], np.float32(fills))


def test_a_warm_call_notices_a_member_that_was_reshaped_in_place():
    x = np.zeros((2, 3))
    transpose(roll(x.reshape(3, 2), 1, 0))
    stale = roll(x, 1, 0)
    x.resize((3, 2), refcheck=False)
    with pytest.raises(ValueError, match="has changed its shape"):
        transpose(stale)


def test_ragged_batches_do_not_fill_the_memo(monkeypatch):
    rows, often = np.zeros((600, 2), "u1"), roll(np.zeros((3, 2)), 1, 0)
    cuttpy.plan_cache.clear()
    transpose(often)
    lowered, lower = [], cuttpy._engine.schedules.virtual.Lowering
    monkeypatch.setattr(
        cuttpy._engine.schedules.virtual, "Lowering", lambda *given: lowered.append(None) or lower(*given)
    )
    batches = [concatenate([rows[: 2 + k % 3] for k in range(count)]) for count in range(300, 340)]
    for batch in batches:
        transpose(batch)
        transpose(often)
    assert len(lowered) == 40
    # The memo also has the entries of plans that other tests hold, so this counts the batches that are warm.
    while len(lowered) == 40 and batches:
        transpose(batches.pop())
    assert 8 <= 40 - len(batches) < 20
