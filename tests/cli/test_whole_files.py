"""Whole netCDF files and zarr groups, by the names of their dimensions."""

import os
import sys

import numpy as np
import pytest
from arrays_for_tests import assert_same

from cuttpy._cli.files import values

zarr, netCDF4, xr = map(pytest.importorskip, ["zarr", "netCDF4", "xarray"])
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
ORDER = "lat", "lon", "time"


def climate():
    rain = np.arange(5 * 3 * 4, dtype="f4").reshape(5, 3, 4)
    rain[1, 2] = np.nan
    days = np.datetime64("2000-01-01", "ns") + np.arange(6) * np.timedelta64(1, "D")
    data = xr.Dataset(
        {
            "rain": (("time", "lat", "lon"), rain, {"units": "mm", "grid_mapping": "crs"}),
            "heat": (("time", "lat", "lon"), rain / 4 + 270, {"long_name": "température"}),
            "land": (("lon", "lat"), rain[0].T > 4),
            "time_bnds": (("time", "bnds"), np.stack([days[:-1], days[1:]], 1)),
            "crs": ((), np.int32(0), {"radius": 6371.0, "parallels": [25.0, 60.0]}),
            "title": ((), "a run"),
            "station": (("lon", "lat"), np.array([["a", "bb", ""]] * 4)),
            "code": (("time", "lat"), np.array([[b"ab", b"c", b"def"]] * 5)),
        },
        {
            "time": ("time", days[:-1], {"bounds": "time_bnds"}),
            "lat": np.float32([-10, 0, 10]),
            "lon": [0.0, 90, 180, 270],
            "height": (("lon", "lat"), rain[0].T.astype("i2")),
        },
        {"Conventions": "CF-1.8", "members": np.int32([1, 2])},
    )
    data.heat.encoding = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 270.0, "_FillValue": -999}
    data.time.encoding = {"units": "days since 2000-01-01"}
    return data


def write(data, name):
    if name.endswith(".zarr"):
        data.to_zarr(name, zarr_format=int(name[0]))
    else:
        data.to_netcdf(
            name, format={"3": "NETCDF3_CLASSIC", "4": "NETCDF4"}[name[0]], unlimited_dims=["time"]
        )
    return name


def read(name):
    return xr.load_dataset(name, engine="zarr" if name.endswith(".zarr") else "netcdf4")


@pytest.mark.parametrize("source", ["3.nc", "4.nc", "2.zarr", "3.zarr"])
@pytest.mark.parametrize("target", ["out.nc", "out.zarr"])
def test_xarray_finds_its_own_transpose(transpose, source, target):
    transpose(f"{write(climate(), source)} {target} --axes lat,lon,time --chunks 2,2,-1")
    xr.testing.assert_identical(result := read(target), read(source).transpose(*ORDER, ...))
    assert result.heat.encoding["dtype"] == "i2"
    assert result.rain.encoding["preferred_chunks"] == {"lat": 2, "lon": 2, "time": 5}


@pytest.mark.parametrize(
    ("words", "order"),
    [
        ([], ()),
        (["--axes", "...,time"], (..., "time")),
        (["--axes", "lat", "lon", "time", "--chunks", "lat=2", "time=-1"], (*ORDER, ...)),
        (["--axes", "lat,", "lon,", "time"], (*ORDER, ...)),
        (["--axes", "('lat', 'lon', 'time')"], (*ORDER, ...)),
        (["--axes=lat; lon; time;"], (*ORDER, ...)),
    ],
    ids=str,
)
def test_names_as_people_type_them(command, words, order):
    write(climate(), "4.nc")
    assert command("transpose", *words, "4.nc", "out.nc") == (0, "")
    xr.testing.assert_identical(read("out.nc"), read("4.nc").transpose(*order))


def test_dimensions_that_are_not_named_keep_their_places(transpose):
    xr.Dataset({"v": (("time", "level", "lat"), np.ones((2, 3, 4)))}).to_netcdf("in.nc")
    transpose("in.nc out.nc --axes lat,time")
    assert read("out.nc").v.dims == ("lat", "level", "time")


def test_one_variable_brings_its_coordinates(transpose):
    transpose(f"{write(climate(), '4.nc')}:/rain out.nc --axes 1,2,0")
    expected = read("4.nc")[["rain", "crs", "time_bnds"]].transpose(*ORDER, ...)
    xr.testing.assert_identical(read("out.nc"), expected)


def test_factors_apply_to_measurements_only(transpose):
    transpose(f"{write(climate(), '4.nc')} out.nc --axes lat,lon,time --alpha 2")
    expected = read("4.nc").transpose(*ORDER, ...)
    for name in "rain", "heat":
        expected[name].values *= 2
    xr.testing.assert_identical(read("out.nc"), expected)


