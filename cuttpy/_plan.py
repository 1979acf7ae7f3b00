"""A request bound to its recipe."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from . import _dtypes, _measured
from ._arrays import adapter_for, describe
from ._arrays.numpy_shortcut import bind_shortcut
from ._backends import Executable, is_empty
from ._cache import plan_cache
from ._overlap import check_no_self_overlap
from ._planner.axes import integer, invert, permutation
from ._planner.key import Ints, PlanKey, c_strides, same_strides
from ._request import Options, check_flag, check_threads, find_epilogue, key_for
from ._scaling import UNSCALED, Scaling, make_scaling
from ._spec import ArraySpec

if TYPE_CHECKING:
    from ._backends.cuda import Launch

_PICKLE_VERSION = 1


@dataclass(frozen=True, repr=False)
class Plan:
    """One transpose between arrays of fixed layouts. `cuttpy.plan` makes it.

    A plan is immutable and holds no stream, pointer or device memory. It stays valid after the cache has
    evicted its recipe, and pickles as its request.
    """

    __module__ = "cuttpy"

    _x: ArraySpec
    _axes: Ints
    _out: ArraySpec
    _conj: bool

    @cached_property
    def key(self) -> PlanKey:
        """The cache key. `dims`, `shape`, `perm` and `dsize` are Jittor's."""
        return self._key(None)

    @property
    def kernel(self) -> str:
        """One of "empty", "copy", "tiled" and "generic"."""
        return self._executable.kernel

    @property
    def out_shape(self) -> Ints:
        return self._out.shape

    def execute(
        self,
        x: Any,
        /,
        *,
        out: Any = None,
        stream: Any = None,
        alpha: complex = 1,
        beta: complex = 0,
        threads: int | None = None,
    ) -> Any:
        """Transpose `x`, which must have the planned shape, dtype, strides and device. So must `out`."""
        if stream is threads is None and type(alpha) is type(beta) is int and alpha == 1 and beta == 0:
            result = self._shortcut(x, out)
            if result is not None:
                return result
        scaling = make_scaling(alpha, beta, out is not None)
        adapter, x = adapter_for(x)
        _check_matches("x", adapter.view(x), self._x)
        if out is not None:
            _check_matches("out", describe(out), self._out)
        elif not self._out_is_packed:
            raise ValueError(f"this plan writes with strides {self._out.strides}, so it needs such an out=")
        dtype = None if _dtypes.same(self._x.dtype, self._out.dtype) else self._out.dtype
        pinned = self.key, self._executable
        options = Options(out, stream, check_threads(threads), True, scaling, self._conj, dtype, pinned)
        return adapter.transpose(x, self._axes, options)

    def inverse(self) -> "Plan":
        """The plan of the inverse axes, between C-contiguous arrays of the result's dtype."""
        return plan(ArraySpec(self.out_shape, self._out.dtype, device=self._x.device), invert(self._axes))

    def explain(self) -> str:
        """A few lines on what was chosen and why. The text may change in any release."""
        lines = {"key": str(self.key)} | self._executable.describe()
        return "\n".join([repr(self), *(f"  {label:9}{text}" for label, text in lines.items())])

    def lower(self, src: int, dst: int, *, alpha: complex = 1, beta: complex = 0) -> "tuple[Launch, ...]":
        """The CUDA launches that `execute` would make for first items at these addresses. It needs CuPy
        and NVRTC, but no GPU. Device copies and empty arrays have none."""
        from ._backends.cuda import CudaExecutable

        if self._x.device == "cpu":
            raise ValueError(
                "a host plan has no CUDA launches; plan an ArraySpec with device='sm_90' or 'cuda'"
            )
        src, dst = integer(src, "src"), integer(dst, "dst")
        if not (0 <= src < 2**63 and 0 <= dst < 2**63):
            raise ValueError(f"src={src} and dst={dst} must be addresses, from 0 to 2**63 - 1")
        scaling = make_scaling(alpha, beta, True)
        key = self._key(scaling)
        executable = self._executable if key == self.key else plan_cache._get(key)
        if not isinstance(executable, CudaExecutable):
            return ()
        return executable.lower(src, dst, scaling.pack() if scaling else UNSCALED)

    def __repr__(self) -> str:
        x, out = self._x, self._out
        result = f"{out.shape} {'conj ' * self._conj}{out.dtype}"
        return f"<Plan {x.shape} {x.dtype} by {self._axes} -> {result} on {x.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        x, out = self._x, self._out
        request = x.shape, x.dtype, x.device, x.strides, self._axes, out.dtype, out.strides, self._conj
        return _unpickle, (_PICKLE_VERSION, *request)

    def _key(self, scaling: Scaling | None) -> PlanKey:
        x, out = self._x, self._out
        _, epilogue = find_epilogue(x.dtype, Options(scaling=scaling, conj=self._conj, dtype=out.dtype))
        return key_for(
            x.shape, self._axes, _dtypes.itemsize(x.dtype), x.device, x.strides, out.strides, epilogue
        )

    @cached_property
    def _executable(self) -> Executable:
        if self._x.device.startswith("cuda"):
            _real_device(self._x.device)
        return plan_cache._get(self.key)

    @cached_property
    def _out_is_packed(self) -> bool:
        return is_empty(self.key) or self.key.dst_strides is None

    @cached_property
    def _shortcut(self) -> Any:
        return bind_shortcut(self._x, self._out, self.key, self._executable)


