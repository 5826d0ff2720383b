"""The SDK's connection on our own lines, which are bounded and may come from a file as well as a pipe."""

import asyncio
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import IO, Any, cast

import acp

from harness_core.agent.tools.rules import Rule
from harness_core.api.harness import Harness
from harness_core.errors import HarnessError
from harness_core.server.acp.agent import Agent
from harness_core.server.lines import BadLine, LineWriter, read_lines, take_standard_streams
from hookspecs import Caller

_PATIENCE = 30
_GRACE = 10
_THREADS = 64


def serve(open_harness: Callable[[], Harness], caller: Caller, options: dict[str, Any]) -> None:
    """Until the editor leaves. `options` are those of `sessions.run` that every turn gets."""
    for rule in (*options["allow"], *options["deny"]):
        Rule.parse(rule)  # a mistake is told now, and not in each turn
    source, sink = take_standard_streams()
    harness, writer = open_harness(), LineWriter(sink, _PATIENCE)
    lock = options["locked"]
    with nullcontext() if lock is None else harness.plugins.holding_lock(lock, cwd=".") as held:
        asyncio.run(_serve(Agent(harness, caller, options | {"locked": held}), source, writer))
    writer.flush()
    if writer.failure:
        raise HarnessError(writer.failure)


async def _serve(agent: Agent, source: IO[bytes], writer: LineWriter) -> None:
    loop, transport = asyncio.get_running_loop(), _Transport(agent, writer)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, transport.end)
    threading.Thread(target=transport.read, args=[source, loop], name="reader", daemon=True).start()
    await acp.run_agent(cast(acp.Agent, agent), transport)


class _Transport:
    """What the SDK sends and receives messages through."""

    def __init__(self, agent: Agent, writer: LineWriter) -> None:
        self._agent = agent
        self._writer = writer
        self._received: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._room = threading.Semaphore(4)
        self._unanswered = 0
        self._answered = asyncio.Event()

    def read(self, source: IO[bytes], loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            for line in read_lines(source):
                if isinstance(line, BadLine):
                    error = acp.RequestError.parse_error({"details": line.problem})
                    self._writer.send({"jsonrpc": "2.0", "id": line.id, "error": error.to_error_obj()})
                else:
                    self._room.acquire()
                    loop.call_soon_threadsafe(self._received.put_nowait, line.message)
            loop.call_soon_threadsafe(self.end)

    def end(self) -> None:
        self._received.put_nowait(None)

    async def receive(self) -> dict[str, Any] | None:
        if (message := await self._received.get()) is None:
            await self._wind_down()
        else:
            self._room.release()
            self._unanswered += message.get("method") is not None and "id" in message
        return message

    async def send(self, message: dict[str, Any]) -> None:
        self._writer.send(message)
        if self._writer.failure:
            self.end()
        if "method" not in message:
            self._unanswered -= 1
            self._answered.set()
            if isinstance(result := message.get("result"), dict) and "sessionId" in result:
                self._agent.announce_commands(result["sessionId"])  # only now does the editor know the session

    async def close(self) -> None:
        """The writer is flushed once the loop has ended."""

    async def _wind_down(self) -> None:
        """The SDK drops what is unanswered when its input ends."""
        self._agent.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE):
                while self._unanswered > 0:
                    self._answered.clear()
                    await self._answered.wait()
