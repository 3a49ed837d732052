"""One HTTP session for each event loop, which nobody has to close."""

import asyncio
import atexit
import contextlib
import os
from collections import Counter, deque
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
from aiohttp.client_reqrep import ConnectionKey

_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}
_inherited: list[object] = []

_READ_BYTES = 32 * 1024
_HANDSHAKES = 64
_LONGEST_IN_LINE = 1.0
"""Seconds, for a loop that something else keeps slow."""


class _Connector(aiohttp.TCPConnector):
    """Has no limit on connections, opens no more than are of use, and makes each one light.

    asyncio reads 256 KB at a time. For a stream of tiny events, allocating that much is most of
    the work; and TLS keeps that much for each connection, from the start of its handshake.
    """

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._lines: dict[ConnectionKey, deque[tuple[float, asyncio.Future[None]]]] = {}
        self._opening: Counter[ConnectionKey] = Counter()

    async def connect(self, req: Any, traces: Any, timeout: Any) -> Any:
        if (key := req.connection_key) in self._lines or not self._conns.get(key):
            if key not in self._lines:
                self._lines[key] = deque()
                self._loop.call_soon(self._admit, key)
            self._lines[key].append((self._loop.time(), turn := self._loop.create_future()))
            await turn
        return await super().connect(req, traces, timeout)

    def _admit(self, key: ConnectionKey) -> None:
        """Each turn of the loop serves as many as there are idle connections, or else one.

        A handshake costs as much as several asks. An idle loop turns at once, so all start without
        delay. A busy one would gain nothing from more connections, and shares those that it has.
        """
        line, overdue = self._lines[key], self._loop.time() - _LONGEST_IN_LINE
        idle, new = len(self._conns.get(key, ())), _HANDSHAKES - self._opening[key]
        served = 0
        while line and served < idle + new and (served < max(idle, 1) or line[0][0] < overdue):
            if not (turn := line.popleft()[1]).done():
                turn.set_result(None)
                served += 1
        if not line:
            del self._lines[key]
        else:
            self._loop.call_later(0 if served else 0.002, self._admit, key)

    async def _create_connection(self, req: Any, traces: Any, timeout: Any) -> Any:
        self._opening[req.connection_key] += 1
        try:
            protocol = await super()._create_connection(req, traces, timeout)
        finally:
            self._opening[req.connection_key] -= 1
        reader: Any = getattr(protocol.transport, "_ssl_protocol", protocol.transport)
        if hasattr(reader, "max_size"):  # Other event loops have their own ways.
            reader.max_size = _READ_BYTES
        if hasattr(reader, "_ssl_buffer_view"):
            reader._ssl_buffer = bytearray(_READ_BYTES)
            reader._ssl_buffer_view = memoryview(reader._ssl_buffer)
        return protocol


async def session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        for closed in [each for each in list(_sessions) if each.is_closed()]:
            _abandon(closed)
        made = aiohttp.ClientSession(
            connector=_Connector(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        keeper = _keep(loop, made)
        _sessions[loop] = made, keeper
        await anext(keeper)
    return _sessions[loop][0]


async def _keep(
    loop: asyncio.AbstractEventLoop, made: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """`asyncio.run` closes a loop's generators as it ends, which is the only notice there is."""
    try:
        yield
    finally:
        if _sessions.pop(loop, None) is not None:
            await made.close()


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    """For a loop that will not run again."""
    if (found := _sessions.pop(loop, None)) and (connector := found[0].connector):
        found[0].detach()
        with contextlib.suppress(RuntimeError):
            connector._close()


@atexit.register
def _close_all() -> None:
    for loop, (made, _) in list(_sessions.items()):
        if loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(made.close(), loop).result(1)
        elif not loop.is_closed():
            loop.run_until_complete(made.close())
        _abandon(loop)


def _forget() -> None:
    """A forked child must neither use nor close its parent's connections."""
    _inherited.extend(_sessions.values())
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
