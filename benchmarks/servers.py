"""The scripted server, with what the peers need of it: Codex's Responses API, and a model for Crush's titles."""

import json

from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script


class ModelServer(ChatServer):
    def events(self, body):
        if b'"model":"titles"' in body:
            return ChatServer.events(_Titles, body)
        return self._response(body) if b'"input":[' in body else super().events(body)

    def _response(self, body):
        text, calls = self.script.reply(lambda: str(json.loads(body)["input"][-1]))
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        items = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.args)}
            for call in calls
        ]
        for item in items or [message]:
            yield {"type": "response.output_item.done", "item": item}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        yield {"type": "response.completed", "response": {"id": "scripted", "usage": usage}}


class _Titles:
    """Crush asks for a title while the turn runs, which must not use up a step."""

    script = Script("A title")
    remember = False
