"""The host back end."""

from . import threads
from .machine import model
from .nibbles import CpuNibbles
from .programs import CpuExecutable, accepts
from .timing import time

__all__ = ["accepts", "executable", "model", "repacker", "threads", "time"]

executable, repacker = CpuExecutable, CpuNibbles
