"""HTTP behind the address guard, for URLs that someone else chose."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from ssl import SSLContext
from typing import Any, NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection

from .addresses import DIAL_SECONDS, AddressGuard, is_literal

_MAX_REDIRECTS = 10
_PUBLIC = AddressGuard()


class _Resolver(AbstractResolver):
    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._guard.addresses(host, port)
        ]

    async def close(self) -> None:
        """It holds nothing."""


class GuardedConnector(aiohttp.TCPConnector):
    """Makes an `aiohttp.ClientSession` judge every connection, so every redirect too."""

    def __init__(self, guard: AddressGuard = _PUBLIC, **options: Any) -> None:
        super().__init__(resolver=_Resolver(guard), use_dns_cache=False, **options)
        self._guard = guard

    async def connect(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> Connection:
        """Connect once the guard allows it. Raises `ValueError` if there is a proxy."""
        if req.proxy:
            raise ValueError("a proxy would dial for itself, unchecked: send this request direct")
        host = req.url.raw_host or ""
        if is_literal(host):  # aiohttp does not show these to its resolver.
            await self._guard.addresses(host, req.port or 0)
        return await super().connect(req, traces, timeout)


class Page(NamedTuple):
    """The answer to a request: its `url`, `status`, `headers`, `charset` and `body`.

    `truncated` says that the body was cut at the limit on size.
    """

    url: str
    """Where the redirects ended."""
    status: int
    headers: Mapping[str, str]
    charset: str | None
    body: bytes
    truncated: bool


async def fetch(
    url: str,
    *,
    guard: AddressGuard = _PUBLIC,
    headers: Mapping[str, str] | None = None,
    json: object = None,
    timeout: float = 30,
    max_bytes: int = 2 * 1024 * 1024,
    ssl: SSLContext | bool = True,
    proxy: str | None = None,
    before_each: Callable[[str], object] | None = None,
) -> Page:
    """GET a page, or POST `json` to it, keeping at most `max_bytes` of it once it is decompressed.

    `before_each` sees the URL of every hop before it is looked up, and raises to stop. Proxy
    variables and `.netrc` are not read. Raises `AddressRefused`, `TimeoutError` or an
    `aiohttp.ClientError`.

    With a `proxy`, each name is still looked up and judged here, but the proxy then does its own
    look-up, which may get another answer.

    It follows up to 10 redirects and judges each. By default it gives up after 30 seconds in all,
    and keeps 2 MiB.
    """

    async def hop(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if request.url.scheme not in ("http", "https"):
            raise aiohttp.NonHttpUrlClientError(request.url)
        if before_each:
            before_each(str(request.url))
        if proxy:
            await guard.addresses(request.url.raw_host or "", request.url.port or 0)
        return await send(request)

    async with (
        asyncio.timeout(timeout),
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl) if proxy else GuardedConnector(guard, ssl=ssl),
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=DIAL_SECONDS),
            middlewares=[hop],
        ) as session,
        # aiohttp gives up on reaching its limit, not on passing it.
        session.request(
            "GET" if json is None else "POST",
            url,
            headers=headers,
            json=json,
            max_redirects=_MAX_REDIRECTS + 1,
        ) as reply,
    ):
        body = bytearray()
        while len(body) <= max_bytes and (chunk := await reply.content.readany()):
            body += chunk
        kept, cut = bytes(body[:max_bytes]), len(body) > max_bytes
        return Page(str(reply.url), reply.status, reply.headers, reply.charset, kept, cut)
