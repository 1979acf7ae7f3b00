"""JAX arrays and tracers go to JAX's own operations: they may be traced, sharded or of sub-byte dtypes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._request import dtypes
from .._request.arrangement import Arrangement
from .._request.axes import Diagonal, find_diagonal, find_diagonal_for_grad, permutation
from .._request.epilogue import find_epilogue
from .._request.layout import c_strides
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
            return result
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
        found = find_diagonal(x.shape, *where)
        # jnp.diagonal may sum a masked matrix, which loses the sign of a zero.
        return jnp.moveaxis(x, (found.axis1, found.axis2), (-2, -1))[_index(found)]

    def diagonal_grad(self, grad: Any, call: Call, shape: Any, *where: Any) -> Any:
        self.refuse_out_and_stream(call)
        shape, found = find_diagonal_for_grad(grad.shape, shape, where)
        zeros = jnp.zeros((*grad.shape[:-1], shape[found.axis1], shape[found.axis2]), grad.dtype)
        filled = zeros.at[_index(found)].set(grad, unique_indices=True)
        return jnp.moveaxis(filled, (-2, -1), (found.axis1, found.axis2))

    def contiguous(self, x: Any, call: Call) -> Any:
        self.refuse_out_and_stream(call)
        return x


def _index(found: Diagonal) -> tuple[Any, ...]:
    along = np.arange(found.shape[-1])
    return ..., along + found.start1, along + found.start2


OPERATIONS = JaxOperations()
