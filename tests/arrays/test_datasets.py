import os
import re
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import arrays_for_tests as reference
import devices
import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes
from datasets_for_tests import Counted
from fuzzing.datasets import check

import cuttpy
from cuttpy._engine import transfer

FRAMES = random_bytes((96, 128, 160), np.uint32)
SERIES = FRAMES.transpose(1, 2, 0)
SMALL = FRAMES[:9, :10, :11].copy()


def series(chunks=(16, 32, 96)):
    return Counted(np.zeros(SERIES.shape, SERIES.dtype), chunks)


@pytest.fixture(params=["h5py", "zarr", "zarr in memory", "memmap"])
def make(request, tmp_path):
    """Takes a name, values and chunks. With only a name, it opens that dataset again, for reading."""
    library = np if request.param == "memmap" else pytest.importorskip(request.param.split()[0])
    files, stores = [], {}

    def h5py(name, values=None, chunks=None):
        files.append(library.File(tmp_path / name, "r" if values is None else "w"))
        if values is None:
            return files[-1]["x"]
        return files[-1].create_dataset("x", data=values, chunks=chunks, compression=chunks and "lzf")

    def zarr(name, values=None, chunks=None):
        store = tmp_path / name if request.param == "zarr" else stores.setdefault(name, {})
        if values is None:
            return library.open_array(store, mode="r")
        return library.create_array(store, data=np.array(values), chunks=chunks or "auto", compressors=None)

    def memmap(name, values=None, chunks=None):
        if values is not None:
            np.save(tmp_path / f"{name}.npy", values)
        return np.load(tmp_path / f"{name}.npy", "r" if values is None else "r+")

    yield {"h5py": h5py, "memmap": memmap}.get(request.param, zarr)
    for file in files:
        file.close()


def test_any_pattern_between_any_two_stores():
    for seed in range(100):
        check(seed, devices.Host(), 60_000)


def test_each_library_on_either_side(make):
    x, out = make("x", FRAMES, (4, 128, 160)), make("out", np.zeros_like(SERIES), (32, 40, 96))
    assert cuttpy.transpose(x, "t y x -> y x t", out=out, memory="2MiB") is out
    assert_same(np.asarray(out[...]), SERIES)
    result = cuttpy.transpose(out, (2, 0, 1), memory="2MiB")
    assert type(result) is np.ndarray
    assert_same(result, FRAMES)
    cuttpy.transpose(FRAMES[::-1], (1, 2, 0), out=out, memory="2MiB")
    assert_same(np.asarray(out[...]), SERIES[..., ::-1])


@pytest.mark.parametrize("shape", [(), (3, 0), (1,)], ids=str)
def test_datasets_with_one_item_or_none(make, shape):
    x, out = make("x", np.full(shape, 2.0)), make("out", np.ones(shape[::-1]))
    cuttpy.transpose(x, out=out, alpha=2, beta=3, memory="1MiB")
    assert_same(np.asarray(out[...]), np.full(shape[::-1], 7.0))


def test_a_source_that_is_also_the_target(make):
    cube = SMALL[:, :9, :9].copy()
    x = make("x", cube)
    for source in x, make("x"):
        for memory in None, "1MiB":
            with pytest.raises(ValueError, match=r"is the input itself|overlaps the input"):
                cuttpy.transpose(source, out=x, memory=memory)
    twin = make("twin", cube)
    cuttpy.transpose(make("x"), out=twin)
    assert_same(np.asarray(x[...]), cube)
    assert_same(np.asarray(twin[...]), cube.T)
    with pytest.raises(ValueError, match="is the input itself"):
        cuttpy.transpose(make("x"), out=x)


def test_two_parts_of_one_mapped_file(tmp_path):
    np.arange(8192, dtype="i4").tofile(tmp_path / "file")
    x, out, shifted = (np.memmap(tmp_path / "file", "i4", "r+", at, (64, 64)) for at in (0, 16384, 16380))
    with pytest.raises(ValueError, match="overlaps it in the same file"):
        cuttpy.transpose(x, out=shifted, memory="1MiB")
    assert_same(
        np.asarray(cuttpy.transpose(x, out=out, memory="1MiB")), np.arange(4096, dtype="i4").reshape(64, 64).T
    )


