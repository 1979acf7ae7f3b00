"""Two GPUs behind the stand-in driver, for the tests of transfers, with arrays and a library of their own.

Work is queued on streams, and runs only when something waits for it. Pinned memory is read and written at
that moment. So a missing order, or a buffer that is reused too early, gives wrong bytes every time.
"""

import ctypes
import itertools
import threading
import weakref
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import emulator
from cuttpy._arrays import registry
from cuttpy._backends.cuda import devices, nvrtc
from cuttpy._engine.library import Library
from cuttpy._request import dtypes
from cuttpy._request.devices import gpu_named, gpu_number
from cuttpy._request.keywords import LEGACY_STREAM, stream_handle
from cuttpy._request.layout import Layout, reach
from cuttpy._request.namespace import Namespace
from emulator import driver

INVALID_VALUE, RELAXED_MODE, MEMORY_TYPE, HOST_MEMORY, POISON = 1, 2, 2, 1, 0xCD


@dataclass(eq=False)
class Work:
    action: object
    after: list

    def finish(self):
        stack = [self]
        while stack:
            if stack[-1].after:
                stack.append(stack[-1].after.pop())
            elif action := (work := stack.pop()).action:
                work.action = None
                action()


class Allocation:
    """When the last array on it goes, its memory is freed in the order of its stream."""

    def __init__(self, card, data, gpu, stream):
        low, high = byte_bounds(data)
        span = emulator.Span(driver.on_device(low), driver.on_device(low) + high - low, True)
        if high > low:
            card.memory[gpu][span] = span, low, data
            weakref.finalize(self, card.freed.append, (gpu, stream, span))


class CardArray:
    def __init__(self, array, gpu, allocation):
        self.array, self.gpu, self.allocation = array, gpu, allocation
        self.shape, self.dtype = array.shape, array.dtype

    def view(self, array):
        return CardArray(array, self.gpu, self.allocation)

    def __getitem__(self, index):
        return self.view(self.array[index])

    def reshape(self, shape):
        return self.view(self.array.reshape(shape))


class _Namespace(Namespace):
    def permute(self, x, axes):
        return x.view(x.array.transpose(axes))


class _CardLibrary(Library):
    name, xp, has_kernels, types, counterpart = "card", _Namespace(np), True, (CardArray,), ".numpy"

    def fingerprint(self, x):
        return driver.on_device(x.array.ctypes.data), x.gpu, 0, x.dtype, x.shape, x.array.strides

    fingerprint_out = fingerprint

    def stream(self, given, device):
        return (
            driver.card.current.streams.get(device, LEGACY_STREAM)
            if given is None
            else stream_handle(given, device)
        )

    def current_gpu(self):
        return driver.card.current.gpu

    def describe(self, x):
        layout = Layout(
            x.shape, x.array.strides, dtypes.canonical(x.dtype), x.dtype.itemsize, gpu_named(x.gpu)
        )
        return self.fingerprint(x)[0], layout

    def allocator(self, shape, dtype, device, fortran=False):
        def allocate(x, stream):
            card, gpu = driver.card, gpu_number(device)
            kind = x.dtype if dtype is None else dtypes.for_numpy(dtype)
            data = np.full(int(np.prod(shape)) * kind.itemsize, POISON, np.uint8)
            card.allocated.append(data.size)
            array = np.ndarray(shape, kind, data, order="CF"[fortran])
            made = CardArray(array, gpu, Allocation(card, data, gpu, self.stream(stream, gpu)))
            return made, self.fingerprint(made)[0]

        return allocate

    def is_writable(self, out):
        return out.array.flags.writeable


LIBRARY = _CardLibrary()


class _Current(threading.local):
    def __init__(self):
        self.gpu, self.streams = 0, {}


