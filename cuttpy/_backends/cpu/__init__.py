"""The host back end."""

from . import threads
from .machine import model
from .programs import CpuExecutable, accepts, contenders
from .timing import time

__all__ = ["accepts", "contenders", "executable", "model", "threads", "time"]

executable = CpuExecutable
