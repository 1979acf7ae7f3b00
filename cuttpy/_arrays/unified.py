"""NumPy arrays that a GPU also works on, such as Numba's managed and mapped ones. The host kernels take
them, so it is the host that waits for their stream."""

import ctypes
from typing import Any

import numpy as np

from .._backends.cuda import devices
from .._request.errors import BackendError


def adopt(x: Any) -> Any:
    # A slice of one of Numba's arrays has lost the interface, but its base has not.
    owner = x
    while isinstance(owner, np.ndarray) and not hasattr(owner, "__cuda_array_interface__"):
        owner = owner.base
    stream = getattr(owner, "__cuda_array_interface__", {}).get("stream")
    if stream and (status := ctypes.CDLL(devices.DRIVER).cuStreamSynchronize(ctypes.c_void_p(stream))):
        raise BackendError(f"waiting for the array's stream, {stream:#x}, failed with CUDA error {status}")
    return np.asarray(x)
