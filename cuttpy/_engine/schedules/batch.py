"""Many requests, bound as one.

Small arrays have no keys, and leave the plan cache alone: native code runs them together. A large one runs by
itself, on the executable that a single call would use.
"""

from functools import partial
from typing import Any

from ..._backends import make_executable
from ..._backends.cpu import machine
from ..._backends.executable import Executable
from ..._request import dtypes
from ..._request.call import Call
from ..._request.devices import HOST
from ..._request.epilogue import Epilogue, find_epilogue
from ..._request.key import PlanKey, make_key
from ..._request.native import native
from ..._request.operations.batch import Batch, blame, entry, permutation_at
from ..._request.requests import check_matches, check_out
from ..binding import describe_out
from ..cache import plan_cache
from ..library import Library
from ..streams import gpu_of, own_stream, streams_to_join
from . import listing
from .listing import Listing, check_no_self_overlaps

# From this size on, an array fills a GPU or a few threads by itself, and its recipe matters.
LEAST_ALONE_BYTES = 1 << 20
# The large arrays of one call may take this share of the plan cache.
CACHE_SHARE = 1 / 8


def check(
    call: Call, library: Library, writer: Library | None
) -> tuple["BoundMany", Listing, Listing | None]:
    """Every check of a batch, which comes before anything is written."""
    batch = call.operation
    assert isinstance(batch, Batch)
    sources, targets = listing.read("xs", call.x, library.describe, library.stride_bytes), None
    if writer:
        targets = listing.read("out", call.out, partial(describe_out, writer), writer.stride_bytes)
    if bound := call.held:
        bound.check_matches(sources, targets)
    else:
        bound = BoundMany(sources, batch.axes, batch.conj, batch.dtype, targets, False)
    if targets:
        bound.epilogue_for(batch, 0)
        listing.check_all_disjoint(sources, targets)
    return bound, sources, targets


def run(call: Call, libraries: list[Library], writer: Library | None, may_cache: bool) -> list[Any]:
    library = libraries[0]
    bound, sources, targets = check(call, library, writer)
    gpu, others, work = gpu_of(bound.device, call.stream), [], 0
    if gpu:
        work = library.stream(call.stream, gpu.number)
        arrays = [(library, x) for x in call.x * bool(library.producer)]
        arrays += [(writer, out) for out in call.out[: None if writer.producer else 1]] if writer else []
        streams = [own_stream(owner, array, library, call.stream, gpu.number) for owner, array in arrays]
        others = streams_to_join(gpu, work, streams)
    results, dst = (call.out, targets.table.addresses) if targets else bound.allocate(library, call)
    bound.run(library, sources.table.addresses, dst, call, gpu, work, others)
    if writer and writer.written:
        writer.written(tuple(results))
    return list(results)


