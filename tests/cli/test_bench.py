import json
from math import prod

import numpy as np
import pytest

from cuttpy._cli import suite
from cuttpy._cli.peers import Contender, device, host


@pytest.fixture
def quick(monkeypatch):
    """One round, with no pauses and no peer that takes seconds to import."""
    monkeypatch.setattr("cuttpy._cli.bench.ROUNDS", 1)
    monkeypatch.setattr(host, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(host, "LEAST_SECONDS", 0)
    monkeypatch.setattr(host, "find_spec", lambda name: None)


@pytest.mark.parametrize("nbytes", [70_000_000, 270_000_000])
def test_the_cases_have_about_the_size_asked_for(nbytes):
    for case in suite.cases(nbytes):
        assert nbytes / 4 < prod(case.shape) * np.dtype(case.dtype).itemsize <= nbytes, case


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_suite(command, quick, where):
    status, printed = command("bench", "--suite", "--megabytes", "0.1", "--device", where, "--json")
    cases = json.loads(printed)["cases"]
    assert (status, len(cases)) == (0, 21)
    for case in cases:
        assert {"copy", "cuttpy", "numpy" if where == "cpu" else "cupy"} <= case["results"].keys()
        assert case["results"]["best variant"]["share_of_copy"] == max(case["variants"].values())
    assert ("textbook tile" in cases[2]["results"]) == (where == "cuda")


def test_the_table_is_markdown_and_a_wrong_result_fails_only_its_case(command, quick, monkeypatch):
    def contenders(x, axes, real=host.contenders):
        wrong = {"cuttpy": Contender(lambda: None, lambda: x)} if x.dtype == "complex128" else {}
        return real(x, axes) | wrong | {"peer": Contender(lambda: None, lambda: x[:1])}

    monkeypatch.setattr(host, "contenders", contenders)
    status, printed = command("bench", "--suite", "--megabytes", "0.1")
    rows = [line for line in printed.splitlines() if line.startswith("|")]
    assert (status, len(rows)) == (1, 2 + 20 + 2)
    assert len({(len(row), row.count("|")) for row in rows}) == 1
    assert "peer was left out where it failed: peer gave wrong bytes" in printed
    assert printed.endswith("FAILED: rank 4, complex: cuttpy gave wrong bytes\n")


def test_options_that_do_not_fit_together(command):
    for words in [], ["--suite", "--shape", "3,4"], ["--shape", "3,4", "--megabytes", "1"]:
        assert command("bench", *words)[0] == 2
    assert "must be a positive number" in command("bench", "--suite", "--megabytes", "0")[1]
    assert "is an architecture" in command("bench", "--suite", "--device", "sm_90")[1]


@pytest.mark.parametrize(
    ("shape", "axes", "matrices"),
    [
        ((5, 7), (1, 0), (1, 5, 7)),
        ((2, 3, 4, 5), (0, 2, 3, 1), (2, 3, 20)),
        ((4, 1, 6, 3), (3, 1, 0, 2), (1, 24, 3)),
        ((2, 3, 4), (2, 1, 0), None),
        ((2, 3, 4), (1, 0, 2), None),
        ((2, 3), (0, 1), None),
    ],
)
def test_which_problems_the_textbook_tile_takes(shape, axes, matrices):
    assert device.as_matrices(shape, axes) == matrices


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_the_textbook_tile_is_right(command, dtype):
    words = "bench", "--shape", "3,45,70", "--axes", "0,2,1", "--dtype", dtype, "--device", "cuda", "--json"
    assert "textbook tile" in json.loads(command(*words)[1])["results"]
