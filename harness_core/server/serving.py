"""`harness serve`: the method table over JSON lines.

One thread reads the requests in order: it runs the urgent ones itself and hands the others to pools of threads. It
never waits for the host's word, so replies to the harness's calls always arrive. The main thread looks for changes.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import msgspec

from harness_core.api import table
from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Interrupted, NotFound, Refused, UsageError, log_current
from harness_core.run_events import QuestionAsked, RunEvent
from harness_core.server.capacity import RequestBudget, ThreadPool
from harness_core.server.changes import ChangeNotifier
from harness_core.server.host import HostCalls, HostDirectory, HostPolicy, HostSecrets, NoticeSink
from harness_core.server.lines import BadLine, Line, LineWriter, read_lines, take_standard_streams
from hookspecs import Question
from hookspecs.text import well_formed

MAX_LONG = 256
MAX_OTHERS = 32

_CANCEL = "request.cancel"
"""The one method that the library lacks, since a caller there has a `CancelToken`."""

_URGENT = (_CANCEL, "questions.", "sessions.interrupt", "sessions.steer", "tools.", "directory.set", "plugins.describe")
"""These are quick, never wait for a thread or ask the host, and are done before the next request starts."""

_TURNS = ("sessions.run", "sessions.compact")
_INTERRUPTIBLE = (*_TURNS, "shell.run")
_LONG = (*_INTERRUPTIBLE, "runs.events", "memory.consolidate", "apps.login", "accounts.login")
_LOCKABLE = (*_TURNS, "commands.list", "memory.consolidate")
_TICK = 0.5
_GRACE = 5


class HostRequest(msgspec.Struct, forbid_unknown_fields=True):
    """One line in which the host calls a method."""

    v: Literal[1]
    id: int | str
    method: str
    params: dict[str, Any] | None = None


class Busy(HarnessError):
    """Too many requests are waiting."""

    code = "busy"


def request_in(message: dict[str, Any]) -> HostRequest:
    try:
        return msgspec.convert(message, HostRequest)
    except msgspec.ValidationError as error:
        raise UsageError(f'A request is {{"v": 1, "id": …, "method": …, "params": {{…}}}}: {error}.') from error


def error_for(id: object, error: Exception, *, debug: bool = False) -> dict[str, Any]:
    if isinstance(error, HarnessError):
        code, message, fix = error.code, error.message, error.fix
    elif isinstance(error, OSError):
        code, message, fix = "failed", str(error), None
    else:
        code, message, fix = "internal", f"Unexpected error: {error!r}", "For a traceback, run: harness --debug serve"
        if debug:
            sys.excepthook(type(error), error, error.__traceback__)
    body = {"code": code, "message": well_formed(message), "fix": fix and well_formed(fix)}
    return {"v": 1, "id": id if type(id) in (int, str) else None, "error": body}


class Offers(NamedTuple):
    """What the host has said that it supplies."""

    secrets: bool = False
    policy: bool = False
    tools: bool = False
    directory: bool = False


def serve(open_harness: Callable[..., Harness], offers: Offers, timeout: float, debug: bool, lock: str | None) -> None:
    """Answer a host on standard input and output until it leaves. `open_harness` takes the ports that it offers."""
    source, sink = take_standard_streams()
    writer = LineWriter(sink, timeout)
    calls = HostCalls(writer, timeout)
    harness: Harness = open_harness(
        secrets=HostSecrets(calls) if offers.secrets else None,
        policy=HostPolicy(calls, lambda session_id: harness.sessions.cancel_token(session_id))
        if offers.policy
        else None,
        directory=HostDirectory() if offers.directory else None,
        sink=NoticeSink(writer),
    )
    with nullcontext() if lock is None else harness.plugins.holding_lock(lock, cwd=".") as lock_file:
        JsonLinesServer(harness, writer, calls, offers, lock_file, debug).run(source)


class _Job(msgspec.Struct, eq=False):
    """A request from its arrival to its answer. The token exists before its turn, so no interrupt comes too early."""

    request: HostRequest
    session_id: object
    cancel: CancelToken

    def is_meant_by(self, interrupt: dict[str, Any]) -> bool:
        """Whether the parameters of `sessions.interrupt` name its session, and no user but its own."""
        caller = (self.request.params or {}).get("caller")
        user_id = caller.get("userId") if isinstance(caller, dict) else None
        return (
            bool(self.session_id)
            and interrupt.keys() <= {"sessionId", "userId"}  # if they are wrong, the method says so
            and interrupt.get("sessionId") == self.session_id
            and interrupt.get("userId") in (None, user_id)
        )


class JsonLinesServer:
    """One harness, served to one host: it answers requests, forwards events and tells what has changed."""

    def __init__(
        self,
        harness: Harness,
        writer: LineWriter,
        calls: HostCalls,
        offers: Offers,
        lock_file: Path | None,
        debug: bool,
    ) -> None:
        self._harness = harness
        self._writer = writer
        self._calls = calls
        self._offers = offers
        self._lock_file = lock_file
        self._debug = debug
        self._changes = ChangeNotifier(harness.roots, lambda topic: writer.send({"v": 1, "notice": {"topic": topic}}))
        self._all_read = threading.Event()
        self._budget = RequestBudget()
        self._long, self._others = ThreadPool("turn", MAX_LONG), ThreadPool("request", MAX_OTHERS)
        self._jobs: set[_Job] = set()
        self._ended = self._stopped = False

    def run(self, source: IO[bytes]) -> None:
        """Until the input has ended and all that it asked is answered, or nobody reads the answers."""
        try:
            self._harness.sessions.recover()  # first, or a request would find a dead turn still running
            self._harness.sessions.on_wake(self._wake)
            threading.Thread(target=self._read, args=[source], name="reader", daemon=True).start()
            while not self._all_read.wait(_TICK) and not self._writer.is_broken():
                self._changes.check()
            self._end_input()
            while not self._budget.wait_until_empty(_TICK) and not self._writer.is_broken():
                pass
        finally:
            self._stop()
        if self._writer.failure:
            raise HarnessError(self._writer.failure)

    def _read(self, source: IO[bytes]) -> None:
        try:
            for line in read_lines(source):
                if isinstance(line, BadLine):
                    self._refuse(line)
                else:
                    self._receive(line)
        finally:
            self._calls.end()
            self._all_read.set()

    def _refuse(self, line: BadLine) -> None:
        if self._calls.owns(line.id):
            self._calls.settle(str(line.id), {"error": line.problem})
        self._writer.send(error_for(line.id, UsageError(line.problem)))

    def _receive(self, line: Line) -> None:
        id = line.message.get("id")
        if "method" not in line.message and self._calls.owns(id):
            self._calls.settle(str(id), line.message)
            return
        try:
            request = request_in(line.message)
            job = _Job(request, (request.params or {}).get("sessionId"), CancelToken())
            if request.method.startswith(_URGENT):
                self._answer(job)
            else:
                self._queue(job, line.size)
        except HarnessError as error:
            self._writer.send(error_for(id, error))

    def _queue(self, job: _Job, size: int) -> None:
        def work() -> None:
            try:
                self._answer(job)
            finally:
                self._budget.give_back(size)

        if not self._budget.take(size):
            raise Busy("Too many requests are waiting.", "Send it again once some are answered.")
        self._jobs.add(job)
        (self._long if job.request.method in _LONG else self._others).submit(work)

    def _wake(self, session_id: str) -> None:
        """Run the turn that a plugin has made due. It counts as a request, so the end of the input waits for it."""

        def work() -> None:
            try:
                self._harness.sessions.wake(session_id, on_event=partial(self._send_event, None))
            except Exception:
                log_current(f"No turn could start for a plugin's message to {session_id}")
            finally:
                self._budget.give_back(0)

        if self._budget.take(0):
            threading.Thread(target=work, name="wake", daemon=True).start()

    def _answer(self, job: _Job) -> None:
        id = job.request.id
        try:
            self._writer.send({"v": 1, "id": id, "result": self._perform(job)})
        except Exception as error:
            self._writer.send(error_for(id, error, debug=self._debug))

    def _perform(self, job: _Job) -> Any:
        method, params = job.request.method, job.request.params or {}
        try:
            if job.cancel.cancelled or self._stopped:
                raise Interrupted("The request was interrupted before it began.")
            if method == "sessions.interrupt" and self._cancel_turns(params):
                return True
            if method == _CANCEL:
                return self._cancel_request(params)
            return table.perform(self._harness, method, self._held_to_lock(method, params), self._callbacks(job))
        finally:
            self._jobs.discard(job)
            self._changes.check(method)

    def _callbacks(self, job: _Job) -> dict[str, Any]:
        return {
            "cancel": job.cancel,
            "on_event": partial(self._forward, job),
            "on_progress": lambda message: self._report(job, "request.progress", message=message),
            "on_url": lambda url, code=None: self._report(job, "request.url", url=url, code=code),
            "on_call": self._calls.call_tool if self._offers.tools else None,
        }

    def _held_to_lock(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if self._lock_file is None:
            return params
        if params.get("plugins") or params.get("locked") is not None:
            raise Refused("This server was started with --locked, so a request cannot name plugins or a lock file.")
        return params | {"locked": str(self._lock_file)} if method in _LOCKABLE else params

    def _cancel_turns(self, params: dict[str, Any]) -> bool:
        """Cancel a session's turns and commands, queued or running. The result says whether any was a turn."""
        jobs = [job for job in self._jobs.copy() if job.request.method in _INTERRUPTIBLE and job.is_meant_by(params)]
        for job in jobs:
            job.cancel.cancel()
        return any(job.request.method in _TURNS for job in jobs)

    def _cancel_request(self, params: dict[str, Any]) -> bool:
        """The result says whether it was still unanswered."""
        if params.keys() != {"id"} or type(params["id"]) not in (int, str):
            raise UsageError(f'The parameters of {_CANCEL} are {{"id": …}}, with the id of a request.')
        jobs = [job for job in self._jobs.copy() if job.request.id == params["id"]]
        for job in jobs:
            job.cancel.cancel(Interrupted("The request was cancelled."))
        return bool(jobs)

    def _forward(self, job: _Job, event: RunEvent) -> None:
        job.session_id = event.session_id  # the request may have left it to the harness
        self._send_event(job.request.id, event)

    def _send_event(self, request_id: int | str | None, event: RunEvent) -> None:
        self._writer.send({"v": 1, "event": msgspec.to_builtins(event) | {"requestId": request_id}})
        if self._ended and isinstance(body := event.body, QuestionAsked):
            self._dismiss(body)

    def _report(self, job: _Job, type: str, **fields: str | None) -> None:
        data = {name: value for name, value in fields.items() if value is not None}
        self._writer.send({"v": 1, "event": {"type": type, "requestId": job.request.id, "data": data}})

    def _end_input(self) -> None:
        """Nobody can answer a question now."""
        self._ended = True
        for question in self._harness.questions.list():
            self._dismiss(question)

    def _dismiss(self, question: Question) -> None:
        if question.expires_at:  # one that is deferred never does, and waits for a later process
            with suppress(NotFound):
                self._harness.questions.answer(question.id, None)

    def _stop(self) -> None:
        self._stopped = True
        self._calls.end()
        self._end_input()
        for job in self._jobs.copy():
            job.cancel.cancel()
        self._harness.sessions.close()
        self._budget.wait_until_empty(_GRACE)
        self._writer.flush()
