"""Hosts and addresses: which are private, what a rule says of them, and connecting to one that was allowed."""

import base64
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

import msgspec

_UNICAST = ("2000::/3",)
_NAT64 = ("64:ff9b::/96",)
_NOT_PUBLIC = ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "3fff::/20")
"""What some releases of Python call global, and Azure's address for the host of a virtual machine."""
_LOCAL = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1", "fc00::/7")
_NEVER_ROUTED = ("198.18.0.0/15", "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
"""VPN clients and gateways answer lookups with these, and then carry the connection. They count as private."""
_METADATA = ("100.100.100.200", "fd00:ec2::/32", "fd20:ce::/32", "fd00:c1::/32")
_block = cache(ip_network)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_MAX_HEAD = 64 << 10
_SECONDS_TO_CONNECT = 10


class Destination(NamedTuple):
    """Where a connection wants to go."""

    host: str
    """In lower case, with no brackets and no final dot."""
    port: int
    is_private: bool = False
    """Whether it is known to be this machine or a private network. No wildcard may allow it then."""
    command: str = ""
    """The id of the command that is connecting, if it is known."""

    def classified(self) -> Self:
        """With `is_private` as far as the name alone tells."""
        return self._replace(is_private=is_private_name(self.host))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Decide = Callable[[Destination], str | None]
"""Gives the reason for refusing a destination, or None. It may block while a person is asked. A name that turns out
to lead to a private address is put to it again, as private."""


class Unreachable(OSError):
    """A destination that was not refused, and cannot be connected to."""


class Forbidden(OSError):
    """A destination that may not be connected to."""


class HostPattern(NamedTuple):
    """`HOST`, `*.HOST` or `*`, with or without `:PORT`: what a rule or a permission says of the network."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises a `ValueError` whose text is what to write instead."""
        text = text.strip()
        bare = re.sub(r"^\w+://(?:[^/@]*@)?|/.*", "", text)
        if re.fullmatch(r"[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*", text):
            text = bare = f"[{text}]"
        found = re.fullmatch(r"(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", bare)
        if found is None or not 0 < int(found[2] or 1) < 65536 or re.fullmatch(r"[\d.]+/\d+", text):
            raise ValueError("HOST, *.HOST or HOST:PORT")
        if bare != text:
            raise ValueError(bare)
        return cls(plain_host(found[1].encode("idna").decode()), int(found[2]) if found[2] else None)

    @classmethod
    def for_(cls, destination: Destination) -> Self:
        """The pattern to offer a person: a public web host as a whole, and anything else by its port."""
        is_web = destination.port in (80, 443) and not destination.is_private
        return cls(destination.host, None if is_web else destination.port)

    def __str__(self) -> str:
        return (f"[{self.host}]" if ":" in self.host else self.host) + (f":{self.port}" if self.port else "")

    def allows(self, destination: Destination) -> bool:
        """Read narrowly: only its very name reaches a private host."""
        return self._covers(destination) and not (destination.is_private and "*" in self.host)

    def allows_socket(self, destination: Destination) -> bool:
        """For a program's connection, which shows only the address that it has made of `localhost`."""
        names = _THIS_MACHINE if destination.host in _THIS_MACHINE[1:] else (destination.host,)
        return any(self.allows(destination._replace(host=name)) for name in names)

    def denies(self, destination: Destination) -> bool:
        """Read widely: this machine is denied by any of its names."""
        names = (destination.host, *(_THIS_MACHINE if is_loopback(destination.host) else ()))
        return any(self._covers(destination._replace(host=name)) for name in names)

    def includes(self, other: Self) -> bool:
        return self._covers(Destination(other.host, other.port or 0))

    @property
    def local_port(self) -> int | None:
        """The port of this machine that it names, if it names one."""
        return self.port if self.host in _THIS_MACHINE else None

    def _covers(self, destination: Destination) -> bool:
        is_host = destination.host.endswith(self.host[1:]) if "*" in self.host else destination.host == self.host
        return is_host and self.port in (None, destination.port)


class Upstream(msgspec.Struct, frozen=True):
    """A company's proxy, as this process's own environment names it."""

    host: str
    port: int
    headers: dict[str, str]
    """Its credentials, if it needs any."""

    @classmethod
    def for_(cls, destination: Destination, scheme: str) -> Self | None:
        if sys.platform != "darwin" and not any(name.lower().endswith("_proxy") for name in os.environ):
            return None
        from urllib.request import getproxies, proxy_bypass  # slow to import

        proxies = getproxies()
        url = proxies.get(scheme) or proxies.get("all")
        if not url or is_loopback(destination.host) or proxy_bypass(str(destination)):
            return None
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port or 80
        except ValueError:  # its text may be a part of the password
            raise Unreachable(f"the {scheme}_proxy of this machine is no URL. Percent-encode its password") from None
        if parts.scheme != "http" or not parts.hostname:
            raise Unreachable(f"the {scheme}_proxy of this machine is not an http:// proxy, the only kind supported")
        pair = base64.b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode())
        headers = {"Proxy-Authorization": f"Basic {pair.decode()}"} if parts.username else {}
        return cls(parts.hostname, port, headers)

    @property
    def authorization(self) -> bytes:
        """`headers`, as lines for the head of a request."""
        return "".join(f"{name}: {value}\r\n" for name, value in self.headers.items()).encode()


