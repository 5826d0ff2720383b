"""Pi's session entries: our conversation, with what extensions add to it, which is kept in `ctx.state`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2s
from typing import Any

import msgspec

from hookspecs import AssistantMessage, Context, Message, ToolError, ToolMessage, UserMessage

from .shapes import Json, their_message

_ROOM = 900_000
"""The bytes for records, of the 1 MiB that a state may have. Beyond it, the oldest are dropped."""


def add(ctx: Context, entry: Json) -> None:
    """Add an entry, such as a `custom` one or a `label`, after the messages that there are now."""
    number = ctx.state["count"] = ctx.state.get("count", 0) + 1
    entry |= {"id": f"e{number:07x}", "timestamp": datetime.now(UTC).isoformat()}
    _keep(ctx, {"after": len(ctx.messages), "entry": entry})


def annotate(ctx: Context, key: str, fields: Json) -> None:
    """Keep what a message of Pi's has and ours lacks. `key` is a call's id, the text sent, or from `key_of`."""
    with suppress(ToolError):  # a message is sent even if these are too large
        _keep(ctx, {"of": _short(key), "fields": fields})


def key_of(reply: AssistantMessage) -> str:
    return f"reply {reply.calls[0].id if reply.calls else reply.text}"


def messages(ctx: Context, ours: Sequence[Message], model: str = "") -> list[Json]:
    """Replies with the same text take their notes from the end, since `ours` may be only the latest messages."""
    notes: dict[str, list[Json]] = {}
    for record in ctx.state.get("records", ()):
        if "of" in record:
            notes.setdefault(record["of"], []).append(record["fields"])

    def noted(message: Message) -> Json:
        if isinstance(message, AssistantMessage):
            return (notes.get(_short(key_of(message))) or [{}]).pop()
        if isinstance(message, UserMessage) and not message.source:
            return {}
        return notes.get(_short(message.call_id if isinstance(message, ToolMessage) else message.text), [{}])[-1]

    return [their_message(message, model) | (noted(message) if notes else {}) for message in reversed(ours)][::-1]


class Patches:
    """The lists that Node was last sent, so that only what is new of a conversation is converted and sent.

    A patch is how many items of such a list stay, and those that follow them.
    """

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}
        self._of_messages: list[Json] = []

    def of_context(self, ctx: Context, ours: Sequence[Message], model: str) -> tuple[int, list[Json]]:
        same = max(self._unchanged("context", [model, *ours]) - 1, 0)
        return same, messages(ctx, ours[same:], model)

    def of_entries(self, ctx: Context) -> tuple[int, list[Json]]:
        """One branch, oldest first."""
        found = self._entries(ctx) if ctx.session_id else []
        same = self._unchanged("entries", found)
        return same, [found[at] | {"parentId": found[at - 1]["id"] if at else None} for at in range(same, len(found))]

    def _entries(self, ctx: Context) -> list[Json]:
        same = self._unchanged("messages", ours := ctx.messages)
        self._of_messages[same:] = (_entry(at, each) for at, each in enumerate(messages(ctx, ours[same:]), same))
        return _with_added(ctx, self._of_messages)

    def _unchanged(self, name: str, items: list[Any]) -> int:
        known, self._lists[name] = self._lists.get(name, []), items
        if items[: len(known)] == known:
            return len(known)
        return next((at for at, (old, new) in enumerate(zip(known, items, strict=False)) if old != new), len(items))


def id_at(index: int) -> str:
    return f"{index:08x}"


def _entry(index: int, message: Json) -> Json:
    entry = {"id": id_at(index), "timestamp": "1970-01-01T00:00:00Z"}
    if message["role"] != "custom":
        return entry | {"type": "message", "message": message}
    return {key: value for key, value in message.items() if key != "role"} | entry | {"type": "custom_message"}


def _with_added(ctx: Context, of_messages: list[Json]) -> list[Json]:
    """The added entries keep their order. Where a compaction has taken their places, they follow the messages."""
    records = [record for record in ctx.state.get("records", ()) if "entry" in record]
    found, done = list[Json](), 0
    for after, record in zip(sorted(record["after"] for record in records), records, strict=True):
        found += *of_messages[done:after], record["entry"]
        done = after
    return found + of_messages[done:]


def _keep(ctx: Context, record: Json) -> None:
    if (size := len(msgspec.json.encode(record))) > _ROOM // 2:
        raise ToolError(f"An entry may have at most {_ROOM // 2000} kB.")
    records: list[Any] = ctx.state.setdefault("records", [])
    records.append(record | {"size": size})
    excess = sum(each["size"] for each in records) - _ROOM
    for old in sorted(records[:-1], key=lambda each: "entry" in each) if excess > 0 else ():
        if excess > 0:
            records.remove(old)
            excess -= old["size"]
    ctx.save_state()


def _short(key: str) -> str:
    return blake2s(key.encode(), digest_size=8).hexdigest()
