"""Each case beside a copy and every installed peer, into a preallocated result."""

import numpy as np
import opencv

import cuttpy
from cuttpy._backends.cpu.programs import CpuExecutable
from cuttpy._cli import peers
from cuttpy._cli.peers import host
from cuttpy._request.native import native


def streaming_copy(nbytes):
    """A contiguous copy on all threads with streaming stores, which the C library keeps for larger arrays."""
    words = max(2, nbytes // 16)
    src, dst = np.ones(words, np.complex128), np.ones(words, np.complex128)
    copy = CpuExecutable(cuttpy.plan(src).key, f"runs-streamed {min(words, 512)}")
    assert copy.planned().recipe.nontemporal
    return lambda: copy.run(native.NUMPY, None, native.address(src), native.address(dst), 0)


def test_case(race, case):
    x = case.source()
    contenders = host.contenders(x, case.axes)
    if found := opencv.contender(case, x):
        contenders["opencv"] = found
    contenders["numpy"].run()
    peers.check(
        {name: each for name, each in contenders.items() if name != "numpy"}, contenders["numpy"].result()
    )
    stream = streaming_copy(peers.copy_bytes(x.shape, x.strides, x.itemsize))
    race({"stream": stream} | {name: contender.run for name, contender in contenders.items()}, case)
