"""Transpose a few real-sized arrays, check them, and show each plan and its speed."""

import numpy as np

import cuttpy
from cuttpy._backends import backend_for
from cuttpy._backends.cuda import devices
from cuttpy._cli import peers
from cuttpy._cli.peers import device, host

JOBS = [
    ("A matrix", (6000, 5000), "float32", (1, 0)),
    ("Attention heads", (32, 1024, 16, 64), "float16", (0, 2, 1, 3)),
    ("Photos, to channels first", (2, 3648, 5472, 3), "uint8", (0, 3, 1, 2)),
    ("A tensor with nothing aligned", (13, 17, 19, 11, 23, 29), "float32", (4, 1, 5, 0, 3, 2)),
]


def main():
    try:
        where = devices.present()[0]
    except cuttpy.BackendError:
        where = "cpu"
    print(f"Device: {where}, {backend_for(where).model(where)}")
    for title, shape, dtype, axes in JOBS:
        x = there = peers.random_array(shape, np.dtype(dtype))
        if where != "cpu":
            there = devices.import_cupy().asarray(x)
        side = host if where == "cpu" else device
        contenders = side.contenders(there, axes)
        peers.check(contenders, x.transpose(axes))
        seconds = {name: min(side.seconds(each.run) for _ in range(3)) for name, each in contenders.items()}
        if where != "cpu":
            seconds["numpy"] = host.seconds(x.transpose(axes).copy)
        print(f"\n{title}: the result is right.\n{cuttpy.plan(there, axes).explain()}")
        seconds = peers.summarise(seconds)
        for name, time in sorted(seconds.items(), key=lambda item: item[1]):
            print(f"    {name:7}{x.nbytes / time / 1e9:8.1f} GB/s  {seconds['copy'] / time:.2f} of a copy")
    print(f"\n{cuttpy.plan_cache}")


if __name__ == "__main__":
    main()
