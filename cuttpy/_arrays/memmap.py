"""`np.memmap`. It is plain memory, unless the call gives `memory` or the other side is a dataset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._engine.library import FOREIGN
from .._request.call import Call
from .._request.operations.transfer import Transfer
from .._request.operations.transpose import Transpose
from .dispatch import apply_to
from .numpy import NumPy


class Memmap(NumPy):
    def state(self, arrays: Sequence[Any], call: Call) -> int:
        is_capped = call.memory is not None and isinstance(call.operation, Transpose)
        return FOREIGN if is_capped else super().state(arrays, call)

    def page_dropper(self, x: Any) -> Callable[[int, int], None] | None:
        from .datasets.mapped import mapped

        return store.page_dropper() if (store := mapped(x)) else None

    @staticmethod
    def check_files_apart(inputs: Sequence[Any], outs: Sequence[Any]) -> None:
        _check_apart(inputs, outs)

    def claims_out(self, call: Call) -> bool:
        """Two mappings may share a file, which their addresses do not show."""
        inputs = call.x if call.operation.takes_list else [call.x]
        is_claimed = any(isinstance(x, np.memmap) for x in inputs) or call.memory is not None
        return is_claimed and not isinstance(call.operation, Transfer)

    def rule(self, call: Call) -> Any:
        from .datasets import LIBRARY as DATASETS
        from .datasets.mapped import mapped

        operation = call.operation
        _check_apart(
            call.x if operation.takes_list else [call.x], call.out if operation.separable else [call.out]
        )
        if call.memory is not None and (mapped(call.x) or mapped(call.out)):
            return DATASETS.rule(call)
        result = apply_to(call, operation, _unmapped(call.x), _unmapped(call.out))
        return result if call.out is None else call.out


def _unmapped(x: Any) -> Any:
    """The same memory as plain arrays, whose calls the memo may keep."""
    if isinstance(x, list | tuple):
        return list(map(_unmapped, x))
    return np.asarray(x) if isinstance(x, np.memmap) else x


def _check_apart(inputs: Sequence[Any], outs: Sequence[Any] | None) -> None:
    """Views of one mapping are left to the check of their addresses, which scales to a large batch."""
    from .._engine.stores import identity
    from .datasets.mapped import mapped
    from .datasets.schedule import check_apart

    sources, targets = ([store for x in side if (store := mapped(x))] for side in (inputs, outs or ()))
    by_mapping: dict[int, list[Any]] = {}
    for store in sources + targets:
        by_mapping.setdefault(id(store.mapping), []).append(store)
    files = {key: stores[0].path and identity(stores[0].path) for key, stores in by_mapping.items()}
    for target in targets:
        own = id(target.mapping)
        for key, stores in by_mapping.items():
            if key != own and files[key] == files[own]:
                for other in stores:
                    check_apart(other, target)


LIBRARY = Memmap()
