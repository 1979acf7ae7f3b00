"""A whole netCDF-4 file from (time, lat, lon) to (lat, lon, time), beside NCO's `ncpdq` and xarray:

python bench/whole_netcdf.py FOLDER --megabytes 518 5180

Each contender is a command, and its time includes its start. The file has daily float32 fields on a grid of
one degree, and every contender is asked for chunks of 16 x 16 whole time series. `cp` shows the disk's share.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

LAT, LON, TILE = 180, 360, 16
CONTENDERS = "cuttpy", "ncpdq", "xarray", "cp"
# These run in processes of their own, because Linux counts a parent's peak memory as its child's too.
WRITE = f"""
import sys, netCDF4, numpy as np
path, days, layout = sys.argv[1], int(sys.argv[2]), sys.argv[3]
with netCDF4.Dataset(path, "w") as file:
    for name, length in ("time", days), ("lat", {LAT}), ("lon", {LON}):
        file.createDimension(name, None if name == "time" and layout != "contiguous" else length)
        file.createVariable(name, "f8", name)[:length] = np.arange(length)
    file["time"].units = "days since 2000-01-01"
    compression = "zlib" if layout == "compressed" else None
    rain = file.createVariable("rain", "f4", ("time", "lat", "lon"), compression, fill_value=1e20)
    field = np.random.default_rng(0).gamma(2, size=({LAT}, {LON})).round(1).astype("f4")
    for day in range(days):
        rain[day] = field + day
"""
CHECK = """
import sys, netCDF4
with netCDF4.Dataset(sys.argv[1]) as frames, netCDF4.Dataset(sys.argv[2]) as series:
    assert series["rain"].dimensions == ("lat", "lon", "time")
    for day in 0, 77, -1:
        assert (series["rain"][160:, 340:, day] == frames["rain"][day, 160:, 340:]).all()
"""
XARRAY = f"""
import sys, xarray as xr
data = xr.open_dataset(sys.argv[1]).transpose("lat", "lon", "time")
chunks = {TILE}, {TILE}, data.sizes["time"]
data.rain.encoding.update(contiguous=False, chunksizes=chunks, original_shape=data.rain.shape)
data.to_netcdf(sys.argv[2])
"""


def command(name, source, target, days, memory):
    if name == "cuttpy":
        options = "--axes", "lat,lon,time", "--chunks", f"{TILE},{TILE},-1", "--memory", memory
        return [sys.executable, "-P", "-m", "cuttpy", "transpose", source, target, *options]
    if name == "ncpdq":
        chunks = [f"--cnk_dmn={each}" for each in (f"lat,{TILE}", f"lon,{TILE}", f"time,{days}")]
        return ["ncpdq", "-a", "lat,lon,time", "--cnk_plc=g3d", *chunks, source, target]
    return [sys.executable, "-c", XARRAY, source, target] if name == "xarray" else ["cp", source, target]


def measure(words):
    """The seconds and the peak bytes of a command."""
    os.sync()  # so that it does not wait for the writes of the one before
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ), 0)
    if status:
        raise SystemExit(f"{words[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss << (0 if sys.platform == "darwin" else 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="it needs room for three times the size")
    parser.add_argument("--megabytes", type=float, nargs="+", default=[518.4])
    parser.add_argument("--memory", default="512MiB")
    parser.add_argument("--layout", choices=["frames", "contiguous", "compressed"], default="frames")
    parser.add_argument("--only", choices=CONTENDERS, nargs="+", default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3, help="the median counts")
    args = parser.parse_args()
    source, target = args.folder / "frames.nc", args.folder / "series.nc"
    names = [name for name in args.only if name != "ncpdq" or shutil.which(name)]
    for megabytes in args.megabytes:
        days, results = round(megabytes * 1e6 / (4 * LAT * LON)), {name: [] for name in names}
        subprocess.run([sys.executable, "-c", WRITE, source, str(days), args.layout], check=True)
        for name in names * args.rounds:
            results[name].append(measure(command(name, source, target, days, args.memory)))
            if name != "cp" and len(results[name]) == 1:
                subprocess.run([sys.executable, "-c", CHECK, source, target], check=True)
            target.unlink()
        source.unlink()
        for name, rounds in results.items():
            seconds, peak = sorted(rounds)[len(rounds) // 2]
            print(f"{megabytes:6.0f} MB  {name:8}{seconds:6.2f} s, peak {peak >> 20} MiB", flush=True)


if __name__ == "__main__":
    main()
