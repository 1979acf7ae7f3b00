"""Block orders, caps on resident blocks, and the alternatives that tuning tries."""

import json
import random
from pathlib import Path

import arrays_for_tests as reference
import emulator
import numpy as np
import pytest

import cuttpy
from cuttpy._backends.cuda import launches
from cuttpy._planner.cuda import recipes
from cuttpy._planner.cuda.staging import Alignment
from cuttpy._planner.cuda.tuning import SHARED_MEMORY
from cuttpy._planner.problem import Loop, Problem
from cuttpy._request.native import native

CASES = json.loads((Path(__file__).parents[3] / "bench/cases.json").read_text())
SRC, DST = 0x2000_0000_0000, 0x3000_0000_0000
SMALL_BOX = "tiled box=2K run=64"


def planned(shape, axes, dtype, name=None):
    """The recipe, and the native problem that it is for."""
    problem = native.Problem(cuttpy.plan(cuttpy.ArraySpec(shape, dtype, device="sm_90"), axes).key)
    native.orient(problem)
    loops = tuple(Loop(*loop) for loop in problem.loops)
    return recipes.plan(Problem(loops, problem.src_size, problem.dst_size), Alignment(), name), problem


def run(filled, x, blocks=None, architecture=None):
    """The bytes of a zeroed result after some blocks have run, or all of them."""
    kernel, launch = filled
    if architecture:
        kernel = kernel._replace(options=(*kernel.options, ("ARCHITECTURE", architecture)))
    spans = emulator.Span(SRC, SRC + x.nbytes, False), emulator.Span(DST, DST + x.nbytes, True)
    memory = emulator.Memory(spans)
    memory.bytes(spans[0])[:] = x.reshape(-1).view("u1")
    sizes = blocks or range(launch.blocks), launch.threads, launch.shared_bytes
    emulator.launch(kernel, *sizes, launch.arguments(SRC, DST, 1, 0), memory)
    return memory.bytes(spans[1]).copy()


def box_corners(shape, name, blocks):
    """For a float32 matrix, the row and the column of the box that each of these blocks moves."""
    recipe, problem = planned(shape, (1, 0), "f4", name)
    filled, x = launches.fill(recipe, problem, "90"), np.ones(shape, "u4")
    moved = [run(filled, x, [block]).view("u4").reshape(shape[::-1]).T for block in blocks]
    return [tuple(np.argwhere(each)[0] // recipe.tiling.staging.box) for each in moved]


def test_each_order_moves_the_boxes_in_the_sequence_that_it_names():
    shape = 640, 1280
    assert box_corners(shape, f"{SMALL_BOX} order=dst", range(3)) == [(0, 0), (1, 0), (2, 0)]
    assert box_corners(shape, f"{SMALL_BOX} order=src", [0, 1, 16]) == [(0, 0), (0, 1), (0, 16)]
    assert box_corners(shape, f"{SMALL_BOX} order=grouped", [1, 15, 16]) == [(0, 1), (0, 15), (1, 0)]


@pytest.mark.parametrize("order", recipes.BLOCK_ORDERS)
@pytest.mark.parametrize("kernel", [SMALL_BOX, "generic"])
def test_every_order_writes_every_byte(kernel, order):
    problems = [((44, 1100), (1, 0)), ((1100, 44), (1, 0)), ((3, 601, 37), (0, 2, 1))]
    problems += [((3, 20, 7, 36), (0, 2, 1, 3)), ((2,) * 14, (9, 3, 12, 0, 7, 13, 1, 10, 5, 2, 11, 6, 4, 8))]
    for shape, axes in problems:
        x = reference.random_bytes(shape, "u4")
        filled = launches.fill(*planned(shape, axes, "u4", f"{kernel} order={order}"), "90")
        assert run(filled, x).tobytes() == x.transpose(axes).tobytes(), shape


@pytest.mark.parametrize("architecture", [75, None])
def test_aligned_clipped_and_odd_boxes_load_with_and_without_asynchronous_copies(architecture):
    rng = random.Random(0)
    for _ in range(12):
        rows, columns = 4 * rng.randint(9, 40), rng.choice([3, 4, 4, 4]) * rng.randint(9, 40)
        shape, axes = rng.choice([((3, rows, columns), (0, 2, 1)), ((columns, 4, rows), (2, 0, 1))])
        x, name = reference.random_bytes(shape, "u4"), f"{SMALL_BOX} order={rng.choice(recipes.BLOCK_ORDERS)}"
        filled = launches.fill(*planned(shape, axes, "u4", name), "90")
        assert run(filled, x, None, architecture).tobytes() == x.transpose(axes).tobytes(), shape


@pytest.mark.parametrize(
    ("shape", "axes", "name"),
    [
        ((4096, 4096), (1, 0), "tiled box=16K run=256 order=src"),
        ((4096, 4099), (1, 0), "tiled box=16K run=256 order=src"),
        ((4099, 4096), (1, 0), "tiled box=16K run=256 order=dst"),
        ((512, 512, 64), (1, 0, 2), "generic order=src"),
        ((512, 512, 68), (1, 0, 2), "generic"),
    ],
)
def test_blocks_follow_the_source_where_the_results_runs_are_whole_sectors(shape, axes, name):
    assert planned(shape, axes, "f4")[0].name == name


# The boxes are those that the released versions planned.
@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("generic", None),
        ("tiled box=16K run=256 order=dst", (64, 64)),
        ("tiled box=32K run=512 order=src", (128, 64)),
        ("tiled box=8K run=128 order=dst", (48, 64)),
    ],
)
def test_a_released_name_keeps_its_box_and_its_order_and_sets_no_cap(name, box):
    recipe, problem = planned((8192, 8192), (1, 0), "f4", name)
    assert recipe.name == name
    assert (recipe.tiling and recipe.tiling.staging.box) == box
    assert recipe.choice.block_order == ("src" if name.endswith("src") else "dst")
    needed = recipe.tiling.shared_bytes if box else 0
    assert launches.fill(recipe, problem, "90").launch.shared_bytes == needed


