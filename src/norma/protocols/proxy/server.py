"""The loopback server that stands between one program and its providers."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from ...core.failures import SetupError
from ...system.private_network import PrivateNetwork
from ...system.threads import in_thread
from .. import log
from .forwarder import Forwarder
from .metered import MeteredRun
from .pricing import Rates
from .refusals import error_response
from .stored import StoredThings
from .upstreams import Upstreams

_BACKLOG = 2048
_LAST_ASKS = 0.5
"""Seconds that asks in flight get to bring their usage, once the program's work is done."""


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[web.AppRunner]:
    """Serve for a block. A request whose client hangs up is cancelled.

    Raises:
        SetupError: The address is taken, or is not one of this machine's.
    """
    runner = web.AppRunner(
        app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None, logger=log
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on port {port} of {host!r}: {error}") from None
        yield runner
    finally:
        await runner.cleanup()


class Proxy:
    """One program's proxy. It forwards only inside `metered`, and `upstreams` has its addresses."""

    def __init__(self, env: Mapping[str, str], rates: Rates) -> None:
        self.upstreams = Upstreams(env)
        self._forwarder = Forwarder(rates)
        self._stored = StoredThings()
        self._secret = secrets.token_hex(16)
        """In the address, so that other users of the machine, and web pages, cannot spend."""
        self._metered: MeteredRun | None = None

    @asynccontextmanager
    async def listening(self) -> AsyncIterator["Proxy"]:
        """Listen on a free loopback port for a block."""
        app = web.Application()
        app.router.add_route("*", "/{secret}/{upstream}{path:.*}", self._handle)
        async with listening(app, "127.0.0.1", 0) as runner:
            self.upstreams.address = f"http://127.0.0.1:{runner.addresses[0][1]}/{self._secret}"
            self._runner = runner
            yield self

    async def listen_inside(self, network: PrivateNetwork) -> int:
        """Listen in a private network too, on the same port, and give that."""
        port: int = self._runner.addresses[0][1]
        listener = await in_thread(network.listener, port)
        await web.SockSite(self._runner, listener, backlog=_BACKLOG).start()
        return port

    @asynccontextmanager
    async def metered(self, metered: MeteredRun) -> AsyncIterator[None]:
        """Forward requests at this run's expense for a block. On leaving, all are settled."""
        metered.stored = self._stored
        self._metered = metered
        patience = 0.0
        try:
            yield
            patience = _LAST_ASKS
        finally:
            self._metered = None
            await metered.close(patience)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        upstream = self.upstreams.by_name.get(request.match_info["upstream"])
        secret = request.match_info["secret"]
        if not secrets.compare_digest(ascii(secret), ascii(self._secret)) or upstream is None:
            raise web.HTTPNotFound
        if self._metered is None:
            return error_response(upstream.provider, 403, "no run is under way to pay for this")
        return await self._forwarder.serve(request, upstream, self._metered, upstream.unlocked)
