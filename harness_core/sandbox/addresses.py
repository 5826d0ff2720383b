"""Which addresses are on the public internet."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, ip_address, ip_network

from hookspecs import ToolError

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
