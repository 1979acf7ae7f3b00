"""The `cuttpy` command."""

import json
import os
import signal
import sys
from typing import Annotated

import typer
from rich import progress
from rich.console import Console

from .._plan import plan
from .._request.errors import BackendError
from .._request.spec import ArraySpec
from . import arguments, bench, doctor
from .files import transpose_file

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
    source: Annotated[str, typer.Argument(help="Such as in.npy, in.h5:/frames or in.zarr.")],
    target: Annotated[str, typer.Argument(help="The same forms. Its name gives its format.")],
    axes: Axes = None,
    lengths: Lengths = None,
    chunks: Annotated[
        str | None, typer.Option(help="The target's, such as 32,32,-1, or auto. The default is the source's.")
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
    """Transpose a .npy file, an HDF5 dataset or a zarr array, which may be larger than memory."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    columns = progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console, transient=True, disable=console.quiet) as bar:
        task = bar.add_task("", total=None)
        transpose_file(
            source,
            target,
            axes=arguments.axes(axes),
            lengths=arguments.lengths(lengths),
            order=arguments.order(order),
            dtype=dtype,
            factors={"alpha": arguments.factor(alpha, "--alpha"), "bias": arguments.factor(bias, "--bias")},
            channel_axis=channel_axis,
            chunks=arguments.chunks(chunks),
            memory=arguments.memory(memory),
            force=force,
            report=lambda done, total: bar.update(task, completed=done, total=total),
        )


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
        cause = os.strerror(error.errno) if error.errno else str(error)  # HDF5's own text is a page long
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except (ValueError, TypeError, MemoryError, BackendError) as error:
        _fail(str(error) or "out of memory; pass a smaller --memory")


def _fail(message: str) -> None:
    sys.exit(f"cuttpy: {' '.join(map(str.strip, message.splitlines()))}")
