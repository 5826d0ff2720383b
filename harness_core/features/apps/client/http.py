"""A server at a URL, on the SDK's transports, with all that it sends metered."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import jsonrpc_message_adapter

from harness_core.features.apps.client.connection import MAX_BYTES, Ended, McpConnection
from harness_core.features.apps.client.frames import MessageReader
from harness_core.plugins.plugin import McpServer

_IS_MESSAGE = "harness.is_message"


@asynccontextmanager
async def transport(
    server: McpServer, auth: httpx2.Auth | None, connection: McpConnection, sent: Callable[[str], None]
) -> AsyncIterator[Any]:
    """`sent` is told each token that went out, so that it can be redacted from what comes back."""
    assert server.url

    async def on_request(request: httpx2.Request) -> None:
        with suppress(ValueError, httpx2.RequestNotRead):  # a login's requests are not JSON-RPC
            connection.reader.sent(jsonrpc_message_adapter.validate_json(request.content, by_name=False))
            request.extensions[_IS_MESSAGE] = True

    async def on_response(response: httpx2.Response) -> None:
        sent(response.request.headers.get("authorization", "").rpartition(" ")[2])
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            connection.stop("compressed its reply although we asked it not to, so its size cannot be bounded.")
            raise Ended(connection.reason)
        if is_message := _IS_MESSAGE in response.request.extensions:
            connection.status = response.status_code if response.is_error else 0
        if is_message and server.sse and response.is_error and response.status_code not in (401, 403):
            connection.stop(f"answered with HTTP {response.status_code}.")  # the SDK would only stop sending
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        kind, blocks = response.headers.get("content-type", "").lower(), _counted(response.stream, connection)
        if kind.startswith("text/event-stream"):
            blocks = _mended_events(blocks, connection)
        elif is_message and not server.sse and not kind.startswith("text/html"):
            response.headers["content-type"], blocks = "application/json", _mended_body(blocks, connection.reader)
        response.stream = _Body(blocks, response.stream)

    client = httpx2.AsyncClient(
        headers=httpx2.Headers(server.headers),
        auth=auth,
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"request": [on_request], "response": [on_response]},
    )
    client.headers["Accept-Encoding"] = "identity"
    if server.sse:
        async with sse_client(
            server.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_BYTES
        ) as streams:
            yield streams
    else:
        async with (
            client,
            streamable_http_client(
                server.url, http_client=client, max_sse_event_size=MAX_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


class _Body(httpx2.AsyncByteStream):
    """Blocks that take the place of a response's own."""

    def __init__(self, blocks: AsyncIterator[bytes], original: httpx2.AsyncByteStream) -> None:
        self._blocks = blocks
        self._original = original

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._blocks

    async def aclose(self) -> None:
        await self._original.aclose()


async def _counted(blocks: httpx2.AsyncByteStream, connection: McpConnection) -> AsyncIterator[bytes]:
    async for block in blocks:
        connection.count(len(block))
        yield block


async def _mended_body(blocks: AsyncIterator[bytes], reader: MessageReader) -> AsyncIterator[bytes]:
    yield _mended(b"".join([block async for block in blocks]), reader)


async def _mended_events(blocks: AsyncIterator[bytes], connection: McpConnection) -> AsyncIterator[bytes]:
    """An event's data lines become one, which holds its message."""
    pending, data = bytearray(), list[bytes]()
    async for block in blocks:
        pending += block
        if b"\n" not in block:
            continue
        *lines, pending = pending.split(b"\n")
        for line in (bytes(line).removesuffix(b"\r") for line in lines):
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif line or not data:
                yield line + b"\n"
            else:
                yield _event(data, connection)
                data = []
    if pending.startswith(b"data:"):  # its last line was not ended
        data.append(bytes(pending[5:]))
    if data:
        yield _event(data, connection)


def _event(data: list[bytes], connection: McpConnection) -> bytes:
    message = b" ".join(data)
    return b"data: " + _mended(message, connection.reader) + b"\n\n" if connection.wants(message) else b"\n"


def _mended(data: bytes, reader: MessageReader) -> bytes:
    messages = reader.read(data)
    return messages[-1].model_dump_json(by_alias=True, exclude_unset=True).encode() if messages else data