def test_a_mapping_that_is_copied_on_write_keeps_its_changes(tmp_path):
    np.save(tmp_path / "x.npy", SMALL)
    x = np.load(tmp_path / "x.npy", "c")
    x += 1
    for _ in range(2):
        assert_same(cuttpy.transpose(x, memory=1000), SMALL.T + 1)


@pytest.mark.parametrize(
    ("chunks", "memory"),
    [((16, 32, 96), "2MiB"), ((16, 32, 96), "1GiB"), ((128, 160, 3), "2MiB"), ((50, 70, 45), "3MiB")],
)
def test_each_chunk_is_read_once_and_written_once(chunks, memory):
    x, out = Counted(FRAMES, (2, 128, 160)), series(chunks)
    cuttpy.transpose(x, (1, 2, 0), out=out, memory=memory)
    assert_same(out.values, SERIES)
    assert (x.reads == 1).all()
    assert (out.writes == 1).all()
    assert not out.reads.any()


def test_the_temporary_file_is_made_only_where_it_pays_and_fits(monkeypatch):
    spills, spill = [], transfer.Spill
    monkeypatch.setattr(transfer, "Spill", lambda file, *rest: spills.append(file) or spill(file, *rest))
    cuttpy.transpose(Counted(FRAMES, (48, 32, 32)), (1, 2, 0), out=series(), memory="2MiB")
    assert not spills
    cuttpy.transpose(Counted(FRAMES, (1, 128, 160)), (1, 2, 0), out=series(), memory="2MiB")
    assert [file.closed for file in spills] == [True]

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=FRAMES.nbytes - 1))
    x, out = Counted(FRAMES, (1, 128, 160)), series()
    cuttpy.transpose(x, (1, 2, 0), out=out, memory="2MiB")
    assert (len(spills), out.writes.max()) == (1, 1)
    assert x.reads.min() > 1
    assert_same(out.values, SERIES)


def test_reading_overlaps_writing_unless_one_thread_is_asked_for():
    meeting = threading.Barrier(2, timeout=20)

    class Source(Counted):
        def __getitem__(self, index):
            if index[0].start >= 48 and not self.reads[48:].any():
                meeting.wait()
            return super().__getitem__(index)

    class Target(Counted):
        def __setitem__(self, index, values):
            if index[0].stop == 48:
                meeting.wait()
            super().__setitem__(index, values)

    x, out = Source(FRAMES, (1, 128, 160)), Target(np.zeros((96, 160, 128), "u4"), (12, 160, 128))
    cuttpy.transpose(x, (0, 2, 1), out=out, memory="8MiB")
    assert x.threads == {threading.get_ident()}
    out = series()
    cuttpy.transpose(Counted(FRAMES), (1, 2, 0), out=out, memory="2MiB", threads=1)
    assert out.threads == {threading.get_ident()}


@pytest.mark.parametrize(("side", "error"), [("reads", KeyboardInterrupt), ("writes", OSError)])
def test_a_failure_on_either_side_stops_both(side, error):
    class Failing(Counted):
        def _count(self, counts, index):
            if counts is getattr(self, side) and counts.any():
                raise error
            super()._count(counts, index)

    x, out = Failing(FRAMES, (1, 128, 160)), Failing(np.zeros_like(FRAMES), (1, 128, 160))
    with pytest.raises(error):
        cuttpy.transpose(x, (0, 1, 2), out=out, memory="1MiB")
    assert not x.reads.all()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("cuttpy-writer")]


def test_plan_reads_nothing():
    x, out = Counted(SMALL, (1, 10, 11)), Counted(np.zeros_like(SMALL.T))
    planned = cuttpy.plan(x, out=out)
    assert planned.key == cuttpy.plan(SMALL).key
    assert not x.reads.any()
    assert planned.execute(x, out=out) is out
    assert_same(out.values, SMALL.T)


