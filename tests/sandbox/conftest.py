import os
import shutil
import subprocess

import pytest

from harness_core.sandbox import bubblewrap, interpreter, running
from harness_core.sandbox.shell import Access, Shell
from harness_core.worker.confine import landlock


class Box:
    """A session's shell on folders of the test's own: `work` is open, and `outside` and `home` are not."""

    def __init__(self, top, back_end):
        self.back_end = back_end
        self.work, self.outside, self.home = (top / name for name in ("work", "outside", "home"))
        for folder in (self.work, self.outside, self.home):
            folder.mkdir()
        self.access = Access(str(self.work), write=(str(self.work),))
        self.allowed, self.asked = set(), []
        self.shell = Shell(top / "cache", self._decide)

    def start(self, text, **changes):
        return self.shell.run(text, self.access._replace(**changes), os.environ)

    def __call__(self, text, **changes):
        """The output, with the exit status after it unless that is 0."""
        command = self.start(text, **changes)
        status = command.wait(120)
        return command.read() + (f"[{status}]" if status != 0 else "")

    def git(self, *words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(["git", *identity, *map(str, words)], cwd=self.work, check=True, capture_output=True)

    def _decide(self, destination, text):
        self.asked.append((str(destination), destination.is_private, text))
        return None if str(destination) in self.allowed else f"{destination} is not allowed."


@pytest.fixture
def patch_sandbox(monkeypatch):
    """Has a line of Python run first in the process that builds a sandbox."""

    def patch(line):
        start = "import runpy, sys; del sys.argv[0]; sys.path += sys.argv[1].split('\\n')"
        code = f"{start}; {line}; runpy.run_path(sys.argv[0], None, '__main__')"

        def patched(*words):
            command = interpreter.clean_python(*words)
            at = next(index for index, word in enumerate(command) if word.endswith("boot.py"))
            return [*command[:at], "-c", code, *command[at:]]

        monkeypatch.setattr(running, "clean_python", patched)

    return patch


@pytest.fixture(params=["bubblewrap", "bubblewrap 4", "Landlock", "Landlock 4", "Landlock 2"])
def box(request, tmp_path, monkeypatch, patch_sandbox):
    """In each back end. An older Landlock, as on Ubuntu 24.04 and Debian 12, is this one less its newer parts."""
    back_end, _, abi = request.param.partition(" ")
    if not (landlock.abi() and shutil.which("bwrap")) and not os.environ.get("CI"):
        pytest.skip("this system lacks Landlock or bubblewrap")
    if back_end == "Landlock":
        monkeypatch.setattr(bubblewrap, "program", lambda: None)
    if abi:
        older = min(int(abi), landlock.abi())
        patch_sandbox(f"from harness_core.worker.confine import landlock; landlock.abi = lambda: {older}")
    made = Box(tmp_path.resolve(), back_end)
    monkeypatch.setenv("HOME", str(made.home))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith(("XDG_", "GIT_"))]:
        monkeypatch.delenv(name)
    yield made
    made.shell.close()
