"""`harness sessions`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click
import msgspec

from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError
from hookspecs import AssistantMessage, Message, ToolMessage

if TYPE_CHECKING:
    from harness_core.agent.catalog import SessionView


@click.group("sessions", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """The conversations that can be continued.

    \b
      harness sessions
      harness run "And now the tests" --session ID
      harness sessions compact ID "Keep the failing test names"
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_)


@command.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Those of every working folder, not only this one.")
@click.option("--agent", "agent_id", metavar="ID", help="Only this agent's.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@json_option
@click.pass_obj
def list_(invocation: Invocation, everywhere: bool, agent_id: str | None, limit: int, as_json: bool) -> None:
    """List the sessions of this folder, the latest first.

    \b
      harness sessions list --all
    """
    sessions = invocation.harness.sessions.list(None if everywhere else ".", agent_id=agent_id, limit=limit)
    if as_json:
        print_json(sessions)
    elif sessions:
        header = ["ID", "UPDATED", "STATUS", *(["FOLDER"] if everywhere else []), "TITLE"]
        rows = [
            [one.id, _time(one), one.status, *([one.cwd] if everywhere else []), one.title[:26]] for one in sessions
        ]
        print_table(header, rows)
    else:
        say("There are no sessions." if everywhere else "There are none here. Run: harness sessions list --all")


@command.command("show")
@click.argument("id")
@json_option
@click.pass_obj
def show(invocation: Invocation, id: str, as_json: bool) -> None:
    """Print a session as the model remembers it.

    \b
      harness sessions show fix
    """
    session = invocation.harness.sessions.get(id)
    if as_json:
        return print_json(session)
    agent = f", for {session.caller.agent_id}" if session.caller.agent_id else ""
    say(
        f"{session.id}: {session.status} in {session.cwd}{agent}" + (f", with {session.model}" if session.model else "")
    )
    for message in session.messages:
        say(f"\n{_text(message)}")
    return None


@command.command("compact")
@click.argument("id")
@click.argument("instructions", default="")
@click.option("--model", "-m", metavar="PROVIDER:NAME", help="[default: the session's]")
@json_option
@click.pass_obj
def compact(invocation: Invocation, id: str, instructions: str, model: str | None, as_json: bool) -> None:
    """Replace the old part of a session with a summary.

    \b
      harness sessions compact fix "Keep the list of failing tests"
    """
    result = invocation.harness.sessions.compact(id, instructions, model=model)
    if as_json:
        print_json(result)
    if result.error:
        raise HarnessError(result.error)
    if not as_json:
        say(result.answer or "There was nothing to compact.")


@command.command("forget")
@click.argument("id")
@json_option
@click.pass_obj
def forget(invocation: Invocation, id: str, as_json: bool) -> None:
    """Delete a session for good, with the records of its runs. What it saved to memory or the Wiki stays.

    \b
      harness sessions forget fix
    """
    forgotten = invocation.harness.sessions.forget(id)
    if as_json:
        return print_json(forgotten)
    stays = f" What it wrote in the Wiki stays: {', '.join(forgotten.pages)}" if forgotten.pages else ""
    return say(f"Forgot the session {id}.{stays}")


def _time(session: SessionView) -> str:
    return f"{datetime.fromisoformat(session.updated_at).astimezone():%Y-%m-%d %H:%M}"


def _text(message: Message) -> str:
    if isinstance(message, AssistantMessage):
        calls = (f"> {call.name} {msgspec.json.encode(call.args).decode()[:200]}" for call in message.calls)
        return "\n".join(filter(None, [message.text and f"agent: {message.text}", *calls]))
    if isinstance(message, ToolMessage):
        return f"{'!' if message.is_error else '<'} {one_line(message.text[:200])}"
    return f"{message.source or 'you'}: {message.text}"
