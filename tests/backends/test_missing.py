"""With part of CUDA missing, host arrays work and a CUDA request says what to install."""

import pytest

SCRIPT = """
import cuttpy
assert cuttpy.transpose([[1, 2]]).tolist() == [[1], [2]]
try:
    cuttpy.plan(cuttpy.ArraySpec((4, 4), "f4", device={device!r})).lower(0, 1024)
except cuttpy.BackendError as error:
    print(error)
"""


@pytest.mark.parametrize("device", ["cuda", "sm_90"])
def test_no_cupy(python, device):
    printed = python("import sys; sys.modules['cupy'] = None" + SCRIPT.format(device=device))
    assert "needs CuPy" in printed
    assert ".[cuda13]" in printed


@pytest.mark.needs("cupy")
def test_no_driver_or_no_device(python):
    assert "install NVIDIA's driver" in python(SCRIPT.format(device="cuda"), CUDA_VISIBLE_DEVICES="")


def test_a_missing_native_module_is_an_error(python):
    printed = python("import sys; sys.modules['cuttpy._cuttpy_native'] = None; import cuttpy", check=False)
    assert "BackendError: cuttpy's native module is missing" in printed


def test_importing_cuttpy_imports_no_other_array_library(python):
    script = (
        "import sys, cuttpy; print({'cupy', 'torch', 'jax', 'dask', 'typer', 'ml_dtypes'} & set(sys.modules))"
    )
    assert python(script) == "set()\n"