class BoundMany:
    """It holds layouts, and no array. One that is `held` keeps what it has prepared, for its next run."""

    def __init__(
        self, sources: Listing, axes: list[Any], conj: bool, dtype: Any, targets: Listing | None, held: bool
    ) -> None:
        first = sources.first
        self.conj, self.held, self.device = conj, held, first.device
        self.dtype, self.conversion = find_epilogue(first.dtype, None, conj, dtype)
        # Integers are scaled only where the result's dtype is named, even if it is their own.
        self.named_dtype = None if dtype is None else self.dtype
        itemsize = self.conversion.dst_size if self.conversion else first.itemsize
        self.batch = batch = native.Batch(sources.table, itemsize, axes, permutation_at)
        self.sources = Listing(first, batch.sources)
        self.results = Listing(first._replace(dtype=self.dtype, itemsize=itemsize), batch.results)
        self.needs_out = False
        if targets:
            self._write_to(targets)
        self.alone = batch.part(LEAST_ALONE_BYTES, self.device != HOST)
        self._executables: dict[tuple[int, Epilogue | None], Executable] = {}

    def _write_to(self, targets: Listing) -> None:
        index = max(0, self.batch.results.first_other_shape(targets.table))
        try:
            check_out(targets[index], self.results[index].shape, self.dtype, self.device)
        except ValueError as error:
            raise blame("out", index, error) from None
        check_no_self_overlaps(targets)
        self.needs_out = self.batch.results.first_other_layout(targets.table) >= 0
        self.batch.write_to(targets.table)

    def check_matches(self, sources: Listing, targets: Listing | None) -> None:
        for name, given, planned in ("xs", sources, self.sources), ("out", targets, self.results):
            if given:
                index = max(0, planned.table.first_other_layout(given.table))
                check_matches(f"{name}[{index}]", given[index], planned[index])
        if self.needs_out and not targets:
            raise ValueError("this plan writes to strided arrays, so it needs such an out=")

    def epilogue_for(self, batch: Batch, beta: complex) -> Epilogue | None:
        """That of the arrays that are scaled or converted. It refuses factors that the dtype cannot take."""
        return find_epilogue(self.sources.first.dtype, batch.scaling(beta), self.conj, self.named_dtype)[1]

    def allocate(self, library: Library, call: Call) -> tuple[list[Any], native.Addresses]:
        x, dtype = call.x[0], self.dtype if self.conversion else None
        if library.native is native.NUMPY:
            arrays, places = self.batch.allocate(x.dtype if dtype is None else dtypes.for_numpy(dtype))
            return arrays, places
        shapes = self.batch.results.shapes()
        allocators = {shape: library.allocator(shape, dtype, self.device) for shape in set(shapes)}
        results, addresses = zip(*[allocators[shape](x, call.stream) for shape in shapes], strict=True)
        return list(results), native.Addresses(list(addresses))

    def run(
        self,
        library: Library,
        src: native.Addresses,
        dst: native.Addresses,
        call: Call,
        gpu: native.Gpu | None,
        stream: int,
        other_streams: list[int],
    ) -> None:
        batch, beta = call.operation, call.scaling.beta if call.scaling else 0
        assert isinstance(batch, Batch)
        epilogue = self.epilogue_for(batch, beta)
        run = native.BatchRun(self.batch, src, dst, epilogue, bool(self.conversion), batch.weights, beta)
        if gpu and epilogue and (index := run.misaligned()) >= 0:
            raise ValueError(
                f"to scale or convert on a GPU, the addresses and strides of xs[{index}] and of its result "
                "must be multiples of their item sizes"
            )
        if epilogue is self.conversion or beta:
            alone = self.executables(dict.fromkeys(self.alone, epilogue))
        else:
            alone = self.executables(
                {i: epilogue if entry(batch.weights, i) != 1 else self.conversion for i in self.alone}
            )
        if not gpu:
            return run.on_host(library.native, call.threads, machine.MACHINE, self.held, alone)
        from ..._backends.cuda import batches

        for other in other_streams:
            gpu.order(other, stream)
        load = batches.loader(epilogue, self.device)
        run.on_device(library.native, gpu, stream, batches.takes_wide(self.device), load, alone)
        for other in other_streams:
            gpu.order(stream, other)

    def executables(self, epilogues: dict[int, Epilogue | None]) -> dict[int, Executable]:
        """For large arrays, by their numbers."""
        by_key: dict[PlanKey, Executable] = {}
        for wanted in epilogues.items():
            if wanted not in self._executables:
                if (key := self._key(*wanted)) not in by_key:
                    by_key[key] = self._executable(key, len(by_key))
                self._executables[wanted] = by_key[key]
        return {wanted[0]: self._executables[wanted] for wanted in epilogues.items()}

    def _key(self, index: int, epilogue: Epilogue | None) -> PlanKey:
        shape, strides, _, itemsize, device = self.sources[index]
        return make_key(
            shape, self.batch.axes(index), itemsize, device, strides, self.results[index].strides, epilogue
        )

    def _executable(self, key: PlanKey, taken: int) -> Executable:
        if taken < CACHE_SHARE * plan_cache.info().maxsize:
            executable = plan_cache._get(key)
        else:
            executable = make_executable(key)
        if self.held:
            executable.plan_in_full()
        return executable

    def describe(self) -> dict[str, str]:
        batch, alone = self.batch, self.executables(dict.fromkeys(self.alone, self.conversion))
        if self.device == HOST:
            how = "the threads share them by bytes"
        else:
            from ..._backends.cuda import batches

            addresses = native.Addresses([0] * len(batch.sources))
            run = native.BatchRun(batch, addresses, addresses, self.conversion, bool(self.conversion), [1], 0)
            launches = run.launches(batches.takes_wide(self.device))
            how = f"gathered in {launches} launch{'es' * (launches != 1)}"
        kernels = [executable.kernel for executable in alone.values()]
        counts = ", ".join(f"{kernels.count(kernel)} {kernel}" for kernel in sorted(set(kernels)))
        return {
            "together": f"{batch.together} arrays, {batch.together_bytes} bytes; {how}"
            if batch.together
            else "none",
            "alone": f"{len(alone)} arrays, each on its own plan: {counts}" if alone else "none",
            "empty": str(len(batch.sources) - batch.together - len(alone) or "none"),
        }
