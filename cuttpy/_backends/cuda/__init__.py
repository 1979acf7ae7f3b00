"""The CUDA back end. CuPy compiles and loads the kernels, and the extension launches them."""

from .devices import model
from .timing import time
from .variants import CudaExecutable, accepts

__all__ = ["CudaExecutable", "accepts", "executable", "model", "time"]

executable = CudaExecutable
