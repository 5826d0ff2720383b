"""`harness prompt`."""

from typing import TYPE_CHECKING, Any

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import Argument, Option, caller_options, json_option
from harness_core.command_kit.output import Output, Table, print_json, say, warn
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.agent.prompt.profiles import Profile

command = MethodGroup(
    "prompt",
    "See the system prompt, and choose its sections and budgets.",
    example=(
        "harness prompt show --agent support",
        "harness prompt set skills --budget 2000 --agent support",
        "harness prompt set instructions --off --project .",
    ),
)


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
        print_json(context)
        return
    say("\n\n".join((context.system, *context.updates)))
    unknown = [f"The section {view.id} is known only in a turn." for view in context.sections if view.tokens is None]
    for notice in (*context.notices, *unknown):
        warn(one_line(notice))


@command.method(
    "prompt.profile", help="Show the sections that `set` has changed.", example="harness prompt profile --agent support"
)
@command.method(
    "prompt.setSection",
    "set",
    id=Argument("section"),
    enabled=Option("--on/--off", help="Whether it is sent."),
    budget=Option(metavar="TOKENS", help="Cut it to this size."),
    order=Option(metavar="N", help="Its place; lower comes first."),
    help="Switch, move or resize a section. With no option, the scope is everywhere.",
    example="harness prompt set skills --budget 500 --project .",
)
@command.method(
    "prompt.resetSection",
    "reset",
    id=Argument("section"),
    help="Undo `set` for a section, so that the wider setting applies.",
    example="harness prompt reset skills --project .",
)
def sections(profile: Profile) -> Output:
    rows = [
        (id, "off" if said.enabled is False else "on", _number(said.budget), _number(said.order))
        for id, said in sorted(profile.items())
    ]
    return Table(("SECTION", "STATUS", "BUDGET", "ORDER"), rows, "Every section is as it was registered.")


def _number(number: int | None) -> str:
    return "-" if number is None else str(number)
