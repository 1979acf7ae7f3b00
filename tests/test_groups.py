"""Patterns that split and merge axes, and Fortran order."""

import pickle
import random
import tracemalloc

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes, random_numbers
from fuzzing import groups

import cuttpy

PATCHES = "b c (h p) (w q) -> b (h w) (p q c)"
CASES = [
    (PATCHES, (2, 3, 8, 12), {"p": 4, "q": 3}),
    ("b (c p q) h w -> b c (h p) (w q)", (2, 12, 5, 7), {"p": 2, "q": 2}),
    ("b ... (h d) -> h b (...) d", (2, 3, 4, 6), {"h": 2}),
    ("... -> (...)", (), {}),
    ("a 1 () b -> 1 b (1 a) ()", (3, 1, 1, 5), {}),
    ("(a b) c -> b (c a)", (0, 4), {"b": 3}),
    ("(a b c) -> c b a", (24,), {"a": 2, "b": 3, "c": np.int64(4)}),
    ("x pattern->pattern x", (2, 3), {"x": 2, "pattern": 3}),
    ("time -> time", (4,), {}),
]
each_case = pytest.mark.parametrize(("pattern", "shape", "lengths"), CASES, ids=[case[0] for case in CASES])


@pytest.fixture(scope="module")
def einops():
    return pytest.importorskip("einops")


@each_case
def test_values_are_einops(device, einops, pattern, shape, lengths):
    x = random_bytes(shape, np.float32)
    expected = einops.rearrange(x, pattern, **lengths) if "pattern" not in lengths else x.T
    plan = cuttpy.plan(device.put(x), pattern, lengths=lengths)
    for _cold_then_warm in range(2):
        for result in (
            cuttpy.rearrange(device.put(x), pattern, **lengths),
            cuttpy.transpose(device.put(x), pattern, lengths=lengths),
            plan.execute(device.put(x)),
        ):
            assert_same(result := device.get(result), expected)
            assert result.flags.c_contiguous
            assert not np.shares_memory(result, x)
    assert plan.out_shape == expected.shape
    assert_same(device.get(plan.inverse().execute(plan.execute(device.put(x)))), x)


def test_any_text_is_taken_or_refused_as_einops_does(einops, full):
    rng, accepted = random.Random(0), 0
    names = ["a", "b", "c", "ab", "é1", "..."]
    noise = ["(", ")", "1", "()", "2", "0", "01", "_", "_a", ",", ".", "-", "->", "\t", "a", "..."]

    def side(words):
        words = [
            f"({' '.join(group)})" if len(group) != 1 else group[0]
            for group in groups.draw_groups(rng, words)
        ]
        while rng.random() < 0.15:
            words.insert(rng.randrange(len(words) + 1), rng.choice(noise))
        return words

    for _ in range(200_000 if full else 6000):
        used = rng.sample(names, rng.randrange(5))
        left, right = side(used), side(rng.sample(used, len(used)))
        pattern = "".join(word + " " * (rng.random() < 0.95) for word in [*left, "->", *right])
        shape = [rng.choice([1, 2, 4, 6]) for _ in range(max(0, len(left) + rng.choice([0] * 6 + [1, -1])))]
        lengths = {
            name: rng.choice([1, 2, 2, 3])
            for name in (*used, "z")
            if rng.random() < 0.25 - 0.2 * (name == "z")
        }
        x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        try:
            expected = einops.rearrange(x, pattern, **lengths)
        except (einops.EinopsError, ValueError):
            with pytest.raises(ValueError, match=r"^pattern="):
                cuttpy.rearrange(x, pattern, **lengths)
        else:
            assert_same(cuttpy.rearrange(x, pattern, **lengths), expected)
            assert_same(cuttpy.transpose(x, pattern, lengths=lengths), expected)
            accepted += 1
    assert accepted > 600


