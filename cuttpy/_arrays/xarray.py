"""xarray's DataArray, Variable and Dataset. We move the data, and xarray moves the labels."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.core.indexing import ExplicitlyIndexed

from .._engine.library import Library
from .._request.arrangement import is_fortran
from .._request.call import Call
from .._request.namespace import Namespace
from .._request.operations import Operation
from .._request.operations.diagonal import Diagonal, DiagonalGrad
from .._request.operations.transpose import Contiguous, Rearrange, Transpose
from .._request.patterns import parse
from .dispatch import apply_to

# The entries of `encoding` that have a length for each dimension, and those that say how values are stored.
_PER_DIMENSION = "chunks", "chunksizes", "shards", "original_shape"
_OF_VALUES = "dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"


class Xarray(Library):
    name, xp = "xarray", Namespace(np)
    has_chunks = has_labels = True

    def rule(self, call: Call) -> Any:
        operation, x = call.operation, call.x
        if operation.takes_list:
            raise TypeError("terms cannot hold xarray arrays; pass the NumPy or Dask array of each")
        if not isinstance(x, xr.Dataset):
            if rule := next((rule for kind, rule in _RULES.items() if isinstance(operation, kind)), None):
                return rule(operation, x, call)
            raise TypeError("xarray's labels cannot follow this operation; pass x.data")
        if call.out is not None:
            raise TypeError("out= does not apply to xarray Dataset arrays; leave it out")
        if type(operation) is Transpose:
            return _transpose_dataset(operation, x, call)
        if isinstance(operation, Contiguous):
            return _contiguous_dataset(operation, x, call)
        raise _refuse_positions()

    def positions(self, x: Any, axes: Any) -> Any:
        if _are_names(axes):
            return tuple(map(x.dims.index, _in_order(axes, x.dims)))
        _check_pattern(axes, x.dims, False)
        return axes

    def contents(self, x: Any) -> Any:
        if isinstance(x, xr.Dataset):
            return x
        return _data(x) if x.chunks is None else _Unread(getattr(x, "variable", x))

    def is_writable(self, out: Any) -> bool:
        raise TypeError("out can be an xarray object only if the input is one; pass out.data")


def _transpose(operation: Transpose, x: Any, call: Call) -> Any:
    if isinstance(operation, Rearrange):
        _check_pattern(operation.axes, x.dims, True)
    elif type(operation) is Transpose:
        operation = replace(operation, axes=LIBRARY.positions(x, operation.axes))
    arrangement = operation.arrangement(x.shape)
    if not arrangement.is_permutation:
        raise ValueError(
            "this pattern splits or merges dimensions, which would leave their coordinates behind; "
            "pass x.data, or use xarray's stack and coarsen"
        )
    axes = arrangement.axes
    dims = tuple(x.dims[axis] for axis in axes)
    if scaling := call.scaling:
        alpha, bias = _by_position(scaling.alpha, "alpha", x), _by_position(scaling.bias, "bias", x)
        call = call._replace(scaling=scaling._replace(alpha=alpha, bias=bias))
    data = _on_data(operation, x, call, dims)
    if call.out is not None:
        return call.out
    result = _with_data(x.transpose(*dims), data)
    stale = _OF_VALUES * bool(call.scaling or data.dtype != x.dtype)
    stale += (*_PER_DIMENSION, "preferred_chunks") * (call.chunks is not None)
    result.encoding = {key: value for key, value in _moved_encoding(x, axes).items() if key not in stale}
    _move_encodings_of_coordinates(x, result)
    return result


def _contiguous(operation: Contiguous, x: Any, call: Call) -> Any:
    if (data := _on_data(operation, x, call, x.dims)) is _data(x) or call.out is not None:
        return x if call.out is None else call.out
    result = _with_data(x, data)
    stale = _OF_VALUES * (data.dtype != x.dtype)
    result.encoding = {key: value for key, value in x.encoding.items() if key not in stale}
    return result


def _diagonal(operation: Diagonal, x: Any, call: Call) -> Any:
    pair = [
        x.get_axis_num(axis) if isinstance(axis, str) else axis for axis in (operation.axis1, operation.axis2)
    ]
    operation = Diagonal(operation.offset, *pair)
    line = operation.line(x.shape)
    one, other = x.dims[line.axis1], x.dims[line.axis2]
    dims = (*(dim for dim in x.dims if dim not in (one, other)), f"{one}_{other}")
    data, steps = _on_data(operation, x, call, dims), xr.Variable(dims[-1:], np.arange(line.shape[-1]))
    return _labelled(x, call, dims, data, {one: steps + line.start1, other: steps + line.start2})


def _diagonal_grad(operation: DiagonalGrad, grad: Any, call: Call) -> Any:
    line, names = operation.line(grad.shape)[1], list(grad.dims[:-1])
    for axis in sorted([line.axis1, line.axis2]):
        names.insert(axis, f"{grad.dims[-1]}_{axis}")
    return _labelled(grad, call, tuple(names), _on_data(operation, grad, call, tuple(names)), {})


def _transpose_dataset(operation: Transpose, x: Any, call: Call) -> Any:
    """Each data variable takes the part of the order that it has."""
    is_fortran(operation.order)
    dims, axes = tuple(x.dims), operation.axes
    if operation.lengths is not None or not (axes is None or _are_names(axes)):
        raise _refuse_positions()
    if (chunks := call.chunks) is not None:
        if isinstance(chunks, tuple | list):
            raise TypeError("a Dataset's chunks go by name, as in chunks={'time': -1}")
        if all(variable.chunks is None for variable in x.data_vars.values()):
            raise TypeError("chunks= applies to Dask arrays, and this Dataset has none; call x.chunk() first")
        _check_names(chunks if isinstance(chunks, Mapping) else (), dims, "chunks")
    names = None if axes is None else _in_order(axes, dims, complete=False)
    result = x.transpose(*names or ())
    for name in x.data_vars:
        variable = x.variables[name]
        own = tuple(map(variable.dims.index, result.variables[name].dims))
        if isinstance(call.chunks, Mapping):
            chunks = {dim: value for dim, value in call.chunks.items() if dim in variable.dims}
        its_call = call._replace(chunks=None if variable.chunks is None else chunks)
        with _naming(name):
            result[name] = _transpose(replace(operation, axes=own), x[name], its_call).variable
    _move_encodings_of_coordinates(x, result)
    return result


def _contiguous_dataset(operation: Contiguous, x: Any, call: Call) -> Any:
    result, changed = x.copy(), False
    for name in x.data_vars:
        with _naming(name):
            result[name] = variable = _contiguous(operation, x.variables[name], call)
        changed |= variable is not x.variables[name]
    return result if changed else x


def _refuse_positions() -> TypeError:
    return TypeError(
        "a Dataset's dimensions have names and no positions; "
        "give transpose names, as in ('time', ...), or pass one of its variables"
    )


@contextmanager
def _naming(variable: Hashable) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        error.add_note(f"in the Dataset's variable {variable!r}")
        raise


def _are_names(axes: Any) -> bool:
    if isinstance(axes, str):
        return "->" not in axes and "\N{RIGHTWARDS ARROW}" not in axes
    if isinstance(axes, tuple | list):
        return any(axis is ... or isinstance(axis, str) for axis in axes)
    return axes is ...


def _check_pattern(pattern: Any, dims: tuple[Hashable, ...], as_einops: bool) -> None:
    """A pattern goes by position, so one that puts a dimension's name elsewhere could mean either."""
    if not isinstance(pattern, str):
        return
    names, splits, _, _ = parse(pattern, len(dims), as_einops)
    for name, dim in zip(names, dims, strict=True) if set(splits) == {1} else ():
        if name != dim and name in dims:
            raise ValueError(
                f"the pattern {pattern!r} has {name!r} where the dimensions {dims} have {dim!r}, so it is "
                "ambiguous; give transpose the result's dimensions as a tuple of names"
            )


