"""One HTTP session for each event loop, which nobody has to close."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp

_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}
_inherited: list[object] = []

_READ_BYTES = 32 * 1024
_HANDSHAKES = 64


class _Connector(aiohttp.TCPConnector):
    """Has no limit on connections, and makes each one light.

    asyncio reads 256 KB at a time. For a stream of tiny events, allocating that much is most of
    the work; and TLS keeps that much for each connection, from the start of its handshake.
    """

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._gates: dict[object, asyncio.Semaphore] = {}

    async def _create_connection(self, req: Any, traces: Any, timeout: Any) -> Any:
        async with self._gates.setdefault(req.connection_key, asyncio.Semaphore(_HANDSHAKES)):
            protocol = await super()._create_connection(req, traces, timeout)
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
