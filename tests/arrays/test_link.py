"""Transfers between the host and a GPU, and between two GPUs.

Each body runs on the stand-in driver, whose work runs only when something waits for it, and on a card if
there is one. The host's own result is the reference.
"""

import ctypes
import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from arrays_for_tests import assert_same, assert_same_numbers, random_bytes, random_numbers
from emulator.card import Card, RealCard
from fuzzing import link as fuzzing

import cuttpy
from cuttpy._arrays.autograd import Node
from cuttpy._arrays.dispatch import apply_to
from cuttpy._arrays.numpy import NUMPY
from cuttpy._engine.cache import memo
from cuttpy._request.devices import read_device
from cuttpy._request.operations.transfer import Transfer
from cuttpy._request.operations.transpose import Transpose
from cuttpy.virtual import concatenate, pad, roll, stack, take

DIRECTIONS = {"up": ("cpu", "cuda:0"), "down": ("cuda:0", "cpu"), "across": ("cuda:0", "cuda:1")}
each_direction = pytest.mark.parametrize("direction", DIRECTIONS)
# With the second, the arrays here take more slabs than the ring has buffers.
each_memory = pytest.mark.parametrize("memory", [None, 2048])
X = random_numbers((6, 20, 10), np.float32)
LARGE = random_numbers((96, 128), np.float32)
PIXELS = random_bytes((4, 20, 24, 3), np.uint8)


@pytest.fixture
def stand_in(monkeypatch):
    card = Card(monkeypatch)
    yield card
    card.finish()


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    return request.getfixturevalue("stand_in") if request.param == "stand-in" else RealCard()


@pytest.fixture
def _with_full(request, full):
    if not (full or request.node.get_closest_marker("gpu")):
        pytest.skip("compiles more kernels, so it runs with --full")


# The emulator takes seconds to compile each type of kernel.
slow = pytest.mark.usefixtures("_with_full")


def put(card, x, device, stream=None):
    return x if device == "cpu" else card.put(x, int(device[-1]), stream)


def get(card, x, stream=None):
    return x if isinstance(x, np.ndarray) else card.get(x, stream)


def crossed(card, direction):
    """None on a real card, which does not count."""
    return None if card.link is None else card.link.pop(direction, 0)


def check(card, direction, x, axes=None, link_bytes=None, memory=None, **keywords):
    """Twice, so that the memo answers once. The host's array changes as soon as the call has returned."""
    origin, device = DIRECTIONS[direction]
    expected = cuttpy.transpose(x, axes, **keywords)
    for _ in range(2):
        own = in_new_memory(x)
        result = cuttpy.transpose(put(card, own, origin), axes, device=device, memory=memory, **keywords)
        own.base[...] = 0
        assert (device == "cpu") == isinstance(result, np.ndarray)
        assert device == "cpu" or card.gpu_of(result) == int(device[-1])
        assert_same(get(card, result), expected)
        assert crossed(card, direction) in (None, x.nbytes if link_bytes is None else link_bytes)
    return result


def in_new_memory(x):
    low, high = np.lib.array_utils.byte_bounds(x)
    data = np.frombuffer(ctypes.string_at(low, high - low), np.uint8).copy()
    return np.ndarray(x.shape, x.dtype, data, x.ctypes.data - low, x.strides)


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[:, ::-1, ::-1],
    "sliced": lambda x: x[1:, ::2, 3:9],
}


@each_direction
@each_memory
@pytest.mark.parametrize("view", VIEWS)
def test_only_the_views_bytes_cross(card, direction, memory, view):
    check(card, direction, VIEWS[view](X), (1, 2, 0), memory=memory)


@each_direction
@each_memory
def test_a_pattern_and_fortran_order(card, direction, memory):
    keywords = {"lengths": {"p": 4}, "order": "F", "memory": memory}
    result = check(card, direction, X, "a (h p) c -> (c h) (p a)", **keywords)
    assert getattr(result, "array", result).strides == (4, 200)


@each_direction
@each_memory
def test_a_broadcast_item_crosses_once(card, direction, memory):
    check(card, direction, np.broadcast_to(X[:, :1], (6, 7, 10)), (1, 0, 2), X[:, :1].nbytes, memory)


@each_direction
def test_an_array_too_large_for_the_host_to_permute(card, direction):
    check(card, direction, LARGE[::-1])


@each_direction
@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1)])
def test_no_axes_and_no_items(card, direction, shape):
    origin, device = DIRECTIONS[direction]
    x = random_numbers(shape, np.float32)
    assert_same(get(card, cuttpy.transpose(put(card, x, origin), device=device)), x.T)


