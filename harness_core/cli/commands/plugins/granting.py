"""`grant`, `revoke` and `retry`."""

from typing import Any

import click
import msgspec

from harness_core.cli.commands.plugins.group import command, report
from harness_core.cli.invocation import Invocation, json_option
from harness_core.errors import NotFound, UsageError
from harness_core.plugins.plugin import Permissions, Setting
from harness_core.plugins.settings import checked
from harness_core.plugins.trusting.grants import NOTHING


@command.command()
@click.argument("id")
@click.argument("assignments", metavar="PERMISSION=VALUE…", nargs=-1, required=True)
@json_option
@click.pass_obj
def grant(invocation: Invocation, id: str, assignments: tuple[str, ...], as_json: bool) -> None:
    """Let a plugin reach more than it declared.

    \b
      harness plugins grant notes read=~/notes write=~/notes/inbox
      harness plugins grant notes network=true exec=true env=GITHUB_TOKEN
      harness plugins grant notes workspace=write connections=github model=true
    """
    report(invocation.harness.plugins.grant(id, _permissions(id, assignments)), "Granted that to", as_json)


@command.command()
@click.argument("id")
@click.argument("assignments", metavar="[PERMISSION=VALUE…]", nargs=-1)
@json_option
@click.pass_obj
def revoke(invocation: Invocation, id: str, assignments: tuple[str, ...], as_json: bool) -> None:
    """Take permissions away, granted or declared. With none named, take back all grants.

    \b
      harness plugins revoke notes network=true
      harness plugins revoke notes
    """
    permissions = _permissions(id, assignments) if assignments else None
    report(
        invocation.harness.plugins.revoke(id, permissions),
        "Took that back from" if assignments else "Took back all grants from",
        as_json,
    )


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def retry(invocation: Invocation, id: str, as_json: bool) -> None:
    """End a plugin's pause, and deliver its parked and waiting events.

    \b
      harness plugins retry run-journal
    """
    report(invocation.harness.plugins.retry(id), "Retried", as_json, must_load=True)


def _permissions(id: str, assignments: tuple[str, ...]) -> Permissions:
    values: dict[str, Any] = {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        if (name := name.strip().lower()) not in (known := Permissions.__struct_fields__):
            raise UsageError(NotFound.among("permission", name, known).message, f"There are: {', '.join(known)}.")
        if isinstance(default := getattr(NOTHING, name), tuple):
            is_one_path = name in ("read", "write") and not text.startswith("[")
            values[name] = [*values.get(name, ()), *([text] if is_one_path else checked(name, Setting("list"), text))]
        elif default is None:
            values[name] = text.lower()
        elif checked(name, Setting("boolean"), text or "true"):
            values[name] = True
        else:
            raise UsageError("A grant only adds.", f"To take one back, run: harness plugins revoke {id} {name}=true")
    try:
        return msgspec.convert(values, Permissions)
    except msgspec.ValidationError as error:
        raise UsageError(f"Wrong permission: {error}.", "Run: harness plugins grant --help") from error
