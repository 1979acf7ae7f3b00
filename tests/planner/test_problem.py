"""Each pass keeps the index map: the same source byte goes to the same destination byte."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuttpy._planner.problem import Loop, Problem, simplified
from cuttpy._request.key import PlanKey, make_key
from cuttpy._request.native import native


def index_map(problem):
    pairs = []
    for index in itertools.product(*[range(loop.length) for loop in problem.loops]):
        src, dst = (
            sum(i * loop[side] for i, loop in zip(index, problem.loops, strict=True)) for side in (1, 2)
        )
        pairs += [(problem.src_start + src + b, problem.dst_start + dst + b) for b in range(problem.src_size)]
    return sorted(pairs)


@st.composite
def keys(draw):
    size = draw(st.sampled_from([1, 2, 3, 4, 12]))
    loops = [Loop(size, 1, 1)]
    for length in draw(st.lists(st.integers(1, 4), max_size=4)):
        before = loops[-1]
        continuing = [before.length * stride for stride in before[1:]]
        loops.append(
            Loop(length, *[draw(st.sampled_from([s, s, s, -s, -size, 0, 6, 32])) for s in continuing])
        )
    shape, src, dst = [tuple(loop[field] for loop in loops[1:]) for field in range(3)]
    return PlanKey(len(shape), shape, tuple(range(len(shape))), size, "cpu", src, dst)


@pytest.mark.parametrize("passes", range(native.PASSES + 1))
@given(key=keys())
def test_a_pass_keeps_the_index_map(passes, key):
    loops = map(Loop, key.shape, key.src_strides, key.dst_strides)
    assert index_map(simplified(key, passes=passes)) == index_map(Problem(tuple(loops), key.dsize, key.dsize))


def test_neighbours_fuse_and_elements_widen_as_far_as_the_addresses_allow():
    key = make_key((5, 6, 7, 8), (2, 0, 1, 3), 2, "cpu")
    assert simplified(key) == Problem((Loop(30, 112, 16), Loop(7, 16, 480)), 16, 16)
    assert simplified(key, 4).loops[0] == Loop(4, 4, 4)
