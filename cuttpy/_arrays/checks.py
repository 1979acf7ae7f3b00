"""The checks that look at a call's arrays together: their libraries, their states, and an `out` that no
kernel will write."""

from collections.abc import Callable, Sequence
from typing import Any

from .._backends import gpu_for
from .._engine.library import FOREIGN, PLAIN, RECORDED, Library
from .._engine.overlap import check_disjoint, check_no_self_overlap
from .._request.call import Call
from .._request.devices import ANY_GPU, gpu_named, kind, read_device
from .._request.namespace import find_conversion
from .._request.operations import Operation
from .._request.operations.batch import REFUSALS, Batch, blame, entry, permutation_at, refuse_mixture
from .._request.operations.transfer import Transfer
from .._request.requests import check_matches, refuse_shape
from .numpy import NUMPY
from .registry import is_compiling, layout_of, library_of, library_on


def adopt_all(
    arrays: Sequence[Any], name: str, call: Call, adopting: Callable[[Any, Any], tuple[Any, Library]]
) -> tuple[Any, list[Library], Library, bool]:
    """The arrays, the library of each, the one that runs the call, and whether any had to be adopted."""
    library = library_of(arrays[0])
    if library is not None and not is_compiling() and len(set(map(type, arrays))) == 1:
        return arrays, [library] * len(arrays), library, False
    adopted, libraries = [], []
    for index, array in enumerate(arrays):
        try:
            array, library = adopting(array, call.stream)
        except REFUSALS as error:
            raise blame(name, index, error) from None
        adopted.append(array)
        libraries.append(library)
        if call.operation.separable and library.name != libraries[0].name:
            raise refuse_mixture(name, index, "library", library.name, libraries[0].name)
    is_same = all([new is old for new, old in zip(adopted, arrays)])  # noqa: B905, C419 - for torch.compile
    leader = [each for each in libraries if each.name != NUMPY.name]
    leader += [each for each in libraries if each is not NUMPY] + libraries
    return adopted, libraries, leader[0], not is_same


def locate(call: Call, origin: str | None, library: Library, of_out: str | None) -> tuple[Operation, Any]:
    """For a call with `device`, or with an `out` on another device than its input's `origin`: its operation,
    which is a Transfer only if the two differ. If that holds only while the current GPU stays the same, also
    the arguments of `Bound.hold_while_current`."""
    given, condition = call.operation, None
    if not isinstance(given, Transfer):
        return Transfer(given, of_out, origin, call.memory), None
    if origin is None or is_compiling():
        return given, None  # The library moves it.
    device = read_device(given.device)
    if of_out is not None:
        if device not in (of_out, kind(of_out)):
            raise ValueError(f"out is on {of_out}, but device={given.device!r}; leave device= out")
        device = of_out
    elif device == ANY_GPU:
        gpu_for(gpu_named(0))  # This says what is missing, where there is no GPU.
        current = library_on(library, origin, device).current_gpu
        condition = current, current()
        device = gpu_named(condition[1])
    memory = given.memory if call.memory is None else call.memory
    return given.operation if device == origin else Transfer(
        given.operation, device, origin, memory
    ), condition


def state_of(
    call: Call, arrays: Sequence[Any], libraries: list[Library], library: Library, writer: Library | None
) -> int:
    if len(arrays) == 1 or call.operation.separable or all([each is library for each in libraries]):  # noqa: C419
        state = library.state(arrays, call)
    else:
        state = max([libraries[k].state([x], call) for k, x in enumerate(arrays)])
        for each in libraries if state != PLAIN else ():
            if each.name != library.name and not (each.name == NUMPY.name and library.accepts_numpy):
                raise TypeError(
                    f"terms has both {library.name} and {each.name} arrays; convert them to one library"
                )
    if writer is None:
        if state == RECORDED and isinstance(call.operation, Batch) and call.held is not None:
            check_shapes_and_dtypes(call.operation, call.x, None, call.held)
        return state
    outs = call.out if call.operation.separable else [call.out]
    of_out = writer.state(outs, call)
    for owner, group in (library, arrays if state else ()), (writer, outs if of_out else ()):
        if any([owner.is_recorded(array) for array in group]):  # noqa: C419
            raise RuntimeError("out= cannot be differentiated; leave it out, or call under no_grad()")
    if state == PLAIN and of_out != PLAIN and writer is not library:
        writer.is_writable(outs[0])
        if not writer.has_memory(outs[0]) or writer.name != NUMPY.name:
            raise ValueError(
                f"out, a {writer.name} array, has no plain memory on the input's device to write to"
            )
        return PLAIN  # `out` holds objects and the input does not, which the check of their dtypes reports.
    return max(state, of_out)


def check_foreign_out(
    operation: Operation, arrays: Sequence[Any], out: Any, library: Library, writer: Library
) -> None:
    if not library.has_kernels:
        raise library.refuse("out")
    if writer.name != library.name:
        raise TypeError(f"out must be a {library.name} array here, as the input is, not {type(out).__name__}")
    if writer.has_memory(out):
        if not writer.is_writable(out):
            raise ValueError("out is read-only")
        address, layout = writer.describe(out)
        check_no_self_overlap(layout)
        for x in arrays:
            if library.has_memory(x) and x.device == out.device:
                src, whole = library.describe(x)
                offset, part = operation.reads(whole)
                check_disjoint(src + offset, part, address, layout)


def check_shapes_and_dtypes(batch: Batch, xs: list[Any], outs: list[Any] | None, held: Any) -> None:
    """All that can be told of arrays that have no memory."""
    for name, arrays in ("xs", xs), ("out", outs or []):
        for index, array in enumerate(arrays):
            found, first = getattr(array, "dtype", None), getattr(arrays[0], "dtype", None)
            if found != first:
                raise refuse_mixture(name, index, "dtype", found, first)
    if outs is not None:
        find_conversion(xs[0].dtype, batch.scaling(0), batch.conj, batch.dtype)
    for index, x in enumerate(xs):
        if held is not None:
            check_matches(f"xs[{index}]", layout_of(x), held.sources[index])
        if outs is not None:
            axes = permutation_at(entry(batch.axes, index), len(x.shape), index)
            shape = tuple([x.shape[axis] for axis in axes])
            if tuple(outs[index].shape) != shape:
                raise blame("out", index, refuse_shape(outs[index].shape, shape))


def refuse_in_place(call: Call, library: Library, state: int) -> Exception:
    if library.is_recorded(call.x):
        return RuntimeError(
            "x requires grad, has a tangent or is under a torch.func transform, and transpose_inplace cannot "
            "be differentiated; use transpose, or call under no_grad()"
        )
    if state != FOREIGN:
        return RuntimeError(
            "a tracer or a dispatch mode would not see what transpose_inplace writes; use transpose"
        )
    if library.has_kernels:
        what = f"{type(call.x).__name__} on {getattr(call.x, 'device', 'its device')}"
        return TypeError(f"x, a {what}, has no plain CPU or CUDA memory; use transpose")
    return TypeError(f"{library.name} arrays cannot be transposed in place; use transpose")
