"""`cuttpy bench`: check and time one transpose, or a suite of them, beside a copy and the installed peers."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import gcd, inf, isfinite, prod
from statistics import geometric_mean
from typing import Annotated, Any

import numpy as np
import typer
from rich import progress
from rich.console import Console
from rich.table import Table

from .. import __version__
from .._backends import backend_for, gpu_for
from .._backends.cuda import devices
from .._plan import plan
from .._request import dtypes
from .._request.axes import permutation
from .._request.devices import HOST, architecture, check_device
from .._request.layout import Ints
from .._request.native import native
from .._request.spec import ArraySpec
from . import arguments, peers, suite
from .peers import device as on_gpu
from .peers import host as on_host

ROUNDS = 4
# A contender that takes this long is timed once. Noise is a small part of so long a call.
LONG_SECONDS = 0.1
# These outgrow the last cache of most processors and GPUs, and just hold the cases of 2**26 and 2**28 bytes.
HOST_MEGABYTES, GPU_MEGABYTES = 70, 270
# A case holds the source, a result for each contender, and the two sides of the copy.
ARRAYS_IN_A_CASE = 10
BEST_VARIANT = "best variant"

Report = dict[str, Any]


def command(
    shape: Annotated[str | None, typer.Option(help="Such as 64,224,224,3.")] = None,
    axes: Annotated[
        str | None, typer.Option(help="Such as 2,0,1 or 'HWC->CHW'. The default reverses them.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="A NumPy dtype, bfloat16 or a float8 name. The default is float32.")
    ] = None,
    whole_suite: Annotated[
        bool, typer.Option("--suite", help="Time 21 common cases in place of one shape, in about a minute.")
    ] = False,
    megabytes: Annotated[
        float | None, typer.Option(help="The size of the suite's arrays. The default is 70, or 270 on a GPU.")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:1.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time a transpose, or a suite of them, beside a plain copy and the installed libraries."""
    if whole_suite and (shape, axes, dtype) != (None, None, None):
        raise typer.BadParameter("--suite has its own cases, so it takes no --shape, --axes or --dtype")
    if whole_suite:
        report = measure_suite(check_device(device), megabytes)
        print(json.dumps(report, indent=2) if as_json else suite_table(report))
        raise typer.Exit(any("error" in case for case in report["cases"]))
    if shape is None or megabytes is not None:
        raise typer.BadParameter("give either --shape, or --suite with or without --megabytes")
    report = measure(
        ArraySpec(arguments.shape(shape), dtype or "float32", device=device), arguments.axes(axes)
    )
    if as_json:
        print(json.dumps(report, indent=2))
        return
    table = Table("", "microseconds", "GB/s", "share of a copy", box=None)
    for name, row in report["results"].items():
        table.add_row(
            name, f"{row['seconds'] * 1e6:,.1f}", f"{row['gb_per_second']:.2f}", f"{row['share_of_copy']:.2f}"
        )
    print(report["device"])
    Console().print(table)
    for note in _notes([report]):
        print(note)


def measure(spec: ArraySpec, axes: Any) -> Report:
    order, dtype = permutation(axes, len(spec.shape)), dtypes.for_numpy(spec.dtype)
    if not prod(spec.shape) * dtype.itemsize or dtype.hasobject:
        raise ValueError(f"an array of shape {spec.shape} and dtype {dtype} has no plain bytes to time")
    with _on(spec.device) as (device, put):
        x = put(peers.random_array(spec.shape, dtype))
        return {"device": backend_for(device).model(device)} | _race(x, order, device, with_variants=False)


def measure_suite(device: str, megabytes: float | None) -> Report:
    if megabytes is not None and not (isfinite(megabytes) and megabytes > 0):
        raise ValueError(f"--megabytes {megabytes} must be a positive number")
    console = Console(stderr=True)
    rows: list[Report] = []
    with _on(device) as (device, put):
        cases = suite.cases(int(megabytes * 1e6) if megabytes else _default_bytes(device))
        sizes = [prod(case.shape) * np.dtype(case.dtype).itemsize for case in cases]
        data = put(peers.random_array((max(sizes),), np.dtype("uint8")))
        with progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("", total=len(cases))
            for case, size in zip(cases, sizes, strict=True):
                bar.update(task, description=f"{case.name:20}", completed=len(rows))
                x = data[:size].view(case.dtype).reshape(case.shape)[case.view]
                try:
                    rows.append({"name": case.name} | _race(x, case.axes, device, with_variants=True))
                except (RuntimeError, MemoryError) as error:
                    rows.append({"name": case.name, "error": _one_line(error)})
        return {"device": backend_for(device).model(device), "software": _software(device), "cases": rows}


@contextmanager
def _on(device: str) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    """Makes the device current. Gives its numbered name, and the function that puts a NumPy array there."""
    if architecture(device):
        raise ValueError(f"--device {device} is an architecture, which cannot be timed; use cpu or cuda")
    if device == HOST:
        yield device, np.asarray
    else:
        with devices.current(device := devices.resolve(device)):
            yield device, devices.import_cupy().asarray


