"""Anthropic's Message Batches, at half of every rate.

The vendor promises no cache hit inside a batch, so there is none here: a batch waits ten minutes,
and then all its requests start at once. They read only what was written before that.
"""

import json
from collections import Counter
from collections.abc import Callable

from aiohttp import web

from . import clock, messages
from .cache import PrefixCache, Prompt
from .messages import Json

QUEUE_SECONDS = 600


class MessageBatches:
    def __init__(self, cache: PrefixCache, answer: Callable[[Prompt, Counter[str]], Json]) -> None:
        self._cache, self._answer = cache, answer
        self._results: list[list[Json]] = []

    def add_routes(self, router: web.UrlDispatcher) -> None:
        router.add_post("/v1/messages/batches", self._create)
        router.add_get("/v1/messages/batches/{id}", self._status)
        router.add_get("/v1/messages/batches/{id}/results", self._lines)

    async def _create(self, request: web.Request) -> web.Response:
        clock.skip(QUEUE_SECONDS)
        results, written = [], {}
        for row in (await request.json())["requests"]:
            prompt = messages.read(row["params"])
            tokens, entries = self._cache.look_up(prompt)
            written |= entries
            result = {"type": "succeeded", "message": self._answer(prompt, tokens)}
            results.append({"custom_id": row["custom_id"], "result": result})
        self._cache.keep(written)
        self._results.append(results)
        return web.json_response({"id": str(len(self._results) - 1)})

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response({"processing_status": "ended"})

    async def _lines(self, request: web.Request) -> web.Response:
        results = self._results[int(request.match_info["id"])]
        return web.Response(text="\n".join(map(json.dumps, results)))
