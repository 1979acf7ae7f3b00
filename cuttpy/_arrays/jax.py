"""JAX arrays and tracers go to JAX's own operations: they may be traced, sharded or of sub-byte dtypes."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax
from jax.sharding import NamedSharding, PartitionSpec

from .._request import dtypes
from .._request.arrangement import Arrangement
from .._request.axes import Diagonal, find_diagonal, find_diagonal_for_grad, permutation
from .._request.epilogue import Epilogue, find_epilogue
from .._request.factors import Scaling, channel_axis, is_complex, is_number, on_host
from .._request.layout import Ints, c_strides
from .._request.requests import gives_view
from .operations import Call, Operations


class JaxOperations(Operations):
    name = "JAX"

    def permute(self, x: Any, call: Call, axes: Any, copy: bool | None, conj: bool, dtype: Any) -> Any:
        self.refuse_out_and_stream(call)
        order = permutation(axes, x.ndim)
        epilogue = None
        if call.scaling or conj or dtype is not None:
            dtype, epilogue = find_epilogue(dtypes.canonical(x.dtype), call.scaling, conj, dtype)
        if copy is False:  # JAX has no views to give, but the same calls are refused
            gives_view(copy, x.shape, c_strides(x.shape, 1), 1, order, bool(epilogue))
        if epilogue:
            channel_axis(call.scaling, x.shape)
            return jnp.transpose(_computed(x, epilogue, call.scaling, dtypes.for_numpy(dtype)), order)
        result = jnp.transpose(x, order)
        return jnp.copy(x) if copy and result is x else result

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        """XLA chooses the order in memory."""
        self.refuse_out_and_stream(call)
        return super().arrange(x, call, replace(arrangement, fortran=False), copy, conj, dtype)

    def stack(self, arrays: list[Any]) -> Any:
        return jnp.stack(arrays)

    def diagonal(self, x: Any, call: Call, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        return _take(x, find_diagonal(x.shape, *where, least=core.min_dim))

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        return _put(grad, *find_diagonal_for_grad(grad.shape, shape, where, core.min_dim))

    def contiguous(self, x: Any, call: Call) -> Any:
        self.refuse_out_and_stream(call)
        return x


def _computed(x: Any, epilogue: Epilogue, scaling: Scaling | None, dtype: np.dtype[Any]) -> Any:
    if not dtype.isnative:
        raise TypeError(f"JAX has no byte-swapped dtypes, such as {dtype}")
    if scaling or epilogue.limits:
        x = x.astype(jax.dtypes.canonicalize_dtype(epilogue.arithmetic))
    if epilogue.conj:
        x = jnp.conj(x)
    alpha, _, bias = scaling or (1, 0, 0)
    if not (is_number(alpha) and alpha == 1):
        factor = _factor(alpha, x)
        x = lax.complex(x.real * factor, x.imag * factor) if factor.dtype != x.dtype else x * factor
    if not (is_number(bias) and bias == 0):
        factor = _factor(bias, x)
        x = lax.complex(x.real + factor, x.imag) if factor.dtype != x.dtype else x + factor
    if limits := epilogue.limits:
        if epilogue.rounds_to_integer:
            return jnp.clip(jnp.rint(jnp.nan_to_num(x)), *limits).astype(dtype)
        # As in any other conversion, the gradient passes unchanged.
        fixed = lax.stop_gradient(x)
        x = jnp.where(abs(fixed) > limits[1], jnp.clip(fixed, *limits) + jnp.nan_to_num(x - fixed), x)
    return x.astype(dtype)


def _factor(factor: Any, x: Any) -> Any:
    """In the precision of `x`. A real one stays real, and applies to each part alone."""
    dtype = x.dtype if is_complex(factor) else jnp.finfo(x.dtype).dtype
    return factor.astype(dtype) if isinstance(factor, jax.Array) else on_host(factor).astype(dtype)


def _take(x: Any, found: Diagonal) -> Any:
    """jnp.diagonal may sum a masked matrix, which loses the sign of a zero."""
    along, matrices = jnp.arange(found.shape[-1]), jnp.moveaxis(x, (found.axis1, found.axis2), (-2, -1))
    places = matrices.at[..., along + found.start1, along + found.start2]
    if sharding := _explicit_sharding(matrices, 2):
        return places.get(out_sharding=sharding)
    return places.get()


def _put(grad: Any, shape: Ints, found: Diagonal) -> Any:
    if sharding := _explicit_sharding(grad, 1):
        grad = grad.at[..., jnp.arange(grad.shape[-1])].get(out_sharding=sharding)  # whole diagonals
    rows, columns, zero = shape[found.axis1], shape[found.axis2], np.zeros((), grad.dtype)
    padding = [(0, 0, 0)] * (grad.ndim - 1) + [(found.start2, columns - found.start2 - grad.shape[-1], 0)]
    on_it = jnp.arange(rows)[:, None] - found.start1 == jnp.arange(columns) - found.start2
    matrices = jnp.where(on_it, lax.pad(grad, zero, padding)[..., None, :], zero)
    return jnp.moveaxis(matrices, (-2, -1), (found.axis1, found.axis2))


def _explicit_sharding(x: Any, dropped: int) -> Any:
    """Where it is part of an array's type, JAX must be told the result's: that of all but the last axes."""
    sharding = getattr(x.aval, "sharding", None)
    if not sharding or not any(sharding.spec):
        return None
    mesh = sharding.mesh if isinstance(x, core.Tracer) else x.sharding.mesh
    return NamedSharding(mesh, PartitionSpec(*sharding.spec[:-dropped]))


OPERATIONS = JaxOperations()
