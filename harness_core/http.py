"""Outbound HTTP: a GET that is bounded in size and time, to addresses that we have checked, and a POST for logins."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import cache
from hashlib import sha256
from http.client import HTTPException
from ipaddress import IPv4Address, ip_address, ip_network
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from urllib3 import HTTPHeaderDict
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError
from urllib3.util import Url, parse_url

from harness_core.cancel import CancelToken
from harness_core.denials import Denials
from harness_core.threads import in_thread
from hookspecs import ToolError
from hookspecs.host import Download, Reach
from hookspecs.tls import tls_context

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "3fff::/20")))
"""What some releases of Python call global, and Azure's address for the host of a virtual machine."""
_LOCAL = tuple(
    map(
        ip_network, ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1", "fc00::/7")
    )
)
_METADATA = tuple(map(ip_network, ("100.100.100.200", "fd00:ec2::/32", "fd20:ce::/32", "fd00:c1::/32")))


def is_public(text: str) -> bool:
    address = ip_address(text)
    if not isinstance(address, IPv4Address):
        inner = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        if inner or address not in _UNICAST:
            return inner is not None and is_public(str(inner))
    return address.is_global and not address.is_multicast and not any(address in block for block in _NOT_PUBLIC)


def is_local(text: str) -> bool:
    """Whether it is this machine's or a private network's. Where clouds serve a machine's credentials is neither."""
    address = ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in block for block in _LOCAL) and not any(address in block for block in _METADATA)


