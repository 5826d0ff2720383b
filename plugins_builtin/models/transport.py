"""One HTTP request. An interrupt or a silence ends any stage of it at once."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, ReadTimeoutError, SSLError

from hookspecs import Host, ModelError
from hookspecs.tls import tls_context

MAX_BODY = 256 << 20

_CONNECT_TIMEOUT = 15
_LINGER = 0.25
"""Seconds to wait for the end of a body whose content is complete, so that its connection can be used again."""

_DOWN = 180
"""Seconds to leave a server on this machine that is not running. That is too long for a turn to wait."""

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_current: ContextVar[Exchange] = ContextVar("exchange")


class Exchange:
    """`patience` is how many seconds of silence end it, and may be changed along the way."""

    def __init__(self, url: str, headers: dict[str, str], body: bytes | None, pools: Any, patience: float) -> None:
        self.patience = patience
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._url = url
        self._request = {"method": "GET" if body is None else "POST", "headers": headers, "body": body}
        self._pools = pools
        self._arrivals: SimpleQueue[bytes | Exception | None] = SimpleQueue()
        self._end: Exception | None = None
        self._socket: socket.socket | None = None
        self._reader: threading.Thread | None = None
        self._has_connected = False
        self._abandoned = False
        self._lock = threading.Lock()

    def blocks(self) -> Iterator[bytes]:
        """The body. A reader that falls behind gets all that has arrived as one block."""
        while self._end is None:
            blocks = [self._take()]
            while self._end is None and not self._arrivals.empty():
                blocks.append(self._take())
            if block := b"".join(blocks):
                yield block
        self._raise_failure()

    def linger(self) -> None:
        if self._reader:
            self._reader.join(_LINGER)

    def abandon(self) -> None:
        """Hang up, which also tells the server to stop generating."""
        with self._lock:
            self._abandoned = True
            self._arrivals.put(ConnectionAbortedError())
            if self._socket:
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def uses(self, connection: socket.socket | None) -> None:
        with self._lock:
            if self._abandoned:
                raise ConnectionAbortedError
            self._socket = getattr(connection, "socket", connection)  # TLS inside TLS wraps the socket

    def start(self) -> None:
        """Send the request, and wait for the start of its answer. Only one that is still coming needs a thread."""
        steps = self._fetch()
        token = _current.set(self)
        try:
            is_coming = self._relay(islice(steps, 1))
        finally:
            _current.reset(token)
        if is_coming:
            self._reader = threading.Thread(target=self._relay, args=[steps], name="model reply", daemon=True)
            self._reader.start()
        self._take()
        self._raise_failure()

    def await_connection(self, connect: Callable[[], None]) -> None:
        """Nothing can break off looking up a name or connecting, so a thread does it, and may be left behind."""

        def attempt() -> None:
            try:
                connect()
                self._arrivals.put(None)
            except Exception as error:
                self._arrivals.put(error)

        self._has_connected = True
        threading.Thread(target=attempt, name="model connection", daemon=True).start()
        try:
            failure = self._arrivals.get(timeout=self.patience)
        except Empty:
            raise TimeoutError from None
        if isinstance(failure, Exception):
            raise failure

    def _relay(self, steps: Iterator[bool]) -> bool:
        """Take the steps, and say whether there are more."""
        try:
            return bool(list(steps))
        except Exception as error:
            self._arrivals.put(self._stalled() if isinstance(error, ReadTimeoutError) else error)
            return False

    def _fetch(self) -> Iterator[bool]:
        """Pauses once, after the first block of a body that is not yet complete."""
        with self._open() as response:
            self.status, self.headers = response.status, response.headers
            self._arrivals.put(b"")
            paused = False
            while block := response.read1(1 << 16):
                if response.connection is None:
                    self.uses(None)  # it is back in the pool, and no longer ours to hang up
                if response.tell() > MAX_BODY:
                    raise ModelError(f"The server sent more than {MAX_BODY >> 20} MiB.")
                self._arrivals.put(block)
                if response.connection and not paused:
                    yield (paused := True)
            self.uses(None)
        self._arrivals.put(None)

    def _open(self) -> Any:
        """A server may close a kept connection just as it is used again. That is no failure, so another is taken."""
        timeout = urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=self.patience)
        options = {"retries": False, "redirect": False, "preload_content": False, "timeout": timeout}
        send = partial(self._pools.urlopen, url=self._url, **self._request, **options)
        try:
            return send()
        except ProtocolError as error:
            if self._has_connected or self._abandoned or not isinstance(error.args[-1], ConnectionError):
                raise
            return send()

    def _stalled(self) -> TimeoutError:
        return TimeoutError(f"it stalled for {self.patience:g} s")

    def _take(self) -> bytes:
        try:
            arrival = self._arrivals.get(timeout=self.patience)
        except Empty:
            arrival = self._stalled()
        if isinstance(arrival, bytes):
            return arrival
        self._end = arrival or EOFError()
        return b""

    def _raise_failure(self) -> None:
        if self._end is None or isinstance(self._end, EOFError):
            return
        if isinstance(self._end, ModelError):
            raise self._end
        address = urllib3.util.parse_url(self._url)
        reason = getattr(self._end, "original_error", None) or self._end.__cause__ or self._end
        message = f"The request to {address.netloc} failed: {reason}"
        if isinstance(self._end, SSLError) and "CERTIFICATE" in message:
            raise ModelError(f"{message}\nFor a private certificate authority, set SSL_CERT_FILE.")
        if isinstance(self._end, NewConnectionError) and address.host in _LOOPBACK:
            raise ModelError(f"{message}\nIs the model server running?", "unavailable", _DOWN)
        raise ModelError(message, "unavailable" if isinstance(self._end, HTTPError | OSError) else "other")


@contextmanager
def exchange(
    host: Host, url: str, headers: dict[str, str], body: bytes | None, patience: float, *, on_device: bool = False
) -> Iterator[Exchange]:
    """Send a request over the session's connections, and wait for the headers of its answer."""
    proxy = _proxy_for(url, on_device)
    key = f"pools {os.getpid()} {proxy}"  # a forked child must not speak on its parent's connections
    pools = host.memo.get(key) or host.memo.setdefault(key, _pools(proxy))
    started = Exchange(url, headers, body, pools, patience)
    try:
        with host.on_interrupt(started.abandon):
            started.start()
            yield started
    finally:
        started.abandon()


