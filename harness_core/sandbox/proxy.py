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
from hmac import compare_digest
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from harness_core.sandbox import addresses, relay
from harness_core.worker.confine.listeners import listeners

_MAX_HEAD = 64 << 10
_SECONDS_TO_CONNECT = 20
_SECONDS_FOR_HEAD = 30
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade")


class Destination(NamedTuple):
    """Where a connection wants to go."""

    host: str
    """In lower case, with no brackets and no final dot."""
    port: int
    is_private: bool = False
    """Whether it is known to be this machine or a private network. No wildcard may allow it then."""
    command: str = ""
    """The id of the command that is connecting, if it is known."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Decide = Callable[[Destination], bool]
"""It may block while a person is asked. A name that turns out to be private is put to it again, as private."""


class Unreachable(OSError):
    """A destination that was not refused, and cannot be connected to."""


class Refused(OSError):
    """A destination that may not be connected to."""


class Proxy:
    """Listens on this machine's loopback, for those who have its token.

    `connect_inside` is given a loopback destination, and connects to it if one of the sandbox's own servers is there.
    """

    def __init__(
        self, decide: Decide, connect_inside: Callable[[Destination], socket.socket | None] = lambda _: None
    ) -> None:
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
        lower["no_proxy"] = "localhost,127.0.0.1,::1" if direct_loopback else ""
        others = {"npm_config_proxy": url, "npm_config_https_proxy": url, "CARGO_HTTP_PROXY": url}
        others |= {"npm_config_noproxy": lower["no_proxy"], "NODE_USE_ENV_PROXY": "" if direct_loopback else "1"}
        others["RES_OPTIONS"] = "use-vc ndots:0"  # the supervisor answers lookups, over TCP
        return lower | {name.upper(): value for name, value in lower.items()} | others

    def close(self) -> None:
        self._acceptor.close()

    def carry(self, destination: Destination, client: socket.socket) -> None:
        """Carry plain TCP, from a socket that stands for one destination."""
        with connect(destination, self._decide)[0] as server:
            server.settimeout(None)
            relay.splice(client, server)

    def serve(self, client: socket.socket, *, needs_token: bool = True) -> None:
        """Carry one request or tunnel. No token is needed on a socket that only the sandbox can reach."""
        try:
            client.settimeout(_SECONDS_FOR_HEAD)
            request = _Request.parse(_read_head(client))
            client.settimeout(None)
        except ValueError:
            return _answer(client, "400 Bad Request", "This is the sandbox's proxy. It takes CONNECT and http:// URLs.")
        command, _, token = request.credentials.partition(":")
        if needs_token and not compare_digest(token.encode(), self.token.encode()):
            return _answer(client, "407 Proxy Authentication Required", "", 'Proxy-Authenticate: Basic realm="sandbox"')
        destination = Destination(request.host, request.port, command=command)
        try:
            inside = self._connect_inside(destination) if addresses.is_loopback(destination.host) else None
            server, upstream = (inside, None) if inside else connect(destination, self._decide, request.is_tunnel)
        except Refused as refusal:
            return _answer(client, "403 Forbidden", str(refusal))
        except OSError as error:
            return _answer(client, "502 Bad Gateway", f"Cannot reach {destination}: {error}")
        with server:
            server.settimeout(None)
            if request.is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return relay.splice(client, server)
            return _forward(request, client, server, upstream)


class Upstream(NamedTuple):
    """A company's proxy, as this process's own environment names it."""

    host: str
    port: int
    authorization: bytes
    """A line for the head of a request, or nothing."""

    @classmethod
    def for_(cls, destination: Destination, scheme: str) -> Self | None:
        from urllib.request import getproxies, proxy_bypass

        proxies = getproxies()
        url = proxies.get(scheme) or proxies.get("all")
        if not url or addresses.is_loopback(destination.host) or proxy_bypass(str(destination)):
            return None
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme != "http" or not parts.hostname:
            raise Unreachable(f"the {scheme}_proxy of this machine is not an http:// proxy, the only kind supported")
        pair = base64.b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode())
        return cls(
            parts.hostname, parts.port or 80, b"Proxy-Authorization: Basic %s\r\n" % pair if parts.username else b""
        )


def connect(destination: Destination, decide: Decide, tunnel: bool = True) -> tuple[socket.socket, Upstream | None]:
    """A connection to a destination that `decide` allows, by way of the company's proxy if there is one.

    If it is not to be a `tunnel`, it may end at that proxy, which is then given too. A name is looked up only once it
    is allowed, since a lookup carries data out, and only once, so the address that was checked is the one connected to.
    """
    destination = destination._replace(is_private=addresses.is_private_name(destination.host))
    if addresses.is_loopback(destination.host) and _is_unused(destination.port):
        raise Unreachable("nothing listens there")  # as when a command waits for its own server: no reason to ask
    _require(destination, decide)
    upstream, found = Upstream.for_(destination, "https" if tunnel else "http"), []
    try:
        found = addresses.resolve(destination.host, destination.port)
    except (OSError, UnicodeError) as error:
        if upstream is None:  # behind a proxy, this machine may know no outside names
            raise Unreachable(f"its name was not found ({error})") from error
    if not all(addresses.is_public(address) or addresses.is_local(address) for address in found):
        raise Refused(f"The sandbox refused {destination}: its address is link-local or reserved.")
    if not destination.is_private and not all(map(addresses.is_public, found)):
        _require(destination._replace(is_private=True), decide)
    if upstream is None or any(map(addresses.is_loopback, found)):
        return _first_to_answer(found, destination.port), None
    server = _first_to_answer([upstream.host], upstream.port)
    if tunnel:
        _open_tunnel(server, destination, upstream)
    return server, None if tunnel else upstream


def _require(destination: Destination, decide: Decide) -> None:
    try:
        is_allowed = decide(destination)
    except Exception as error:
        raise Refused(f"The sandbox refused {destination}: no decision could be made.") from error
    if not is_allowed:
        raise Refused(f"The sandbox refused {destination}: no network rule allows it.")


def _is_unused(port: int) -> bool:
    with suppress(OSError):
        return sys.platform == "linux" and all(listener.port != port for listener in listeners())
    return False


def _first_to_answer(hosts: list[str], port: int) -> socket.socket:
    failure: OSError = Unreachable("it has no address")
    for host in hosts:
        try:
            server = socket.create_connection((host, port), _SECONDS_TO_CONNECT)
        except OSError as error:
            failure = error
        else:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
    raise failure


def _open_tunnel(server: socket.socket, destination: Destination, upstream: Upstream) -> None:
    target = str(destination).encode()
    try:
        server.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, upstream.authorization))
        status = _read_head(server).partition(b"\r\n")[0].decode("latin-1")
        if not re.match(r"HTTP/\S+ 2", status):
            raise Unreachable(f"the company's proxy answered {status[:100]!r}")
    except (OSError, ValueError) as error:
        server.close()
        raise Unreachable(str(error)) from error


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
        host = addresses.plain_host((url[2] or url[3]).decode())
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
        while re.match(rb"\S+ 1", reply := _read_head(server)):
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
    while (size := int(_read_until(source, b"\r\n").partition(b";")[0], 16)) > 0:
        yield b"%x\r\n" % size
        yield from _exactly(source, size)
        _read_until(source, b"\r\n")
        yield b"\r\n"
    yield b"0\r\n\r\n"


def _read_head(source: socket.socket) -> bytes:
    return _read_until(source, b"\r\n\r\n")


def _read_until(source: socket.socket, end: bytes) -> bytes:
    """Up to and with `end`. What follows it stays in the socket."""
    taken = b""
    while not taken.endswith(end):
        if len(taken) > _MAX_HEAD or not (waiting := source.recv(4096, socket.MSG_PEEK)):
            raise ValueError("the head is too long, or was cut short")
        at = (taken + waiting).find(end)
        taken += source.recv(len(waiting) if at < 0 else at + len(end) - len(taken))
    return taken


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
