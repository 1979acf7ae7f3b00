"""The command on HDF5 and zarr."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

from cuttpy._engine import transfer

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
X = random_bytes((12, 20, 30), np.uint16)
ATTRIBUTES = {
    "units": "µm",
    "gain": np.float32(0.5),
    "steps": np.int16([1, 2]),
    "on": True,
    "names": ["a", "b"],
}
AS_JSON = {"units": "µm", "gain": 0.5, "steps": [1, 2], "on": True, "names": ["a", "b"]}
PLACES = {"npy": "{}.npy", "hdf5": "{}.h5:/run/frames", "zarr": "{}.zarr"}


@pytest.fixture(autouse=True)
def sources(command):
    np.save("in.npy", X)
    with h5py.File("in.h5", "w") as file:
        options = {"chunks": (2, 20, 30), "compression": 7, "fillvalue": 9}
        dataset = file.create_dataset("run/frames", data=X, **options)
        dataset.attrs.update(ATTRIBUTES)
        for dimension, label in zip(dataset.dims, "tyx", strict=True):
            dimension.label = label
    options = {"compressors": zarr.codecs.GzipCodec(level=7), "fill_value": 9, "dimension_names": list("tyx")}
    zarr.create_array("in.zarr", data=X, chunks=(2, 20, 30), attributes=AS_JSON, **options)


def load(place):
    path, _, name = place.partition(":")
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return file[name][...]
    return np.load(path) if path.endswith(".npy") else zarr.open_array(path, path=name, mode="r")[...]


@pytest.mark.parametrize(("source", "target"), list(itertools.product(PLACES, repeat=2)))
def test_every_pair_keeps_what_it_can(command, source, target):
    out = PLACES[target].format("out")
    assert command("transpose", PLACES[source].format("in"), out, "--axes", "1,2,0") == (0, "")
    assert_same(load(out), X.transpose(1, 2, 0))
    if "npy" in (source, target):
        return
    if target == "zarr":
        array = zarr.open_array(out)
        assert (array.chunks, array.fill_value, dict(array.attrs)) == ((20, 30, 2), 9, AS_JSON)
        assert array.compressors == (zarr.codecs.GzipCodec(level=7),)
        assert array.metadata.dimension_names == tuple("yxt")
        return
    with h5py.File("out.h5") as file:
        dataset = file["run/frames"]
        assert (dataset.chunks, dataset.fillvalue, dataset.compression_opts) == ((20, 30, 2), 9, 7)
        assert [dimension.label for dimension in dataset.dims] == list("yxt")
        assert {name: np.asarray(dataset.attrs[name]).tolist() for name in ATTRIBUTES} == AS_JSON
        assert dataset.attrs["gain"].dtype == ("f4" if source == "hdf5" else "f8")


@pytest.mark.parametrize("words", [["5,6,-1"], ["5", "6", "100"], ["(5, 6, 12)"], ["5x6x12"]], ids=" ".join)
def test_chunks(command, words):
    assert command("transpose", "in.npy", "out.zarr/", "--axes", "1,2,0", "--chunks", *words)[0] == 0
    assert zarr.open_array("out.zarr").chunks == (5, 6, 12)


@pytest.mark.parametrize(
    "source",
    ["in.h5", "in.h5:run/frames", "in.h5::/run", "in.h5/run/frames", "scan.nc:/run/frames/", "in.zarr/"],
)
def test_sources_as_people_name_them(command, source):
    os.link("in.h5", "scan.nc")
    assert command("transpose", source, "out.npy")[0] == 0
    assert_same(load("out.npy"), X.T)


@pytest.mark.needs("xarray")
def test_xarray_reads_what_came_from_hdf5_with_cf_attributes(command):
    import xarray as xr

    with h5py.File("a.nc", "w") as file:
        for name, dtype in ("floats", "f4"), ("packed", "i2"):
            dataset = file.create_dataset(name, data=np.array([[-9, 2], [4, 6]], dtype))
            dataset.attrs.update(_FillValue=np.array([-9], dtype), scale_factor=[0.5], units="mm")
            dataset.dims[0].label, dataset.dims[1].label = "yx"
    for source, target, *options in [
        ("floats", "floats"),
        ("packed", "packed"),
        ("packed", "widened", "--dtype", "float32"),
        ("packed", "doubled", "--dtype", "float32", "--alpha", "2"),
    ]:
        assert command("transpose", f"a.nc:/{source}", f"a.zarr:/{target}", *options)[0] == 0
    for name, values in xr.open_zarr("a.zarr", chunks=None, consolidated=False).items():
        np.testing.assert_array_equal(values / (1 + (name == "doubled")), [[np.nan, 2], [1, 3]])
        assert values.attrs == {"units": "mm"}
    assert command("transpose", "a.zarr:/floats", "back.h5")[0] == 0
    with h5py.File("back.h5") as file:
        assert file["floats"].attrs["_FillValue"] == -9


def test_a_dataset_joins_a_file_that_is_there(command):
    assert command("transpose", "in.h5:/run/frames", "in.h5:/run/series")[0] == 0
    assert command("transpose", "in.npy", "in.h5:/run/series", "--axes", "1,0,2", "--force")[0] == 0
    assert command("transpose", "in.h5:/run/frames", "out.h5")[0] == 0
    assert_same(load("in.h5:/run/frames"), X)
    assert_same(load("in.h5:/run/series"), X.transpose(1, 0, 2))
    assert_same(load("out.h5:/run/frames"), X.T)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_an_array_joins_a_group_that_is_there(command, version):
    zarr.open_group("all.zarr", zarr_format=version).create_array("old", data=X)
    zarr.consolidate_metadata("all.zarr")
    assert command("transpose", "in.h5", "all.zarr:/new/series")[0] == 0
    assert command("transpose", "all.zarr/new/series", "all.zarr/old", "--axes", "1,0,2", "--force")[0] == 0
    group = zarr.open_consolidated("all.zarr")
    assert_same(group["new/series"][...], X.T)
    assert_same(group["old"][...], X.transpose(1, 2, 0))
    assert group["old"].metadata.zarr_format == version
    names = group["old"].attrs["_ARRAY_DIMENSIONS"] if version == 2 else group["old"].metadata.dimension_names
    assert list(names) == list("yxt")
    assert not list(Path().rglob(".cuttpy*"))


def test_what_has_no_twin_in_the_other_format(command):
    with h5py.File("odd.h5", "w") as file:
        file["t"] = np.arange(12)
        dataset = file.create_dataset("x", data=X.astype(">u2"), compression=3, shuffle=True)
        dataset.dims[0].attach_scale(file["t"])
        dataset.attrs.update(fixed=np.bytes_("abc"), nothing=h5py.Empty("f4"))
    assert command("transpose", "odd.h5:/x", "odd.zarr")[0] == 0
    array = zarr.open_array("odd.zarr", mode="r+")
    assert (array[...] == X.T).all()
    assert array.metadata.dimension_names == (None, None, "t")
    assert dict(array.attrs) == {"fixed": "abc", "nothing": None}
    assert array.compressors[0].to_dict()["configuration"].items() >= {"cname": "zlib", "clevel": 3}.items()
    array.attrs["nested"] = {"a": [1, None]}
    assert command("transpose", "odd.zarr", "back.h5:/x")[0] == 0
    with h5py.File("back.h5") as file:
        assert (file["x"].attrs["nested"], file["x"].shuffle) == ('{"a": [1, null]}', True)


def test_shards_follow_their_axes(command):
    # With `data=`, zarr 3.1.0 writes the chunks of one shard at once, and loses some.
    zarr.create_array("big.zarr", shape=X.shape, dtype=X.dtype, chunks=(2, 10, 15), shards=(6, 20, 30))[:] = X
    assert command("transpose", "big.zarr", "out.zarr") == (0, "")
    assert_same(load("out.zarr"), X.T)
    assert (zarr.open_array("out.zarr").shards, zarr.open_array("out.zarr").chunks) == (
        (30, 20, 6),
        (15, 10, 2),
    )


@pytest.mark.parametrize("x", [np.float32(2), np.zeros((3, 0)), np.array([[b"ab", b"c"]])], ids=repr)
@pytest.mark.filterwarnings("ignore:The data type")
def test_odd_arrays_go_round(command, x):
    np.save("0.npy", x)
    for source, target in itertools.pairwise(["0.npy", "1.h5", "2.zarr", "3.h5", "4.npy"]):
        assert command("transpose", source, target)[0] == 0
    assert_same(np.load("4.npy"), np.asarray(x))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in.h5:/frames out.npy", "in.h5 has no /frames; it holds /run/frames"),
        ("two.h5 out.npy", "holds /a, /b; choose one, as in two.h5:/a"),
        ("two.h5:/b out.npy", "varying length"),
        ("none.h5:/x out.npy", "none.h5: No such file"),
        ("text.h5 out.npy", "not an HDF5 file"),
        ("in.npy:/x out.npy", "holds one array"),
        ("folder out.npy", "not a zarr store"),
        ("in.zarr:/x out.npy", "is one array"),
        ("in.h5 in.h5:/run/frames --force", "the input itself"),
        ("in.h5 in.h5 --force", "the input itself"),
        ("in.zarr ./in.zarr/ --force", "the input itself"),
        ("in.npy in.h5:/run/frames", "--force"),
        ("in.npy in.zarr", "--force"),
        ("in.npy in.h5:/run --force", "is a group"),
        ("in.npy in.h5:/run/frames/x --force", "is not a group"),
        ("in.npy text.h5 --force", "not an HDF5 file"),
        ("in.npy group.zarr --force", "is a group"),
        ("in.npy folder.zarr --force", "never replaced"),
        ("in.npy in.zarr:/x --force", "not a zarr group"),
        ("in.npy group.zarr:/../x", "'..'"),
        ("in.npy nowhere/out.zarr", "nowhere/out.zarr: No such file"),
        ("in.npy out.h5 --chunks 1,2", "has 2 entries"),
        ("in.npy out.h5 --chunks 1,0,2", "positive lengths"),
        ("in.npy out.zarr --order F", "applies to a .npy target"),
    ],
)
def test_what_is_refused(refused, words, cause):
    with h5py.File("two.h5", "w") as file:
        file.update(a=X, b=["some", "words"])
    Path("text.h5").write_text("notes")
    for name in "folder", "folder.zarr":
        os.mkdir(name)
        Path(name, "notes").touch()
    zarr.open_group("group.zarr")
    assert cause in refused(*words.split())


@pytest.mark.parametrize("target", ["in.h5:/run/frames", "in.h5:/b", "new.h5", "in.zarr", "new.zarr:/a/b"])
def test_a_failed_run_leaves_what_was_there(refused, monkeypatch, target):
    write = transfer.Endpoint.write

    def fail(*arguments):
        write(*arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(transfer.Endpoint, "write", fail)
    assert "No space left" in refused("in.npy", target, "--force")


def test_a_write_that_fails_inside_hdf5_gets_one_line():
    script = (
        "import resource, cuttpy._cli as c; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); c.main()"
    )
    ended = subprocess.run(
        [sys.executable, "-BPc", script, "transpose", "in.npy", "out.h5", "--chunks=10,10,12"],
        capture_output=True,
    )
    assert (ended.returncode, ended.stderr) == (1, b"cuttpy: out.h5: File too large\n")
    assert sorted(os.listdir()) == ["in.h5", "in.npy", "in.zarr"]


def test_too_little_memory_names_the_least(command, refused):
    zarr.create_array("wide.zarr", shape=(2, 3000, 4000), chunks=(1, 3000, 4000), dtype="u1")
    words = "wide.zarr", "out.npy", "--axes", "0,2,1", "--memory"
    least = refused(*words, "1MiB").rpartition("would do is ")[2]
    assert command("transpose", *words, least)[0] == 0


def test_a_damaged_chunk_gets_one_line(refused):
    chunk = Path("in.zarr/c/3/0/0")
    chunk.write_bytes(chunk.read_bytes()[:-50])
    assert "cannot copy in.zarr" in refused("in.zarr", "out.h5")


def test_the_libraries_are_optional(command, refused, monkeypatch):
    for name in "h5py", "zarr":
        monkeypatch.setitem(sys.modules, name, None)
    assert "needs h5py: pip install" in refused("in.h5", "out.npy")
    assert "needs zarr: pip install" in refused("in.npy", "out.zarr")
    assert command("transpose", "in.npy", "out.npy")[0] == 0
