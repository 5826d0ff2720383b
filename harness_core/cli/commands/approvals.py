"""`harness approvals`."""

from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.invocation import Invocation, json_option, project_named
from harness_core.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from harness_core.agent.tools.approvals import Approval, RuleEffect


@click.group("approvals", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Standing rules for tool calls, on this device. Deny rules win.

    \b
      harness approvals allow 'bash(git add *)' --project .
      harness approvals deny 'bash(git push *)'
      harness approvals remove 'bash(git add *)'
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_)


@command.command("list")
@click.option("--session", "session_id", metavar="ID", help="Also list what was approved for this session.")
@json_option
@click.pass_obj
def list_(invocation: Invocation, session_id: str | None, as_json: bool) -> None:
    """List the rules.

    \b
      harness approvals list --session fix
    """
    approvals = invocation.harness.approvals.list(session_id)
    if as_json:
        print_json(approvals)
    elif approvals:
        print_table(["ID", "EFFECT", "RULE", "FOR"], [[one.id, one.effect, one.rule, _scope(one)] for one in approvals])
    else:
        say("No rules are saved. To add one, run: harness approvals allow RULE")


def _adding(effect: RuleEffect, help: str) -> None:
    @command.command(effect, help=f"{help}\n\n\b\n  harness approvals {effect} 'bash(git push *)' --project .")
    @click.argument("rule")
    @click.option("--agent", "agent_id", metavar="ID", help="Only for this agent.")
    @click.option("--actor", metavar="ID", help="Only for this actor.")
    @click.option("--project", "project_id", metavar="ID", callback=project_named, help="Only there; '.' is this one.")
    @json_option
    @click.pass_obj
    def add(invocation: Invocation, /, rule: str, as_json: bool, **scope: Any) -> None:
        approval = invocation.harness.approvals.add(rule, effect, **scope)
        if as_json:
            print_json(approval)
        else:
            say(f"Saved: {effect} {approval.rule} for {_scope(approval)}.")


_adding("allow", "Approve TOOL or TOOL(PATTERN) from now on.")
_adding("deny", "Refuse TOOL or TOOL(PATTERN), whatever else allows it.")


@command.command("remove")
@click.argument("id", metavar="ID|RULE")
@click.pass_obj
def remove(invocation: Invocation, id: str) -> None:
    """Remove a rule.

    \b
      harness approvals remove 'bash(git add *)'
    """
    for approval in invocation.harness.approvals.remove(id):
        say(f"Removed: {approval.effect} {approval.rule} for {_scope(approval)}.")


def _scope(approval: Approval) -> str:
    limits = {
        "agent": approval.agent_id,
        "actor": approval.actor,
        "project": approval.project_id,
        "session": approval.session_id,
        "plugin": approval.plugin_id,
    }
    return ", ".join(f"{kind} {id}" for kind, id in limits.items() if id is not None) or "everyone"
