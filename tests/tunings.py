"""Other tunings, under which small arrays take the routes of large ones."""

import sys

import cuttpy
from cuttpy._backends.cpu import machine
from cuttpy._backends.cuda import variants  # noqa: F401 - so that it is there to retune
from cuttpy._planner.cpu import tuning
from cuttpy._planner.cuda import tuning as cuda_tuning


def retune(monkeypatch, table, **changes):
    """`table` is "CPU" or "CUDA"."""
    before = getattr(tuning if table == "CPU" else cuda_tuning, table)
    after = before._replace(**changes)
    for name, module in list(sys.modules.items()):
        if name.startswith("cuttpy.") and getattr(module, table, None) is before:
            monkeypatch.setattr(module, table, after)
    use_host(monkeypatch)


def use_host(monkeypatch, instruction_set=None, **changes):
    if instruction_set:
        monkeypatch.setattr(machine, "INSTRUCTION_SET", instruction_set)
        changes["blocks"] = 1 + (instruction_set == "avx2")
    monkeypatch.setattr(machine, "HOST", machine.HOST._replace(**changes))
    monkeypatch.setattr(
        machine, "MACHINE", machine.for_native(machine.HOST, tuning.CPU, machine.INSTRUCTION_SET)
    )
    cuttpy.plan_cache.clear()


def shrink_the_machine(monkeypatch):
    """Many boxes, a stage, streaming and threads."""
    boxes = {
        "run_bytes": (64, 256),
        "rule_run_bytes": 64,
        "rule_box_bytes": 2048,
        "rule_cached_box_bytes": 1024,
        "band_box_bytes": (512, 2048),
        "band_run_bytes": (64, 128),
        "column_box_bytes": 1024,
        "strip_box_bytes": 2048,
    }
    retune(
        monkeypatch,
        "CPU",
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
        **boxes,
    )
    use_host(monkeypatch, l2_bytes=8 << 10, l3_bytes=32 << 10, slow_uncore=False, follows_pages=False)


def plan_at_first_sight(monkeypatch):
    retune(monkeypatch, "CPU", earning_bytes=0)


def always_tile(monkeypatch):
    retune(monkeypatch, "CUDA", least_tiled_bytes=0, least_planned_bytes=0)


def found_small_families(monkeypatch):
    """A first sight gets its family's box, or else the gather."""
    retune(monkeypatch, "CUDA", least_tiled_bytes=0, least_blocks=1)


def use_large_boxes(monkeypatch):
    always_tile(monkeypatch)
    retune(monkeypatch, "CUDA", least_blocks=1)
