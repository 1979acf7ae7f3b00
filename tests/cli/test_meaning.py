"""The command never changes what a file means, loses no data, and takes the files that people have."""

import json
import os
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from arrays_for_tests import assert_same

from cuttpy._cli.files import transpose_file, values
from cuttpy._cli.files.operation import Options

h5py, zarr, netCDF4, xr = map(pytest.importorskip, ["h5py", "zarr", "netCDF4", "xarray"])
numcodecs = pytest.importorskip("numcodecs")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
X = 2 * np.arange(200, dtype="i4").reshape(4, 50)
GAPS = np.array([[0, 1.5], [np.nan, 2]])
PACKED = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9999}


def h5(place):
    path, _, name = place.partition(":")
    with h5py.File(path) as file:
        return file[name or "data"][...]


def decoded(path, name="v"):
    with xr.open_dataset(
        path, engine="zarr" if path.endswith(".zarr") else "netcdf4", **options(path)
    ) as file:
        return file[name].load()


def options(path):
    return {"consolidated": False} if path.endswith(".zarr") else {}


def write_netcdf(stored, fill=None, **attributes):
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in zip("yx", stored.shape, strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("v", stored.dtype, ("y", "x"), fill_value=fill)
        variable[...] = stored
        variable.setncatts(attributes)


@pytest.mark.parametrize(
    ("x", "codec", "alpha"),
    [
        (X, lambda: numcodecs.Delta("i4", astype="i1"), 1),
        (np.where(X == 398, np.nan, X), lambda: numcodecs.Delta("f8"), 1),
        (X / 2, lambda: numcodecs.FixedScaleOffset(0, 1, "f8", "u1"), 100),
        (X / 2, lambda: numcodecs.Quantize(0, "f8"), 0.001),
        (X / 2, lambda: numcodecs.AsType("i2", "f8"), 0.001),
    ],
)
def test_a_filter_that_can_change_values_is_left_behind(transpose, x, codec, alpha):
    zarr.create_array("in.zarr", data=x, chunks=x.shape, filters=[codec()], zarr_format=2)
    transpose(f"in.zarr out.zarr --alpha {alpha}")
    np.testing.assert_array_equal(zarr.open_array("out.zarr"), x.T * alpha)


def test_the_mark_of_a_missing_value_goes_through_every_format(transpose):
    xr.Dataset({"v": (("y", "x"), GAPS)}).to_zarr("0.zarr", zarr_format=2, encoding={"v": PACKED})
    for name, version in ("1.zarr", 3), ("2.zarr", 2), ("4.zarr", 2):
        zarr.create_group(name, zarr_format=version)
    files = "0.zarr", "1.zarr", "2.zarr", "3.h5", "4.zarr", "5.nc"
    for step, (source, target) in enumerate(pairwise(files), 1):
        transpose(f"{source}:/v {target}:/v")
        np.testing.assert_array_equal(decoded(target), GAPS.T if step % 2 else GAPS)
    transpose("5.nc out.npy")
    assert_same(np.load("out.npy"), GAPS)


def test_a_fill_value_that_marks_nothing_stays_a_value(transpose):
    xr.Dataset({"v": (("y", "x"), X)}).to_zarr("in.zarr", zarr_format=3)
    zarr.create_group("out.zarr", zarr_format=2)
    transpose("in.zarr:/v out.zarr:/v")
    assert_same(decoded("out.zarr").values, X.T)


@pytest.mark.parametrize("source", ["in.nc", "in.h5", "in.zarr"])
def test_missing_values_stay_missing_when_converted(transpose, refused, source):
    write_netcdf(np.float32([[0, 280], [1e20, 255]]), 1e20)
    if source != "in.nc":
        transpose(f"in.nc:/v {source}:/v --axes 0,1")
    expected = np.array([[0, np.nan], [280, 255]])
    for words, result in [
        ("--dtype float64", expected),
        ("--bias -273", expected - 273),
        ("--dtype uint8", expected.clip(0, 255)),
    ]:
        for target in "out.nc", "out.zarr":
            transpose(f"{source}:/v {target}:/v --force {words}")
            np.testing.assert_array_equal(decoded(target), result)
    assert "cannot mark" in refused(source, "out.npy", "--dtype", "int16")


def test_no_value_is_left_for_a_mark(refused):
    write_netcdf(np.arange(-1, 299, dtype="i2").reshape(2, -1), -1)
    assert "none is left to mark them" in refused("in.nc", "out.nc", "--dtype", "uint8")


@pytest.mark.parametrize("source", ["in.nc", "in.h5"])
def test_unsigned_bytes(transpose, source):
    write_netcdf(np.uint8([[230, 1]]).view("i1"), _Unsigned="true")
    transpose("in.nc:/v in.h5 --axes 0,1")
    transpose(f"{source} out.npy --dtype float32")
    assert_same(np.load("out.npy"), np.float32([[230], [1]]))


def test_what_netcdf4_masks_without_a_mark(transpose):
    write_netcdf(np.int16([[1, 500], [netCDF4.default_fillvals["i2"], 4]]), valid_max=np.int16(100))
    transpose("in.nc out.nc --alpha 1000 --dtype float32")
    np.testing.assert_array_equal(decoded("out.nc"), [[1000, np.nan], [np.nan, 4000]])


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i8"])
def test_a_real_value_that_netcdf_would_take_for_missing(transpose, dtype):
    np.save("in.npy", x := np.array([[0, netCDF4.default_fillvals[dtype]]], dtype))
    transpose("in.npy out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert file["data"][...].tolist() == x.T.tolist()


@pytest.mark.parametrize("dimensions", [("t", "x"), ("x", "t")])
def test_netcdf_is_not_plain_hdf5(transpose, dimensions):
    expected = np.full((5, 4), np.nan)
    expected[:2] = X[:2, :4]
    with netCDF4.Dataset("in.nc4", "w") as file:
        file.createDimension("t", None), file.createDimension("x", 4)
        file.createVariable("t", "i4", "t")[:] = range(5)
        short = file.createVariable("short", "f8", dimensions)
        short[(slice(2), slice(None))[:: 1 if dimensions[0] == "t" else -1]] = (
            expected[:2] if dimensions[0] == "t" else expected[:2].T
        )
        file.createVariable("x", "i4", ("t", "x"))[:] = X.T[:5]
    os.link("in.nc4", "named.h5")
    transpose("in.nc4:/short short.npy --axes t,x")
    transpose("named.h5:/x x.npy")
    assert_same(np.load("short.npy"), expected)
    assert_same(np.load("x.npy"), X[:, :5])


def test_an_absent_source_is_named(refused):
    with h5py.File("in.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[...] = h5py.VirtualSource("gone.h5", "x", X.shape)
        file.create_virtual_dataset("x", layout)
    assert "gone.h5 cannot be found" in refused("in.h5", "out.npy")


@pytest.mark.parametrize("dtype", [np.dtype(">f4,>i4"), np.dtype("u1,f8", align=True)], ids=str)
@pytest.mark.parametrize("version", [2, 3])
def test_records_keep_their_values_in_zarr(transpose, dtype, version):
    np.save("in.npy", x := np.array([[(1, 2), (3, 4)]], dtype))
    zarr.create_group("out.zarr", zarr_format=version)
    transpose("in.npy out.zarr:/x")
    assert zarr.open_array("out.zarr/x")[...].tolist() == x.T.tolist()


def test_records_with_an_array_field(transpose, refused):
    np.save("0.npy", x := np.arange(18, dtype="i4").view([("a", "i4"), ("b", "i4", (2,))]).reshape(2, 3))
    for words in "0.npy 1.h5", "1.h5 2.nc", "2.nc 3.npy":
        transpose(words)
    assert np.load("3.npy").tobytes() == x.T.tobytes()
    assert "records with an array" in refused("1.h5", "out.zarr")


def test_a_square_variable_joins_its_own_file(transpose, refused):
    write_netcdf(X[:, :4])
    transpose("in.nc:/v in.nc:/turned")
    assert decoded("in.nc", "turned").dims == ("x", "y")
    assert_same(decoded("in.nc", "turned").values, X[:, :4].T)
    assert "--force" in refused("in.nc:/v", "in.nc:/turned")
    transpose("in.nc:/v in.nc:/turned --axes y,x --force")
    assert decoded("in.nc", "turned").dims == decoded("in.nc").dims == ("y", "x")
    assert_same(decoded("in.nc").values, X[:, :4])
    for target in "in.nc", "in.nc:/v":
        assert "the input itself" in refused("in.nc:/v", target, "--force")


def test_a_netcdf_variable_is_replaced_by_one_of_another_shape(transpose):
    np.save("in.npy", X)
    for words in "in.npy out.nc:/kept", "in.npy out.nc:/v", "in.npy out.nc:/v --axes 0,1 --force":
        transpose(words)
    assert_same(decoded("out.nc").values, X)
    assert_same(decoded("out.nc", "kept").values, X.T)


@pytest.mark.parametrize("version", [2, 3])
def test_coordinates_copied_beside_their_data(transpose, refused, version):
    with h5py.File("in.h5", "w") as file:
        file.update(v=X, lat=np.arange(4.0), scalar=2.0)
        file["lat"].make_scale()
        file["v"].dims[0].attach_scale(file["lat"])
        file["v"].dims[1].label = "lon"
    np.save("lon.npy", np.arange(50.0))
    zarr.create_group("out.zarr", zarr_format=version)
    for words in (
        "in.h5:/v out.zarr:/v",
        "in.h5:/lat out.zarr:/lat",
        "in.h5:/scalar out.zarr:/s",
        "lon.npy out.zarr:/lon",
    ):
        transpose(words)
    expected = xr.DataArray(X.T, {"lon": np.arange(50.0), "lat": np.arange(4.0)}, name="v")
    xr.testing.assert_identical(decoded("out.zarr"), expected)
    assert "beside out.zarr:/lat have 4" in refused("lon.npy", "out.zarr:/lat", "--force")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("axes", "angle:time", "time:angle"),
        ("axes", np.bytes_("[angle, time]"), b"[time, angle]"),
        ("axes", ["angle", "time"], ["time", "angle"]),
        ("axes", "YX", "XY"),
        ("DimensionNames", "nscan,nray", "nray,nscan"),
        ("element_size_um", [0.5, 2.0], [2.0, 0.5]),
        ("axistags", '{"axes": [{"key": "y"}, 7]}', json.dumps({"axes": [7, {"key": "y"}]}, indent=2)),
        ("offset", [1, 2], [1, 2]),
    ],
)
def test_attributes_that_list_axes(transpose, name, before, after):
    with h5py.File("in.nxs", "w") as file:
        file.create_dataset("x", data=X).attrs[name] = before
    transpose("in.nxs out.nxs")
    with h5py.File("out.nxs") as file:
        assert np.asarray(file["x"].attrs[name]).tolist() == after


@pytest.mark.parametrize(("names", "order"), [("zcyx", "1,3,2,0"), ("", "3,2,0,1")])
def test_the_size_of_a_voxel_follows_the_axes_of_space(transpose, names, order):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (2, 3, 4, 5), "u1").attrs.update(element_size_um=[3, 2, 1], axes=names)
    transpose(f"in.h5 out.h5 --axes {order}")
    with h5py.File("out.h5") as file:
        assert file["x"].attrs["element_size_um"].tolist() == [1, 2, 3]


