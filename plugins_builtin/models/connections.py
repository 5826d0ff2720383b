"""Connections to a model's server: direct or through a proxy, and kept for the session's next request."""

import os
import select
import socket
import weakref
from base64 import b64encode
from collections.abc import MutableMapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from hookspecs import ModelError
from hookspecs.tls import tls_context

_CONNECT_TIMEOUT = 15
_MAX_IDLE = 4
_PORTS = {"http": 80, "https": 443}


class Route:
    """The way to one address. `memo` is the session's, and holds the idle connections."""

    def __init__(self, url: str, memo: MutableMapping[str, Any], *, on_device: bool) -> None:
        self._server = server = _parsed(url, "The model's address is not an http:// or https:// one.")
        self.name = server.netloc.rpartition("@")[2]
        self.is_loopback = server.hostname in ("localhost", "127.0.0.1", "::1")
        self._proxy = proxy = None if on_device and self.is_loopback else _proxy_for(server.scheme, self.name)
        self.target = quote(f"{server.path or '/'}{'?' * bool(server.query)}{server.query}", "%/?&=:@+$,;!*'()")
        self.headers: dict[str, str] = {}
        if proxy and server.scheme == "http":
            self.target, self.headers = f"http://{self.name}{self.target}", _credentials(proxy)
        key = f"idle {os.getpid()} {server.scheme} {self.name} {proxy}"  # a forked child must not use its parent's
        self._idle: list[HTTPConnection] = memo.setdefault(key, [])

    def kept(self) -> HTTPConnection | None:
        """An idle connection. One that has something to read was closed by the server."""
        with suppress(IndexError):
            while True:
                connection, poll = self._idle.pop(), select.poll()
                poll.register(connection.sock, select.POLLIN)
                if not poll.poll(0):
                    return connection
                connection.close()
        return None

    def keep(self, connection: HTTPConnection) -> None:
        if connection.sock and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def connect(self) -> HTTPConnection:
        server, proxy = self._server, self._proxy
        connection = HTTPConnection(*_endpoint(server))
        connection.default_port, connection.auto_open = _PORTS[server.scheme], 0
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.sock = socket.create_connection(_endpoint(proxy or server), _CONNECT_TIMEOUT)
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if (proxy or server).scheme == "https":
                connection.sock = tls_context().wrap_socket(connection.sock, server_hostname=(proxy or server).hostname)
            if proxy and server.scheme == "https":
                connection.sock = _tunnel(connection.sock, proxy, *_endpoint(server))
            on_failure.pop_all()
        weakref.finalize(connection, connection.sock.close)  # nothing tells us when the session drops its memo
        return connection


def _tunnel(to_proxy: socket.socket, proxy: SplitResult, host: str, port: int) -> Any:
    """A TLS socket to the host, inside one to the proxy."""
    authority = f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": authority, **_credentials(proxy)}.items())
    to_proxy.sendall(f"CONNECT {authority} HTTP/1.1\r\n{headers}\r\n".encode())
    with HTTPResponse(to_proxy, method="CONNECT") as answer:
        answer.begin()
    if answer.status != 200:
        raise OSError(f"the proxy answered {answer.status} {answer.reason}")
    if proxy.scheme == "http":
        return tls_context().wrap_socket(to_proxy, server_hostname=host)
    from urllib3.util.ssltransport import SSLTransport  # the standard library has no TLS inside TLS

    return SSLTransport(to_proxy, tls_context(), host)


def _proxy_for(scheme: str, name: str) -> SplitResult | None:
    variables = (spelling for each in (f"{scheme}_proxy", "all_proxy") for spelling in (each, each.upper()))
    if (url := next(filter(None, map(os.environ.get, variables)), None)) is None:
        return None
    from urllib.request import proxy_bypass

    complaint = "The proxy variable does not hold an http:// or https:// address."
    return None if proxy_bypass(name) else _parsed(url if "://" in url else f"http://{url}", complaint)


def _credentials(proxy: SplitResult) -> dict[str, str]:
    login = unquote(proxy.netloc.rpartition("@")[0])
    return {"Proxy-Authorization": f"Basic {b64encode(login.encode()).decode()}"} if login else {}


@lru_cache
def _parsed(url: str, complaint: str) -> SplitResult:
    with suppress(ValueError):
        if (address := urlsplit(url)).scheme in _PORTS and all(_endpoint(address)):
            return address
    raise ModelError(complaint)


def _endpoint(address: SplitResult) -> tuple[str, int]:
    return address.hostname or "", address.port or _PORTS[address.scheme]
