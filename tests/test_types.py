"""Type checkers accept the programs in tests/typing, and find the mistakes that are marked there."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cuttpy

PROGRAMS, SOURCE = Path(__file__).parent / "typing", str(Path(cuttpy.__file__).parent.parent)


@pytest.fixture(params=["with_numpy.py", "with_others.py"])
def program(request, full, tmp_path):
    if request.param == "with_others.py":
        if not full:
            pytest.skip("runs with --full")
        for module in "torch", "jax", "dask", "xarray":
            pytest.importorskip(module)
    (tmp_path / "program.py").write_text((PROGRAMS / request.param).read_text())
    return tmp_path / "program.py"


def check(program, *command, **environment):
    done = subprocess.run(
        [sys.executable, "-m", *command, program.name],
        cwd=program.parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.needs("mypy")
def test_mypy(program):
    check(program, "mypy", "--strict", "--follow-imports=silent", MYPYPATH=SOURCE)


@pytest.mark.needs("pyright")
def test_pyright(program):
    settings = {
        "typeCheckingMode": "strict",
        "reportUnnecessaryTypeIgnoreComment": True,
        "extraPaths": [SOURCE],
    }
    program.with_name("pyrightconfig.json").write_text(json.dumps(settings))
    check(program, "pyright", "--pythonpath", sys.executable, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")


def test_the_stub_has_the_extensions_names():
    """If not, run `python3 dev.py stub`."""
    from cuttpy._request.native import native

    def names(body):
        found = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        found |= {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
        return found | {node.targets[0].id for node in body if isinstance(node, ast.Assign)}

    def public(names):
        return {name for name in names if not name.startswith("_")}

    body = ast.parse(Path(cuttpy.__file__).with_name("_cuttpy_native.pyi").read_text()).body
    assert public(names(body)) == public(vars(native))
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.bases:
            assert public(names(node.body)) == public(vars(getattr(native, node.name)))
