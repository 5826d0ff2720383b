"""The one way from a sandbox to the network: an HTTP proxy, in the host, that asks about each destination.

Programs that honour `https_proxy` come here themselves, and the supervisor brings the connections of all others.
"""

import base64
import os
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

from harness_core.network import (
    Decide,
    Destination,
    Forbidden,
    Unreachable,
    Upstream,
    connect,
    is_loopback,
    plain_host,
    read_head,
    read_until,
)
from harness_core.sandbox import relay
from harness_core.sandbox.credentials import is_same_secret
from harness_core.worker.confine.listeners import listeners

_SECONDS_FOR_HEAD = 30
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade")


class Proxy:
    """Listens on this machine's loopback, for those who have its token.

    `connect_inside` is given a loopback destination, and connects to it if one of the sandbox's own servers is there.
    `on_refusal` is given each reason, which most programs show as a bare 403.
    """

    def __init__(
        self,
        decide: Decide,
        connect_inside: Callable[[Destination], socket.socket | None] = lambda _: None,
        on_refusal: Callable[[Destination, str], None] = lambda *_: None,
    ) -> None:
        self._on_refusal = on_refusal
        self._decide = decide
        self._connect_inside = connect_inside
        listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port: int = listener.getsockname()[1]
        self.token = os.urandom(16).hex()
        self._acceptor = relay.Acceptor(listener, self.serve)

    def variables(self, command: str = "sandbox", *, direct_loopback: bool = True) -> dict[str, str]:
        """What points programs at this proxy. With `direct_loopback` they do not use it for this machine."""
        url = f"http://{command}:{self.token}@127.0.0.1:{self.port}"
        lower = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        lower["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0" if direct_loopback else ""
        others = {"npm_config_proxy": url, "npm_config_https_proxy": url, "CARGO_HTTP_PROXY": url}
        others |= {"npm_config_noproxy": lower["no_proxy"], "NODE_USE_ENV_PROXY": "" if direct_loopback else "1"}
        others["RES_OPTIONS"] = "use-vc ndots:0"  # the supervisor answers lookups, over TCP
        return lower | {name.upper(): value for name, value in lower.items()} | others

    def close(self) -> None:
        self._acceptor.close()

    def carry(self, destination: Destination, client: socket.socket) -> None:
        """Carry plain TCP, from a socket that stands for one destination."""
        with self._connect_outside(destination, True)[0] as server:
            server.settimeout(None)
            relay.splice(client, server)

    def serve(self, client: socket.socket, *, needs_token: bool = True) -> None:
        """Carry one request or tunnel. No token is needed on a socket that only the sandbox can reach."""
        try:
            client.settimeout(_SECONDS_FOR_HEAD)
            request = _Request.parse(read_head(client))
            client.settimeout(None)
        except ValueError:
            return _answer(client, "400 Bad Request", "This is the sandbox's proxy. It takes CONNECT and http:// URLs.")
        command, _, token = request.credentials.partition(":")
        if needs_token and not is_same_secret(token, self.token):
            return _answer(client, "407 Proxy Authentication Required", "", 'Proxy-Authenticate: Basic realm="sandbox"')
        destination = Destination(request.host, request.port, command=command)
        try:
            server, upstream = self._connect(destination, request.is_tunnel)
        except Forbidden as refusal:
            return _answer(client, "403 Forbidden", str(refusal))
        except OSError as error:
            return _answer(client, "502 Bad Gateway", f"Cannot reach {destination}: {error}")
        with server:
            server.settimeout(None)
            if request.is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return relay.splice(client, server)
            return _forward(request, client, server, upstream)

    def _connect(self, destination: Destination, is_tunnel: bool) -> tuple[socket.socket, Upstream | None]:
        """A command may be waiting for its own server to start, which is no reason to ask."""
        if is_loopback(destination.host):
            # This comes first, or a server that starts now would pass for another's.
            was_unused = self._is_unused(destination.port)
            if inside := self._connect_inside(destination):
                return inside, None
            if was_unused or self._is_unused(destination.port):
                raise Unreachable("nothing listens there")
        return self._connect_outside(destination, is_tunnel)

    def _connect_outside(self, destination: Destination, is_tunnel: bool) -> tuple[socket.socket, Upstream | None]:
        try:
            return connect(destination, self._decide, is_tunnel)
        except Forbidden as refusal:
            self._on_refusal(destination, str(refusal))
            raise

    def _is_unused(self, port: int) -> bool:
        """A kernel without tcp_diag lists no port, not even this proxy's, and then any may be in use."""
        with suppress(OSError):
            ports = {*listeners().values()} if sys.platform == "linux" else ()
            return self.port in ports and port not in ports
        return False


class _Request(NamedTuple):
    method: bytes
    host: str
    port: int
    authority: bytes
    path: bytes
    headers: list[tuple[bytes, bytes]]

    @classmethod
    def parse(cls, head: bytes) -> Self:
        first, *lines = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
        method, target, _ = first.split(b" ")
        start = b"" if method == b"CONNECT" else b"(?i:http://)"
        url = re.fullmatch(start + rb"((?:([\w.-]{1,253})|\[([\da-fA-F:.]+)\])(?::(\d{1,5}))?)([/?][!-\xff]*)?", target)
        headers = [re.fullmatch(rb"([!-9;-~]+):[ \t]*([^\r\n]*)", line) for line in lines]
        if not (url and method.isalpha() and all(headers) and 0 < int(url[4] or 80) < 65536):
            raise ValueError("not a request for a proxy")
        host = plain_host((url[2] or url[3]).decode())
        return cls(method, host, int(url[4] or 80), url[1], url[5] or b"/", [(h[1], h[2]) for h in headers if h])

    @property
    def is_tunnel(self) -> bool:
        return self.method == b"CONNECT"

    @property
    def credentials(self) -> str:
        with suppress(ValueError):
            return base64.b64decode(self.header(b"proxy-authorization").partition(b" ")[2]).decode()
        return ""

    def header(self, name: bytes) -> bytes:
        return next((value for each, value in self.headers if each.lower() == name), b"")


def _forward(request: _Request, client: socket.socket, server: socket.socket, upstream: Upstream | None) -> None:
    """One request and no more, for the next on the same connection could name another host."""
    is_chunked = bool(request.header(b"transfer-encoding"))
    length = int(length_text) if (length_text := request.header(b"content-length")).isdigit() else 0
    dropped = (*_HOP_BY_HOP, b"host", b"content-length", b"transfer-encoding")
    headers = [(b"Host", request.authority), *(pair for pair in request.headers if pair[0].lower() not in dropped)]
    if is_chunked or length_text:
        headers.append((b"Transfer-Encoding", b"chunked") if is_chunked else (b"Content-Length", b"%d" % length))
    target = b"http://" + request.authority + request.path if upstream else request.path
    head = b"%s %s HTTP/1.1\r\n%s" % (request.method, target, b"".join(b"%s: %s\r\n" % pair for pair in headers))
    server.sendall(head + (upstream.authorization if upstream else b"") + b"Connection: close\r\n\r\n")

    def send_body() -> None:
        with suppress(OSError, ValueError):
            for block in _chunks(client) if is_chunked else _exactly(client, length):
                server.sendall(block)
            while client.recv(relay.BLOCK):
                pass
        relay.hang_up(server)

    sending = threading.Thread(target=send_body, name="sandbox request", daemon=True)
    sending.start()
    with suppress(OSError, ValueError):
        while re.match(rb"\S+ 1", reply := read_head(server)):
            client.sendall(reply)
        kept = re.sub(rb"(?im)^(proxy-)?(connection|keep-alive):.*\n", b"", reply.removesuffix(b"\r\n"))
        client.sendall(kept + b"Connection: close\r\n\r\n")
        relay.copy(server, client)
    with suppress(OSError):
        client.shutdown(socket.SHUT_WR)
    sending.join()


def _exactly(source: socket.socket, size: int) -> Iterator[bytes]:
    while size:
        if not (block := source.recv(min(size, relay.BLOCK))):
            raise ValueError("the body was cut short")
        size -= len(block)
        yield block


def _chunks(source: socket.socket) -> Iterator[bytes]:
    while (size := int(read_until(source, b"\r\n").partition(b";")[0], 16)) > 0:
        yield b"%x\r\n" % size
        yield from _exactly(source, size)
        read_until(source, b"\r\n")
        yield b"\r\n"
    yield b"0\r\n\r\n"


def _answer(client: socket.socket, status: str, text: str, *headers: str) -> None:
    body = f"{text}\n".encode()
    lines = (
        f"HTTP/1.1 {status}",
        *headers,
        "Content-Type: text/plain",
        f"Content-Length: {len(body)}",
        "Connection: close",
    )
    client.sendall("".join(f"{line}\r\n" for line in (*lines, "")).encode() + body)
    client.shutdown(socket.SHUT_WR)
    client.settimeout(1)
    client.recv(relay.BLOCK)  # closing over a body that was not read would reset the connection, and lose the answer
