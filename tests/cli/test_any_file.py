"""For random files, the target's reader decodes the transpose of what the source's reader decodes."""

import random
import warnings

import numpy as np
import pytest
from arrays_for_tests import assert_same

h5py, zarr, netCDF4, xr = map(pytest.importorskip, ["h5py", "zarr", "netCDF4", "xarray"])
numcodecs, hdf5plugin = map(pytest.importorskip, ["numcodecs", "hdf5plugin"])
SUFFIXES = {"netcdf3": "nc", "netcdf4": "nc", "hdf5": "h5", "zarr2": "zarr", "zarr3": "zarr", "npy": "npy"}


def draw_variable(rng, form):
    """Stored values, their dimensions, and the attributes that decode them."""
    dtype = np.dtype(rng.choice(["i1", "i2", "i4", "f4", "f8"] + ["u1", "u2", "i8"] * (form != "netcdf3")))
    shape = [rng.randint(1, 7) for _ in range(rng.randint(1, 3))]
    stored = np.random.default_rng(rng.getrandbits(32)).integers(0, 100, shape).astype(dtype)
    coding = {}
    if form != "npy":
        if rng.random() < 0.6:
            mark = dtype.type(rng.choice([1e20, np.nan, -9, 0] if dtype.kind == "f" else [0, 99, 127]))
            name = rng.choice(["_FillValue"] * 3 + ["missing_value"])
            coding["_FillValue" if np.isnan(mark) and "zarr" in form else name] = mark  # JSON has no NaN
            stored[stored % 5 == 1] = mark
        if dtype.kind in "iu" and rng.random() < 0.5:
            real = rng.choice([np.float32, np.float64])
            coding |= {
                "scale_factor": real(rng.choice([0.5, 0.01, -2])),
                "add_offset": real(rng.choice([0, 27.3])),
            }
        if dtype == "i1" and "missing_value" not in coding and rng.random() < 0.5:
            coding["_Unsigned"] = "true"
            stored[stored % 5 == 2] = -26
    return stored, ("t", "y", "x")[: len(shape)], coding


def write(rng, form, path, stored, dimensions, coding):
    chunks = tuple(rng.randint(1, n) for n in stored.shape)
    if form == "npy":
        np.save(path, stored.astype(stored.dtype.newbyteorder(rng.choice("<>")), rng.choice("CF")))
    elif form == "hdf5":
        filters = [{}, {"compression": "lzf"}, {"compression": 3, "shuffle": True}, hdf5plugin.Bitshuffle()]
        filters += [hdf5plugin.Blosc(), *[{"scaleoffset": 0}] * (stored.dtype.kind in "iu")]
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("v", data=stored, chunks=chunks, **rng.choice(filters))
            dataset.attrs.update(coding)
            for dimension, name in zip(dataset.dims, dimensions, strict=True):
                dimension.label = name
    else:
        data, encoding = xr.Dataset({"v": (dimensions, stored, coding)}), {}
        if "_FillValue" not in coding:
            encoding["_FillValue"] = None
        if form.startswith("zarr"):
            if form == "zarr2" and stored.dtype.kind in "iu" and rng.random() < 0.5:
                encoding["filters"] = [numcodecs.Delta(stored.dtype)]
            data.to_zarr(path, zarr_format=int(form[-1]), encoding={"v": encoding | {"chunks": chunks}})
        else:
            if form == "netcdf4":
                encoding |= rng.choice([{}, {"chunksizes": chunks}, {"zlib": True, "chunksizes": chunks}])
            version = {"netcdf3": "NETCDF3_64BIT", "netcdf4": "NETCDF4"}[form]
            data.to_netcdf(
                path, format=version, encoding={"v": encoding}, unlimited_dims=rng.choice([[], ["t"]])
            )


