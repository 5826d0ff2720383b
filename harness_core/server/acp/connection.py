"""What the agent sends to the editor, in JSON-RPC: responses, updates, and requests of its own."""

from itertools import count
from queue import SimpleQueue
from typing import Any

from harness_core.cancel import CancelToken
from harness_core.server.lines import LineWriter

type Json = dict[str, Any]


class Connection:
    """The way to the editor, for any thread."""

    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self._ids = count()
        self._waiting: dict[int, SimpleQueue[object]] = {}

    def send(self, **message: object) -> None:
        self._writer.send({"jsonrpc": "2.0", **message})

    def update(self, session_id: str, update: Json) -> None:
        self.send(method="session/update", params={"sessionId": session_id, "update": update})

    def request(self, method: str, params: Json, cancel: CancelToken) -> object:
        """The editor's result. It is None if the editor fails, or the request is withdrawn."""
        id, results = next(self._ids), SimpleQueue[object]()
        self._waiting[id] = results
        self.send(id=id, method=method, params=params)
        with cancel.calling(lambda: results.put(None)):
            result = results.get()
        if self._waiting.pop(id, None):
            self.send(method="$/cancel_request", params={"requestId": id})
        return result

    def settle(self, response: Json) -> None:
        if type(id := response.get("id")) is int and (results := self._waiting.pop(id, None)):
            results.put(response.get("result"))