def write_every_kind():
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in ("t", None), ("x", 3), ("never", None), ("unused", 7), ("letters", 2):
            file.createDimension(name, length)
        file.setncattr("old_text", b"\xb0C")
        file.createVariable("x", "f4", "x")[:] = [1, 2, 3]
        group = file.createGroup("model/run")
        group.history = ["made", "kept"]
        kinds = {
            "cloud": (file.createEnumType("u1", "sky", {"clear": 0, "grey": 1}), {"fill_value": 255}),
            "wind": (file.createCompoundType(np.dtype([("u", "f4"), ("n", "i2", (2,))]), "pair"), {}),
            "ragged": (file.createVLType("i4", "row"), {}),
            "packed": ("i2", {"compression": "zlib", "complevel": 7, "shuffle": True, "fletcher32": True}),
            "big": (">f8", {"endian": "big", "fill_value": -1}),
            "rounded": ("f4", {"significant_digits": 2, "quantize_mode": "BitGroom"}),
            "bytes": ("u1", {"fill_value": False}),
        }
        for name, (kind, options) in kinds.items():
            variable = group.createVariable(name, kind, ("t", "x"), **options)
            for t, x in np.ndindex(1 if name == "cloud" else 2, 3):
                if name == "wind":
                    variable[t, x] = np.array((x, [t, 4]), variable.dtype)
                else:
                    variable[t, x] = np.arange(x + t, dtype="i4") if name == "ragged" else (x + t) % 2
        group.createVariable("empty", "f4", ("never", "x"))
        names = group.createVariable("names", "S1", ("t", "x", "letters"))
        names._Encoding = "ascii"
        names[:] = np.array([["ab", "c", ""]] * 2, "S2")


def test_groups_types_and_compression_come_along(transpose, refused):
    write_every_kind()
    transpose("in.nc out.nc --axes x,t,never")
    with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset("out.nc") as new:
        assert repr(list(new.dimensions.values())) == repr(list(old.dimensions.values()))
        assert new.getncattr("old_text", encoding="latin-1") == "°C"
        assert new["model/run"].history == ["made", "kept"]
        for name, before in old["model/run"].variables.items():
            after = new["model/run"][name]
            assert after.dimensions[:2] == before.dimensions[1::-1]
            assert repr(after[...].tolist()) == repr(before[...].T.tolist())
            for fact in (
                lambda v: v.__dict__,
                lambda v: v.filters(),
                lambda v: v.datatype,
                lambda v: v.get_fill_value(),
            ):
                assert repr(fact(after)) == repr(fact(before))
    transpose("in.nc:/model/run part.nc --axes x,t")
    with netCDF4.Dataset("part.nc") as part:
        assert part["x"][:].tolist() == [1, 2, 3]
        assert part.dimensions["t"].isunlimited()
    assert "must stay last" in refused("in.nc", "other.nc", "--axes", "letters,x")
    assert "which zarr cannot hold" in refused("in.nc", "other.zarr", "--axes", "x,t")


def test_a_tree_of_groups_goes_to_zarr_and_back(transpose):
    data = climate()
    xr.DataTree.from_dict({"/": data[["land"]], "/a/b": data[["rain", "heat"]]}).to_netcdf("in.nc")
    transpose("in.nc out.zarr --axes lat,lon,time")
    transpose("out.zarr back.nc --axes lat,lon,time")
    with xr.open_datatree("in.nc") as tree:
        expected = tree.load().map_over_datasets(
            lambda each: each.transpose(*ORDER, ..., missing_dims="ignore")
        )
        for name, engine in ("out.zarr", "zarr"), ("back.nc", "netcdf4"):
            with xr.open_datatree(name, engine=engine) as found:
                xr.testing.assert_identical(found, expected)


