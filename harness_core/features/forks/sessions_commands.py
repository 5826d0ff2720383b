"""`harness sessions fork`, `rename` and `search`."""

from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.options import Argument, Option
from harness_core.command_kit.output import Output, Table
from harness_core.display.amounts import shortened

if TYPE_CHECKING:
    from harness_core.agent.catalog import SessionView
    from harness_core.features.forks.sessions_methods import SessionMatch


def add_to(group: MethodGroup) -> None:
    group.method(
        "sessions.fork",
        session_id=Argument("session"),
        run_id=Argument("run"),
        title=Option(help="[default: its parent's]"),
        example=("harness sessions fork fix", 'harness sessions fork fix RUN --title "Another way"'),
    )(fork)
    group.method("sessions.rename", example='harness sessions rename fix "The login bug"')(rename)
    group.method(
        "sessions.search",
        query=Argument(),
        agent_id=Option(help="Only this agent's."),
        limit=Option(type=click.IntRange(1), default=50, show_default=True),
        example='harness sessions search "login bug"',
    )(search)


def fork(session: SessionView) -> Output:
    """Copy a session's conversation to a new one: all of it, or as it was just before a run. No file changes."""
    return f'The fork is {session.id}. To go on in it, run: harness run "…" --session {session.id}'


def rename(session: SessionView) -> Output:
    return f"The session {session.id} is now {session.title!r}."


def search(matches: list[SessionMatch]) -> Output:
    """Find the sessions of any folder by words of their titles and messages. Forks come under their parents."""
    rows = [[one.session.id, "↳ " * one.depth + shortened(one.session.title, 40), one.excerpt] for one in matches]
    return Table(("ID", "TITLE", "MATCH"), rows, "No session matches.")
