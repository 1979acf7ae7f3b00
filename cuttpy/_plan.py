"""A public handle on one request and its executable."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

from dataclasses import astuple, dataclass, fields, replace
from math import prod
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from . import _typing as t
from ._arrays import registry
from ._arrays.dispatch import memoized, plain_factors
from ._arrays.virtual import as_virtual
from ._arrays.virtual.outline import Outline, outlined
from ._backends import measure
from ._backends.executable import Executable
from ._engine.cache import plan_cache
from ._engine.factors import factor_arrays
from ._engine.overlap import check_no_self_overlap
from ._request import devices, dtypes
from ._request.arrangement import Arrangement, find_arrangement
from ._request.axes import integer
from ._request.call import Call
from ._request.factors import Scaling, make_scaling
from ._request.key import PlanKey
from ._request.keywords import check_flag, check_threads
from ._request.layout import Ints, packed_strides, same_strides
from ._request.native import native
from ._request.operations.repack import Repack, repack
from ._request.operations.transpose import Transpose
from ._request.requests import check_matches
from ._request.spec import ArraySpec, layout_of
from ._request.virtual import Virtual

if TYPE_CHECKING:
    from ._backends.cuda.launches import Launch


class _Keywords(TypedDict, total=False):
    stream: t.Stream
    alpha: t.Factor
    bias: t.Factor
    beta: t.Number
    threads: t.Threads


@dataclass(frozen=True, repr=False)
class Plan:
    """One transpose between arrays of fixed layouts. `cuttpy.plan` makes it.

    A plan is immutable and holds no stream, pointer or device memory. It stays valid after the cache has
    evicted its recipe, and pickles as its request.
    """

    __module__ = "cuttpy"

    _x: ArraySpec
    _arrangement: Arrangement
    _out: ArraySpec
    _conj: bool
    _keeps_integers: bool  # dtype= named the input's own, so a scaled call may round to it
    _bits: int | None = None

    def __post_init__(self) -> None:
        # The Bounds of its calls, which no eviction takes away.
        vars(self).update(_memo=native.Memo(), _held=None)

    @property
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

    @overload
    def execute(self, x: object, /, *, out: t.Out, **keywords: Unpack[_Keywords]) -> t.Out: ...
    @overload
    def execute(
        self, x: t.NDArray[Any], /, *, out: None = None, **keywords: Unpack[_Keywords]
    ) -> t.NDArray[Any]: ...
    @overload
    def execute(
        self, x: t.Array[t.Result], /, *, out: None = None, **keywords: Unpack[_Keywords]
    ) -> t.Result: ...
    @overload
    def execute(
        self, x: object, /, *, out: object = None, **keywords: Unpack[_Keywords]
    ) -> t.NDArray[Any]: ...
    def execute(
        self,
        x: Any,
        /,
        *,
        out: Any = None,
        stream: t.Stream = None,
        alpha: t.Factor = 1,
        bias: t.Factor = 0,
        beta: t.Number = 0,
        threads: t.Threads = None,
    ) -> Any:
        """Transpose `x`, which must have the planned shape, dtype, strides and device. So must `out`."""
        return _execute(self, x, out, stream, alpha, bias, beta, threads)

    def inverse(self) -> "Plan":
        """The plan of the way back, from this one's result to a C-contiguous array of the same dtype."""
        out = self._out
        strides = out.strides if self._arrangement.fortran else None
        x = ArraySpec(out.shape, out.dtype, device=real_device(out.device), strides=strides)
        return _planned(_checked(x, self._arrangement.inverse(), None, False, None, self._bits))

    def explain(self) -> str:
        """A few lines on what was chosen and why. The text may change in any release."""
        lines = {"key": str(self.key)} | self._executable.describe()
        return "\n".join([repr(self), *(f"  {label:9}{text}" for label, text in lines.items())])

    def lower(
        self, src: int, dst: int, *, alpha: t.Factor = 1, bias: t.Factor = 0, beta: t.Number = 0
    ) -> "tuple[Launch, ...]":
        """The CUDA launches that `execute` would make for first items at these addresses. It needs CuPy
        and NVRTC, but no GPU. Device copies and empty arrays have none. A launch holds a few factors, and
        the addresses of larger arrays of them."""
        from ._backends.cuda import CudaExecutable, CudaNibbles

        if self._x.device == devices.HOST:
            raise ValueError(
                "a host plan has no CUDA launches; plan an ArraySpec with device='sm_90' or 'cuda'"
            )
        src, dst = integer(src, "src"), integer(dst, "dst")
        if not (0 <= src < 2**63 and 0 <= dst < 2**63):
            raise ValueError(f"src={src} and dst={dst} must be addresses, from 0 to 2**63 - 1")
        scaling = make_scaling(alpha, beta, True, bias)
        key = self._key(scaling)
        arrays = None
        if scaling and not scaling.is_scalar:
            scaling, owners = plain_factors(scaling, Call(self._operation, None))
            request = self._operation.request(layout_of(self._x), scaling)
            arrays = factor_arrays(None, scaling, owners, request, self._out.strides)
        executable = self._executable if key == self.key else plan_cache._get(key)
        if not isinstance(executable, CudaExecutable | CudaNibbles):
            return ()
        return executable.lower(src, dst, scaling or Scaling(1, 0), arrays)

    def __repr__(self) -> str:
        x, out = self._x, self._out
        result = f"{out.shape} {'conj ' * self._conj}{out.dtype}"
        arrangement = self._arrangement
        split = f"as {arrangement.parts} " * bool(self._bits or not arrangement.is_permutation)
        split += f"values of {self._bits} bits " * bool(self._bits)
        return f"<Plan {x.shape} {x.dtype} {split}by {arrangement.axes} -> {result} on {x.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan is written in the first format that can hold it, so that older releases load it."""
        x, out, arrangement = self._x, self._out, self._arrangement
        parts, splits, axes, merges, fortran = astuple(arrangement)
        request = x.shape, x.dtype, x.device, x.strides, axes, out.dtype, out.strides, self._conj
        if self._bits:
            return _unpickle, (3, *request, parts, splits, merges, fortran, False, self._bits)
        if arrangement.is_permutation and not fortran and not self._keeps_integers:
            return _unpickle, (1, *request)
        return _unpickle, (2, *request, parts, splits, merges, fortran, self._keeps_integers)

    @property
    def _operation(self) -> Transpose | Repack:
        if self._bits:
            return Repack(self._arrangement)
        is_implied = dtypes.same(self._x.dtype, self._out.dtype) and not self._keeps_integers
        return Transpose(self._arrangement, self._conj, None if is_implied else self._out.dtype)

    def _key(self, scaling: Scaling | None) -> PlanKey:
        return self._operation.request(layout_of(self._x), scaling).key(self._out.strides)

    @property
    def _executable(self) -> Executable:
        """An unpickled plan has none until it is used."""
        if not (executable := vars(self)["_held"]):
            real_device(self._x.device)
            executable = plan_cache._get(self.key)
            executable.plan_in_full()
            vars(self)["_held"] = executable
        return executable  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False, kw_only=True)