def test_the_other_operations_read_what_they_need():
    x = Counted(FRAMES, (8, 8, 40))
    assert_same(cuttpy.diagonal(x, 3, 1, 0), FRAMES.diagonal(3, 1, 0))
    assert not x.reads[:, 12:].any()
    assert_same(cuttpy.diagonal(x, 200), FRAMES.diagonal(200))
    x = Counted(SMALL)
    assert_same(cuttpy.ascontiguousarray(x), SMALL)
    assert cuttpy.asfortranarray(x).flags.f_contiguous
    assert_same(cuttpy.transpose_grad(x, (2, 0, 1)), SMALL.transpose(1, 2, 0))
    assert_same(
        cuttpy.rearrange(x, "a (b c) d -> (c a) b d", c=2),
        cuttpy.rearrange(SMALL, "a (b c) d -> (c a) b d", c=2),
    )
    where = (9, 10, 11, 12), 0, 2, 3
    assert_same(cuttpy.diagonal_grad(x, *where), reference.diagonal_grad(SMALL, *where))


def test_what_is_refused_before_anything_is_touched(make):
    x, out = Counted(SMALL), Counted(np.zeros_like(SMALL.T))
    make("closed", SMALL.T)
    for keywords, error, cause in [
        ({"out": Counted(SMALL)}, ValueError, "out has shape"),
        ({"out": out, "dtype": "f4"}, (ValueError, TypeError), "dtype|convert"),
        ({"out": np.broadcast_to(SMALL.T, SMALL.T.shape)}, ValueError, "read-only"),
        ({"out": out, "memory": "lots"}, ValueError, "not a size"),
        ({"out": out, "memory": 0}, ValueError, "too little"),
        ({"out": out, "stream": 1}, ValueError, "on the host"),
        ({"out": out, "chunks": 2}, TypeError, "applies to Dask"),
        ({"copy": False}, ValueError, "copy=False"),
    ]:
        with pytest.raises(error, match=cause):
            cuttpy.transpose(x, **keywords)
    with pytest.raises(TypeError, match="lose the mask"):
        cuttpy.transpose(np.ma.masked_array(SMALL, SMALL.max() == SMALL), out=out)
    with pytest.raises(TypeError, match="only transpose writes"):
        cuttpy.diagonal(SMALL, out=out)
    with pytest.raises(ValueError, match="not a size"):
        cuttpy.transpose(SMALL, memory="lots")
    assert not (x.reads.any() or out.writes.any())


@pytest.mark.parametrize("name", ["h5py", "zarr"])
def test_a_read_only_target(name, tmp_path):
    library, path = pytest.importorskip(name), tmp_path / "out"
    if name == "zarr":
        library.create_array(path, data=SMALL)
        out = library.open_array(path, mode="r")
    else:
        with library.File(path, "w") as file:
            file["x"] = SMALL
        out = library.File(path)["x"]
    with pytest.raises(ValueError, match="out is read-only"):
        cuttpy.transpose(SMALL, (0, 1, 2), out=out)


def test_too_little_memory_for_a_chunk_names_the_least():
    x = Counted(np.broadcast_to(np.uint8(1), (2, 4000, 4000)), (1, 4000, 4000))
    with pytest.raises(ValueError, match="too little for chunks of 15625KiB") as refusal:
        cuttpy.transpose(x, memory="1MiB")
    least = int(re.search(r"would do is (\d+)MiB", str(refusal.value))[1])
    with pytest.raises(ValueError, match="too little"):
        cuttpy.transpose(x, memory=f"{least - 1}MiB")
    assert cuttpy.transpose(x, memory=f"{least}MiB").all()
    assert x.reads.max() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("options", [{}, {"userblock_size": 512}, {"libver": "latest"}], ids=str)
def test_uncached_hdf5_frames_are_read_in_parts(tmp_path, options):
    h5py, expected = pytest.importorskip("h5py"), FRAMES.astype(">u4")
    expected[5] = 7

    def transposed(x):
        """The bytes that it read."""
        counters, out = Path("/proc/self/io"), Counted(np.zeros(SERIES.shape, ">u4"), (32, 160, 96))
        before = int(counters.read_text().split()[1])
        cuttpy.transpose(x, (1, 2, 0), out=out, memory="6MiB")
        assert_same(out.values, expected.transpose(1, 2, 0))
        return int(counters.read_text().split()[1]) - before

    with h5py.File(tmp_path / "file", "w", **options) as file:
        x = file.create_dataset("x", FRAMES.shape, ">u4", chunks=(1, 128, 160), fillvalue=7)
        x[:5], x[6:] = FRAMES[:5], FRAMES[6:]
        transposed(x)  # some frames are still only in HDF5's cache
    with h5py.File(tmp_path / "file", rdcc_nbytes=0) as file:
        assert transposed(file["x"]) < FRAMES.nbytes * 1.5  # whole frames would be read twice or more


