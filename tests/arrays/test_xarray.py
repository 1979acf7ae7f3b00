import numpy as np
import pytest
from arrays_for_tests import assert_same
from datasets_for_tests import Counted

import cuttpy

xr = pytest.importorskip("xarray")
VALUES = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def x():
    coords = {"time": [3, 4, 5, 6], "lat": np.linspace(0, 1, 5), "area": (("lat", "lon"), VALUES[0]), "z": 2}
    return xr.DataArray(VALUES, coords, ("time", "lat", "lon"), "rain", {"units": "mm"})


@pytest.mark.parametrize(
    "axes",
    [("lat", "lon", "time"), [..., "time"], ("lat", ..., "time"), (1, 2, 0), "t y x -> y x t"],
    ids=str,
)
def test_labels_follow_the_data(x, axes):
    result = cuttpy.transpose(x, axes)
    xr.testing.assert_identical(result, x.transpose("lat", "lon", "time"))
    assert result.data.flags.c_contiguous
    assert not np.shares_memory(result.data, x.data)
    xr.testing.assert_identical(cuttpy.transpose_grad(result, (1, 2, 0)), x)


def test_the_keywords_reach_the_data(x):
    xr.testing.assert_identical(cuttpy.transpose(x.variable), x.variable.T)
    xr.testing.assert_identical(cuttpy.transpose(x.time, "time"), x.time)
    halved = cuttpy.transpose(x, alpha=0.5, dtype="f8")
    xr.testing.assert_identical(halved, x.T.copy(data=VALUES.T * np.float64(0.5)))
    assert halved.dtype == np.float64
    assert cuttpy.transpose(x, ("lon", ...), order="F").data.flags.f_contiguous
    assert np.shares_memory(cuttpy.transpose(x.T, copy=False).data, VALUES)
    assert cuttpy.ascontiguousarray(x) is x
    for function, order in (cuttpy.ascontiguousarray, "C"), (cuttpy.asfortranarray, "F"):
        xr.testing.assert_identical(packed := function(x[:, ::2]), x[:, ::2])
        assert packed.data.flags[order]
    for out in np.zeros(x.T.shape, "f4"), xr.zeros_like(x.T), Counted(np.zeros(x.T.shape, "f4")):
        assert cuttpy.transpose(x, out=out) is out
        assert_same(getattr(out, "values", out), VALUES.T)


def test_factors_broadcast_by_name(x):
    scale = xr.DataArray(np.float32([1, 2, 4, 8]), {"time": x.time.data})
    for each in x, x.to_dataset():
        result = cuttpy.transpose(each, alpha=scale, bias=x.min())
        xr.testing.assert_equal(result, (each * scale).transpose())
        with pytest.raises(ValueError, match="differ in their labels along 'time'"):
            cuttpy.transpose(each, alpha=scale[::-1])


def test_the_encoding_stays_true(x):
    x.encoding = {"chunks": (1, 5, 6), "dtype": "i2", "scale_factor": 0.5, "zlib": True}
    assert cuttpy.transpose(x).encoding == x.encoding | {"chunks": (6, 5, 1)}
    assert cuttpy.transpose(x, alpha=1000).encoding == {"chunks": (6, 5, 1), "zlib": True}


def test_a_dataset(x):
    kinds = xr.Variable("time", pytest.importorskip("pandas").Categorical(list("abab")))
    whole = xr.Dataset({"rain": x, "land": x[0].drop_vars("time") > 7, "kind": kinds, "n": 1}, attrs={"a": 1})
    for axes in ("lon", ..., "time"), None:
        result = cuttpy.transpose(whole, axes)
        xr.testing.assert_identical(result, whole.transpose(*axes or ()))
        assert all(result[name].data.flags.c_contiguous for name in ("rain", "land"))
    assert result.kind.dtype == whole.kind.dtype
    xr.testing.assert_identical(cuttpy.ascontiguousarray(whole.transpose()), result)
    with pytest.raises(TypeError, match="variable 'kind'"):
        cuttpy.transpose(whole[["rain", "kind"]], alpha=2)


def test_diagonals_keep_the_coordinates_of_their_points(x):
    part = cuttpy.diagonal(x, 2, "lat", "lon")
    points = xr.Variable("lat_lon", np.arange(4))
    xr.testing.assert_identical(part, x.isel(lat=points, lon=points + 2))
    spread = cuttpy.diagonal_grad(part, x.shape, 2, 1, 2)
    assert (spread.dims[0], set(spread.coords), spread.attrs) == ("time", {"time", "z"}, x.attrs)
    assert_same(spread.data, VALUES * np.eye(5, 6, 2, np.float32))


def test_dask_data_stays_lazy(x):
    da = pytest.importorskip("dask.array")
    source = Counted(VALUES)
    lazy = x.copy(data=da.from_array(source, (1, 5, 6), meta=VALUES[:0, :0, :0]))
    lazy.encoding = {"chunks": (1, 5, 6)}
    planned = cuttpy.plan(lazy, (..., "time"))
    results = [
        planned.execute(lazy),
        cuttpy.transpose(lazy, (..., "time"), chunks={"time": -1, "lat": 2}),
        cuttpy.transpose(lazy.to_dataset(), (..., "time"), chunks={"time": -1, "lat": 2}).rain,
    ]
    assert not source.reads.any()
    for result in results[1:]:
        assert (result.chunks, result.encoding) == (((2, 2, 1), (6,), (4,)), {})
    for result in results:
        xr.testing.assert_identical(result.compute(), x.transpose(..., "time"))
    assert_same(cuttpy.transpose(lazy, out=np.empty((6, 5, 4), "f4")), VALUES.T)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_variable_in_a_file_is_read_by_slabs(x, tmp_path):
    pytest.importorskip("zarr")
    x.to_dataset().to_zarr(tmp_path, mode="w")
    opened = xr.open_dataset(tmp_path, engine="zarr").rain
    cuttpy.plan(opened)
    result = cuttpy.transpose(opened, (..., "time"), memory=200)
    assert not opened.variable._in_memory
    xr.testing.assert_identical(result, x.transpose(..., "time"))


@pytest.mark.parametrize(
    ("axes", "keywords", "error", "cause"),
    [
        (("lat", "long", "time"), {}, ValueError, "'long', which is not one of the dimensions"),
        (("lat", "lon"), {}, ValueError, "leaves out 'time'"),
        (("lat", ..., "lat"), {}, ValueError, "repeats 'lat'"),
        ("t y x -> (y x) t", {}, ValueError, "coordinates behind"),
        (None, {"chunks": 2}, TypeError, "applies to Dask"),
        (None, {"out": xr.DataArray(VALUES.T)}, ValueError, "out has dimensions"),
    ],
)
def test_what_is_refused(x, axes, keywords, error, cause):
    with pytest.raises(error, match=cause):
        cuttpy.transpose(x, axes, **keywords)


def test_a_dataset_has_no_positions(x):
    for call in cuttpy.diagonal, lambda whole: cuttpy.transpose(whole, (2, 0, 1)):
        with pytest.raises(TypeError, match="names and no positions"):
            call(x.to_dataset())


@pytest.mark.parametrize("function", [cuttpy.transpose, cuttpy.rearrange, cuttpy.plan])
def test_a_pattern_that_misplaces_a_dimensions_name_is_ambiguous(x, function):
    function(x, "time ... lon -> lon ... time")
    with pytest.raises(ValueError, match=r"has 'lon' where the dimensions .* have 'lat'"):
        function(x, "time lon lat -> lat lon time")