def test_a_nexus_group_names_the_axes_of_its_signal(transpose, refused):
    with h5py.File("in.nxs", "w") as file:
        file["data/counts"] = X
        file["data"].attrs.update(signal="counts", axes=["angle", "time"])
    transpose("in.nxs out.zarr --axes time,angle")
    assert zarr.open_array("out.zarr").metadata.dimension_names == ("time", "angle")
    assert "says that its axes are" in refused("out.zarr", "in.nxs:/data/counts", "--axes", "0,1", "--force")


@pytest.mark.parametrize("target", ["out.h5", "out.nc", "out.zarr"])
def test_two_writers_at_once(command, monkeypatch, target):
    np.save("in.npy", X)
    copy, threads = values.copy, []

    def run(name):
        options = Options(None, None, "C", None, {"alpha": 1, "bias": 0}, -1, None)
        transpose_file("in.npy", f"{target}:/new/{name}", options, 1 << 28, False, lambda *_: None)

    def start_another(*arguments):
        """The second writer finishes now, unless it must wait for the first."""
        if not threads:
            threads.append(threading.Thread(target=run, args="b"))
            threads[0].start()
            threads[0].join(0.3)
        copy(*arguments)

    monkeypatch.setattr(values, "copy", start_another)
    run("a")
    threads[0].join()
    for name in "ab":
        assert command("transpose", f"{target}:/new/{name}", f"{name}.npy")[0] == 0
        assert_same(np.load(f"{name}.npy"), X)
    assert not list(Path().rglob(".*lock")) + list(Path().rglob(".cuttpy*"))


