"""Reading an editor's messages, and answering each request in a thread.

The protocol's SDK takes a second to import, so only the tests use it: its client drives this, and checks each message.
"""

import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from queue import SimpleQueue
from typing import IO, Any

import msgspec

from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError
from harness_core.server.acp.agent import EditorAgent
from harness_core.server.acp.connection import Connection, Json
from harness_core.server.lines import BadLine, LineWriter, read_lines, take_standard_streams
from hookspecs import Caller

_WRITE_TIMEOUT = 30
_GRACE = 10
_THREADS = 64
_UNREADABLE, _NO_METHOD, _INVALID, _INTERNAL = -32700, -32601, -32602, -32603
_CODES = {"invalid": _INVALID, "not_found": -32002}


def serve(open_harness: Callable[[], Harness], caller: Caller, options: dict[str, Any]) -> None:
    """Until the editor leaves. `options` are those of `sessions.run` that every turn gets."""
    source, sink = take_standard_streams()
    harness, writer = open_harness(), LineWriter(sink, _WRITE_TIMEOUT)
    lock, editor = options["locked"], Connection(writer)
    with nullcontext() if lock is None else harness.plugins.holding_lock(lock, cwd=".") as held:
        _Dispatcher(EditorAgent(harness, editor, caller, options | {"locked": held}), editor, writer).run(source)
    writer.flush()
    if writer.failure:
        raise HarnessError(writer.failure)


class _Request(msgspec.Struct, frozen=True):
    message: Json
    cancel: CancelToken

    def holds_up(self, later: Json) -> bool:
        """Whether `later` waits for this. A session's requests go in order, but none waits for an uncancelled turn."""
        is_turn = self.message["method"] == "session/prompt" and not self.cancel.cancelled
        return not is_turn and _session_of(self.message) == _session_of(later) != ""


class _Dispatcher:
    """Answers requests in threads. Each has its token once it is read, so a cancellation cannot overtake it."""

    def __init__(self, agent: EditorAgent, editor: Connection, writer: LineWriter) -> None:
        self._agent = agent
        self._editor = editor
        self._writer = writer
        self._pool = ThreadPoolExecutor(_THREADS)
        self._unanswered: dict[Future[None], _Request] = {}
        self._ends = SimpleQueue[None]()
        self._is_over = False

    def run(self, source: IO[bytes]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._ends.put(None))
        threading.Thread(target=self._read, args=[source], name="reader", daemon=True).start()
        self._ends.get()
        self._is_over = True
        self._cancel(lambda message: True)
        wait(self._unanswered.copy(), _GRACE)

    def _read(self, source: IO[bytes]) -> None:
        try:
            for line in read_lines(source):
                if self._is_over:
                    break
                if isinstance(line, BadLine):
                    self._editor.send(id=line.id, **_error(_UNREADABLE, "Parse error", details=line.problem))
                else:
                    self._take(line.message)
        finally:
            self._ends.put(None)

    def _take(self, message: Json) -> None:
        match message:
            case {"method": "session/cancel" | "session/close", "params": {"sessionId": id}}:
                self._cancel(lambda each: each["method"] == "session/prompt" and _session_of(each) == id)
            case {"method": "$/cancel_request", "params": {"requestId": id}}:
                self._cancel(lambda each: each["id"] == id)
        if message.get("method") is None:
            self._editor.settle(message)
        elif "id" in message:
            request = _Request(message, CancelToken())
            earlier = [future for future, other in self._unanswered.copy().items() if other.holds_up(message)]
            future = self._pool.submit(self._answer, request, earlier)
            self._unanswered[future] = request
            future.add_done_callback(self._unanswered.pop)

    def _cancel(self, is_meant: Callable[[Json], bool]) -> None:
        for request in self._unanswered.copy().values():
            if is_meant(request.message):
                request.cancel.cancel()

    def _answer(self, request: _Request, earlier: list[Future[None]]) -> None:
        wait(earlier)
        outcome = self._outcome(request.message, request.cancel)
        self._editor.send(id=request.message["id"], **outcome)
        if self._writer.failure:
            self._ends.put(None)
        elif not self._is_over and request.message["method"] != "session/set_mode":
            # Only now does the editor know a new session, and a turn may have changed the commands.
            self._agent.announce_commands(outcome.get("result", {}).get("sessionId") or _session_of(request.message))

    def _outcome(self, message: Json, cancel: CancelToken) -> Json:
        if (method := self._agent.methods.get(str(message["method"]))) is None:
            return _error(_NO_METHOD, "Method not found", method=message["method"])
        handler, shape = method
        try:
            params = msgspec.convert(message.get("params") or {}, shape)
        except msgspec.ValidationError as error:
            return _error(_INVALID, "Invalid params", details=str(error))
        try:
            return {"result": handler(params, cancel)}
        except HarnessError as error:
            return _error(_CODES.get(error.code, _INTERNAL), str(error), code=error.code)
        except Exception as error:
            traceback.print_exc()
            return _error(_INTERNAL, "Internal error", details=str(error))


def _session_of(message: Json) -> str:
    match message:
        case {"params": {"sessionId": str(id)}}:
            return id
    return ""


def _error(number: int, message: str, /, **data: object) -> Json:
    return {"error": {"code": number, "message": message, "data": data}}
