"""JSON-RPC as servers really write it. The SDK drops what it cannot parse, and the request then waits in vain."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from mcp_types import (
    INTERNAL_ERROR,
    PARSE_ERROR,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCResponse,
    jsonrpc_message_adapter,
)

from harness_core.features.apps.client.results import unstructured
from harness_core.storage.text import without_half_pairs

_START = re.compile(r'(?:\[\s*)?\{\s*"')
_ID = re.compile(r"""['"]id['"]: ?['"]?(\d+)""")
_MAX_DEPTH = 100
"""The SDK's parser stops at 200."""
_UNUSED = tuple(f"notifications/{kind}" for kind in ("message", "progress", "resources/", "prompts/"))


class _Method(msgspec.Struct):
    method: str = ""


_read_method = msgspec.json.Decoder(_Method).decode


class MessageReader:
    """Reads one connection's messages, and reports what looks like an answer but cannot be used as one."""

    def __init__(self, on_bad_answer: Callable[[str], None]) -> None:
        self._on_bad_answer = on_bad_answer
        self._ids = set[str]()
        self._has_notified = False
        """Many servers answer a notification, with an error that has no id."""

    def sent(self, message: JSONRPCMessage) -> None:
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            return
        if (id := getattr(message, "id", None)) is None:
            self._has_notified = True
        else:
            self._ids.add(str(id))

    def read(self, data: bytes) -> list[JSONRPCMessage]:
        """The messages in a line, an event or a body. A banner or a log has none."""
        text = without_half_pairs(data).decode(errors="replace")
        try:
            messages = [jsonrpc_message_adapter.validate_json(_unstructured(text), by_name=False)]
        except ValueError:
            messages = self._mended(text)
        if not messages and "jsonrpc" in text and "method" not in text and not self._may_answer_notification(text):
            self._on_bad_answer("sent an answer that is not valid JSON-RPC.")
        for message in messages:
            if not isinstance(message, JSONRPCResponse | JSONRPCError):
                continue
            if str(message.id) in self._ids:
                self._has_notified = False
            elif isinstance(message, JSONRPCResponse):
                self._on_bad_answer("answered without the request's id.")
            elif not self._has_notified or message.error.code == PARSE_ERROR:
                self._on_bad_answer(f"answered without the request's id: {message.error.message}")
        return messages

    def _may_answer_notification(self, text: str) -> bool:
        return self._has_notified and not any(id in self._ids for id in _ID.findall(text))

    def _mended(self, text: str) -> list[JSONRPCMessage]:
        """Answers in a batch, after other output on their line, or with a wrong envelope."""
        with suppress(ValueError, RecursionError):
            if start := _START.search(text[:10_000]):
                found, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
                answers = filter(self._is_answer, found if isinstance(found, list) else [found])
                return [_answer(_cut(answer, _MAX_DEPTH)) for answer in answers]
        return []

    def _is_answer(self, item: Any) -> bool:
        return isinstance(item, dict) and str(item.get("id")) in self._ids and bool(item.keys() & {"result", "error"})


def is_chatter(data: bytes | bytearray) -> bool:
    """Whether it is a notification that nothing here uses, such as a line of the server's log."""
    with suppress(ValueError, RecursionError):
        return _read_method(data).method.startswith(_UNUSED)
    return False


def _unstructured(text: str) -> str:
    """A message with its structured content as text. The SDK's copies of a structure take fifty times its size."""
    if '"structuredContent"' in text:
        with suppress(ValueError, RecursionError):
            match msgspec.json.decode(text):
                case {"result": dict(result)} as message:
                    return msgspec.json.encode(message | {"result": unstructured(result)}).decode()
    return text


def _answer(given: dict[str, Any]) -> JSONRPCMessage:
    result, error = given.get("result"), given.get("error")
    if error:
        said = error.get("message") if isinstance(error, dict) else error
        outcome = {"error": {"code": INTERNAL_ERROR, "message": said if isinstance(said, str) else json.dumps(error)}}
    else:
        outcome = {"result": result if isinstance(result, dict) else {"content": result}}
    return jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", "id": given["id"], **outcome}, by_name=False)


def _cut(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, depth - 1) for key, item in value.items()} if depth else {}
    if isinstance(value, list):
        return [_cut(item, depth - 1) for item in value] if depth else []
    return value
