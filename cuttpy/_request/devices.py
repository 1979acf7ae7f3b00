"""What a device string means: "cpu", "cuda" (the current GPU), "cuda:1", or an architecture, "sm_90"."""

import re
from numbers import Integral
from typing import Any

HOST, ANY_GPU = "cpu", "cuda"
OLDEST_ARCHITECTURE = 75
_SPELLINGS = r"(?:place\()?(?:(cpu)(?::0)?|(?:cuda|gpu)(?::([0-9]{1,4}))?)\)?|<cuda device ([0-9]+)>"


def check_device(given: Any) -> str:
    device = str(given).strip().lower()
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]{0,3}))?|sm_[1-9][0-9]{1,2}", device):
        raise ValueError(f"device={device!r} must be 'cpu', 'cuda', 'cuda:1' or such as 'sm_90'")
    if int(architecture(device) or OLDEST_ARCHITECTURE) < OLDEST_ARCHITECTURE:
        raise ValueError(f"device={device!r} is too old: the kernels need sm_{OLDEST_ARCHITECTURE} or later")
    return device


def read_device(given: Any) -> str:
    """The keyword `device` of a transfer, as "cpu", "cuda" or "cuda:1". It may also be a GPU's number, or the
    device object of CuPy, torch or Paddle, each of which prints its own name."""
    text = str(given).strip().lower()
    text = f"cuda:{text}" if isinstance(given, Integral) else text
    if not (found := re.fullmatch(_SPELLINGS, text)):
        error = ValueError if isinstance(given, str | Integral) or ":" in text else TypeError
        raise error(f"device={given!r} must be 'cpu', 'cuda', such as 'cuda:1', or a library's device object")
    host, number, cupys = found.groups()
    return HOST if host else gpu_named(int(number or cupys)) if number or cupys else ANY_GPU


def gpu_named(number: int) -> str:
    return f"cuda:{number}"


def gpu_number(device: str) -> int | None:
    return int(device[5:]) if device.startswith("cuda:") else None


def is_gpu(device: str) -> bool:
    """Whether it names a card, as an architecture does not."""
    return kind(device) == ANY_GPU


def architecture(device: str) -> str | None:
    """Its compute capability, such as "90", if it is one."""
    return device[3:] if device.startswith("sm_") else None


def kind(device: str) -> str:
    """The device without its number."""
    return device.partition(":")[0]
