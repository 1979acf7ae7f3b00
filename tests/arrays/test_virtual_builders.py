"""The five functions build the usual virtual arrays natively. Their Python originals are the definition."""

import gc
import inspect
import itertools
import pickle
import pydoc
import sys
import weakref

import numpy as np
import pytest
from arrays_for_tests import assert_same

from cuttpy import transpose
from cuttpy.virtual import Virtual, concatenate, pad, roll, stack, take

X = np.arange(6.0).reshape(2, 3)
ARRAYS = [X, X.T, X[:0], X[0], np.zeros(()), np.zeros((1,) * 64), np.ma.array(X), roll(X, 1, 0), X.tolist()]
AXES = [0, 1, 2, -1, -2, -3, -4, np.int8(1), True, 1.0, None, 2**64, -(2**63), (0,), np.array(1)]
SHIFTS = [0, 4, -4, np.uint8(5), 2**63 - 1, -(2**63), 2**64, (1, 2), [1], (), np.array([1, -1]), 1.0, (True,)]
WIDTHS = [0, 2, -1, 2**62, (1, 2), [1], (), (1, 2, 3), np.array([1, 2]), range(2), True, (1.0, 2), {0: 1}]
WIDTHS += [
    ((1, 2), (3, 4)),
    [[1], [2]],
    ((1, 2),),
    (1, (2, 3)),
    ((1, -2), (3, 4)),
    ((), ()),
    np.eye(2, dtype=int),
]
FILLS = [
    0,
    -0.0,
    True,
    1j,
    None,
    "a",
    (1, 2.5, 3),
    [1, 2, 3],
    [1],
    [],
    [[1], [2]],
    [1, 2, None],
    np.float32(1),
]
INDICES = [[1, 0], (-1,), [], [2**63], [True], [1.0], [[0]], range(2), 0, np.uint8([1]), np.array([1], ">i4")]
INDICES += [np.array([True]), np.array([[0]]), np.zeros(1, "m8[s]"), np.ma.array([0], mask=[1]), np.array(1)]
LISTS = [[], *[[x] for x in ARRAYS], *[(X, x, X) for x in ARRAYS], [X[:, :1], X], X, {0: X}]
CASES = {
    pad: [ARRAYS, WIDTHS, FILLS],
    roll: [ARRAYS, SHIFTS, [*AXES, (0, 1), [1, -1], ()]],
    take: [ARRAYS, INDICES, AXES],
    stack: [LISTS, AXES],
    concatenate: [LISTS, AXES],
}
NAMES = [function.__name__ for function in CASES]


def fields(x):
    if type(x) is not Virtual:
        return type(x), getattr(x, "dtype", None), x.tolist() if hasattr(x, "shape") else repr(x)
    own = x.kind, repr(x.numbers), repr(x.shape), x.depth, x.member_count
    return *own, fields(x.extra), [fields(part) for part in x.parts]


def outcome(function, *arguments, **keywords):
    try:
        return fields(function(*arguments, **keywords))
    except (TypeError, ValueError, IndexError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("function", CASES, ids=NAMES)
def test_it_agrees_with_its_original(function):
    for arguments in itertools.product(*CASES[function]):
        assert outcome(function, *arguments) == outcome(function.__wrapped__, *arguments), arguments


@pytest.mark.parametrize("function", CASES, ids=NAMES)
def test_keywords_mean_what_they_do_in_python(function):
    first, *others = inspect.signature(function).parameters
    values = [{"x": X, "xs": [X], "indices": [1]}.get(name, 1) for name in (first, *others, "one too many")]
    for count, size in itertools.product(range(len(values) + 1), range(3)):
        for names in itertools.permutations([first, *others, "other"], size):
            keywords = {name: [0] if name == "indices" else 0 for name in names}
            ours, wanted = (
                outcome(each, *values[:count], **keywords) for each in (function, function.__wrapped__)
            )
            assert ours == wanted


def python_frames(call):
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return entered[1:]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_usual_arguments_run_no_python(library):
    xp = pytest.importorskip(library)
    x, indices = xp.asarray(X), xp.asarray([1, 0])

    def nest():
        padded = pad(take(take(x, indices), [0, 0], axis=-1), [(0, 1), (1, 0)], fill=(1, 2.5, 3))
        return concatenate([stack((roll(padded, (1, -1), (0, 1)), padded), axis=-1)] * 2)

    assert python_frames(nest) == []
    assert transpose(nest()).shape == (2, 3, 6)
    for wrong in xp.asarray([True, False]), xp.asarray([1.0]):
        with pytest.raises(TypeError, match="must hold integers"):
            take(x, wrong)


def test_the_shapes_of_many_tensors_of_any_kind():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 3)
    for other in (
        x.T.contiguous().T,
        x[:1],
        x[0],
        x[:0],
        x[0, 0],
        x.to("meta"),
        x.to_sparse(),
        x.clone().requires_grad_(),
    ):
        for function, parts in itertools.product((stack, concatenate), ([x, other, x] * 2, [other] * 6)):
            found = []
            for each in function, function.__wrapped__:
                try:
                    found.append(each(parts).shape)
                except ValueError as error:
                    found.append(str(error))
            assert found[0] == found[1]
    assert torch.vmap(lambda row: transpose(concatenate([row] * 6)))(x).shape == (2, 18)


@pytest.mark.parametrize("function", CASES, ids=NAMES)
def test_it_looks_like_its_original(function):
    assert pickle.loads(pickle.dumps(function)) is function
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert f"{function.__name__}(x" in text
    assert function.__wrapped__.__doc__.splitlines()[0] in text


def test_a_virtual_array_pickles_and_is_collected():
    class Owner(np.ndarray):
        pass

    virtual = stack([pad(X, 1, 0.5), take(pad(X, 1), [3, 2, 1, 0])])
    assert fields(pickle.loads(pickle.dumps(virtual))) == fields(virtual)
    x = X.view(Owner)
    x.cycle, alive = roll(x, 1, 0), weakref.ref(x)
    transpose(x.cycle)
    del x
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "widths", [range(2), (1, np.array(2)), [np.array([1, 2]), (0, np.array(1))]], ids=str
)
def test_arrays_among_the_widths_are_numpys(widths):
    assert_same(transpose(pad(X, widths)), np.pad(X, widths).T)


def test_no_axes_take_no_widths_and_no_indices_need_no_dtype():
    assert transpose(pad(np.array(5), [])) == 5
    assert transpose(take(X, np.array([]))).shape == (3, 0)


def test_a_fill_keeps_its_unit_and_its_letters():
    durations = transpose(pad(np.zeros(1, "m8[ms]"), (1, 0), np.timedelta64(2_000_000, "ns")))
    assert durations[0] == np.timedelta64(2, "ms")
    with pytest.raises(ValueError, match="fill='long' is not a value of <U2"):
        transpose(pad(np.array(["ab"]), 1, "long"))
    with pytest.raises(ValueError, match="has no modes"):
        transpose(pad(X, 1, "reflect"))
    with pytest.raises(ValueError, match="fill must be 0"):
        transpose(pad(X.astype(pytest.importorskip("ml_dtypes").float8_e4m3fnuz), 1, 1))


def test_numpy_does_not_take_it_for_one_object():
    with pytest.raises(TypeError, match="only cuttpy reads"):
        np.sum(roll(X, 1, 0))
