"""The service's HTTP server: who may come in, its health, and how it stops.

| Status | Means |
|---|---|
| 401 | The key is wrong or revoked. |
| 402 | Its budget, or one above it, has too little left. Codex gets 400. |
| 403 | It may not use that model, or is suspended. |
| 404 | The response, file or batch is not one that this key made. |
| 429 | It has 1,000 requests under way at this copy. |
| 503 | The copy is stopping, or cannot reach the journal. Nothing was sent. |

`GET /health` gives 200, or 503 for the same two reasons. A reply that the budget cuts ends with the
provider's usual sign of a reached limit, and is logged.

All keys share the provider's account, so nobody can list what it keeps. Only the headers of the
providers' APIs and agents are passed on, and none that chooses a project or a route.

In reports, the program is the first word of the client's `X-Norma-Program` or `User-Agent` header.
Each copy records a key's program in a session that lasts a day at most, with no prompt or reply.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiohttp import web

from ....budgets.named import database_of
from ....core.failures import Failure, JournalError, SetupError
from ....journal.store import Journal
from ... import log
from ..forwarder import Forwarder
from ..pricing import Rates
from ..refusals import NotServed, refusal
from ..server import listening
from ..upstreams import CREDENTIALS, PROVIDERS, Upstream, address_in
from .keys import REVOKED, KeyStore, ServiceKey
from .payers import Payers
from .webhook import Webhook

_MOST_AT_ONCE = 1000
"""Requests of one key, in one copy."""
_TIDY_SECONDS = 60
_HEALTH_SECONDS = 2
_PASSED_ON = re.compile(
    r"accept|content-type|user-agent|anthropic-(version|beta)|openai-beta|x-goog-api-client|x-app"
    r"|originator|(session|thread|x-client-request)-id|x-(codex|claude-code|stainless)-.*"
    r"|x-openai-(internal-codex-.*|subagent)"
)
"""Other headers could choose another project, workspace or route than the real key's."""
_PROGRAM = re.compile(r"[A-Za-z][\w.-]{0,63}")


class ProxyService:
    """One copy of the service.

    Args:
        journal: Where the keys and the budgets are, and where asks are recorded.
        env: Has the real keys, and any other addresses, under their usual names.
        rates: What the operator says of costs.
        webhook: Is told of budgets that pass a share of their limit.

    Raises:
        SetupError: No provider has a key or an address.
    """

    def __init__(
        self, journal: Journal, env: Mapping[str, str], rates: Rates, webhook: Webhook | None = None
    ) -> None:
        upstreams = {name: Upstream(name, env) for name in PROVIDERS}
        self.upstreams = {
            name: each for name, each in upstreams.items() if each.keys or address_in(env, name)
        }
        if not self.upstreams:
            raise SetupError(
                "there is no provider to forward to: export OPENAI_API_KEY, ANTHROPIC_API_KEY or "
                "GEMINI_API_KEY"
            )
        self._keys = KeyStore(database_of(journal))
        self._payers = Payers(journal, webhook)
        self._forwarder = Forwarder(rates)
        self._webhook = webhook
        self._is_draining = False

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Serve for a block, and give the port. Raises `JournalError` if the journal is away."""
        await self._keys.forget_expired()
        app = web.Application()
        app.router.add_get("/health", self._health)
        app.router.add_route("*", "/{provider}{path:.*}", self._handle)
        tidying = asyncio.create_task(self._tidy())
        try:
            async with listening(app, host, port) as runner:
                yield runner.addresses[0][1]
        finally:
            tidying.cancel()
            await asyncio.gather(tidying, return_exceptions=True)
            await self._payers.close()
            if self._webhook is not None:
                await self._webhook.finish()

    async def drain(self, seconds: float) -> None:
        """Take no more requests, and wait so long at most for those in flight."""
        self._is_draining = True
        end = time.monotonic() + seconds
        while self._payers.in_flight() and time.monotonic() < end:
            await asyncio.sleep(0.05)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            await self._payers.tidy()
            with suppress(JournalError):
                await self._keys.forget_expired()

    async def _health(self, request: web.Request) -> web.Response:
        if self._is_draining:
            return web.json_response({"status": "draining"}, status=503)
        try:
            async with asyncio.timeout(_HEALTH_SECONDS):
                await self._keys.find("")
        except (JournalError, TimeoutError):
            return web.json_response({"status": "no journal"}, status=503)
        return web.json_response({"status": "ok"})

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        provider = request.match_info["provider"]
        try:
            key = await self._key_of(request)
            upstream = self.upstreams.get(provider)
            if upstream is None:
                served = " or ".join(f"/{name}" for name in self.upstreams)
                raise NotServed(404, f"this service has no such provider: use {served}")
            if self._is_draining:
                raise NotServed(503, "this copy of the service is stopping: try again")
            if self._payers.in_flight(key) >= _MOST_AT_ONCE:
                raise NotServed(429, f"this key has {_MOST_AT_ONCE:,} requests under way")
            async with self._payers.paying(key, _program_of(request)) as metered:
                login = partial(_with_real_key, upstream)
                return await self._forwarder.serve(request, upstream, metered, login)
        except Failure as failure:
            if not isinstance(failure, NotServed):
                log.error("%s", failure)
            response = refusal(provider, failure, request)
            if self._is_draining:
                response.force_close()
            return response

    async def _key_of(self, request: web.Request) -> ServiceKey:
        """A client may send a login of its own beside the service's key."""
        given = [*(request.headers.get(name) for name in CREDENTIALS), request.query.get("key")]
        words = (each.strip().rpartition(" ")[2] for each in given if each)
        secret = next((word for word in words if word.startswith("norma-")), None)
        key = await self._keys.find(secret) if secret else None
        if key is None or key.stopped == REVOKED:
            raise NotServed(401, "this is not a key of the service's, or it was revoked")
        if key.stopped is not None:
            raise NotServed(403, f"this key is suspended, because {key.stopped}")
        return key


def _program_of(request: web.Request) -> str:
    """What the client calls itself, such as `claude-cli`. It is for reports, and grants nothing."""
    said = request.headers.get("x-norma-program") or request.headers.get("user-agent", "")
    found = _PROGRAM.match(said)
    return found[0] if found else "unknown"


def _with_real_key(upstream: Upstream, headers: dict[str, str]) -> dict[str, str]:
    sent = {name: value for name, value in headers.items() if _PASSED_ON.fullmatch(name)}
    for variable, key in list(upstream.keys.items())[:1]:
        if variable == "ANTHROPIC_API_KEY":
            sent["x-api-key"] = key
        elif upstream.provider == "gemini":
            sent["x-goog-api-key"] = key
        else:
            sent["authorization"] = f"Bearer {key}"
    return sent
