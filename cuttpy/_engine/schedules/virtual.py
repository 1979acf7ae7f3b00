"""A transpose from or into a virtual array, bound as one native copy of many pieces.

Python checks the call, and says what each operand holds. native/virtual/ cuts the trees into pieces.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._backends.cpu import machine
from ..._request import dtypes
from ..._request.arrangement import permuting, split_strides
from ..._request.axes import invert
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.dtypes import DType
from ..._request.epilogue import Epilogue, find_epilogue
from ..._request.factors import Scaling, is_number
from ..._request.layout import MOST_BYTES, Ints, Layout, c_strides, packed_strides
from ..._request.namespace import converts
from ..._request.native import native
from ..._request.operations.transpose import Transpose
from ..._request.requests import Request, check_out
from ..._request.virtual import (
    FILL,
    INDICES,
    MEMBER,
    PAD,
    TAKE,
    Virtual,
    check_one_dtype,
    check_values,
    constant_fill,
    is_constant,
    nodes,
)
from ..binding import Target, bind, describe_out
from ..cache import plan_cache
from ..factors import factor_arrays, uploader
from ..library import Library
from ..overlap import check_no_self_overlap, share_bytes
from ..streams import gpu_of, own_stream, streams_to_join

if TYPE_CHECKING:
    from ..._backends.cuda.launches import KernelType, Launch

_UNSCALED = -1
# Each constant starts on a multiple of this, so that a kernel can load it whole.
_CONSTANT_ALIGNMENT = 16


class Operand(NamedTuple):
    role: str
    layout: Layout
    is_of_out: bool
    stride_bytes: int = 1  # the unit of its library's strides


class Lowering:
    """All that follows from the layouts of a call's operands. It holds no array.

    `operands` are those of `x`, and then those of a virtual `out`. Any other `out` is a Layout, or None.
    With `listed`, they are only its samples.
    `owners` are the libraries of the factors, and `library` is that of the members, as for `factor_arrays`.
    """

    def __init__(
        self,
        operation: Transpose,
        x: Any,
        out: Any,
        operands: list[Operand],
        scaling: Scaling | None,
        owners: list[Library | None],
        library: Library | None,
        listed: native.OperandList | None = None,
    ) -> None:
        self.copy, self.device = native.VirtualCopy(), operands[0].layout.device
        self.epilogues: list[Epilogue | None] = []  # of each kind of piece
        _check_devices(operands)
        first_of = {each.layout.dtype: each.layout for each in operands if each[::2] == (MEMBER, False)}
        check_one_dtype(list(first_of), operation.dtype)
        requests = [operation.request(_dense(tuple(x.shape), each), scaling) for each in first_of.values()]
        self.request = request = requests[0]
        self.nbytes = prod(request.shape) * request.itemsize
        if max(self.nbytes, *[prod(x.shape) * each.src.itemsize for each in requests]) > MOST_BYTES:
            raise MemoryError(f"a result of shape {request.shape} would take more than 2**63 - 1 bytes")
        self.result = result = self._checked_result(out, operands)

        self._add_kinds(requests, scaling, owners, library)
        kinds = {dtype: kind for kind, dtype in enumerate(first_of)}
        details = [(each.layout, _detail(each, kinds), each.stride_bytes) for each in operands]
        fills, constants = self._fills(x, out, operands)
        arranged = request.arranged or permuting(request.src.shape, request.axes)
        moved = split_strides(result.strides, arranged.moved, arranged.merges)
        at_strides = [moved[place] for place in invert(arranged.axes)]
        varies = bool(scaling and not (is_number(scaling.alpha) and is_number(scaling.bias)))
        self.copy.lower(
            x,
            out,
            listed,
            details,
            fills,
            constants,
            arranged,
            result,
            at_strides,
            self.nbytes,
            varies,
            self._target(),
        )
        self.copy.refuse_indices = _index_refuser(x, out, operands)

    def kernel_types(self) -> Callable[[Sequence[int], int], "KernelType"]:
        """From some kinds and a size of parameter to their kernel."""
        from ..._backends.cuda import pieces

        (low, high), epilogues = self.result.span, self.epilogues
        index_bits = 32 if high - low < 2**31 and not low else 64
        return lambda kinds, parameter_bytes: pieces.kernel_type(
            [each for kind in kinds if (each := epilogues[kind])], parameter_bytes, index_bits
        )

    def launches(self, addresses: list[int], dst: int, scaling: Scaling | None) -> "tuple[Launch, ...]":
        """For `Plan.lower`."""
        from ..._backends.cuda import devices, launches, nvrtc

        def refuse(values: bytes, x: None, stream: None) -> None:
            raise ValueError(
                f"lower cannot pass {len(values)} bytes of fills by value; plan them on the device"
            )

        self.copy.upload, pointer, found = refuse, dst.to_bytes(8, "little"), []
        for kinds, size, blocks, threads, shared_bytes, plan in self.copy.launches(
            addresses, dst, *scaling or (1, 0, 0)
        ):
            kernel = self.kernel_types()(kinds, size)
            ptx, arguments = nvrtc.to_ptx(kernel, devices.architecture(self.device)), (pointer, pointer, plan)
            found.append(
                launches.Launch(ptx, kernel.entry, (blocks, 1, 1), (threads, 1, 1), shared_bytes, arguments)
            )
        return tuple(found)

    def _target(self) -> Any:
        if self.device == HOST:
            return machine.MACHINE
        from ..._backends.cuda import pieces

        return pieces.target(self.device)

    def _checked_result(self, out: Any, operands: list[Operand]) -> Layout:
        """For a virtual `out`, this is the contiguous array that it stands for."""
        request = self.request
        is_fortran = request.fortran and out is None
        strides = (packed_strides if is_fortran else c_strides)(request.shape, request.itemsize)
        result = Layout(request.shape, strides, request.dtype, request.itemsize, self.device)
        targets = [each.layout for each in operands if each[::2] == (MEMBER, True)]
        for target in dict.fromkeys([out] if isinstance(out, Layout) else targets):
            check_out(target._replace(shape=out.shape), request.shape, request.dtype, self.device)
            check_no_self_overlap(target)
        return out if isinstance(out, Layout) else result

    def _add_kind(self, itemsize: int, epilogue: Epilogue | None, factors: int) -> int:
        self.copy.add_kind(itemsize, epilogue, factors)
        self.epilogues.append(epilogue)
        return len(self.epilogues) - 1

    def _add_kinds(
        self,
        requests: list[Request],
        scaling: Scaling | None,
        owners: list[Library | None],
        library: Library | None,
    ) -> None:
        """There is one for each dtype of member. Those with the same arithmetic share their factors."""
        precisions: list[str] = []
        for request in requests:
            epilogue = request.key(self.result.strides).epilogue
            precision = epilogue.arithmetic if epilogue and scaling and not scaling.is_scalar else ""
            if precision not in precisions:
                precisions.append(precision)
                if precision and scaling:
                    arrays = factor_arrays(library, scaling, owners, request, self.result.strides)
                    self.copy.add_factor_arrays(arrays)
            self._add_kind(request.src.itemsize, request.epilogue, precisions.index(precision))

    def _fills(self, x: Any, out: Any, operands: list[Operand]) -> tuple[list[Any], bytes]:
        """For each pad, whether its fill is an operand, its offset, its kind and its strides. And the bytes
        of the fills that are held by value."""
        on_device = iter([each.layout for each in operands if each.role == FILL])
        plain = self._add_kind(self.result.itemsize, None, _UNSCALED)
        fills, constants, places = list[Any](), bytearray(), dict[bytes, int]()
        last: Any = ()
        for node in nodes(x, PAD):
            if fills and _is_same_fill(node.extra, last) and not fills[-1][0]:
                fills.append(fills[-1])
            elif is_constant(node.extra):
                held, strides = _constant(node.extra, self.result)
                if held not in places:
                    places[held] = len(constants)
                    constants += held + bytes(-len(held) % _CONSTANT_ALIGNMENT)
                fills.append((False, places[held], plain, strides))
            else:
                layout = next(on_device)
                epilogue = find_epilogue(layout.dtype, None, False, self.result.dtype)[1]
                kind = plain if not epilogue else self._unscaled_kind(layout.itemsize, epilogue)
                fills.append((True, 0, kind, _repeating(layout.shape, layout.strides)))
            last = node.extra
        fills += [(not is_constant(node.extra), 0, plain, ()) for node in nodes(out, PAD)]
        return fills, bytes(constants)

    def _unscaled_kind(self, itemsize: int, epilogue: Epilogue) -> int:
        """The kinds of fills follow the last one that has no epilogue."""
        first = len(self.epilogues) - self.epilogues[::-1].index(None)
        if epilogue in self.epilogues[first:]:
            return self.epilogues.index(epilogue, first)
        return self._add_kind(itemsize, epilogue, _UNSCALED)


def _dense(shape: Ints, member: Layout) -> Layout:
    return Layout(shape, c_strides(shape, member.itemsize), *member[2:])


def _detail(operand: Operand, kinds: dict[DType, int]) -> int:
    """What native code must know besides a layout: a member's kind, or whether indices are signed."""
    if operand.role == INDICES:
        return dtypes.kind(operand.layout.dtype) == "i"
    return kinds.get(operand.layout.dtype, 0)