def connect(destination: Destination, decide: Decide, tunnel: bool = True) -> tuple[socket.socket, Upstream | None]:
    """A connection to a destination that `decide` allows, by way of the company's proxy if there is one.

    If it is not to be a `tunnel`, it may end at that proxy, which is then given too. A name is looked up only once it
    is allowed, since a lookup carries data out, and only once, so the address that was checked is the one connected to.
    """
    destination = destination.classified()
    _require(destination, decide)
    upstream, found = Upstream.for_(destination, "https" if tunnel else "http"), []
    try:
        found = resolve(destination.host, destination.port)
    except (OSError, UnicodeError) as error:
        if upstream is None:  # behind a proxy, this machine may know no outside names
            raise Unreachable(f"its name was not found ({error})") from error
    if not all(is_public(address) or is_local(address) for address in found):
        raise Forbidden(f"{destination.host} is refused: its address is link-local or reserved.")
    if not destination.is_private and not all(map(is_public, found)):
        _require(destination._replace(is_private=True), decide)
    if upstream is None or any(map(is_loopback, found)):
        return _first_to_answer(found, destination.port), None
    server = _first_to_answer([upstream.host], upstream.port)
    if tunnel:
        _open_tunnel(server, destination, upstream)
    return server, None if tunnel else upstream


def _require(destination: Destination, decide: Decide) -> None:
    try:
        refusal = decide(destination)
    except Exception as error:
        raise Forbidden(f"{destination} is refused: no decision could be made.") from error
    if refusal is not None:
        raise Forbidden(refusal)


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
        status = read_head(server).partition(b"\r\n")[0].decode("latin-1")
        if not re.match(r"HTTP/\S+ 2", status):
            raise Unreachable(f"the company's proxy answered {status[:100]!r}")
    except (OSError, ValueError) as error:
        server.close()
        raise Unreachable(str(error)) from error


def read_head(source: socket.socket) -> bytes:
    return read_until(source, b"\r\n\r\n")


def read_until(source: socket.socket, end: bytes) -> bytes:
    """Up to and with `end`. What follows it stays in the socket."""
    taken = b""
    while not taken.endswith(end):
        if len(taken) > _MAX_HEAD or not (waiting := source.recv(4096, socket.MSG_PEEK)):
            raise ValueError("the head is too long, or was cut short")
        at = (taken + waiting).find(end)
        taken += source.recv(len(waiting) if at < 0 else at + len(end) - len(taken))
    return taken


def is_public(text: str) -> bool:
    address = ip_address(text)
    if not isinstance(address, IPv4Address):
        inner = (
            IPv4Address(address.packed[-4:]) if _within(address, _NAT64) else address.ipv4_mapped or address.sixtofour
        )
        if inner or not _within(address, _UNICAST):
            return inner is not None and is_public(str(inner))
    return address.is_global and not address.is_multicast and not _within(address, _NOT_PUBLIC)


def is_local(text: str) -> bool:
    """Whether it is this machine's or a private network's. Where clouds serve a machine's credentials is neither."""
    address = ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return _within(address, _LOCAL + _NEVER_ROUTED) and not _within(address, _METADATA)


def is_loopback(host: str) -> bool:
    """Whether a name or an address stands for this machine itself."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def is_private_name(host: str) -> bool:
    """Whether it is plain, with no lookup, that a name or an address is not on the public internet."""
    with suppress(ValueError):
        return not is_public(host)
    return is_loopback(host)


def plain_host(host: str) -> str:
    """One spelling for each host, so that `0x7f.1` and `::ffff:127.0.0.1` meet the rules for `127.0.0.1`."""
    host = host.lower().strip("[]").removesuffix(".")
    with suppress(ValueError):
        address = ip_address(host)
        return str(getattr(address, "ipv4_mapped", None) or address)
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return host


def resolve(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def _within(address: IPv4Address | IPv6Address, blocks: tuple[str, ...]) -> bool:
    return any(address in _block(block) for block in blocks)
