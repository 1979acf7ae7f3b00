"""The host back end."""

from .machine import model
from .programs import CpuExecutable, accepts, contenders
from .timing import time

__all__ = ["accepts", "contenders", "executable", "model", "time"]

executable = CpuExecutable
