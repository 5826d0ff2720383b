"""`/new` and `/compact`, and taking up an earlier session."""

from functools import partial

from harness_core.agent.catalog import SessionView
from harness_core.agent.sessions import check_owner, is_own
from harness_core.storage.names import new_id
from harness_core.terminal.calls import CallView
from harness_core.terminal.chat import Chat
from hookspecs import AssistantMessage, ToolMessage, UserMessage

_REPLAYED = 60
_RECALLED_SESSIONS = 10


def new(chat: Chat, message: str) -> None:
    chat.options["model"] = chat.status.model or None
    chat.switch_to(new_id())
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
            locked=chat.options["locked"],
        )
        result = chat.follow(start, "Compacting")
        if result.answer or result.status != "done":
            return
    chat.page.note("There is nothing to compact yet.")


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
    stored = chat.harness.sessions.list(".", agent_id=chat.caller.agent_id)
    latest = [one for one in stored if is_own(chat.caller, one.caller)][:_RECALLED_SESSIONS]
    parts = (part for one in reversed(latest) for part in chat.harness.transcripts.get(one.id).parts)
    if prompts := [part.content for part in parts if (part.role, part.type) == ("user", "text")]:
        chat.screen.soon(partial(chat.screen.editor.recall, prompts))
