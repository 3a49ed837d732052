"""Sending a request and feeding its reply to a codec. All waiting on a provider is here."""

import asyncio
import codecs
import errno
import io
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError

from ..core.failures import Category, ModelError
from ..core.messages import Json
from .codecs.base import Codec, Reader, malformed
from .connections import session
from .debug_log import DebugLog
from .draft import Draft
from .endpoint import Endpoint
from .errors import http_error
from .settings import Guards
from .sse import MAX_EVENT_BYTES, EventStream, is_json

MAX_REPLY_BYTES = 256 * 1024 * 1024
_ERROR_BYTES = 64 * 1024
_WRITE_BYTES = 96 * 1024
"""TLS copies what it is given several times, which costs far less in pieces."""
_LINGER = 0.25
"""Seconds to wait, after a terminator, for the end that lets the connection be used again."""
_TRAILER = 10
"""Seconds to wait, after a finish reason, for the usage."""
_SLOWEST = 10
"""Tokens a second. A model that thinks has reached its output limit by this pace, pings or not."""
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
MAYBE_BILLED = (408, 504, 524)
"""A gateway gave up waiting, and the provider behind it may have gone on."""


class RequestBody(aiohttp.Payload):
    """Tells a request that never left, and so is free, from one that did."""

    _autoclose = True

    def __init__(self, data: bytes, draft: Draft) -> None:
        super().__init__(data, content_type="application/json")
        self._size, self._draft = len(data), draft

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The body as text, which aiohttp requires of every payload."""
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        """Mark the draft as sent, and write the body. A large one goes over TLS in pieces."""
        self._draft.sent = True
        data, transport = self._value, getattr(writer, "transport", None)
        if len(data) <= _WRITE_BYTES or not (transport and transport.get_extra_info("sslcontext")):
            return await writer.write(data)
        for start in range(0, len(data), _WRITE_BYTES):
            await writer.write(memoryview(data)[start : start + _WRITE_BYTES])
        return None


class _Logged:
    def __init__(self, content: aiohttp.StreamReader, log: DebugLog, status: int) -> None:
        self._content, self._log, self._status = content, log, status
        self.is_eof = content.is_eof

    async def readany(self) -> bytes:
        if chunk := await self._content.readany():
            self._log.write("response", self._status, chunk)
        return chunk


_Content = aiohttp.StreamReader | _Logged


class _Watchdog:
    """One timer for a whole reply. Setting one for each chunk would cost more than reading it."""

    def __init__(self, timeout: asyncio.Timeout, guards: Guards) -> None:
        self._timeout, self._loop = timeout, asyncio.get_running_loop()
        self.patience = self.allowed = guards.first_token or math.inf
        self.since = self._loop.time()
        self._step = min(self.allowed, guards.stall or math.inf, _TRAILER)
        self._timer = self._loop.call_later(self._step, self._look)

    def _look(self) -> None:
        left = self.since + self.allowed - self._loop.time()
        if left <= 0:
            self._timeout.reschedule(0)
        else:
            self._timer = self._loop.call_later(min(left, self._step), self._look)

    def cancel(self) -> None:
        self._timer.cancel()


async def stream(
    endpoint: Endpoint, url: str, body: bytes, codec: Codec, guards: Guards, draft: Draft
) -> None:
    """Returns when the stream ends. Whether the reply is whole is for the draft to say."""
    headers = await endpoint.headers(url, body)
    try:
        async with asyncio.timeout(None) as timeout:
            watchdog = _Watchdog(timeout, guards)
            try:
                async with _accepted(endpoint, url, headers, body, draft) as (_, content):
                    await _read(content, codec, draft, watchdog, guards, timeout)
            finally:
                watchdog.cancel()
    except (aiohttp.ClientError, OSError, HttpProcessingError) as error:
        if draft.stop is not None:
            return  # All that can be missing is the usage.
        if timeout.expired():
            waited = f"no output came for {watchdog.allowed:g} s"
            raise ModelError(waited, "stall" if draft.parts else "timeout") from None
        raise network_error(error) from error


@asynccontextmanager
async def _accepted(
    endpoint: Endpoint, url: str, headers: dict[str, str], body: bytes, draft: Draft
) -> AsyncIterator[tuple[aiohttp.ClientResponse, _Content]]:
    """Send a paid request, and give its response and body. Raises `ModelError` at a refusal."""
    http = await session()
    log = endpoint.log
    if log:
        log.write("request", url.partition("?")[0], body)
    async with http.post(
        url, data=RequestBody(body, draft), headers=headers, **request_options(endpoint)
    ) as response:
        endpoint.connection = "connected"
        if draft.on_response is not None:
            draft.on_response(response.status, response.headers)
        content = _Logged(response.content, log, response.status) if log else response.content
        if response.status >= 300:
            draft.sent = response.status in MAYBE_BILLED
            raise await _refusal(response, content)
        draft.sent = True
        yield response, content


async def _read(
    content: _Content,
    codec: Codec,
    draft: Draft,
    watchdog: _Watchdog,
    guards: Guards,
    timeout: asyncio.Timeout,
) -> None:
    reader, frames = codec.reader(draft), codec.frames()
    chunk = await _opening(content)
    if draft.on_begin is not None:
        draft.on_begin()
    if sniff(chunk) in codec.documents:
        body = chunk + await _at_most(content, MAX_EVENT_BYTES + 1)
        return read_whole(reader, body.removeprefix(codecs.BOM_UTF8))
    now, stall = asyncio.get_running_loop().time, guards.stall or math.inf
    longest = now() + (draft.limit or 0) / _SLOWEST
    size = total = 0
    ended = False
    while chunk:
        feed(reader, frames.feed(chunk))
        if reader.done:
            if not content.is_eof():
                timeout.reschedule(now() + _LINGER)
                await _at_most(content, _ERROR_BYTES)
            return None
        may_be_silent = draft.may_be_silent(codec.is_claude)
        if draft.size != size:
            size, watchdog.since = draft.size, now()
        elif may_be_silent and (codec.tuning.thinks or draft.is_in_thought) and not ended:
            watchdog.since = min(now(), longest)  # A ping is all that hidden thinking shows.
        watchdog.allowed = watchdog.patience if may_be_silent else stall
        if draft.stop is not None:
            watchdog.allowed = min(stall, _TRAILER)
            if not ended:
                ended, watchdog.since = True, now()
        if (total := total + len(chunk)) > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is over {MAX_REPLY_BYTES >> 20} MB", "too_large")
        chunk = await content.readany()
    return feed(reader, frames.close())


def feed(reader: Reader, events: list[bytes]) -> None:
    """Give a reader events until it is done. Raises `ModelError` at one of the wrong shape."""
    try:
        for data in events:
            reader.event(data)
            if reader.done:
                return
    except MISSHAPEN as error:
        raise malformed(data, error) from error


def read_whole(reader: Reader, body: bytes) -> None:
    """Give a reader a body that came in one piece. Raises `ModelError` if it is no reply."""
    if len(body) > MAX_EVENT_BYTES:
        raise ModelError(f"the reply is over {MAX_EVENT_BYTES >> 20} MB", "too_large")
    if sniff(body) == b"<":
        raise ModelError("a web page came instead of a reply", "not_found")
    if not is_json(body) and is_json(body.strip().partition(b"\n")[0]):
        frames = EventStream()  # One JSON value a line.
        return feed(reader, frames.feed(body) + frames.close())
    try:
        return reader.whole(body)
    except MISSHAPEN as error:
        raise malformed(body, error) from error


async def _opening(content: _Content) -> bytes:
    """Enough of a body to tell a stream from a document, whatever its headers claim."""
    start = await content.readany()
    while (len(start) < 3 or not sniff(start)) and (more := await content.readany()):
        start = start[:_ERROR_BYTES] + more
    return start


def sniff(start: bytes) -> bytes:
    """The first byte after any BOM and white space, which tells JSON or a page from a stream."""
    return start.lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1]


async def _at_most(content: _Content, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (chunk := await content.readany()):
        body += chunk
    return bytes(body[:limit])


async def _refusal(response: aiohttp.ClientResponse, content: _Content) -> ModelError:
    try:
        async with asyncio.timeout(5):
            body = await _at_most(content, _ERROR_BYTES)
    except (aiohttp.ClientError, OSError):
        body = b""
    return http_error(response.status, body, response.headers)


async def post(
    endpoint: Endpoint, url: str, body: bytes, draft: Draft, seconds: float | None
) -> tuple[bytes, Mapping[str, str]]:
    """A paid request whose reply comes whole, with its headers. The draft learns if it was sent."""
    headers = await endpoint.headers(url, body)
    try:
        async with (
            asyncio.timeout(seconds),
            _accepted(endpoint, url, headers, body, draft) as (response, content),
        ):
            return await _at_most(content, MAX_REPLY_BYTES), response.headers
    except (aiohttp.ClientError, OSError, HttpProcessingError) as error:
        raise network_error(error) from error


async def fetch(endpoint: Endpoint, url: str, body: Json | None, seconds: float) -> Any:
    """A JSON exchange that costs nothing, such as counting tokens. GET if there is no body."""
    data = b"" if body is None else msgspec.json.encode(body)
    headers = await endpoint.headers(url, data)
    http = await session()
    payload = aiohttp.BytesIOPayload(io.BytesIO(data)) if data else None
    try:
        async with (
            asyncio.timeout(seconds),
            http.request(
                "POST" if data else "GET",
                url,
                data=payload,
                headers=headers,
                **request_options(endpoint),
            ) as response,
        ):
            endpoint.connection = "connected"
            if response.status >= 300:
                raise await _refusal(response, response.content)
            answer = await _at_most(response.content, MAX_EVENT_BYTES)
    except (aiohttp.ClientError, OSError) as error:
        raise network_error(error) from error
    try:
        return msgspec.json.decode(answer)
    except (ValueError, RecursionError) as error:
        raise malformed(answer, error) from None


def request_options(endpoint: Endpoint) -> dict[str, Any]:
    """A redirect is not followed, because it would take the key elsewhere."""
    return {"proxy": endpoint.proxy, "ssl": endpoint.tls, "allow_redirects": False}


def network_error(error: Exception) -> ModelError:
    """The failure for an error of aiohttp's or the system's, by what went wrong."""
    category: Category
    code = getattr(error, "errno", None)
    if isinstance(error, aiohttp.ClientSSLError):
        cause = getattr(error.__cause__, "verify_message", None) or error.__cause__
        category, said = "tls", f"TLS failed ({cause})"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        category, said = "dns", f"there is no host {error.host}"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        category, said = "refused", f"the proxy answered HTTP {error.status}"
    elif isinstance(error, TimeoutError):
        category, said = "timeout", "the connection timed out"
    elif code in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        category, said = "unreachable", "the address is unreachable"
    elif isinstance(error, aiohttp.ClientConnectorError) and code != errno.ECONNRESET:
        to = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        category, said = "refused", f"the connection{to} was refused"
    elif isinstance(error, aiohttp.ClientPayloadError | HttpProcessingError):
        category, said = "cut", "the reply broke off before its end"
    elif isinstance(error, aiohttp.ServerDisconnectedError):
        category, said = "closed", "the connection closed before a reply"
    elif isinstance(error, aiohttp.ClientResponseError):
        category, said = "malformed", "what answered does not speak HTTP"
    else:
        category, said = "reset", "the connection was reset"
    return ModelError(said, category)
