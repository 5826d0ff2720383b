"""`harness approvals`."""

from typing import TYPE_CHECKING

from harness_core.command_kit.derived import MethodGroup, RendererDecorator
from harness_core.command_kit.options import Argument, Option, resolve_project
from harness_core.command_kit.output import Output, Table, warn

if TYPE_CHECKING:
    from harness_core.agent.tools.approvals import Approval
    from harness_core.api.harness import Harness

command = MethodGroup(
    "approvals",
    "Save rules that allow or deny tool calls. They apply on this device, and deny rules win.",
    example=(
        "harness approvals allow 'bash(git add *)' --project .",
        "harness approvals deny 'bash(git push *)'",
        "harness approvals remove 'bash(git add *)'",
    ),
    default="list",
    completions={"id": lambda harness: (approval.id for approval in harness.approvals.list())},
)


@command.method(
    "approvals.list",
    session_id=Option(help="Also list what was approved for this session."),
    example="harness approvals list --session fix",
)
def list_(approvals: list[Approval]) -> Output:
    """List the rules."""
    rows = [(one.id, one.effect, one.rule, _scope(one)) for one in approvals]
    empty = "No rules are saved. To add one, run: harness approvals allow RULE"
    return Table(("ID", "EFFECT", "RULE", "FOR"), rows, empty)


def _warn_if_idle(approval: Approval, harness: Harness) -> None:
    if harness.approvals.is_idle(approval.rule, approval.agent_id, approval.project_id):
        warn("No plugin or app here has that tool, so the rule does nothing yet. Run: harness plugins list")


def _adding(effect: str, help: str) -> RendererDecorator:
    return command.method(
        "approvals.add",
        effect,
        effect=effect,
        agent_id=Option(help="Only for this agent."),
        user_id=Option(help="Only for this user."),
        actor=Option(metavar="ID", help="Only for this actor."),
        project_id=Option(callback=resolve_project, help="Only there; '.' is this one."),
        session_id=None,
        help=help,
        after=_warn_if_idle,
        example=f"harness approvals {effect} 'bash(git push *)' --project .",
    )


@_adding("allow", "Approve TOOL or TOOL(PATTERN) from now on.")
@_adding("deny", "Refuse TOOL or TOOL(PATTERN), whatever else allows it.")
def add(approval: Approval) -> Output:
    return f"Saved: {approval.effect} {approval.rule} for {_scope(approval)}."


@command.method(
    "approvals.remove", id=Argument(metavar="ID|RULE"), json=False, example="harness approvals remove 'bash(git add *)'"
)
def remove(approvals: list[Approval]) -> Output:
    """Remove a rule."""
    return (f"Removed: {one.effect} {one.rule} for {_scope(one)}." for one in approvals)


def _scope(approval: Approval) -> str:
    limits = {
        "agent": approval.agent_id,
        "user": approval.user_id,
        "actor": approval.actor,
        "project": approval.project_id,
        "session": approval.session_id,
        "plugin": approval.plugin_id,
    }
    return ", ".join(f"{kind} {id}" for kind, id in limits.items() if id is not None) or "everyone"
