"""A GPU for the native launcher: driver.cpp takes its calls, and the emulator runs its kernels.

A device address is a host address, moved to a range that is free in the emulator's process. A launch may
touch only the arrays that the call has looked at.
"""

import ctypes
import functools
import threading
import traceback
from types import SimpleNamespace

from numpy.lib.array_utils import byte_bounds

import emulator
from cuttpy._request.native import native

_DEVICE, _RANGE = 0x2000_0000_0000, 1 << 44
_LAUNCH_FAILED = 719
_kernels = []
launches = []  # the kernel types of the launches so far


class _Call(threading.local):
    def __init__(self):
        self.arrays, self.launched = [], False


_call = _Call()


def expose(array, writable=False):
    """The device address of a NumPy array that the next launches may use."""
    if _call.launched:
        _call.arrays, _call.launched = [], False
    address = _DEVICE + array.ctypes.data % _RANGE
    if array.nbytes:
        shift = address - array.ctypes.data
        low, high = byte_bounds(array)
        _call.arrays.append((emulator.Span(low + shift, high + shift, writable), low, array))
    return address


def load(kernel, device):
    if kernel not in _kernels:
        _kernels.append(kernel)
    return SimpleNamespace(ptr=_kernels.index(kernel) + 1)


def loaded(function):
    return _kernels[function - 1]


def _on_host(address, size, writable):
    for span, low, _ in _call.arrays:
        if span.begin <= address and address + size <= span.end and span.writable >= writable:
            return low + address - span.begin
    raise AssertionError(f"{size} bytes at {address:#x} are in no array of the call")


def _launch(function, blocks, threads, shared_bytes, arguments):
    kernel = loaded(function)
    launches.append(kernel)
    sizes = 8, 8, emulator.plan_bytes(kernel)
    args = [ctypes.string_at(arguments[i], size) for i, size in enumerate(sizes)]
    memory = emulator.Memory([span for span, _, _ in _call.arrays])
    for span, low, _ in _call.arrays:
        ctypes.memmove(memory.bytes(span).ctypes.data, low, span.end - span.begin)
    emulator.launch(kernel, range(blocks), threads, shared_bytes, args, memory)
    for span, low, _ in sorted(_call.arrays, key=lambda each: not each[0].writable):
        if span.writable:
            ctypes.memmove(low, memory.bytes(span).ctypes.data, span.end - span.begin)
        else:
            assert memory.bytes(span).tobytes() == ctypes.string_at(low, span.end - span.begin), "x changed"


def _copy(to, origin, size):
    ctypes.memmove(_on_host(to, size, True), _on_host(origin, size, False), size)


def _fill(to, value, size):
    ctypes.memset(_on_host(to, size, True), value, size)


@functools.cache
def _library():
    path = emulator.build("driver.so", "driver.cpp", "-shared", "-fPIC", "-fno-sanitize=all")
    library, address, number = ctypes.CDLL(path), ctypes.c_uint64, ctypes.c_uint

    def connect(name, work, *types):
        def callback(*arguments):
            _call.launched = True
            try:
                work(*arguments)
            except Exception:
                library.text = traceback.format_exc().encode()
                ctypes.c_char_p.in_dll(library, "last_error").value = library.text
                return _LAUNCH_FAILED
            return 0

        setattr(library, f"held_{name}", held := ctypes.CFUNCTYPE(ctypes.c_int, *types)(callback))
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(held, ctypes.c_void_p).value

    connect("on_launch", _launch, address, number, number, number, ctypes.POINTER(ctypes.c_void_p))
    connect("on_copy", _copy, address, address, ctypes.c_size_t)
    connect("on_fill", _fill, address, ctypes.c_ubyte, ctypes.c_size_t)
    return library, native.Gpu(str(path), 0)


def gpu(device):
    return _library()[1]
