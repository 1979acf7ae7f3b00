import numpy as np

import cuttpy
from cuttpy import ArraySpec


def key(shape, axes, dtype="float32", **keywords):
    return cuttpy.plan(ArraySpec(shape, dtype, **keywords), axes).key


def test_it_is_jittors():
    found = key((8, 1, 32, 64), (3, 1, 0, 2))
    assert (found.dims, found.shape, found.perm, found.dsize) == (3, (64, 32, 8), (1, 2, 0), 4)
    assert str(found) == "3,64,32,8,1,2,0,4.cpu"
    assert str(key((1, 1), (1, 0))) == "0,4.cpu"


def test_what_shares_an_entry():
    assert key((8, 1, 32), (2, 1, 0)) == key((8, 32), (1, 0), "int32") == key((8, 32), None, strides=(128, 4))


def test_what_does_not():
    variations = [{}, {"dtype": "f8"}, {"device": "sm_90"}, {"strides": (4, 16, 64)}, {"axes": (1, 2, 0)}]
    assert len({key(**{"shape": (4, 4, 4), "axes": (2, 0, 1)} | change) for change in variations}) == 5


def test_a_diagonal_is_the_identity_on_its_view():
    x = np.zeros((5, 6, 7), np.float32)
    cuttpy.diagonal(x, 1, 0, 2)
    assert cuttpy.plan_cache.keys() == [cuttpy.plan(x.diagonal(1, 0, 2), (0, 1)).key]