class Card:
    """`link` counts the bytes that have gone "up", "down" and "across", and those "pinned" now and at
    most."""

    name = "stand-in"

    def __init__(self, monkeypatch):
        self.link, self.allocated, self.launches = Counter(), [], 0
        self.memory, self.pinned, self.freed = ({}, {}), {}, deque()
        self.current, self.lock, self.handles = _Current(), threading.RLock(), itertools.count(0x100)
        self.last, self.owners, self.events, self.copies = {}, {}, {}, []
        self.before_copy = lambda: None  # A test may raise an error here, or interrupt the call.
        # Each ring belongs to one of these, so no test finds the buffers of another.
        gpus = dict(zip(("cuda:0", "cuda:1"), driver.new_gpus(), strict=True))
        properties = {"name": b"stand-in", "major": 9, "minor": 0}
        monkeypatch.setattr(registry, "ROWS", [*registry.ROWS, (__name__, "CardArray", __name__)])
        for row in map(registry.load, (".numpy", ".memmap", ".masked", ".datasets")):
            monkeypatch.setattr(row, "counterpart", __name__)
        monkeypatch.setattr(devices, "present", lambda: list(gpus))
        monkeypatch.setattr(devices, "gpu", lambda device: gpus[devices.resolve(device)])
        monkeypatch.setattr(devices, "_properties", lambda device: properties)
        monkeypatch.setattr(devices, "_model", devices._model.__wrapped__)
        monkeypatch.setattr(nvrtc, "load", driver.load)
        monkeypatch.setattr(driver, "card", self)

    # For tests

    def put(self, x, gpu=0, stream=None):
        """A copy with the same strides, which holds the values only once the stream has come this far."""
        low, high = byte_bounds(x)
        values = np.frombuffer(ctypes.string_at(low, high - low) if x.size else b"", np.uint8)
        data = np.full(values.size, POISON, np.uint8)
        array = np.ndarray(
            x.shape, x.dtype, data, (x.ctypes.data - low) * bool(x.size), x.strides if x.size else None
        )
        handle = LIBRARY.stream(stream, gpu)
        self.queue(handle, lambda: np.copyto(data, values), gpu=gpu)
        return CardArray(array, gpu, Allocation(self, data, gpu, handle))

    def get(self, x, stream=None):
        """It waits for that stream alone."""
        self.wait(self.queue(LIBRARY.stream(stream, x.gpu), gpu=x.gpu))
        return x.array.copy()

    def view(self, memory, shape, dtype, offset, strides):
        return memory.view(np.ndarray(shape, dtype, memory.array, offset, strides))

    def gpu_of(self, x):
        return x.gpu

    def stream(self, gpu=0):
        self.owners[handle := next(self.handles)] = gpu
        return SimpleNamespace(cuda_stream=handle, device_id=gpu)

    @contextmanager
    def using(self, stream):
        self.current.streams[stream.device_id] = stream.cuda_stream
        try:
            yield
        finally:
            del self.current.streams[stream.device_id]

    @contextmanager
    def on(self, gpu):
        before, self.current.gpu = self.current.gpu, gpu
        try:
            yield
        finally:
            self.current.gpu = before

    @contextmanager
    def capturing(self, stream):
        """The capture must stay empty, and valid."""
        last = self.last.get(key := (stream.device_id, stream.cuda_stream))
        with driver.capturing(stream.cuda_stream):
            yield
        assert self.last.get(key) is last

    def pin(self, x):
        copy = x.copy()
        self.pinned[copy.ctypes.data] = copy
        return copy

    def running_copies(self):
        return sum(work.action is not None for work in self.copies)

    def finish(self):
        """Run all work, the frees first. This fails if a copy then finds its memory gone."""
        self.queue(LEGACY_STREAM, gpu=0)
        self.wait(*[work for (_, stream), work in self.last.items() if stream == LEGACY_STREAM])
        self.wait(*list(self.last.values()))

    # Streams

    def queue(self, stream, action=None, after=(), gpu=None):
        with self.lock:
            while self.freed:
                number, handle, span = self.freed.popleft()
                self.queue(handle, lambda number=number, span=span: self.memory[number].pop(span), gpu=number)
            gpu = driver.current_device() if gpu is None else gpu
            assert self.owners.get(stream, gpu) == gpu, "the stream belongs to another device"
            before = [self.last.get((gpu, stream)), *after]
            self.last[gpu, stream] = work = Work(action, [each for each in before if each])
            return work

    def wait(self, *works):
        with self.lock:
            for work in filter(None, works):
                work.finish()

    # The driver's calls

    def launch(self, run, stream):
        """`run` takes the arrays that the kernel may touch."""
        memory = self.memory[driver.current_device()]
        self.launches += 1
        self.queue(stream, lambda: run(list(memory.values())))

    def record(self, event, stream):
        gpu = driver.current_device()
        assert self.owners.setdefault(-event, gpu) == gpu, "the event belongs to another device"
        self.events[event] = self.queue(stream)

    def order(self, stream, event, *_):
        self.queue(stream, after=[self.events[event]])

    def create_stream(self, out, flags, *_):
        assert flags == 1, "a blocking stream would wait for the legacy one"
        ctypes.c_uint64.from_address(out).value = self.stream(driver.current_device()).cuda_stream

    def wait_for_stream(self, stream, mode, *_):
        assert mode == RELAXED_MODE, "this would spoil the capture of any other stream"
        self.wait(self.queue(stream))

    def wait_for_event(self, event, mode, *_):
        assert mode == RELAXED_MODE, "this would spoil the capture of any other stream"
        self.wait(self.events[event])

    def allocate_pinned(self, out, size, mode, _):
        assert mode == RELAXED_MODE, "this would spoil the capture of any other stream"
        with self.lock:
            data = self.pin(np.full(size, POISON, np.uint8))
            ctypes.c_uint64.from_address(out).value = data.ctypes.data
            self.link.update({"pinned": size, "pinnings": 1})
            self.link["most pinned"] = max(self.link["most pinned"], self.link["pinned"])

    def free_pinned(self, address, *_):
        with self.lock:
            self.link["pinned"] -= self.pinned.pop(address).size

    def describe(self, out, attribute, address, _):
        if attribute != MEMORY_TYPE or not self._is_pinned(address, 1):
            return INVALID_VALUE
        ctypes.c_uint.from_address(out).value = HOST_MEMORY
        return 0

    def up(self, to, origin, size, stream):
        self._copy("up", (driver.current_device(), to), (None, origin), size, stream)

    def down(self, to, origin, size, stream):
        self._copy("down", (None, to), (driver.current_device(), origin), size, stream)

    def across(self, to, origin, size, stream):
        gpu = driver.current_device()
        self._copy("across", (1 - gpu, to), (gpu, origin), size, stream)

    def within(self, to, origin, size, stream):
        gpu = driver.current_device()
        self.queue(
            stream, lambda: ctypes.memmove(self._find(gpu, to, size), self._find(gpu, origin, size), size)
        )

    def _copy(self, direction, to, origin, size, stream):
        self.before_copy()
        with self.lock:
            self.link[direction] += size
            work = self.queue(
                stream, lambda: ctypes.memmove(self._find(*to, size), self._find(*origin, size), size)
            )
            self.copies.append(work)

    def _is_pinned(self, address, size):
        return any(low <= address <= low + data.nbytes - size for low, data in list(self.pinned.items()))

    def _find(self, gpu, address, size):
        if gpu is None:
            assert self._is_pinned(address, size), f"{size} bytes at {address:#x} are not pinned"
            return address
        return driver.on_host(list(self.memory[gpu].values()), address, size, False)


