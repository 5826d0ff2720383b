import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings
from packages import index  # noqa: F401

from harness_core.host.call_context import Clock
from support import ROOT, Home, eventually

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if os.environ.get("HARNESS_SOAK"):
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session", autouse=True)
def spare_the_disk(tmp_path_factory):
    """Waiting for a busy disk is what stalls a test longest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # tests crash processes, never the machine
        # A pytest that a test starts would otherwise delete what earlier runs of this suite left.
        patch.setenv("PYTEST_DEBUG_TEMPROOT", str(tmp_path_factory.mktemp("inner")))
        yield


@pytest.fixture(scope="session", autouse=True)
def installed_command():
    """`harness` is on the path, as it is for a user, whether or not the virtual environment is active."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A throwaway harness and working folder, whose model is a script on a loopback server."""
    with Home.opened(tmp_path, monkeypatch) as made:
        monkeypatch.setenv("HARNESS_SEMANTIC", "off")  # in case the extra is installed
        yield made


@pytest.fixture
def skip_ahead(home, monkeypatch):
    """After `skip_ahead()`, the clock of hooks jumps to just short of their limit whenever a plugin runs `STUCK`.

    A low limit would do as well, but on a busy machine it also ends the hooks that the test needs to succeed.
    """
    now = Clock.now

    def skip_ahead(seconds=29.8):
        jumps = []

        def later(clock):
            for mark in home.state.glob("plugin-data/*/stuck"):
                with suppress(FileNotFoundError):
                    mark.unlink()
                    jumps.append(seconds)
            return now(clock) + sum(jumps)

        monkeypatch.setattr(Clock, "now", later)

    return skip_ahead


@pytest.fixture
def caseless(tmp_path):
    """An empty folder whose file system ignores letter case."""
    if not (shutil.which("fusermount3") and os.access("/dev/fuse", os.W_OK)):
        pytest.skip("this system lacks FUSE")
    store, top = (tmp_path.resolve() / name for name in ("store", "drive"))
    for folder in (store / "project", top):
        folder.mkdir(parents=True)
    with subprocess.Popen([sys.executable, "-I", ROOT / "tests/caseless.py", store, top]) as server:
        try:
            eventually(lambda: os.path.ismount(top) or server.poll() is not None)
            yield top / "project"
        finally:
            server.terminate()


@pytest.fixture
def port():
    """For a server in another process. It is bound and not listening, so that can take it and no other test gets it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
