"""What the tests share."""

import json
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

from harness_core.storage.files import is_settled
from harness_core.testing.kit import Kit
from harness_core.testing.projects import write_plugin

ROOT = Path(__file__).parents[1]
HARNESS = [sys.executable, "-P", "-m", "harness_core"]
PRELUDE = "import os, sys, time\nfrom hookspecs import *\n"
STUCK = "(ctx.data_dir / 'stuck').touch()"
"""A statement for a plugin that is about to hang. See the fixture `skip_ahead`."""


class Home(Kit):
    def settings(self, text):
        (self.data / "config").mkdir(exist_ok=True)
        (self.data / "config/settings.toml").write_text(text)

    def project(self, name, code, manifest=None, files=None):
        """A plugin's source folder. Its code has `os`, `sys`, `time` and all of `hookspecs` imported."""
        return write_plugin(self.folder / "sources", name, PRELUDE + dedent(code), manifest, files)

    def plugin(self, name, code, manifest=None, files=None):
        """Write, install, trust and attach a plugin."""
        return self.activate(self.project(name, code, manifest, files))

    def cli(self, *words, input="", expect=0):
        done = subprocess.run([*HARNESS, *map(str, words)], input=input, capture_output=True, text=True, timeout=120)
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback (most" not in done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.cli(*words, "--json", **options).stdout)

    def part(self, kind):
        """One of the harness's own objects, by its type."""
        return self.harness._container.get(kind)

    def stored_text(self):
        """All that is stored under the data root."""
        return "".join(path.read_text(errors="replace") for path in self.data.rglob("*") if path.is_file())


def eventually(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause := min(2 * pause, 0.02))
    return value


def wait_until_settled(folder):
    """Wait until a cache would trust the stamps of the files, which it does not while they are new."""
    newest = max(path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*")))
    eventually(lambda: is_settled(newest, time.time_ns()))


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")
