"""The same, for the other libraries that ship types."""

from typing import assert_type

import jax
import torch
import xarray
from dask.array.core import Array

import cuttpy


def tensors(x: torch.Tensor, weight: torch.nn.Parameter, plan: cuttpy.Plan, stream: torch.Stream) -> None:
    assert_type(cuttpy.transpose(x, "ij->ji", alpha=x, dtype=torch.half, stream=stream), torch.Tensor)
    assert_type(cuttpy.transpose(weight), torch.Tensor)
    assert_type(cuttpy.rearrange([x, x], "n a -> a n"), torch.Tensor)
    assert_type(cuttpy.diagonal_grad(x, x.shape), torch.Tensor)
    assert_type(cuttpy.asfortranarray(x, torch.half), torch.Tensor)
    assert_type(cuttpy.transpose_inplace(x), torch.Tensor)
    assert_type(cuttpy.transpose_sum([(1, x, None), (2, weight, None)]), torch.Tensor)
    assert_type(cuttpy.transpose_many([x, weight], dtype=torch.half), list[torch.Tensor])
    assert_type(plan.execute(x), torch.Tensor)


def others(x: jax.Array, lazy: Array, labelled: xarray.DataArray, dataset: xarray.Dataset) -> None:
    assert_type(cuttpy.transpose(x, dtype=jax.numpy.bfloat16), jax.Array)
    assert_type(cuttpy.diagonal(x), jax.Array)
    assert_type(cuttpy.transpose(lazy, chunks=(10, -1)), Array)
    assert_type(cuttpy.diagonal(lazy), Array)
    assert_type(cuttpy.transpose(labelled, ("time", ...)), xarray.DataArray)
    assert_type(cuttpy.transpose(dataset), xarray.Dataset)
