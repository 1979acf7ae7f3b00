"""The CUDA back end. CuPy compiles and loads the kernels, and the extension launches them."""

from .devices import model
from .timing import time
from .variants import CudaExecutable, accepts, contenders

__all__ = ["CudaExecutable", "accepts", "contenders", "executable", "model", "time"]

executable = CudaExecutable