def _unpickle(version: int, *request: Any) -> Plan:
    """Released pickles name this function: keep its name, and what each version means."""
    if version != _PICKLE_VERSION:
        raise ValueError(f"this plan was pickled in format {version}, by a newer cuttpy; upgrade to load it")
    shape, dtype, device, strides, axes, out_dtype, out_strides, conj = request
    x = ArraySpec(shape, dtype, device=device, strides=strides)
    out = ArraySpec([shape[axis] for axis in axes], out_dtype, device=device, strides=out_strides)
    return _checked(x, axes, out, conj, out_dtype)


def _check_matches(name: str, given: Any, planned: ArraySpec) -> None:
    if given.shape != planned.shape:
        field = "shape"
    elif not _dtypes.same(given.dtype, planned.dtype):
        field = "dtype"
    elif given.device != planned.device:
        field = "device"
    elif not same_strides(planned.shape, given.strides, planned.strides):
        field = "strides"
    else:
        return
    raise ValueError(
        f"{name} has {field} {getattr(given, field)}, but the plan needs {getattr(planned, field)}"
    )


def _real_device(device: str) -> str:
    from ._backends.cuda import device_number

    return f"cuda:{device_number(device)}"


def _spec(array: Any) -> ArraySpec:
    if isinstance(array, tuple | list) and all(isinstance(each, int) for each in array):
        raise TypeError("plan takes an array, not a shape; pass ArraySpec(shape, dtype)")
    given = array if isinstance(array, ArraySpec) else describe(array)
    device = _real_device(given.device) if given.device.startswith("cuda") else given.device
    return ArraySpec(given.shape, given.dtype, device=device, strides=given.strides)


def _checked(x: ArraySpec, axes: Any, out: ArraySpec | None, conj: bool, dtype: Any) -> Plan:
    order = permutation(axes, len(x.shape))
    dtype, epilogue = find_epilogue(x.dtype, Options(conj=conj, dtype=dtype))
    shape, size = tuple([x.shape[axis] for axis in order]), _dtypes.itemsize(dtype)
    strides = out.strides if out and out.shape == shape else c_strides(shape, size)
    wanted = ArraySpec(shape, dtype, device=x.device, strides=strides)
    if out:
        _check_matches("out", out, wanted)
        check_no_self_overlap(shape, strides, size)
    return Plan(x, order, wanted, bool(epilogue and epilogue.conj))


def plan(
    x: Any,
    /,
    axes: Any = None,
    *,
    out: Any = None,
    conj: bool = False,
    dtype: Any = None,
    mode: Literal["estimate", "measure"] = "estimate",
) -> Plan:
    """Plan a transpose. `x` and `out` are arrays or `ArraySpec`s; their data is never touched.

    With `mode="measure"`, the likeliest few recipes are timed on scratch buffers, and the fastest serves
    every later call with the same key.

    >>> str(plan(ArraySpec((8, 1, 32, 64), "float32"), (3, 1, 0, 2)).key)
    '3,64,32,8,1,2,0,4.cpu'
    """
    if mode not in ("estimate", "measure"):
        raise ValueError(f"mode={mode!r} must be 'estimate' or 'measure'")
    made = _checked(_spec(x), axes, None if out is None else _spec(out), check_flag(conj, "conj"), dtype)
    executable = plan_cache._get(made.key)
    if mode == "measure" and (winner := _measured.measure(made.key)):
        executable = winner
        plan_cache._refresh()
    vars(made)["_executable"] = executable
    return made
