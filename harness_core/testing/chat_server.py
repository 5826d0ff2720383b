"""A loopback Chat Completions server that follows a script."""

import json
import re
from collections.abc import Iterator
from typing import Any

from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import Script


class ChatServer(LoopbackServer):
    """A model's server that plays a script. `requests` holds what it was sent, unless `remember` is off."""

    def __init__(self, script: Script, *, remember: bool = True) -> None:
        super().__init__(_Handler)
        self.script = script
        self.remember = remember
        self.requests: list[dict[str, Any]] = []
        self.url = f"{self.origin}/v1"

    def events(self, body: bytes) -> Iterator[dict[str, Any]]:
        if self.remember:
            self.requests.append(json.loads(body))
        text, calls = self.script.reply(lambda: json.loads(body)["messages"][-1]["content"])
        for word in re.findall(r"\s*\S+|\s+", text):
            yield _chunk({"role": "assistant", "content": word})
        for index, call in enumerate(calls):
            function = {"name": call.name, "arguments": call.malformed or json.dumps(call.args, default=str)}
            yield _chunk({"tool_calls": [{"index": index, "id": call.id, "type": "function", "function": function}]})
        yield _chunk({}, "tool_calls" if calls else "stop")
        yield _chunk({}) | {
            "choices": [],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ChatServer

    def do_POST(self) -> None:
        events = self.server.events(self.rfile.read(int(self.headers["Content-Length"])))
        body = ("".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n").encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _chunk(delta: dict[str, Any], finish: str | None = None) -> dict[str, Any]:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted", "choices": [choice]}
