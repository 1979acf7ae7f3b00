"""HDF5 by frames to zarr by time series, beside Dask's `transpose` and `rechunk`:

python bench/frames_to_series.py FOLDER --gigabytes 4 --memory 512MiB

Each contender has a process of its own, so that its peak memory is known. Time leaves out imports and the
start of a cluster. The zarr array has zarr's default compression, and the frames have none unless asked.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import zarr

import cuttpy
from cuttpy._request.memory import memory_bytes

SIDE, TILE = 512, 16
CONTENDERS = "cuttpy", "dask-bands", "dask-p2p", "dask-uncapped"


def frame_maker():
    """Counts of photons, which compress about as a detector's do."""
    counts = np.random.default_rng(0).poisson(100, 2 * SIDE**2).astype(np.uint16)
    return lambda number: counts[number * 7919 % SIDE**2 :][: SIDE**2].reshape(SIDE, SIDE)


def write_frames(folder, gigabytes, compression=None):
    count, frame = round(gigabytes * 1e9 / (2 * SIDE**2)), frame_maker()
    with h5py.File(folder / "frames.h5", "w") as file:
        shape, chunks = (count, SIDE, SIDE), (1, SIDE, SIDE)
        frames = file.create_dataset("frames", shape, "u2", chunks=chunks, compression=compression)
        for number in range(count):
            frames[number] = frame(number)


def create_series(folder, count):
    shape, chunks = (SIDE, SIDE, count), (TILE, TILE, count)
    return zarr.create_array(folder / "series.zarr", shape=shape, chunks=chunks, dtype="u2", overwrite=True)


class Reopened:
    """An h5py dataset cannot be sent to a worker."""

    def __init__(self, frames):
        self.path, self.shape, self.dtype, self.ndim = frames.file.filename, frames.shape, frames.dtype, 3

    def __getitem__(self, index):
        with h5py.File(self.path) as file:
            return file["frames"][index]


def peak_bytes():
    """Linux carries `ru_maxrss` over from the parent, and its own figure does not."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def prepare_dask(name, stack, frames, series, memory):
    """Dask has no cap of its own that a rechunk keeps to, so it gets the two ways to come near one."""
    import dask
    import dask.array as da

    peak, block, rows = peak_bytes, memory // 32, SIDE
    if name == "dask-bands":  # a band of rows of every frame fits, with room for its copies
        rows = min(SIDE, max(1, memory // 4 // (2 * TILE * SIDE * len(frames))) * TILE)
    elif name == "dask-p2p":  # a worker that shuffles through its disk
        import distributed

        # At its limit the worker would pause for good, or be killed and start again.
        limits = {f"distributed.worker.memory.{action}": False for action in ("pause", "terminate")}
        stack.enter_context(dask.config.set(limits | {"array.rechunk.method": "p2p"}))
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        cluster = stack.enter_context(distributed.LocalCluster(n_workers=1, memory_limit=memory, **options))
        client = stack.enter_context(distributed.Client(cluster))
        client.run(lambda: [__import__(name) and None for name in ("h5py", "zarr", "dask.array")])
        peak = lambda: max(client.run(peak_bytes).values())  # noqa: E731

    def run():
        source = Reopened(frames) if name == "dask-p2p" else frames
        tiles = min(max(1, block // (2 * np.prod(series.chunks))), SIDE // TILE)
        x = da.from_array(source, (block // (2 * rows * SIDE), rows, -1), meta=np.empty((0, 0, 0), "u2"))
        da.store(x.transpose(1, 2, 0).rechunk((TILE, tiles * TILE, -1)), series, lock=False)

    return run, peak


def compete(name, folder, memory):
    with ExitStack() as stack:
        frames = stack.enter_context(h5py.File(folder / "frames.h5"))["frames"]
        series = create_series(folder, len(frames))
        if name == "cuttpy":
            run, peak = lambda: cuttpy.transpose(frames, (1, 2, 0), out=series, memory=memory), peak_bytes
        else:
            run, peak = prepare_dask(name, stack, frames, series, memory)
        start = time.perf_counter()
        run()
        result = {"seconds": time.perf_counter() - start, "peak_bytes": peak()}
        frame = frame_maker()
        for y, x in (0, 0), (301, 77), (SIDE - 1, SIDE - 1):
            assert series[y, x].tolist() == [frame(number)[y, x] for number in range(len(frames))]
    return result


def measure(name, folder, memory):
    command = [sys.executable, "-P", __file__, folder, "--memory", str(memory), "--inside", name]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="it needs room for three times the size")
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.4])
    parser.add_argument("--memory", type=memory_bytes, default="512MiB")
    parser.add_argument("--compression", help="of the frames: gzip or lzf")
    parser.add_argument("--only", choices=CONTENDERS, nargs="+", default=CONTENDERS)
    parser.add_argument("--inside", choices=CONTENDERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        print(json.dumps(compete(args.inside, args.folder, args.memory)))
        return
    for gigabytes in args.gigabytes:
        write_frames(args.folder, gigabytes, args.compression)
        for name in args.only:
            try:
                seconds, peak = measure(name, args.folder, args.memory).values()
                outcome = f"{seconds:6.2f} s, {seconds / gigabytes:5.2f} s/GB, peak {peak >> 20} MiB"
            except subprocess.CalledProcessError:
                outcome = "failed"
            print(f"{gigabytes:4} GB  {name:15}{outcome}", flush=True)
        (args.folder / "frames.h5").unlink()
        shutil.rmtree(args.folder / "series.zarr", ignore_errors=True)


if __name__ == "__main__":
    main()
