"""What every subcommand is given, and the options that several share."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.output import print_json, say
from harness_core.errors import HarnessError, Refused

if TYPE_CHECKING:
    from harness_core.api.harness import Harness


class Invocation:
    data: str | None = None
    state: str | None = None
    debug = False

    @property
    def in_session(self) -> bool:
        """Whether this runs in an agent's shell, and has not been pointed at another home."""
        same_home = os.environ.get("HARNESS_SESSION_HOME") == os.environ.get("HARNESS_HOME", "")
        return same_home and self.state is None

    def ask_session(self, name: str, args: dict[str, Any] | None = None) -> Any:
        from harness_core.cli.session_client import ask_session

        path, token = (os.environ.get(f"HARNESS_SESSION_{part}", "") for part in ("SOCKET", "TOKEN"))
        return ask_session(path, token, name, {key: value for key, value in (args or {}).items() if value is not None})

    def call_tool(self, name: str, args: dict[str, Any], as_json: bool = False) -> None:
        """In an agent's shell: call one of the turn's tools, through the gate, and print what the model would read."""
        result = self.ask_session(name, args)
        if as_json:
            print_json(result)
        if result["isError"]:
            raise HarnessError(result["text"])
        if not as_json:
            say(result["text"])

    @cached_property
    def harness(self) -> Harness:
        return self.open()

    def open(self, **options: Any) -> Harness:
        """Make `harness` with these options."""
        if self.in_session:
            raise Refused(
                "This command is for a person, and does not work from an agent's shell.",
                "Here you can use: harness wiki, harness memory, harness apps list|show|call, harness plugins list",
            )
        from harness_core.api.harness import Harness

        self.harness = Harness(self.data, self.state, **options)
        return self.harness

    def close(self) -> None:
        if "harness" in vars(self):
            self.harness.close()


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def caller_options[F: Callable[..., Any]](function: F) -> F:
    """Adds `agent_id` and `project_id`."""
    project_help = "The project; '.' is the one here. [default: the working folder's repository]"
    function = click.option("--project", "project_id", metavar="ID", callback=project_named, help=project_help)(
        function
    )
    return click.option("--agent", "agent_id", metavar="ID", help="The agent.")(function)


def product_options[F: Callable[..., Any]](function: F) -> F:
    """Adds `name` and `builtins`."""
    folder, builtins_help = click.Path(exists=True, file_okay=False), "A folder with skills/, prompts/ and rules/."
    function = click.option("--builtins", type=folder, multiple=True, help=builtins_help)(function)
    return click.option("--name", default="harness", help="What the model is told that it is.")(function)


def project_named(ctx: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value != ".":
        return value
    from harness_core.storage.walk import repository_of

    if (repository := repository_of(Path.cwd())) is None:
        raise click.BadParameter("this folder is not in a git repository")
    return str(repository)
