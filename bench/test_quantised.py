"""4-bit repacks beside a byte transpose, and block scales beside one alpha and torch.compile."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import cuttpy

# Each is the shape of its int32 words for weights of (k, n), a pattern and its lengths.
REPACKS = {
    "matrix": (lambda k, n: (k, n // 8), None, None),
    "awq-order": (lambda k, n: (k, n // 8), "k (n b a) -> k (n a b)", {"a": 2, "b": 4}),
    "linear-to-awq": (lambda k, n: (n, k // 8), "(n b a) k -> k (n a b)", {"a": 2, "b": 4}),
    "awq-to-gptq": (lambda k, n: (k, n // 8), "(k r) (n a b) -> k (n b a r)", {"r": 8, "a": 2, "b": 4}),
    "gptq-to-marlin": (
        lambda k, n: (k // 8, n),
        "(k h) (n j b c t e) -> k (n c t j e b h)",
        {"h": 2, "j": 4, "b": 2, "c": 8, "t": 4, "e": 2},
    ),
    "awq-to-marlin": (
        lambda k, n: (k, n // 8),
        "(k h t e) (n j b a c) -> k (n c a t j e b h)",
        {"h": 2, "t": 4, "e": 2, "j": 4, "b": 2, "a": 2, "c": 4},
    ),
}
TRANSPOSED, KEPT = "R r C c -> (C c) (R r)", "R r C c -> (R r) (C c)"
FLOAT8_MAX = 448


def random_bytes(rows, columns):
    return np.frombuffer(np.random.default_rng(0).bytes(rows * columns), np.uint8).reshape(rows, -1).copy()


def into_one_result(x, axes, **keywords):
    return partial(cuttpy.transpose, x, axes, out=cuttpy.transpose(x, axes, **keywords), **keywords)


@pytest.mark.parametrize("name", REPACKS)
@pytest.mark.parametrize(("k", "n"), [(8192, 21504), pytest.param(7168, 18432, marks=pytest.mark.large)])
def test_four_bits(race, name, k, n):
    (shape_of, pattern, lengths), data = REPACKS[name], random_bytes(k, n // 2)
    ours = into_one_result(data.view("i4").reshape(shape_of(k, n)), pattern, lengths=lengths, bits=4)
    race({"byte transpose": into_one_result(data, None), "cuttpy": ours})


@pytest.mark.parametrize("block", [(128, 128), (1, 32), (1, 128)], ids="{0[0]}x{0[1]}".format)
@pytest.mark.parametrize(
    ("src", "dst", "pattern"),
    [
        pytest.param("bfloat16", "float8_e4m3fn", TRANSPOSED, id="transposed"),
        pytest.param("bfloat16", "float8_e4m3fn", KEPT, id="kept"),
        pytest.param("float8_e4m3fn", "bfloat16", TRANSPOSED, id="back"),
    ],
)
def test_block_scales(race, block, src, dst, pattern):
    (rows, columns), (m, n) = block, (14336, 4096)
    x = cuttpy.ascontiguousarray(random_bytes(m, n), getattr(ml_dtypes, src))
    x = x.reshape(m // rows, rows, n // columns, columns)
    scales = np.random.default_rng(0).random((m // rows, 1, n // columns, 1), np.float32) + 0.5
    ours = into_one_result(x, pattern, alpha=scales, dtype=dst)
    race({"one alpha": into_one_result(x, pattern, alpha=0.37, dtype=dst), "cuttpy": ours})


@pytest.mark.large
@pytest.mark.parametrize("block", [(128, 128), (1, 32)], ids="{0[0]}x{0[1]}".format)
def test_quantising_with_the_scales_found(race, block):
    torch = pytest.importorskip("torch")
    (rows, columns), (m, n) = block, (14336, 4096)
    weights = torch.randn(m, n, dtype=torch.bfloat16).view(m // rows, rows, n // columns, columns)

    def ours():
        if rows == 1:
            low, high = weights.aminmax(dim=3, keepdim=True)
        else:
            low, high = weights.amin((1, 3), keepdim=True), weights.amax((1, 3), keepdim=True)
        largest = torch.maximum(high, -low)
        alpha = FLOAT8_MAX / largest.float().clamp(min=1e-12)
        return cuttpy.transpose(weights, TRANSPOSED, alpha=alpha, dtype=torch.float8_e4m3fn), alpha

    @torch.compile(dynamic=False)
    def compiled(weights):
        alpha = FLOAT8_MAX / weights.abs().amax((1, 3), keepdim=True).float().clamp(min=1e-12)
        values = (weights.float() * alpha).clamp(-FLOAT8_MAX, FLOAT8_MAX).to(torch.float8_e4m3fn)
        return values.view(m, n).t().contiguous(), alpha

    for own, theirs in zip(ours(), compiled(weights), strict=True):
        assert torch.equal(own.view(torch.uint8), theirs.view(torch.uint8))
    race({"torch.compile": partial(compiled, weights), "cuttpy": ours})
