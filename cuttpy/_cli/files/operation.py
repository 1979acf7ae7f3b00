"""Apply the command's options to a description. No value is read here, except to choose a mark."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..._arrays.datasets.netcdf import VALID
from ..._request import dtypes
from ..._request.arrangement import find_arrangement
from ..._request.epilogue import find_epilogue
from ..._request.factors import make_scaling
from ..._request.layout import Ints
from ..arguments import Names
from . import attributes, conventions
from .description import Group, Variable, variables_of
from .messages import note

# Attributes that hold only while the values keep their dtype, and only while they are not scaled.
_OF_DTYPE = "MATLAB_class", "MATLAB_int_decode", "dtype"
_OF_SCALE = (*VALID, "actual_range", "unpacked_valid_range", "flag_values", "flag_masks", "flag_meanings")


@dataclass(frozen=True)
class Options:
    axes: Names | Ints | str | None
    lengths: dict[str, int] | None
    order: Literal["C", "F"]
    dtype: str | None
    factors: dict[str, float | list[float]]  # alpha and bias
    channel_axis: int
    chunks: Ints | Mapping[str, int] | Literal["auto"] | None


def apply_to_variable(variable: Variable, options: Options) -> Variable:
    axes: Any = options.axes
    is_text = variable.dtype == "S1" and "_Encoding" in variable.attributes
    _check_names(options, [name for name in variable.dimensions or () if name], variable.place)
    if isinstance(axes, Names) or (axes is None and is_text):
        axes = _by_name(variable.axis_names, axes, is_text)
    result = _transposed(_converted(variable, options), axes, options.lengths, options.order)
    chunks = options.chunks
    if isinstance(chunks, tuple) and (
        len(chunks) == len(result.shape) or not isinstance(options.axes, Names)
    ):
        if len(chunks) != len(result.shape):
            raise ValueError(f"--chunks has {len(chunks)} entries, but the result has shape {result.shape}")
        return _chunked(result, chunks)
    return _chunked_by_name(result, options)


def apply_to_group(group: Group, options: Options) -> Group:
    """`options.axes` has names, or is None to reverse each variable."""
    everything = list(variables_of(group))
    names = [*group.dimensions, *(name for each in everything for name in each.dimensions or () if name)]
    _check_names(options, list(dict.fromkeys(names)), group.place)
    if group.unreadable:
        raise ValueError(f"{group.place} cannot be copied whole, because {group.unreadable[0]}")
    if unnamed := [each.place for each in everything if len(each.shape) > 1 and not each.has_dimensions]:
        raise ValueError(f"{unnamed[0]} has axes without names, so its group cannot be reordered by name")
    if lists := [name for name, factor in options.factors.items() if isinstance(factor, list)]:
        raise ValueError(
            f"--{lists[0]} with a number for each channel needs one array, as in {everything[0].place}"
        )
    if options.lengths:
        raise ValueError("--lengths is for the names of a pattern, and --axes is not one")
    assert options.axes is None or isinstance(options.axes, Names)
    return _reordered(group, options.axes, options, everything)


def with_neighbours(variable: Variable, source: Variable, name: str) -> Group:
    """A group of the transposed variable and its coordinates, whose axes follow its own."""
    around = source.neighbours() if source.neighbours and variable.has_dimensions else Group(source.place)
    others = {key: each for key, each in around.variables.items() if key != name}
    order, variables = Names(variable.dimensions or ()), {}
    for key, each in conventions.supporting([source], others).items():
        axes = _by_name(each.axis_names, order, False)
        variables[key] = _transposed(replace(each, memory=variable.memory), axes)
    return Group(source.place, around.attributes, variables | {name: variable})


def _reordered(group: Group, names: Names | None, options: Options, everything: list[Variable]) -> Group:
    measured, variables = conventions.measurements(group, everything), {}
    for name, variable in group.variables.items():
        axes = _by_name(variable.axis_names, names, conventions.spells_text(variable, group))
        try:
            variable = _transposed(_converted(variable, options) if name in measured else variable, axes)
        except TypeError as error:
            raise TypeError(f"{variable.place}: {error}") from None
        variables[name] = _chunked_by_name(variable, options) if len(axes) > 1 else variable
    own = deepcopy(dict(group.attributes))
    for image in attributes.multiscales(own):
        axes = _by_name(attributes.axis_names(image, len(image["axes"])) or (), names, False)
        steps = [
            step for each in (image, *image["datasets"]) for step in each.get("coordinateTransformations", ())
        ]
        for owner, key in (
            (image, "axes"),
            *((step, key) for step in steps for key in ("scale", "translation")),
        ):
            if key in owner:
                owner[key] = [owner[key][axis] for axis in axes]
    groups = {name: _reordered(each, names, options, everything) for name, each in group.groups.items()}
    return replace(group, attributes=own, variables=variables, groups=groups)


def _check_names(options: Options, known: list[str], place: Any) -> None:
    for option, given in ("--axes", options.axes), ("--chunks", options.chunks):
        for name in given if isinstance(given, Names | Mapping) else ():
            if name is ... or name in known:
                continue
            if known:
                raise ValueError(
                    f"{option} has {name!r}, but the dimensions of {place} are {', '.join(known)}"
                )
            example = "2,0,1, or in quotes like 'HWC->CHW'" if option == "--axes" else "32,32,-1"
            raise ValueError(
                f"{option} has {name!r}, but {place} has no named dimensions; write it like {example}"
            )


def _by_name(dimensions: tuple[str | None, ...], names: Names | None, is_text: bool) -> Ints:
    """The named axes trade places, and the others keep theirs, as in NCO's `ncpdq`. With `...` among the
    names, the others go there instead, as in xarray. The characters of strings stay last."""
    if is_text and dimensions and dimensions[-1] not in (names or ()):
        return (*_by_name(dimensions[:-1], names, False), len(dimensions) - 1)
    axes = list(range(len(dimensions)))
    if names is None:
        return tuple(axes[::-1])
    moving = [axis for axis in axes if ... in names or dimensions[axis] in names]
    rank = lambda axis: names.index(dimensions[axis] if dimensions[axis] in names else ...)  # noqa: E731
    for place, axis in zip(moving, sorted(moving, key=rank), strict=True):
        axes[place] = axis
    return tuple(axes)


def _transposed(variable: Variable, axes: Any, lengths: Any = None, order: str = "C") -> Variable:
    arrangement, rank = find_arrangement(variable.shape, axes, lengths, order), len(variable.shape)
    permutation = arrangement.axes if arrangement.is_permutation else None
    if (
        variable.dtype == "S1"
        and "_Encoding" in variable.attributes
        and (permutation or (0,))[-1] != rank - 1
    ):
        raise ValueError(
            f"the last axis of {variable.place} holds the characters of strings, so it must stay last"
        )

    def moved(entries: Any) -> Any:
        return (
            None if entries is None or permutation is None else tuple(entries[axis] for axis in permutation)
        )

    result = replace(
        variable,
        operation={**variable.operation, "axes": axes, "lengths": lengths},
        shape=arrangement.shape,
        fortran=arrangement.fortran,
        chunks=moved(variable.chunks),
        shards=moved(variable.shards),
        dimensions=moved(variable.dimensions),
        attributes=attributes.transposed(variable.attributes, variable.axis_names, permutation),
    )
    if lost := variable.attributes.keys() - result.attributes.keys():
        note(f"axes are split or merged, so these attributes are left out: {', '.join(sorted(lost))}")
    return result


def _converted(variable: Variable, options: Options) -> Variable:
    factors = {
        name: _along(each, name, options.channel_axis, variable.shape)
        for name, each in options.factors.items()
    }
    scaling = make_scaling(factors["alpha"], 0, False, factors["bias"])
    if not scaling and options.dtype is None:
        return variable
    if not scaling and np.can_cast(
        variable.dtype, dtype := _result_dtype(variable.dtype, None, options), "equiv"
    ):
        return replace(variable, dtype=dtype, operation={"dtype": dtype})
    is_coded = conventions.is_coded(variable)
    result = conventions.decoded(variable) if is_coded else variable
    # Integers need a --dtype to be scaled, though xarray makes floats of them in order to mask them.
    _result_dtype(result.dtype if conventions.is_packed(variable) else variable.dtype, scaling, options)
    dtype = _result_dtype(result.dtype, scaling, options)
    stale = [name for name in result.attributes if name in _OF_DTYPE + _OF_SCALE * bool(scaling)]
    if stale:
        note(f"the values of {variable.place} change, so these attributes are left out: {', '.join(stale)}")
    result = replace(result.without(*stale), dtype=dtype, operation={"dtype": dtype, **factors}, labels=None)
    if is_coded:
        return conventions.with_mark(result)
    if variable.missing is not None:
        raise ValueError(
            f"{variable.place} marks missing values of {variable.dtype}, which cannot be converted"
        )
    return replace(result, fill=None)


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


def _result_dtype(source: Any, scaling: Any, options: Options) -> np.dtype[Any]:
    try:
        result = dtypes.for_numpy(find_epilogue(dtypes.canonical(source), scaling, False, options.dtype)[0])
    except TypeError as error:
        raise TypeError(str(error).replace("dtype= ", "--dtype ").replace("dtype=", "--dtype ")) from None
    if result != source and result.isbuiltin == 2:
        raise TypeError(
            f"--dtype {options.dtype} is not one of NumPy's own, so a file could not say what it holds"
        )
    return result


def _chunked_by_name(variable: Variable, options: Options) -> Variable:
    """A dimension that is given no length keeps the source's."""
    chunks = options.chunks
    if chunks is None or isinstance(chunks, str):
        return variable if chunks is None else replace(variable, chunks=None, shards=None)
    if isinstance(chunks, tuple):
        names = [name for name in options.axes if name is not ...] if isinstance(options.axes, Names) else []
        if len(names) != len(chunks):
            raise ValueError(
                f"--chunks has {len(chunks)} entries, but --axes names {len(names)} dimensions; give one for "
                "each, or name them as in --chunks lat=16,time=-1"
            )
        chunks = dict(zip(names, chunks, strict=True))
    if not chunks.keys() & set(variable.dimensions or ()):
        return variable
    pairs = zip(variable.dimensions or (), variable.chunks or variable.shape, strict=True)
    return _chunked(variable, tuple(chunks.get(name or "", own or 1) for name, own in pairs))


def _chunked(variable: Variable, given: Ints) -> Variable:
    chunks = tuple(
        max(1, n if each == -1 else min(each, n)) for each, n in zip(given, variable.shape, strict=True)
    )
    return replace(variable, chunks=chunks, shards=None)
