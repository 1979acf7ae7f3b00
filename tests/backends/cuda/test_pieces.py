"""The kernel for virtual arrays moves narrow items as words, and narrow pieces together."""

import emulator
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes, random_numbers, scaled

from cuttpy import ascontiguousarray, transpose
from cuttpy._backends.cuda import pieces
from cuttpy.virtual import concatenate, pad, roll, stack


@pytest.fixture
def traffic(emulated, monkeypatch):
    """For each launch, its blocks; and for its last, the sectors that it staged and its shared wavefronts."""
    counts, launch = [], emulator.launch

    def counted(kernel, blocks, *rest):
        counts.append((len(blocks), *launch(kernel, blocks, *rest, counting=True)))

    monkeypatch.setattr(emulator, "launch", counted)
    return counts


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((64, 128), "u1"),
        ((129, 63), "u1"),
        ((62, 126), "u1"),
        ((64, 64), "u2"),
        ((2048, 3), "u1"),
        ((2048, 4), "u1"),
        ((128, 16), "u4"),
    ],
)
def test_a_tile_is_staged_in_words_and_read_with_few_conflicts(emulated, traffic, shape, dtype):
    x = random_bytes(shape, dtype)
    assert_same(emulated.get(transpose(roll(emulated.put(x), 0, 0))), x.T)
    ((blocks, sectors, wavefronts),) = traffic
    assert blocks == 1
    assert 32 * sectors >= 0.99 * x.nbytes
    # A warp reads 32 items at best. The tables of steps, and any heads and tails, come on top.
    assert wavefronts <= 1.5 * x.size / 32 + 128


def test_narrow_pieces_share_their_tiles(emulated, traffic):
    fields = [random_numbers((256,), dtype, k) for k, dtype in enumerate(["u1", "f8", "f8", "u1"] * 3)]
    matrix = transpose([emulated.put(field) for field in fields], dtype="float32")
    assert_same(emulated.get(matrix), np.stack(fields, 1).astype(np.float32))

    planes, widths = random_bytes((2, 3, 300), np.uint16), ((0, 0), (0, 1), (0, 0))
    pixels = transpose(pad(emulated.put(planes), widths, 7), "n c r -> n r c")
    assert_same(emulated.get(pixels), np.pad(planes, widths, constant_values=7).transpose(0, 2, 1))
    assert [blocks for blocks, _, _ in traffic] == [1, 2]


@pytest.mark.parametrize("beta", [0, 1])
def test_fields_have_factors_of_their_own_rows_and_columns(emulated, beta):
    parts = [random_numbers((600, width), "u1", width) for width in (3, 1)]
    x, old = np.concatenate(parts, 1), random_numbers((600, 4), "f4")
    for alpha in random_numbers((4,), "f4", 1), random_numbers((600, 1), "f4", 2):
        out, joined = emulated.put(old.copy()), concatenate([emulated.put(part) for part in parts], 1)
        transpose(joined, (0, 1), alpha=emulated.put(alpha), beta=beta, dtype="f4", out=out)
        assert_same(emulated.get(out), scaled(x, old, "f4", alpha, beta))


def test_misaligned_fields_are_moved_apart(emulated):
    columns = [random_bytes((600,), np.uint32, k, skew=k)[:: k + 1][:300] for k in range(2)]
    assert_same(emulated.get(ascontiguousarray(stack(map(emulated.put, columns), 1))), np.stack(columns, 1))


def test_a_gpu_with_no_asynchronous_copies(emulated, monkeypatch):
    kernel_type = pieces.kernel_type

    def for_sm_75(*arguments):
        kernel = kernel_type(*arguments)
        return kernel._replace(options=(*kernel.options, ("ARCHITECTURE", 75)))

    monkeypatch.setattr(pieces, "kernel_type", for_sm_75)
    for dtype in "V1", "V2", "V4", "V8", "V16":
        x = random_bytes((67, 131), dtype)
        assert_same(emulated.get(transpose(roll(emulated.put(x), 3, 1))), np.roll(x, 3, 1).T)