def test_a_writer_that_takes_no_lock_is_seen(command, monkeypatch):
    np.save("in.npy", X)
    monkeypatch.setattr(values, "copy", lambda *_: np.save("out.npy", 7))
    assert "another program changed out.npy" in command("transpose", "in.npy", "out.npy")[1]
    assert np.load("out.npy") == 7


def test_a_target_that_holds_the_source(refused):
    np.save("raw.npy", X)
    with h5py.File("frames.h5", "w") as file:
        file["x"] = X
    with h5py.File("in.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[...] = h5py.VirtualSource("frames.h5", "x", X.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", X.shape, X.dtype, external=[("raw.npy", 128, X.nbytes)])
        file["link"] = h5py.ExternalLink("frames.h5", "x")
    for source, target in ("virtual", "frames.h5:/x"), ("link", "frames.h5:/x"), ("external", "raw.npy"):
        assert "the input itself" in refused(f"in.h5:/{source}", target, "--force")


def test_a_target_that_cannot_be_seen_or_written(refused):
    np.save("in.npy", X)
    with h5py.File("out.h5", "w") as file:
        file["link"] = h5py.ExternalLink("offline.h5", "x")
    assert "--force" in refused("in.npy", "out.h5:/link")
    assert "is not a group" in refused("in.npy", "out.h5:/link/x", "--force")
    zarr.create_array("out.zarr", data=X)
    for path in "out.zarr/zarr.json", "out.zarr":
        os.chmod(path, 0o555)
        assert "read-only" in refused("in.npy", "out.zarr", "--force")
        os.chmod(path, 0o755)


