"""JAX arrays and tracers go to JAX's own operations: they may be traced, sharded or of sub-byte dtypes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import _dtypes
from .._planner.axes import Diagonal, find_diagonal, find_diagonal_for_grad, permutation
from .._request import Options, find_epilogue
from .adapter import Adapter, Where, refuse_view


class JaxAdapter(Adapter):
    name = "JAX"

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        self.refuse_out_and_stream(options)
        order = permutation(axes, x.ndim)
        changes = options.scaling or options.conj or options.dtype is not None
        dtype, epilogue = find_epilogue(_dtypes.canonical(x.dtype), options) if changes else (x.dtype, None)
        kept = [axis for axis in order if x.shape[axis] != 1]
        if options.copy is False and (epilogue or (x.size and kept != sorted(kept))):
            raise refuse_view(order, bool(epilogue))
        result = jnp.transpose(x, order)
        if not epilogue:
            return result
        result = result.astype(epilogue.arithmetic)
        if epilogue.conj:
            result = jnp.conj(result)
        if options.scaling:
            alpha = options.scaling.alpha
            by_parts = jnp.iscomplexobj(result) and not alpha.imag
            result = lax.complex(result.real * alpha, result.imag * alpha) if by_parts else result * alpha
        return result.astype(_dtypes.for_numpy(dtype))

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        self.refuse_out_and_stream(options)
        found = find_diagonal(x.shape, *where)
        # jnp.diagonal may sum a masked matrix, which loses the sign of a zero.
        return jnp.moveaxis(x, (found.axis1, found.axis2), (-2, -1))[_index(found)]

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        self.refuse_out_and_stream(options)
        shape, found = find_diagonal_for_grad(grad.shape, shape, where)
        zeros = jnp.zeros((*grad.shape[:-1], shape[found.axis1], shape[found.axis2]), grad.dtype)
        filled = zeros.at[_index(found)].set(grad, unique_indices=True)
        return jnp.moveaxis(filled, (-2, -1), (found.axis1, found.axis2))

    def contiguous(self, x: Any, options: Options) -> Any:
        self.refuse_out_and_stream(options)
        return x


def _index(found: Diagonal) -> tuple[Any, ...]:
    along = np.arange(found.shape[-1])
    return ..., along + found.start1, along + found.start2


ADAPTER = JaxAdapter()
