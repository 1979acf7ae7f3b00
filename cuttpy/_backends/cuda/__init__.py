"""The CUDA back end. CuPy compiles and loads the kernels, and the extension launches them."""

from .devices import model
from .nibbles import CudaNibbles
from .plans import CudaExecutable, accepts
from .timing import time

__all__ = ["CudaExecutable", "CudaNibbles", "accepts", "executable", "model", "repacker", "time"]

executable, repacker = CudaExecutable, CudaNibbles