@pytest.mark.parametrize("name", ["out.h5", "out.nc"])
def test_a_file_keeps_its_identity(transpose, refused, monkeypatch, name):
    np.save("in.npy", X)
    transpose(f"in.npy {name}:/a")
    os.chmod(name, 0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(name, *owner)
    transpose(f"in.npy {name}:/b")
    assert (os.stat(name).st_uid, os.stat(name).st_gid, os.stat(name).st_mode & 0o777) == (*owner, 0o640)
    os.link(name, "twin")
    assert "hard links" in refused("in.npy", f"{name}:/c")
    os.unlink("twin")
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "chown", lambda *_: None)
        assert "would lose its owner" in refused("in.npy", f"{name}:/c")


def test_a_file_keeps_its_extended_attributes(transpose):
    np.save("in.npy", X)
    transpose("in.npy out.h5:/a")
    try:
        os.setxattr("out.h5", "user.run", b"42")
    except (OSError, AttributeError):
        pytest.skip("needs a file system with extended attributes")
    transpose("in.npy out.h5:/b")
    assert os.getxattr("out.h5", "user.run") == b"42"


@pytest.mark.parametrize(
    ("plugin", "settings"),
    [("Bitshuffle", {}), ("LZ4", {}), ("Zstd", {"clevel": 7}), ("Blosc", {"cname": "zstd"}), ("Blosc2", {})],
)
def test_plug_in_filters(transpose, plugin, settings):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    hdf5plugin.register()  # in place of netCDF4's filters, which h5py may have found first
    codec = getattr(hdf5plugin, plugin)(**settings)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=X, chunks=(2, 50), **codec)
    transpose("in.h5 out.h5 --dtype f8")
    transpose("in.h5 out.zarr")
    with h5py.File("out.h5") as file:
        assert file["data"].id.get_create_plist().get_filter(0)[0] == codec.filter_id
    assert_same(h5("out.h5"), X.T.astype("f8"))
    assert_same(zarr.open_array("out.zarr")[...], X.T)


def test_plug_in_filters_in_a_fresh_process_and_without_the_plug_in(tmp_path):
    codec = pytest.importorskip("hdf5plugin").Bitshuffle()
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("data", data=X, **codec)

    def run(start):
        script = f"import sys; {start}; from cuttpy._cli import main; main()"
        words = [sys.executable, "-Pc", script, "transpose", "in.h5", "out.npy"]
        environment = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True).stderr

    assert "needs the HDF5 filter bitshuffle: pip install hdf5plugin" in run(
        "sys.modules['hdf5plugin'] = None"
    )
    assert run("pass") == ""
    assert_same(np.load(tmp_path / "out.npy"), X.T)


