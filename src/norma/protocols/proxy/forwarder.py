"""What becomes of each request: it is paid for, passed on free, or refused."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from ...core.failures import Failure, ModelError, SetupError
from ...core.messages import Json
from ...models.errors import http_error
from . import files, fixed_costs
from .batches import Batches
from .metered import MeteredRun, start
from .openings import Openings, parsed
from .passage import Passage
from .pricing import Pricer, Rates
from .refusals import NotServed, error_response, misshapen, refusal, unbounded
from .relay import Leg, body_of, end_to_end
from .upstreams import Upstream
from .wires import (
    ChatWire,
    CompactionWire,
    GeminiWire,
    MessagesWire,
    ResponsesWire,
    Wire,
    model_named,
)

_NAME = r"(\w[\w.@:-]*)"
_MODEL = r"/v1\w*/models/(\w[\w.@-]*)"
_VERSION = re.compile(r"(/v1(?:alpha|beta)?(?=/))?(.*)", re.DOTALL)
_PLAIN_PATH = re.compile(rf"(/{_NAME})+")
_QUERY = {"alt", "beta", "api-version", "key"}

Login = Callable[[dict[str, str]], dict[str, str]]
"""Gives the headers to forward, with the real key, from those that the program sent."""


class _Call(NamedTuple):
    leg: Leg
    metered: MeteredRun
    named: str | None
    """The model or the stored thing that its path names."""


_Handler = Callable[[_Call], Awaitable[web.StreamResponse]]


class Forwarder:
    """Serves programs' requests, each at the expense of the run that it is given."""

    def __init__(self, rates: Rates) -> None:
        self._pricer = Pricer(rates)
        self._openings = Openings()
        self._batches = Batches(self._pricer)
        self._routes = {
            provider: [(re.compile(pattern), handler) for pattern, handler in routes.items()]
            for provider, routes in self._table().items()
        }

    def _table(self) -> dict[str, dict[str, _Handler]]:
        return {
            "openai": {
                "POST /chat/completions": partial(self._ask, ChatWire),
                "POST /responses": partial(self._ask, ResponsesWire),
                "POST /responses/compact": partial(self._ask, CompactionWire),
                "POST /embeddings": self._embed,
                "POST /alpha/search": self._search,
                "POST /files": self._upload,
                "POST /batches": self._send_batch,
                f"GET /batches/{_NAME}|POST /batches/{_NAME}/cancel": self._look_at_batch,
                f"(?:GET|DELETE) /files/{_NAME}|GET /files/{_NAME}/content": self._stored,
                f"(?:GET|DELETE) /responses/{_NAME}(?:/input_items)?": self._stored,
                "GET /(?:files|batches)": self._list,
                "POST /responses/input_tokens": partial(self._count, ResponsesWire),
                f"POST /moderations|GET /models(?:/{_NAME})?": self._free,
            },
            "anthropic": {
                "POST /v1/messages": partial(self._ask, MessagesWire),
                "POST /v1/files": self._upload,
                "POST /v1/messages/batches": self._send_batch,
                f"GET /v1/messages/batches/{_NAME}": self._look_at_batch,
                f"POST /v1/messages/batches/{_NAME}/cancel": self._look_at_batch,
                f"GET /v1/messages/batches/{_NAME}/results": self._stored,
                f"(?:GET|DELETE) /v1/files/{_NAME}|GET /v1/files/{_NAME}/content": self._stored,
                "GET /v1/(?:files|messages/batches)": self._list,
                "POST /v1/messages/count_tokens": partial(self._count, MessagesWire),
                f"GET /v1/models(?:/{_NAME})?": self._free,
            },
            "gemini": {
                f"POST {_MODEL}:(?:streamG|g)enerateContent": partial(self._ask, GeminiWire),
                f"POST {_MODEL}:(?:embedContent|batchEmbedContents)": self._embed,
                f"POST {_MODEL}:countTokens|GET {_MODEL}|GET /v1\\w*/models": self._free,
            },
        }

    async def serve(
        self, request: web.Request, upstream: Upstream, metered: MeteredRun, login: Login
    ) -> web.StreamResponse:
        """The reply to a request, or its refusal. The router gives the rest of its `path`."""
        return await start(self._serve(request, upstream, metered, login), metered.requests)

    async def _serve(
        self, request: web.Request, upstream: Upstream, metered: MeteredRun, login: Login
    ) -> web.StreamResponse:
        try:
            path = _full_path(upstream.provider, request.match_info["path"])
            return await self._route(_leg(request, upstream, path, login), path, metered)
        except Failure as failure:
            if request.writer.output_size and request.transport:
                request.transport.close()  # A reply that broke off must not look whole.
            if isinstance(failure, ModelError):
                why = f"{upstream.endpoint.shown}: {failure}"
                return error_response(upstream.provider, 502, why)
            metered.refuse(failure)
            response = refusal(upstream.provider, failure, request)
            if request.content.exception():  # Nothing more can be read from this connection.
                request.content.feed_eof()
                response.force_close()
            return response

    async def _route(self, leg: Leg, path: str, metered: MeteredRun) -> web.StreamResponse:
        request, provider = leg.request, leg.upstream.provider
        if "upgrade" in request.headers and request.method == "GET":
            # At this status Codex turns to plain requests at once.
            return error_response(provider, 426, "the proxy takes no WebSocket")
        for pattern, handler in self._routes[provider]:
            if found := pattern.fullmatch(f"{request.method} {path}"):
                if request.method == "POST":
                    for name in request.query.keys() - _QUERY - {*self._pricer.rates.vouched}:
                        raise unbounded(f"the parameter {name}", vouch=name)
                return await handler(_Call(leg, metered, next(filter(None, found.groups()), None)))
        if path in self._pricer.rates.vouched and _PLAIN_PATH.fullmatch(path):
            return await self._free(_Call(leg, metered, None))
        if request.method != "POST":
            return error_response(provider, 404, "the proxy passes on asks, and little else")
        raise unbounded(f"POST {path}", vouch=path)

    async def _ask(self, kind: type[Wire], call: _Call) -> web.StreamResponse:
        leg, metered, named = call
        data = await leg.read()
        reading = self._openings.read(data, kind)
        is_main_work = bool(reading.body.get("tools")) or b'"additional_tools"' in data
        try:
            if "chatgpt-account-id" in leg.headers:
                raise SetupError(
                    "a ChatGPT login takes no output limit, so a cost limit cannot hold: use an "
                    "API key (`codex login --with-api-key`, or CODEX_API_KEY)"
                )
            quote = await self._pricer.quote(self._wire(kind, reading.body, named), leg, metered)
            metered.blocked = None if is_main_work else metered.blocked
            try:
                response = await Passage(metered, leg, self._pricer, quote).run()
            finally:
                asyncio.get_running_loop().call_soon(self._openings.note, reading)
        except Failure as failure:
            metered.blocked = failure if is_main_work else metered.blocked
            raise
        if is_main_work and response.status >= 400:
            metered.blocked = http_error(response.status, body_of(response), {})
        return response

    def _wire(self, kind: type[Wire], body: Json, named: str | None) -> Wire:
        try:
            return kind(body, named, self._pricer.rates.vouched)
        except RecursionError:
            raise misshapen("it is nested too deeply") from None

    async def _count(self, kind: type[Wire], call: _Call) -> web.StreamResponse:
        """A count is free, but in a shared account it could tell of what another has stored."""
        leg, metered, _ = call
        if not metered.stored.shares_account:
            return await self._free(call)
        wire = self._wire(kind, parsed(await leg.read()), None)
        await metered.stored.sizes(wire.contents.stored)
        return await leg.exchange(msgspec.json.encode(wire.body))

    async def _embed(self, call: _Call) -> web.StreamResponse:
        leg, metered, named = call
        body = parsed(await leg.read())
        id = model_named(named or body.get("model"))
        model = await self._pricer.model(leg.upstream.provider, id, leg, metered)
        return await fixed_costs.pay_for(fixed_costs.embedding(model, body), body, leg, metered)

    async def _search(self, call: _Call) -> web.StreamResponse:
        leg, metered, _ = call
        if "/alpha/search" in self._pricer.rates.vouched:
            return await self._free(call)
        body = parsed(await leg.read())
        model = await self._pricer.model("openai", model_named(body.get("model")), leg, metered)
        return await fixed_costs.pay_for(fixed_costs.search(model, body), body, leg, metered)

    async def _upload(self, call: _Call) -> web.StreamResponse:
        return await files.upload(call.leg, self._pricer, call.metered)

    async def _send_batch(self, call: _Call) -> web.StreamResponse:
        return await self._batches.create(call.leg, call.metered)

    async def _look_at_batch(self, call: _Call) -> web.StreamResponse:
        await call.metered.stored.sizes([str(call.named)])
        return await self._batches.look(call.leg, call.metered)

    async def _stored(self, call: _Call) -> web.StreamResponse:
        await call.metered.stored.sizes([str(call.named)])
        return await self._free(call)

    async def _list(self, call: _Call) -> web.StreamResponse:
        if call.metered.stored.shares_account:
            raise NotServed(403, "the provider's account is shared, so what it keeps is not listed")
        return await self._free(call)

    async def _free(self, call: _Call) -> web.StreamResponse:
        return await call.leg.exchange(await call.leg.read())


def _leg(request: web.Request, upstream: Upstream, path: str, login: Login) -> Leg:
    headers, query = end_to_end(request.headers), dict(request.query)
    if "key" in query:
        headers["x-goog-api-key"] = query.pop("key")
    if not all(value.isprintable() for value in headers.values()):
        raise misshapen("a header is not one line of text")
    if request.method == "POST":
        headers["content-type"] = "application/json"
    url = upstream.endpoint.url(f"{path}?{urlencode(query)}" if query else path)
    return Leg(request, upstream, url, login(headers))


def _full_path(provider: str, path: str) -> str:
    """Clients differ on whether a base URL holds the API's version."""
    found = _VERSION.match(path)
    assert found is not None
    version = {"openai": "", "anthropic": "/v1"}.get(provider, found[1] or "/v1beta")
    return f"{version}{found[2]}"
