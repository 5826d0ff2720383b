"""`/resume`, `/new`, `/fork`, `/title` and `/compact`."""

from datetime import datetime
from functools import partial
from typing import Any

from harness_core.agent import compaction
from harness_core.agent.catalog import SessionView
from harness_core.agent.sessions import check_owner, is_own
from harness_core.display.amounts import counted
from harness_core.display.safe import one_line
from harness_core.storage.names import new_id
from harness_core.terminal.calls import CallView
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import MenuItem
from hookspecs import AssistantMessage, ToolMessage, UserMessage

_REPLAYED = 60
_RECALLED_SESSIONS = 10
_WHOLE = object()


def new(chat: Chat, message: str) -> None:
    chat.options["model"] = chat.status.model or None
    effort = chat.status.effort
    chat.switch_to(new_id())
    chat.use_effort(effort)
    chat.page.note("This is a new session.", "success")
    if message:
        chat.screen.give_back([message])


def compact(chat: Chat, instructions: str) -> None:
    if chat.has_begun:
        start = partial(
            chat.harness.sessions.compact,
            chat.session_id,
            instructions,
            model=chat.options["model"],
            deny=chat.options["deny"],
            plugins=chat.options["plugins"],
            locked=chat.options.get("locked"),
        )
        result = chat.follow(start, "Compacting")
        if result.answer or result.status != "done":
            return
    chat.page.note("There is nothing to compact yet.")


def rename(chat: Chat, title: str) -> None:
    if not chat.has_begun:
        chat.page.note("A session can be named once it has a message.")
    elif title := title or chat.ask("This session's title", chat.sessions.find(chat.session_id).title) or "":
        chat.page.note(f"The title is: {chat.sessions.rename(chat.session_id, title).title}", "success")


def fork(chat: Chat, title: str) -> None:
    whole = MenuItem(_WHOLE, "Here, with the whole conversation")
    if (turn := choose_turn(chat, "Fork here, or just before a turn", whole)) is None:
        return
    parent, effort = chat.session_id, chat.status.effort
    copy = chat.sessions.fork(parent, None if turn is _WHOLE else turn.run_id, title=title or None)
    chat.switch_to(copy.id)
    chat.use_effort(effort)
    chat.has_begun, chat.status.tokens = True, copy.context_tokens
    chat.page.note(f"This is a fork of {parent}, which /resume leads back to. No file has changed.", "success")
    if turn is not _WHOLE:
        chat.screen.give_back([turn.prompt])


def choose_turn(chat: Chat, title: str, *first: MenuItem) -> Any:
    """One of the session's turns, which are offered the latest first, or None."""
    if not (turns := chat.sessions.turns(chat.session_id) if chat.has_begun else []):
        chat.page.note("This session has no turn yet.")
        return None
    options = [
        MenuItem(turn, one_line(turn.prompt[:200]), counted(turn.files, "file") if turn.files else "")
        for turn in reversed(turns)
    ]
    return chat.choose(title, [*first, *options])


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
        found = chat.sessions.search(query, ".", agent_id=chat.caller.agent_id)
    found = [match for match in found if is_own(chat.caller, match.session.caller)]
    others = [index for index, match in enumerate(found) if match.session.id != chat.session_id]
    if not others:
        chat.page.note(f"This folder has no other session{which}.")
        return None
    options = [_option(match, is_current=match.session.id == chat.session_id) for match in found]
    title, prompt = f"Sessions of this folder{which}", "type to search"
    return chat.choose(title, options, at=others[0], prompt=prompt, takes_text="Enter searches the messages.")


def replay(chat: Chat, session: SessionView) -> None:
    """Print the end of a session, and take it up."""
    check_owner(session.id, chat.caller, session.caller)
    page, earlier = chat.page, len(session.messages) - _REPLAYED
    left_out = f" {earlier:,} earlier messages are not shown." if earlier > 0 else ""
    page.note(f"Resumed {session.id}.{left_out}", "success")
    args = {}
    for index, message in enumerate(session.messages):
        if isinstance(message, AssistantMessage):  # some servers use a call's id again in a later reply
            args = {call.id: call.args for call in message.calls}
        if index < earlier:
            continue
        match message:
            case UserMessage(source=None):
                page.prompt(message.text, len(message.images))
            case AssistantMessage():
                page.answer(message.text)
            case ToolMessage():
                page.call(CallView(message.name, args.get(message.call_id, {}), message.text, message.is_error))
    chat.has_begun, chat.status.tokens, chat.status.cost = True, session.context_tokens, session.cost
    chat.use_effort(session.reasoning)
    chat.use_model(chat.options["model"] or session.model or chat.harness.models.get_default())


def recall_prompts(chat: Chat) -> None:
    """The input's history is read from the sessions, so it holds nothing that a hook redacted or a person forgot."""
    if prompts := [text for one in reversed(_here(chat)[:_RECALLED_SESSIONS]) for text in _typed_in(chat, one.id)]:
        chat.screen.soon(partial(chat.screen.editor.recall, prompts))


def _typed_in(chat: Chat, session_id: str) -> list[str]:
    said = [one for one in chat.harness.sessions.get(session_id).messages if isinstance(one, UserMessage)]
    typed = [one.text for one in said if not one.source]
    turns = chat.harness.sessions.turns(session_id) if any(one.source == compaction.SOURCE for one in said) else []
    return [turn.prompt for turn in turns if turn.prompt not in typed] + typed


def _here(chat: Chat) -> list[SessionView]:
    agent_id = chat.caller.agent_id
    return [one for one in chat.harness.sessions.list(".", agent_id=agent_id) if is_own(chat.caller, one.caller)]


def _option(match: Any, *, is_current: bool) -> MenuItem:
    """A fork is indented below its parent."""
    session = match.session
    branch = "  " * (match.depth - 1) + "└ " if match.depth else ""
    when = datetime.fromisoformat(session.updated_at).astimezone().strftime("%d %b %H:%M")
    facts = when, None if session.status == "done" else session.status, match.excerpt or session.model
    about = "this one" if is_current else " · ".join(filter(None, facts))
    return MenuItem(session, branch + (session.title or session.id), about)
