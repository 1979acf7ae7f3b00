"""Everything that needs a GPU, in under ten minutes: tests, compute-sanitizer, the benchmark and a sweep.

Results are written after each stage. torch.compile is slow to start, so it goes last, for as many cases
as time allows.
"""

import argparse
import math
import shutil
import subprocess
import sys
import time
import timeit
from pathlib import Path
from statistics import geometric_mean, median

import catalogue
import numpy as np
import pytest
import report
from cuttpy._backends.nvrtc import import_cupy
from cuttpy._scaling import UNSCALED

import cuttpy
from cuttpy._backends import cuda
from cuttpy._cli import peers
from cuttpy._cli.peers import device

ROOT = Path(__file__).parent.parent
SANITIZER_SECONDS = 45


def run_tests(tiny):
    if tiny:  # in this process, which may be the only one that sees a simulated GPU
        return pytest.main(["-q", "-m", "gpu", "-k", "test_inverse", str(ROOT / "tests/test_plan.py")]) == 0
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-m", "gpu", "-n", "4"]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def sanitize(tool):
    """`cuttpy doctor` runs every kernel family on small arrays. With no memory pool, a stray access leaves
    its allocation. None if the tool could not run."""
    if not shutil.which("compute-sanitizer"):
        return None
    script = "import cupy, cuttpy._cli; cupy.cuda.set_allocator(None); cuttpy._cli.app(['doctor'])"
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        "1",
        sys.executable,
        "-P",
        "-c",
        script,
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SANITIZER_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return None
    print(done.stdout[-1500:])
    return None if "not supported" in done.stdout or "cuda:0" not in done.stdout else done.returncode == 0


def shrunk(case, most_bytes):
    shape = list(case.shape)
    while math.prod(shape) * np.dtype(case.dtype).itemsize > most_bytes:
        shape[shape.index(max(shape))] = -(-max(shape) // 2)
    return case._replace(shape=tuple(shape))


class Bench:
    def __init__(self, cases, rounds):
        self.cases, self.rounds, self.cupy = cases, rounds, import_cupy()
        most = max(math.prod(case.shape) * np.dtype(case.dtype).itemsize for case in cases)
        self.data = self.cupy.asarray(peers.random_array((most,), np.dtype("uint8")))
        self.rows, self.sweep, self.host_microseconds = {}, {}, {}

    def array(self, case):
        return self.cupy.ndarray(case.shape, case.dtype, self.data.data)

    def race(self, calls):
        for call in calls.values():
            call()
        times = [[device.seconds(call) for call in calls.values()] for _ in range(self.rounds)]
        return dict(zip(calls, map(median, zip(*times, strict=True)), strict=True))

    def measure(self, case):
        x = self.array(case)
        contenders = device.contenders(x, case.axes)
        contenders["cupy"].run()
        expected = contenders["cupy"].result()
        peers.check({"cuttpy": contenders["cuttpy"]}, expected)
        self.rows[case.name] = case._asdict() | {
            "seconds": self.race({n: c.run for n, c in contenders.items()})
        }
        self.add_peer(case, "cutensor", device.cutensor)
        if case.group == "small":
            calls = {
                "cuttpy": lambda: cuttpy.transpose(x, case.axes),
                "cupy": lambda: x.transpose(case.axes).copy(),
            }
            self.host_microseconds[case.name] = {name: self.host_time(call) for name, call in calls.items()}
        else:
            self.sweep_choices(case, contenders["copy"].run)

    def host_time(self, call):
        """Few enough calls that the launch queue never fills."""
        synchronize = self.cupy.cuda.runtime.deviceSynchronize
        return (
            min(timeit.repeat(call, synchronize, number=self.rounds, repeat=self.rounds + 1))
            / self.rounds
            * 1e6
        )

    def add_peer(self, case, name, make):
        """Its time is scaled to the case's copy by a copy that is timed beside it."""
        x, seconds = self.array(case), self.rows[case.name]["seconds"]
        try:
            if contender := make(x, case.axes):
                others = device.contenders(x, case.axes)
                others["cuttpy"].run()
                peers.check({name: contender}, others["cuttpy"].result())
                times = self.race({name: contender.run, "copy": others["copy"].run})
                seconds[name] = times[name] * seconds["copy"] / times["copy"]
        except Exception as error:  # a peer's failure must not cost the rest of the run
            print(f"{name} failed on {case.name}: {error}")

    def sweep_choices(self, case, copy):
        x = self.array(case)
        plan = cuttpy.plan(x, case.axes)
        if plan.kernel == "tiled":
            out = self.cupy.empty(plan.out_shape, x.dtype)
            runs = {name: cuda.prepare(plan.key, name).run for name in cuda.choices(plan.key)}
            calls = {
                name: lambda run=run: run(x.data.ptr, out.data.ptr, UNSCALED, 0) for name, run in runs.items()
            }
            times = self.race(calls | {"copy": copy})
            self.sweep[case.name] = {name: times["copy"] / times[name] for name in runs}

    def write(self, folder, checks):
        extra = {"checks": checks, "sweep": self.sweep, "host_microseconds": self.host_microseconds}
        text = report.write(folder, "gpu", cuda.model("cuda"), list(self.rows.values()), **extra)
        shares = {
            name: [case[name] for case in self.sweep.values()] for name in next(iter(self.sweep.values()), ())
        }
        ranked = sorted(shares, key=lambda name: -geometric_mean(shares[name]))
        sweep = report.table(
            ["Choice", "Share of a copy"], [[n, report.mean_and_worst(shares[n])] for n in ranked]
        )
        hosts = [
            [name, *(f"{time:.1f}" for time in times.values())]
            for name, times in self.host_microseconds.items()
        ]
        more = f"\n{sweep}\n\n{report.table(['Host time, µs', 'cuttpy', 'cupy'], hosts)}\n"
        with (folder / "gpu.md").open("a", encoding="utf-8") as file:
            file.write(more)
        return f"{text}\n{more}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=ROOT / "results", help="where the JSON, table and plot go"
    )
    parser.add_argument("--seconds", type=float, default=450, help="start nothing new after this long")
    parser.add_argument(
        "--tiny", action="store_true", help="rehearse on a few tiny arrays; the times mean nothing"
    )
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    try:
        print(cuda.model("cuda"), flush=True)
    except cuttpy.BackendError as error:
        sys.exit(str(error))

    checks = {"tests": run_tests(args.tiny)} | {tool: sanitize(tool) for tool in ("memcheck", "racecheck")}
    cases = catalogue.fixed_cases(quick=args.tiny)
    bench = Bench(
        [shrunk(case, 150_000) for case in cases[::3]] if args.tiny else cases, 1 if args.tiny else 7
    )
    for stage in bench.measure, lambda case: bench.add_peer(case, "torch.compile", device.torch_compiled):
        for case in bench.cases:
            if time.monotonic() < deadline or not bench.rows:
                stage(case)
        text = bench.write(args.out, checks)
    print(text)
    compiled = sum("torch.compile" in row["seconds"] for row in bench.rows.values())
    print(f"{len(bench.rows)} of {len(bench.cases)} cases timed, {compiled} beside torch.compile")
    for name, passed in checks.items():
        print(f"{name}: {'could not run' if passed is None else 'passed' if passed else 'FAILED'}")
    sys.exit(False in checks.values())


if __name__ == "__main__":
    main()
