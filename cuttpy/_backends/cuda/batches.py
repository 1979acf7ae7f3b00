"""The kernel that gathers many small arrays in one launch. native/batch/cuda.cpp fills in its table."""

from collections.abc import Callable
from functools import cache

from ..._request.devices import architecture
from ..._request.epilogue import Epilogue
from . import devices, nvrtc
from .launches import KernelType


@cache
def takes_wide(device: str) -> bool:
    """Whether a kernel's parameters may pass 4 KiB: from CUDA 12.1 and sm_70 on."""
    if named := architecture(device):
        return int(named) >= 70
    cuda = devices.import_cupy().cuda
    recent = cuda.runtime.driverGetVersion() >= 12010 and cuda.nvrtc.getVersion() >= (12, 1)
    return recent and int(devices.architecture(device)) >= 70


def kernel_type(epilogue: Epilogue | None, parameter_bytes: int) -> KernelType:
    """Each one moves elements of every size too."""
    return KernelType("batch", epilogue or 1, 32, (("PARAMETER_BYTES", parameter_bytes),))


def loader(epilogue: Epilogue | None, device: str) -> Callable[[int], int]:
    return lambda parameter_bytes: nvrtc.load(kernel_type(epilogue, parameter_bytes), device).ptr
