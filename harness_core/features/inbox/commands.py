"""`harness inbox`."""

from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import json_option, names_from
from harness_core.command_kit.output import Output, Table, report
from harness_core.display.amounts import local_time
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.features.inbox.methods import Accepted, ItemView


def _item_ids(harness: Harness) -> list[str]:
    return [item.id for item in harness.inbox.list()]


def _by(item: ItemView) -> str:
    return f"{item.by}, for {item.user_id}" if item.user_id else item.by


command = MethodGroup(
    "inbox",
    "Accept or reject what agents propose. That may be a fact, a change to a page, or a plugin.",
    example=("harness inbox list", "harness inbox show ID", "harness inbox accept ID"),
    default="list",
    completions={"id": _item_ids},
)


@command.method("inbox.list", example="harness inbox list --json")
def list_(items: list[ItemView]) -> Output:
    """List the items that wait."""
    rows = [(item.id, item.kind, _by(item), item.title) for item in items]
    return Table(("ID", "KIND", "BY", "TITLE"), rows, "The Inbox is empty.")


@command.method("inbox.show", example="harness inbox show ID")
def show(item: ItemView) -> Output:
    """Show an item, its evidence, and a diff of what accepting it would change."""
    lines = [item.title, f"Proposed by {_by(item)} at {local_time(item.created_at)}. {item.reason}"]
    if evidence := item.evidence:
        lines.append(f'Evidence, from {evidence.source} in run {evidence.run_id}: "{evidence.quote}"')
    return "\n".join([*map(one_line, lines), "", item.diff or ""])


@command.method("inbox.accept", example="harness inbox accept ID")
def accept(done: Accepted) -> Output:
    if done.kind != "plugin":
        return f"Saved {done.target}."
    steps = (f"  harness plugins {step} {done.target}" for step in ("trust", "attach"))
    return "\n".join([f"Added the plugin {done.target}. It does not run until you run:", *steps])


@command.command()
@click.argument("id", shell_complete=names_from(_item_ids))
@json_option
@click.pass_obj
def reject(invocation: Invocation, id: str, as_json: bool) -> None:
    """Drop an item.

    \b
      harness inbox reject ID
    """
    invocation.harness.inbox.reject(id)
    report({"id": id}, f"Rejected {id}.", as_json)
