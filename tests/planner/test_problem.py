"""Each pass keeps the index map: the same source byte goes to the same destination byte."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuttpy._planner import problem as passes
from cuttpy._planner.digits import divider, fold, small_divider
from cuttpy._planner.key import make_key
from cuttpy._planner.problem import Loop, Problem


def index_map(problem):
    pairs = []
    for index in itertools.product(*[range(loop.length) for loop in problem.loops]):
        src, dst = (
            sum(i * loop[side] for i, loop in zip(index, problem.loops, strict=True)) for side in (1, 2)
        )
        pairs += [(problem.src_start + src + b, problem.dst_start + dst + b) for b in range(problem.src_size)]
    return sorted(pairs)


@st.composite
def problems(draw):
    size = draw(st.sampled_from([1, 2, 3, 4, 12]))
    loops = [Loop(size, 1, 1)]
    for length in draw(st.lists(st.integers(1, 4), max_size=4)):
        before = loops[-1]
        continuing = [before.length * stride for stride in before[1:]]
        loops.append(
            Loop(length, *[draw(st.sampled_from([s, s, s, -s, -size, 0, 6, 32])) for s in continuing])
        )
    return Problem(tuple(loops), 1, 1)


@pytest.mark.parametrize(
    "name", ["drop_unit_loops", "flip", "sort", "fuse", "widen", "face_source", "simplify"]
)
@given(problem=problems())
def test_a_pass_keeps_the_index_map(name, problem):
    assert index_map(getattr(passes, name)(problem)) == index_map(problem)


def test_neighbours_fuse_and_elements_widen_as_far_as_the_addresses_allow():
    problem = passes.from_key(make_key((5, 6, 7, 8), (2, 0, 1, 3), 2, "cpu"))
    assert passes.simplify(problem) == Problem((Loop(30, 112, 16), Loop(7, 16, 480)), 16, 16)
    assert passes.simplify(problem, 4).loops[0] == Loop(4, 4, 4)


@pytest.mark.parametrize("bits", [32, 64])
def test_magic_division_is_exact_up_to_the_limit(bits):
    top = 2 ** (bits - 1) - 1
    for divisor in [*range(1, 300), 46341, 65535, 65537, top // 3, top - 1, top]:
        magic, shift = divider(divisor, bits)
        assert magic < 2**bits
        for n in 0, divisor - 1, divisor, top // divisor * divisor - 1, top // divisor * divisor, top:
            assert 2 * n * magic >> bits + shift == n // divisor


def test_small_magic_division_is_exact():
    for divisor in range(2, 2**16):
        last = (2**16 - 1) // divisor * divisor
        assert [n * small_divider(divisor) >> 32 for n in (last - 1, last)] == [
            last // divisor - 1,
            last // divisor,
        ]


def test_folded_strides_need_no_remainders():
    folded = fold([(3, 10), (4, -7), (5, 100)])
    for n in range(60):
        assert (
            sum(n // below * stride for below, (stride,) in folded)
            == n % 3 * 10 - n // 3 % 4 * 7 + n // 12 * 100
        )
