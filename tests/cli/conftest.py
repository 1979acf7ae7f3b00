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