def _in_order(axes: Any, dims: tuple[Hashable, ...], complete: bool = True) -> list[Any]:
    """With `complete`, `...` is replaced by the dimensions that it stands for."""
    names = list(axes) if isinstance(axes, tuple | list) else [axes]
    _check_names([name for name in names if name is not ...], dims, "axes")
    if len(set(dims)) < len(dims):
        raise ValueError(f"the dimensions {dims} repeat a name, so give the axes as integers")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"axes={axes!r} repeats {repeated[0]!r}")
    others = [dim for dim in dims if dim not in names]
    if others and ... not in names:
        raise ValueError(f"axes={axes!r} leaves out {others[0]!r}; name every dimension, or add ...")
    if complete and ... in names:
        names[names.index(...) : names.index(...) + 1] = others
    return names


def _check_names(names: Any, dims: tuple[Hashable, ...], argument: str) -> None:
    for name in names:
        if name not in dims:
            raise ValueError(f"{argument} has {name!r}, which is not one of the dimensions {dims}")


def _by_position(factor: Any, name: str, x: Any) -> Any:
    """A factor that has dimensions' names broadcasts by them, as in xarray's arithmetic."""
    if not isinstance(factor, xr.DataArray | xr.Variable):
        return factor
    _check_names(factor.dims, x.dims, name)
    if isinstance(factor, xr.DataArray) and isinstance(x, xr.DataArray):
        for dim in factor.indexes.keys() & x.indexes.keys() & set(factor.dims):
            if not factor.indexes[dim].equals(x.indexes[dim]):
                raise ValueError(
                    f"{name} and x differ in their labels along {dim!r}; use {name}.reindex_like(x)"
                )
    index = tuple(slice(None) if dim in factor.dims else None for dim in x.dims)
    return factor.transpose(*x.dims, missing_dims="ignore").data[(*index, ...)]


