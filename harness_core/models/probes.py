"""A few tiny real requests that show what works with one model on one account."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Literal

from harness_core.models.model import OnPiece, ReplyBuilder
from harness_core.models.provider import Provider
from hookspecs import (
    AssistantMessage,
    Image,
    Message,
    ModelError,
    ModelRequest,
    Thinking,
    ToolMessage,
    ToolSchema,
    UserMessage,
)
from hookspecs.frozen import Frozen
from hookspecs.messages import TurnMark

Outcome = Literal["ok", "unclear", "failed", "skipped"]

_MAX_TOKENS = 4096
"""Enough for a model that always thinks first."""

_SYSTEM = "This is a check of the connection. Answer in a few words."
_WORD = "marzipan"
_TOOL = ToolSchema(
    "open_box",
    "Open a numbered box, and read the word in it.",
    {"type": "object", "properties": {"number": {"type": "integer", "exclusiveMinimum": 0}}, "required": ["number"]},
)
_RED_SQUARE = Image(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATElEQVR42u3PQQ0AAAgEoNP+nTWCbzdoQE1+6wgICAgICAgICAgI"
    "CAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIHBZShQF/CY4YrwAAAABJRU5ErkJggg==",
    "image/png",
)
_NOT_FOR_CHAT = (
    r"embed|tts|whisper|audio|speech|transcribe|realtime|image|dall-e|video|moderation|guard|rerank|ocr|search"
)
_SMALL = r"haiku|\bmini\b|flash|small|nano|\b[1-9]b\b"


class Probe(Frozen, frozen=True):
    """One thing that was tried. "unclear" means that the request was accepted, and the reply did not bear it out."""

    name: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0


def small_model(names: Sequence[str]) -> str | None:
    """One of a service's models that, by its name, chats and costs little."""
    chatty = [name for name in names if not re.search(_NOT_FOR_CHAT, name.lower())]
    return next(iter([name for name in chatty if re.search(_SMALL, name.lower())] or chatty), None)


class Probes:
    """Nothing is tried twice or left out, as it would be in a turn, so that every refusal shows."""

    def __init__(self, provider: Provider, model: str, sees_images: bool | None) -> None:
        self.account_failure: ModelError | None = None
        """Why the account can serve no request at all, if that turned out to be so."""
        self._provider = provider
        self._model = model
        self._sees_images = sees_images
        self._conversation: list[Message] = []

    def run(self) -> list[Probe]:
        steps = {
            "tool call": self._tool_call,
            "tool result": self._tool_result,
            "second turn": self._second_turn,
            "image": self._image,
            "reasoning": self._reasoning,
        }
        return [self._probe(name, step) for name, step in steps.items()]

    def _probe(self, name: str, step: Callable[[], tuple[Outcome, str]]) -> Probe:
        if self.account_failure:
            return Probe(name, "skipped", "The account failed.")
        started = time.monotonic()
        try:
            outcome, detail = step()
        except ModelError as error:
            self.account_failure = error if error.kind in ("auth", "limit", "unavailable") else None
            outcome, detail = "failed", str(error)
        return Probe(name, outcome, self._provider.context.redactor.text(detail), round(time.monotonic() - started, 2))

    def _tool_call(self) -> tuple[Outcome, str]:
        reply = self._converse(_prompt("Call open_box for box 7, and then tell me the word in it."))
        if not any(call.name == _TOOL.name and call.malformed is None for call in reply.calls):
            return "failed", f"The model did not call the tool. {_quoted(reply)}"
        return "ok", ""

    def _tool_result(self) -> tuple[Outcome, str]:
        if not self._open_results():
            return "skipped", "There was no call to answer."
        return _looking_for(_WORD, self._converse())

    def _second_turn(self) -> tuple[Outcome, str]:
        if not self._conversation:
            return "skipped", "There was no first turn."
        has_word = any(isinstance(message, ToolMessage) for message in self._conversation)
        question = "Without any tool: what was the word?" if has_word else "Without any tool: which box did I ask for?"
        return _looking_for(_WORD if has_word else "7|seven", self._converse(_prompt(question)))

    def _image(self) -> tuple[Outcome, str]:
        if self._sees_images is False:
            return "skipped", "This model cannot see images."
        return _looking_for(r"\bred\b", self._ask([_prompt("What colour is this square?", _RED_SQUARE)]))

    def _reasoning(self) -> tuple[Outcome, str]:
        question = _prompt("What is the smallest prime that is larger than 17 times 23? Think it through.")
        pieces: list[str | Thinking] = []
        reply = self._ask([question], reasoning="medium", on_piece=pieces.append)
        if reply.reasoning or any(isinstance(piece, Thinking) for piece in pieces):
            return "ok", ""
        return "unclear", "It answered, and showed no reasoning. Some models have none, and some services hide it."

    def _converse(self, *said: Message) -> AssistantMessage:
        messages = [*self._conversation, *self._open_results(), *said]
        reply = self._ask(messages, [_TOOL])
        self._conversation = [*messages, reply]
        return reply

    def _open_results(self) -> list[ToolMessage]:
        last = self._conversation[-1] if self._conversation else None
        calls = last.calls if isinstance(last, AssistantMessage) else ()
        return [ToolMessage(call.id, call.name, f"The word is {_WORD}.") for call in calls]

    def _ask(
        self,
        messages: list[Message],
        tools: Sequence[ToolSchema] = (),
        reasoning: str | None = None,
        on_piece: OnPiece = lambda piece: None,
    ) -> AssistantMessage:
        reply = ReplyBuilder(self._provider.name, on_piece)
        request = ModelRequest(
            self._model, _SYSTEM, messages, tools, reasoning=reasoning, max_output_tokens=_MAX_TOKENS
        )
        self._provider.stream(request, reply.add)
        if reply.finish.reason != "stop":
            raise ModelError(f"The reply ended early: {reply.finish.detail or reply.finish.reason}")
        return reply.message()


def _prompt(text: str, *images: Image) -> UserMessage:
    return UserMessage(text, images, turn=TurnMark("check"))


def _looking_for(pattern: str, reply: AssistantMessage) -> tuple[Outcome, str]:
    if re.search(pattern, reply.text, re.IGNORECASE):
        return "ok", ""
    return "unclear", f"The request was accepted, and the answer is not the one expected. {_quoted(reply)}"


def _quoted(reply: AssistantMessage) -> str:
    return f"It said: {reply.text.strip()[:100]}" if reply.text.strip() else "It said nothing."
