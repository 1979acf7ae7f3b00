"""Virtual arrays of datasets, masks and labels: no value may change its meaning on the way."""

import numpy as np
import pytest
from arrays_for_tests import assert_same
from datasets_for_tests import Counted

from cuttpy import ArraySpec, plan, transpose
from cuttpy.virtual import concatenate, pad, roll, stack, take

X = np.arange(1.0, 7).reshape(2, 3)
MASKED = np.ma.masked_equal(X, 2)


@pytest.mark.parametrize("keywords", [{"bias": 100}, {"alpha": 3, "beta": 2}, {"dtype": "f8"}], ids=str)
def test_a_dataset_as_out_gets_what_an_array_does(keywords):
    x = pad(concatenate([X, X.astype("f4" if "dtype" in keywords else "f8")]), (0, 1), fill=7)
    dataset = Counted(np.ones((4, 5)))
    assert transpose(x, out=dataset, **keywords) is dataset
    assert_same(dataset.values, transpose(x, out=np.ones((4, 5)), **keywords))


def test_datasets_as_members_take_an_out():
    out = np.zeros((3, 2, 2))
    assert_same(transpose([Counted(X), Counted(2 * X)], out=out), np.stack([X, 2 * X]).T)


@pytest.mark.needs("netCDF4")
def test_netcdf_variables_keep_their_masks(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 2), file.createDimension("x", 3)
        variable = file.createVariable("v", "f8", ("y", "x"), fill_value=-9)
        variable[:] = MASKED
        assert transpose([variable, variable]).tolist() == np.ma.stack([MASKED, MASKED]).T.tolist()
        assert transpose([variable, X]).tolist() == np.ma.stack([MASKED, X]).T.tolist()
        assert transpose(roll(variable, 1, 0), alpha=2).tolist() == (2 * MASKED[::-1]).T.tolist()


@pytest.mark.needs("dask")
def test_padded_and_scaled_chunks_keep_their_masks():
    import dask.array as da

    result = transpose(pad(da.from_array(MASKED, 1), ((0, 0), (0, 1)), 9), alpha=2).compute()
    assert result.tolist() == [[2, 8], [None, 10], [6, 12], [9, 9]]


@pytest.mark.needs("xarray")
def test_a_factor_with_named_dimensions_is_refused():
    import xarray as xr

    with pytest.raises(TypeError, match="alpha has named dimensions"):
        transpose(
            pad(xr.DataArray(np.ones((2, 2)), dims=("a", "b")), 0), alpha=xr.DataArray([1.0, 10], dims="a")
        )


@pytest.mark.needs("xarray")
def test_whatever_xarray_would_match_by_name_is_refused():
    import xarray as xr

    square = xr.DataArray(X[:, :2], dims=("a", "b"))
    assert_same(transpose(stack([square, square])), np.stack([X[:, :2]] * 2).T)
    with pytest.raises(ValueError, match=r"dimensions \('a', 'b'\) and \('b', 'a'\)"):
        transpose(concatenate([square, square.T]))
    with pytest.raises(TypeError, match="fill has named dimensions"):
        pad(square, 0, square[:, 0])
    with pytest.raises(TypeError, match=r"xarray out; pass its \.data"):
        transpose(X[:, :2], out=roll(square.copy(), 1, 0))
    with pytest.raises(TypeError, match="not a whole Dataset"):
        roll(square.to_dataset(name="v"), 1, 0)


def test_indices_are_judged_by_their_values_dtype():
    pd = pytest.importorskip("pandas")
    assert_same(transpose(take(X, pd.Series([1, 0], dtype="Int64"))), X[::-1].T)
    with pytest.raises(TypeError, match="must hold integers"):
        take(X, pd.Series([1, None], dtype="Int64"))


@pytest.mark.needs("dask")
def test_an_unknown_length_is_refused():
    import dask.array as da

    x = da.from_array(X)[da.from_array(X[:, 0]) > 1]
    for call in lambda: pad(x, 1), lambda: roll(x, 1, 0), lambda: take(x, [0]):
        with pytest.raises(ValueError, match="the length of axis 0 is unknown"):
            call()


def test_a_list_is_promoted_where_its_members_cannot_be_converted():
    assert_same(transpose([np.int8([1]), np.int64([2**62 + 1])], dtype="i8"), np.int64([[1, 2**62 + 1]]))


def test_masked_factors_and_fills_are_refused_cold_and_warm():
    for _ in range(2):
        for name in "alpha", "bias":
            with pytest.raises(ValueError, match=f"{name} has masked items"):
                transpose(X, **{name: MASKED[0]})
            transpose(X, **{name: MASKED[1]})
    with pytest.raises(ValueError, match="fill has masked items"):
        pad(MASKED, 1, np.ma.masked)


def test_a_list_of_numbers_is_no_part_of_an_out():
    assert_same(transpose(roll(X.tolist(), 1, 0)), X[::-1].T)
    with pytest.raises(ValueError, match="read-only"):
        transpose(X, out=roll(np.zeros((3, 2)).tolist(), 1, 0))


def test_a_plan_takes_a_spec_for_its_indices():
    made = plan(take(ArraySpec(X.shape, X.dtype), ArraySpec((1,), np.intp)))
    assert_same(made.execute(take(X, [1])), X[1:].T)


def test_a_plan_in_fortran_order_needs_no_out():
    x = pad(X, 1)
    result = plan(x, order="F", out=np.empty((5, 4), order="F")).execute(x)
    assert result.flags.f_contiguous
    assert_same(result, np.pad(X, 1).T)
