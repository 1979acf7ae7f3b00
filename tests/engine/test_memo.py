"""The memo: a warm call gives what a cold one does, and a memoized function passes for a plain one."""

import copy
import inspect
import pickle
import pydoc
import sys
import weakref
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_numbers

import cuttpy
from cuttpy._arrays import dispatch
from cuttpy._engine.cache import memo
from cuttpy._request.native import native

X = random_numbers((4, 6), "c8")


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"axes": (0, 1), "copy": None},
        {"axes": "(a b) c -> b c a", "lengths": {"b": 2}, "order": "F"},
        {"alpha": 2, "bias": 3, "conj": True, "dtype": "c16", "threads": 2},
        {"".join(["al", "pha"]): 2},
    ],
    ids=str,
)
def test_a_warm_call_runs_no_python(keywords, monkeypatch):
    expected, entries = cuttpy.transpose(X, **keywords), len(memo)
    monkeypatch.setattr(dispatch, "adopt", None)
    got = cuttpy.transpose(X, **keywords)
    assert_same(got, expected)
    assert (got.strides, len(memo)) == (expected.strides, entries)


def test_a_warm_sum_takes_new_weights_and_arrays(monkeypatch):
    x, y = random_numbers((2, 5, 5), "f8")
    cuttpy.transpose_sum([(2, x, (0, 1)), (3, x, (1, 0)), (1, y, (1, 0))])
    monkeypatch.setattr(dispatch, "adopt_all", None)
    assert_same(
        cuttpy.transpose_sum([(0.5, y, (0, 1)), (-4, x, (1, 0)), (1, x, (1, 0))]), 0.5 * y - 4 * x.T + x.T
    )


def test_without_cpythons_private_hook_a_python_function_stands_in(monkeypatch):
    monkeypatch.setattr(native, "SEES_FRAME_HOOKS", False)
    transpose = dispatch.memoized(cuttpy.transpose.__wrapped__)
    assert inspect.isfunction(transpose)
    assert_same(transpose(X, alpha=2), 2 * X.T)
    monkeypatch.setattr(dispatch, "adopt", None)
    assert_same(transpose(X, alpha=3), 3 * X.T)


FACTORS = [
    np.array(2.0),
    np.array(2),
    np.float32(2),
    Fraction(5, 2),
    [2**70, 1, 1],
    [np.float32(2), 1, 3],
    (True, 2, 3),
]


@pytest.mark.parametrize("name", ["alpha", "bias"])
@pytest.mark.parametrize("factor", FACTORS, ids=repr)
@pytest.mark.parametrize("kind", ["array", pytest.param("recorded", marks=pytest.mark.needs("torch"))])
def test_warm_is_as_cold(kind, factor, name):
    x, values = np.ones((2, 3)), np.broadcast_to(np.array(factor, float), (2, 3))
    given = x if kind == "array" else pytest.importorskip("torch").tensor(x, requires_grad=True)
    for _ in range(3):
        result = cuttpy.transpose(given, **{name: factor})
        assert result.tolist() == (values if name == "alpha" else values + 1).T.tolist()
        if kind == "recorded":
            given.grad = None
            result.sum().backward()
            assert given.grad.tolist() == (values if name == "alpha" else x).tolist()


@pytest.mark.parametrize("first", range(3))
def test_each_dtype_keeps_its_own_metadata(first):
    dtypes = [np.dtype("f4", metadata={"unit": "m"}), np.dtype("f4"), np.dtype("f4", metadata={"unit": "s"})]
    for dtype in dtypes[first:] + dtypes:
        x = np.ones((2, 3), dtype)
        assert cuttpy.transpose(x, alpha=2).dtype.metadata == dtype.metadata
        assert cuttpy.transpose(np.ones((2, 3)), dtype=dtype).dtype.metadata == dtype.metadata
        assert cuttpy.transpose_sum([(2, x, None), (1, x, None)]).dtype.metadata == dtype.metadata


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_plan_takes_a_few_kilobytes(python):
    script = """
        import numpy as np, cuttpy
        resident = lambda: int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
        x = np.ones((2, 3))
        before = resident()
        plans = [cuttpy.plan(x) for _ in range(2000)]
        [plan.execute(x) for plan in plans]
        print((resident() - before) / len(plans))
    """
    assert 0 < float(python(script)) < 8


class Endless(Sequence):
    """It fails the test if more than its first item is read."""

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        assert index == 0
        return 2.0


@pytest.mark.parametrize(
    "factor", [Endless(), [Endless()] * 3, [[1, 2, 3], Endless(), [1, 2, 3]]], ids=range(3)
)
@pytest.mark.parametrize("name", ["alpha", "bias"])
def test_a_huge_factor_is_refused_unread(factor, name):
    with pytest.raises(ValueError, match=f"{name} (has shape|is ragged)"):
        cuttpy.transpose(np.ones((3, 3)), **{name: factor})


def test_a_factor_that_holds_itself_is_refused():
    (factor := []).append(factor)
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        cuttpy.transpose(X, alpha=factor)


def test_a_bias_of_none_is_no_bias():
    plan = cuttpy.plan(X)
    for _ in range(2):
        assert_same(plan.execute(X, bias=None), cuttpy.transpose(X, bias=None))


def test_out_and_beta():
    out = np.ones((6, 4), "c8")
    assert cuttpy.transpose(X, None, beta=2, out=out) is out
    assert_same(out, X.T + 2)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, "missing 1 required"),
        ((), {"x": X}, "positional-only"),
        ((X,), {"x": X}, "positional-only"),
        ((X, None, None), {}, "but 3 were given"),
        ((X, None), {"axes": None}, "multiple values"),
        ((X,), {"axis": None}, "unexpected keyword argument 'axis'"),
    ],
)
def test_a_wrong_call_gets_pythons_own_error(arguments, keywords, message):
    with pytest.raises(TypeError, match=rf"^transpose\(\).*{message}"):
        cuttpy.transpose(*arguments, **keywords)


def test_it_passes_for_a_function():
    function = cuttpy.transpose
    assert (
        pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is weakref.ref(function)() is function
    )
    assert inspect.signature(function).parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY
    assert repr(function).startswith("<function transpose")
    assert "Permute the axes" in pydoc.render_doc(function)


@pytest.mark.needs("torch")
def test_torch_compiles_it_alone_and_within_a_function():
    import torch

    x, graphs = torch.from_numpy(X), []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    cuttpy.transpose(x, (1, 0))
    for function in cuttpy.transpose, lambda x, axes: cuttpy.transpose(x, axes):
        assert torch.equal(torch.compile(function, backend=backend, fullgraph=True)(x, (1, 0)), x.T)
    assert ["cuttpy.transpose" in code for code in graphs] == [True, True]
