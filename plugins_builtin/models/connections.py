"""Connections to a model's server: direct or through a proxy, and kept for the session's next request."""

import os
import select
import socket
from base64 import b64encode
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from hookspecs import ModelError
from plugins_builtin.models.http1 import HttpResponse, request_head

_CONNECT_TIMEOUT = 15
_MAX_IDLE = 4
_PORTS = {"http": 80, "https": 443}


class _Idle(list[socket.socket]):
    def __del__(self) -> None:
        """Nothing else tells us that the session has dropped its memo."""
        for connection in self:
            connection.close()


class Route:
    """The way to one address. `memo` is the session's, and holds the idle connections."""

    def __init__(self, url: str, memo: MutableMapping[str, Any], *, on_device: bool) -> None:
        server = _parsed(url, "The model's address is not an http:// or https:// one.")
        self.name = server.netloc.rpartition("@")[2]
        self.is_loopback = server.hostname in ("localhost", "127.0.0.1", "::1")
        proxy = None if on_device and self.is_loopback else _proxy_for(server.scheme, self.name)
        self._server, self._proxy = server, proxy
        host = _authority(*_endpoint(server)).removesuffix(f":{_PORTS[server.scheme]}")
        query = f"?{server.query}" if server.query else ""
        self.target = quote((server.path or "/") + query, "%/?&=:@+$,;!*'()")
        self.headers = {"Host": host, "Accept-Encoding": "identity"}
        if proxy and server.scheme == "http":
            self.target = f"http://{host}{self.target}"
            self.headers |= _credentials(proxy)
        key = f"idle {os.getpid()} {server.scheme} {self.name} {proxy}"  # a forked child must not use its parent's
        self._idle: _Idle = memo.setdefault(key, _Idle())

    def kept(self) -> socket.socket | None:
        """An idle connection. One that has something to read was closed by the server."""
        with suppress(IndexError):
            while True:
                connection, poll = self._idle.pop(), select.poll()
                poll.register(connection, select.POLLIN)
                if not poll.poll(0):
                    return connection
                connection.close()
        return None

    def keep(self, connection: socket.socket) -> None:
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def connect(self) -> socket.socket:
        server, proxy = self._server, self._proxy
        host, port = _endpoint(proxy or server)
        connection = socket.create_connection((_ascii(host), port), _CONNECT_TIMEOUT)  # type: ignore[arg-type]
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if (proxy or server).scheme == "https":
                connection = self._secured(connection, host)
            if proxy and server.scheme == "https":
                _tunnel(connection, proxy, _authority(*_endpoint(server)))
                connection = self._secured(connection, _endpoint(server)[0])
        except BaseException:
            connection.close()
            raise
        return connection

    def _secured(self, connection: socket.socket, host: str) -> Any:
        import ssl

        from hookspecs.tls import tls_context

        try:
            if not isinstance(connection, ssl.SSLSocket):
                return tls_context().wrap_socket(connection, server_hostname=host)
            from urllib3.util.ssltransport import SSLTransport  # the standard library has no TLS inside TLS

            return SSLTransport(connection, tls_context(), host)
        except ssl.SSLCertVerificationError as error:
            fix = "For a private certificate authority, set SSL_CERT_FILE."
            raise ModelError(f"The request to {self.name} failed: {error}\n{fix}") from error


def _tunnel(to_proxy: socket.socket, proxy: SplitResult, authority: str) -> None:
    to_proxy.sendall(request_head("CONNECT", authority, {"Host": authority, **_credentials(proxy)}))
    if (status := HttpResponse(lambda: to_proxy.recv(1 << 16)).status) != 200:
        from http import HTTPStatus

        raise OSError(f"the proxy answered {status} {HTTPStatus(status).phrase if status in HTTPStatus else ''}")


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{_ascii(host).decode()}:{port}"


def _ascii(host: str) -> bytes:
    return host.encode("ascii" if host.isascii() else "idna")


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


def _parsed(url: str, complaint: str) -> SplitResult:
    with suppress(ValueError):
        if (address := urlsplit(url)).scheme in _PORTS and all(_endpoint(address)):
            return address
    raise ModelError(complaint)


def _endpoint(address: SplitResult) -> tuple[str, int]:
    return address.hostname or "", address.port or _PORTS[address.scheme]
