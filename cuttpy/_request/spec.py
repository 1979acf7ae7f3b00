"""An array's description, without its data."""

from dataclasses import dataclass
from typing import Any

from . import dtypes
from .axes import check_shape, integers
from .devices import check_device
from .layout import MOST_BYTES, Ints, Layout, c_strides, reach


@dataclass(frozen=True, init=False, repr=False)
class ArraySpec:
    """A shape, a dtype, a device and strides in bytes (C order if None).

    The device is "cpu", "cuda" (the current one), "cuda:1", or an architecture such as "sm_90", for which
    plans can be made and inspected with no GPU.

    >>> ArraySpec((2, 3), "float32")
    ArraySpec((2, 3), 'float32', device='cpu', strides=(12, 4))
    """

    __module__ = "cuttpy"

    shape: Ints
    dtype: dtypes.DType
    device: str
    strides: Ints

    def __init__(self, shape: Any, dtype: Any, *, device: str = "cpu", strides: Any = None) -> None:
        shape, dtype, device = check_shape(shape), dtypes.canonical(dtype), check_device(device)
        size = dtypes.itemsize(dtype)
        if getattr(dtype, "subdtype", None):
            raise TypeError(f"dtype={dtype} has a shape of its own; add that to shape instead")
        packed = c_strides(shape, size)
        strides = packed if strides is None else integers(strides, "strides")
        if len(strides) != len(shape):
            raise ValueError(
                f"strides={strides} has {len(strides)} entries, but shape={shape} has {len(shape)}"
            )
        for each in packed, strides:
            low, high = reach(zip(shape, each, strict=True), size)
            if max(high - low, *map(abs, each), *shape, 0) > MOST_BYTES:
                raise ValueError(f"shape={shape} with strides={each} spans more than 2**63 - 1 bytes")
        vars(self).update(shape=shape, dtype=dtype, device=device, strides=strides)

    def __repr__(self) -> str:
        return f"ArraySpec({self.shape}, {str(self.dtype)!r}, device={self.device!r}, strides={self.strides})"


def layout_of(spec: ArraySpec) -> Layout:
    return Layout(spec.shape, spec.strides, spec.dtype, dtypes.itemsize(spec.dtype), spec.device)
