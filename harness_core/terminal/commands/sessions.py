"""`/resume`, `/new` and `/compact`."""

from datetime import datetime
from functools import partial

from harness_core.agent.catalog import SessionView
from harness_core.agent.sessions import check_owner
from harness_core.storage.names import new_id
from harness_core.terminal.calls import CallView
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import Option
from hookspecs import AssistantMessage, ToolMessage, UserMessage

_REPLAYED = 60
_RECALLED_SESSIONS = 10


def new(chat: Chat, args: str) -> None:
    chat.options["model"] = chat.status.model or None
    chat.switch_to(new_id())
    chat.page.note("This is a new session.", "success")


def compact(chat: Chat, instructions: str) -> None:
    if chat.has_begun:
        start = partial(chat.harness.sessions.compact, chat.session_id, instructions, model=chat.options["model"])
        result = chat.follow(start, "Compacting")
        if result.answer or result.status != "done":
            return
    chat.page.note("There is nothing to compact yet.")


def resume(chat: Chat, session_id: str) -> None:
    if not session_id:
        options = [Option(one.id, one.title or one.id, _about(one)) for one in _here(chat) if one.id != chat.session_id]
        if not options:
            return chat.page.note("This folder has no other session.")
        if (session_id := chat.choose("Sessions of this folder", options)) is None:
            return None
    session = chat.harness.sessions.get(session_id)
    check_owner(session.id, chat.caller, session.caller.agent_id)
    chat.switch_to(session.id)
    chat.options |= {"model": None, "account_id": None}
    return replay(chat, session)


def replay(chat: Chat, session: SessionView) -> None:
    """Print the end of a session, and take it up."""
    check_owner(session.id, chat.caller, session.caller.agent_id)
    page, earlier = chat.page, len(session.messages) - _REPLAYED
    page.note(f"Resumed {session.id}." + f" {earlier:,} earlier messages are not shown." * (earlier > 0), "success")
    args = {call.id: call.args for one in session.messages if isinstance(one, AssistantMessage) for call in one.calls}
    for message in session.messages[-_REPLAYED:]:
        match message:
            case UserMessage(source=None):
                page.prompt(message.text, len(message.images))
            case AssistantMessage():
                page.stream(message.text)
                page.end_stream()
            case ToolMessage():
                page.call(CallView(message.name, args.get(message.call_id, {}), message.text, message.is_error))
    chat.has_begun, chat.status.tokens, chat.status.cost = True, session.context_tokens, session.cost
    chat.use_model(chat.options["model"] or session.model or chat.harness.models.get_default())


def recall_prompts(chat: Chat) -> None:
    """The input's history is read from the sessions, so it holds nothing that a hook redacted or a person forgot."""
    sessions = (chat.harness.sessions.get(one.id) for one in reversed(_here(chat)[:_RECALLED_SESSIONS]))
    messages = (message for session in sessions for message in session.messages)
    if prompts := [one.text for one in messages if isinstance(one, UserMessage) and not one.source]:
        chat.screen.soon(partial(chat.screen.editor.recall, prompts))


def _here(chat: Chat) -> list[SessionView]:
    agent_id = chat.caller.agent_id
    return [one for one in chat.harness.sessions.list(".", agent_id=agent_id) if one.caller.agent_id == agent_id]


def _about(session: SessionView) -> str:
    when = datetime.fromisoformat(session.updated_at).astimezone().strftime("%d %b %H:%M")
    return when + f" · {session.status}" * (session.status != "done") + f" · {session.model}" * bool(session.model)
