"""Keep a connection to a name that someone else chose off this machine and its network.

A name is resolved once, every answer is judged, and only those answers are dialled. So the way an
address is spelled does not matter, and a name cannot change its answer after the check.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_address
from ssl import SSLContext
from typing import NamedTuple
from urllib.parse import urlsplit

from .threads import in_thread

DIAL_SECONDS = 10

_MAX_NAME = 253

# Listed here because what `ipaddress` calls global differs between releases of Python.
_SPECIAL_V4 = [
    IPv4Network(network)
    for network in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16"),  # This host and its link.
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # Behind NAT.
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # Documentation.
        *("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15"),  # Protocols, relays, benchmarks.
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
        "168.63.129.16/32",  # Azure's host services.
    )
]
_UNICAST_V6 = IPv6Network("2000::/3")
_SPECIAL_V6 = [
    IPv6Network("2001::/23"),  # Protocols, Teredo among them.
    IPv6Network("2001:db8::/32"),  # Documentation, as is the next.
    IPv6Network("3fff::/20"),
]
_NAT64 = IPv6Network("64:ff9b::/96")


def host_of(url: str) -> str | None:
    """A URL's host, in lower case and ASCII. None where clients could disagree about it."""
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode().lower().rstrip(".")
    except ValueError:
        return None
    return host if re.fullmatch(r"[a-z0-9_.:-]+", host) and "\\" not in parts.netloc else None


class HostPort(NamedTuple):
    """A host, as `host_of` gives it, and a port. As text it is `host:port`."""

    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "HostPort | None":
        """That of a URL, with the usual port for HTTP or else HTTPS. None if it is unclear."""
        host = host_of(url)
        try:
            parts = urlsplit(url.strip())
            port = parts.port or (80 if parts.scheme == "http" else 443)
        except ValueError:
            return None
        return cls(host, port) if host and len(host) <= _MAX_NAME else None

    @property
    def is_loopback(self) -> bool:
        """Whether it names this machine, as `localhost` or by a loopback address."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class AddressRefused(Exception):
    """A `host` has an `address` that is not allowed. Nothing was dialled."""

    def __init__(self, host: str, address: str) -> None:
        super().__init__(host, address)
        self.host, self.address = host, address

    def __str__(self) -> str:
        leads = "is" if self.host == self.address else f"leads to {self.address}, which is"
        return f"{self.host!r} {leads} not a public address: use a host on the public internet"


def is_public(address: str) -> bool:
    """Whether this is a global unicast IP address. One that wraps IPv4 is judged as that.

    So it is not loopback, private, link-local, cloud metadata, multicast or reserved.
    """
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv4Address):
        return not any(ip in network for network in _SPECIAL_V4)
    if ip.scope_id:
        return False
    if inner := IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour:
        return is_public(str(inner))
    return ip in _UNICAST_V6 and not any(ip in network for network in _SPECIAL_V6)


def is_literal(host: str) -> bool:
    """Whether a host is meant as an address, well formed or not, and so is never looked up."""
    return ":" in host or host.replace(".", "").isdigit()


async def system_resolver(host: str) -> list[str]:
    """The IP addresses that the system gives for a name, looked up in a thread."""
    found = await in_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True, kw_only=True)
class AddressGuard:
    """Decides which addresses may be dialled. By default, only public ones may.

    Args:
        resolver: Gives the IP addresses of a name.
        allowed: Says whether one IP address may be dialled.
        exempt: Says whether a `host:port` is let through unchecked.
    """

    resolver: Callable[[str], Awaitable[Sequence[str]]] = system_resolver
    allowed: Callable[[str], bool] = is_public
    exempt: Callable[[str], bool] | None = None
    """Given `host:port` as typed, with IPv6 in brackets. True skips the check for that target."""

    async def addresses(self, host: str, port: int) -> list[str]:
        """The IP addresses to dial. One that is not allowed refuses them all."""
        found = [host] if is_literal(host) else list(dict.fromkeys(await self.resolver(host)))
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, f"{host!r} has no address")
        if not (self.exempt and self.exempt(str(HostPort(host, port)))):
            for address in found:
                if not self.allowed(address):
                    raise AddressRefused(host, address)
        return found

    async def dial(
        self, host: str, port: int, *, ssl: SSLContext | bool = False
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to the first address that answers. TLS checks the certificate against `host`."""

        async def connect(address: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            async with asyncio.timeout(DIAL_SECONDS):
                return await asyncio.open_connection(
                    address,
                    port,
                    flags=socket.AI_NUMERICHOST,
                    ssl=ssl or None,
                    server_hostname=host.rstrip(".") if ssl else None,
                )

        *others, last = await self.addresses(host, port)
        for address in others:
            try:
                return await connect(address)
            except OSError:
                continue
        return await connect(last)
