"""The `cuttpy` command."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich import progress
from rich.console import Console

from .._plan import plan
from .._request.errors import BackendError
from .._request.spec import ArraySpec
from . import arguments, bench, doctor
from .files import transpose_file
from .files.operation import Options

app = typer.Typer(
    add_completion=False, no_args_is_help=True, help="Tensor transposes at the speed of a copy."
)

Axes = Annotated[str | None, typer.Option(help="Such as 2,0,1 or 'HWC->CHW'. The default reverses them.")]
Lengths = Annotated[list[str] | None, typer.Option(help="For the groups of a pattern, such as p=16,q=16.")]
Order = Annotated[str, typer.Option(help="The result's order in memory: C or F.")]
Shape = Annotated[str, typer.Option(help="Such as 64,224,224,3.")]
Dtype = Annotated[str, typer.Option(help="A NumPy dtype, bfloat16 or a float8 name.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def transpose(
    source: Annotated[str, typer.Argument(help="Such as in.npy, in.h5:/frames, in.nc or in.zarr.")],
    target: Annotated[str, typer.Argument(help="The same forms. Its name gives its format.")],
    axes: Annotated[
        str | None, typer.Option(help="Such as 2,0,1, lat,lon,time or 'HWC->CHW'. The default reverses them.")
    ] = None,
    lengths: Lengths = None,
    chunks: Annotated[
        str | None,
        typer.Option(help="The target's, such as 32,32,-1, time=-1 or auto. The default is the source's."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="Convert to this dtype.")] = None,
    alpha: Annotated[
        str, typer.Option(help="Multiply by this, such as 1/255, or by one for each channel.")
    ] = "1",
    bias: Annotated[str, typer.Option(help="Then add this, or one for each channel.")] = "0",
    channel_axis: Annotated[int, typer.Option(help="The source's axis of channels.")] = -1,
    order: Order = "C",
    memory: Annotated[str, typer.Option(help="The most memory to use, such as 2GiB.")] = "512MiB",
    force: Annotated[bool, typer.Option("--force", help="Replace the target if it exists.")] = False,
) -> None:
    """Transpose an array, or a whole netCDF file or zarr group, of any size."""
    options = Options(
        axes=arguments.axes_or_names(axes),
        lengths=arguments.lengths(lengths),
        order=arguments.order(order),
        dtype=dtype,
        factors={"alpha": arguments.factor(alpha, "--alpha"), "bias": arguments.factor(bias, "--bias")},
        channel_axis=channel_axis,
        chunks=arguments.chunks(chunks),
    )
    with _progress_bar() as report:
        transpose_file(source, target, options, arguments.memory(memory), force, report)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """It is drawn by whichever thread reports, because the process may be unable to start another."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    columns = progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()
    bar = progress.Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=console.quiet
    )
    with bar:
        task, drawn_at = bar.add_task("", total=None), 0.0

        def report(done: int, total: int) -> None:
            nonlocal drawn_at
            if time.monotonic() > drawn_at + 0.1:
                drawn_at = time.monotonic()
                bar.update(task, completed=done, total=total, refresh=True)

        yield report


@app.command()
def explain(
    shape: Shape,
    axes: Axes = None,
    lengths: Lengths = None,
    order: Order = "C",
    dtype: Dtype = "float32",
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:1, or an architecture such as sm_90.")] = "cpu",
    as_json: Json = False,
) -> None:
    """Print the plan for a transpose. It needs no data, and for an architecture no GPU."""
    spec = ArraySpec(arguments.shape(shape), dtype, device=device)
    planned = plan(
        spec, arguments.axes(axes), lengths=arguments.lengths(lengths), order=arguments.order(order)
    )
    facts = {"key": str(planned.key), "kernel": planned.kernel, "out_shape": planned.out_shape}
    print(
        json.dumps(facts | {"details": planned._executable.describe()}, indent=2)
        if as_json
        else planned.explain()
    )


app.command("bench")(bench.command)


@app.command("doctor")
def run_doctor(as_json: Json = False) -> None:
    """Report the devices and libraries, check each kernel family on each device, and say what to fix."""
    findings = doctor.examine()
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for subject, status, detail in findings:
            print(f"{status:8}{subject:24}{detail}")
    raise typer.Exit(any(finding.status == "failed" for finding in findings))


def main() -> None:
    # Being told to stop unwinds like Ctrl-C does, so that a partial file is removed.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments.rejoin(sys.argv[1:]), prog_name="cuttpy")
    except OSError as error:
        cause = error.strerror or ", ".join(map(str, error.args))
        if error.errno and os.strerror(error.errno) in cause:  # HDF5's text around it is a page long
            cause = os.strerror(error.errno)
        _fail(f"{os.fsdecode(error.filename)}: {cause}" if error.filename else cause)
    except (ValueError, TypeError, MemoryError, RuntimeError, BackendError) as error:
        _fail(str(error) or "out of memory; pass a smaller --memory")


def _fail(message: str) -> None:
    sys.exit(f"cuttpy: {' '.join(map(str.strip, message.splitlines()))}")
