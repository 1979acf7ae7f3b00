"""Transfers between the host and a GPU, beside a pinned contiguous copy, a threaded memcpy, and what a CuPy
or PyTorch user would write. bench/gpu.py reports these too.

A call is timed until the device has finished. With --host-share, only cuttpy's calls and the memcpy run. That
is for a stand-in driver whose copies and launches do nothing, which leaves the host's share of the time.
"""

import argparse
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import report

import cuttpy
from cuttpy._backends.cuda.devices import import_cupy
from cuttpy._cli.peers.host import in_parts

MEMCPY, PINNED = "threaded memcpy", "pinned copy"
PAGE_BYTES = 4096


def views(folder, tiny):
    """For each job: the dense array, the view of it that crosses, and the axes."""
    data = np.resize(np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8), 98_304 if tiny else 10**9)
    shape = (128, 192) if tiny else (12_500, 20_000)
    matrix = data.view(np.int32).reshape(shape)
    yield "transposed view", matrix, matrix.T, (0, 1)
    data.tofile(folder / "matrix")
    mapped = np.memmap(folder / "matrix", np.int32, "r+", shape=shape)
    yield "memmap, transposed", mapped, mapped, (1, 0)
    height, width = (32, 64) if tiny else (1080, 1920)
    frames = data[: data.size - data.size % (height * width * 3)].reshape(-1, height, width, 3)
    yield "BGR frames to RGB planes", frames, frames[..., ::-1], (0, 3, 1, 2)


def torch_with_cuda():
    return torch if find_spec("torch") and (torch := import_module("torch")).cuda.is_available() else None


def contenders(cupy, dense, view, axes, only_host):
    """The calls that go up, and those that come down."""
    back, there = tuple(np.argsort(axes).tolist()), cuttpy.transpose(view, axes, device="cuda")
    flat, spare = np.asarray(dense).reshape(-1).view(np.uint8), np.ones(dense.nbytes + PAGE_BYTES, np.uint8)
    # On some processors memcpy takes three times as long unless both sides start alike within a page.
    spare = spare[(flat.ctypes.data - spare.ctypes.data) % PAGE_BYTES :][: flat.size]
    up = {
        "cuttpy": lambda: cuttpy.transpose(view, axes, out=there),
        MEMCPY: lambda: in_parts(flat.size, lambda a, b: np.copyto(spare[a:b], flat[a:b])),
    }
    down = {
        "cuttpy": lambda: cuttpy.transpose(there, back, out=view),
        MEMCPY: lambda: in_parts(flat.size, lambda a, b: np.copyto(flat[a:b], spare[a:b])),
    }
    if only_host:
        return up, down
    assert np.array_equal(there.get(), view.transpose(axes))
    pinned, stream = cupy.cuda.alloc_pinned_memory(flat.size), cupy.cuda.get_current_stream()
    scratch = cupy.empty_like(there)
    up[PINNED] = lambda: scratch.data.copy_from_host_async(pinned.ptr, flat.size, stream)
    down[PINNED] = lambda: scratch.data.copy_to_host_async(pinned.ptr, flat.size, stream)
    up["CuPy"] = lambda: cupy.copyto(there, cupy.asarray(view).transpose(axes))
    down["CuPy"] = lambda: np.copyto(view, there.transpose(back).get())
    if torch := torch_with_cuda():
        target = torch.from_dlpack(scratch)
        # torch has no negative strides, so it flips on the device.
        flips = [axis for axis, stride in enumerate(view.strides) if stride < 0]
        tensor = torch.from_numpy(np.flip(view, flips))

        def flipped(x):
            return x.flip(flips) if flips else x

        up["PyTorch"] = lambda: target.copy_(flipped(tensor.to("cuda")).permute(axes))
        down["PyTorch"] = lambda: tensor.copy_(flipped(target.permute(back)))
    return up, down


def race(calls, wait, rounds, repeats=1):
    """Each call's least seconds. They take turns, after one round that is not counted."""

    def seconds(call):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        return (time.perf_counter() - start) / repeats

    times = [[seconds(call) for call in calls.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(calls, map(min, zip(*times, strict=True)), strict=True))


def small_uploads(cupy):
    x = np.ones((32, 32), np.float32)
    yield (
        "4 KB from NumPy",
        {
            "cuttpy": lambda: cuttpy.transpose(x, device="cuda"),
            "CuPy": lambda: cupy.asarray(np.ascontiguousarray(x.T)),
        },
    )
    if torch := torch_with_cuda():
        tensor, device = torch.ones(32, 32), torch.device("cuda", 0)
        yield (
            "4 KB from torch",
            {
                "cuttpy": lambda: cuttpy.transpose(tensor, device=device),
                "PyTorch": lambda: tensor.T.contiguous().to(device),
            },
        )


def measure(tiny=False, only_host=False):
    """The seconds of each call, by job."""
    cupy, rounds, seconds = import_cupy(), 1 if tiny else 7, {}
    wait = cupy.cuda.runtime.deviceSynchronize
    for name, calls in small_uploads(cupy):
        seconds[name] = race(calls, wait, 3 * rounds, 1 if tiny else 20)
    with tempfile.TemporaryDirectory() as folder:
        for name, *job in views(Path(folder), tiny):
            for direction, calls in zip(("up", "down"), contenders(cupy, *job, only_host), strict=True):
                seconds[f"{name}, {direction}"] = race(calls, wait, rounds)
            cupy.get_default_memory_pool().free_all_blocks()
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host-share", action="store_true", help="check no bytes, and time no device's work")
    parser.add_argument("--tiny", action="store_true", help="rehearse on tiny arrays; the times mean nothing")
    args = parser.parse_args()
    print(report.races("Transfer", measure(args.tiny, args.host_share)))