class VirtualPlan(Plan):
    """The plan of a transpose from or into a virtual array. The fields that it inherits are those of the
    contiguous arrays that they stand for."""

    _outline: Outline

    @property
    def kernel(self) -> str:
        return "pieces" if prod(self._out.shape) else "empty"

    def explain(self) -> str:
        lines = {"key": str(self.key)} | self._outline.describe(self._operation)
        return "\n".join([repr(self), *(f"  {label:9}{text}" for label, text in lines.items())])

    def lower(
        self, src: Any, dst: Any, *, alpha: t.Factor = 1, bias: t.Factor = 0, beta: t.Number = 0
    ) -> "tuple[Launch, ...]":
        """For a virtual array, give the address of each member and each array of indices, in order."""
        if self._x.device == devices.HOST:
            return super().lower(0, 0)
        return self._outline.lower(self._operation, src, dst, make_scaling(alpha, beta, True, bias))

    def __repr__(self) -> str:
        sides = {"from": self._outline.x, "into": self._outline.out}
        virtual = "".join([f", {word} {side!r}" for word, side in sides.items() if type(side) is Virtual])
        return f"{super().__repr__()[:-1]}{virtual}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_virtual, (super().__reduce__()[1], self._outline.x, self._outline.out)

    @property
    def _operation(self) -> Any:
        operation: Any = super()._operation
        return replace(operation, dtype=self._out.dtype) if self._outline.is_mixed else operation


def _with_outline(dense: Plan, outline: Outline) -> VirtualPlan:
    return VirtualPlan(**{each.name: getattr(dense, each.name) for each in fields(Plan)}, _outline=outline)


def _unpickle_virtual(dense: tuple[Any, ...], x: Any, out: Any) -> Plan:
    """Pickles name this function."""
    return _with_outline(_unpickle(*dense), Outline(x, out))


@memoized
def _execute(
    self: Plan, x: Any, out: Any, stream: Any, alpha: Any, bias: Any, beta: Any, threads: Any
) -> Any:
    """This is no method, because torch.compile would not bind a memoized one."""
    if isinstance(self, VirtualPlan):
        x = as_virtual(x, self._out.dtype, stream)
        self._outline.check_matches(x, out, _is_fresh(self._out, self._arrangement.fortran))
        scaling = make_scaling(alpha, beta, out is not None, bias)
        return Call(self._operation, x, out, stream, check_threads(threads), scaling, held=self._executable)
    if type(x) is Virtual or type(out) is Virtual:
        raise TypeError("this plan is for ordinary arrays; pass the virtual array to cuttpy.plan too")
    array, target = (
        registry.adopt(x, stream)[0],
        None if out is None else registry.adopt_out(out, stream)[0],
    )
    if array is not x or target is not out:
        result = _execute(self, array, target, stream, alpha, bias, beta, threads)
        return result if out is None else out
    check_matches("x", registry.layout_of(x), layout_of(self._x))
    if out is not None:
        check_matches("out", registry.layout_of(out), layout_of(self._out))
    elif not _is_fresh(self._out, self._arrangement.fortran):
        raise ValueError(f"this plan writes with strides {self._out.strides}, so it needs such an out=")
    scaling = make_scaling(alpha, beta, out is not None, bias)
    return Call(self._operation, x, out, stream, check_threads(threads), scaling, held=self._executable)


