"""`/resume`, `/fork` and `/title`."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from harness_core.agent.sessions import check_owner, is_own
from harness_core.features.checkpoints.terminal import choose_turn
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.commands.sessions import replay
from harness_core.terminal.dialogs import MenuItem

if TYPE_CHECKING:
    from harness_core.features.forks.sessions_methods import SessionMatch

_WHOLE = object()


def rename(chat: Chat, title: str) -> None:
    if not chat.has_begun:
        chat.page.note("A session can be named once it has a message.")
    elif title := title or chat.ask("This session's title", chat.harness.sessions.get(chat.session_id).title) or "":
        chat.page.note(f"The title is: {chat.harness.sessions.rename(chat.session_id, title).title}", "success")


def fork(chat: Chat, title: str) -> None:
    whole = MenuItem(_WHOLE, "Here, with the whole conversation")
    if (turn := choose_turn(chat, "Fork here, or just before a turn", whole)) is None:
        return
    parent = chat.session_id
    copy = chat.harness.sessions.fork(parent, None if turn is _WHOLE else turn.run_id, title=title or None)
    chat.switch_to(copy.id)
    chat.has_begun, chat.status.tokens = True, copy.context_tokens
    chat.page.note(f"This is a fork of {parent}, which /resume leads back to. No file has changed.", "success")
    if turn is not _WHOLE:
        chat.screen.give_back([turn.prompt])


def resume(chat: Chat, query: str) -> None:
    """A text is a session's id, or else words to search for."""
    chosen = (chat.harness.sessions.find(query) if query else None) or query
    while isinstance(chosen, str):
        chosen = _search(chat, chosen)
    if chosen is None:
        return
    session = chat.harness.sessions.get(chosen.id)
    check_owner(session.id, chat.caller, session.caller)
    chat.switch_to(session.id)
    chat.options |= {"model": None, "account_id": None}
    replay(chat, session)


def _search(chat: Chat, query: str) -> Any:
    """The session that is picked, or other words to search for, or None."""
    which = f" with {query!r}" if query else ""
    with chat.busy("Searching"):
        found = chat.harness.sessions.search(query, ".", agent_id=chat.caller.agent_id)
    found = [match for match in found if is_own(chat.caller, match.session.caller)]
    others = [index for index, match in enumerate(found) if match.session.id != chat.session_id]
    if not others:
        chat.page.note(f"This folder has no other session{which}.")
        return None
    options = [_option(match, is_current=match.session.id == chat.session_id) for match in found]
    title, prompt = f"Sessions of this folder{which}", "type to search"
    return chat.choose(title, options, at=others[0], prompt=prompt, takes_text="Enter searches the messages.")


def _option(match: SessionMatch, *, is_current: bool) -> MenuItem:
    """A fork is indented below its parent."""
    session = match.session
    branch = "  " * (match.depth - 1) + "└ " if match.depth else ""
    when = datetime.fromisoformat(session.updated_at).astimezone().strftime("%d %b %H:%M")
    facts = when, None if session.status == "done" else session.status, match.excerpt or session.model
    about = "this one" if is_current else " · ".join(filter(None, facts))
    return MenuItem(session, branch + (session.title or session.id), about)


part = TerminalPart(
    [
        Command("resume", resume, "Reopen a session; add words to search"),
        Command("fork", fork, "Continue in a copy of this session; add a title"),
        Command("title", rename, "Name this session"),
    ]
)
