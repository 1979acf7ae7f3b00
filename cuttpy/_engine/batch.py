"""Many requests, bound as one.

Small arrays have no keys, and leave the plan cache alone: native code runs them together. A large one runs by
itself, on the executable that a single call would use.
"""

from typing import Any

from .._backends import gpu_for, make_executable
from .._backends.cpu import machine
from .._backends.executable import Executable
from .._request.devices import HOST
from .._request.epilogue import Epilogue, find_epilogue
from .._request.key import PlanKey, make_key
from .._request.keywords import refuse_stream
from .._request.lists import ManyCall, blame, entry, permutation_at
from .._request.native import native
from .._request.requests import check_matches, check_out
from . import measured
from .adapter import Adapter
from .cache import plan_cache
from .listing import Listing, check_no_self_overlaps

# From this size on, an array fills a GPU or a few threads by itself, and its recipe matters.
LEAST_ALONE_BYTES = 1 << 20
# The large arrays of one call may take this share of the plan cache.
CACHE_SHARE = 1 / 8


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

    def epilogue_for(self, call: ManyCall) -> Epilogue | None:
        """That of the arrays that are scaled or converted."""
        return find_epilogue(self.sources.first.dtype, call.scaling, self.conj, self.named_dtype)[1]

    def run(self, adapter: Adapter, src: native.Addresses, dst: native.Addresses, call: ManyCall) -> None:
        epilogue, gpu = self.epilogue_for(call), None if self.device == HOST else gpu_for(self.device)
        if not gpu and call.stream is not None:
            raise refuse_stream(call.stream)
        run = native.BatchRun(self.batch, src, dst, epilogue, bool(self.conversion), call.alphas, call.beta)
        if gpu and epilogue and (index := run.misaligned()) >= 0:
            raise ValueError(
                f"to scale or convert on a GPU, the addresses and strides of xs[{index}] and of its result "
                "must be multiples of their item sizes"
            )
        if epilogue is self.conversion or call.beta:
            alone = self.executables(dict.fromkeys(self.alone, epilogue))
        else:
            alone = self.executables(
                {i: epilogue if entry(call.alphas, i) != 1 else self.conversion for i in self.alone}
            )
        if not gpu:
            return run.on_host(adapter.library, call.threads, machine.MACHINE, self.held, alone)
        from .._backends.cuda import batches

        stream, load = adapter.stream(call.stream, gpu.number), batches.loader(epilogue, self.device)
        run.on_device(adapter.library, gpu, stream, batches.takes_wide(self.device), load, alone)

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
            executable = make_executable(key, measured.choice_for(key))
        if self.held:
            executable.plan_in_full()
        return executable

    def describe(self) -> dict[str, str]:
        batch, alone = self.batch, self.executables(dict.fromkeys(self.alone, self.conversion))
        if self.device == HOST:
            how = "the threads share them by bytes"
        else:
            from .._backends.cuda import batches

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
