"""Other tunings, under which small arrays take the routes of large ones."""

import cuttpy
from cuttpy._backends.cpu import machine
from cuttpy._planner.cpu.tuning import CORES, CpuTuning
from cuttpy._planner.cuda import tuning as cuda_tuning


def use_host(monkeypatch, instruction_set=None, core=None, **changes):
    """`core` is a row of CORES. The other changes are to fields of the Host, or of its tuning."""
    host = machine.HOST._replace(instruction_set=instruction_set or machine.INSTRUCTION_SET)
    if core:
        defaults = {name: CpuTuning._field_defaults[name] for row in CORES.values() for name in row}
        changes = defaults | CORES[core] | changes
    caches = {name: changes.pop(name) for name in ("l2_bytes", "l3_bytes") if name in changes}
    host = host._replace(**caches, tuning=host.tuning._replace(**changes))
    monkeypatch.setattr(machine, "HOST", host)
    monkeypatch.setattr(machine, "INSTRUCTION_SET", host.instruction_set)
    monkeypatch.setattr(machine, "MACHINE", host.for_native())
    cuttpy.plan_cache.clear()


def use_gpu(monkeypatch, **changes):
    monkeypatch.setattr(cuda_tuning, "CUDA", cuda_tuning.CUDA._replace(**changes))
    cuttpy.plan_cache.clear()


def shrink_the_machine(monkeypatch):
    """Small arrays then take many boxes, a stage, non-temporal stores and threads."""
    use_host(
        monkeypatch,
        core="generic",
        l2_bytes=8 << 10,
        l3_bytes=32 << 10,
        least_run_bytes=64,
        rule_run_bytes=64,
        rule_box_bytes=2048,
        rule_cached_box_bytes=1024,
        band_box_bytes=512,
        column_box_bytes=1024,
        strip_box_bytes=2048,
        lines_columns=128,
        table_entries=256,
        least_sweeps=2,
        long_run_bytes=64,
        bytes_per_thread=1024,
        run_bytes_per_thread=1024,
        least_shuffle_instructions=0,
        least_pack_instructions=0,
        turn_bytes=64,
        followed_pages=4,
        least_fetched_bytes=0,
    )


def plan_at_first_sight(monkeypatch):
    use_host(monkeypatch, hot_bytes=0)


def always_tile(monkeypatch):
    use_gpu(monkeypatch, least_tiled_bytes=0, least_planned_bytes=0)


def found_small_families(monkeypatch):
    """A first sight gets its family's box, or else the gather."""
    use_gpu(monkeypatch, least_tiled_bytes=0, least_blocks=1)


def use_large_boxes(monkeypatch):
    always_tile(monkeypatch)
    use_gpu(monkeypatch, least_blocks=1)