def read(form, path):
    """The stored values, the decoded ones with NaN for the missing, and the dimensions."""
    if form == "npy":
        return np.load(path), np.load(path), None
    if form == "hdf5":
        with h5py.File(path) as file:
            stored, dimensions = (
                file["v"][...],
                [each.label or f"{n}" for n, each in enumerate(file["v"].dims)],
            )
            coding = {name: value for name, value in file["v"].attrs.items() if name != "DIMENSION_LABELS"}
        return (
            stored,
            xr.decode_cf(xr.Dataset({"v": (dimensions, stored, coding)})).v.values,
            tuple(dimensions),
        )
    if form.startswith("zarr"):
        stored = zarr.open_array(path, path="v", mode="r")
        if not (getattr(stored.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in stored.attrs):
            return stored[...], stored[...], None
        variable = xr.load_dataset(path, engine="zarr", consolidated=False).v
        return stored[...], variable.values, variable.dims
    variable = xr.load_dataset(path).v
    with netCDF4.Dataset(path) as file:
        np.testing.assert_allclose(np.ma.filled(file["v"][...].astype("f8"), np.nan), variable, 1e-6, 1e-5)
        file.set_auto_maskandscale(False)
        return file["v"][...], variable.values, variable.dims


def check(seed, command):
    rng = random.Random(seed)
    source, target = rng.choice(list(SUFFIXES)), rng.choice(list(SUFFIXES)[1:])
    here, there = f"{seed}-in.{SUFFIXES[source]}", f"{seed}-out.{SUFFIXES[target]}"
    drawn, dimensions, coding = draw_variable(rng, source)
    write(rng, source, here, drawn, dimensions, coding)
    stored, before, _ = read(source, here)
    if target.startswith("zarr"):
        zarr.create_group(there, zarr_format=int(target[-1]))

    axes = rng.sample(range(stored.ndim), stored.ndim)
    by_name = source != "npy" and rng.random() < 0.5
    words = ["--axes", ",".join(dimensions[axis] if by_name else str(axis) for axis in axes)]
    if target != "npy" and rng.random() < 0.5:
        words += ["--chunks", ",".join(str(rng.choice([1, 3, -1])) for _ in axes)]
    alpha, bias, dtype = rng.choice([1, 1, 1, 0.5, -3]), rng.choice([0, 0, 0, 10]), None
    if (alpha, bias) != (1, 0) or rng.random() < 0.2:
        dtype = rng.choice(
            [each for each in ("f4", "f8", "i2") if each != drawn.dtype or (alpha, bias) != (1, 0)]
        )
        words += ["--alpha", alpha, "--bias", bias, "--dtype", dtype]
    is_whole = by_name and source != "hdf5" and target not in ("hdf5", "npy") and rng.random() < 0.5
    places = [
        path + ":/v" * (form != "npy" and not is_whole) for form, path in ((source, here), (target, there))
    ]
    status, message = command("transpose", *places, *words, "--force")
    if target == "npy" and dtype == "i2" and np.isnan(before).any():
        assert "cannot mark" in message
        return
    assert (status, message) == (0, "")

    new, after, names = read(target, there)
    assert source == "npy" or target == "npy" or names == tuple(dimensions[axis] for axis in axes)
    if dtype:
        expected = before.astype("f8").transpose(axes) * alpha + bias
        np.testing.assert_allclose(after, expected, 1e-6, 0.501 if dtype == "i2" else 1e-4)
        assert new.dtype == dtype
    elif (source, target) == ("hdf5", "npy"):  # h5py and NumPy decode nothing
        assert_same(new, stored.transpose(axes))
    else:
        has_float32 = isinstance(coding.get("scale_factor"), np.float32) and target.startswith("zarr")
        np.testing.assert_allclose(
            after, before.transpose(axes), 0, 1e-4 * (has_float32 and source == "hdf5")
        )
        if not ((target == "npy" and coding) or (has_float32 and source.startswith("netcdf"))):
            assert_same(new.astype(stored.dtype, casting="equiv"), stored.transpose(axes))


def test_any_file_keeps_its_meaning(command, full):
    hdf5plugin.register()  # in place of netCDF4's filters, which h5py may have found first
    for seed in range(2000 if full else 120):
        try:
            with warnings.catch_warnings(action="ignore"):  # xarray's and zarr's, of what the test writes
                check(seed, command)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