class RealCard:
    """The same for CuPy."""

    name, link = "gpu", None

    def __init__(self):
        import cupy
        from devices import Gpu

        self.cupy, self.mirror = cupy, Gpu

    def put(self, x, gpu=0, stream=None):
        with self.on(gpu):
            array = self.mirror().put(x)
            self.cupy.cuda.runtime.deviceSynchronize()
            return array

    def get(self, x, stream=None):
        if not x.size:
            return np.empty(x.shape, x.dtype)
        low, high = reach(zip(x.shape, x.strides, strict=True), x.itemsize)
        data = np.empty(high - low, np.uint8)
        with x.device:
            stream = stream or self.cupy.cuda.get_current_stream()
            (x.data + low).copy_to_host_async(data.ctypes.data, data.size, stream)
            stream.synchronize()
        return np.ndarray(x.shape, x.dtype, data, -low, x.strides)

    def view(self, memory, shape, dtype, offset, strides):
        return self.cupy.ndarray(shape, dtype, memory.data + offset, strides)

    def gpu_of(self, x):
        return x.device.id

    def on(self, gpu):
        if gpu >= len(devices.present()):
            pytest.skip("needs two GPUs")
        return self.cupy.cuda.Device(gpu)

    def stream(self, gpu=0):
        with self.on(gpu):
            return self.cupy.cuda.Stream(non_blocking=True)

    def using(self, stream):
        return stream

    @contextmanager
    def capturing(self, stream):
        stream.begin_capture()
        try:
            yield
        finally:
            stream.end_capture()  # This fails if the capture has been spoilt.

    def pin(self, x):
        copy = np.ndarray(x.shape, x.dtype, self.cupy.cuda.alloc_pinned_memory(x.nbytes))
        copy[...] = x
        return copy

    def finish(self):
        self.cupy.cuda.runtime.deviceSynchronize()
