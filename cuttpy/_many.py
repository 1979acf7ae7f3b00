"""The public operations on many arrays at once."""

# The last overload takes whatever the others do not.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack, overload

from . import _typing as t
from ._arrays.dispatch import run
from ._arrays.registry import is_compiling
from ._engine.schedules import listing
from ._engine.schedules.batch import BoundMany
from ._plan import spec_of
from ._request.call import Call
from ._request.factors import make_scaling
from ._request.keywords import check_flag, check_threads
from ._request.layout import Ints
from ._request.native import native
from ._request.operations.batch import Batch, axes_for, listed, weights_for
from ._request.spec import ArraySpec, layout_of

_PICKLE_VERSION = 1
_Axes: TypeAlias = t.Axes | Sequence[t.Axes]


class _Running(TypedDict, total=False):
    out: Iterable[object] | None
    alpha: t.Factor
    beta: t.Number
    stream: t.Stream
    threads: t.Threads


class _Keywords(_Running, total=False):
    conj: bool
    dtype: t.DTypeLike


@overload
def transpose_many(
    xs: Iterable[t.NDArray[Any]],
    /,
    axes: _Axes = None,
    *,
    dtype: t.DType,
    conj: bool = False,
    **keywords: Unpack[_Running],
) -> list[t.NDArray[Any]]: ...
@overload
def transpose_many(
    xs: Iterable[t.Lazy], /, axes: _Axes = None, **keywords: Unpack[_Keywords]
) -> list[t.Lazy]: ...
@overload
def transpose_many(
    xs: Iterable[t.Array[t.Result]], /, axes: _Axes = None, **keywords: Unpack[_Keywords]
) -> list[t.Result]: ...
@overload
def transpose_many(
    xs: Iterable[object], /, axes: _Axes = None, **keywords: Unpack[_Keywords]
) -> list[t.NDArray[Any]]: ...
def transpose_many(
    xs: Iterable[Any],
    /,
    axes: _Axes = None,
    *,
    out: Iterable[object] | None = None,
    alpha: t.Factor = 1,
    beta: t.Number = 0,
    conj: bool = False,
    dtype: t.DTypeLike = None,
    stream: t.Stream = None,
    threads: t.Threads = None,
) -> list[Any]:
    """`transpose` for each of many arrays of one library, device and dtype, in one call.

    `axes` and `alpha` are each one for all, or a list with one for each array. `out` is a list. Without it,
    the results may share one allocation.

    >>> import numpy as np
    >>> [y.shape for y in transpose_many([np.zeros((2, 3)), np.zeros((4, 5, 6))], [None, (0, 2, 1)])]
    [(3, 2), (4, 6, 5)]
    """
    arrays = listed(xs, "xs")
    count = len(arrays)
    outs = None if out is None else listed(out, "out", count)
    batch = axes_for(axes, count), check_flag(conj, "conj"), dtype
    return _run(batch, arrays, outs, alpha, beta, stream, threads, None)


def _run(
    batch: tuple[Any, bool, Any],
    xs: list[Any],
    outs: list[Any] | None,
    alpha: Any,
    beta: Any,
    stream: Any,
    threads: Any,
    held: BoundMany | None,
) -> list[Any]:
    """`batch` has the axes, `conj` and `dtype`."""
    axes, conj, dtype = batch

    def go() -> Any:
        operation = Batch(axes, weights_for(alpha, len(xs)), conj, dtype)
        scaling = make_scaling(1, beta, outs is not None)
        call = Call(operation, xs, outs, stream, check_threads(threads), scaling, None, None, held)
        return run(call) if xs else []

    # Even reading or comparing a float depends on the thread's floating-point mode.
    is_exact = type(alpha) is type(beta) is int or is_compiling()
    results: list[Any] = go() if is_exact else native.in_default_float_mode(go)
    return results


