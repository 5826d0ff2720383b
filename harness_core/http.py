"""Outbound HTTP: a GET that is bounded in size and time, to addresses that we have checked, and a POST for logins."""

import socket
import threading
import time
import zlib
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from gzip import BadGzipFile, GzipFile
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin

from urllib3 import BaseHTTPResponse, HTTPHeaderDict
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, ProtocolError
from urllib3.util import Url, parse_url

from harness_core.cancel import CancelToken
from harness_core.denials import Denials
from harness_core.network import Decide, Destination, Forbidden, connect, plain_host
from harness_core.redaction import without_credentials
from harness_core.threads import in_thread
from hookspecs import ToolError
from hookspecs.host import Download, Reach
from hookspecs.tls import tls_context

MAX_REDIRECTS = 10
_SECONDS_OF_SILENCE = 60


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
    by_rules: Callable[[str, Destination], str | None] = lambda url, destination: "No rule allows it.",
    now: Callable[[], float] = time.monotonic,
) -> Download:
    """`limit` counts bytes after decompression, and `seconds` pass by the clock `now`.

    `by_rules` gives the reason to refuse an address, and is asked where `reach` leaves it to the rules.
    """
    deadline, first = now() + seconds, (url := _web_address(address))

    def decide(url: Url, destination: Destination) -> str | None:
        if denials and (rule := denials.connecting(destination)):
            return f"The rule {rule} denies {destination}."
        if reach == "rules":
            is_approved = url.host == first.host and not destination.is_private  # with the call itself
            return None if is_approved else by_rules(url.url, destination)
        is_named = reach != "public" and (url.scheme, url.netloc) == (first.scheme, first.netloc)
        is_open = is_named or not destination.is_private
        return None if is_open else f"{destination.host} is refused: it is not a public address."

    for _ in range(MAX_REDIRECTS + 1):
        if denials:
            denials.check_url(url.url)
        answer = _Transfer(url, headers, partial(decide, url), limit, seconds).finish(cancel, lambda: deadline - now())
        if reach == "exact" or answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
            kind, moved = answer.headers.get("Content-Type"), url != first
            return Download(url.url, moved, answer.status, kind, answer.body[:limit], len(answer.body) <= limit)
        try:
            location = quote(answer.headers["Location"], punctuation, "latin-1")  # its bytes as they were sent
            url = _web_address(urljoin(url.url, location))
        except ValueError as error:
            raise ToolError(f"{url.host} redirects to something that is not a web address.") from error
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")


def save(address: str, target: Path, limit: int, *, minutes: int) -> str:
    """Stream a file that the person asked for to disk, through their proxy if they have one, and give its SHA-256."""
    from urllib.request import Request, urlopen

    digest, deadline = sha256(), time.monotonic() + minutes * 60
    try:
        request = Request(without_credentials(address))
        if login := parse_url(address).auth:  # urllib would look it up as part of the host's name
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote_to_bytes(login)).decode()}")
        with (
            urlopen(request, timeout=_SECONDS_OF_SILENCE, context=tls_context()) as response,
            target.open("wb") as file,
        ):
            while piece := response.read1(1 << 18):
                digest.update(piece)
                file.write(piece)
                if file.tell() > limit or time.monotonic() > deadline:
                    raise ToolError(f"it is over {limit >> 20} MiB, or takes over {minutes} minutes")
            if getattr(response, "length", None):
                raise ToolError("the server broke off its answer")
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


def _body_of(response: BaseHTTPResponse, most: int) -> bytes:
    """urllib3 takes a gzip stream that stops short for a whole one, so `gzip` unpacks it."""
    is_packed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
    response.decode_content = not is_packed
    source, body = GzipFile(fileobj=response) if is_packed else response, bytearray()
    try:
        while len(body) < most and (piece := source.read1(min(most - len(body), 1 << 18))):
            body += piece
    except BadGzipFile as error:
        if not (body and "Not a gzipped" in str(error)):  # browsers pass over what a cache has put after the stream
            raise
    return bytes(body)


class _Transfer:
    def __init__(self, url: Url, headers: Mapping[str, str], decide: Decide, limit: int, seconds: float) -> None:
        self._limit = limit
        self._seconds = seconds
        self._url = url
        self._headers = {"User-Agent": "harness", "Accept-Encoding": "gzip", "Connection": "close", **headers}
        self._decide = decide
        self._handle: socket.socket | None = None
        self._closed = False
        self._lock = threading.Lock()

    def finish(self, cancel: CancelToken, seconds_left: Callable[[], float]) -> _Response:
        """It runs in a thread, since nothing else bounds a name's lookup or a server that drips its headers."""
        settled = threading.Event()
        with closing(self), cancel.on_cancel(settled.set):
            outcome = in_thread(self._download, "web")
            outcome.add_done_callback(lambda _: settled.set())
            while (seconds := seconds_left()) > 0 and not settled.wait(max(seconds, 0.05)):
                pass
            if not outcome.done():
                raise ToolError(f"{self._url.host} took more than {self._seconds:g} s.")
        try:
            return outcome.result()
        except Forbidden as refusal:
            raise ToolError(str(refusal)) from refusal
        except (ProtocolError, EOFError) as error:
            raise ToolError(f"{self._url.host} broke off its answer.") from error
        except (OSError, HTTPError, HTTPException, ValueError, zlib.error) as error:
            raise ToolError(f"The request to {self._url.host} failed: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._handle:
                with self._handle, suppress(OSError):
                    self._handle.shutdown(socket.SHUT_RDWR)

    def _download(self) -> _Response:
        kind = HTTPSConnection if (is_secure := self._url.scheme == "https") else HTTPConnection
        name, port = (self._url.host or "").strip("[]"), self._url.port or kind.default_port
        server, upstream = connect(Destination(plain_host(name), port), self._decide, tunnel=is_secure)
        with self._held(server), closing(kind(name, port, timeout=self._seconds + 1)) as connection:
            if isinstance(connection, HTTPSConnection):
                connection.ssl_context = tls_context()
            connection._new_conn = lambda: server  # type: ignore[method-assign]
            target = self._url._replace(fragment=None).url if upstream else self._url.request_uri
            headers = self._headers | (upstream.headers if upstream else {})
            connection.request("GET", target, headers=headers, preload_content=False)
            with connection.getresponse() as response:
                return _Response(response.status, response.headers, _body_of(response, self._limit + 1))

    def _held(self, connected: socket.socket) -> socket.socket:
        with self._lock:
            if self._closed:
                connected.close()
            self._handle = connected.dup()  # TLS takes the original over
        return connected
