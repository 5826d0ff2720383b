"""A command that is interrupted while its sandbox is still being built."""

import subprocess
import time

from harness_core.host.shell import ShellProcess
from harness_core.testing.script import call
from support import eventually


def test_a_command_that_is_ended_as_it_starts_leaves_nothing_running(home, monkeypatch):
    start, delays = ShellProcess.__init__, iter(range(12))

    def start_and_kill(self, *args, **options):
        start(self, *args, **options)
        time.sleep(next(delays) / 2000)
        self.kill()

    monkeypatch.setattr(ShellProcess, "__init__", start_and_kill)
    command = f"sleep 25; echo {home.work}"
    home.run(*[call("bash", command=command, background=True)] * 12, "Done.", allow=["bash"])
    assert home.results()[-1] == "Started job 12."
    eventually(lambda: command not in subprocess.getoutput("ps -ww -A -o args="), 5)
