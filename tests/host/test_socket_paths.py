"""The shell reaches its session wherever the state folder and `TMPDIR` lie, though a socket's path must be short."""

import shlex
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from harness_core.testing.script import call
from support import HARNESS

LONG = "long" * 30
SHOW_PAGE = call("bash", command=f"echo $HARNESS_SESSION_SOCKET; {shlex.join(HARNESS)} wiki show library/tea")


@pytest.mark.parametrize("name", [LONG, "é" * 50, "with space " * 10], ids=["ascii", "bytes", "spaces"])
def test_a_long_state_path_with_a_long_tmpdir(home, monkeypatch, name):
    (temporary := home.folder / name / "tmp").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    home.reopen(state_dir=home.folder / name / "state")
    home.harness.wiki.save("library/tea", "Green tea.")
    result = home.result_of(SHOW_PAGE, allow=["bash"])
    assert "Green tea." in result
    folder = Path(result.splitlines()[0]).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    home.harness.close()
    assert not folder.exists() and not list(temporary.glob("harness-*"))


def test_a_state_folder_whose_file_system_holds_no_sockets(home, monkeypatch):
    def bind(self, address, bind=socket.socket.bind):
        if isinstance(address, str) and Path(address).is_relative_to(state):
            raise PermissionError("Operation not permitted")
        bind(self, address)

    with tempfile.TemporaryDirectory(dir="/tmp") as state:  # short, so that its length is not the reason
        monkeypatch.setattr(socket.socket, "bind", bind)
        home.reopen(state_dir=state)
        home.harness.wiki.save("library/tea", "Green tea.")
        assert "Green tea." in home.result_of(SHOW_PAGE, allow=["bash"])
        home.harness.close()
