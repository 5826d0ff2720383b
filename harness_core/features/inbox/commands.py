"""`harness inbox`."""

import click

from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say
from harness_core.display.safe import one_line


@click.group("inbox", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Review what agents have proposed: things to remember, changes to pages, and plugins.

    \b
      harness inbox list
      harness inbox show ID
      harness inbox accept ID
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_)


@command.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """List the items that wait.

    \b
      harness inbox list --json
    """
    items = invocation.harness.inbox.list()
    if as_json:
        return print_json(items)
    rows = [(item.id, item.kind, item.by, item.title) for item in items]
    return print_table(("ID", "KIND", "BY", "TITLE"), rows) if rows else say("The Inbox is empty.")


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def show(invocation: Invocation, id: str, as_json: bool) -> None:
    """Show an item, its evidence, and a diff of what accepting it would change.

    \b
      harness inbox show ID
    """
    item = invocation.harness.inbox.show(id)
    if as_json:
        return print_json(item)
    lines = [item.title, f"Proposed by {item.by} at {item.created_at[:16]} UTC. {item.reason}"]
    if evidence := item.evidence:
        lines.append(f'Evidence, from {evidence.source} in run {evidence.run_id}: "{evidence.quote}"')
    return say("\n".join([*map(one_line, lines), "", item.diff or ""]))


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def accept(invocation: Invocation, id: str, as_json: bool) -> None:
    """Make the change. A plugin must then still be trusted and attached.

    \b
      harness inbox accept ID
    """
    done = invocation.harness.inbox.accept(id)
    if as_json:
        return print_json(done)
    if done.kind != "plugin":
        return say(f"Saved {done.target}.")
    steps = (f"  harness plugins {step} {done.target}" for step in ("trust", "attach"))
    return say("\n".join([f"Added the plugin {done.target}. It does not run until you run:", *steps]))


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def reject(invocation: Invocation, id: str, as_json: bool) -> None:
    """Drop an item.

    \b
      harness inbox reject ID
    """
    invocation.harness.inbox.reject(id)
    print_json({"id": id}) if as_json else say(f"Rejected {id}.")
