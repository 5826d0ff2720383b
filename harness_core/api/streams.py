"""A turn as something to iterate over."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.run_events import Listener, RunEvent, RunResult
from harness_core.threads import in_thread

_PATIENCE = 5
"""Seconds that leaving waits for the turn to end. The garbage collector may leave a loop, in any thread."""


class TurnStream[Output = Any]:
    """One turn's events, for `for` or `async for`. The turn starts with the loop, and leaving the loop interrupts it.

    It runs on a thread of its own and does not wait for the reader. If it cannot start, the loop raises.
    """

    def __init__(
        self, run: Callable[..., RunResult], on_event: Listener | None = None, cancel: CancelToken | None = None
    ) -> None:
        self._run = partial(copy_context().run, run)
        self._on_event = on_event
        self._outer = cancel or CancelToken()
        self._cancel = CancelToken()
        self._turn: Future[RunResult] | None = None

    @property
    def result(self) -> RunResult[Output]:
        """What `sessions.run` would have given. It is there once the loop has ended."""
        if self._turn is None:
            raise UsageError("The turn has not begun.", "Iterate over the stream first.")
        return self._turn.result()

    def __iter__(self) -> Iterator[RunEvent]:
        events: SimpleQueue[RunEvent | None] = SimpleQueue()
        turn = self._start(events.put)
        try:
            yield from iter(events.get, None)
        finally:
            self.close()
        turn.result()

    def __aiter__(self) -> AsyncIterator[RunEvent]:
        events: asyncio.Queue[RunEvent | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(event: RunEvent | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(events.put_nowait, event)

        return _AsyncEvents(self, self._start(put), events, self._cancel)

    def close(self) -> None:
        """Interrupt the turn, unless it is over, and wait for its end."""
        self._cancel.cancel()
        if self._turn:
            wait([self._turn], _PATIENCE)

    async def aclose(self) -> None:
        self._cancel.cancel()
        if self._turn and not self._turn.done():
            await asyncio.wrap_future(in_thread(self.close, "harness"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _start(self, put: Callable[[RunEvent | None], object]) -> Future[RunResult]:
        """`put` is given each event, and None once the session is free again."""
        if self._turn:
            raise UsageError("A stream can be read only once.", "To hear a turn again, use runs.listen.")

        def hear(event: RunEvent) -> None:
            put(event)
            if self._on_event:
                self._on_event(event)

        def run() -> RunResult:
            with self._outer.child() as cancel, self._cancel.calling(cancel.cancel):
                return self._run(on_event=hear, cancel=cancel)

        self._turn = in_thread(run, "turn")
        self._turn.add_done_callback(lambda turn: put(None))
        return self._turn


class _AsyncEvents:
    """Not a generator: asyncio closes one of those some time after its loop is left, and the turn would go on."""

    def __init__(
        self, stream: TurnStream, turn: Future[RunResult], events: asyncio.Queue[RunEvent | None], cancel: CancelToken
    ) -> None:
        self._stream = stream
        self._turn = turn
        self._events = events
        self._cancel = cancel

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RunEvent:
        try:
            event = await self._events.get()
        except asyncio.CancelledError:
            await self._stream.aclose()
            raise
        if event is None:
            self._events.put_nowait(None)
            self._turn.result()
            raise StopAsyncIteration
        return event

    def __del__(self) -> None:
        self._cancel.cancel()
