"""`cuttpy bench`."""

from contextlib import ExitStack
from math import prod
from typing import Any

from .. import _dtypes, _peers
from .._backends import backend_for, cuda
from .._backends.nvrtc import import_cupy
from .._backends.timing import fastest
from .._peers import device, host
from .._planner.axes import permutation
from .._spec import ArraySpec


def measure(spec: ArraySpec, axes: Any) -> dict[str, Any]:
    order, dtype = permutation(axes, len(spec.shape)), _dtypes.for_numpy(spec.dtype)
    nbytes = prod(spec.shape) * dtype.itemsize
    if spec.device.startswith("sm_"):
        raise ValueError(f"--device {spec.device} is an architecture, which cannot be timed; use cpu or cuda")
    if not nbytes or dtype.hasobject:
        raise ValueError(f"an array of shape {spec.shape} and dtype {dtype} has no plain bytes to time")
    x = _peers.random_array(spec.shape, dtype)
    with ExitStack() as stack:
        if spec.device == "cpu":
            contenders, seconds = host.contenders(x, order), host.seconds
        else:
            cupy = import_cupy()
            stack.enter_context(cupy.cuda.Device(cuda.device_number(spec.device)))
            contenders, seconds = device.contenders(cupy.asarray(x), order), device.seconds
        _peers.check(contenders, x.transpose(order))
        times = fastest([lambda run=each.run: seconds(run) for each in contenders.values()], most_rounds=4)  # type: ignore[misc]
        model = backend_for(spec.device).model(spec.device)
    best = _peers.summarise(dict(zip(contenders, times, strict=True)))
    results = {
        name: {"seconds": time, "gb_per_second": nbytes / time / 1e9, "share_of_copy": best["copy"] / time}
        for name, time in best.items()
    }
    return {"device": model, "shape": spec.shape, "axes": order, "dtype": str(dtype), "results": results}
