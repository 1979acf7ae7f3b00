"""`transpose` is entered natively, and must pass for the function that it stands for."""

import copy
import inspect
import pickle
import pydoc
import weakref

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_numbers

import cuttpy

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
def test_both_ways_in_share_one_entry_of_the_memo(keywords):
    from cuttpy._engine.cache import memo

    expected, entries = cuttpy.transpose.__wrapped__(X, **keywords), len(memo)
    got = cuttpy.transpose(X, **keywords)
    assert_same(got, expected)
    assert (got.strides, len(memo)) == (expected.strides, entries)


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