def test_the_generic_kernel_by_its_released_name_writes_the_result_in_order():
    x = np.ones((64, 64, 64), "u4")
    written = np.flatnonzero(run(launches.fill(*planned(x.shape, (1, 0, 2), "u4", "generic"), "90"), x, [0]))
    assert written.max() < 4 * len(written)


@pytest.mark.parametrize(
    "name",
    ["tiled", "tiled box=16K run=256", "tiled box=16K run=16 order=src", "generic resident=0", "generic "],
)
def test_other_text_is_no_recipe(name):
    assert recipes.parse(name) is None


@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize("name", ["generic", "tiled box=8K run=256 order=src"])
def test_a_cap_leaves_room_for_exactly_that_many_blocks(name, architecture):
    sm_bytes, reserved_bytes = SHARED_MEMORY[architecture]
    for cap in range(1, 7):
        launch = launches.fill(
            *planned((4096, 4096), (1, 0), "f4", f"{name} resident={cap}"), architecture
        ).launch
        assert sm_bytes // (launch.shared_bytes + reserved_bytes) == cap
        assert launch.shared_bytes <= launches.most_shared_bytes(architecture)


def test_an_unknown_gpu_is_asked_for_no_more_than_every_gpu_has():
    filled = launches.fill(*planned((4096, 4096), (1, 0), "f4", "generic resident=1"), "990")
    assert filled.launch.shared_bytes == launches.most_shared_bytes("990") == 48 << 10


@pytest.mark.parametrize("architecture", ["75", "90"])
def test_alternatives_differ_share_a_kernel_and_can_be_rebuilt_from_their_names(architecture, full):
    def identity(filled):
        return filled.launch.shared_bytes, filled.launch.arguments(0, 0, 1, 0)

    large = [case for case in CASES if case["group"] != "small" and not case.get("strides")]
    for case in large if full else large[::7]:
        arguments = case["shape"], case["axes"], case["dtype"]
        estimate, problem = planned(*arguments)
        found = list(launches.alternatives(estimate, problem, architecture, replan=True))
        assert found[0][0] is estimate
        assert 4 <= len({identity(filled) for _, filled in found}) == len(found) <= 8, case["name"]
        assert len({filled.kernel for _, filled in found}) == 1
        for recipe, filled in found[:: 1 if full else 3]:
            assert identity(launches.fill(*planned(*arguments, recipe.name), architecture)) == identity(
                filled
            )


def test_only_replanning_gives_other_boxes():
    arguments = *planned((8192, 8192), (1, 0), "f4"), "90"
    for replan, boxes in (False, 1), (True, 3):
        found = [recipe for recipe, _ in launches.alternatives(*arguments, replan=replan)]
        assert (len(found), len({recipe.tiling.staging.box for recipe in found})) == (8, boxes)


def test_measuring_may_try_the_other_kernel():
    found = launches.alternatives(
        *planned((512, 512, 64), (1, 0, 2), "f4"), "90", replan=True, any_kernel=True
    )
    assert {recipe.kernel for recipe, _ in found} == {"generic", "tiled"}


@pytest.mark.parametrize(
    ("shape", "axes", "takes_it"),
    [((4096, 4100), (1, 0), True), ((64, 256, 3136), (0, 2, 1), True), ((4096, 4099), (1, 0), False)],
)
def test_aligned_problems_of_low_rank_take_the_short_path_to_their_first_load(shape, axes, takes_it):
    plan = launches.fill(*planned(shape, axes, "f4"), "90").launch.arguments(0, 0, 1, 0)[2]
    flags, first_flag = np.frombuffer(plan, "u4")[2], 32  # of TiledPlan, in kernels/plan.cuh
    assert (flags < first_flag) == takes_it
