"""Every benchmark times cuttpy with pytest-benchmark, and what it is compared with between its rounds."""

from pathlib import Path

import catalogue
import pytest
import report

from cuttpy._backends.cpu import machine as host
from cuttpy._cli.peers import summarise
from cuttpy._cli.peers.host import seconds

RESULTS = Path(__file__).parent.parent / "results"
_rows, _comparisons, _notes = [], [], []


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a dozen cases, and none of the largest")
    parser.addoption(
        "--random", type=int, default=0, metavar="COUNT", help="random cases instead of the fixed ones"
    )
    parser.addoption(
        "--cliffs", type=int, default=0, metavar="COUNT", help="look for slow random problems instead"
    )
    parser.addoption("--seed", type=int, default=0)
    parser.addoption("--rounds", type=int, default=6)


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        option = metafunc.config.option
        fixed = catalogue.fixed_cases(option.quick) + catalogue.size_sweep() * (not option.quick)
        cases = catalogue.random_cases(option.random, option.seed) or fixed
        metafunc.parametrize("case", cases, ids=[f"{case.group}-{case.name}" for case in cases])


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if (item.path.name == "test_cliffs.py") == bool(config.option.cliffs)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and item.config.option.quick:
        pytest.skip("not in the quick subset")


@pytest.fixture
def notes():
    """Text for the summary."""
    return _notes


@pytest.fixture
def race(benchmark, request):
    """Takes the calls to compare, ours under "cuttpy", and gives each one's least seconds."""

    def run(calls, case=None, timer=seconds):
        best = dict.fromkeys(calls, float("inf"))
        done = 0

        def others():
            nonlocal done
            for name, call in calls.items():
                # One round is enough for a large case's peer that is this far behind another.
                peers = [
                    time for other, time in best.items() if not other.startswith(("copy", "stream", "cuttpy"))
                ]
                if (
                    not done
                    or not case
                    or best[name] < max(0.05, 2 * min(peers))
                    or name not in ("numpy", "torch")
                ):
                    best[name] = min(best[name], timer(call))
            done += 1

        benchmark.pedantic(calls["cuttpy"], setup=others, rounds=request.config.option.rounds)
        benchmark.extra_info["seconds"] = best
        if case:
            _rows.append(case._asdict() | {"seconds": summarise(best)})
        else:
            _comparisons.append((request.node.name.removeprefix("test_"), best))

    return run


def pytest_terminal_summary(terminalreporter):
    machine = f"{host.model()}, {host.native.get_threads()} threads"
    if _rows:
        terminalreporter.line(report.write(RESULTS, "cpu", machine, _rows))
        terminalreporter.line(f"\nEvery case, and the plot: {RESULTS}/cpu.md and cpu.png\n")
    for note in _notes:
        terminalreporter.line(note)
    for name, best in _comparisons:
        others = [
            f"{other} {time * 1e6:,.2f} µs ({time / best['cuttpy']:.2f}x)"
            for other, time in best.items()
            if other != "cuttpy"
        ]
        terminalreporter.line("; ".join([f"{name}: cuttpy {best['cuttpy'] * 1e6:,.2f} µs", *others]))