def _repeating(shape: Ints, strides: Ints) -> Ints:
    """The strides with which an array broadcasts."""
    return tuple([stride * (length != 1) for length, stride in zip(shape, strides, strict=True)])


def _is_same_fill(first: Any, second: Any) -> bool:
    """Equal numbers may differ, as 0.0 and -0.0 do, but then so does their text."""
    return first is second or (type(first) is type(second) is tuple and repr(first) == repr(second))


def _constant(fill: Any, result: Layout) -> tuple[bytes, Ints]:
    """The bytes of a fill as items of the result, and their strides."""
    # Converting the default fill with NumPy would take a tenth of a pad's first call.
    if type(fill) is int and not fill:
        return bytes(result.itemsize), ()
    values = _as_items(fill, result.dtype)
    return values.tobytes(), _repeating(values.shape, c_strides(values.shape, values.itemsize))


def _as_items(fill: Any, dtype: DType) -> Any:
    """A fill, as NumPy's array of the result's items. Our own conversion makes those that NumPy lacks."""
    if not isinstance(dtype, str):
        return constant_fill(fill, dtype)
    if not converts("float64", dtype) and np.any(fill):
        raise ValueError(f"cuttpy converts nothing to {dtype}, so fill must be 0; or view x as integers")
    wide, size = constant_fill(fill, np.dtype(np.float64)), dtypes.itemsize(dtype)
    values = np.zeros(wide.shape, f"u{size}")
    if wide.view(np.uint64).any():
        source = Layout((wide.size,), (8,), wide.dtype, 8, HOST)
        target = Target(
            _HOST_MEMORY, native.address(values), Layout((wide.size,), (size,), dtype, size, HOST)
        )
        bound = bind(_HOST_MEMORY, Transpose((0,), False, dtype).request(source, None), target, None, 1, None)
        bound.run(wide, native.address(wide), values, target.address, None, 1, 0)
    return values


