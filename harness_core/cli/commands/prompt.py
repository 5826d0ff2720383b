"""`harness prompt`."""

from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line
from harness_core.plugins.attachments import Scope

if TYPE_CHECKING:
    from harness_core.agent.prompt.profiles import Profile


@click.group("prompt")
def command() -> None:
    """See the system prompt, and choose its sections and budgets.

    \b
      harness prompt show --agent support
      harness prompt set skills --budget 2000 --agent support
      harness prompt set instructions --off --project .
    """


@command.command()
@click.option("--run", "run_id", metavar="ID", help="What that run was told, instead of what a new session would be.")
@caller_options
@json_option
@click.pass_obj
def show(invocation: Invocation, /, run_id: str | None, as_json: bool, **caller: Any) -> None:
    """Print the system prompt. For its sections and their sizes, see `harness plugins inventory`.

    \b
      harness prompt show
      harness prompt show --run RUN
    """
    prompt = invocation.harness.prompt
    context = prompt.sent(run_id) if run_id else prompt.preview(**caller)
    if as_json:
        return print_json(context)
    say("\n\n".join((context.system, *context.updates)))
    unknown = [f"The section {view.id} is known only in a turn." for view in context.sections if view.tokens is None]
    for notice in (*context.notices, *unknown):
        warn(one_line(notice))
    return None


@command.command()
@caller_options
@json_option
@click.pass_obj
def profile(invocation: Invocation, /, as_json: bool, **caller: Any) -> None:
    """Show a caller's context profile.

    \b
      harness prompt profile --agent support
    """
    _report(invocation.harness.prompt.profile(**caller), as_json)


@command.command("set")
@click.argument("section")
@click.option("--on/--off", "enabled", default=None, help="Whether it is sent.")
@click.option("--budget", type=int, metavar="TOKENS", help="Cut it to this size.")
@click.option("--order", type=int, metavar="N", help="Its place; lower comes first.")
@caller_options
@json_option
@click.pass_obj
def set_(
    invocation: Invocation, /, section: str, agent_id: str | None, project_id: str | None, as_json: bool, **choice: Any
) -> None:
    """Change one section in a profile. With no option, the scope is everywhere.

    \b
      harness prompt set skills --budget 500 --project .
    """
    prompt = invocation.harness.prompt
    _report(prompt.set_section(section, Scope(agent_id, project_id), **choice), as_json)


@command.command()
@click.argument("section")
@caller_options
@json_option
@click.pass_obj
def reset(invocation: Invocation, /, section: str, as_json: bool, **scope: Any) -> None:
    """Let a wider scope decide about a section.

    \b
      harness prompt reset skills --project .
    """
    _report(invocation.harness.prompt.reset_section(section, Scope(**scope)), as_json)


def _report(profile: Profile, as_json: bool) -> None:
    if as_json:
        return print_json(profile)
    if not profile:
        return say("Every section is as it was registered.")
    rows = [
        (
            id,
            "off" if said.enabled is False else "on",
            *("-" if n is None else str(n) for n in (said.budget, said.order)),
        )
        for id, said in sorted(profile.items())
    ]
    return print_table(("SECTION", "STATUS", "BUDGET", "ORDER"), rows)
