"""Forwarding one request, and passing its reply back as it comes."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ...core.failures import ModelError
from ...gateway.gateway import ignore
from ...models import transport
from ...models.codecs.base import Codec
from ...models.connections import session
from ...models.draft import Draft
from ...models.endpoint import Endpoint
from ...models.settings import Guards, ModelSettings
from ...models.sse import MAX_EVENT_BYTES
from ..messages import MAX_MESSAGE_BYTES
from .refusals import misshapen
from .upstreams import Upstream
from .wires import BLANK

_PER_HOP = re.compile(
    r"host|connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect"
    r"|accept-encoding|content-(length|encoding|md5|digest)|x-(http-)?method.*"
)
_USAGE_EVENT = re.compile(rb'^data:(?=.*"usage": ?\{)(?=.*"choices": ?\[\]).*\n(\r?\n)?', re.M)
_BROKEN = (aiohttp.ClientError, OSError, HttpProcessingError)
_UNGUARDED = Guards(None, None, repetition=False, leaked_calls=False, truncation=False)


def blank_draft() -> Draft:
    """A draft that only keeps count of a reply."""
    return Draft(BLANK, _UNGUARDED, ignore)


def body_of(response: web.StreamResponse) -> bytes:
    """That of a reply which was read whole."""
    if isinstance(response, web.Response) and isinstance(response.body, bytes):
        return response.body
    return b""


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    """In lower case. A header that is repeated becomes one."""
    kept: dict[str, str] = {}
    for name, value in headers.items():
        if not _PER_HOP.fullmatch(name := name.lower()):
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    return kept


class Tally:
    """Reads the usage from a reply as it passes. One that cannot be read still passes."""

    def __init__(self, codec: Codec, draft: Draft) -> None:
        self._reader, self._frames = codec.reader(draft), codec.frames()
        self._document: bytearray | None = bytearray()
        self._lost = False
        self.last = b""
        """The latest event, or the whole of a reply that is not streamed."""

    @property
    def is_whole(self) -> bool:
        """Whether the stream's terminator has come."""
        return self._reader.done

    def feed(self, chunk: bytes) -> None:
        """An empty chunk ends the reply."""
        if self._lost or self.is_whole:
            return
        try:
            self._read(chunk)
        except (ModelError, *transport.MISSHAPEN):
            self._lost = True

    def _read(self, chunk: bytes) -> None:
        if (document := self._document) is None:
            events = self._frames.feed(chunk) if chunk else self._frames.close()
            for event in events:
                if not self.is_whole:
                    self.last = event
                    transport.feed(self._reader, [event])
            return
        document += chunk
        if transport.sniff(bytes(document[:1024])) not in (b"", b"{", b"["):
            self._document = None
            self._read(bytes(document))
        elif not chunk:
            self.last = bytes(document)
            transport.read_whole(self._reader, self.last)
        self._lost = len(document) > MAX_EVENT_BYTES


class Sieve:
    """Keeps the real key from the program, since servers quote the one that they refuse."""

    def __init__(self, secrets: Sequence[str], hides_usage: bool) -> None:
        self._secrets = [each.encode() for each in secrets]
        self._starts = tuple(key[:n] for key in self._secrets for n in range(1, len(key)))
        self._hides_usage, self._rest = hides_usage, b""

    def feed(self, chunk: bytes) -> bytes:
        """Only the end of a line that is still open is ever held back, until an empty chunk."""
        data = self.redact(self._rest + chunk)
        undecided = self._hides_usage or data.endswith(self._starts)
        whole = data.rfind(b"\n") + 1 if chunk and undecided else len(data)
        whole = len(data) if len(data) - whole > MAX_EVENT_BYTES else whole
        data, self._rest = data[:whole], data[whole:]
        return _USAGE_EVENT.sub(b"", data) if self._hides_usage and b"[]" in data else data

    def redact(self, data: bytes) -> bytes:
        """The bytes with `[key]` in the place of each real key."""
        for secret in self._secrets:
            data = data.replace(secret, b"[key]")
        return data


class Leg(NamedTuple):
    """A program's request, and where it goes on to."""

    request: web.Request
    upstream: Upstream
    url: str
    headers: dict[str, str]

    @property
    def endpoint(self) -> Endpoint:
        """For requests of the proxy's own, with the same key as this one."""
        own = {name.title(): text for name, text in self.headers.items() if name != "content-type"}
        return Endpoint(self.upstream.endpoint.base, own, "", ModelSettings())

    async def read(self) -> bytes:
        """The request's body, unpacked if it came compressed. Raises `SetupError` if too large."""
        chunks, size = [], 0
        try:
            async for chunk in self.request.content.iter_any():
                chunks.append(chunk)
                size += len(chunk)
                if max(size, self.request.content_length or 0) > MAX_MESSAGE_BYTES:
                    raise misshapen(f"it is over {MAX_MESSAGE_BYTES >> 20} MB")
        except (web.RequestPayloadError, HttpProcessingError):
            raise misshapen("its body cannot be unpacked") from None
        return b"".join(chunks)

    async def exchange(self, body: bytes, draft: Draft | None = None) -> web.Response:
        """Send the request on, and give the whole of its reply."""
        async with self.send(body, draft or blank_draft()) as reply:
            return self.answer(reply, await reply.read())

    @asynccontextmanager
    async def send(self, body: bytes, draft: Draft) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send the request on, and give the reply. Raises `ModelError` if it breaks or redirects.

        `draft.sent` says whether the provider may bill it.
        """
        http, endpoint = await session(), self.upstream.endpoint
        payload = transport.RequestBody(body, draft) if body else None
        try:
            async with http.request(
                self.request.method,
                self.url,
                data=payload,
                headers=self.headers,
                **transport.request_options(endpoint),
            ) as reply:
                draft.sent = reply.status < 300 or reply.status in transport.MAYBE_BILLED
                if 300 <= reply.status < 400:
                    raise ModelError(f"{endpoint.shown} redirects, which is not followed", "server")
                yield reply
        except _BROKEN as error:
            raise transport.network_error(error) from None

    def answer(self, reply: aiohttp.ClientResponse, body: bytes) -> web.Response:
        """A reply that has been read whole."""
        sieve = Sieve(self.upstream.secrets, False)
        headers = _headers(reply, sieve)
        return web.Response(status=reply.status, headers=headers, body=sieve.redact(body))

    async def stream(
        self,
        reply: aiohttp.ClientResponse,
        tally: Tally,
        hides_usage: bool,
        before_end: Callable[[], Awaitable[None]],
    ) -> web.StreamResponse:
        """Pass a reply to the program as it comes, without the real key, while `tally` reads it.

        `hides_usage` leaves out the usage event, which the program did not ask for. `before_end`
        is awaited once, before the program has the reply's end and can make its next request.
        """
        sieve = Sieve(self.upstream.secrets, hides_usage)
        response = web.StreamResponse(status=reply.status, headers=_headers(reply, sieve))
        await response.prepare(self.request)
        has_ended = False
        while True:
            chunk = await reply.content.readany()
            tally.feed(chunk)  # First, since a program may hang up as soon as it has the end.
            if reply.content.at_eof() and chunk:
                tally.feed(b"")
            if not has_ended and (tally.is_whole or reply.content.at_eof()):
                has_ended = True
                await before_end()
            if data := sieve.feed(chunk):
                await response.write(data)
            if not chunk:
                return response


def _headers(reply: aiohttp.ClientResponse, sieve: Sieve) -> dict[str, str]:
    return {
        name: sieve.redact(value.encode(errors="replace")).decode()
        for name, value in end_to_end(reply.headers).items()
    }