def test_a_lossy_hdf5_filter_is_left_behind(transpose):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=X / 2, scaleoffset=0)
    transpose("in.h5 out.h5 --alpha 0.001")
    assert_same(h5("out.h5"), X.T / 2 * 0.001)


def test_large_attributes_and_errors_without_a_number(transpose, refused, monkeypatch):
    zarr.create_array("in.zarr", data=X, attributes={"table": list(range(20_000))})
    transpose("in.zarr out.h5")
    with h5py.File("out.h5") as file:
        assert file["data"].attrs["table"].tolist() == list(range(20_000))

    def fail(*_):
        raise OSError("the filter failed")

    monkeypatch.setattr(values, "copy", fail)
    assert refused("in.zarr", "out.npy") == "cuttpy: cannot copy in.zarr to out.npy: the filter failed"


def test_strings_go_through_every_format(transpose):
    words = np.array([["a", "", "né"], ["=1+1", "NaN", "long " * 9]], np.dtypes.StringDType())
    zarr.create_array("0.zarr", data=words)
    for step in "0.zarr 1.zarr", "1.zarr 2.h5", "2.h5 3.nc", "3.nc 4.h5", "4.h5 5.zarr":
        transpose(step)
    assert zarr.open_array("5.zarr")[...].tolist() == words.T.tolist()
    for dtype in "U2", "S2":
        np.save("in.npy", x := np.array([["a", "bc", ""]], dtype))
        transpose("in.npy out.nc --force")
        assert decoded("out.nc", "data").values.tolist() == x.T.tolist()


def test_matlab_files_and_master_files(transpose, refused):
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file.update({"x": X, "#refs#/a": [0]})
    with open("in.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with h5py.File("master.h5", "w") as file:
        file["entry/data/data_000001"] = h5py.ExternalLink("in.mat", "x")
    for source in "in.mat", "master.h5":
        transpose(f"{source} out.npy --force")
        assert_same(np.load("out.npy"), X.T)
    os.rename("in.mat", "away")
    assert "is a link to in.mat:x, which cannot be opened" in refused("master.h5", "other.npy")
    Path("old.mat").write_bytes(b"MATLAB 5.0 MAT-file" + bytes(200))
    assert "save it with -v7.3" in refused("old.mat", "other.npy")


def test_zarr_attributes_are_valid_json(transpose):
    write_netcdf(X / 2, np.nan, actual_range=[0, np.inf], missing_value=np.nan, remark="NaN")
    transpose("in.nc out.zarr")
    text = Path("out.zarr/zarr.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["attributes"]["actual_range"] == [0, "Infinity"]
    transpose("out.zarr back.nc")
    with netCDF4.Dataset("back.nc") as file:
        assert (file["data"].actual_range.tolist(), file["data"].remark) == ([0, np.inf], "NaN")


@pytest.mark.parametrize(("scale", "stored"), [(0.5, "i2"), (0.01, "f4")])
def test_float32_packing_decodes_the_same_from_zarr(transpose, scale, stored):
    write_netcdf(X.astype("i2"), 2, scale_factor=np.float32(scale), add_offset=np.float32(273))
    transpose("in.nc out.zarr --axes x,y")
    xr.testing.assert_identical(decoded("out.zarr"), decoded("in.nc").T)
    assert zarr.open_array("out.zarr/v").dtype == stored


def test_a_character_fill_value(transpose, refused):
    write_netcdf(np.array([[b"a", b"b"], [b"-", b""]]), b"-")
    transpose("in.nc out.zarr --axes y,...")
    xr.testing.assert_identical(decoded("out.zarr"), decoded("in.nc"))
    zarr.create_group("three.zarr", zarr_format=3)
    assert "has missing text" in refused("in.nc:/v", "three.zarr:/v", "--axes", "0,1")
    write_netcdf(np.array([[b"a", b"b"], [b"c", b""]]), b"-")
    transpose("in.nc:/v three.zarr:/v --axes 0,1")
    assert decoded("three.zarr").values.tolist() == [b"ab", b"c"]


def test_a_process_that_can_start_no_thread(transpose, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    with h5py.File("in.h5", "w") as file:
        file["data"] = x = np.arange(90_000).reshape(300, 300)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that the progress bar is drawn
    transpose("in.h5 out.npy --memory 256KiB")
    assert_same(np.load("out.npy"), x.T)
