import functools
import importlib.util
import os
import subprocess
import sys
import textwrap

import devices
import pytest
import tunings
from hypothesis import HealthCheck, settings

import cuttpy
from cuttpy._backends import autotune
from cuttpy._backends.cuda.devices import present

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run everything where the tests would sample")
    parser.addoption(
        "--require",
        action="extend",
        default=[],
        type=lambda text: text.replace(",", " ").split(),
        help="comma-separated modules whose tests must not skip",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(module): skips unless that module is installed")
    for module in config.getoption("--require"):
        if not importlib.util.find_spec(module):
            raise pytest.UsageError(f"{module} is required, but is not installed")


@functools.cache
def _gpu_count():
    try:
        return len(present())
    except cuttpy.BackendError:
        return 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _gpu_count():
        pytest.skip("needs a GPU")
    for marker in item.iter_markers("needs"):
        if not importlib.util.find_spec(marker.args[0]):
            pytest.skip(f"needs {marker.args[0]}")


def pytest_sessionfinish(session):
    required = session.config.getoption("--require")
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    reasons = [report.longrepr[2] for report in reporter.stats.get("skipped", [])] if reporter else []
    if any(module in reason for module in required for reason in reasons):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    reasons = [
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])
    ]
    for reason in sorted(set(reasons)):
        terminalreporter.line(f"{reasons.count(reason)} skipped: {reason}")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(autouse=True)
def _fresh_state():
    size = cuttpy.plan_cache.info().maxsize
    cuttpy.plan_cache.clear()
    yield
    cuttpy.plan_cache.resize(size)
    autotune.choices.clear()
    cuttpy.wisdom._unapplied.clear()


@pytest.fixture
def always_tiled(monkeypatch):
    """Small arrays would go to the generic kernel."""
    tunings.always_tile(monkeypatch)


@pytest.fixture
def emulated(monkeypatch):
    return devices.Emulated(monkeypatch)


@pytest.fixture(
    params=["cpu", "cpu-planned", "emulated", "emulated-tiled", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def device(request):
    if request.param == "emulated-tiled":
        request.getfixturevalue("always_tiled")
    if request.param == "cpu-planned":
        tunings.plan_at_first_sight(request.getfixturevalue("monkeypatch"))
    if request.param.startswith("emulated"):
        return request.getfixturevalue("emulated")
    return devices.Gpu() if request.param == "gpu" else devices.Host()


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, and gives what it printed. A free-threaded Python is told to use the
    GIL, so that it prints no warning about that."""

    def run(script, *, check=True, **environment):
        command = [sys.executable, "-P", "-c", textwrap.dedent(script)]
        done = subprocess.run(
            command,
            env=os.environ | {"PYTHON_GIL": "1"} | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run
