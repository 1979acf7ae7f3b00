"""The places where a test body can run. Each takes NumPy views in, and gives NumPy arrays back."""

import numpy as np
import pytest
from emulator import driver

from cuttpy._arrays import registry
from cuttpy._backends.cuda import devices, nvrtc
from cuttpy._engine.library import Library
from cuttpy._request import dtypes
from cuttpy._request.layout import Layout
from cuttpy._request.namespace import Namespace


class Host:
    name = spec_device = "cpu"

    def put(self, x):
        return x

    def get(self, x):
        return x


class EmulatedArray:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def reshape(self, shape):
        return EmulatedArray(self.array.reshape(shape))


class _Namespace(Namespace):
    def permute(self, x, axes):
        return EmulatedArray(x.array.transpose(axes))


class _EmulatedLibrary(Library):
    """Host memory, planned for and run as an sm_90."""

    name, xp, has_kernels, types = "emulated", _Namespace(np), True, (EmulatedArray,)

    def fingerprint(self, x, writable=False):
        return driver.expose(x.array, writable), 0, 0, x.array.dtype, x.shape, x.array.strides

    def fingerprint_out(self, out):
        return self.fingerprint(out, True) if out.array.flags.writeable else None

    def stream(self, given, device):
        return 1

    def describe(self, x):
        array = x.array
        layout = Layout(array.shape, array.strides, dtypes.canonical(array.dtype), array.itemsize, "sm_90")
        return driver.expose(array), layout

    def allocator(self, shape, dtype, device, fortran=False):
        def allocate(x, stream):
            array = np.ndarray(
                shape, x.array.dtype if dtype is None else dtypes.for_numpy(dtype), order="CF"[fortran]
            )
            return EmulatedArray(array), driver.expose(array, True)

        return allocate

    def is_writable(self, out):
        return bool(self.fingerprint_out(out))


LIBRARY = _EmulatedLibrary()


class Emulated:
    name, spec_device = "emulated", "sm_90"

    def __init__(self, monkeypatch):
        monkeypatch.setattr(registry, "ROWS", [*registry.ROWS, (__name__, "EmulatedArray", __name__)])
        monkeypatch.setattr(devices, "gpu", driver.gpu)
        monkeypatch.setattr(nvrtc, "load", driver.load)
        driver.launches.clear()

    def put(self, x):
        return EmulatedArray(x)

    def get(self, x):
        return x.array


class Gpu:
    """Views of one host buffer become views of one device buffer, at the same alignment."""

    name, spec_device = "gpu", "cuda"

    def __init__(self):
        import cupy

        self._cupy, self._mirrors = cupy, {}

    def put(self, x):
        cupy, base = self._cupy, x
        while getattr(base, "base", None) is not None:
            base = base.base
        if x.dtype.kind in "SUMm" or not x.dtype.isnative or x.dtype.char in "gG" or not x.itemsize:
            pytest.skip(f"CuPy has no {x.dtype}")
        if x.dtype.name.startswith(("float8", "int4")):
            pytest.skip(f"CuPy has no {x.dtype}")
        skew = base.ctypes.data % 256
        if id(base) not in self._mirrors:
            mirror = cupy.empty(skew + base.nbytes + 1, np.uint8)
            (mirror.data + skew).copy_from_host(base.ctypes.data, base.nbytes)
            self._mirrors[id(base)] = base, mirror
        offset = skew + x.ctypes.data - base.ctypes.data if x.size else 0
        return cupy.ndarray(x.shape, x.dtype, self._mirrors[id(base)][1].data + offset, x.strides)

    def get(self, x):
        if not x.size:
            return np.empty(x.shape, x.dtype)
        ends = [(length - 1) * stride for length, stride in zip(x.shape, x.strides, strict=True)]
        low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + x.itemsize
        data = np.empty(high - low, np.uint8)
        self._cupy.cuda.runtime.deviceSynchronize()
        (x.data + low).copy_to_host(data.ctypes.data, data.size)
        return np.ndarray(x.shape, x.dtype, data, -low, x.strides)