def test_text_and_records_in_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    words = np.array([[b"a", b"bc", b""], [b"def", b"g", b"hi"]], object)
    records = random_bytes((2, 3), [("a", ">u2"), ("b", "i4", (2,))])
    with h5py.File(tmp_path / "file", "w") as file:
        for name, values, dtype in ("words", words, h5py.string_dtype()), ("records", records, records.dtype):
            x, out = (
                file.create_dataset(name, data=values, dtype=dtype),
                file.create_dataset(f"{name}.T", (3, 2), dtype),
            )
            cuttpy.transpose(x, out=out, memory=40)
            assert (out[...] == values.T).all()


def test_a_sharded_target_is_written_by_whole_shards(tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    out = zarr.create_array(
        tmp_path, shape=SERIES.shape, dtype="u4", chunks=(32, 40, 48), shards=(64, 80, 96)
    )
    keys, store = [], zarr.storage.LocalStore.set
    monkeypatch.setattr(zarr.storage.LocalStore, "set", lambda *args: keys.append(args[1]) or store(*args))
    cuttpy.transpose(Counted(FRAMES, (1, 128, 160)), (1, 2, 0), out=out, memory="3MiB")
    assert len(keys) == len(set(keys)) == 4
    assert_same(out[...], SERIES)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_zarr_still_leaves_out_blank_chunks(fill):
    zarr = pytest.importorskip("zarr")
    out = zarr.create_array({}, shape=(8, 8), chunks=(4, 4), dtype="f4", fill_value=fill)
    for blank in 0, 1:
        x = np.full((8, 8), fill, "f4")
        x[3::4, 3::4] = 1
        x[7, 3] = fill if blank else 1
        assert_same(cuttpy.transpose(x, out=out)[...], x.T)
        assert out.nchunks_initialized == 4 - blank


def test_a_dataset_that_unpacks_its_values_and_one_that_lies():
    class Packed:
        shape, dtype = SMALL.shape, SMALL.dtype

        def __getitem__(self, index):
            return SMALL[index] * 0.5

    with pytest.raises(TypeError, match=r"gave shape .* and dtype float64"):
        cuttpy.transpose(Packed())
    Packed.__array__ = lambda self, **_: self[...]
    assert_same(cuttpy.transpose(Packed()), SMALL.T * 0.5)


def test_tensors_and_dask_arrays_on_the_other_side():
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    values, tensor = SMALL.view("i4"), torch.zeros(SMALL.shape, dtype=torch.int32).permute(2, 1, 0)
    assert cuttpy.transpose(Counted(values), out=tensor) is tensor
    assert tensor._version
    assert_same(tensor.numpy(), values.T)
    for x in tensor, da.from_array(values.T, 4):
        assert_same(cuttpy.transpose(x, out=Counted(np.zeros_like(values))).values, values)
    narrow, wide = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3), Counted(np.zeros((3, 2), "f4"))
    assert_same(cuttpy.transpose(narrow, out=wide, dtype="f4").values, narrow.T.float().numpy())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_mapped_files_stay_within_memory(tmp_path, python):
    for name in "xy":
        with open(tmp_path / name, "wb") as file:
            file.truncate(128 << 20)
    growth = python(f"""
        import numpy as np, cuttpy
        import cuttpy._arrays.datasets  # Its code is no working memory.
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        x, out = (np.memmap({str(tmp_path)!r} + "/" + name, "f8", shape=(4096, 4096)) for name in "xy")
        x[5, 4000], before = 1, peak()
        cuttpy.transpose(x, out=out, memory="32MiB")
        print(peak() - before)
        assert out[4000, 5] == 1
    """)
    assert int(growth) << 10 < 48 << 20
    for name in "xy":
        os.unlink(tmp_path / name)
