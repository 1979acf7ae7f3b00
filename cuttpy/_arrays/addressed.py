"""The operations, for every library whose arrays are an address and strides. Each is one strided copy."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, NamedTuple

from .. import _arrays, _dtypes
from .._backends import Backend, Executable, backend_for
from .._cache import plan_cache
from .._dtypes import DType
from .._overlap import Extent, check_disjoint, check_no_self_overlap
from .._planner.axes import find_diagonal, find_diagonal_for_grad
from .._planner.key import Ints, PlanKey, c_strides, same_strides
from .._request import Options, find_epilogue, key_for, memo_axes, route_for
from .._scaling import UNSCALED
from .adapter import Adapter, Where, refuse_view

NO_SCOPE = nullcontext()


class View(NamedTuple):
    address: int  # of the first item
    shape: Ints
    strides: Ints
    itemsize: int
    dtype: DType
    device: str
    writable: bool = True
    stream: int | None = None  # on which its producer may still be working

    @property
    def extent(self) -> Extent:
        return self[:4]

    @property
    def is_packed(self) -> bool:
        return same_strides(self.shape, self.strides, c_strides(self.shape, self.itemsize))


class Target(NamedTuple):
    """A checked `out`."""

    adapter: "Addressed"
    array: Any
    view: View


class Addressed(Adapter):
    @abstractmethod
    def view(self, x: Any) -> View: ...

    @abstractmethod
    def allocate(self, like: Any, shape: Ints, dtype: DType | None, zeros: bool = False) -> tuple[Any, int]:
        """A C-contiguous array and its address. With no `dtype`, that of `like`."""

    @abstractmethod
    def permuted_view(self, x: Any, axes: Ints) -> Any: ...

    def scope(self, views: Sequence[View], stream: Any) -> AbstractContextManager[Any]:
        """Inside it, allocations and launches go to the right device and stream."""
        if stream is not None:
            raise ValueError(f"stream={stream!r} applies to CUDA arrays, and this array is on the host")
        return NO_SCOPE

    def for_writing(self, out: Any) -> "Addressed":
        return self

    def written(self, out: Any) -> None:
        """Tell the library that `out` has changed."""

    def backend(self, device: str) -> Backend:
        return backend_for(device)

    def run(self, executable: Executable, src: int, dst: int, options: Options) -> None:
        executable.run(src, dst, options.scaling.pack() if options.scaling else UNSCALED, options.threads)

    def transpose(self, x: Any, axes: Any, options: Options) -> Any:
        src = self.view(x)
        dtype, epilogue = find_epilogue(src.dtype, options)
        route = route_for(src.shape, src.strides, src.itemsize, src.device, memo_axes(axes), epilogue)
        if options.out is not None:
            target = self.check_out(options.out, src, route.out_shape, dtype)
            key = key_for(
                src.shape, route.axes, src.itemsize, src.device, src.strides, target.view.strides, epilogue
            )
            return self._copy_into(target, src, key, options)
        if options.copy is not True:
            if not route.moves_data and not epilogue:
                with self.scope((src,), options.stream):
                    return self.permuted_view(x, route.axes)
            if options.copy is False:
                raise refuse_view(route.axes, bool(epilogue))
        with self.scope((src,), options.stream):
            result, address = self.allocate(x, route.out_shape, dtype if epilogue else None)
            self._copy(route.key, src.address, address, options)
        return result

    def diagonal(self, x: Any, where: Where, options: Options) -> Any:
        whole = self.view(x)
        diagonal = find_diagonal(whole.shape, *where)
        start, strides = diagonal.layout(whole.strides)
        src = whole._replace(address=whole.address + start, shape=diagonal.shape, strides=strides)
        if options.out is not None:
            target = self.check_out(options.out, src, src.shape, src.dtype)
            return self._copy_into(target, src, _identity(src, target.view.strides), options)
        with self.scope((src,), options.stream):
            result, address = self.allocate(x, src.shape, None)
            self._copy(_identity(src, None), src.address, address, options)
        return result

    def diagonal_grad(self, grad: Any, shape: Any, where: Where, options: Options) -> Any:
        src = self.view(grad)
        shape, diagonal = find_diagonal_for_grad(src.shape, shape, where)
        target = None if options.out is None else self.check_out(options.out, src, shape, src.dtype)
        start, strides = diagonal.layout(target.view.strides if target else c_strides(shape, src.itemsize))
        with self.scope((src, target.view) if target else (src,), options.stream):
            executable = plan_cache._get(_identity(src, strides))
            if target:
                result, address = options.out, target.view.address
                self._fill_with_zeros(target.view, options)
                target.adapter.written(target.array)
            else:
                result, address = self.allocate(grad, shape, None, zeros=True)
            self.run(executable, src.address, address + start, options)
        return result

    def contiguous(self, x: Any, options: Options) -> Any:
        view = self.view(x)
        if not view.is_packed:
            return self.transpose(x, tuple(range(len(view.shape))), options)
        with self.scope((view,), options.stream):
            return x

    def check_out(self, out: Any, src: View, shape: Ints, dtype: DType) -> Target:
        adapter, array = self.open_out(out)
        view = adapter.view(array)
        if view.device != src.device:
            raise ValueError(f"out is on {view.device}, but the input is on {src.device}")
        if view.shape != shape:
            raise ValueError(f"out has shape {view.shape}, but the result has shape {shape}")
        if not _dtypes.same(view.dtype, dtype):
            raise ValueError(
                f"out has dtype {view.dtype}, but the result has dtype {dtype}; "
                "out never converts, but transpose's dtype= does"
            )
        if not view.writable:
            raise ValueError("out is read-only")
        check_no_self_overlap(view.shape, view.strides, view.itemsize)
        check_disjoint(src.extent, view.extent)
        return Target(adapter, array, view)

    def open_out(self, out: Any) -> tuple["Addressed", Any]:
        return _arrays.open_out(out)

    def _copy(self, key: PlanKey, src: int, dst: int, options: Options) -> None:
        pinned = options.pinned
        self.run(pinned[1] if pinned and pinned[0] == key else plan_cache._get(key), src, dst, options)

    def _copy_into(self, target: Target, src: View, key: PlanKey, options: Options) -> Any:
        with self.scope((src, target.view), options.stream):
            self._copy(key, src.address, target.view.address, options)
        target.adapter.written(target.array)
        return options.out

    def _fill_with_zeros(self, view: View, options: Options) -> None:
        """A strided array is filled from its own first item: a captured graph would outlive a temporary."""
        if not (nbytes := prod(view.shape) * view.itemsize):
            return
        self.backend(view.device).zero(view.address, nbytes if view.is_packed else view.itemsize)
        if view.is_packed:
            return
        axes = sorted(zip(view.strides, view.shape, strict=True), key=lambda axis: -abs(axis[0]))
        for k, (stride, length) in enumerate(axes):
            strides, shape = zip((stride, length - 1), *axes[k + 1 :], strict=True)
            broadcast = view._replace(shape=shape, strides=(0,) * len(shape))
            self._copy(_identity(broadcast, strides), view.address, view.address + stride, options)


def _identity(src: View, dst_strides: Ints | None) -> PlanKey:
    return key_for(
        src.shape, tuple(range(len(src.shape))), src.itemsize, src.device, src.strides, dst_strides
    )
