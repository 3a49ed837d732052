"""A forward proxy for HTTP and CONNECT, which lets a client reach only the hosts that it may.

A host is judged by name before it is looked up, so a refused name is not even sent to a resolver.
The proxy follows no redirect: the client asks again, and is judged again.
"""

import asyncio
import base64
import os
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

import h11

from .addresses import DIAL_SECONDS, AddressGuard, AddressRefused, HostPort
from .logins import Logins
from .relaying import HttpStream, Streams, join, read_greeting, relay_request

_PUBLIC = AddressGuard()
_NO_LOGINS = Logins()
_PAGE_BYTES = 1 << 16

ReadPage = Callable[[str], Awaitable[str]]
"""Gives the start of the page at a URL, or "" if its own server does not give it."""


class _Refused(Exception):
    """The client gets this status and reason in place of what it asked for."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class _Upstream(NamedTuple):
    """The user's own proxy."""

    url: SplitResult

    @property
    def headers(self) -> list[tuple[str, str]]:
        if self.url.username is None:
            return []
        login = unquote(f"{self.url.username}:{self.url.password or ''}")
        return [("Proxy-Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")]

    async def dial(self) -> Streams:
        if self.url.scheme not in ("http", "https"):
            raise _Refused(502, "the user's own proxy is not an HTTP one, so it cannot be used")
        is_secure = self.url.scheme == "https"
        port = self.url.port or (443 if is_secure else 80)
        async with asyncio.timeout(DIAL_SECONDS):
            opened = await asyncio.open_connection(self.url.hostname, port, ssl=is_secure or None)
        return Streams(*opened)

    async def tunnel(self, target: HostPort) -> Streams:
        streams = await self.dial()
        headers = [("Host", str(target)), *self.headers]
        request = h11.Request(method="CONNECT", target=str(target), headers=headers)
        try:
            await HttpStream(h11.CLIENT, streams).send(request)
            async with asyncio.timeout(DIAL_SECONDS):
                # No further, as what follows belongs to the tunnel.
                head = await streams.reader.readuntil(b"\r\n\r\n")
            status = head.partition(b" ")[2][:3].decode("ascii", "replace")
            if status != "200":
                raise _Refused(502, f"the user's own proxy answered {status} for {target}")
        except BaseException:
            streams.close()
            raise
        return streams


