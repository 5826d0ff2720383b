"""The options that `harness run` and `harness terminal` share."""

from collections.abc import Callable
from typing import Any

import click

from harness_core.cli.invocation import Invocation, caller_options
from harness_core.errors import NotFound

_OPTIONS = (
    click.option("--model", "-m", metavar="PROVIDER:NAME", help="[default: $HARNESS_MODEL, or model in settings.toml]"),
    click.option("--account", "account_id", metavar="NAME", help="Use this account, from now on in this session."),
    click.option("--session", "session_id", metavar="ID", help="Continue this session, or start it."),
    click.option(
        "--continue", "-c", "latest", is_flag=True, help="Continue the latest session of this folder and agent."
    ),
    caller_options,
    click.option("--allow", metavar="RULE", multiple=True, help="Approve TOOL or TOOL(PATTERN) for this run."),
    click.option("--deny", metavar="RULE", multiple=True, help="Refuse it for this run, whatever allows it."),
    click.option(
        "--unattended", is_flag=True, help="Nobody is watching: never ask, and run only plugins allowed for that."
    ),
    click.option("--attach", "attachments", metavar="FILE", multiple=True, help="Copy a file or URL to attachments/."),
    click.option("--plugin", "plugins", metavar="DIR", multiple=True, help="Trust this plugin's folder for this run."),
    click.option("--locked", metavar="FILE", help="Run exactly the plugins of this lock file, or fail."),
    click.option("--timeout", type=float, metavar="S", help="Stop a turn after this many seconds."),
)


def turn_options[F: Callable[..., Any]](function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def run_arguments(
    invocation: Invocation, /, agent_id: str | None, project_id: str | None, latest: bool, **options: Any
) -> dict[str, Any]:
    """The options, as `sessions.run` takes them."""
    from hookspecs import Caller

    if latest and not options["session_id"]:
        options["session_id"] = _latest(invocation, agent_id)
    return options | {"caller": Caller(agent_id=agent_id, project_id=project_id)}


def _latest(invocation: Invocation, agent_id: str | None) -> str:
    for session in invocation.harness.sessions.list(".", agent_id=agent_id):
        if session.caller.agent_id == agent_id:
            return session.id
    raise NotFound("This folder has no session to continue.", "Run: harness sessions list --all")
