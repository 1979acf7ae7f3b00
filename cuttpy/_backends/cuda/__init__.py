"""The CUDA back end. CuPy compiles and loads the kernels, and the extension launches them."""

from .devices import model
from .plans import CudaExecutable, accepts
from .timing import time

__all__ = ["CudaExecutable", "accepts", "executable", "model", "time"]

executable = CudaExecutable
