"""A server on standard input and output. The SDK's transport bounds neither a line nor a flood, and cannot confine."""

import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import Popen
from typing import IO, Any

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from harness_core.features.apps.client.connection import McpConnection

_LAST_WORDS = 2000
_GRACE = 0.25
"""Seconds for a server to leave after its input closes, and again after SIGTERM."""


@asynccontextmanager
async def transport(start: Callable[[], Popen[bytes]], connection: McpConnection) -> AsyncIterator[Any]:
    incoming, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
    sent, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    server = _ServerProcess(start(), connection)
    try:
        with incoming, received, sent, outgoing:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.read, incoming)
                tasks.start_soon(server.write, outgoing)
                tasks.start_soon(server.read_errors)
                tasks.start_soon(server.watch)
                try:
                    yield received, sent
                finally:
                    tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await server.end()


class _ServerProcess:
    def __init__(self, process: Popen[bytes], connection: McpConnection) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._connection = connection
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self._last_words = b""
        self._silent = anyio.Event()
        for pipe in (self._input, self._output, self._errors):
            os.set_blocking(pipe.fileno(), False)

    async def read(self, incoming: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        pending = bytearray()
        while block := await self._block(self._output):
            pending += block
            if b"\n" in block:
                *lines, pending = pending.split(b"\n")
                for line in filter(self._connection.wants, lines):
                    await self._deliver(line, incoming)
            if pending.endswith(b"}") and await self._lacks_newline(pending):
                await self._deliver(pending, incoming)
                pending = bytearray()
        await self._give_up("closed its output")

    async def watch(self) -> None:
        """Notice that the server has died, even while a child of it holds its output open."""
        while self._process.poll() is None:
            await anyio.sleep(1)
        await anyio.sleep(_GRACE)
        await self._give_up("exited")

    async def write(self, outgoing: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for message in outgoing:
            rest = memoryview(message.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            self._connection.reader.sent(message.message)
            try:
                while rest:
                    await anyio.wait_writable(self._input.fileno())
                    rest = rest[os.write(self._input.fileno(), rest) :]
            except BrokenPipeError:
                await self._give_up("closed its input")

    async def read_errors(self) -> None:
        while block := await self._block(self._errors):
            self._note(block)
        self._silent.set()

    async def end(self) -> None:
        self._input.close()
        for last_resort in (signal.SIGTERM, signal.SIGKILL):
            await self._exit(_GRACE)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, last_resort)
        await self._exit(_GRACE)
        self._output.close()
        self._errors.close()

    async def _give_up(self, how: str) -> None:
        with anyio.move_on_after(1):
            await self._silent.wait()
        if (status := await self._exit(1)) is not None:
            how = f"exited with status {status}"
        said = self._last_words.decode(errors="replace").strip()
        self._connection.stop(f"{how}." + (f" It last wrote:\n{said}" if said else ""))

    async def _lacks_newline(self, pending: bytearray) -> bool:
        """Whether this is a whole message, after which nothing more comes."""
        with anyio.move_on_after(_GRACE):
            await anyio.wait_readable(self._output.fileno())
            return False
        with suppress(msgspec.DecodeError, RecursionError):
            return bool(msgspec.json.decode(pending, type=msgspec.Raw))
        return False

    async def _deliver(self, line: bytearray, incoming: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        if not (messages := self._connection.reader.read(bytes(line))):  # many servers print a banner
            self._note(bytes(line[:200]) + b"\n")
        with suppress(anyio.BrokenResourceError):
            for message in messages:
                await incoming.send(SessionMessage(message))

    def _note(self, text: bytes) -> None:
        """Keep the end of what it printed, in whole lines, because part of a secret would not be redacted."""
        self._last_words += text
        if len(self._last_words) > _LAST_WORDS:
            self._last_words = self._last_words[-_LAST_WORDS:].partition(b"\n")[2]

    async def _block(self, pipe: IO[bytes]) -> bytes:
        await anyio.wait_readable(pipe.fileno())
        block = os.read(pipe.fileno(), 1 << 16)
        self._connection.count(len(block))
        return block

    async def _exit(self, seconds: float) -> int | None:
        with anyio.move_on_after(seconds):
            while self._process.poll() is None:
                await anyio.sleep(0.005)
        return self._process.returncode