def test_an_ome_image_keeps_its_axes_and_scales(transpose, refused):
    def image(order):
        scales = {"0": {"c": 1, "y": 0.5, "x": 0.25}, "1": {"c": 1, "y": 1, "x": 0.5}}
        steps = {
            path: [{"type": "scale", "scale": [each[name] for name in order]}]
            for path, each in scales.items()
        }
        datasets = [{"path": path, "coordinateTransformations": each} for path, each in steps.items()]
        return [{"axes": [{"name": name} for name in order], "datasets": datasets}]

    x, group = np.arange(48, dtype="u2").reshape(2, 4, 6), zarr.create_group("in.zarr", zarr_format=2)
    group.attrs["multiscales"] = image("cyx")
    group.create_array("0", data=x), group.create_array("1", data=x[:, ::2, ::2].copy())
    group["0"].attrs["_ARRAY_DIMENSIONS"] = list("cyx")  # xarray would take its zeros for missing
    transpose("in.zarr/0 out.npy")
    assert_same(np.load("out.npy"), x.T)
    transpose("in.zarr out.zarr --axes x,y")
    assert zarr.open_group("out.zarr").attrs["multiscales"] == image("cxy")
    assert_same(zarr.open_array("out.zarr/1")[...], x[:, ::2, ::2].transpose(0, 2, 1))
    assert "says that its axes are" in refused("in.zarr:/0", "out.zarr:/0", "--force")
    assert "has another length" in refused("in.zarr", "out.nc", "--axes", "x,y")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("4.nc out.nc --axes lat,Lon", "has 'Lon', but the dimensions of 4.nc are time, lat, lon, bnds"),
        ("4.nc:/rain out.npy --axes lat,bnds", "the dimensions of 4.nc:/rain are time, lat, lon"),
        ("4.nc out.nc --axes lat,lat", "repeats 'lat'"),
        ("4.nc out.nc --axes lat,,lon", "an empty name"),
        ("4.nc out.nc --axes 1,2,0", "giving --axes the names of dimensions"),
        ("4.nc out.h5 --axes lat,lon", "to a .nc or .zarr target"),
        ("4.nc out.nc --axes lat,lon --chunks 1,2,3", "--axes names 2 dimensions"),
        ("4.nc out.nc --chunks level=2", "--chunks has 'level'"),
        ("4.nc out.nc --alpha 1,2,3", "needs one array"),
        ("4.nc:/snow out.nc", "has no /snow; it holds /code"),
        ("4.nc 4.nc --force", "the input itself"),
        ("4.nc 3.nc", "--force"),
        ("4.nc:/rain 3.nc:/other", "only NETCDF4 can be added to"),
        ("in.npy 4.nc:/lat --force", "has another length"),
        ("in.npy out.nc --axes lat,lon", "has no named dimensions"),
        ("in.npy out.nc --dtype float16", "pass --dtype float32"),
        ("text.nc out.nc", "not a netCDF file"),
    ],
)
def test_what_is_refused(refused, words, cause):
    for name in {"3.nc", "4.nc"} & set(words.replace(":", " ").split()):
        write(climate(), name)
    np.save("in.npy", np.ones(7))
    with open("text.nc", "w") as file:
        file.write("notes")
    assert cause in refused(*words.split())


@pytest.mark.parametrize("target", ["out.nc", "out.zarr", "out.nc:/a/b", "out.zarr:/a/b"])
def test_an_interrupted_run_leaves_the_old_result(command, transpose, refused, monkeypatch, target):
    xr.Dataset({name: (("y", "x"), np.ones((2, 3))) for name in "uv"}).to_netcdf("in.nc")
    transpose(f"in.nc {target} --axes y,x")
    transpose(f"in.nc {target} --axes x,y --force")
    copy = values.copy

    def stop_at_the_second(variable, store):
        if variable.place.name == "/v":
            raise OSError(28, "No space left on device")
        copy(variable, store)

    monkeypatch.setattr(values, "copy", stop_at_the_second)
    assert "No space left" in refused("in.nc", target, "--force")
    assert sorted(os.listdir()) == ["in.nc", target.partition(":")[0]]


def test_a_netcdf_3_file_that_was_cut_short(refused):
    xr.Dataset({"v": (("y", "x"), np.ones((100, 100)))}).to_netcdf("in.nc", format="NETCDF3_CLASSIC")
    os.truncate("in.nc", 40_000)
    assert "in.nc is truncated" in refused("in.nc", "out.nc")


def test_netcdf_needs_only_its_own_extra(transpose, refused, monkeypatch):
    write(climate(), "4.nc")
    monkeypatch.setitem(sys.modules, "h5py", None)
    transpose("4.nc out.nc --axes lat,lon,time")
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    assert "'.[netcdf]' in cuttpy's checkout" in refused("4.nc", "other.nc")


@pytest.mark.parametrize("reference", ["lat", "/lat", "../lat"])
def test_a_coordinate_that_is_named_by_its_path_is_not_scaled(transpose, reference):
    values = np.arange(6, dtype="f4").reshape(2, 3)
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 2), file.createDimension("x", 3)
        file.createVariable("lat", "f4", ("y", "x"))[:] = values
        rain = file.createGroup("g").createVariable("rain", "f4", ("y", "x"))
        rain[:], rain.coordinates = values, reference
    transpose("in.nc out.nc --axes x,y --alpha 10")
    with netCDF4.Dataset("out.nc") as file:
        assert (file["lat"][:].tolist(), file["g/rain"][:].tolist()) == (
            values.T.tolist(),
            (10 * values.T).tolist(),
        )
