"""`cuttpy transpose`, in three steps.

    a format's `reading`  ->  a description  ->  operation.py  ->  a description  ->  a format's `writing`

What the target's usual reader decodes is the transpose of what the source's decodes, with the factors applied
to the values that are not missing. A job for which that cannot hold is refused before anything is written.
"""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ..._atomic import check_regular, locked
from ..._engine import transfer
from ..arguments import Names
from . import hdf5, netcdf, npy, operation, places, values, zarr
from .description import Group, Node, Outputs, variables_of
from .messages import choose
from .operation import Options
from .places import Place

_FORMATS: dict[str, Any] = {"npy": npy, "hdf5": hdf5, "netcdf": netcdf, "zarr": zarr}


def transpose_file(
    source: str, target: str, options: Options, memory: int, force: bool, report: Callable[[int, int], object]
) -> None:
    """`report` gets the bytes done so far and the total."""
    here, there = places.of_source(source), places.of_target(target)
    _check_options(options, there)
    with ExitStack() as stack:
        # The lock comes first, so that a source in the same file is read as the last writer left it. zarr
        # needs it only at the end, since arrays of one group can be written side by side.
        if there.format != "zarr":
            check_regular(there.path)
            stack.enter_context(locked(there.path))
        here, there = _with_netcdf_recognised(here), _with_netcdf_recognised(there) if there.inner else there
        found = stack.enter_context(_FORMATS[here.format].reading(here))
        try:
            with _FORMATS[there.format].writing(
                there, _result(found, there, options, memory), force
            ) as outputs:
                _copy_values(outputs, report)
        except (
            RuntimeError,
            EOFError,
            UnicodeError,
            zlib.error,
        ) as error:  # as the libraries and codecs fail
            raise ValueError(f"cannot copy {here} to {there}: {error}") from None
        except OSError as error:
            if error.errno:
                raise
            raise ValueError(f"cannot copy {here} to {there}: {error}") from None


def _with_netcdf_recognised(place: Place) -> Place:
    """A netCDF-4 file is an HDF5 file, so its signature does not tell them apart."""
    if place.format not in ("hdf5", "netcdf") or not places.has_hdf5_signature(place.path):
        return place
    return place._replace(format="netcdf" if hdf5.is_netcdf(place) else "hdf5")


def _check_options(options: Options, target: Place) -> None:
    if target.format == "npy" and options.chunks is not None:
        raise ValueError(f"--chunks applies to a .h5, .nc or .zarr target, and {target} is a .npy file")
    if target.format != "npy" and options.order == "F":
        raise ValueError(
            f"--order F applies to a .npy target; reverse the axes to get those bytes in {target}"
        )


def _result(source: Node, target: Place, options: Options, memory: int) -> Node:
    is_new_netcdf = target.format == "netcdf" and not target.inner
    if isinstance(source, Group):
        variables = {each.place.name: each for each in variables_of(source)}
        takes_groups = target.format in ("netcdf", "zarr")
        reverses_all = options.axes is None and (len(variables) > 1 or is_new_netcdf)
        is_named = all(each.has_dimensions for each in variables.values() if each.shape)
        if takes_groups and (isinstance(options.axes, Names) or (reverses_all and is_named)):
            return operation.apply_to_group(source.map(lambda each: replace(each, memory=memory)), options)
        advice = ", or reorder all of them by giving --axes the names of dimensions"
        if not takes_groups:
            advice = ", or write all of them to a .nc or .zarr target"
        source = variables[choose(source.place, variables, advice * is_named)]
    result = operation.apply_to_variable(replace(source, memory=memory), options)
    if is_new_netcdf:
        return operation.with_neighbours(result, source, (source.place.inner or ("data",))[-1])
    return result


def _copy_values(outputs: Outputs, report: Callable[[int, int], object]) -> None:
    total, done = sum(variable.nbytes for variable, _ in outputs), 0
    for variable, store in outputs:

        def advance(part: int, whole: int, done: int = done, nbytes: int = variable.nbytes) -> None:
            report(done + nbytes * part // whole, total)

        token = transfer.progress.set(advance)
        try:
            values.copy(variable, store)
        finally:
            transfer.progress.reset(token)
        done += variable.nbytes
