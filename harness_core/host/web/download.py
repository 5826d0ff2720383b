"""A GET, bounded in size and time, over connections to addresses that were checked."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import urljoin

from urllib3 import HTTPHeaderDict
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError
from urllib3.util import Url, parse_url

from harness_core.host.denials import Denials
from harness_core.host.interrupt import Interrupt
from harness_core.host.web import addresses
from harness_core.store.threads import in_thread
from hookspecs import ToolError
from hookspecs.host import Download, Reach
from hookspecs.tls import tls_context

MAX_REDIRECTS = 10
_SECONDS_TO_CONNECT = 10

Resolver = Callable[[str, int], list[str]]


class _Answer(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    body: bytes


def download(
    address: str,
    headers: Mapping[str, str],
    interrupt: Interrupt,
    limit: int,
    seconds: float,
    reach: Reach,
    denials: Denials | None = None,
) -> Download:
    """`limit` counts bytes after decompression. A redirect leads to a private address only within the same server."""
    deadline, first = time.monotonic() + seconds, (url := _web_address(address))
    named = {"public": addresses.resolve_public, "named": addresses.resolve_named, "exact": addresses.resolve}[reach]
    pinned = cache(named)
    for _ in range(MAX_REDIRECTS + 1):
        if denials:
            denials.check_url(url.url)
        same_server = (url.scheme, url.netloc) == (first.scheme, first.netloc)
        resolve = pinned if same_server and reach != "public" else addresses.resolve_public
        answer = _Transfer(url, headers, resolve, limit, seconds).finish(interrupt, deadline)
        if reach == "exact" or answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
            kind, moved = answer.headers.get("Content-Type"), url != first
            return Download(url.url, moved, answer.status, kind, answer.body[:limit], len(answer.body) <= limit)
        try:
            url = _web_address(urljoin(url.url, answer.headers["Location"]))
        except ValueError as error:
            raise ToolError(f"{url.host} redirects to something that is not a web address.") from error
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")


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

    def finish(self, interrupt: Interrupt, deadline: float) -> _Answer:
        """It runs in a thread, since nothing else bounds a name's lookup or a server that drips its headers."""
        settled = threading.Event()
        with closing(self), interrupt.calling(settled.set):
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

    def _download(self) -> _Answer:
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
                return _Answer(response.status, response.headers, body)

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