def _is_per_dimension(key: str, value: Any, rank: int) -> bool:
    return key in _PER_DIMENSION and isinstance(value, tuple | list) and len(value) == rank


def _moved_encoding(x: Any, axes: Any) -> dict[Any, Any]:
    return {
        key: tuple(value[axis] for axis in axes) if _is_per_dimension(key, value, x.ndim) else value
        for key, value in x.encoding.items()
    }


def _move_encodings_of_coordinates(x: Any, result: Any) -> None:
    """xarray transposes a coordinate, and leaves the chunk sizes of its encoding in their old order."""
    for name in getattr(x, "coords", ()):
        old, new = x.coords.variables[name], result.coords.variables[name]
        if new.dims != old.dims:
            new.encoding = _moved_encoding(old, [old.dims.index(dim) for dim in new.dims])


class _Unread:
    """A lazy variable, as a dataset."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        preferred = variable.encoding.get("preferred_chunks") or {}
        stored = tuple(preferred.get(dim, 1) for dim in variable.dims) if preferred else None
        self.chunks = variable.chunks or stored

    def __getitem__(self, index: Any) -> Any:
        return self.variable[index].values


def _data(x: Any) -> Any:
    """`x.data` would read a file's variable whole."""
    variable = getattr(x, "variable", x)
    if isinstance(variable._data, ExplicitlyIndexed) and not variable._in_memory:
        return _Unread(variable)
    return variable.data if isinstance(variable.dtype, np.dtype) else variable.values


def _on_data(operation: Operation, x: Any, call: Call, dims: tuple[Hashable, ...]) -> Any:
    """`dims` are the result's."""
    if isinstance(out := call.out, xr.DataArray | xr.Variable):
        if out.dims != dims:
            raise ValueError(f"out has dimensions {out.dims}, but the result has {dims}")
        call = call._replace(out=_data(out))
    if isinstance(call.chunks, Mapping):
        _check_names([dim for dim in call.chunks if not isinstance(dim, int)], dims, "chunks")
        by_axis = {dim if isinstance(dim, int) else dims.index(dim): n for dim, n in call.chunks.items()}
        call = call._replace(chunks=by_axis)
    is_streamed = out is not None and x.chunks is not None
    return apply_to(
        call, operation, _Unread(getattr(x, "variable", x)) if is_streamed else _data(x), call.out
    )


def _with_data(x: Any, data: Any) -> Any:
    if not isinstance(x.dtype, np.dtype) and data.dtype == object:
        return x.copy()  # one of pandas' types, which has one dimension
    if isinstance(x, xr.DataArray):
        return x._replace(_with_data(x.variable, data))
    return x.to_base_variable().copy(deep=False, data=data)


def _labelled(x: Any, call: Call, dims: tuple[Hashable, ...], data: Any, points: dict[Any, Any]) -> Any:
    """With those of `x`'s coordinates that still apply, taken at these points."""
    if call.out is not None:
        return call.out
    variable = xr.Variable(dims, data, x.attrs)
    if not isinstance(x, xr.DataArray):
        return variable
    coords = x.coords.to_dataset().isel(points, missing_dims="ignore")
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in dims])
    return xr.DataArray(variable, coords.coords, name=x.name, attrs=x.attrs)


_RULES: dict[type, Callable[..., Any]] = {
    Contiguous: _contiguous,
    Transpose: _transpose,
    Diagonal: _diagonal,
    DiagonalGrad: _diagonal_grad,
}
LIBRARY = Xarray()