class BatchPlan:
    """Many transposes between arrays of fixed layouts. `cuttpy.plan_many` makes it.

    It holds no array, stream or device memory, and pickles as its request.
    """

    __module__ = "cuttpy"

    def __init__(self, bound: BoundMany | None) -> None:
        self._bound, self._dtype = bound, bound.named_dtype if bound else None
        self._axes = [bound.batch.axes(i) for i in range(len(bound.batch.sources))] if bound else []

    def __len__(self) -> int:
        return len(self._axes)

    @property
    def out_shapes(self) -> list[Ints]:
        return self._bound.batch.results.shapes() if self._bound else []

    @overload
    def execute(
        self, xs: Iterable[t.NDArray[Any]], /, **keywords: Unpack[_Running]
    ) -> list[t.NDArray[Any]]: ...
    @overload
    def execute(self, xs: Iterable[t.Lazy], /, **keywords: Unpack[_Running]) -> list[t.Lazy]: ...
    @overload
    def execute(self, xs: Iterable[t.Array[t.Result]], /, **keywords: Unpack[_Running]) -> list[t.Result]: ...
    @overload
    def execute(self, xs: Iterable[object], /, **keywords: Unpack[_Running]) -> list[t.NDArray[Any]]: ...
    def execute(
        self,
        xs: Iterable[Any],
        /,
        *,
        out: Iterable[object] | None = None,
        alpha: t.Factor = 1,
        beta: t.Number = 0,
        stream: t.Stream = None,
        threads: t.Threads = None,
    ) -> list[Any]:
        """Transpose `xs`, which must have the planned shapes, dtype, strides and device. So must `out`."""
        count, conj = len(self), bool(self._bound and self._bound.conj)
        arrays, outs = listed(xs, "xs", count), None if out is None else listed(out, "out", count)
        return _run((self._axes, conj, self._dtype), arrays, outs, alpha, beta, stream, threads, self._bound)

    def explain(self) -> str:
        """A few lines on how the arrays will run. The text may change in any release."""
        lines = self._bound.describe() if self._bound else {}
        return "\n".join([repr(self), *(f"  {label:9}{text}" for label, text in lines.items())])

    def __repr__(self) -> str:
        if not (bound := self._bound):
            return "<BatchPlan of no arrays>"
        result = f"{'conj ' * bound.conj}{bound.dtype}"
        return f"<BatchPlan of {len(self)} {bound.sources.first.dtype} arrays -> {result} on {bound.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if not (bound := self._bound):
            return _unpickle, (_PICKLE_VERSION, [], [], [], False, None)
        xs, outs = (
            [(*side[i][:3], bound.device) for i in range(len(self))]
            for side in (bound.sources, bound.results)
        )
        return _unpickle, (_PICKLE_VERSION, xs, self._axes, outs, bound.conj, self._dtype)


def _unpickle(version: int, *request: Any) -> BatchPlan:
    """Pickles name this function: keep its name, and what each version means."""
    if version != _PICKLE_VERSION:
        raise ValueError(f"this plan was pickled in format {version}, by a newer cuttpy; upgrade to load it")
    xs, axes, outs, conj, dtype = request
    xs, outs = (
        [ArraySpec(shape, kind, device=device, strides=strides) for shape, strides, kind, device in side]
        for side in (xs, outs)
    )
    return plan_many(xs, axes, out=outs, conj=conj, dtype=dtype)


def plan_many(
    xs: Iterable[Any],
    /,
    axes: _Axes = None,
    *,
    out: Iterable[object] | None = None,
    conj: bool = False,
    dtype: t.DTypeLike = None,
) -> BatchPlan:
    """Plan `transpose_many`. `xs` and `out` are lists of arrays or `ArraySpec`s; their data is never touched.

    >>> plan_many([ArraySpec((2, 3), "float64"), ArraySpec((4, 5), "float64")]).out_shapes
    [(3, 2), (5, 4)]
    """
    arrays, conj = listed(xs, "xs"), check_flag(conj, "conj")
    outs, axes = None if out is None else listed(out, "out", len(arrays)), axes_for(axes, len(arrays))
    if not arrays:
        return BatchPlan(None)
    bound = BoundMany(_read("xs", arrays), axes, conj, dtype, _read("out", outs) if outs else None, True)
    bound.executables(dict.fromkeys(bound.alone, bound.conversion))
    return BatchPlan(bound)


def _read(name: str, arrays: list[Any]) -> listing.Listing:
    return listing.read(name, arrays, lambda array: (0, layout_of(spec_of(array))), None)
