"""Carrying bytes, or one HTTP exchange, from one connection to another."""

import asyncio
import ssl
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import h11

_CHUNK = 1 << 16
_LINGER_SECONDS = 2
_TLS_HANDSHAKE = b"\x16"
_ONE_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade")


class Streams(NamedTuple):
    """Both directions of a connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def close(self) -> None:
        """Close it, once what was written has been sent."""
        self.writer.close()


class HttpStream:
    """One end of an HTTP/1.1 connection. `role` is `h11.CLIENT` or `h11.SERVER`."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], streams: Streams) -> None:
        self.streams = streams
        self._http = h11.Connection(role)

    @property
    def unread(self) -> bytes:
        """What has come after the last event."""
        return self._http.trailing_data[0]

    async def receive(self) -> object:
        """The next of h11's events."""
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.streams.reader.read(_CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        """Send one of h11's events."""
        self.streams.writer.write(self._http.send(event) or b"")
        await self.streams.writer.drain()

    async def refuse(self, status: int, why: str) -> None:
        """Answer with an error. Its reason is in the status line too, as many show no more."""
        line = " ".join(why.split()).encode("ascii", "replace")
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(line) + 1))]
        headers.append(("Connection", "close"))
        await self.send(h11.Response(status_code=status, reason=line[:300], headers=headers))
        await self.send(h11.Data(line + b"\n"))
        # Closing with input unread would reset the connection, and the answer could be lost.
        _end_writing(self.streams.writer)
        async with asyncio.timeout(_LINGER_SECONDS):
            while await self.streams.reader.read(_CHUNK):
                pass


async def join(client: Streams, server: Streams, first: Awaitable[bytes] | None = None) -> None:
    """Carry bytes both ways until both have ended. `first` gives the client's first bytes."""

    async def upward() -> None:
        if first is not None:
            server.writer.write(await first)
        await _carry(client.reader, server.writer)

    ways = [
        asyncio.create_task(upward()),
        asyncio.create_task(_carry(server.reader, client.writer)),
    ]
    try:
        await asyncio.gather(*ways)
    finally:
        await _stop(ways)


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK):
        writer.write(data)
        await writer.drain()
    _end_writing(writer)


def _end_writing(writer: asyncio.StreamWriter) -> None:
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()


async def _stop(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def read_greeting(reader: asyncio.StreamReader, start: bytes) -> tuple[bytes, str | None]:
    """A client's first bytes, from `start` on, and the server that they name if they begin TLS.

    Raises:
        ConnectionAbortedError: They begin TLS and cannot be read, so they might name any server.
    """
    data = start or await reader.read(_CHUNK)
    if not data.startswith(_TLS_HANDSHAKE):
        return data, None
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    incoming = ssl.MemoryBIO()
    handshake = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    more = data
    with suppress(ssl.SSLError):  # With no certificate, it fails once it has read the greeting.
        while more and len(data) <= 2 * _CHUNK:
            incoming.write(more)
            with suppress(ssl.SSLWantReadError):
                handshake.do_handshake()
            more = await reader.read(_CHUNK)
            data += more
    if not names:
        raise ConnectionAbortedError
    return data, names[-1]


async def relay_request(
    client: HttpStream,
    request: h11.Request,
    streams: Streams,
    *,
    path: str,
    headers: Sequence[tuple[str, str]],
) -> None:
    """Pass on a request and its answer, and nothing that the client sends after it.

    Args:
        client: Where the request's body comes from, and the answer goes.
        request: Its head, as it came.
        streams: The connection to the server.
        path: What to ask the server for.
        headers: They take the place of any with the same names.
    """
    server = HttpStream(h11.CLIENT, streams)
    kept = _end_to_end(request, without=[name.lower().encode() for name, _ in headers])
    given = [(name.encode(), value.encode()) for name, value in headers]
    await server.send(h11.Request(method=request.method, target=path, headers=given + kept))

    async def upload() -> None:
        await _carry_body(client, server)
        while await client.streams.reader.read(_CHUNK):
            pass

    async def download() -> None:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            await client.send(head)
        if isinstance(head, h11.Response):
            fields = _end_to_end(head)
            await client.send(
                h11.Response(status_code=head.status_code, reason=head.reason, headers=fields)
            )
            await _carry_body(server, client)

    # The first to end is the answer, unless the client has gone.
    ways = [asyncio.create_task(upload()), asyncio.create_task(download())]
    try:
        done, _ = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await _stop(ways)


def _end_to_end(
    head: h11.Request | h11.Response, without: Iterable[bytes] = ()
) -> list[tuple[bytes, bytes]]:
    dropped = {*_ONE_HOP, *without}
    if b"transfer-encoding" in dict(head.headers):  # Or the next hop might go by the other.
        dropped.add(b"content-length")
    kept = [pair for pair in head.headers.raw_items() if pair[0].lower() not in dropped]
    return [*kept, (b"Connection", b"close")]


async def _carry_body(source: HttpStream, sink: HttpStream) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await sink.send(event)
    await sink.send(h11.EndOfMessage())