def _check_devices(operands: list[Operand]) -> None:
    device = operands[0].layout.device
    for role, layout, is_of_out, _ in operands:
        if layout.device == device or (role == INDICES and layout.device == HOST):
            continue
        if role == MEMBER and not is_of_out:
            raise ValueError(
                f"the members of x are on {device} and on {layout.device}; they must share a device"
            )
        name = {MEMBER: "out is", INDICES: "indices are", FILL: "fill is"}[role]
        raise ValueError(f"{name} on {layout.device}, but the input is on {device}")


def _index_refuser(x: Any, out: Any, operands: list[Operand]) -> Callable[[int, bytes], None]:
    indices = [each for each in operands if each.role == INDICES]
    takes = nodes(x, TAKE) + nodes(out, TAKE) if indices else []
    axes = [(node.numbers[0], node.parts[0].shape[node.numbers[0]]) for node in takes]

    def refuse(number: int, given: bytes) -> None:
        _, layout, is_of_out, _ = indices[number]
        check_values(np.frombuffer(given, dtypes.for_numpy(layout.dtype)), *axes[number], is_of_out)

    return refuse


class Held(NamedTuple):
    """An operand of one call."""

    role: str
    array: Any
    library: Library
    is_of_out: bool


def every_operand(listed: native.OperandList, held: list[Held]) -> list[Held]:
    """`held` has the samples."""
    return [held[sample]._replace(array=array) for array, sample in listed]  # type: ignore[attr-defined]