def _unpickle(version: int, *request: Any) -> Plan:
    """Released pickles name this function: keep its name, and what each version means."""
    if version not in (1, 2, 3):
        raise ValueError(f"this plan was pickled in format {version}, by a newer cuttpy; upgrade to load it")
    shape, dtype, device, strides, axes, out_dtype, out_strides, conj = request[:8]
    x = ArraySpec(shape, dtype, device=device, strides=strides)
    if version == 1:
        arrangement, keeps_integers = find_arrangement(shape, axes), False
    else:
        parts, splits, merges, fortran, keeps_integers = request[8:13]
        arrangement = Arrangement(parts, splits, axes, merges, fortran)
    bits = request[13] if version == 3 else None
    out_shape = Repack(arrangement).request(layout_of(x), None).shape if bits else arrangement.shape
    out = ArraySpec(out_shape, out_dtype, device=device, strides=out_strides)
    is_implied = dtypes.same(x.dtype, out.dtype) and not keeps_integers
    return _checked(x, arrangement, out, conj, None if is_implied else out.dtype, bits)


def _is_fresh(out: ArraySpec, fortran: bool) -> bool:
    """Whether a fresh result, in that order, has its layout."""
    layout = layout_of(out)
    if fortran:
        return same_strides(out.shape, out.strides, packed_strides(out.shape, layout.itemsize))
    return layout.is_packed or not layout.itemsize


def real_device(device: str) -> str:
    """A GPU by its number, if it is there."""
    if not devices.is_gpu(device):
        return device
    from ._backends.cuda.devices import resolve

    return resolve(device)


def spec_of(array: Any) -> ArraySpec:
    if isinstance(array, tuple | list) and all(isinstance(each, int) for each in array):
        raise TypeError("plan takes an array, not a shape; pass ArraySpec(shape, dtype)")
    given = array if isinstance(array, ArraySpec) else registry.layout_of(array)
    return ArraySpec(given.shape, given.dtype, device=real_device(given.device), strides=given.strides)


def _checked(
    x: ArraySpec, arrangement: Arrangement, out: ArraySpec | None, conj: bool, dtype: Any, bits: int | None
) -> Plan:
    request = (Repack(arrangement) if bits else Transpose(arrangement, conj, dtype)).request(
        layout_of(x), None
    )
    strides = packed_strides(request.shape, request.itemsize) if arrangement.fortran else None
    if out and out.shape == request.shape:
        strides = out.strides
    wanted = ArraySpec(request.shape, request.dtype, device=x.device, strides=strides)
    if out:
        check_matches("out", layout_of(out), layout_of(wanted))
        check_no_self_overlap(layout_of(out))
    keeps_integers = (
        dtype is not None and not request.epilogue and str(getattr(x.dtype, "kind", "")) in ("i", "u")
    )
    return Plan(
        x, arrangement, wanted, bool(request.epilogue and request.epilogue.conj), keeps_integers, bits
    )


def _planned(made: Plan) -> Plan:
    executable = vars(made)["_held"] = plan_cache._get(made.key)
    executable.plan_in_full()
    return made


def plan(
    x: object,
    /,
    axes: t.Axes = None,
    *,
    lengths: t.Lengths = None,
    order: t.Order = "C",
    out: object = None,
    conj: bool = False,
    dtype: t.DTypeLike = None,
    bits: t.Bits = None,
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
    if type(x := as_virtual(x, dtype, None)) is Virtual or type(out) is Virtual:
        outline = Outline(*[None if each is None else outlined(each, spec_of) for each in (x, out)])
        dense = plan(
            outline.dense_x(dtype),
            axes,
            lengths=lengths,
            order=order,
            out=outline.dense_out(),
            conj=conj,
            dtype=dtype,
            bits=bits,
        )
        virtual = _with_outline(dense, outline)
        outline.describe(virtual._operation)  # It makes every check.
        return virtual
    source, target = spec_of(x), None if out is None else spec_of(out)
    operation = Transpose(registry.positions(x, axes), check_flag(conj, "conj"), dtype, True, lengths, order)
    if bits is None:
        made = _checked(source, operation.arrangement(source.shape), target, operation.conj, dtype, None)
    else:
        arrangement = repack(bits, operation).request(layout_of(source), None).arranged
        assert arrangement
        made = _checked(source, arrangement, target, False, None, int(bits))
    if mode == "measure" and measure(made.key):
        plan_cache._refresh()
    return _planned(made)
