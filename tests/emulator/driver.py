"""A GPU for the native launcher: driver.cpp takes its calls, and the emulator runs its kernels.

A device address is a host address, moved to a range that is free in the emulator's process. A launch may
touch only the arrays that the call has looked at.
"""

import contextlib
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
loads = []  # the kernel types that have been asked for so far
card = None  # a test may put a Card (card.py) here, which queues all work on streams
clock = None  # a test may put a ScriptedClock (clock.py) here, which then takes the place of the kernels


class _Call(threading.local):
    def __init__(self):
        self.arrays, self.launched = [], False


_call = _Call()


def on_device(address):
    return _DEVICE + address % _RANGE


def expose(array, writable=False):
    """The device address of a NumPy array that the next launches may use."""
    if _call.launched:
        _call.arrays, _call.launched = [], False
    address = on_device(array.ctypes.data)
    if array.nbytes:
        shift = address - array.ctypes.data
        low, high = byte_bounds(array)
        _call.arrays.append((emulator.Span(low + shift, high + shift, writable), low, array))
    return address


def load(kernel, device):
    loads.append(kernel)
    if kernel not in _kernels:
        _kernels.append(kernel)
    return SimpleNamespace(ptr=_kernels.index(kernel) + 1)


def loaded(function):
    return _kernels[function - 1]


def on_host(arrays, address, size, writable):
    for span, low, _ in arrays:
        if span.begin <= address and address + size <= span.end and span.writable >= writable:
            return low + address - span.begin
    raise AssertionError(f"{size} bytes at {address:#x} are in no array of the call")


def _launch(function, blocks, threads, shared_bytes, arguments, stream):
    kernel = loaded(function)
    launches.append(kernel)
    if clock:
        return clock.launch(blocks, shared_bytes, arguments[2], stream)
    sizes = 8, 8, emulator.plan_bytes(kernel)
    args = [ctypes.string_at(arguments[i], size) for i, size in enumerate(sizes)]
    run = functools.partial(_run, kernel, blocks, threads, shared_bytes, args)
    return card.launch(run, stream) if card else run(_call.arrays)


def _run(kernel, blocks, threads, shared_bytes, args, arrays):
    memory = emulator.Memory([span for span, _, _ in arrays])
    for span, low, _ in arrays:
        ctypes.memmove(memory.bytes(span).ctypes.data, low, span.end - span.begin)
    emulator.launch(kernel, range(blocks), threads, shared_bytes, args, memory)
    for span, low, _ in sorted(arrays, key=lambda each: not each[0].writable):
        if span.writable:
            ctypes.memmove(low, memory.bytes(span).ctypes.data, span.end - span.begin)
        else:
            assert memory.bytes(span).tobytes() == ctypes.string_at(low, span.end - span.begin), "x changed"


def _copy(to, origin, size, stream):
    if card:
        return card.within(to, origin, size, stream)
    ctypes.memmove(on_host(_call.arrays, to, size, True), on_host(_call.arrays, origin, size, False), size)


def _fill(to, value, size, stream):
    ctypes.memset(on_host(_call.arrays, to, size, True), value, size)


def _record(event, stream):
    return card.record(event, stream) if card else clock and clock.record(event, stream)


def _other_call(name, *arguments):
    if card:
        return getattr(card, name.decode())(*arguments)
    assert name == b"order", "work runs at once here, so only an order between streams needs no answer"


def _elapsed(milliseconds, start, stop, capture_mode):
    if clock:
        return clock.elapsed(milliseconds, start, stop, capture_mode)
    milliseconds[0] = 1


@functools.cache
def _library():
    path = emulator.build("driver.so", "driver.cpp", "-shared", "-fPIC", "-fno-sanitize=all")
    library, address, number = ctypes.CDLL(str(path)), ctypes.c_uint64, ctypes.c_uint

    def connect(name, work, *types):
        def callback(*arguments):
            _call.launched |= work not in (_record, _elapsed, _other_call)
            try:
                return work(*arguments) or 0
            except Exception:
                library.text = traceback.format_exc().encode()
                ctypes.c_char_p.in_dll(library, "last_error").value = library.text
                return _LAUNCH_FAILED

        setattr(library, f"held_{name}", held := ctypes.CFUNCTYPE(ctypes.c_int, *types)(callback))
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(held, ctypes.c_void_p).value

    connect("on_launch", _launch, address, number, number, number, ctypes.POINTER(ctypes.c_void_p), address)
    connect("on_record", _record, address, address)
    connect("on_elapsed", _elapsed, ctypes.POINTER(ctypes.c_float), address, address, ctypes.c_int)
    connect("on_copy", _copy, address, address, ctypes.c_size_t, address)
    connect("on_fill", _fill, address, ctypes.c_ubyte, ctypes.c_size_t, address)
    connect("on_call", _other_call, ctypes.c_char_p, *[address] * 4)
    return library, _gpus(library)


def _gpus(library):
    return [native.Gpu(library._name, number) for number in range(2)]


def new_gpus():
    return _gpus(_library()[0])


def gpu(device):
    return _library()[1][device == "cuda:1"]


def current_device():
    """The number of the device whose context this thread has, or None."""
    number = ctypes.c_int()
    return None if _library()[0].cuCtxGetDevice(ctypes.byref(number)) else number.value


def live_events():
    return ctypes.c_int.in_dll(_library()[0], "live_events").value


def capturing_stream():
    return ctypes.c_void_p.in_dll(_library()[0], "capturing_stream")


@contextlib.contextmanager
def capturing(stream):
    """The driver says that this stream is capturing a graph. Its launches still run at once."""
    capturing_stream().value = stream
    try:
        yield
    finally:
        capturing_stream().value = None