@each_direction
@each_memory
def test_the_narrower_dtype_crosses(card, direction, memory):
    scales = {"alpha": [0.5, 0.25, 3], "bias": [-1, 0, 7.5]}
    check(card, direction, PIXELS[..., ::-1], "NHWC->NCHW", dtype="float32", memory=memory, **scales)
    check(card, direction, X, dtype="float16", alpha=3, link_bytes=X.nbytes // 2, memory=memory)


@each_direction
@each_memory
@pytest.mark.parametrize("place", ["cpu", "cuda:0"])
@pytest.mark.parametrize(("x", "dtype"), [(PIXELS, "float32"), (X, "float16")], ids=["wider", "narrower"])
def test_factors_may_be_on_either_device(card, direction, memory, place, x, dtype):
    origin, device = DIRECTIONS[direction]
    alpha = random_numbers((20,) + (1,) * (x.ndim - 2), np.float32, 1)
    for axes, lengths in (None, None), ("a (h p) ... -> p ... a h", {"p": 5}):
        keywords = {"lengths": lengths, "dtype": dtype, "bias": 2}
        result = cuttpy.transpose(
            put(card, x, origin),
            axes,
            device=device,
            memory=memory,
            alpha=put(card, alpha, place),
            **keywords,
        )
        assert_same(get(card, result), cuttpy.transpose(x, axes, alpha=alpha, **keywords))


@each_direction
@each_memory
@pytest.mark.parametrize("beta", [0, 0.5])
def test_out_may_be_a_view_on_another_device(card, direction, memory, beta):
    origin, device = DIRECTIONS[direction]
    whole, index = random_numbers((12, 20, 6), np.float16, 1), np.s_[10:0:-1, :, ::-1]
    expected, there = whole.copy(), put(card, whole, device)
    for _ in range(2):
        keywords = {"alpha": 3, "beta": beta, "dtype": "float16"}
        cuttpy.transpose(X, out=expected[index], **keywords)
        out = there[index]
        assert cuttpy.transpose(put(card, X, origin), out=out, memory=memory, **keywords) is out
        assert_same_numbers(get(card, there), expected)


FOUR_BITS = {
    "matrix": (random_bytes((34, 46), np.uint8)[:, ::-1], None, None),
    "AWQ": (random_bytes((40, 9), np.int32), "k (n a b) -> k (n b a)", {"a": 4, "b": 2}),
    "odd parts": (random_bytes((12, 15), np.uint16), "(h p) (w q) -> (h w) (q p)", {"p": 4, "q": 3}),
}


@each_direction
@pytest.mark.parametrize("memory", [None, 512])
@pytest.mark.parametrize("job", FOUR_BITS)
def test_four_bit_values(request, card, direction, memory, job):
    if job != "matrix":
        request.getfixturevalue("_with_full")
    x, axes, lengths = FOUR_BITS[job]
    check(card, direction, x, axes, memory=memory, lengths=lengths, bits=4)


IMAGES = [random_bytes((h, w, 3), np.uint8, h) for h, w in ((9, 14), (12, 5), (16, 16), (1, 1))]
PAGES = [4, 0, -1, 2]
# From a function that puts an array in place, to a virtual array, its pattern, and the bytes that must cross.
VIRTUAL = {
    "ragged images": lambda put: (
        stack([pad(put(x), ((0, 16 - len(x)), (16 - x.shape[1], 0), (0, 0)), [7, 8, 9]) for x in IMAGES]),
        "n (h p) w c -> (c n) p w h",
        sum(x.nbytes for x in IMAGES),
    ),
    "shifted windows": lambda put: (
        roll(pad(put(PIXELS), ((0, 0), (1, 3), (0, 0), (0, 0)), -1), (-3, 5), (1, 2)),
        "n (h p) w c -> (n h) (p w) c",
        PIXELS.nbytes,
    ),
    "pages": lambda put: (take(put(PIXELS), PAGES, 1), "n (h p) w c -> p c w (n h)", PIXELS.nbytes // 5),
    "mixed dtypes": lambda put: (
        concatenate([put(PIXELS[:1]), put(random_numbers((1, 20, 24, 3), np.float16))]),
        "n (h p) w c -> n c (h p) w",
        PIXELS[0].size * 3,
    ),
    "taken from a pad": lambda put: (
        take(pad(put(PIXELS), ((0, 0), (2, 0), (0, 0), (0, 0)), 5), PAGES, 1),
        "n (h p) w c -> n c (h p) w",
        PIXELS.nbytes // 5 * 4,
    ),
}


class TestVirtual:
    @each_direction
    @each_memory
    @pytest.mark.parametrize("job", VIRTUAL)
    def test_factors_leave_the_fill_alone(self, request, card, direction, memory, job):
        if job != "ragged images" or direction == "across":
            request.getfixturevalue("_with_full")
        origin, device = DIRECTIONS[direction]
        x, pattern, nbytes = VIRTUAL[job](lambda array: put(card, array, origin))
        keywords = {"lengths": {"p": 4}, "alpha": [0.5, 2, 3], "bias": -1, "dtype": "float32"}
        result = cuttpy.transpose(x, pattern, device=device, memory=memory, **keywords)
        assert_same(get(card, result), cuttpy.transpose(VIRTUAL[job](np.copy)[0], pattern, **keywords))
        assert crossed(card, direction) in (None, nbytes)

    @each_direction
    @each_memory
    @slow
    def test_both_sides_may_be_virtual(self, card, direction, memory):
        origin, device = DIRECTIONS[direction]
        expected = np.zeros((40, 7, 5), np.float32)
        there = put(card, expected.copy(), device)
        for x, out in (X, expected), (put(card, X, origin), there):
            out = pad(take(out, [5, 1, 0], 1), ((0, 0), (0, 0), (2, 3)))
            x = roll(take(x, [1, 0, 3, 5, 4, 2]), 3, 1)
            assert (
                cuttpy.transpose(x, "(a b) h c -> (h b) a c", lengths={"b": 2}, out=out, memory=memory) is out
            )
        assert_same(get(card, there), expected)

    @each_direction
    @slow
    def test_four_bit_values(self, card, direction):
        origin, device = DIRECTIONS[direction]
        x, widths = random_bytes((33, 23), np.uint8), ((0, 1), (2, 0))
        result = cuttpy.transpose(pad(put(card, x, origin), widths, 17), device=device, bits=4, memory=512)
        assert_same(get(card, result), cuttpy.transpose(pad(x, widths, 17), bits=4))

    def test_a_list_is_its_stack(self, card):
        assert_same(card.get(cuttpy.ascontiguousarray(list(X), device="cuda")), X)
        assert_same(cuttpy.ascontiguousarray(list(X), device="cpu"), X)

    @pytest.mark.needs("h5py")
    @slow
    def test_the_other_side_may_be_a_dataset(self, card, tmp_path):
        import h5py

        there = card.put(np.zeros_like(X))
        with h5py.File(tmp_path / "x.h5", "w") as file:
            cuttpy.ascontiguousarray(file.create_dataset("x", data=X), out=roll(there, 1, 1), memory=2048)
            out = file.create_dataset("y", (10, 20, 7), np.float32)
            cuttpy.transpose(pad(there, ((0, 1), (0, 0), (0, 0)), 3), out=out, alpha=2, memory=2048)
            expected = np.pad(2 * np.roll(X, -1, 1), ((0, 1), (0, 0), (0, 0)), constant_values=3)
            assert_same(out[...], expected.T)

    def test_a_refusal_comes_before_the_first_slab(self, stand_in):
        there, late = stand_in.put(X), np.int64([0, 1, 2, 3, 4, 0])
        with pytest.raises(ValueError, match="repeat 0"):
            cuttpy.ascontiguousarray(X, out=take(there, late), memory=2048)
        with pytest.raises(ValueError, match="two members of out overlap"):
            cuttpy.ascontiguousarray(X, out=concatenate([there[:3], there[2:5]]), memory=2048)
        with pytest.raises(ValueError, match="fill=300 is not a value of uint8"):
            cuttpy.transpose(pad(PIXELS, ((0, 1), (0, 0), (0, 0), (0, 0)), 300), device="cuda", memory=2048)
        with pytest.raises(ValueError, match="beta cannot add this virtual array"):
            cuttpy.transpose(take(pad(X, ((1, 0), (0, 0), (0, 0))), late), (0, 1, 2), out=there, beta=1)
        assert not stand_in.copies


def misaligned(x):
    return np.ndarray(x.shape, x.dtype, np.frombuffer(b"." + x.tobytes(), np.uint8).copy(), 1)


def put_misaligned(card, x, device):
    """A real card's `put` gives an aligned copy."""
    if device == "cpu":
        return misaligned(x)
    return card.view(put(card, misaligned(x).base, device), x.shape, x.dtype, 1, x.strides)


@slow
@each_direction
@each_memory
@pytest.mark.parametrize("side", ["x", "out"])
def test_the_other_device_converts_misaligned_items(card, direction, memory, side):
    origin, device = DIRECTIONS[direction]
    expected = cuttpy.transpose(LARGE, alpha=2)
    place_x, place_out = (put_misaligned, put) if side == "x" else (put, put_misaligned)
    # The first call puts aligned arrays of the same layouts in the memo.
    for of_x, of_out in (put, put), (place_x, place_out), (put, put):
        out = of_out(card, np.zeros_like(expected, order="C"), device)
        cuttpy.transpose(of_x(card, LARGE, origin), alpha=2, out=out, memory=memory)
        assert_same(get(card, out), expected)

    x = concatenate([put(card, LARGE[:80], origin), place_x(card, LARGE[80:], origin)])
    outs = [place(card, np.zeros((128, 48), "f4"), device) for place in (put, place_out)]
    cuttpy.transpose(pad(x, 0), alpha=2, out=concatenate(outs, 1), memory=memory)
    assert_same(np.concatenate([get(card, out) for out in outs], 1), expected)


def test_misaligned_items_that_no_device_can_convert_are_refused_before_anything_crosses(card):
    def halves(device):
        return concatenate([put(card, LARGE[:80], device), put_misaligned(card, LARGE[80:], device)])

    on_host, fill = np.zeros_like(LARGE), put_misaligned(card, np.ones(128, "f2"), "cuda:0")
    for x, out, keywords, name in [
        (LARGE, halves("cuda:0"), {"beta": 1}, "out"),
        (halves("cuda:0"), halves("cuda:1"), {"alpha": 2}, "out"),
        (take(pad(halves("cuda:0"), 0), range(96)), on_host, {"alpha": 2}, "x"),
        (pad(put(card, LARGE[:80], "cuda:0"), ((0, 16), (0, 0)), fill), on_host, {}, "fill"),
        (take(halves("cuda:0"), put_misaligned(card, np.arange(96), "cuda:0")), on_host, {}, "indices"),
    ]:
        with pytest.raises(ValueError, match=f"strides of {name} must be multiples of the item size"):
            cuttpy.transpose(x, (0, 1), out=out, memory=2048, **keywords)
    with pytest.raises(ValueError, match="stride of indices must be multiples"):
        cuttpy.transpose(take(halves("cuda:0"), put_misaligned(card, np.arange(96), "cuda:0")))
    assert not on_host.any()
    assert not any(crossed(card, direction) for direction in DIRECTIONS)


@slow
def test_fuzz(card, full):
    for seed in range(400 if full else 30):
        fuzzing.check(seed, None, 40_000, card)


@each_direction
@each_memory
@slow
def test_a_scale_for_each_block(card, direction, memory):
    scales, pattern = random_numbers((2, 1, 2, 1), np.float32, 1), "(R r) (C c) -> (C c) (R r)"
    for x, dtype in (LARGE, "float16"), (random_bytes(LARGE.shape, np.uint8), "float32"):
        keywords = {
            "dtype": dtype,
            "alpha": scales,
            "link_bytes": x.size * min(x.itemsize, 2),
            "memory": memory,
        }
        check(card, direction, x, pattern, lengths={"r": 48, "c": 64}, **keywords)
        check(card, direction, x.reshape(2, 48, 2, 64), "R r C c -> (C c) (R r)", **keywords)


def test_ascontiguousarray(card):
    there = cuttpy.ascontiguousarray(X.T, device="cuda")
    assert cuttpy.ascontiguousarray(there, device="cuda") is there
    assert cuttpy.ascontiguousarray(X, device="cpu") is X
    assert_same(cuttpy.ascontiguousarray(there, device="cpu", memory="2KiB"), X.T)
    assert cuttpy.asfortranarray(there, device="cpu").flags.f_contiguous
    out = np.zeros(X.T.shape, np.float32)
    assert cuttpy.ascontiguousarray(there, out=out) is out
    assert_same(out, X.T)


def test_cuda_means_the_gpu_that_is_current_at_each_call(card):
    on_first = card.put(X)
    for gpu in 0, 0, 1, 1, 0:
        with card.on(gpu):
            for x in X, on_first:
                result = cuttpy.transpose(x, device="cuda")
                assert card.gpu_of(result) == gpu
                assert_same(card.get(result), X.T)


@each_direction
@each_memory
@pytest.mark.parametrize("is_current", [False, True])
def test_the_gpus_side_is_ordered_on_the_stream(card, direction, memory, is_current):
    origin, device = DIRECTIONS[direction]
    stream = card.stream(1 if direction == "across" else 0)
    x = put(card, X, origin, stream if direction == "down" else None)
    if is_current:
        with card.on(stream.device_id), card.using(stream):
            result = cuttpy.transpose(x, device=device, memory=memory)
    else:
        result = cuttpy.transpose(x, device=device, memory=memory, stream=stream)
    assert_same(get(card, result, stream), X.T)


def test_between_two_gpus_the_stream_may_be_the_sources(card):
    stream = card.stream(0)
    result = cuttpy.transpose(card.put(X, 0, stream)[:, ::2], device="cuda:1", stream=stream, memory=2048)
    assert_same(card.get(result), X[:, ::2].T)


@each_memory
def test_threads_and_streams_share_no_buffer(card, memory):
    def work(seed):
        stream, xs = card.stream(), [random_numbers((30, 20), np.float32, 10 * seed + k) for k in range(6)]
        results = [cuttpy.transpose(x, device="cuda:0", stream=stream, memory=memory) for x in xs]
        for x, result in zip(xs, results, strict=True):
            assert_same(cuttpy.ascontiguousarray(result, device="cpu", stream=stream, memory=memory), x.T)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@each_direction
@each_memory
def test_a_capture_is_refused_and_stays_valid(card, direction, memory):
    origin, device = DIRECTIONS[direction]
    x, stream = put(card, X, origin), card.stream()
    cuttpy.transpose(x, device=device, stream=stream, memory=memory)
    card.finish()
    with card.using(stream), card.capturing(stream):
        for given in stream, None:
            with pytest.raises(ValueError, match="graph cannot capture a transfer"):
                cuttpy.transpose(x, device=device, stream=given, memory=memory)


@pytest.mark.parametrize("memory", [None, "64KiB"])
def test_dense_pinned_memory_crosses_as_it_lies(card, memory):
    for _ in range(2):
        pinned = card.pin(LARGE)
        there = cuttpy.transpose(pinned[::-1], device="cuda", memory=memory)
        pinned[...] = 0
        assert_same(cuttpy.transpose(there, out=pinned[::-1], memory=memory), LARGE[::-1])
    assert card.link is None or not card.link["most pinned"]
    assert_same(card.get(cuttpy.transpose(pinned[:, ::2], device="cuda", memory=memory)), LARGE[:, ::2].T)


class TestMemory:
    @each_direction
    def test_it_caps_the_ring_and_the_scratch(self, stand_in, direction):
        origin, device = DIRECTIONS[direction]
        x, out = (
            put(stand_in, X[:, ::2], origin),
            put(stand_in, np.zeros((10, 10, 12), np.float32)[..., ::2], device),
        )
        cuttpy.transpose(x, out=out, memory=1000)
        assert stand_in.link["most pinned"] <= 1000
        assert 0 < sum(stand_in.allocated) <= 1000
        assert_same(get(stand_in, out), X[:, ::2].T)

    @each_direction
    def test_the_least_that_the_message_names_will_do(self, card, direction):
        origin, device = DIRECTIONS[direction]
        x = X[:2, :3, :2]
        with pytest.raises(ValueError, match=r"memory=15 bytes is too little.* is 16B"):
            cuttpy.transpose(put(card, x, origin), device=device, memory=15)
        check(card, direction, x, memory=16)

    def test_the_ring_is_reused(self, stand_in):
        for _ in range(10):
            cuttpy.transpose(X, device="cuda")
        for _ in range(3):
            cuttpy.ascontiguousarray(stand_in.put(X), device="cpu", memory=2048)
        assert stand_in.link["pinnings"] == 4

    def test_copies_run_while_the_next_slabs_are_packed(self, stand_in):
        running = []
        stand_in.before_copy = lambda: running.append(stand_in.running_copies())
        there = cuttpy.ascontiguousarray(X, device="cuda", memory=1024)
        assert running[:6] == [0, 1, 2, 3, 3, 3]
        stand_in.finish()
        running.clear()
        cuttpy.ascontiguousarray(there, device="cpu", memory=1024)
        assert running[:6] == [0, 1, 2, 3, 3, 3]

    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_forked_child_has_a_ring_of_its_own(self, stand_in):
        for _ in range(4):
            cuttpy.ascontiguousarray(X, device="cuda")
        stand_in.finish()
        if not (child := os.fork()):
            try:
                stand_in.pinned.clear()  # The driver keeps its pinned pages out of a child.
                os._exit(not np.array_equal(stand_in.get(cuttpy.ascontiguousarray(X, device="cuda")), X))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


class TestFailure:
    @each_direction
    @pytest.mark.parametrize("is_pinned", [False, True])
    @pytest.mark.parametrize("error", [cuttpy.BackendError, KeyboardInterrupt])
    def test_no_copy_is_left_running(self, stand_in, direction, is_pinned, error, request):
        # A process that was started in the background ignores SIGINT.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
        origin, device = DIRECTIONS[direction]
        place = stand_in.pin if is_pinned else np.copy
        x, out = put(stand_in, place(LARGE), origin), put(stand_in, place(LARGE.T), device)

        def fail_at_the_third():
            if len(stand_in.copies) == 2 and error is cuttpy.BackendError:
                raise OSError("the link is down")

        def interrupt(frame, event, function):
            if len(stand_in.copies) == 3 and frame.f_code.co_name == "_start":
                signal.raise_signal(signal.SIGINT)

        stand_in.before_copy = fail_at_the_third
        with pytest.raises(error), profiling(interrupt if error is KeyboardInterrupt else None):
            cuttpy.transpose(x, out=out, memory="32KiB")
        assert 2 <= len(stand_in.copies) <= 3
        assert not stand_in.running_copies()
        stand_in.before_copy = lambda: None
        gc.collect()
        assert_same(get(stand_in, cuttpy.transpose(x, out=out, memory="32KiB")), LARGE.T)

    @pytest.mark.parametrize(
        ("keywords", "error", "message"),
        [
            ({"device": "sm_90"}, ValueError, "must be 'cpu', 'cuda'"),
            ({"device": 1.5}, TypeError, "must be 'cpu', 'cuda'"),
            ({"device": "cuda:7"}, cuttpy.BackendError, "there is no cuda:7"),
            ({"device": "cuda", "copy": False}, ValueError, "copy=False, but the result is on cuda:0"),
            ({"device": "cuda", "out": np.zeros_like(X.T)}, ValueError, "out is on cpu, but device='cuda'"),
            ({"device": "cuda", "memory": "lots"}, ValueError, "is not a size"),
        ],
    )
    def test_a_bad_keyword(self, stand_in, keywords, error, message):
        with pytest.raises(error, match=message):
            cuttpy.transpose(X, **keywords)
        assert not stand_in.copies

    def test_a_bad_out(self, stand_in):
        there = stand_in.put(X)
        for out, message in (
            (np.zeros_like(X), "out has shape"),
            (np.zeros(X.T.shape), "out has dtype"),
            (np.broadcast_to(np.float32(0), X.T.shape), "read-only"),
            (np.lib.stride_tricks.as_strided(np.zeros_like(X), X.T.shape, (4, 4, 4)), "overlaps itself"),
        ):
            with pytest.raises(ValueError, match=message):
                cuttpy.transpose(there, out=out)
        out = np.zeros(X.T.shape)
        with pytest.raises(ValueError, match="lies in the memory of out"):
            cuttpy.transpose(there, out=out, dtype=float, alpha=out[:, 0, 0], memory=2048)
        assert not stand_in.copies

    def test_what_a_gpu_cannot_hold(self, stand_in):
        with pytest.raises(TypeError, match="of object cannot go to cuda:0"):
            cuttpy.transpose(X.astype(object), device="cuda")
        with pytest.raises(TypeError, match="would lose the mask"):
            cuttpy.transpose(np.ma.MaskedArray(X), device="cuda")

    def test_a_plan_is_for_one_device(self, stand_in):
        with pytest.raises(ValueError, match="out"):
            cuttpy.plan(X).execute(X, out=stand_in.put(X.T.copy()))


@contextmanager
def profiling(function):
    sys.setprofile(function)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_a_warm_small_transfer_is_in_the_memo(stand_in, monkeypatch):
    def calls():
        there = cuttpy.transpose(X, device="cuda", dtype="float16", alpha=2)
        return cuttpy.ascontiguousarray(there, device="cpu")

    before, expected = len(memo), calls()
    assert len(memo) == before + 2
    monkeypatch.setattr("cuttpy._arrays.link.run", None)
    assert_same(calls(), expected)
    assert not stand_in.launches
    cuttpy.plan_cache.clear()
    assert len(memo) == before


class TestFiles:
    def test_a_memmap_goes_up_and_comes_down(self, card, tmp_path):
        np.save(tmp_path / "x.npy", X)
        there = cuttpy.transpose(np.load(tmp_path / "x.npy", "r")[:, ::-2], device="cuda", memory=1024)
        out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, (6, 10, 10))
        assert cuttpy.transpose(there, out=out, memory=1024) is out
        assert_same(np.load(tmp_path / "y.npy"), X[:, ::-2])

    def test_a_mapped_file_leaves_memory_as_it_goes(self, stand_in, tmp_path):
        def resident():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssFile"))

        np.ones(64 << 20, np.uint8).tofile(tmp_path / "x")
        x, seen = np.memmap(tmp_path / "x", np.uint8, "r"), []
        stand_in.before_copy = lambda: seen.append(resident())
        there = cuttpy.ascontiguousarray(x[::64], device="cuda")
        assert len(seen) > 4
        assert max(seen) - seen[0] < 16 << 20
        assert stand_in.get(there).all()

    @pytest.mark.needs("h5py")
    @pytest.mark.parametrize("memory", [None, 8192])
    def test_a_dataset_goes_up_and_comes_down(self, card, tmp_path, memory):
        import h5py

        forward = {"lengths": {"p": 5}, "dtype": "float32", "alpha": [0.5, 0.25, 3]}
        pattern = "n (h p) w c -> c (p n) (w h)"
        with h5py.File(tmp_path / "x.h5", "w") as file:
            x = file.create_dataset("x", data=PIXELS, chunks=(1, 7, 24, 3))
            there = cuttpy.transpose(x, pattern, device="cuda", memory=memory, **forward)
            assert crossed(card, "up") in (None, PIXELS.nbytes)
            assert_same(card.get(there), expected := cuttpy.transpose(PIXELS, pattern, **forward))
            out = file.create_dataset("y", expected.T.shape, np.float16, chunks=(16, 8, 3))
            assert cuttpy.transpose(there, out=out, dtype="float16", memory=memory) is out
            assert crossed(card, "down") in (None, expected.nbytes // 2)
            assert_same(out[...], expected.T.astype(np.float16))

    @pytest.mark.needs("h5py")
    @slow
    def test_a_dataset_of_four_bit_values(self, card, tmp_path):
        import h5py

        x = FOUR_BITS["matrix"][0]
        with h5py.File(tmp_path / "x.h5", "w") as file:
            there = cuttpy.transpose(file.create_dataset("x", data=x), device="cuda", bits=4, memory=512)
            assert_same(card.get(there), cuttpy.transpose(x, bits=4))
            out = cuttpy.transpose(there, out=file.create_dataset("y", x.shape, x.dtype), bits=4, memory=512)
            assert_same(out[...], x)

    @pytest.mark.needs("netCDF4")
    def test_a_missing_value_becomes_nan_or_is_refused(self, card, tmp_path):
        import netCDF4

        with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
            file.createDimension("a", 2), file.createDimension("b", 2)
            x = file.createVariable("x", "i2", ("a", "b"), fill_value=-9)
            x[...] = np.ma.MaskedArray([[1, 2], [3, 4]], [[0, 1], [0, 0]])
            there = cuttpy.transpose(x, device="cuda", dtype="float32")
            assert_same_numbers(card.get(there), np.float32([[1, 3], [np.nan, 4]]))
            with pytest.raises(TypeError, match="has missing values"):
                cuttpy.transpose(x, device="cuda")


@slow
def test_a_gradient_goes_back_the_other_way(stand_in):
    alpha, grad = random_numbers((20, 1), np.float32, 1), random_numbers((50, 24), np.float16, 2)
    forward = Transpose("a (h p) c -> (c h) (p a)", False, "float16", True, {"p": 4}).checked(
        NUMPY.xp, X, None
    )
    expected = Node(NUMPY.xp, forward, [X]).gradient((0,), grad, alpha)
    node = Node(NUMPY.xp, Transfer(forward, "cuda:0", "cpu"), [X])
    assert_same(node.gradient((0,), stand_in.put(grad), stand_in.put(alpha)), expected)


@pytest.mark.parametrize(
    ("given", "name"),
    [(" CUDA ", "cuda"), ("gpu:1", "cuda:1"), (1, "cuda:1"), ("cpu:0", "cpu"), ("Place(gpu:0)", "cuda:0")],
)
def test_a_devices_spellings(given, name):
    assert read_device(given) == name


@pytest.mark.needs("jax")
@slow
def test_jax_moves_its_own_arrays():
    import jax

    for device in "cpu", jax.devices("cpu")[0]:
        result = cuttpy.transpose(jax.numpy.asarray(X), device=device)
        assert result.device == jax.devices("cpu")[0]
        assert_same(np.asarray(result), X.T)


@pytest.mark.needs("paddle")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
class TestPaddle:
    @each_memory
    def test_a_tensor_may_be_the_hosts_side(self, stand_in, memory):
        import paddle

        x, out = paddle.to_tensor(X, place="cpu"), paddle.to_tensor(np.zeros_like(X), place="cpu")
        assert cuttpy.ascontiguousarray(x, device=x.place) is x
        there = cuttpy.transpose(x, out=stand_in.put(np.zeros(X.T.shape, X.dtype)), memory=memory)
        assert_same(cuttpy.transpose(there, out=out, memory=memory).numpy(), X)

    def test_gradients(self, monkeypatch):
        """With no CUDA build, a host tensor that claims to be on a GPU stands for the result."""
        import paddle

        from cuttpy._arrays import link
        from cuttpy._arrays.paddle import LIBRARY

        ways = []

        def run(call, library, writer, may_cache):
            ways.append(call.operation.device)
            return apply_to(call, call.operation.operation, call.x, None)

        monkeypatch.setattr(link, "run", run)
        monkeypatch.setattr(LIBRARY, "device", lambda x: "cpu" if tuple(x.shape) == X.shape else "cuda:0")
        x = paddle.to_tensor(X, place="cpu", stop_gradient=False)
        cuttpy.transpose(x, device="cuda:0", alpha=3).backward(paddle.to_tensor(X.T.copy(), place="cpu"))
        assert ways == ["cuda:0", "cpu"]
        assert_same(x.grad.numpy(), 3 * X)

    @pytest.mark.gpu
    def test_a_tensor_stays_a_tensor(self):
        import paddle

        if not paddle.is_compiled_with_cuda():
            pytest.skip("needs a CUDA build of Paddle")
        x = paddle.to_tensor(X, place="cpu", stop_gradient=False)
        y = cuttpy.transpose(x, device=paddle.CUDAPlace(0))
        assert y.place.is_gpu_place()
        cuttpy.transpose(y, device="cpu").backward(x.detach())
        assert x.grad.place.is_cpu_place()
        assert_same(x.grad.numpy(), X)


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.fixture
    def torch(self):
        import torch

        return torch

    @pytest.fixture
    def cuda(self, torch):
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA build of torch")
        return torch.device("cuda", 0)

    @each_memory
    @slow
    def test_a_tensor_may_be_the_hosts_side(self, torch, stand_in, memory):
        x = torch.from_numpy(X).bfloat16()
        there = cuttpy.transpose(x, out=stand_in.put(np.zeros_like(X.T)), dtype="float32", memory=memory)
        out = torch.zeros_like(x)
        cuttpy.transpose(there, out=out, dtype="bfloat16", memory=memory)
        assert torch.equal(out, x)
        assert out._version == 1
        with pytest.raises(RuntimeError, match="out= cannot be differentiated"):
            cuttpy.transpose(x.requires_grad_(), out=there, dtype="float32")

    def test_its_own_device_changes_nothing(self, torch):
        x = torch.from_numpy(X)
        assert cuttpy.ascontiguousarray(x, device=x.device) is x

    @slow
    def test_it_compiles(self, torch):
        x = torch.from_numpy(X)
        compiled = torch.compile(lambda x: cuttpy.transpose(x, device="cpu"), backend="eager", fullgraph=True)
        assert torch.equal(compiled(x), x.permute(2, 1, 0))

    @pytest.mark.gpu
    @each_memory
    def test_a_tensor_stays_a_tensor(self, torch, cuda, memory):
        x, stream = torch.from_numpy(X).bfloat16(), torch.cuda.Stream()
        for device in cuda, "cuda", cuda:
            there = cuttpy.transpose(x, device=device, memory=memory)
            assert there.device == cuda
            assert torch.equal(there.cpu(), x.permute(2, 1, 0))
        there = cuttpy.transpose(x, device=cuda, memory=memory, stream=stream, dtype=torch.float32)
        assert torch.equal(cuttpy.transpose(there, device="cpu", memory=memory, stream=stream), x.float())

    @pytest.mark.gpu
    @each_direction
    @pytest.mark.parametrize("is_scaled", [False, True])
    def test_gradients(self, torch, cuda, direction, is_scaled):
        origin, device = DIRECTIONS[direction]
        if direction == "across" and torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        x = torch.from_numpy(X).to(origin).requires_grad_()
        alpha, grad = torch.arange(10.0), torch.from_numpy(X.T.copy())
        scales = {"alpha": alpha.to(cuda), "bias": 1, "dtype": torch.float64} if is_scaled else {}
        y = cuttpy.transpose(x, device=device, memory=2048, **scales)
        assert y.device == torch.device(device)
        y.backward(grad.to(y.device, y.dtype))
        assert x.grad.device == x.device
        assert torch.equal(x.grad.cpu(), torch.from_numpy(X) * (alpha if is_scaled else 1))

    @pytest.mark.gpu
    def test_gradients_on_a_stream_and_under_transforms(self, torch, cuda):
        x, stream = torch.from_numpy(X).requires_grad_(), torch.cuda.Stream()
        y = cuttpy.transpose(x, device=cuda, stream=stream)
        torch.cuda.current_stream().wait_stream(stream)
        y.sum().backward()
        assert torch.equal(x.grad, torch.ones_like(x))

        def upload(x):
            return cuttpy.transpose(x, device="cuda")

        x = x.detach()
        assert torch.equal(torch.vmap(upload)(x).cpu(), x.mT)
        assert torch.equal(
            torch.compile(upload, backend="eager", fullgraph=True)(x).cpu(), x.permute(2, 1, 0)
        )

    @pytest.mark.gpu
    def test_gradients_reach_a_virtual_arrays_members(self, torch, cuda):
        xs = [torch.from_numpy(x).requires_grad_() for x in X]
        cuttpy.transpose(pad(stack(xs), 1), device=cuda, alpha=2).sum().backward()
        assert all(torch.equal(x.grad, torch.full_like(x, 2)) for x in xs)

    @pytest.mark.gpu
    def test_a_torch_graph_refuses_it(self, torch, cuda):
        x, graph = torch.from_numpy(X), torch.cuda.CUDAGraph()
        there = cuttpy.transpose(x, device=cuda)
        with torch.cuda.graph(graph):
            with pytest.raises(ValueError, match="graph cannot capture a transfer"):
                cuttpy.transpose(x, device=cuda)
            back = cuttpy.transpose(there)
        graph.replay()
        assert torch.equal(back.cpu(), x)


@pytest.mark.gpu
def test_numpy_becomes_cupy_and_cupy_numpy():
    import cupy

    there = cuttpy.transpose(X, device=cupy.cuda.Device(0))
    assert type(there) is cupy.ndarray
    assert type(cuttpy.transpose(there, device="cpu")) is np.ndarray
    with pytest.raises(TypeError, match="pass dtype='float32' to swap its bytes"):
        cuttpy.transpose(X.astype(">f4"), device="cuda")
    assert_same(cuttpy.transpose(X.astype(">f4"), device="cuda", dtype="float32").get(), X.T)
