"""`harness serve`: the method table over JSON lines.

One thread reads, and waits on nothing but room, so replies to the harness's calls always arrive. The main thread takes
the requests in order: it runs the urgent ones itself and hands the others to lanes.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple

import msgspec

from harness_core.agent.turn import RunningTurns
from harness_core.api import table
from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Interrupted, NotFound, UsageError
from harness_core.run_events import RunEvent
from harness_core.server.calls import Calls
from harness_core.server.host_ports import HostDirectory, HostPolicy, HostSecrets, NoticeSink
from harness_core.server.lanes import Budget, Lane
from harness_core.server.lines import BadLine, Line, read_lines, take_standard_streams
from harness_core.server.outlet import Outlet
from harness_core.server.requests import Busy, Request, error_for, request_in
from harness_core.server.staleness import Staleness

MAX_LONG = 256
MAX_OTHERS = 32

_URGENT = ("questions.", "sessions.interrupt", "tools.", "directory.set", "plugins.describe")
"""These are quick, never wait for a thread, and are done before the next request starts."""

_TURNS = ("sessions.run", "sessions.compact")
_LONG = (*_TURNS, "runs.events", "memory.consolidate", "apps.login")
_TICK = 0.5
_GRACE = 5


class Offers(NamedTuple):
    """What the host has said that it supplies."""

    secrets: bool = False
    policy: bool = False
    tools: bool = False
    directory: bool = False


def serve(open_harness: Callable[..., Harness], offers: Offers, timeout: float, debug: bool) -> None:
    """Answer a host on standard input and output until it leaves. `open_harness` takes the ports that it offers."""
    source, sink = take_standard_streams()
    Server(open_harness, Outlet(sink, timeout), offers, timeout, debug).run(source)


@dataclass(eq=False)
class _Job:
    request: Request
    size: int
    interrupted: bool = False


class Server:
    def __init__(
        self, open_harness: Callable[..., Harness], outlet: Outlet, offers: Offers, timeout: float, debug: bool
    ) -> None:
        self._outlet = outlet
        self._offers = offers
        self._debug = debug
        self._calls = Calls(outlet, timeout)
        self._harness = open_harness(
            secrets=HostSecrets(self._calls) if offers.secrets else None,
            policy=HostPolicy(self._calls, self._interrupt_of) if offers.policy else None,
            directory=HostDirectory() if offers.directory else None,
            sink=NoticeSink(outlet),
        )
        self._staleness = Staleness(
            self._harness.roots, lambda topic: outlet.send({"v": 1, "notice": {"topic": topic}})
        )
        self._received: SimpleQueue[_Job | None] = SimpleQueue()
        self._budget = Budget()
        self._long, self._others = Lane("turn", MAX_LONG), Lane("request", MAX_OTHERS)
        self._turns: set[_Job] = set()
        self._ended = self._stopped = False

    def run(self, source: IO[bytes]) -> None:
        """Until the input has ended and all that it asked is answered, or nobody reads the answers."""
        threading.Thread(target=self._read, args=[source], name="reader", daemon=True).start()
        try:
            self._harness._sessions.recover()
            self._dispatch()
            self._end_input()
            while not self._budget.wait_until_empty(_TICK) and not self._outlet.is_broken():
                pass
        finally:
            self._stop()
        if self._outlet.failure:
            raise HarnessError(self._outlet.failure)

    def _read(self, source: IO[bytes]) -> None:
        try:
            for line in read_lines(source):
                self._refuse(line) if isinstance(line, BadLine) else self._receive(line)
        finally:
            self._calls.end()
            self._received.put(None)

    def _refuse(self, line: BadLine) -> None:
        if self._calls.owns(line.id):
            self._calls.settle(str(line.id), {"error": line.problem})
        self._outlet.send(error_for(line.id, UsageError(line.problem)))

    def _receive(self, line: Line) -> None:
        id = line.message.get("id")
        if "method" not in line.message and self._calls.owns(id):
            self._calls.settle(str(id), line.message)
            return
        try:
            request = request_in(line.message)
            if not self._budget.take(line.size, urgent=request.method.startswith(_URGENT)):
                raise Busy("Too many requests are waiting.", "Send it again once some are answered.")
        except HarnessError as error:
            self._outlet.send(error_for(id, error))
        else:
            self._received.put(_Job(request, line.size))

    def _dispatch(self) -> None:
        look_at = time.monotonic() + _TICK
        while True:
            with suppress(Empty):
                if (job := self._received.get(timeout=_TICK)) is None:
                    return
                self._start(job)
            if time.monotonic() >= look_at:
                if self._outlet.is_broken():
                    return
                self._staleness.check()
                look_at = time.monotonic() + _TICK

    def _start(self, job: _Job) -> None:
        method = job.request.method
        if method in _TURNS:
            self._turns.add(job)
        if method.startswith(_URGENT):
            self._answer(job)
        else:
            (self._long if method in _LONG else self._others).submit(partial(self._answer, job))

    def _answer(self, job: _Job) -> None:
        id = job.request.id
        try:
            self._outlet.send({"v": 1, "id": id, "result": self._perform(job)})
        except Exception as error:
            self._outlet.send(error_for(id, error, debug=self._debug))
        finally:
            self._budget.give_back(job.size)

    def _perform(self, job: _Job) -> Any:
        method, params = job.request.method, job.request.params or {}
        try:
            if job.interrupted or self._stopped:
                raise Interrupted("The request was interrupted before it began.")
            unstarted = method == "sessions.interrupt" and self._mark_interrupted(params.get("sessionId"))
            result = table.call(
                self._harness,
                method,
                params,
                on_event=partial(self._forward, job),
                on_progress=lambda message: self._report(job, "request.progress", message=message),
                on_url=lambda url: self._report(job, "request.url", url=url),
                on_call=self._calls.call_tool if self._offers.tools else None,
            )
            return unstarted or result
        finally:
            self._turns.discard(job)
            self._staleness.check(method)

    def _mark_interrupted(self, session_id: object) -> bool:
        """A turn that was asked for may not have reached its session yet."""
        asked = self._turns.copy() if session_id else ()
        jobs = [job for job in asked if (job.request.params or {}).get("sessionId") == session_id]
        for job in jobs:
            job.interrupted = True
        return bool(jobs)

    def _forward(self, job: _Job, event: RunEvent) -> None:
        if event.type == "run.started" and (job.interrupted or self._stopped):
            self._harness._sessions.interrupt(event.session_id)
        self._outlet.send({"v": 1, "event": msgspec.to_builtins(event) | {"requestId": job.request.id}})
        if event.type == "question.asked" and self._ended:
            self._dismiss(event.data["id"])

    def _report(self, job: _Job, type: str, **data: str) -> None:
        self._outlet.send({"v": 1, "event": {"type": type, "requestId": job.request.id, "data": data}})

    def _interrupt_of(self, session_id: str) -> CancelToken | None:
        run = self._harness._container.get(RunningTurns).in_session(session_id)
        return run.context.cancel if run else None

    def _end_input(self) -> None:
        """Nobody can answer a question now."""
        self._ended = True
        for question in self._harness.questions.list():
            self._dismiss(question.id)

    def _dismiss(self, id: str) -> None:
        with suppress(NotFound):
            self._harness.questions.answer(id, None)

    def _stop(self) -> None:
        self._stopped = True
        self._calls.end()
        self._end_input()
        self._harness._sessions.close()
        self._budget.wait_until_empty(_GRACE)
        self._outlet.flush()
