"""`cuttpy transpose`: open one dataset, create another like it, and call `transpose` on the two."""

import zlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..._engine import transfer
from ..._ops import transpose
from ..._request import dtypes
from ..._request.arrangement import Arrangement, find_arrangement
from ..._request.epilogue import find_epilogue
from ..._request.factors import Scaling, make_scaling
from ..._request.layout import Ints
from ..._request.memory import memory_text
from . import hdf5, npy, places, zarr
from .header import Header, note
from .places import Place

_FORMATS = {"npy": npy, "hdf5": hdf5, "zarr": zarr}
# What Python takes of --memory, with NumPy alone and with h5py or zarr.
_INTERPRETER_BYTES, _LIBRARY_BYTES = 64 << 20, 48 << 20

# Attributes of the CF conventions that hold for one dtype, and those that hold until values are scaled.
_OF_ITEMS = "_FillValue", "missing_value", "_Unsigned"
_OF_SCALE = "scale_factor", "add_offset", "valid_min", "valid_max", "valid_range", "actual_range"


def transpose_file(
    source: str,
    target: str,
    *,
    axes: Any,
    lengths: dict[str, int] | None,
    order: Literal["C", "F"],
    dtype: str | None,
    factors: dict[str, Any],
    channel_axis: int,
    chunks: Ints | str | None,
    memory: int,
    force: bool,
    report: Callable[[int, int], object],
) -> None:
    """`report` gets the bytes done so far and the total."""
    here, there = places.of_source(source), places.of_target(target)
    taken = _INTERPRETER_BYTES + _LIBRARY_BYTES * ({here.format, there.format} != {"npy"})
    with _FORMATS[here.format].opened(here) as (x, header):
        arrangement = find_arrangement(header.shape, axes, lengths, order)
        factors = {name: _along(each, name, channel_axis, header.shape) for name, each in factors.items()}
        scaling = make_scaling(factors["alpha"], 0, False, factors["bias"])
        result = _result_dtype(header.dtype, scaling, dtype)
        if scaling or result.newbyteorder("=") != header.dtype.newbyteorder("="):
            header = _for_other_values(header, bool(scaling))
        wanted = _target_header(header, arrangement, result, chunks, there)
        token = transfer.progress.set(report)
        try:
            with _FORMATS[there.format].created(there, wanted, force) as out:
                # zarr may give the machine's byte order where the other was asked for.
                converted = dtype if out.dtype == result else out.dtype
                for_data = max(memory // 2, memory - taken)
                transpose(x, axes, lengths=lengths, out=out, dtype=converted, memory=for_data, **factors)
        except transfer.TooLittleMemoryError as error:
            _, what, least = error.args
            enough = memory_text(min(2 * least, least + taken))
            raise ValueError(
                f"--memory is too little for {what}; the least that would do is {enough}"
            ) from None
        except (RuntimeError, EOFError, zlib.error) as error:  # as HDF5 and zarr's codecs fail
            raise ValueError(f"cannot copy {header.place} to {there}: {error}") from None
        finally:
            transfer.progress.reset(token)


def _along(factor: Any, name: str, axis: int, shape: Ints) -> Any:
    if not isinstance(factor, list):
        return factor
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"--channel-axis {axis} is not an axis of the source, whose shape is {shape}")
    if len(factor) != shape[axis]:
        raise ValueError(
            f"--{name} has {len(factor)} numbers, but axis {axis} of the source, {shape}, has length "
            f"{shape[axis]}; --channel-axis names another"
        )
    return np.reshape(factor, (-1, *[1] * (len(shape) - 1 - axis % len(shape))))


def _result_dtype(source: Any, scaling: Scaling | None, wanted: str | None) -> np.dtype[Any]:
    try:
        result = dtypes.for_numpy(find_epilogue(dtypes.canonical(source), scaling, False, wanted)[0])
    except TypeError as error:
        raise TypeError(str(error).replace("dtype= ", "--dtype ").replace("dtype=", "--dtype ")) from None
    if result != source and result.isbuiltin == 2:
        raise TypeError(f"--dtype {wanted} is not one of NumPy's own, so a file could not say what it holds")
    return result


def _for_other_values(header: Header, are_scaled: bool) -> Header:
    """Without what describes the stored values, which a reader would apply to the new ones."""
    stale = [name for name in header.attributes if name in _OF_ITEMS + _OF_SCALE * are_scaled]
    if stale:
        note(f"the values change, so these attributes are left out: {', '.join(stale)}")
    kept = {name: value for name, value in header.attributes.items() if name not in stale}
    return header._replace(fill=None, attributes=kept)


def _target_header(
    source: Header, arrangement: Arrangement, dtype: Any, chunks: Ints | str | None, place: Place
) -> Header:
    if place.format == "npy" and chunks is not None:
        raise ValueError(f"--chunks applies to a .h5 or .zarr target, and {place} is a .npy file")
    if place.format != "npy" and arrangement.fortran:
        raise ValueError(
            f"--order F applies to a .npy target; reverse the axes to get those bytes in {place}"
        )
    if dtype.hasobject and source.place and source.place.format != place.format:
        raise ValueError(f"{source.place} has items of varying length, which only its own format can hold")

    def moved(values: Any) -> Any:
        kept = values and arrangement.is_permutation
        return tuple(values[axis] for axis in arrangement.axes) if kept else None

    header = source._replace(
        shape=arrangement.shape,
        dtype=dtype,
        fortran=arrangement.fortran,
        chunks=moved(source.chunks),
        shards=moved(source.shards),
        dimensions=moved(source.dimensions),
    )
    if chunks is None:
        return header
    return header._replace(chunks=None if chunks == "auto" else _chunks(chunks, header.shape), shards=None)


def _chunks(given: Any, shape: Ints) -> Ints:
    if len(given) != len(shape):
        raise ValueError(f"--chunks has {len(given)} entries, but the result has shape {shape}")
    if not all(length > 0 or length == -1 for length in given):
        raise ValueError(f"--chunks {given} must be positive lengths, or -1 for a whole axis")
    return tuple(
        max(1, n if length == -1 else min(length, n)) for length, n in zip(given, shape, strict=True)
    )
