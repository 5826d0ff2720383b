"""`harness sessions`."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import click

from harness_core.api.discovery import in_features
from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.options import Argument, Option
from harness_core.command_kit.output import Output, Table
from harness_core.display import run_text
from harness_core.display.amounts import local_time, shortened
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError
from hookspecs import AssistantMessage, Message, ToolMessage

if TYPE_CHECKING:
    from harness_core.agent.catalog import SessionView
    from harness_core.agent.forgetting import ForgottenSession
    from harness_core.agent.steering import Steered
    from harness_core.run_events import RunResult

command = MethodGroup(
    "sessions",
    "List, rewind, fork and export conversations.",
    example=(
        "harness sessions",
        'harness run "And now the tests" --session ID',
        'harness sessions compact ID "Keep the failing test names"',
    ),
    default="list",
)


@command.method(
    "sessions.list",
    cwd=Option(
        "--all",
        is_flag=True,
        default=False,
        read=lambda everywhere: None if everywhere else ".",
        help="Those of every working folder, not only this one.",
    ),
    agent_id=Option(help="Only this agent's."),
    limit=Option(type=click.IntRange(1), default=50, show_default=True),
    example="harness sessions list --all",
)
def list_(sessions: list[SessionView], cwd: str | None) -> Output:
    """List the sessions of this folder, the latest first."""
    if cwd is None:
        rows = [[one.id, local_time(one.updated_at), one.status, one.cwd, shortened(one.title, 26)] for one in sessions]
        return Table(("ID", "UPDATED", "STATUS", "FOLDER", "TITLE"), rows, "There are no sessions.")
    rows = [[one.id, local_time(one.updated_at), one.status, shortened(one.title, 26)] for one in sessions]
    return Table(("ID", "UPDATED", "STATUS", "TITLE"), rows, "There are none here. Run: harness sessions list --all")


@command.method("sessions.get", "show", example="harness sessions show fix")
def show(session: SessionView) -> Iterator[Output]:
    """Print a session as the model remembers it."""
    agent = f", for {session.caller.agent_id}" if session.caller.agent_id else ""
    model = f", with {session.model}" if session.model else ""
    yield f"{session.id}: {session.status} in {session.cwd}{agent}{model}"
    for message in session.messages:
        yield f"\n{_text(message)}"


@command.method(
    "sessions.steer", images=(), source=None, example='harness sessions steer fix "Leave the lock file alone"'
)
def steer(steered: Steered) -> Output:
    """Send a message to a session's turn, in any process. Its calls that have not started are skipped."""
    return run_text.steered_notice(steered.running)


def _raise_its_error(result: RunResult) -> None:
    if result.error:
        raise HarnessError(result.error)


@command.method(
    "sessions.compact",
    instructions=Argument(),
    model=Option("--model", "-m", metavar="PROVIDER:NAME", help="[default: the session's]"),
    plugins=(),
    deny=(),
    locked=Option(metavar="FILE", help="Run exactly the plugins of this lock file, or fail."),
    after=_raise_its_error,
    example='harness sessions compact fix "Keep the list of failing tests"',
)
def compact(result: RunResult) -> Output:
    """Replace the old part of a session with a summary."""
    return None if result.error else result.answer or "There was nothing to compact."


@command.method("sessions.forget", example="harness sessions forget fix")
def forget(forgotten: ForgottenSession, session_id: str) -> Output:
    """Delete a session for good, with the records of its runs. What it saved to memory or the Wiki stays."""
    stays = f" What it wrote in the Wiki stays: {', '.join(forgotten.pages)}" if forgotten.pages else ""
    return f"Forgot the session {session_id}.{stays}"


for module in in_features("sessions_commands").values():
    import_module(module).add_to(command)


def _text(message: Message) -> str:
    if isinstance(message, AssistantMessage):
        calls = (run_text.call_line(call.name, call.args) for call in message.calls)
        return "\n".join(filter(None, [message.text and f"agent: {message.text}", *calls]))
    if isinstance(message, ToolMessage):
        return f"{'!' if message.is_error else '<'} {one_line(shortened(message.text, 200))}"
    return f"{message.source or 'you'}: {message.text}"
