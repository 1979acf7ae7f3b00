"""Every example in the docs runs."""

import doctest
import importlib
import inspect
import itertools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy
from cuttpy._backends.cuda.devices import import_cupy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# cuTT's own test cases, as its column-major dim and permutation.
CUTT_CASES = [
    ([43, 67], [1, 0]),
    ([5, 3, 2, 9, 14], [0, 1, 3, 2, 4]),
    *[
        pytest.param(*case, marks=pytest.mark.large)
        for case in [
            ([2097152, 2], [1, 0]),
            ([1305, 599, 88], [0, 2, 1]),
            ([24, 330, 64, 147], [1, 0, 2, 3]),
            ([5, 42, 75, 86, 57], [1, 3, 4, 2, 0]),
            ([24, 32, 16, 36, 43, 9], [5, 1, 4, 2, 3, 0]),
        ]
    ],
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def examples():
    """A block that imports cuttpy starts an example, and the blocks after it continue it."""
    for page in PAGES:
        scripts = []
        for block in blocks(page, "python"):
            scripts.append(block if "import cuttpy" in block else scripts.pop() + block)
        for number, script in enumerate(scripts, 1):
            marks = [
                pytest.mark.needs(name)
                for name in ("torch", "dask", "h5py", "netCDF4", "zarr", "xarray")
                if f"import {name}" in script
            ]
            yield pytest.param(
                script,
                marks=marks + [pytest.mark.gpu] * ("import cupy" in script),
                id=f"{page.stem}-{number}",
            )


@pytest.mark.parametrize("script", list(examples()))
def test_examples(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(script, {})


def test_command_line_examples(tmp_path):
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(ROOT / "docs/cli.md", "sh"))
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert np.load(tmp_path / "out.npy").shape == (3, 300, 200)


def modules_with_examples():
    package = Path(cuttpy.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if ">>> " in path.read_text("utf-8"):
            yield ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstrings(name):
    module = importlib.import_module(name)
    found = doctest.DocTestParser().get_doctest(
        Path(module.__file__).read_text().replace('"""', "\n"), dict(vars(module)), "", "", 0
    )
    failed, attempted = doctest.DocTestRunner().run(found)
    assert attempted
    assert not failed


def test_the_listed_signatures_are_the_real_ones():
    listed = " ".join(blocks(ROOT / "docs/api.md", "text")[0].split())
    for name in cuttpy.__all__:
        if name in ("Plan", "BatchPlan", "plan_cache", "wisdom", "virtual", "BackendError"):
            assert name in listed
            continue
        parameters = inspect.signature(getattr(cuttpy, name)).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        assert f"{name}{bare}" in listed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


@pytest.fixture(scope="module")
def guide():
    exec("".join(blocks(ROOT / "docs/migrating.md", "python")[:2]), names := {})
    return names


def check_through_the_guide(guide, where, dim, permutation, size):
    data = random_bytes((np.prod(dim),), f"u{size}")
    expected = data.reshape(dim, order="F").transpose(permutation).ravel("F")
    spec, plan = guide["cutt_plan"](dim, permutation, f"float{8 * size}", where)
    if where == "cpu":
        result = plan.execute(data.view(spec.dtype).reshape(spec.shape)).view(data.dtype).ravel()
    else:
        cupy = import_cupy()
        idata, odata = cupy.asarray(data), cupy.empty(data.shape, data.dtype)
        guide["cutt_execute"](spec, plan, idata.data.ptr, odata.data.ptr)
        result = odata.get()
    assert_same(result, expected)


each_place = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@each_place
@pytest.mark.parametrize(("dim", "permutation"), CUTT_CASES, ids=str)
def test_cutts_cases_through_the_guide(guide, where, dim, permutation, full):
    if np.prod(dim) > 10**8 and not full:
        pytest.skip("runs with --full")
    for size in (4, 8) if full or np.prod(dim) < 10**7 else (4,):
        check_through_the_guide(guide, where, dim, permutation, size)


@each_place
def test_cutts_permutations_through_the_guide(guide, where, full):
    cases = [list(each) for rank in range(2, 8) for each in itertools.permutations(range(rank))]
    for permutation in cases if full else [*cases[:32], *cases[32 :: 29 if where == "cpu" else 5880]]:
        rank = len(permutation)
        check_through_the_guide(
            guide,
            where,
            [2 + (14 if where == "cpu" or full else 6) * r // rank for r in range(rank)],
            permutation,
            4,
        )
