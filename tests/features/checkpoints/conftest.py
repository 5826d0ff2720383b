import os
import stat
import subprocess

import pytest

from harness_core.sandbox.running import Sandbox
from harness_core.testing.script import call
from support import wait_until_settled


class Project:
    """A working folder, with a session `s` in it."""

    def __init__(self, home, top):
        self.home, self.top, self.id = home, top, "s"

    @property
    def sessions(self):
        return self.home.harness.sessions

    def sh(self, command, check=True):
        """What the person types."""
        return subprocess.run(command, shell=True, cwd=self.top, check=check, capture_output=True, text=True).stdout

    def commit(self, setup="", init=""):
        self.sh(f"git init -q {init} && {setup or 'true'} && git add -A && git commit -qm first")
        wait_until_settled(self.top)  # so that files are borrowed from git, as in a real repository

    def turn(self, *steps, prompt="go", **options):
        """A text is a shell command. The result is the run's id."""
        calls = [call("bash", command=step) if isinstance(step, str) else step for step in steps]
        options = {"session_id": self.id, "allow": ["*"], "cwd": self.top, **options}
        run = self.home.run(*calls, "Done.", prompt=prompt, **options)
        assert run.status == "done" and not run.denied, run
        return run.run_id

    def rewind(self, run_id, **options):
        return self.sessions.rewind(self.id, run_id, **options)

    def read(self, name):
        return (self.top / name).read_text()

    def said(self):
        return [message.text for message in self.sessions.get(self.id).messages]

    def state(self):
        """The mode and the content of all but `.git`."""
        found = {}
        for folder, folders, files in os.walk(self.top):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (self.top / folder / name for name in (*folders, *files) if name != ".git"):
                mode = path.lstat().st_mode
                content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(self.top))] = oct(mode), content
        return found


@pytest.fixture
def without_notices(monkeypatch):
    """As on macOS, where each turn's first command takes a look at the whole repository."""
    monkeypatch.setattr(Sandbox, "notices", lambda self: None)


@pytest.fixture
def project(home, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Person")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "person@example.com")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr("harness_core.features.checkpoints.recorder._LONG_CALL", 600)  # on a busy machine, any is long
    return Project(home, home.work)
