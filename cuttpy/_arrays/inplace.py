"""Which arrays can be transposed in their own memory."""

from typing import Any

from .._engine.adapter import Adapter
from . import dispatch
from .direct import Direct


def open_for_inplace(x: Any) -> tuple[Adapter, Any]:
    """An adapter, and `x` in the form that it takes."""
    operations = dispatch.operations_for(x)
    if isinstance(operations, Direct):
        return operations.adapter, x
    if operations is None:
        if not (hasattr(x, "__cuda_array_interface__") or dispatch._shares_memory(x)):
            raise TypeError(f"x must be an array or a writable buffer, not {type(x).__name__}; use transpose")
        return open_for_inplace(dispatch.adopt(x, writable=True))
    if operations.name == "torch":
        from .torch.inplace import check_tensor

        return check_tensor(x), x
    raise TypeError(f"{operations.name} arrays cannot be transposed in place; use transpose")
