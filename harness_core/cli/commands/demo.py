"""`harness demo`."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

import click

from harness_core.errors import HarnessError
from harness_core.sandbox import process
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.projects import write_plugin
from harness_core.testing.script import Script, call

_PLUGIN = """\
from hookspecs import Deny, hookimpl


@hookimpl(tools=["bash"])
def tool_gate(call):
    if "--force" in call.args["command"]:
        return Deny("Force pushes are not allowed here.")
"""


@click.command("demo")
def command() -> None:
    """See a plugin installed, trusted and at work. It needs no key, and changes nothing of yours.

    \b
      harness demo
    """
    script = Script(call("bash", command="echo pretending to git push --force"), lambda result: f"I was told: {result}")
    with tempfile.TemporaryDirectory(prefix="harness-demo-") as home, ChatServer(script) as server:
        environment = os.environ | {"HARNESS_HOME": home, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        work = Path(home, "work")
        write_plugin(work, "no-force-push", _PLUGIN)

        def harness(*words: str, expect: int = 0) -> None:
            click.secho(f"$ harness {shlex.join(words)}", fg="cyan")
            sys.stdout.flush()
            command = [sys.executable, "-P", "-m", "harness_core", *words]
            step = process.start(command, cwd=work, env=environment, stdout=1, stderr=1, own_group=False)
            try:
                status = step.wait()
            finally:
                process.kill(step, grace=1)
            if status != expect:
                raise HarnessError(f"That step exited with {status}, not {expect}.")

        turn = ("run", "Push my work", "--model", "openai-chat:scripted", "--allow", "bash(echo *)")
        _step("The model here is scripted: it always tries one command, then repeats the result. All else is real.")
        click.echo(f"A stranger's plugin, no-force-push:\n\n{_PLUGIN}")
        _step("1. Installed and attached, it does not run until you trust it. It is a guard, so no turn starts.")
        harness("plugins", "install", "./no-force-push")
        harness("plugins", "attach", "no-force-push")
        harness(*turn, expect=3)
        _step("2. Trusted, it runs in a process of its own and refuses the command.")
        harness("plugins", "trust", "no-force-push", "--yes")
        harness(*turn)
        _step("3. One byte is added to its code. Trust ends, and no turn starts until you look at the guard again.")
        with Path(home, "state/installed/no-force-push/no_force_push/__init__.py").open("a") as source:
            source.write("\n")
        harness(*turn, expect=3)
        harness("plugins", "trust", "no-force-push", "--yes")
        harness(*turn)


def _step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
