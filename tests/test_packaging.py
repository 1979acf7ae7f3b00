"""Installed copies work away from the checkout. Each needs a build, so they run with --full."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CHECK = """
import sys, cuttpy
assert cuttpy.__file__.startswith(sys.prefix)
assert cuttpy.transpose([[1, 2]]).tolist() == [[1], [2]]
print(cuttpy.plan(cuttpy.ArraySpec((999, 999), "f4", device="sm_90")).lower(0, 1 << 30)[0].entry)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_an_installed_copy(source, full, tmp_path):
    if not full:
        pytest.skip("runs with --full")
    venv.create(tmp_path / "venv", with_pip=True)

    def python(*arguments):
        command = [tmp_path / "venv/bin/python", *arguments]
        return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout

    url = f"git+{ROOT.as_uri()}"
    if source == "sdist":
        python("-m", "pip", "install", "build")
        python("-m", "build", "--outdir", tmp_path, ROOT)  # it builds the wheel from the sdist
        url = next(tmp_path.glob("*.whl")).as_uri()
    python("-m", "pip", "install", url, "cupy-cuda13x", "cuda-toolkit[cudart,nvrtc]==13.*")
    assert python("-c", CHECK) == "tiled\n"
    assert next(tmp_path.glob("venv/lib/*/site-packages/cuttpy/py.typed"))
