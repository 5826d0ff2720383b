"""Running a plugin's `async def` from synchronous code."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any


class Awaiter:
    """Runs awaitables on event loops that it keeps, so that what a plugin binds to one works in later calls."""

    def __init__(self) -> None:
        self._loops: defaultdict[int, list[Any]] = defaultdict(list)

    @property
    def _idle(self) -> list[Any]:
        """A forked child shares its parent's loops in the kernel, so it must neither run nor close them."""
        return self._loops[os.getpid()]

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            from concurrent.futures import ThreadPoolExecutor
            from contextvars import copy_context

            with ThreadPoolExecutor(1) as thread:
                return thread.submit(copy_context().run, self.wait, awaitable).result()
        try:
            loop = self._idle.pop()
        except IndexError:
            loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(awaitable)
        finally:
            self._idle.append(loop)

    def drain(self, items: AsyncIterator[Any], emit: Callable[[Any], None]) -> None:
        async def forward() -> None:
            async for item in items:
                emit(item)

        self.wait(forward())

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
