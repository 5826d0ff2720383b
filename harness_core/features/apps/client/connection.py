"""One life of a connection to a server: an SDK client on a thread of its own, and how much the server may send."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

import anyio
from mcp import Client

from harness_core.cancel import CancelToken
from harness_core.features.apps.client.frames import MessageReader, is_chatter
from harness_core.threads import in_thread

MAX_BYTES = 32 << 20
MAX_MESSAGES = 20_000

_CLOSE_SECONDS = 1.0
"""Seconds that closing waits for a server."""

_AFTER_BAD_ANSWER = 2
"""Seconds that a request still waits once something has come that looks like its answer and cannot be used."""


class Ended(Exception):
    """A request is over with no answer. The message completes "The app NAME …"."""


class Unanswered(Ended):
    """Its time ran out."""


class McpConnection:
    """A running SDK client, whose answers the synchronous harness can wait for, with a time limit."""

    def __init__(
        self,
        connect: Callable[[McpConnection], Client],
        may_run: Callable[[], bool] | None,
        is_paused: Callable[[], bool],
    ) -> None:
        self._is_paused = is_paused
        """Whether the person is being asked, as about a host that the server wants."""
        self._may_run = may_run
        """Asked every second, so that a server which is idle still stops when it loses trust or a permission."""
        self._bytes = self._messages = self._chatter = 0
        self.reason: str | None = None
        """Why it ended, where that is known."""
        self.status = 0
        """The HTTP status with which the server turned down the current request."""
        self.reader = MessageReader(self._note_bad_answer)
        self._bad_answer: tuple[float, str] | None = None
        """When to give up on the current request, and what was wrong with its answer."""
        self.started: Future[Client] = Future()
        self.open_questions = 0
        """The server's questions to the person. While there is one, time does not count against it."""
        self._ended: Future[None] = Future()
        self._wake = threading.Event()
        self._ended.add_done_callback(lambda _: self._wake.set())
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[connect], name="connected app", daemon=True)
        self._thread.start()

    @property
    def is_over(self) -> bool:
        return bool(self.reason) or self._ended.done()

    def request[T](self, send: Callable[[Client], Awaitable[T]], seconds: float, cancel: CancelToken) -> T:
        async def sending() -> T:
            self._bytes = self._messages = self._chatter = self.status = 0
            return await send(self.started.result())

        self._bad_answer = None
        coroutine = sending()
        try:
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        except RuntimeError:  # the loop has closed
            coroutine.close()
            future = Future()
        try:
            return self.wait(future, seconds, cancel)
        finally:
            with suppress(RuntimeError):
                future.cancel()

    def wait[T](self, future: Future[T], seconds: float, cancel: CancelToken) -> T:
        future.add_done_callback(lambda _: self._wake.set())
        left = seconds
        with cancel.on_cancel(self._wake.set):
            while not (future.done() and not future.cancelled()):
                if self._ended.done():
                    self._ended.result()
                    raise Ended(self.reason)
                if left <= 0:
                    self.stop(f"did not answer within {seconds:g} s, and was stopped.")
                    raise Unanswered(self.reason)
                if (bad := self._bad_answer) and time.monotonic() > bad[0] and not self.open_questions:
                    if future is self.started:
                        self.stop(bad[1])
                    raise Ended(bad[1])
                if not self._wake.wait(step := min(left, 0.5)) and not (self.open_questions or self._is_paused()):
                    left -= step
                self._wake.clear()
                cancel.check()
        return future.result()

    def count(self, size: int) -> None:
        """Add to what the server has sent for one request. Past a limit, the connection ends."""
        self._bytes += size
        if self._bytes > MAX_BYTES or self._messages > MAX_MESSAGES:
            is_many = self._messages + self._chatter > MAX_MESSAGES
            limit = f"{MAX_MESSAGES:,} messages" if is_many else f"{MAX_BYTES >> 20} MiB"
            self.stop(f"sent more than {limit} for one request, and was stopped.")
            raise Ended(self.reason)

    def wants(self, message: bytes | bytearray) -> bool:
        """Count a message, and say whether to read it. Chatter may be an earlier call's, so only its size counts."""
        if is_chatter(message):
            self._chatter += 1
            return False
        self._messages += 1
        self.count(0)
        return True

    def stop(self, reason: str) -> None:
        self.reason = self.reason or reason
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        self.stop("was closed.")
        self._thread.join(_CLOSE_SECONDS)

    def _note_bad_answer(self, what: str) -> None:
        self._bad_answer = self._bad_answer or (time.monotonic() + _AFTER_BAD_ANSWER, what)

    def _run(self, connect: Callable[[McpConnection], Client]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._serve(connect))
            except Exception as error:
                self._ended.set_exception(Ended(self.reason) if self.reason else error)
            else:
                self._ended.set_result(None)

    async def _serve(self, connect: Callable[[McpConnection], Client]) -> None:
        async def hold() -> None:
            async with connect(self) as client:
                self.started.set_result(client)
                await anyio.sleep_forever()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(hold)
            if self._may_run:
                tasks.start_soon(self._watch, self._may_run)
            await self._stopping.wait()
            tasks.cancel_scope.cancel()

    async def _watch(self, may_run: Callable[[], bool]) -> None:
        while may_run():
            await anyio.sleep(1)
        self.stop("was stopped, because its plugin is no longer trusted, or has lost a permission.")


async def awaited[T](function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_thread(function, "connected app helper"))