@pytest.mark.parametrize(
    ("pattern", "lengths", "error", "message"),
    [
        ("(h p) c -> h p c", {}, ValueError, "give the length of all but one of h, p"),
        ("(h p) c -> h p c", {"p": 4}, ValueError, "axis 0, of length 6, into pieces of 4"),
        ("(h p) c -> h p c", {"p": 0}, ValueError, "into pieces of 0"),
        ("(h p) c -> h p c", {"p": 2, "h": 2}, ValueError, "axis 0 to have length 4, but it has 6"),
        ("(h p) c -> h p c", {"p": 2, "q": 2}, ValueError, "no axis named 'q'"),
        ("(h p) c -> h p c", {"p": -2}, ValueError, "length of 'p' is -2"),
        ("(h p) c -> h p c", {"p": 2.0}, TypeError, "length of 'p' must be an integer"),
        ("(h p) c -> h p c", {"p": True}, TypeError, "length of 'p' must be an integer"),
        ("(h 2) c -> h 2 c", {}, ValueError, "the number 2"),
        ("h 1 -> h", {}, ValueError, "axis 1 to have length 1, but it has 4"),
        ("(h ...) c -> h ... c", {}, ValueError, "in a group on the left"),
        ("((h) p) c -> h p c", {}, ValueError, "inside parentheses"),
        ("(h p c -> h p c", {}, ValueError, "leaves a parenthesis open"),
        ("h c) -> c h", {}, ValueError, "did not open"),
        ("(h p) c -> (h c)", {"p": 2}, ValueError, "'p' on the left, but it is missing"),
        ("h c -> h c" + " 1" * 63, {}, ValueError, "65 axes, and the limit is 64"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_name_the_cause_cold_and_warm(pattern, lengths, error, message):
    x, out = np.ones((6, 4)), np.zeros((3, 2, 4))
    for _cold_then_warm in range(2):
        with pytest.raises(error, match=message):
            cuttpy.rearrange(x, pattern, **lengths)
        for call in cuttpy.transpose, cuttpy.plan:
            with pytest.raises(error, match=message):
                call(x, pattern, lengths=lengths, out=out)
        for p in 1, 2:
            cuttpy.rearrange(x, "(h p) c -> h p c", p=p)
    assert not out.any()


def test_arguments_of_the_wrong_kind():
    x = np.ones((6, 4))
    for error, message, call in [
        (TypeError, "pattern must be a string", lambda: cuttpy.rearrange(x, (1, 0))),
        (ValueError, "spaces between names", lambda: cuttpy.rearrange(x, "ij->ji")),
        (ValueError, "pass it to transpose", lambda: cuttpy.rearrange(x, "a b -> b a", dtype="f4")),
        (ValueError, "must be from 0 to", lambda: cuttpy.rearrange(x[:0], "(a p) b -> p b a", p=2**63)),
        (ValueError, "empty list", lambda: cuttpy.rearrange([], "a -> a")),
        (TypeError, "lengths must be a mapping", lambda: cuttpy.transpose(x, "ij->ji", lengths=(6, 4))),
        (ValueError, "axes is not one", lambda: cuttpy.transpose(x, (1, 0), lengths={"p": 2})),
        (ValueError, "only permutations", lambda: cuttpy.transpose_grad(x, "a b -> (b a)")),
        (ValueError, "order='K' must be", lambda: cuttpy.transpose(x, order="K")),
        (TypeError, "order must be", lambda: cuttpy.plan(x, order=1)),
        (
            ValueError,
            r"shape \(4, 6\), but .* \(24,\)",
            lambda: cuttpy.transpose(x, "ij->(ji)", out=x.T.copy()),
        ),
        (TypeError, "chunks= applies to Dask", lambda: cuttpy.transpose(x, chunks=2)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("NCHW->N(HW)C", (2, 20, 3)),
        ("N C H W -> N(HW)()C", (2, 20, 1, 3)),
        ("n, c, ... \N{RIGHTWARDS ARROW} n, (...), c", (2, 20, 3)),
        ("N1HW->NHW1", (2, 4, 5, 3)),  # with no groups, that is a name
    ],
)
def test_transpose_takes_groups_of_letters_too(pattern, shape):
    x = random_bytes((2, 3, 4, 5), np.int16)
    assert_same(cuttpy.transpose(x, pattern), x.transpose(0, 2, 3, 1).reshape(shape))


def test_random_patterns_views_and_orders(device, full):
    for seed in range(3000 if full else 150 if device.name == "cpu" else 10):
        groups.check(seed, device, 20_000)


def test_other_lengths_are_another_call():
    x, lengths = np.arange(12), {}
    for name, length, shape in [("a", 2, (6, 2)), ("a", 3, (4, 3)), ("b", 3, (3, 4))] * 2:
        lengths.clear()
        lengths[name] = length
        assert cuttpy.transpose(x, "(a b) -> b a", lengths=lengths).shape == shape


def test_a_strided_input_is_not_copied_first():
    x = random_bytes((4, 256, 260, 3), np.uint8).transpose(0, 3, 1, 2)[..., ::-1, 2:-2]
    tracemalloc.start()
    result = cuttpy.rearrange(x, PATCHES, p=16, q=16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * result.nbytes
    assert cuttpy.plan_cache.info().misses == 1


def test_the_other_keywords_work_on_groups(device):
    x, out = random_numbers((6, 4), np.float32), np.ones((2, 24), np.float64)[:, ::-2]
    expected = 2 * x.reshape(3, 2, 4).transpose(1, 2, 0).reshape(2, 12).astype(np.float64) + 3
    keywords = {"lengths": {"p": 2}, "alpha": 2, "beta": 3, "dtype": "float64"}
    result = cuttpy.transpose(device.put(x), "(h p) c -> p (c h)", out=device.put(out), **keywords)
    assert_same(device.get(result), expected)


def test_views_where_no_data_moves():
    x = np.arange(24).reshape(6, 4)
    for source, pattern, order, expected in [
        (x, "(h p) c -> h (p c)", "C", x.reshape(3, 8)),
        (x.T, "c (h p) -> h (p c)", "C", x.reshape(3, 8)),
        (x, "(h p) c -> (p c) 1 h", "F", x.reshape(3, 1, 8).T),
    ] * 2:
        view = cuttpy.transpose(source, pattern, lengths={"p": 2}, order=order, copy=False)
        assert_same(view, expected)
        assert np.shares_memory(view, x)
    assert np.shares_memory(cuttpy.transpose(x, order="F", copy=None), x)
    assert not np.shares_memory(cuttpy.transpose(x, order="F"), x)
    with pytest.raises(ValueError, match="moves the data"):
        cuttpy.transpose(x, "a b -> (b a)", copy=False)


def test_a_list_is_stacked():
    x = random_bytes((3, 4, 5), np.float32)
    assert_same(cuttpy.rearrange(list(x), "n h w -> h (n w)"), np.concatenate(x, axis=1))
    assert cuttpy.rearrange([[1, 2], [3, 4]], "a b -> (b a)").tolist() == [1, 3, 2, 4]


@pytest.mark.parametrize("order", "CF")
def test_references_and_masks(order):
    x = np.ma.masked_greater(np.arange(24).reshape(6, 4), 20)
    expected = x.reshape(3, 2, 4).transpose(1, 2, 0).reshape(2, 12)
    for source, wanted in (x, expected), (x.data.astype(object), expected.data):
        result = cuttpy.transpose(source, "(h p) c -> p (c h)", lengths={"p": 2}, order=order)
        assert (type(result), result.flags[order]) == (type(source), True)
        assert result.tolist() == wanted.tolist()
    assert cuttpy.asfortranarray(transposed := x.T) is transposed
    assert cuttpy.asfortranarray(x).tolist() == x.tolist()


def test_fortran_order(device):
    x = random_bytes((5, 6, 14), np.int16)[..., ::2]
    plan = cuttpy.plan(device.put(x), (1, 0, 2), order="F")
    for _cold_then_warm in range(2):
        for result, expected in (
            (cuttpy.transpose(device.put(x), (1, 0, 2), order="f"), x.transpose(1, 0, 2)),
            (plan.execute(device.put(x)), x.transpose(1, 0, 2)),
            (cuttpy.asfortranarray(device.put(x)), x),
            (cuttpy.asfortranarray(device.put(x), np.float32), x.astype(np.float32)),
        ):
            assert_same(result := device.get(result), expected)
            assert result.flags.f_contiguous
    assert_same(device.get(plan.inverse().execute(plan.execute(device.put(x)))), x)


@pytest.mark.parametrize(("packed", "order"), [(cuttpy.ascontiguousarray, "C"), (cuttpy.asfortranarray, "F")])
def test_an_array_that_is_already_right_comes_back_itself(packed, order):
    x = np.ones((3, 4), np.float32, order)
    for _cold_then_warm in range(2):
        assert packed(x) is packed(x, "f4") is packed(x, dtype=np.float32) is x
        assert_same(converted := packed(x, np.float64), x.astype(np.float64))
        assert converted.flags[order]
        assert converted.flags.owndata
    assert packed(np.float32(2), "f8").shape == ()


def test_out_keeps_its_own_order():
    x, out = random_bytes((3, 4), np.float32), np.zeros((4, 3), np.float32)
    assert_same(cuttpy.transpose(x, order="F", out=out), x.T)
    assert_same(cuttpy.plan(x, order="F", out=out).execute(x, out=out * 0), x.T)


def test_plans_pickle_in_the_oldest_format_that_holds_them():
    x = random_bytes((6, 4), np.float32)
    for version, keywords in [
        (1, {"axes": "ij->ji", "lengths": {"i": 6}}),
        (2, {"order": "F"}),
        (2, {"axes": "(h p) c -> p (c h)", "lengths": {"p": 2}, "dtype": "f8"}),
    ]:
        plan = cuttpy.plan(x, **keywords)
        loaded = pickle.loads(pickle.dumps(plan))
        assert (plan.__reduce__()[1][0], loaded) == (version, plan)
        expected = cuttpy.transpose(x, **keywords)
        assert_same(loaded.execute(x), expected)
        assert loaded.execute(x).strides == expected.strides
    assert repr(plan) == "<Plan (6, 4) float32 as (3, 2, 4) by (1, 2, 0) -> (2, 12) float64 on cpu>"
