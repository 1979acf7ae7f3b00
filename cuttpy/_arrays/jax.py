"""JAX arrays get each operation's reference, because they may be traced, sharded or of sub-byte dtypes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax
from jax.sharding import NamedSharding, PartitionSpec

from .._engine.library import Library
from .._request.devices import gpu_number, kind, read_device
from .._request.factors import on_host
from .._request.layout import Ints
from .._request.namespace import Namespace


class _Namespace(Namespace):
    has_strides = False  # XLA chooses the order in memory.

    def permute(self, x: Any, axes: Ints) -> Any:
        return jnp.transpose(x, axes)

    def copy(self, x: Any, axes: Ints) -> Any:
        result = jnp.transpose(x, axes)
        return jnp.copy(x) if result is x else result

    def diagonal(self, matrices: Any, row: int, column: int, length: int) -> Any:
        """jnp.diagonal may sum a masked matrix, which loses the sign of a zero."""
        along = jnp.arange(length)
        places = matrices.at[..., along + row, along + column]
        if sharding := _explicit_sharding(matrices, 2):
            return places.get(out_sharding=sharding)
        return places.get()

    def pad(self, x: Any, before: int, after: int) -> Any:
        if sharding := _explicit_sharding(x, 1):
            x = x.at[..., jnp.arange(x.shape[-1])].get(out_sharding=sharding)  # The last axis must be whole.
        return lax.pad(x, self.zeros((), x), [(0, 0, 0)] * (x.ndim - 1) + [(before, after, 0)])

    def zeros(self, shape: Ints, like: Any) -> Any:
        return np.zeros(shape, like.dtype)

    def host_indices(self, indices: Any) -> Any:
        is_concrete = isinstance(indices, jax.Array) and not isinstance(indices, core.Tracer)
        is_on_host = is_concrete and all(device.platform == "cpu" for device in indices.devices())
        return np.asarray(indices) if is_on_host else indices

    def least(self, first: int, second: int) -> int:
        return core.min_dim(first, second)  # type: ignore[no-any-return]

    def dtype(self, name: str) -> Any:
        if not (dtype := super().dtype(name)).isnative:
            raise TypeError(f"JAX has no byte-swapped dtypes, such as {dtype}")
        return jax.dtypes.canonicalize_dtype(dtype)

    def complex(self, real: Any, imag: Any) -> Any:
        return lax.complex(real, imag)

    def to_device(self, x: Any, device: Any) -> Any:
        if isinstance(device, str):
            name = read_device(device)
            device = jax.devices(kind(name))[gpu_number(name) or 0]
        return jax.device_put(x, device)

    def detach(self, x: Any) -> Any:
        return lax.stop_gradient(x)

    def factor(self, factor: Any, name: str, like: Any, dtype: Any) -> Any:
        return (factor if isinstance(factor, jax.Array) else on_host(factor)).astype(dtype)


def _explicit_sharding(x: Any, dropped: int) -> Any:
    """Where it is part of an array's type, JAX must be told the result's: that of all but the last axes."""
    sharding = getattr(x.aval, "sharding", None)
    if not sharding or not any(sharding.spec):
        return None
    mesh = sharding.mesh if isinstance(x, core.Tracer) else x.sharding.mesh
    return NamedSharding(mesh, PartitionSpec(*sharding.spec[:-dropped]))


class Jax(Library):
    name, xp, accepts_numpy = "JAX", _Namespace(jnp), True


LIBRARY = Jax()
