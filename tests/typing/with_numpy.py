"""A user's program. Each line that is wrong has an ignore, which the checkers refuse where it is unused."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import cuttpy


def results(x: NDArray[np.float32], out: NDArray[np.float64], plan: cuttpy.Plan) -> None:
    assert_type(cuttpy.transpose(x), NDArray[np.float32])
    assert_type(cuttpy.transpose(x, "a b -> (b a)", lengths={"a": 2}, order="F"), NDArray[np.float32])
    assert_type(cuttpy.transpose(x, [1, 0], dtype=np.float16), NDArray[np.float16])
    assert_type(cuttpy.transpose(x, np.arange(2), dtype="bfloat16"), NDArray[Any])
    assert_type(cuttpy.transpose(x, (1, 0), out=out, dtype=out.dtype), NDArray[np.float64])
    assert_type(cuttpy.transpose([[1, 2]]), NDArray[Any])
    assert_type(cuttpy.rearrange(x, "(h p) -> p h", p=2), NDArray[np.float32])
    assert_type(cuttpy.rearrange([x, x], "n a -> a n"), NDArray[np.float32])
    assert_type(cuttpy.transpose_grad(x, (1, 0)), NDArray[np.float32])
    assert_type(cuttpy.diagonal(x, np.int64(1), axis2=2), NDArray[np.float32])
    assert_type(cuttpy.diagonal_grad(x, (3, 3)), NDArray[np.float32])
    assert_type(cuttpy.ascontiguousarray(x), NDArray[np.float32])
    assert_type(cuttpy.asfortranarray(x, np.float64), NDArray[np.float64])
    assert_type(cuttpy.transpose_inplace(x, (1, 0), memory="1MiB"), NDArray[np.float32])
    assert_type(cuttpy.transpose_sum([(-0.5, x, axes) for axes in ("ij->ij", "ji->ij")]), NDArray[np.float32])
    assert_type(cuttpy.transpose_sum([(1, out, None)], out=out, beta=1), NDArray[np.float64])
    assert_type(cuttpy.transpose_many([x, x], [(1, 0), None], alpha=[1, 2]), list[NDArray[np.float32]])
    assert_type(cuttpy.plan_many([x, x], "ij->ji").execute([x, x]), list[NDArray[Any]])
    assert_type(plan.execute(x), NDArray[Any])
    assert_type(plan.execute(x, out=out), NDArray[np.float64])
    assert_type(cuttpy.plan(cuttpy.ArraySpec((2, 3), "float32"), "ij->ji").out_shape, tuple[int, ...])


def factors(x: NDArray[np.float32], plan: cuttpy.Plan, mean: list[float]) -> None:
    cuttpy.transpose(x, alpha=np.float32(2), beta=np.int8(1), out=x)
    cuttpy.transpose(x, alpha=x.max(), bias=mean)
    cuttpy.transpose(x, alpha=1 / x, bias=[[1.5], [2]])
    plan.execute(x, alpha=np.complex64(1j), threads=np.int64(2))


def mistakes(x: NDArray[np.float32], plan: cuttpy.Plan) -> None:
    cuttpy.transpose(x, alpha="2")  # type: ignore
    cuttpy.transpose(x, beta=[1, 2])  # type: ignore
    cuttpy.transpose(x, (1.0, 0.0))  # type: ignore
    cuttpy.transpose(x, order="K")  # type: ignore
    cuttpy.transpose(x, threads="2")  # type: ignore
    cuttpy.transpose(x, stream="default")  # type: ignore
    cuttpy.transpose(x, dtype=4)  # type: ignore
    cuttpy.transpose(x, lengths={"p": 1.5})  # type: ignore
    cuttpy.transpose(x, scale=2)  # type: ignore
    cuttpy.rearrange(x, "(h p) -> p h", p="2")  # type: ignore
    cuttpy.diagonal(x, offset=0.5)  # type: ignore
    cuttpy.diagonal_grad(x)  # type: ignore
    cuttpy.asfortranarray(x, threads=1.5)  # type: ignore
    cuttpy.transpose_inplace(x, memory=[1])  # type: ignore
    cuttpy.transpose_sum([(x, None)])  # type: ignore
    cuttpy.transpose_many([x], beta="1")  # type: ignore
    cuttpy.plan(x, mode="fast")  # type: ignore
    plan.execute(x, alpha=None)  # type: ignore
