"""Datasets. frames_to_series.py also measures memory, and takes larger sizes."""

from contextlib import ExitStack

import pytest

import cuttpy


@pytest.mark.large
def test_hdf5_frames_to_zarr_series(race, tmp_path, request, monkeypatch):
    h5py, *_ = map(pytest.importorskip, ["h5py", "zarr", "dask.array"])
    import frames_to_series as job

    monkeypatch.setattr(request.config.option, "rounds", 2)
    job.write_frames(tmp_path, 0.2)
    with ExitStack() as stack:
        frames, memory = stack.enter_context(h5py.File(tmp_path / "frames.h5"))["frames"], 128 << 20
        series = job.create_series(tmp_path, len(frames))
        peer, _ = job.prepare_dask("dask-bands", stack, frames, series, memory)
        race({"dask": peer, "cuttpy": lambda: cuttpy.transpose(frames, (1, 2, 0), out=series, memory=memory)})
        assert (series[5, 7] == frames[:, 5, 7]).all()
