"""NumPy's odd corners, and host objects that become NumPy arrays."""

import array
import sys
import tracemalloc

import numpy as np
import pytest

import cuttpy


@pytest.mark.parametrize("dtype", [object, [("item", object), ("number", "i2")]], ids=str)
def test_references_are_counted(dtype):
    item = object()
    x = np.zeros((3, 4), dtype)
    (x["item"] if x.dtype.names else x)[...] = item
    before = sys.getrefcount(item)
    results = [
        cuttpy.transpose(x),
        cuttpy.plan(x).execute(x),
        cuttpy.transpose(x, out=np.zeros((4, 3), dtype)),
    ]
    results += [cuttpy.diagonal(x), cuttpy.diagonal_grad(x[0, :3], (3, 4)), cuttpy.ascontiguousarray(x.T)]
    assert sys.getrefcount(item) == before + 4 * 12 + 2 * 3
    assert results[0].tolist() == x.T.tolist()
    del results
    assert sys.getrefcount(item) == before


def test_strings_of_any_length():
    x = np.array([["a" * 100, "b"], ["c", "d" * 300]], np.dtypes.StringDType())
    results = cuttpy.transpose(x), cuttpy.diagonal(x), cuttpy.diagonal_grad(x[0], (2, 2))
    expected = x.T.tolist(), x.diagonal().tolist(), [["a" * 100, ""], ["", "b"]]
    del x
    assert tuple(result.tolist() for result in results) == expected


def test_a_mask_is_never_lost():
    x = np.ma.masked_array(np.arange(6.0).reshape(2, 3), [[0, 1, 0], [0, 1, 1]], fill_value=-1)
    for result in cuttpy.transpose(x), cuttpy.plan(x).execute(x), cuttpy.ascontiguousarray(x.T):
        assert result.filled().tolist() == x.T.filled().tolist()
    assert cuttpy.transpose(x, alpha=2).tolist() == (2 * x.T).tolist()
    assert cuttpy.diagonal_grad(cuttpy.diagonal(x), (2, 2)).tolist() == [[0, 0], [0, None]]
    with pytest.raises(TypeError, match="lose the mask"):
        cuttpy.transpose(x, out=np.zeros((3, 2)))
    with pytest.raises(TypeError, match="masked"):
        cuttpy.transpose(np.zeros((3, 2)), out=x)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_subclasses_give_plain_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.int64, "w+", shape=(2, 2))
    assert cuttpy.transpose(np.matrix([[1, 2], [3, 4]]), out=mapped) is mapped
    for result, expected in (
        (cuttpy.transpose(mapped), [[1, 2], [3, 4]]),
        (cuttpy.diagonal(np.matrix(mapped)), [1, 4]),
    ):
        assert (type(result), result.tolist()) == (np.ndarray, expected)


class OnlyDlpack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize("wrap", [memoryview, OnlyDlpack])
def test_foreign_host_arrays_are_read_and_written_in_place(wrap):
    x, out = np.arange(1e6).reshape(1000, 1000)[::-1], np.zeros((1000, 1000))
    assert np.array_equal(cuttpy.transpose(wrap(x)), x.T)
    target = wrap(out)
    tracemalloc.start()
    assert cuttpy.transpose(wrap(x), out=target) is target
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(out, x.T)
    assert peak < x.nbytes / 10
    assert np.shares_memory(cuttpy.ascontiguousarray(target), out)


def test_lists_scalars_and_buffers():
    assert cuttpy.transpose([[1, 2, 3]]).tolist() == [[1], [2], [3]]
    assert cuttpy.transpose(3.5).tolist() == 3.5
    assert cuttpy.transpose(b"ab").tolist() == [97, 98]
    assert cuttpy.transpose(array.array("h", [1, 2])).dtype == np.int16
    assert cuttpy.transpose(b"ab", out=bytearray(2)) == b"ab"
    with pytest.raises(ValueError, match="read-only"):
        cuttpy.transpose(bytearray(2), out=b"ab")
    with pytest.raises(TypeError, match="not NoneType"):
        cuttpy.transpose(None)


def test_a_name_or_a_group_is_not_taken_for_an_array(tmp_path):
    np.savez(path := tmp_path / "arrays.npz", x=np.ones(3))
    for name in path, str(path):
        with pytest.raises(TypeError, match=r"not the name .*arrays\.npz"):
            cuttpy.transpose(name)
    with np.load(path) as group, pytest.raises(TypeError, match="not a whole NpzFile"):
        cuttpy.transpose(group)
    assert cuttpy.transpose(np.str_("text")) == "text"


@pytest.mark.filterwarnings("error")
def test_broadcast_inputs_raise_no_warning():
    row, column = np.arange(3.0), np.arange(4.0)
    for x in *np.broadcast_arrays(row, column[:, None]), *np.meshgrid(row, column, copy=False):
        for _cold_then_warm in range(2):
            assert np.array_equal(cuttpy.transpose(x), x.T)
            assert np.array_equal(cuttpy.plan(x).execute(x, alpha=2), 2 * x.T)
            assert np.array_equal(cuttpy.ascontiguousarray(x), x)
            assert np.array_equal(cuttpy.diagonal(x), x.diagonal())


def test_a_masked_array_takes_factors_along_a_split_axis():
    x = np.ma.masked_equal(np.arange(12.0).reshape(3, 4), 5)
    result = cuttpy.transpose(x, "a (b p) -> (p a) b", lengths={"p": 2}, alpha=[1, 2, 3, 4], bias=1)
    assert (
        result.tolist() == (x * [1, 2, 3, 4] + 1).reshape(3, 2, 2).transpose(2, 0, 1).reshape(6, 2).tolist()
    )


def test_a_list_keeps_the_mask_of_any_item():
    result = cuttpy.transpose([np.array([1, 2]), np.ma.masked_equal([3, 4], 4)])
    assert result.tolist() == [[1, 3], [2, None]]


def test_an_unsupported_conversion_lists_every_result():
    with pytest.raises(
        TypeError, match=r"bfloat16 to int64; .*float16, bfloat16, .*float8_e4m3fn, float8_e5m2$"
    ) as info:
        cuttpy.transpose(np.ones(2, pytest.importorskip("ml_dtypes").bfloat16), dtype="int64")
    assert info.type is TypeError


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: cuttpy.transpose(x, out=out),
        lambda x, out: cuttpy.transpose_sum([(1, np.ones((3, 3)), None), (1, x, None)], out=out),
        lambda x, out: cuttpy.transpose_many([np.ones((3, 3)), x], out=[np.ones((3, 3)), out]),
    ],
    ids=["one", "sum", "batch"],
)
def test_two_mappings_of_one_file_are_told_apart_cold_and_warm(call, tmp_path):
    np.arange(18.0).tofile(tmp_path / "data")
    x, same, other = [np.memmap(tmp_path / "data", float, "r+", start, (3, 3)) for start in (0, 0, 72)]
    for _ in range(2):
        with pytest.raises(ValueError, match="overlaps it in the same file"):
            call(x, same)
        call(x, other)
    assert x.ravel().tolist() == list(range(9))


@pytest.mark.parametrize("dtype", [float, object])
def test_a_diagonal_may_be_written_elsewhere_in_its_matrix(dtype):
    x = np.arange(9).astype(dtype).reshape(3, 3)
    assert cuttpy.diagonal(x, 1, out=x[2, :2]).tolist() == [1, 5]
