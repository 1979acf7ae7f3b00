"""NumPy's masked arrays. The mask goes wherever the data goes."""

from functools import reduce
from typing import Any

import numpy as np

from .._engine.library import Library
from .._request.call import Call
from .._request.devices import HOST
from .._request.layout import Ints, Layout
from .._request.namespace import Namespace
from .._request.operations.transfer import Transfer
from .dispatch import apply, apply_to
from .numpy import NUMPY


class _Namespace(Namespace):
    def broadcast(self, x: Any, shape: Ints) -> Any:
        return np.broadcast_to(x, shape)


class Masked(Library):
    name, xp = "masked", _Namespace(np.ma)
    accepts_numpy, counterpart = True, NUMPY.counterpart

    def layout(self, x: Any) -> Layout:
        return NUMPY.layout(x)

    def device(self, x: Any) -> str:
        return HOST

    def rule(self, call: Call) -> Any:
        if isinstance(call.operation, Transfer):
            raise TypeError("a GPU would lose the mask of a masked array; pass x.filled()")
        if call.out is not None:
            raise TypeError("out= would lose the mask of a masked array; leave it out, or pass x.filled()")
        operation = call.operation
        arrays = call.x if operation.takes_list else [call.x]
        plain = [np.asarray(x) for x in arrays]
        inputs = plain if operation.takes_list else plain[0]
        if (data := apply_to(call, operation, inputs, None)) is plain[0]:
            return call.x

        masks, first = [], next(x for x in arrays if np.ma.isMaskedArray(x))
        for number, move in operation.checked(NUMPY.xp, inputs, call.scaling).moves():
            if (mask := np.ma.getmask(arrays[number])) is not np.ma.nomask:
                moved = apply(move, mask, threads=call.threads or None)
                # The mask is a view only where the data is.
                is_stray_view = np.may_share_memory(moved, mask) and not np.may_share_memory(data, first)
                masks.append(moved.copy("K") if is_stray_view else moved)
        fill_value = first.fill_value if data.dtype == first.dtype and first is not np.ma.masked else None
        mask = reduce(np.logical_or, masks) if masks else np.ma.nomask
        return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=first.hardmask)


LIBRARY = Masked()
