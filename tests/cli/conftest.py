import signal
import sys

import pytest

from cuttpy._cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `cuttpy ...` in tmp_path, and gives its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["cuttpy", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        code = stopped.value.code
        return (1, code) if isinstance(code, str) else (code or 0, capsys.readouterr().out)

    return run


@pytest.fixture
def refused(command, tmp_path):
    """Runs `cuttpy transpose ...`, which must fail with one line and change no file, and gives that line."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*words):
        before = contents()
        status, message = command("transpose", *words)
        assert (status, message.count("\n")) == (1, 0)
        assert contents() == before
        return message

    return run


@pytest.fixture
def transpose(command):
    """Runs `cuttpy transpose ...`, which must succeed. Its words may come as one string."""

    def run(*words):
        assert command("transpose", *words[0].split(), *words[1:]) == (0, "")

    return run
