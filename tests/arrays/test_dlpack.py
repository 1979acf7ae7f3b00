"""Arrays that offer nothing but DLPack, and NumPy arrays that a GPU shares."""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy

X = random_bytes((6, 10), np.float32)
versioned = pytest.mark.skipif(np.__version__ < "2.1", reason="needs DLPack 1.0 from NumPy 2.1")

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Where each lies in a DLManagedTensorVersioned.
_FIELDS = {
    "major": (0, ctypes.c_uint32),
    "flags": (24, ctypes.c_uint64),
    "data": (32, ctypes.c_uint64),
    "code": (52, ctypes.c_uint8),
    "bits": (53, ctypes.c_uint8),
    "lanes": (54, ctypes.c_uint16),
    "strides": (64, ctypes.c_uint64),
    "byte_offset": (72, ctypes.c_uint64),
}


class Producer:
    """`changes` are made to what it exports: flags, or fields of the tensor."""

    def __init__(self, array, **changes):
        self.array, self.changes, self.__dlpack_device__ = array, changes, array.__dlpack_device__

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        if self.changes:
            address = _pointer_of(capsule, b"dltensor_versioned")
            for field, value in self.changes.items():
                offset, kind = _FIELDS[field]
                kind.from_address(address + offset).value = value
        return capsule


class Older(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Copying(Producer):
    def __dlpack__(self, copy=None, **keywords):
        if copy is False:
            raise BufferError("it is compressed")
        return self.array.copy().__dlpack__(stream=keywords.get("stream"))


class OlderAndCopying(Producer):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__(stream=stream)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def xp(request):
    return np if request.param == "cpu" else pytest.importorskip("cupy")


def on_host(x):
    return x if isinstance(x, np.ndarray) else x.get()


@pytest.mark.parametrize("producer", [Producer, Older, Copying, OlderAndCopying])
def test_any_producer_is_read(xp, producer):
    for part in np.s_[:], np.s_[::-1, 1::3], np.s_[:0], np.s_[1, 2, ...]:
        assert_same(on_host(cuttpy.transpose(producer(xp.asarray(X)[part]))), X[part].T)


@pytest.mark.parametrize("producer", [Producer, Older])
def test_out_is_written_in_place(xp, producer):
    memory = xp.asarray(np.zeros((10, 12), np.float32))
    out = producer(memory[:, ::2])
    assert cuttpy.transpose(xp.asarray(X), out=out) is out
    assert_same(on_host(memory)[:, ::2], X.T)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        pytest.param(lambda x: Producer(x, flags=1), "read-only", marks=versioned),
        pytest.param(lambda x: Producer(x, flags=2), "gives a copy", marks=versioned),
        (Copying, "cannot give its own memory.*it is compressed"),
        (OlderAndCopying, "gives a copy"),
    ],
)
def test_an_out_that_must_not_or_cannot_be_written(xp, make, message):
    x, memory = xp.asarray(X), xp.asarray(np.zeros((10, 6), np.float32))
    cuttpy.transpose(x, out=Producer(memory.copy()))
    with pytest.raises(ValueError, match=message):
        cuttpy.transpose(x, out=make(memory))
    assert not on_host(memory).any()


def test_a_view_keeps_the_memory_and_then_frees_it():
    x = X.copy()
    alive, view = weakref.ref(x), cuttpy.ascontiguousarray(Producer(x))
    assert np.shares_memory(view, x)
    del x
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


NARROW = pytest.mark.parametrize(
    ("name", "code", "bits"), [("bfloat16", 4, "u2"), ("float8_e4m3fn", 10, "u1"), ("float8_e5m2", 12, "u1")]
)


@versioned
@NARROW
def test_narrow_floats(xp, name, code, bits):
    x = random_bytes((5, 9), bits)
    given, out = Producer(xp.asarray(x), code=code), xp.asarray(np.zeros((9, 5), bits))
    cuttpy.transpose(given, out=Producer(out, code=code))
    assert_same(on_host(out), x.T)
    if xp is np or name == "bfloat16":
        assert_same(on_host(cuttpy.transpose(given)), x.T.view(name))
    else:
        with pytest.raises(TypeError, match=f"CuPy has no arrays of {name}.*pass out="):
            cuttpy.transpose(given)


@versioned
def test_narrow_floats_without_ml_dtypes(python):
    printed = python("""
        import ctypes, sys, numpy as np, cuttpy
        get = ctypes.pythonapi.PyCapsule_GetPointer
        get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        sys.modules["ml_dtypes"] = None

        class Bfloat16:
            def __init__(self, bits):
                self.bits, self.__dlpack_device__ = bits, bits.__dlpack_device__
            def __dlpack__(self, **keywords):
                capsule = self.bits.__dlpack__(**keywords)
                ctypes.c_uint8.from_address(get(capsule, b"dltensor_versioned") + 52).value = 4
                return capsule

        x, out = Bfloat16(np.uint16([[0x3F80, 0x4000]])), np.zeros((2, 1), np.uint16)
        cuttpy.transpose(x, out=Bfloat16(out))
        print(out.tolist(), cuttpy.transpose(x, dtype="float32").tolist())
        try:
            cuttpy.transpose(x)
        except TypeError as error:
            print(error)
    """)
    assert "[[16256], [16384]] [[1.0], [2.0]]" in printed
    assert "pip install ml_dtypes" in printed


@versioned
def test_packed_items_are_refused_by_name():
    with pytest.raises(TypeError, match="type code 17, with 2 x 4 bits"):
        cuttpy.transpose(Producer(np.zeros((2, 2), np.uint8), code=17, bits=4, lanes=2))


class Managed(np.ndarray):
    """Like Numba's, whose slices have no stream and so no interface."""

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__ | {"stream": self.stream}


def test_the_host_waits_for_a_managed_arrays_stream_on_every_call(monkeypatch):
    x, out, waited = np.zeros_like(X).view(Managed), np.zeros((10, 6), np.float32).view(Managed), []
    x.stream, out.stream = 0x7F00_0000_0010, None

    def finish(stream):
        waited.append(stream.value)
        np.asarray(x)[...] = X
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuStreamSynchronize=finish))
    for given in x, x, x[:]:
        np.asarray(x)[...] = 0
        assert cuttpy.transpose(given, out=out) is out
        assert_same(np.asarray(out), X.T)
    out.stream = 2
    cuttpy.transpose(X, out=out)
    assert waited == [x.stream] * 3 + [2]


@pytest.mark.gpu
def test_a_copy_queued_into_a_shared_array_is_waited_for():
    cupy = pytest.importorskip("cupy")
    stream, source = cupy.cuda.Stream(non_blocking=True), cupy.asarray(X)
    x = np.frombuffer(cupy.cuda.alloc_pinned_memory(X.nbytes), X.dtype, X.size).reshape(X.shape).view(Managed)
    x[...], x.stream = 0, stream.ptr
    cupy.cuda.runtime.deviceSynchronize()
    source.data.copy_to_host_async(x.ctypes.data, X.nbytes, stream)
    assert_same(cuttpy.transpose(x), X.T)
