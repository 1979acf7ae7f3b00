"""`cuttpy bench`."""

from contextlib import ExitStack
from math import prod
from typing import Any

from .._backends import backend_for
from .._backends.autotune import fastest
from .._backends.cuda import devices
from .._request import dtypes
from .._request.axes import permutation
from .._request.devices import HOST, architecture
from .._request.spec import ArraySpec
from . import peers
from .peers import device, host


def measure(spec: ArraySpec, axes: Any) -> dict[str, Any]:
    order, dtype = permutation(axes, len(spec.shape)), dtypes.for_numpy(spec.dtype)
    nbytes = prod(spec.shape) * dtype.itemsize
    if architecture(spec.device):
        raise ValueError(f"--device {spec.device} is an architecture, which cannot be timed; use cpu or cuda")
    if not nbytes or dtype.hasobject:
        raise ValueError(f"an array of shape {spec.shape} and dtype {dtype} has no plain bytes to time")
    x = peers.random_array(spec.shape, dtype)
    with ExitStack() as stack:
        if spec.device == HOST:
            contenders, seconds = host.contenders(x, order), host.seconds
        else:
            cupy = devices.import_cupy()
            stack.enter_context(devices.current(devices.resolve(spec.device)))
            contenders, seconds = device.contenders(cupy.asarray(x), order), device.seconds
        peers.check(contenders, x.transpose(order))
        times = fastest([lambda run=each.run: seconds(run) for each in contenders.values()], most_rounds=4)  # type: ignore[misc]
        model = backend_for(spec.device).model(spec.device)
    best = peers.summarise(dict(zip(contenders, times, strict=True)))
    results = {
        name: {"seconds": time, "gb_per_second": nbytes / time / 1e9, "share_of_copy": best["copy"] / time}
        for name, time in best.items()
    }
    return {"device": model, "shape": spec.shape, "axes": order, "dtype": str(dtype), "results": results}
