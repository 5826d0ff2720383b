"""Asking a model, whichever plugin provides it."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from harness_core.errors import UsageError
from harness_core.models import images
from harness_core.models.facts import ModelFacts
from harness_core.models.ledger import Ledger
from harness_core.models.provider import Provider
from harness_core.models.tokens import BYTES_A_TOKEN, tokens_as_json, tokens_in
from harness_core.run_events import ModelRetry, ReplyBroken
from harness_core.storage.names import new_id
from harness_core.storage.text import is_too_deep
from hookspecs import (
    Account,
    AssistantMessage,
    Chunk,
    Finish,
    Message,
    ModelError,
    ModelInfo,
    ModelRequest,
    Reasoning,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSchema,
    Usage,
)
from hookspecs.frozen import Frozen

if TYPE_CHECKING:
    from harness_core.models.handles import ServiceHandles

MAX_REPLY = 16 << 20
"""Characters in one reply."""


class ReplyBuilder:
    def __init__(self, provider: str, on_piece: Callable[[str | Thinking], None]) -> None:
        self.finish = Finish()
        self.shown = 0
        """Characters of text and thinking."""
        self._provider = provider
        self._on_piece = on_piece
        self._text: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._reasoning: list[Reasoning] = []
        self._size = 0

    def add(self, chunk: Chunk) -> None:
        if isinstance(chunk, ToolCall) and is_too_deep(chunk.args):
            chunk = chunk.replace(args={}, malformed="")
        self._size += 1 if isinstance(chunk, Finish) else len(chunk if isinstance(chunk, str) else repr(chunk)) + 1
        if self._size > MAX_REPLY:
            raise ModelError(f"The reply is longer than {MAX_REPLY:,} characters.")
        match chunk:
            case str():
                self._text.append(chunk)
                self.shown += len(chunk)
                self._on_piece(chunk)
            case Thinking():
                self.shown += len(chunk.text)
                self._on_piece(chunk)
            case ToolCall():
                id = chunk.id if chunk.id and chunk.id not in self._calls else f"call_{new_id()}"
                self._calls[id] = chunk.replace(id=id)
            case Reasoning():
                self._reasoning.append(chunk.replace(provider=self._provider))
            case Finish():
                self.finish = chunk

    def message(self) -> AssistantMessage:
        calls = tuple(self._calls.values())
        if self.finish.reason != "stop":
            calls = tuple(call.replace(args={}, malformed=call.malformed or "") for call in calls)
        return AssistantMessage("".join(self._text), calls, tuple(self._reasoning))

    def usage(self, request: ModelRequest) -> Usage:
        """What the provider counted. Where it did not, an estimate, so that budgets still hold."""
        usage = self.finish.usage
        return Usage(
            1,
            max(usage.input_tokens, 0) or tokens_as_json((request.system, request.tools)) + tokens_in(request.messages),
            max(usage.output_tokens, 0) or tokens_as_json(self.message()),
            max(usage.cache_read_tokens, 0),
            max(usage.cache_write_tokens, 0),
            usage.cost if usage.cost is not None and usage.cost >= 0 else None,
        )

    def usage_so_far(self, request: ModelRequest) -> Usage | None:
        """Of a reply that broke off, whose count may lag behind its text. None if nothing shows that work began."""
        if not (self.shown or self._calls or self.finish.usage.total_tokens):
            return None
        usage = self.usage(request)
        return usage.replace(output_tokens=max(usage.output_tokens, self.shown // BYTES_A_TOKEN))


MAX_WAIT = 120
"""A server that asks for more seconds than this before the next try fails the request."""

_FIRST_WAIT = 0.5

OnPiece = Callable[[str | Thinking], None]


class ModelReply(Frozen, frozen=True):
    message: AssistantMessage
    usage: Usage
    finish: Finish


class Model:
    """A model, on one account, for one turn."""

    def __init__(
        self,
        name: str,
        provider: Provider,
        facts: ModelFacts,
        ledger: Ledger,
        handles: ServiceHandles | None,
        refused_images: images.RefusedImages,
        retries: int,
    ) -> None:
        self.name = name
        self._provider = provider
        self._facts = facts
        self._ledger = ledger
        self._handles = handles
        self._retries = retries
        self._refused_images = refused_images

    def info(self) -> ModelInfo:
        return self._facts.info

    def require_sight(self) -> None:
        if not self._facts.may_see:
            raise UsageError(f"The model {self.name} cannot see images.", "Choose another with --model.")

    def legible(self, result: ToolResult) -> ToolResult:
        """A tool's result, or an error if it holds an image that this model cannot see."""
        if not result.images or self._facts.may_see:
            return result
        return ToolResult(f"{result.text}\n[{images.UNSEEN}]".lstrip(), is_error=True)

    def complete(
        self,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema],
        on_piece: OnPiece,
        *,
        reasoning: str | int | None = None,
        output_schema: dict[str, Any] | None = None,
        resume: bool = False,
    ) -> ModelReply:
        """One whole reply, or `ModelError`.

        `reasoning` takes the place of the person's setting. With `resume`, `messages` is the log that the reply joins.
        """
        provider, handles = self._provider, self._handles if resume else None
        model, session_id = self.name.partition(":")[2], provider.context.session_id
        handle, known = handles.resume(messages) if handles else (None, 0)
        reasoning = reasoning or self._facts.reasoning
        request = ModelRequest(model, system, messages, tools, Account(), session_id, handle, known, reasoning)
        reply = self._despite_images(request.replace(output_schema=output_schema), on_piece)
        self._ledger.worked(provider.entry, reply.finish.limits)
        message, usage = reply.message(), reply.usage(request)
        if handles:
            handles.save(reply.finish.handle, messages, message)
        return ModelReply(message, usage.replace(cost=self._facts.cost(usage)), reply.finish)

    def _despite_images(self, request: ModelRequest, on_piece: OnPiece) -> ReplyBuilder:
        """An image that the server refuses must cost neither the session nor its other images."""
        messages, refused = self._fitted(request.messages), self._refused_images
        guess: frozenset[str] | None = frozenset()
        guesses = None
        while True:
            try:
                reply = self._with_retries(request.replace(messages=refused.left_out(messages, guess or ())), on_piece)
                break
            except ModelError as error:
                if not images.is_about_images(error):
                    raise
                guesses = guesses or refused.guesses(messages)
                if (guess := next(guesses, None)) is None:
                    raise
        if guess:
            refused.add(guess)
        return reply

    def _fitted(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages without what the model cannot see, or what another provider made for itself."""
        if self.info().sees_images is False:
            messages = list(map(images.for_a_blind_model, messages))
        if self._provider.is_built_in:
            return messages  # it leaves out the others' reasoning itself, once for each message
        return [_with_reasoning_of(self._provider.name, message) for message in messages]

    def _with_retries(self, request: ModelRequest, on_piece: OnPiece) -> ReplyBuilder:
        provider = self._provider
        for attempt in count(1):
            reply = ReplyBuilder(provider.name, on_piece)
            try:
                self._stream(request, reply)
                break
            except ModelError as error:
                self._ledger.failed(provider.entry, error)
                wait = self._wait_after(error, attempt)
                if wait is not None or (reply.shown and error.kind == "overflow"):
                    provider.context.emit(ModelRetry(attempt, wait or 0, str(error), bool(reply.shown)))
                if wait is None:
                    raise
                provider.context.cancel.sleep(wait)
        return reply

    def _stream(self, request: ModelRequest, reply: ReplyBuilder) -> None:
        """A try that breaks off or is interrupted is billed too."""
        try:
            self._provider.stream(request, reply.add)
        except BaseException:
            if usage := reply.usage_so_far(request):
                self._provider.context.meter.spend(usage := usage.replace(cost=self._facts.cost(usage)))
                self._provider.context.emit(ReplyBroken(usage))
            raise

    def _wait_after(self, error: ModelError, attempt: int) -> float | None:
        if error.kind not in ("limit", "unavailable") or attempt > self._retries:
            return None
        if error.retry_after is not None:
            return error.retry_after if error.retry_after <= MAX_WAIT else None
        jitter = 0.75 + os.urandom(1)[0] / 1024
        return round(min(_FIRST_WAIT * 2.0 ** (attempt - 1), 30) * jitter, 2)


class NoModel(Model):
    """For a slash command, which may well need none."""

    def __init__(self, error: UsageError) -> None:
        self.name, self._error = "", error

    def info(self) -> ModelInfo:
        return ModelInfo()

    def require_sight(self) -> None:
        raise self._error

    def legible(self, result: ToolResult) -> ToolResult:
        return result

    def complete(self, *args: object, **options: object) -> ModelReply:
        raise self._error


def _with_reasoning_of(provider: str, message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    return message.replace(reasoning=tuple(block for block in message.reasoning if block.provider == provider))
