"""A server at a URL, on the SDK's transports, with all that it sends metered."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from harness_core.features.apps.client.connection import MAX_BYTES, Ended, McpConnection
from harness_core.plugins.plugin import McpServer


@asynccontextmanager
async def transport(
    server: McpServer, auth: httpx2.Auth | None, connection: McpConnection, sent: Callable[[str], None]
) -> AsyncIterator[Any]:
    """`sent` is told each token that went out, so that it can be redacted from what comes back."""
    assert server.url

    async def on_response(response: httpx2.Response) -> None:
        sent(response.request.headers.get("authorization", "").rpartition(" ")[2])
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            connection.stop(
                "compressed its reply although we asked it not to, so the size of the reply cannot be bounded."
            )
            raise Ended(connection.reason)
        if response.status_code >= 400 and response.request.method == "POST":
            connection.refusal = f"HTTP {response.status_code} {response.reason_phrase[:100]}"
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Metered(response.stream, connection)

    client = httpx2.AsyncClient(
        headers=httpx2.Headers(server.headers),
        auth=auth,
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"response": [on_response]},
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


class _Metered(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, connection: McpConnection) -> None:
        self._stream = stream
        self._meter = connection.meter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for block in self._stream:
            self._meter.count(len(block), block.count(b"\ndata:") + block.startswith(b"data:"))
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()
