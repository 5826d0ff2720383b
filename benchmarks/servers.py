"""The scripted server in the one other format that a peer needs: Codex speaks only the Responses API."""

import json

from harness_core.testing.chat_server import ChatServer


class ResponsesServer(ChatServer):
    def events(self, body):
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