class HostProxy:
    """Serves a proxy's clients. A refusal is sent at once, as status 403 with its reason.

    The name in a tunnel's TLS greeting is judged too. A host that passes meets the guard, and is
    reached through the user's own proxy unless `no_proxy` excepts it. Behind such a proxy, a name
    that does not resolve here is left to that proxy.

    Args:
        refusal: Says why a host and port may not be reached, or gives None if they may. The host
            is in lower case and ASCII, with no final dot. It must not block.
        guard: Judges the addresses of a host that may be reached.
        env: Where the user's own proxy is named, by `https_proxy`, `no_proxy` and their kin.
        on_private: Is told of each target that the guard refuses.
        logins: What to add to requests. Clients must trust its `bundle`.
        prepare: Is awaited before each call of `refusal`. It is given a way to read pages, with
            the guard and the logins, about which `refusal` is not asked.
    """

    def __init__(
        self,
        refusal: Callable[[HostPort], str | None],
        *,
        guard: AddressGuard = _PUBLIC,
        env: Mapping[str, str] = os.environ,
        on_private: Callable[[HostPort], object] = id,
        logins: Logins = _NO_LOGINS,
        prepare: Callable[[HostPort, ReadPage], Awaitable[None]] | None = None,
    ) -> None:
        self._prepare = prepare
        self._logins = logins
        self._refusal = refusal
        self._guard = guard
        self._on_private = on_private
        self._proxies = {
            kind: env.get(f"{kind}_proxy") or env.get(f"{kind.upper()}_PROXY", "")
            for kind in ("http", "https", "all", "no")
        }

    async def serve(self, streams: Streams) -> None:
        """Serve one connection of a client that speaks to a proxy."""
        client = HttpStream(h11.SERVER, streams)
        await _answering(client, self._serve(client))

    async def forward(self, target: HostPort, streams: Streams) -> None:
        """Serve one connection, in any protocol, of a client that takes this end for `target`."""
        client = HttpStream(h11.SERVER, streams)
        await _answering(client, self._forward(target, client))

    async def _serve(self, client: HttpStream) -> None:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        if request.method == b"CONNECT":
            await self._tunnel(client, request)
        else:
            await self._pass_on(client, request)

    async def _forward(self, target: HostPort, client: HttpStream) -> None:
        if self._logins.serve(target, secure=True):
            await self._stand_in(client.streams, target, secure=True)
        elif self._logins.serve(target, secure=False):
            await self._stand_in(client.streams, target, secure=False)
        else:
            await self._judge(target)
            with closing(await self._open(target, None)) as server:
                await join(client.streams, server)

    async def _stand_in(self, streams: Streams, target: HostPort, *, secure: bool) -> None:
        """Answer as the server, so as to add a login to the request."""
        if secure:
            await streams.writer.start_tls(self._logins.to_clients)
        client = HttpStream(h11.SERVER, streams)
        await _answering(client, self._pass_on_with_login(client, target, secure))

    async def _pass_on_with_login(self, client: HttpStream, target: HostPort, secure: bool) -> None:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        await self._judge(target)
        path = request.target.decode()
        if not path.startswith("/"):
            raise _Refused(400, "ask for a path")
        headers = [("Host", str(target).removesuffix(":443" if secure else ":80"))]
        headers += self._logins.headers(target, request.method, path, secure=secure)
        with closing(await self._open(target, self._upstream("https", target))) as server:
            if secure:
                with self._explained(target):
                    context = self._logins.to_servers
                    await server.writer.start_tls(context, server_hostname=target.host)
            await relay_request(client, request, server, path=path, headers=headers)

    async def _tunnel(self, client: HttpStream, request: h11.Request) -> None:
        target = _endpoint(f"https://{request.target.decode()}")
        await self._judge(target)
        opened = h11.Response(status_code=200, reason="OK", headers=[])
        for secure in (True, False):
            if self._logins.serve(target, secure=secure):
                await client.send(opened)
                await self._stand_in(client.streams, target, secure=secure)
                return
        with closing(await self._open(target, self._upstream("https", target))) as server:
            await client.send(opened)
            await join(client.streams, server, self._greeting(client, target))

    async def _greeting(self, client: HttpStream, target: HostPort) -> bytes:
        """One address may serve many hosts, and TLS says which is meant."""
        data, name = await read_greeting(client.streams.reader, client.unread)
        if name is not None:
            named = _endpoint(f"https://{quote(name, safe='')}:{target.port}")
            if named != target:
                await self._judge(named)
        return data

    async def _pass_on(self, client: HttpStream, request: h11.Request) -> None:
        url = request.target.decode()
        if not url.lower().startswith("http://"):
            raise _Refused(400, "this is a proxy: ask for a whole http:// URL, or use CONNECT")
        target = _endpoint(url)
        await self._judge(target)
        parts = urlsplit(url)
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        host = str(target).removesuffix(":80")
        headers = [("Host", host)]
        headers += self._logins.headers(target, request.method, path, secure=False)
        if upstream := self._upstream("http", target):
            with self._explained(target):
                await self._check_addresses(target)
                server = await upstream.dial()
            path = f"http://{host}{path}"
            headers += upstream.headers
        else:
            server = await self._open(target, None)
        with closing(server):
            await relay_request(client, request, server, path=path, headers=headers)

    async def _judge(self, target: HostPort) -> None:
        if self._prepare is not None:
            await self._prepare(target, self._read)
        if why := self._refusal(target):
            raise _Refused(403, why)

    async def _read(self, url: str) -> str:
        import aiohttp

        from .fetch import fetch

        parts, target = urlsplit(url), _endpoint(url)
        upstream = self._upstream("https" if parts.scheme == "https" else "http", target)
        login = self._logins.headers(target, b"GET", parts.path, secure=parts.scheme == "https")

        def stay(hop: str) -> None:
            if HostPort.of(hop) != target:
                raise _Refused(502, f"{target} redirects to another host")

        with suppress(_Refused, AddressRefused, OSError, ValueError, aiohttp.ClientError):
            page = await fetch(
                url,
                guard=self._guard,
                headers={"Accept": "text/html, */*;q=0.1", **dict(login)},
                timeout=DIAL_SECONDS,
                max_bytes=_PAGE_BYTES,
                ssl=self._logins.to_servers,
                proxy=upstream.url.geturl() if upstream else None,
                before_each=stay,
            )
            if page.status == 200:
                return page.body.decode(errors="replace")
        return ""

    def _upstream(self, scheme: str, target: HostPort) -> _Upstream | None:
        url = self._proxies[scheme] or self._proxies["all"]
        if not url or target.is_loopback or _is_excepted(target, self._proxies["no"]):
            return None
        return _Upstream(urlsplit(url if "://" in url else f"http://{url}"))

    async def _open(self, target: HostPort, upstream: _Upstream | None) -> Streams:
        with self._explained(target):
            if upstream is None:
                return Streams(*await self._guard.dial(*target))
            await self._check_addresses(target)
            return await upstream.tunnel(target)

    async def _check_addresses(self, target: HostPort) -> None:
        """Behind a proxy, it is often only the proxy that can look a name up."""
        with suppress(socket.gaierror):
            await self._guard.addresses(*target)

    @contextmanager
    def _explained(self, target: HostPort) -> Iterator[None]:
        try:
            yield
        except AddressRefused as refused:
            self._on_private(target)
            raise _Refused(403, str(refused)) from None
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            cause = str(error) or type(error).__name__
            raise _Refused(502, f"{target} could not be reached: {cause}") from None


def _is_excepted(target: HostPort, no_proxy: str) -> bool:
    """Whether `no_proxy` names the host, a domain that it is in, or a range that it is in."""
    for name in no_proxy.lower().replace(",", " ").split():
        ending = f".{name.lstrip('*.')}"
        if name == "*" or f".{target.host}".endswith(ending) or f".{target}".endswith(ending):
            return True
        with suppress(ValueError):
            if ip_address(target.host) in ip_network(name, strict=False):
                return True
    return False


def _endpoint(url: str) -> HostPort:
    if (found := HostPort.of(url)) is None:
        raise _Refused(400, "the request names no valid host and port")
    return found


async def _answering(client: HttpStream, work: Awaitable[None]) -> None:
    """Do the work of one connection, and close it. A side that hangs up is nobody's error."""
    with closing(client.streams), suppress(OSError, h11.ProtocolError):
        try:
            await work
        except _Refused as refused:
            await client.refuse(refused.status, str(refused))
        except h11.RemoteProtocolError as error:
            await client.refuse(400, f"what came is not valid HTTP: {error}")
