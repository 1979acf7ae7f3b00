"""JAX arrays and tracers go to JAX's own operations: they may be traced, sharded or of sub-byte dtypes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from .._request import dtypes
from .._request.arrangement import Arrangement
from .._request.axes import Diagonal, find_diagonal, find_diagonal_for_grad, permutation
from .._request.epilogue import find_epilogue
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
        result = jnp.transpose(x, order)
        if not epilogue:
            return jnp.copy(x) if copy and result is x else result
        result = result.astype(epilogue.arithmetic)
        if epilogue.conj:
            result = jnp.conj(result)
        if call.scaling:
            alpha = call.scaling.alpha
            by_parts = jnp.iscomplexobj(result) and not alpha.imag
            result = lax.complex(result.real * alpha, result.imag * alpha) if by_parts else result * alpha
        return result.astype(dtypes.for_numpy(dtype))

    def arrange(
        self, x: Any, call: Call, arrangement: Arrangement, copy: bool | None, conj: bool, dtype: Any
    ) -> Any:
        """XLA chooses the order in memory."""
        self.refuse_out_and_stream(call)
        return super().arrange(x, call, arrangement._replace(fortran=False), copy, conj, dtype)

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


def _take(x: Any, found: Diagonal) -> Any:
    """jnp.diagonal may sum a masked matrix, which loses the sign of a zero."""
    along, matrices = jnp.arange(found.shape[-1]), jnp.moveaxis(x, (found.axis1, found.axis2), (-2, -1))
    places = matrices.at[..., along + found.start1, along + found.start2]
    if sharding := _explicit_sharding(matrices, 2):
        return places.get(out_sharding=sharding)
    return places.get()


def _put(grad: Any, shape: Ints, found: Diagonal) -> Any:
    if sharding := _explicit_sharding(grad, 1):
        grad = jax.sharding.reshard(grad, sharding)
    rows, columns, zero = shape[found.axis1], shape[found.axis2], np.zeros((), grad.dtype)
    padding = [(0, 0, 0)] * (grad.ndim - 1) + [(found.start2, columns - found.start2 - grad.shape[-1], 0)]
    on_it = jnp.arange(rows)[:, None] - found.start1 == jnp.arange(columns) - found.start2
    matrices = jnp.where(on_it, lax.pad(grad, zero, padding)[..., None, :], zero)
    return jnp.moveaxis(matrices, (-2, -1), (found.axis1, found.axis2))


def _explicit_sharding(x: Any, dropped: int) -> Any:
    """Where it is part of an array's type, JAX must be told the result's: that of all but the last axes."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return None
    mesh = sharding.mesh if isinstance(x, core.Tracer) else x.sharding.mesh
    return jax.NamedSharding(mesh, jax.P(*sharding.spec[:-dropped]))


OPERATIONS = JaxOperations()
