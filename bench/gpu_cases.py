"""The catalogue's cases on a GPU: beside a copy and each peer, and under each recipe that can be measured."""

from functools import partial
from statistics import median

import numpy as np

import cuttpy
from cuttpy._backends.cuda import CudaExecutable, devices
from cuttpy._cli import peers
from cuttpy._cli.peers import device
from cuttpy._planner.cuda.recipes import BLOCK_ORDERS, CHOICES, Choice
from cuttpy._request.native import native

# Only these groups have enough large cases to rank recipes by.
SWEPT_GROUPS = "ttc57", "workloads", "odd"
SWEPT = CHOICES + [str(Choice(16, 256, order, cap)) for order in BLOCK_ORDERS for cap in (2, 3, 4, 6)]


def shrunk(case, most_bytes):
    """A view loses its outermost rows, because it keeps its strides."""
    while case.nbytes > most_bytes:
        shape, strides = list(case.shape), case.strides
        axes = [axis for axis, length in enumerate(shape) if length > 1]
        axis = max(axes, key=lambda axis: abs(strides[axis]) if strides else shape[axis])
        shape[axis] = -(-shape[axis] // 2)
        case = case._replace(shape=tuple(shape))
    return case


def race(calls, rounds):
    """Each call's median seconds on the device. They take turns."""
    for call in calls.values():
        call()
    times = [[device.seconds(call) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(median, zip(*times, strict=True)), strict=True))


class Bench:
    def __init__(self, cases, rounds):
        self.cases, self.rounds, self.cupy = cases, rounds, devices.import_cupy()
        most = max(case.span[1] for case in cases)
        self.data = self.cupy.asarray(peers.random_array((most,), np.dtype("uint8")))
        self.rows, self.sweep = {}, {}

    def array(self, case):
        return self.cupy.ndarray(case.shape, case.dtype, self.data.data + case.span[0], case.strides)

    def measure(self, case):
        x = self.array(case)
        contenders = device.contenders(x, case.axes)
        contenders["cupy"].run()
        peers.check({"cuttpy": contenders["cuttpy"]}, contenders["cupy"].result())
        seconds = race({name: each.run for name, each in contenders.items()}, self.rounds)
        self.rows[case.name] = case._asdict() | {"seconds": seconds}
        self.add_peer(case, "cutensor", device.cutensor)
        if case.group in SWEPT_GROUPS:
            self.sweep_choices(case, contenders["copy"].run)

    def add_peer(self, case, name, make):
        """Its time is scaled to the case's copy by a copy that is timed beside it."""
        x, seconds = self.array(case), self.rows[case.name]["seconds"]
        try:
            if contender := make(x, case.axes):
                others = device.contenders(x, case.axes)
                others["cuttpy"].run()
                peers.check({name: contender}, others["cuttpy"].result())
                times = race({name: contender.run, "copy": others["copy"].run}, self.rounds)
                seconds[name] = times[name] * seconds["copy"] / times["copy"]
        except Exception as error:  # a peer's failure must not cost the rest of the run
            print(f"{name} failed on {case.name}: {error}")

    def sweep_choices(self, case, copy):
        x = self.array(case)
        plan = cuttpy.plan(x, case.axes)
        if plan.kernel == "tiled":
            out = self.cupy.empty(plan.out_shape, x.dtype)
            arguments = native.NUMPY, devices.gpu(plan.key.device), x.data.ptr, out.data.ptr, 0
            calls = {name: partial(CudaExecutable(plan.key, name).run, *arguments) for name in SWEPT}
            times = race(calls | {"copy": copy}, self.rounds)
            self.sweep[case.name] = {name: times["copy"] / times[name] for name in calls}
            cuttpy.plan_cache.clear()  # or similar cases would take a named recipe for a winner
