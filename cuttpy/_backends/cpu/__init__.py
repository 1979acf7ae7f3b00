"""The host back end."""

from . import threads
from .machine import model
from .nibbles import CpuNibbles
from .programs import CpuExecutable, accepts, as_part_of
from .timing import time

__all__ = ["accepts", "as_part_of", "executable", "model", "repacker", "threads", "time"]

executable, repacker = CpuExecutable, CpuNibbles
