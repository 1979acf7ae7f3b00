"""The places where a test body can run. Each takes NumPy views in, and gives NumPy arrays back."""

import emulator
import numpy as np
import pytest

import cuttpy
from cuttpy._arrays.numpy import NumpyAdapter
from cuttpy._backends import cpu
from cuttpy._scaling import UNSCALED


class Host:
    name = spec_device = "cpu"

    def put(self, x):
        return x

    def get(self, x):
        return x


class EmulatedArray:
    def __init__(self, array):
        self.array, self.shape = array, array.shape


class _EmulatedAdapter(NumpyAdapter):
    """Host memory, planned for and run as an sm_90."""

    def view(self, x):
        return super().view(x.array)._replace(device="sm_90")

    def allocate(self, like, shape, dtype, zeros=False):
        array, address = super().allocate(like.array, shape, dtype, zeros)
        return EmulatedArray(array), address

    def permuted_view(self, x, axes):
        return EmulatedArray(x.array.transpose(axes))

    def backend(self, device):
        return cpu

    def run(self, executable, src, dst, options):
        if executable.kernel != "empty":
            emulator.run(executable, src, dst, options.scaling.pack() if options.scaling else UNSCALED)


class Emulated:
    name, spec_device = "emulated", "sm_90"

    def __init__(self, monkeypatch):
        adapter, otherwise = _EmulatedAdapter(), cuttpy._arrays._adapter_for_foreign
        monkeypatch.setattr(
            cuttpy._arrays,
            "_adapter_for_foreign",
            lambda x: (adapter, x) if isinstance(x, EmulatedArray) else otherwise(x),
        )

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
