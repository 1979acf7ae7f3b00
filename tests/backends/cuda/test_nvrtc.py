"""Compilation, which needs CuPy and NVRTC but no GPU."""

import json
import random
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import fuzz
import pytest

import cuttpy
from cuttpy._backends.cuda import batches, nibbles, nvrtc, pieces
from cuttpy._backends.cuda.inplace import cycles_kernel
from cuttpy._backends.cuda.launches import KernelType
from cuttpy._planner.cuda.mapping import MOST_SHIFTED, most_converted
from cuttpy._planner.cuda.tuning import CUDA
from cuttpy._request.epilogue import FORMATS, Epilogue
from cuttpy._request.native import native

pytestmark = pytest.mark.needs("cupy")


def kernel_types(op, size, ragged):
    for bits in 32, 64:
        for capacity in native.FEW_LOOPS, native.MANY_LOOPS:
            yield KernelType("generic", op, bits, (("LOOPS", capacity),))
        stores = [(word // size, "aligned") for word in (1, 2, 4, 8, 16) if word >= max(size, 4 * ragged)]
        stores += [(4 // size, store) for store in ("ragged", "walking") if ragged]
        shifted = [4] if isinstance(op, int) else [4, 8, 16]
        stores += [(word // size, "shifted") for word in shifted if 1 < word // size <= MOST_SHIFTED]
        for width, store in stores:
            yield KernelType("tiled", op, bits, (("WIDTH", width), ("STORE", store)))


PLAIN = [kernel for size in (1, 2, 4, 8, 16) for kernel in kernel_types(size, size, size < 4)]
PLAIN += [cycles_kernel(size) for size in (1, 2, 4, 8, 16)]
PLAIN += [batches.kernel_type(None, parameter_bytes) for parameter_bytes in (4096, 32752)]
PLAIN += [pieces.kernel_type([], 32752, 32)]
PLAIN += [nibbles.GATHER, *map(nibbles.tiles_kernel, (1, 4, 16))]
FUSED = [
    kernel
    for src, dst in fuzz.CONVERSIONS
    for conj in [False, True][: 1 + src.startswith("complex")]
    for kernel in kernel_types(Epilogue(src, dst, conj), FORMATS[dst], False)
    if dict(kernel.options).get("WIDTH", 1) <= most_converted(kernel.element)
]
FUSED += [batches.kernel_type(Epilogue(src, dst, False), 4096) for src, dst in fuzz.CONVERSIONS]
FUSED += [pieces.kernel_type([Epilogue(src, "float32", False) for src in ("uint8", "float64")], 4096, 32)]


def test_the_list_has_every_type_that_the_planner_uses():
    for seed in range(400):
        rng = random.Random(seed)
        src, dst = rng.choice(fuzz.CONVERSIONS)
        shape = fuzz.draw_shape(rng, 8, 1 << 34, 2)
        plan = cuttpy.plan(cuttpy.ArraySpec(shape, src, device="sm_90"), dtype=dst if seed % 2 else None)
        assert plan.kernel in ("copy", "empty") or plan._executable.planned(0, 0).kernel in PLAIN + FUSED


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
def test_every_kernel_type_compiles(architecture, full):
    """Without --full, the next test compiles those that this one skips."""
    kernels = PLAIN + FUSED[:: 1 if full and architecture == 90 else 29]
    if not full:
        kernels = kernels[architecture % 7 :: 5 if architecture in (75, 120) else 23]
    if architecture > 90 and nvrtc.import_cupy().cuda.nvrtc.getVersion() < (12, 8):
        pytest.skip("this NVRTC is older than that architecture")
    for kernel in kernels:
        ptx = nvrtc.to_ptx(kernel, str(architecture))
        assert f".target sm_{architecture}" in ptx
        assert f".entry {kernel.entry}(" in ptx
        assert ".ftz" not in ptx, "it would flush subnormals"


@pytest.mark.parametrize("architecture", [80, 90])
def test_nothing_spills_and_enough_boxes_are_resident(architecture, full, tmp_path):
    ptxas = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None) or shutil.which(
        "ptxas"
    )
    if not ptxas:
        pytest.skip("needs ptxas")
    registers = {}
    if architecture != 90 and not full:
        pytest.skip("runs with --full")
    for kernel in PLAIN + FUSED[:: 1 if full else 59]:
        (tmp_path / "k.ptx").write_text(nvrtc.to_ptx(kernel, str(architecture)))
        command = [ptxas, "-v", f"-arch=sm_{architecture}", "k.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, kernel
        registers[kernel] = -(-int(re.search(r"Used (\d+) registers", report)[1]) // 8) * 8

    def resident_bytes(kernel, threads, box_bytes, shared_bytes):
        by_shared = {80: 164, 90: 228}[architecture] * 1024 // (shared_bytes + 1024)
        return box_bytes * min(65536 // (registers[kernel] * threads), 2048 // threads, by_shared)

    for kernel in PLAIN:
        if kernel.entry == "tiled":
            assert resident_bytes(kernel, 256, CUDA.box_bytes, CUDA.box_bytes * 5 // 4) >= 64 << 10, kernel
    for case in json.loads((Path(__file__).parents[3] / "bench/cases.json").read_text()):
        spec = cuttpy.ArraySpec(case["shape"], case["dtype"], device="sm_90")
        variant = cuttpy.plan(spec, case["axes"])._executable.planned(0, 0)
        if case["group"] != "small" and (tiling := variant.recipe.tiling):
            sizes = variant.launch.threads, tiling.staging.mean_bytes, variant.launch.shared_bytes
            assert resident_bytes(variant.kernel, *sizes) >= 64 << 10, case["name"]


def test_lower_gives_the_launch_and_compiles_only_that():
    nvrtc.to_ptx.cache_clear()
    plan = cuttpy.plan(cuttpy.ArraySpec((512, 512), "float32", device="sm_90"))
    assert nvrtc.to_ptx.cache_info().currsize == 0
    (launch,) = plan.lower(0x1000, 0x200000)
    assert nvrtc.to_ptx.cache_info().currsize == 1
    assert (launch.entry, launch.args[:2]) == (
        "tiled",
        tuple(n.to_bytes(8, "little") for n in (0x1000, 0x200000)),
    )
    declared = re.findall(r"\.param \.align \d+ \.b8 tiled_param_\d\[(\d+)\]", launch.ptx)
    assert [len(arg) for arg in launch.args[2:]] == list(map(int, declared))
    assert "mul.rn.f32" in plan.lower(0x1000, 0x200000, alpha=2)[0].ptx
    assert "mul.rn.f32" not in launch.ptx
    for shape in (0, 4), (1, 4):
        assert cuttpy.plan(cuttpy.ArraySpec(shape, "float32", device="sm_90")).lower(0, 64) == ()


def test_the_source_holds_its_headers_so_that_no_disk_cache_goes_stale():
    source = nvrtc.source(PLAIN[0])
    assert "#include" not in source
    assert source.count("struct Divider") == source.count("void start_copy") == 1


def test_a_plan_that_the_extension_lays_out_otherwise_does_not_compile(monkeypatch):
    source = nvrtc.source
    moved = "u32 outer_count, first_count", "u32 first_count, outer_count"
    monkeypatch.setattr(nvrtc, "source", lambda kernel: source(kernel).replace(*moved))
    with pytest.raises(cuttpy.BackendError, match="built from other sources"):
        nvrtc.to_ptx.__wrapped__(PLAIN[0], "90")


def test_an_unknown_architecture_is_a_backend_error():
    with pytest.raises(cuttpy.BackendError, match="sm_79"):
        cuttpy.plan(cuttpy.ArraySpec((8, 8), "f4", device="sm_79")).lower(0, 1024)


def test_two_first_compilations_at_once(python):
    printed = python("""
        from concurrent.futures import ThreadPoolExecutor
        import cupy, cuttpy
        plans = [cuttpy.plan(cuttpy.ArraySpec((500, 500), dtype, device="sm_90")) for dtype in ("f4", "f8")]
        print(*ThreadPoolExecutor(2).map(lambda plan: plan.lower(0, 1 << 30)[0].entry, plans))
    """)
    assert printed == "tiled tiled\n"
