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

        return store.drop_pages if (store := mapped(x)) else None

    def claims_out(self, call: Call) -> bool:
        """Two mappings may share a file, which their addresses do not show."""
        is_claimed = isinstance(call.x, np.memmap) or call.memory is not None
        return is_claimed and not isinstance(call.operation, Transfer)

    def rule(self, call: Call) -> Any:
        from .datasets import LIBRARY as DATASETS
        from .datasets.mapped import mapped
        from .datasets.schedule import check_apart

        if call.operation.takes_list:
            return NotImplemented
        source, target = mapped(call.x), mapped(call.out)
        if source and target:
            check_apart(source, target)
        if call.memory is not None and (source or target):
            return DATASETS.rule(call)
        x, out = [np.asarray(each) if isinstance(each, np.memmap) else each for each in (call.x, call.out)]
        result = apply_to(call, call.operation, x, out)
        return result if out is None else call.out


LIBRARY = Memmap()
