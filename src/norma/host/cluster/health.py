"""A worker's health over HTTP, for a supervisor or a load balancer."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from aiohttp import web

from ...core.failures import Failure, SetupError
from .host import Cluster
from .shared_queue import SharedQueue

_SECONDS = 3


async def health(host: Cluster) -> dict[str, object]:
    """Whether each server answers this worker just now, and whether it takes jobs."""
    queue = host.jobs
    assert isinstance(queue, SharedQueue)
    checks = queue.server_checks()
    answers = await asyncio.gather(*map(_answers, checks.values()))
    found = dict(zip(checks, answers, strict=True))
    is_healthy = all(answers) and queue.is_taking
    return {"ok": is_healthy, "worker": host.id, "draining": not queue.is_taking, **found}


async def _answers(check: Awaitable[object]) -> bool:
    try:
        async with asyncio.timeout(_SECONDS):
            await check
    except (Failure, TimeoutError):
        return False
    return True


def listening_socket(address: str) -> socket.socket:
    """A socket that listens at `[HOST:]PORT`, by default on loopback.

    Raises:
        SetupError: The address cannot be read or listened on.
    """
    name, _, port = address.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port[:6]) < 65536):
        raise SetupError(f"{address!r} is not an address: write it as in 127.0.0.1:8080")
    name = name.strip("[]") or "127.0.0.1"
    family = socket.AF_INET6 if ":" in name else socket.AF_INET
    try:
        return socket.create_server((name, int(port)), family=family)
    except OSError as error:
        raise SetupError(f"cannot listen on {address}: {error.strerror}") from None


@asynccontextmanager
async def serving_health(host: Cluster, listener: socket.socket) -> AsyncIterator[None]:
    """Answer `GET /health` and `GET /live` on a socket, for a block."""

    async def healthy(request: web.Request) -> web.Response:
        found = await health(host)
        return web.json_response(found, status=200 if found["ok"] else 503)

    async def live(request: web.Request) -> web.Response:
        return web.json_response({"ok": True, "worker": host.id})

    app = web.Application()
    app.add_routes([web.get("/health", healthy), web.get("/live", live)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
