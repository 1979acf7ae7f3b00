"""The kernel that moves all the pieces of a virtual array. native/virtual/cuda.cpp fills in its table."""

from collections.abc import Sequence

from ..._planner.cuda.tuning import shared_memory
from ..._request.epilogue import Epilogue
from . import batches, devices
from .launches import KernelType


def target(device: str) -> tuple[bool, int]:
    """Whether its parameters may be wide, and the bytes of shared memory in an SM."""
    return batches.takes_wide(device), shared_memory(devices.architecture(device)).sm_bytes


def kernel_type(epilogues: Sequence[Epilogue], parameter_bytes: int, index_bits: int) -> KernelType:
    """It moves elements of every size too. An index holds any offset that a factor is found by."""
    ops = "".join([f", {dict(KernelType('', each, 32, ()).macros)['OP']}" for each in epilogues])
    options = ("OPS", ops), ("PARAMETER_BYTES", parameter_bytes)
    return KernelType("pieces", 1, index_bits if epilogues else 32, options)
