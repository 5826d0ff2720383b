"""A session's messages, and how much of the model's context they fill."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from harness_core.errors import PluginError
from harness_core.models.model import Model
from harness_core.models.tokens import tokens_as_json, tokens_in
from harness_core.ports.conversations import ConversationStore
from hookspecs import AssistantMessage, Message, ToolCall, ToolMessage, ToolSchema, UserMessage


class Conversation:
    """A session's messages, each stored before it is used.

    With no store, as in a child turn, it is kept only in memory.
    """

    def __init__(self, store: ConversationStore | None, session_id: str) -> None:
        self._store = store
        self._session_id = session_id
        self.messages: list[Message] = [] if store is None else [stored.message for stored in store.get(session_id)]

    def add(self, *messages: Message) -> None:
        if messages:
            if self._store is not None:
                self._store.append(self._session_id, messages)
            self.messages += messages

    def replace(self, messages: Sequence[Message]) -> None:
        if self._store is not None:
            self._store.replace(self._session_id, messages)
        self.messages = list(messages)

    def opening(self, run_id: str | None = None) -> UserMessage | None:
        """The message that opened a turn, by default the latest."""
        for message in reversed(self.messages):
            if isinstance(message, UserMessage) and message.turn and run_id in (None, message.turn.run_id):
                return message
        return None

    def answer(self) -> str | None:
        """The model's answer, if that is the last thing said."""
        last = self.messages[-1] if self.messages else None
        return last.text if isinstance(last, AssistantMessage) and not last.calls else None

    def open_calls(self) -> list[ToolCall]:
        """Those of the last reply that have no result."""
        answered = set()
        for message in reversed(self.messages):
            if isinstance(message, AssistantMessage):
                return [call for call in message.calls if call.id not in answered]
            if isinstance(message, ToolMessage):
                answered.add(message.call_id)
        return []


_NEARLY_FULL = 0.8


class ContextUsage:
    """How full the model's context is. `counted` is the provider's last count of the conversation as it stands.

    Where a plugin `rewrites` requests, they may be far shorter than the conversation, so only the count is used.
    """

    def __init__(self, model: Model, conversation: Conversation, counted: int, *, rewrites: bool) -> None:
        self._rewrites = rewrites
        self._model = model
        self._conversation = conversation
        self.counted, self._counted_to = counted, len(conversation.messages)
        self._estimate = self._estimated_to = self._fixed = 0
        self._floor: float | None = 0

    @cached_property
    def window(self) -> int | None:
        with suppress(PluginError):
            return self._model.info().context_window
        return None

    def size(self, system: str, tools: Sequence[ToolSchema]) -> int:
        messages = self._conversation.messages
        self._fixed = self._fixed or tokens_as_json((system, tools))
        self._estimate += tokens_in(messages[self._estimated_to :])
        self._estimated_to = len(messages)
        counted = self.counted and self.counted + tokens_in(messages[self._counted_to :])
        return counted if counted and self._rewrites else max(self._fixed + self._estimate, counted)

    def is_nearly_full(self, system: str, tools: Sequence[ToolSchema]) -> bool:
        if len(self._conversation.messages) < 3 or self._floor is None or not self.window:
            return False
        return self.size(system, tools) > max(self.window * _NEARLY_FULL, self._floor)

    def note(self, counted: int) -> None:
        """Take the provider's count of a request and its reply."""
        self.counted, self._counted_to = counted, len(self._conversation.messages)
        if self._floor is None:
            # If compacting made too little room, doing it again at every step would make no more.
            self._floor = self.size("", ()) + (self.window or 0) / 10

    def restart(self) -> None:
        """Measure afresh, after an attempt to compact."""
        self.counted = self._estimate = self._estimated_to = 0
        self._floor = None
