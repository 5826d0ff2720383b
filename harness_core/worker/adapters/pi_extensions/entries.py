"""Pi's session entries: our conversation, with what extensions add to it, which is kept in `ctx.state`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2s
from typing import Any

from hookspecs import Context, Message, ToolError, ToolMessage, UserMessage

from .shapes import Json, their_message

_ROOM = 900_000
"""Of the 1 MiB that a state may have. Beyond it, the oldest records give way."""


def add(ctx: Context, entry: Json) -> None:
    """Add an entry, such as a `custom` one or a `label`, after the messages that there are now."""
    number = ctx.state["count"] = ctx.state.get("count", 0) + 1
    entry |= {"id": f"e{number:07x}", "timestamp": datetime.now(UTC).isoformat()}
    _keep(ctx, {"after": len(ctx.messages), "entry": entry})


def annotate(ctx: Context, key: str, fields: Json) -> None:
    """Keep what a message of Pi's has and ours lacks. `key` is a tool call's id, or the text that was sent."""
    with suppress(ToolError):  # a message is sent even if these are too large
        _keep(ctx, {"of": _short(key), "fields": fields})


def messages(ctx: Context, ours: Sequence[Message], model: str = "") -> list[Json]:
    notes: dict[str, Json] = {
        record["of"]: record["fields"] for record in ctx.state.get("records", ()) if "of" in record
    }

    def noted(message: Message) -> Json:
        if isinstance(message, ToolMessage):
            return notes.get(_short(message.call_id), {})
        return notes.get(_short(message.text), {}) if isinstance(message, UserMessage) and message.source else {}

    return [their_message(message, model) | (noted(message) if notes else {}) for message in ours]


def entries(ctx: Context) -> list[Json]:
    """One branch, oldest first. Entries whose messages were compacted away follow those that are left."""
    stored, found = messages(ctx, ctx.messages), list[Json]()
    added = defaultdict[int, list[Json]](list)
    for record in ctx.state.get("records", ()):
        if "entry" in record:
            added[record["after"]].append(record["entry"])
    for index, message in enumerate(stored):
        found += added.pop(index, ())
        found.append({"id": id_at(index), "timestamp": "1970-01-01T00:00:00Z"} | _as_entry(message))
    found += (entry for rest in added.values() for entry in rest)
    in_order = iter(sorted((entry for entry in found if entry["id"][0] == "e"), key=lambda entry: entry["id"]))
    found = [next(in_order) if entry["id"][0] == "e" else entry for entry in found]
    return [entry | {"parentId": parent and parent["id"]} for parent, entry in zip([None, *found], found, strict=False)]


def id_at(index: int) -> str:
    return f"{index:08x}"


def _as_entry(message: Json) -> Json:
    if message["role"] != "custom":
        return {"type": "message", "message": message}
    return {"type": "custom_message"} | {
        key: value for key, value in message.items() if key not in ("role", "timestamp")
    }


def _keep(ctx: Context, record: Json) -> None:
    if (size := len(text := json.dumps(record))) > _ROOM // 2:
        raise ToolError(f"An entry may have at most {_ROOM // 2000} kB.")
    record = json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")) | {"size": size}
    records: list[Any] = ctx.state.setdefault("records", [])
    records.append(record)
    excess = sum(each["size"] for each in records) - _ROOM
    for old in sorted(records[:-1], key=lambda each: "entry" in each) if excess > 0 else ():
        if excess > 0:
            records.remove(old)
            excess -= old["size"]
    ctx.save_state()


def _short(key: str) -> str:
    return blake2s(key.encode(), digest_size=8).hexdigest()
