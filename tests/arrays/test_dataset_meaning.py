"""What a dataset's own library reads from the target is the transpose of what it reads from the source."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from datasets_for_tests import Counted

import cuttpy

KELVIN = np.ma.masked_invalid([[280.25, np.nan, 273.0], [300.5, 250.75, 0.0]])
SQUARE = np.arange(36.0).reshape(6, 6)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def variable():
    """Makes a netCDF4 variable from a dtype, its dimensions, values and attributes."""
    with pytest.importorskip("netCDF4").Dataset("file.nc", "w") as file:
        for name, length in ("y", 2), ("x", 3), ("t", None):
            file.createDimension(name, length)

        def make(dtype, dimensions, values=None, fill=None, **attributes):
            made = file.createVariable(f"v{len(file.variables)}", dtype, tuple(dimensions), fill_value=fill)
            made.setncatts(attributes)
            if values is not None:
                made[...] = np.ma.MaskedArray(np.ma.filled(values, 0), np.ma.getmask(values))
            return made

        yield make


def assert_same_masked(found, expected):
    assert_same(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    assert_same(np.ma.filled(found, 0), np.ma.filled(expected, 0))


def test_a_netcdf_variable_gives_a_masked_result(variable):
    x = variable("i2", "yx", KELVIN, -999, scale_factor=0.25)
    assert_same_masked(cuttpy.transpose(x), KELVIN.T)
    assert_same_masked(cuttpy.transpose(x, order="F", bias=-273, dtype="f4"), (KELVIN.T - 273).astype("f4"))
    assert_same_masked(cuttpy.rearrange(x, "y x -> (x y)"), KELVIN.T.ravel())
    assert_same_masked(cuttpy.diagonal(x, 1), KELVIN.diagonal(1))
    assert_same_masked(cuttpy.transpose(variable("f4", "")), np.ma.masked_all((), "f4"))
    assert (x.mask, x.scale) == (True, True)
    x.set_auto_maskandscale(False)
    assert_same(cuttpy.transpose(x), x[...].T)


def test_netcdf_text_and_unsigned_bytes(variable):
    words, x = np.array([["a", "bc", ""], ["é", "g", "hi"]], object), variable(str, "yx")
    x[...] = words
    assert cuttpy.transpose(x, out=variable(str, "xy"))[...].tolist() == words.T.tolist()
    x = variable("i1", "yx", np.full((2, 3), 230, "u1"), _Unsigned="true")
    assert_same_masked(cuttpy.transpose(x, dtype="f4"), np.full((3, 2), 230, "f4"))


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [
        ("i2", -999, {"scale_factor": 0.25}),
        ("i2", -1, {"scale_factor": np.float32(0.125), "add_offset": np.float32(200)}),
        ("f8", 1e20, {}),
        ("f8", None, {"missing_value": -5.0}),
    ],
)
@pytest.mark.parametrize("dimensions", ["xy", "xt"])
def test_a_netcdf_variable_as_out(variable, dtype, fill, attributes, dimensions):
    packed = variable("i2", "yx", KELVIN, -999, scale_factor=0.25)
    for x in packed, KELVIN, *[KELVIN.filled(np.nan)] * (dtype == "i2"):
        out = variable(dtype, dimensions, None, fill, **attributes)
        assert cuttpy.transpose(x, out=out) is out
        assert_same_masked(out[...].astype("f8"), KELVIN.T)
    cuttpy.transpose(np.ones((2, 3)), out=out, alpha=2, beta=1)
    assert_same_masked(out[...].astype("f8"), KELVIN.T + 2)


def test_like_netcdf_variables_keep_their_stored_values(variable):
    packing = {"scale_factor": np.float32(1e-7), "add_offset": np.float32(1000)}
    x, out = variable("i2", "yx", **packing), variable("i2", "xy", **packing)
    x.set_auto_scale(False)
    x[...] = stored = np.arange(6, dtype="i2").reshape(2, 3)
    x.set_auto_scale(True)
    cuttpy.transpose(x, out=out).set_auto_maskandscale(False)
    assert_same(out[...], stored.T)


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [("i1", -1, {"scale_factor": 0.25}), ("f8", 0, {}), ("f8", None, {"valid_max": 300.0})],
)
def test_a_netcdf_out_that_cannot_hold_a_value_is_left_as_it_was(variable, dtype, fill, attributes):
    out = variable(dtype, "xy", np.ones((3, 2)), fill, **attributes)
    with pytest.raises(ValueError, match="out cannot hold the value"):
        cuttpy.transpose(KELVIN, out=out)
    assert (out[...] == 1).all()


def test_missing_values_in_an_out_that_has_no_mask(variable):
    x = variable("i2", "yx", np.ma.MaskedArray(KELVIN.filled(0), KELVIN.mask, "i2"), -999)
    floats = cuttpy.transpose(x, out=np.zeros((3, 2)), dtype="f8")
    assert_same(floats, np.trunc(KELVIN.filled(np.nan)).T)
    out = Counted(np.zeros((3, 2), "i2"))
    with pytest.raises(TypeError, match="x has missing values"):
        cuttpy.transpose(x, out=out)
    assert not out.writes.any()
    x[0, 1] = 4
    assert_same(cuttpy.transpose(x, out=out).values, x[...].data.T)


def test_a_variable_that_spans_several_netcdf_files():
    netcdf = pytest.importorskip("netCDF4")
    for name, row in zip("ab", KELVIN, strict=True):
        with netcdf.Dataset(name, "w", format="NETCDF3_CLASSIC") as file:
            file.createDimension("t", None), file.createDimension("x", 3)
            file.createVariable("v", "f8", ("t", "x"), fill_value=-1)[0] = row
    with netcdf.MFDataset(["a", "b"]) as files:
        assert_same_masked(cuttpy.transpose(files["v"]), KELVIN.T)


def test_masked_dask_chunks_keep_their_mask(variable):
    da = pytest.importorskip("dask.array")
    out = cuttpy.transpose(da.from_array(KELVIN, 2, asarray=False), out=variable("f8", "xy"))
    assert_same_masked(out[...], KELVIN.T)


def test_an_open_hdf5_file_is_read_as_it_now_is():
    h5py = pytest.importorskip("h5py")

    def append_and_transpose(name):
        x = file.create_dataset(name, (0, 128, 128), "u4", maxshape=(None, 128, 128), chunks=(1, 128, 128))
        for count in range(1, 20):
            x.resize(count, 0)
            x[-1] = count
            assert cuttpy.transpose(x)[5, 7].tolist() == list(range(1, count + 1))

    with h5py.File("file.h5", "w") as file, ThreadPoolExecutor(2) as pool:
        list(pool.map(append_and_transpose, "ab"))


def test_unwritten_chunks_read_as_h5py_reads_them():
    h5py = pytest.importorskip("h5py")
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File("file.h5", "w") as file:
        x = file.create_dataset("x", (256, 256), "f4", chunks=(16, 256), dcpl=properties)
        x[:16] = 7
        assert_same(cuttpy.transpose(x, memory="64KiB"), x[...].T)


def virtual(h5py, file, *source):
    layout = h5py.VirtualLayout(SQUARE.shape, SQUARE.dtype)
    layout[...] = h5py.VirtualSource(*source, SQUARE.shape)
    return file.create_virtual_dataset(f"v{len(file)}", layout)


def test_an_absent_source_of_a_virtual_dataset(tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    with h5py.File("100%.h5", "w") as file:
        file["x"] = SQUARE
    with h5py.File("file.h5", "w") as file:
        gone = virtual(h5py, file, "gone.h5", "x")
        for x, cause in [
            (gone, "gone.h5 cannot be found"),
            (virtual(h5py, file, ".", gone.name), "gone.h5 cannot be found"),
            (virtual(h5py, file, "100%%.h5", "y"), "has no dataset y"),
        ]:
            with pytest.raises(ValueError, match=cause):
                cuttpy.transpose(x)
        x = virtual(h5py, file, "/moved/100%%.h5", "x")
        monkeypatch.chdir(tmp_path.parent)
        assert_same(cuttpy.transpose(x), SQUARE.T)


def test_hdf5_aliases_of_the_source():
    h5py = pytest.importorskip("h5py")
    SQUARE.tofile("raw")
    with h5py.File("file.h5", "w") as file:
        file["x"] = SQUARE
        file.flush()
        x, view = file["x"], virtual(h5py, file, ".", "x")
        one, other = (file.create_dataset(name, (6, 6), "f8", external=[("raw", 0, 288)]) for name in "ab")
        mapping = np.memmap("file.h5", "f8", "r+", x.id.get_offset(), (6, 6))
        for pair in (view, x), (one, other), (one, np.memmap("raw", "f8", shape=(6, 6))), (x, mapping):
            for source, out in pair, pair[::-1]:
                with pytest.raises(ValueError, match="is the input itself"):
                    cuttpy.transpose(source, out=out)
        assert_same(cuttpy.transpose(view, out=one)[...], SQUARE.T)


@pytest.mark.needs("fsspec")
def test_a_zarr_folder_by_two_names(tmp_path):
    zarr = pytest.importorskip("zarr")
    x = zarr.create_array("all.zarr", name="x", data=SQUARE)
    (tmp_path / "link").symlink_to("all.zarr/x")
    for name in f"file://{tmp_path}/all.zarr/x", "link":
        with pytest.raises(ValueError, match="is the input itself"):
            cuttpy.transpose(x, out=zarr.open_array(name))


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(
    ("fill", "items"),
    [
        (complex(np.nan, 0), np.complex64(complex(np.nan, 3))),
        (np.nan, np.uint32(0x7FC00123).view("f4")),
        (0j, np.complex64(complex(-0.0, 0))),
        (None, np.array((-0.0, 0), "f4,i4")),
    ],
)
def test_zarr_chunks_that_only_look_blank(fill, items):
    zarr = pytest.importorskip("zarr")
    out = zarr.create_array({}, shape=(4, 4), chunks=(2, 2), dtype=items.dtype, fill_value=fill)
    x = np.full((4, 4), items)
    x[:2, :2] = out.fill_value
    assert_same(cuttpy.transpose(x, out=out)[...], x.T)


@pytest.mark.filterwarnings("ignore:The data type")
def test_zarr_3_cannot_hold_swapped_fields():
    x = np.ones((2, 2), ">f4,>i4")
    out = pytest.importorskip("zarr").create_array({}, shape=(2, 2), dtype=x.dtype)
    with pytest.raises(TypeError, match="byte order of fields"):
        cuttpy.transpose(x, out=out)


def test_the_chunks_of_coordinates_follow_their_dimensions():
    xr = pytest.importorskip("xarray")
    grid = xr.Variable(("y", "x"), np.ones((4, 6)), encoding={"chunks": (2, 3)})
    data = xr.Dataset({"rain": grid}, {"lat": grid})
    for x in data, data.rain:
        assert cuttpy.transpose(x, ("x", "y")).lat.encoding["chunks"] == (3, 2)
        assert x.lat.encoding["chunks"] == (2, 3)


def test_a_process_that_can_start_no_thread(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    x = random_bytes((64, 64, 64), "u4")
    assert_same(cuttpy.transpose(Counted(x, (1, 64, 64)), memory="256KiB"), x.T)
