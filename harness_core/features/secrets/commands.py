"""`harness secrets`."""

from typing import Any

import click

from harness_core.cli.given import read_secret
from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, print_table, say
from harness_core.plugins.attachments import Scope


@click.group("secrets")
def command() -> None:
    """Keep secrets for the agent's shell commands.

    A command that names $NAME or $SECRET_NAME gets the value, and no other does. Values are redacted from every result.

    \b
      harness secrets set GITHUB_TOKEN
      gh auth token | harness secrets set GITHUB_TOKEN --agent release
      harness secrets list
    """


@command.command("set")
@click.argument("name")
@click.argument("value", required=False)
@caller_options
@json_option
@click.pass_obj
def set_(invocation: Invocation, /, name: str, value: str | None, as_json: bool, **scope: Any) -> None:
    """Store a secret, for everyone unless an option says otherwise.

    Leave VALUE out to type it unseen or pipe it in, which keeps it out of your shell's history.

    \b
      harness secrets set GITHUB_TOKEN --project . < token.txt
    """
    secrets = invocation.harness.secrets
    stored = secrets.set(name, read_secret(f"Value of {name}") if value in (None, "-") else value or "", Scope(**scope))
    print_json(stored) if as_json else say(f"Stored {name}. A command that names ${name} gets it.")


@command.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """Show the names, never the values.

    \b
      harness secrets list --json
    """
    secrets = invocation.harness.secrets.list()
    if as_json:
        return print_json(secrets)
    rows = [(secret.name, _whom(secret.scope)) for secret in secrets]
    return print_table(("SECRET", "FOR"), rows) if rows else say("No secrets. Run: harness secrets set NAME")


@command.command()
@click.argument("name")
@click.pass_obj
def remove(invocation: Invocation, name: str) -> None:
    """Forget a secret.

    \b
      harness secrets remove GITHUB_TOKEN
    """
    invocation.harness.secrets.remove(name)
    say(f"Removed {name}.")


def _whom(scope: Scope) -> str:
    if scope.agent_id:
        return f"the agent {scope.agent_id}"
    return f"the project {scope.project_id}" if scope.project_id else "everyone"
