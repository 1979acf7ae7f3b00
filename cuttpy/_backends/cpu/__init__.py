"""The host back end."""

from . import threads
from .machine import model
from .programs import CpuExecutable, accepts
from .timing import time

__all__ = ["accepts", "executable", "model", "threads", "time"]

executable = CpuExecutable
