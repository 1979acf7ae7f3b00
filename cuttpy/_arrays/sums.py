"""A sum of transposes, by whichever route suits its arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._engine import sums
from .._engine.cache import memo
from .._request import dtypes
from .._request.axes import invert
from .._request.devices import HOST
from .._request.keywords import check_threads, make_scaling, number
from .._request.terms import Term, arithmetic_of, check_terms, read_terms
from . import dispatch
from .direct import Direct
from .operations import Call, Operations
from .operators import add_by_operators

_Triples = Sequence[tuple[complex, Any, Any]]
_knows, _call, _FEW_BYTES = memo.knows, memo.call, sums.least_bytes(HOST)
# These can be added to NumPy's arrays.
_TAKE_NUMPY = "Dask", "JAX", "masked"


def add_terms(given: Any, out: Any, beta: Any, stream: Any, threads: Any) -> Any:
    triples, beta = read_terms(given), number(beta, "beta")
    if len(triples) == 1:
        return _in_order(triples, out, beta, stream, threads)
    compiling = dispatch.entrance(triples[0][1]) is dispatch.past_the_memo
    if not compiling and (result := _if_known(triples, out, beta, stream, threads)) is not None:
        return result

    make_scaling(1, beta, out is not None)
    terms = [Term(alpha, dispatch.adopt(x), axes) for alpha, x, axes in triples]
    target = dispatch.adopt_out(out)
    writer = None if out is None else dispatch.operations_for(target)
    call = Call(dispatch.perform, target, writer, stream, check_threads(threads))
    directs = [] if compiling else [direct for _, x, _ in terms if (direct := _direct(x, call))]
    if len(directs) < len(terms):
        return _add_by_library(terms, beta, call)
    result = _add_directly(terms, directs, beta, call)
    return result if out is None else out


def _operations(x: Any) -> Operations:
    operations = dispatch.operations_for(x)
    assert operations is not None
    return operations


def _direct(x: Any, call: Call) -> Direct | None:
    """None unless `x` is plain memory that nothing records."""
    operations = _operations(x)
    if operations.name == "torch":
        import cuttpy._arrays.torch.sums

        return cuttpy._arrays.torch.sums.direct(x, call)
    return operations if isinstance(operations, Direct) else None


def _add_by_library(terms: list[Term], beta: complex, call: Call) -> Any:
    kinds = [_operations(x) for _, x, _ in terms]
    others = [each for each in kinds if each.name != "NumPy"]
    kind = others[0]
    for each in others if kind.name in _TAKE_NUMPY else kinds:
        if each.name != kind.name:
            raise TypeError(f"terms has both {kind.name} and {each.name} arrays; convert them to one library")
    if kind.name == "torch":
        import cuttpy._arrays.torch.sums

        return cuttpy._arrays.torch.sums.add(terms, beta, call, add_terms)
    if kind.name not in (*_TAKE_NUMPY, "Paddle"):
        raise TypeError(f"terms cannot hold {kind.name} arrays; pass the NumPy or Dask array of each")
    kind.refuse_out_and_stream(call)
    terms = check_terms(terms, [x for _, x, _ in terms])
    dtype = dtypes.canonical(terms[0].x.dtype)
    arithmetic = arithmetic_of(terms, dtype)
    if kind.name == "Dask":
        return _add_lazily(terms, call.threads or 1)
    return add_by_operators(terms, dtype, arithmetic, call)


def _add_lazily(terms: list[Term], threads: int) -> Any:
    """A task adds up one chunk of the result. Dask cuts the terms' chunks until they agree."""
    import dask.array as da

    arrays = [da.asarray(x) for _, x, _ in terms]
    task = partial(_on_chunks, [(alpha, axes) for alpha, _, axes in terms], threads)
    indexed = [each for x, term in zip(arrays, terms, strict=True) for each in (x, invert(term.axes))]
    meta = da.utils.meta_from_array(arrays[0])
    return da.blockwise(task, tuple(range(meta.ndim)), *indexed, meta=meta, token="cuttpy-sum")


def _on_chunks(constants: list[tuple[complex, Any]], threads: int, *chunks: Any) -> Any:
    terms = [(alpha, chunk, axes) for (alpha, axes), chunk in zip(constants, chunks, strict=True)]
    return add_terms(terms, None, 0, None, threads)


def _in_order(terms: _Triples, out: Any, beta: complex, stream: Any, threads: Any) -> Any:
    for alpha, x, axes in terms:
        keywords = {"out": out, "stream": stream, "alpha": alpha, "beta": beta, "threads": threads}
        out, beta = dispatch.perform("transpose", x, axes, True, False, None, **keywords), 1
    return out


def _if_known(terms: _Triples, out: Any, beta: complex, stream: Any, threads: Any) -> Any:
    """The sum, if it is small and the memo has checked each of its calls before. A fresh result is nobody's
    yet, so it may be begun and then dropped."""
    calls, first_call = [], dispatch.first_call
    for alpha, x, axes in terms:
        call = first_call, x, out, stream, alpha, beta, 0, threads, "transpose", axes, True, False, None
        if not _knows(*call) or getattr(x, "nbytes", 0) >= _FEW_BYTES:
            return None
        if out is None:
            out = _call(*call)
        else:
            calls.append(call)
        beta = 1
    for call in calls:
        _call(*call)
    return out


def _add_directly(terms: list[Term], kinds: list[Direct], beta: complex, call: Call) -> Any:
    addends, out = sums.addends_of(terms, [kind.adapter for kind in kinds], beta), call.out
    if sums.is_large(addends):
        out = sums.allocate(addends[0], call.stream) if out is None else out
        sums.add_up(addends, out, _operations(out).for_writing(out), call.stream, call.threads)
        return out
    if out is not None:
        sums.open_out(addends, out, _operations(out).for_writing(out))
    # These are ordinary calls, so the memo will know them next time.
    return _in_order(terms, out, beta, call.stream, call.threads or None)
