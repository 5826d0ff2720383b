"""Reading a reply to its end, whichever wire format it is in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import msgspec

from hookspecs import Chunk, Finish, ModelError, Thinking, ToolCall, Usage
from hookspecs.models import FinishReason
from plugins_builtin.models import failures
from plugins_builtin.models.transport import HttpExchange

_BEHIND = 32
"""With more events than this waiting, their text is passed on in one piece."""

_USAGE_WAIT = 5
"""Seconds to wait for what may follow a reply that is complete."""

_ENDINGS: dict[FinishReason, str] = {
    "stop": "stop end end_turn eos eos_token stop_sequence complete completed tool_calls tool_use function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded continuation",
    "refusal": "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation blocklist "
    "spii prohibited_content image_safety image_prohibited_content image_recitation language model_armor escalation "
    "pup_limited_disabled",
    "malformed": "malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls "
    "function_call_filter schema_enforcement_failed",
}
_REASONS = {word: reason for reason, words in _ENDINGS.items() for word in words.split()}
_FAILED = ("error", "abort", "network_error", "insufficient_system_resource")


class Reader(ABC):
    """Turns one reply's events into chunks. It is complete once `reason` is set; after `ended` nothing follows."""

    def __init__(self) -> None:
        self.reason: FinishReason | None = None
        self.ended = False
        self.usage = Usage()
        self.handle: str | None = None
        self.chunks: list[Chunk] = []
        self.drafted = 0
        """Characters of calls' arguments, which cost tokens long before a call is whole."""
        self._counted = self.usage, 0
        self._detail = ""
        self._said = self._called = 0
        self._half = b""

    @abstractmethod
    def read(self, data: bytes) -> None:
        """Take in one event."""

    @abstractmethod
    def close(self) -> None:
        """Give whatever is still being put together."""

    def follow(
        self, reply: HttpExchange, events: Callable[[Iterable[bytes]], Iterator[list[bytes]]]
    ) -> Iterator[Chunk]:
        for batch in events(self._until_complete(reply)):
            try:
                for data in filter(None, batch):
                    if not self.ended:
                        self._feed(data)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise failures.broken(f"The reply broke off or is malformed: {error}") from error
            finally:
                if self.reason is None and self._counted != (self.usage, self.drafted):
                    yield self._count_so_far()
                yield from _joined(self._take()) if len(batch) > _BEHIND else self._take()
            if self.ended:
                break
        if self.reason is None:
            raise failures.broken()
        self.close()
        yield from self._take()
        limits = {name: value for name, value in reply.response.headers.items() if "ratelimit" in name}
        yield Finish(self.reason, self.usage, self.handle, limits, self._detail)

    @property
    def position(self) -> tuple[int, int]:
        return self._said, self._called

    def say(self, text: str) -> None:
        if text:
            self._said += len(text)
            self.chunks.append(text)

    def think(self, text: str) -> None:
        if text:
            self.chunks.append(Thinking(text))

    def call(self, id: str | None, name: str | None, arguments: str) -> None:
        self._called += 1
        try:
            args = msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
            self.chunks.append(ToolCall(id or "", name or "", args))
        except msgspec.DecodeError, RecursionError:
            self.chunks.append(ToolCall(id or "", name or "", {}, malformed=arguments))

    def finish(self, word: str) -> None:
        """Take the service's word for why the reply ended, such as "content_filter: SAFETY". Bad news stands."""
        first = word.partition(":")[0].strip().lower()
        if first in _FAILED:
            raise failures.broken(f"The server gave up on the reply ({word}).")
        if self.reason in (None, "stop"):
            self.reason = _REASONS.get(first, "other")
            self._detail = "" if self.reason == "stop" else re.sub(r"(?i)^(length|refusal)\b:? *", "", word)

    def _feed(self, data: bytes) -> None:
        try:
            self.read(data)
        except msgspec.DecodeError:
            self.read(self._with_whole_characters(data))

    def _count_so_far(self) -> Finish:
        """What stands if the reply breaks off or is interrupted. A later `Finish` takes its place."""
        self._counted = self.usage, self.drafted
        return Finish("other", self.usage.replace(output_tokens=max(self.usage.output_tokens, self.drafted // 4)))

    def _take(self) -> list[Chunk]:
        chunks, self.chunks = self.chunks, []
        return chunks

    def _until_complete(self, reply: HttpExchange) -> Iterator[bytes]:
        """A failure after the reply is complete loses only its usage."""
        try:
            for block in reply.blocks():
                yield block
                if self.reason:
                    reply.timeout = min(reply.timeout, _USAGE_WAIT)
        except ModelError:
            if self.reason is None:
                raise

    def _with_whole_characters(self, data: bytes) -> bytes:
        """A server that counts in UTF-16 can put the two halves of a character in different events."""
        data = re.sub(rb'(?i)"(?=\\ud[c-f])', lambda _: b'"' + self._half, data)
        if found := re.search(rb'(?i)\\ud[89ab]\w\w(?=")', data):
            self._half = found[0]
            return data.replace(self._half + b'"', b'"')
        return data


def _joined(chunks: Iterable[Any]) -> Iterator[Chunk]:
    for kind, run in groupby(chunks, type):
        if kind is str:
            yield "".join(run)
        elif kind is Thinking:
            yield Thinking("".join(piece.text for piece in run))
        else:
            yield from run