def _default_bytes(device: str) -> int:
    if device == HOST:
        return HOST_MEGABYTES * 10**6
    free: int = devices.import_cupy().cuda.runtime.memGetInfo()[0]
    return min(GPU_MEGABYTES * 10**6, free // (2 * ARRAYS_IN_A_CASE))


def _race(x: Any, axes: Ints, device: str, with_variants: bool) -> Report:
    """Each contender's bytes are compared with those of the array's own library. Then they take turns."""
    side = on_host if device == HOST else on_gpu
    contenders = side.contenders(x, axes)
    variants = _variants(x, axes, device) if with_variants else {}
    own = contenders[side.OWN_LIBRARY]
    assert own.result
    own.run()
    expected, left_out = own.result(), {}
    peers.check({"cuttpy": contenders["cuttpy"]} | variants, expected)
    for name in [name for name in contenders if name not in ("cuttpy", side.OWN_LIBRARY)]:
        try:
            peers.check({name: contenders[name]}, expected)
        except (RuntimeError, MemoryError) as error:  # a peer may have been built for other cards
            left_out[name] = _one_line(error)
            del contenders[name]

    best = dict.fromkeys(contenders | variants, inf)
    for done in range(ROUNDS):
        for name, contender in (contenders | variants).items():
            if not done or best[name] < LONG_SECONDS or name.startswith(("copy", "cuttpy")):
                best[name] = min(best[name], side.seconds(contender.run))
    by_variant = {name: best.pop(name) for name in variants}
    seconds = peers.summarise(best) | ({BEST_VARIANT: min(by_variant.values())} if variants else {})
    results = {
        name: {
            "seconds": time,
            "gb_per_second": x.nbytes / time / 1e9,
            "share_of_copy": seconds["copy"] / time,
        }
        for name, time in seconds.items()
    }
    report = {"shape": x.shape, "axes": axes, "dtype": str(x.dtype), "results": results, "left_out": left_out}
    shares = {name: seconds["copy"] / time for name, time in by_variant.items()}
    return report | ({"variants": shares} if with_variants else {})


def _variants(x: Any, axes: Ints, device: str) -> dict[str, peers.Contender]:
    """The recipes that autotuning would try, by their names. The first is the default."""
    planned, gpu = plan(x, axes), None if device == HOST else gpu_for(device)
    out = np.empty_like(x, order="C", shape=planned.out_shape)
    src, dst = (each.data.ptr if gpu else native.address(each) for each in (x, out))

    def result() -> Any:
        """The next variant must not pass on this one's bytes."""
        written = out.get() if gpu else out.copy()
        out.fill(0)
        return written

    return {
        name: peers.Contender(partial(native.run_variant, ready, native.NUMPY, gpu, src, dst, 0), result)
        for name, ready, _ in planned._executable.variants((gcd(src, 16), gcd(dst, 16)), False)
    }


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or "out of memory"


def _notes(cases: list[Report]) -> list[str]:
    left_out = {name: cause for case in cases for name, cause in case.get("left_out", {}).items()}
    notes = [f"\n{name} was left out where it failed: {cause}" for name, cause in left_out.items()]
    return notes + [f"\nFAILED: {case['name']}: {case['error']}" for case in cases if "error" in case]


def _software(device: str) -> dict[str, Any]:
    names = [name for name in ("numpy", "cupy", "torch", "jax") if sys.modules.get(name)]
    found: dict[str, Any] = {"cuttpy": __version__} | {name: sys.modules[name].__version__ for name in names}
    if device == HOST:
        return found | {"threads": native.get_threads()}
    major, minor = divmod(devices.import_cupy().cuda.runtime.driverGetVersion() // 10, 100)
    return found | {"driver's CUDA": f"{major}.{minor}"}


def suite_table(report: Report) -> str:
    """Markdown with aligned columns, so that it reads well in a terminal and when pasted into an issue."""
    timed = [case for case in report["cases"] if "error" not in case]
    found = dict.fromkeys(name for case in timed for name in case["results"])
    ours = ["cuttpy", BEST_VARIANT]
    names = ours + [name for name in found if name not in ("copy", *ours)]

    def shares(name: str, cases: list[Report]) -> list[float]:
        return [case["results"][name]["share_of_copy"] for case in cases if name in case["results"]]

    def cells(summary: Callable[[list[float]], float], cases: list[Report]) -> list[str]:
        return [f"{summary(values):.2f}" if (values := shares(name, cases)) else "" for name in names]

    lines = [["Case", "MB", "copy, GB/s", *names, "The best variant"]]
    for case in timed:
        copy = case["results"]["copy"]
        sizes = f"{copy['gb_per_second'] * copy['seconds'] * 1e3:.0f}", f"{copy['gb_per_second']:.1f}"
        lines.append(
            [case["name"], *sizes, *cells(min, [case]), max(case["variants"], key=case["variants"].get)]
        )
    lines += [
        ["geometric mean", "", "", *cells(geometric_mean, timed), ""],
        ["worst", "", "", *cells(min, timed), ""],
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        [
            f"Share of a copy's speed on {report['device']}",
            ", ".join(f"{name} {value}" for name, value in report["software"].items()),
            "",
            *("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines),
            *_notes(report["cases"]),
        ]
    )
