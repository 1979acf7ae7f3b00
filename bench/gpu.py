"""Everything that needs a GPU, in under ten minutes: tests, compute-sanitizer, benchmarks and a sweep.

Results are written after each stage. torch.compile is slow to start, so it goes last, for as many cases
as time allows.
"""

import argparse
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean

import catalogue
import gpu_calls
import gpu_jobs
import gpu_link
import pytest
import report
from gpu_cases import SWEPT, Bench, shrunk

import cuttpy
from cuttpy._backends import cuda
from cuttpy._backends.cuda import devices
from cuttpy._cli.peers import device

ROOT = Path(__file__).parent.parent
SANITIZER_SECONDS = 45


def run_tests(tiny):
    if tiny:  # in this process, which may be the only one that sees a simulated GPU
        return pytest.main(["-q", "-m", "gpu", "-k", "test_inverse", str(ROOT / "tests/test_plan.py")]) == 0
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-m", "gpu", "-n", "4"]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def sanitize(tool):
    """None if the tool could not run."""
    if not shutil.which("compute-sanitizer"):
        return None
    script = [sys.executable, ROOT / "bench/gpu_kernels.py"]
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *script]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SANITIZER_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return None
    print(done.stdout[-1500:], done.stderr[-1500:])
    return None if "not supported" in done.stdout else done.returncode == 0


@contextmanager
def attempt(name, checks):
    """A failure does not cost the rest of the run. CuPy's spare memory goes back, for PyTorch to use."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        checks[name] = False
    devices.import_cupy().get_default_memory_pool().free_all_blocks()


def write(folder, bench, jobs, transfers, calls, checks):
    extra = {"checks": checks, "sweep": bench.sweep, "jobs": jobs, "transfers": transfers}
    text = report.write(folder, "gpu", cuda.model("cuda"), list(bench.rows.values()), **extra)
    shares = {name: [case[name] for case in bench.sweep.values()] for name in SWEPT if bench.sweep}
    ranked = sorted(shares, key=lambda name: -geometric_mean(shares[name]))
    sweep = [[name, report.mean_and_worst(shares[name])] for name in ranked]
    tables = report.table(["Choice", "Share of a copy"], sweep), report.races("Job", jobs)
    tables += report.races("Transfer", transfers), calls
    more = "\n" + "\n\n".join(tables) + "\n"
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
    cases, rounds = catalogue.fixed_cases(quick=args.tiny) + catalogue.size_sweep(), 1 if args.tiny else 7
    bench = Bench([shrunk(case, 150_000) for case in cases[::4]] if args.tiny else cases, rounds)
    jobs, transfers, calls = {}, {}, ""
    for job in gpu_jobs.JOBS:
        with attempt(name := job.__name__.replace("_", " "), checks):
            jobs[name] = gpu_jobs.measure(job, args.tiny, rounds)
    with attempt("transfers", checks):
        transfers = gpu_link.measure(args.tiny)
    with attempt("the host's share", checks):
        calls = gpu_calls.table(args.tiny)
    for case in bench.cases:
        if time.monotonic() < deadline or not bench.rows:
            with attempt(case.name, checks):
                bench.measure(case)
    write(args.out, bench, jobs, transfers, calls, checks)
    for case in bench.cases:
        if time.monotonic() < deadline and case.name in bench.rows:
            with attempt(f"{case.name} beside torch.compile", checks):
                bench.add_peer(case, "torch.compile", device.torch_compiled)
    print(write(args.out, bench, jobs, transfers, calls, checks))
    compiled = sum("torch.compile" in row["seconds"] for row in bench.rows.values())
    print(f"{len(bench.rows)} of {len(bench.cases)} cases timed, {compiled} beside torch.compile")
    for name, passed in checks.items():
        print(f"{name}: {'could not run' if passed is None else 'passed' if passed else 'FAILED'}")
    sys.exit(False in checks.values())


if __name__ == "__main__":
    main()