class _Reporting(HTTPConnection):
    """Tells the exchange which socket to shut, since urllib3 reveals it only once the headers have come."""

    def connect(self) -> None:
        _current.get().await_connection(super().connect)

    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        if (current := _current.get(None)) and self.sock:  # there is none while a proxy's tunnel is being dug
            current.uses(self.sock)
            self.sock.settimeout(current.patience)  # a large body takes longer than connecting may
        super().send(data)


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Reporting


class _SecureReporting(_Reporting, HTTPSConnection):
    def connect(self) -> None:
        self.ssl_context = tls_context()
        if self.proxy_config:
            self.proxy_config = self.proxy_config._replace(ssl_context=self.ssl_context)
        super().connect()


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureReporting


def _pools(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        pools = urllib3.PoolManager(maxsize=4)
    else:
        try:
            address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
            headers = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
            pools = urllib3.ProxyManager(address._replace(auth=None).url, proxy_headers=headers, maxsize=4)
        except HTTPError, ValueError:
            raise ModelError("The proxy variable does not hold an http:// or https:// address.") from None
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return pools


def _proxy_for(url: str, on_device: bool) -> str | None:
    names = [f"{scheme}_proxy" for scheme in (url.partition(":")[0].lower(), "all")]
    proxy = next(filter(None, (os.environ.get(name) or os.environ.get(name.upper()) for name in names)), None)
    if proxy is None:
        return None
    from urllib.request import proxy_bypass

    address = urllib3.util.parse_url(url)
    return None if (on_device and address.host in _LOOPBACK) or proxy_bypass(address.netloc or "") else proxy