def run(
    call: Call, listed: native.OperandList, held: list[Held], owners: list[Library | None], may_cache: bool
) -> Any:
    """`listed` has the operands of `x` and `out`, and `held` its samples. All are plain memory."""
    operation, x, out, stream, threads, scaling = call[:6]
    assert isinstance(operation, Transpose)
    addresses, operands, library = [], [], held[0].library
    for role, array, owner, is_of_out in held:
        address, layout = (
            describe_out(owner, array) if is_of_out and role == MEMBER else owner.describe(array)
        )
        addresses.append(address)
        operands.append(Operand(role, layout, is_of_out, owner.stride_bytes(layout.itemsize)))
    dst, target = 0, out
    if out is not None and type(out) is not Virtual:
        dst, target = addresses[-1], operands.pop().layout
    lowering = Lowering(operation, x, target, operands, scaling, owners, library, listed)
    copy, request, addresses = lowering.copy, lowering.request, listed.addresses(addresses)
    if out is not None:
        for number in copy.not_nested():
            check_no_self_overlap(_described(listed, held, number)[1])
        copy.find_overlaps(addresses, dst, partial(_check_apart, listed, held))

    gpu = gpu_of(lowering.device, stream)
    executable = call.held or plan_cache._get(request.key(lowering.result.strides))
    bound = native.Bound(library.native, gpu, threads, executable, 0, 0)
    bound.virtual_copy, bound.counted, copy.written = copy, call.held is None, None
    if out is None:
        dtype = request.dtype if request.epilogue else None
        allocator = library.allocator(request.shape, dtype, lowering.device, request.fortran)
        bound.allocate_with(allocator, request.shape, lowering.nbytes)
    elif written := next(each.library for each in held if each.is_of_out).written:
        copy.written = written
    if gpu:
        _prepare_gpu(lowering, library)
        may_cache &= _join_streams(bound, gpu, listed, held, stream)
    return (
        bound
        if may_cache
        else copy.run(bound, held[0].array, addresses, out, dst, stream, *scaling or (1, 0, 0))
    )


def _described(listed: native.OperandList, held: list[Held], number: int) -> tuple[int, Layout]:
    array, sample = listed[number]
    library: Library = held[sample].library
    return library.describe(array)


def _check_apart(listed: native.OperandList, held: list[Held], first: int, second: int) -> None:
    """A number below 0 stands for an ordinary `out`, which is the last operand."""
    role, _, _, is_of_out = held[listed[second][1]]
    if role == MEMBER and is_of_out:
        question, fix = "two members of out overlap", "each needs memory of its own"
    else:
        name = {MEMBER: "the input", INDICES: "the indices", FILL: "the fill"}[role]
        question, fix = f"out overlaps {name}", "use a separate array"
    if share_bytes(*_described(listed, held, max(first, -1)), *_described(listed, held, second), question):
        raise ValueError(f"{question}; {fix}")


def _prepare_gpu(lowering: Lowering, library: Library) -> None:
    from ..._backends.cuda import nvrtc

    kernel_type, device = lowering.kernel_types(), lowering.device

    def upload(values: bytes, x: Any, stream: Any) -> tuple[Any, int]:
        need = f"{len(values)} bytes of indices and fills"
        return uploader(library, device, np.dtype(np.uint8), len(values), need)(
            np.frombuffer(values, np.uint8), x, stream
        )

    lowering.copy.load = lambda kinds, parameter_bytes: (
        nvrtc.load(kernel_type(kinds, parameter_bytes), device).ptr
    )
    lowering.copy.upload = upload


def _join_streams(
    bound: native.Bound, gpu: native.Gpu, listed: native.OperandList, held: list[Held], stream: Any
) -> bool:
    """It gives False if the Bound holds for these arrays only, because some have streams of their own."""
    library, given = held[0].library, None if stream is None else True
    if any(each.library.producer for each in held):
        held = every_operand(listed, held)
    others = [each for each in held if each.library.producer or each.library is not library]
    others = [
        each for each in others if each.role != INDICES or each.library.layout(each.array).device != HOST
    ]
    sources = [(each.library, each.array if each.library.producer else None) for each in others]

    def other_streams(x: Any, out: Any, work: int) -> list[int]:
        streams = [own_stream(owner, array, library, given, gpu.number) for owner, array in sources]
        return streams_to_join(gpu, work, streams)

    if sources:
        bound.other_streams = other_streams
    return not any(each.library.producer for each in others)


_HOST_MEMORY = Library()