def resolve(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def resolve_public(host: str, port: int) -> list[str]:
    """A name's addresses, if every one of them is public."""
    found = resolve(host, port)
    if not all(map(is_public, found)):
        raise ToolError(f"{host} is refused: it is not a public address.")
    return found


def resolve_named(host: str, port: int) -> list[str]:
    """A name's addresses, if every one of them is public or local."""
    found = resolve(host, port)
    if not all(is_public(address) or is_local(address) for address in found):
        raise ToolError(f"{host} is refused: its address is link-local or reserved.")
    return found


MAX_REDIRECTS = 10
_SECONDS_TO_CONNECT = 10
_SECONDS_OF_SILENCE = 60

Resolver = Callable[[str, int], list[str]]


class _Response(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    body: bytes


def download(
    address: str,
    headers: Mapping[str, str],
    cancel: CancelToken,
    limit: int,
    seconds: float,
    reach: Reach,
    denials: Denials | None = None,
) -> Download:
    """`limit` counts bytes after decompression. A redirect leads to a private address only within the same server."""
    deadline, first = time.monotonic() + seconds, (url := _web_address(address))
    named = {"public": resolve_public, "named": resolve_named, "exact": resolve}[reach]
    pinned = cache(named)
    for _ in range(MAX_REDIRECTS + 1):
        if denials:
            denials.check_url(url.url)
        same_server = (url.scheme, url.netloc) == (first.scheme, first.netloc)
        resolver = pinned if same_server and reach != "public" else resolve_public
        answer = _Transfer(url, headers, resolver, limit, seconds).finish(cancel, deadline)
        if reach == "exact" or answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
            kind, moved = answer.headers.get("Content-Type"), url != first
            return Download(url.url, moved, answer.status, kind, answer.body[:limit], len(answer.body) <= limit)
        try:
            url = _web_address(urljoin(url.url, answer.headers["Location"]))
        except ValueError as error:
            raise ToolError(f"{url.host} redirects to something that is not a web address.") from error
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")


def save(address: str, target: Path, limit: int, *, minutes: int) -> str:
    """Stream a file that the person asked for to disk, through their proxy if they have one, and give its SHA-256."""
    from urllib.request import urlopen

    digest, deadline = sha256(), time.monotonic() + minutes * 60
    try:
        with (
            urlopen(address, timeout=_SECONDS_OF_SILENCE, context=tls_context()) as response,
            target.open("wb") as file,
        ):
            while piece := response.read1(1 << 18):
                digest.update(piece)
                file.write(piece)
                if file.tell() > limit or time.monotonic() > deadline:
                    raise ToolError(f"it is over {limit >> 20} MiB, or takes over {minutes} minutes")
    except (OSError, ValueError, HTTPException) as error:
        raise ToolError(str(error)) from error
    return digest.hexdigest()


def post(address: str, headers: Mapping[str, str], body: bytes, limit: int, seconds: float) -> tuple[int, bytes]:
    """The status and the body from a service that the person chose, or `OSError`. HTTPS goes by their proxy.

    No redirect is followed, so what is sent goes nowhere else.
    """
    from urllib import request  # a download needs none of it

    opener = request.OpenerDirector()
    opener.add_handler(request.ProxyHandler(None if address.startswith("https:") else {}))
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler(context=tls_context()))
    try:
        with opener.open(request.Request(address, body, {"User-Agent": "harness", **headers}), None, seconds) as reply:
            return reply.status, reply.read(limit)
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from error


def _web_address(text: str) -> Url:
    """No error quotes the text, which may hold a credential."""
    try:
        url = parse_url(text.strip())
    except (HTTPError, ValueError) as error:
        raise ToolError("That is not a web address.") from error
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("That is not a web address: one starts with https:// or http://.")
    if url.auth:
        raise ToolError("An address with a user name or a password is refused.")
    return url


class _Transfer:
    def __init__(self, url: Url, headers: Mapping[str, str], resolve: Resolver, limit: int, seconds: float) -> None:
        self._limit = limit
        self._seconds = seconds
        self._url = url
        self._headers = {"User-Agent": "harness", "Accept-Encoding": "gzip", "Connection": "close", **headers}
        self._resolve = resolve
        self._handle: socket.socket | None = None
        self._closed = False
        self._lock = threading.Lock()

    def finish(self, cancel: CancelToken, deadline: float) -> _Response:
        """It runs in a thread, since nothing else bounds a name's lookup or a server that drips its headers."""
        settled = threading.Event()
        with closing(self), cancel.on_cancel(settled.set):
            outcome = in_thread(self._download, "web")
            outcome.add_done_callback(lambda _: settled.set())
            settled.wait(deadline - time.monotonic())
            if not outcome.done():
                raise ToolError(f"{self._url.host} took more than {self._seconds:g} s.")
        try:
            return outcome.result()
        except (OSError, HTTPError, HTTPException, ValueError) as error:
            raise ToolError(f"The request to {self._url.host} failed: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._handle:
                with self._handle, suppress(OSError):
                    self._handle.shutdown(socket.SHUT_RDWR)

    def _download(self) -> _Response:
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        name, port = (self._url.host or "").strip("[]"), self._url.port or kind.default_port
        with closing(kind(name, port, timeout=self._seconds + 1)) as connection:
            if isinstance(connection, HTTPSConnection):
                connection.ssl_context = tls_context()
            connection._new_conn = lambda: self._connect(name, port)  # type: ignore[method-assign]
            connection.request("GET", self._url.request_uri, headers=self._headers, preload_content=False)
            with connection.getresponse() as response:
                body = response.read(self._limit + 1)
                if len(body) <= self._limit:
                    body += response.read(1)  # only this read notices that the server hung up early
                return _Response(response.status, response.headers, body)

    def _connect(self, name: str, port: int) -> socket.socket:
        """The name is looked up once, here, so the address that was checked is the one that is connected to."""
        failure = OSError("it has no address")
        for address in self._resolve(name, port):
            if self._closed:
                break
            try:
                return self._held(socket.create_connection((address, port), _SECONDS_TO_CONNECT))
            except OSError as error:
                failure = error
        raise failure

    def _held(self, connected: socket.socket) -> socket.socket:
        with self._lock:
            if self._closed:
                connected.close()
            self._handle = connected.dup()  # TLS takes the original over
        return connected
