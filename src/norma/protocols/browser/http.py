"""Requests and responses as the routes see them, apart from any web framework."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple, Self

KEEP_ALIVE_SECONDS = 15
"""Proxies close a connection that is silent for longer, as it is during a slow tool."""

_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_UNBUFFERED = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}


class HttpRequest(NamedTuple):
    """What a browser sent."""

    method: str
    path: str
    """What follows the route's own address."""
    content_type: str
    body: AsyncIterator[bytes]


class HttpResponse(NamedTuple):
    """What goes back: a whole body, or a stream."""

    status: int
    headers: Mapping[str, str]
    body: bytes | AsyncGenerator[bytes, None]

    @classmethod
    def of(cls, status: int, body: bytes = b"", kind: str = "text/plain") -> Self:
        """A whole one, which no cache may keep."""
        return cls(status, {**_PRIVATE, "content-type": f"{kind}; charset=utf-8"}, body)


Answer = Callable[[HttpRequest], Coroutine[Any, Any, HttpResponse]]
"""What the routes do with a request."""


def event_stream(frames: AsyncGenerator[bytes, None], headers: Mapping[str, str]) -> HttpResponse:
    """Server-sent events, with a comment now and then to keep the connection open."""
    return HttpResponse(200, {**_PRIVATE, **_UNBUFFERED, **headers}, _kept_alive(frames))


async def _kept_alive(frames: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Frames that come while the last were being sent go together."""
    ready: list[bytes] = []
    arrived = asyncio.Event()

    async def read() -> None:
        async with aclosing(frames):
            async for frame in frames:
                ready.append(frame)
                arrived.set()

    async def comment() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            ready.append(b":\n\n")
            arrived.set()

    reading = asyncio.create_task(read())
    reading.add_done_callback(lambda task: arrived.set())
    commenting = asyncio.create_task(comment())
    try:
        while ready or not reading.done():
            await arrived.wait()
            arrived.clear()
            if ready:
                chunk = b"".join(ready)
                ready.clear()
                yield chunk
        reading.result()
    finally:
        reading.cancel()
        commenting.cancel()
