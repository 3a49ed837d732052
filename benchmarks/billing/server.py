"""A loopback provider that plays the model's side of one workload, and keeps the bill.

It bills every request, and notes what a client got wrong. A write can be read only once the
writer's reply has begun, so replies wait a little first.
"""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import ModuleType

from aiohttp import web

from . import clock, messages, responses
from .batches import MessageBatches
from .cache import BadRequest, Block, PrefixCache, Prompt, count, dollars
from .workloads import Turn, Workload

VENDORS = {"anthropic": messages, "openai": responses}
WINDOW = 1_000_000
TOKENS_A_SECOND = 60
TAG = re.compile(r"\(Request (\d+)\.\)")
UNSCRIPTED = Turn("The work so far went as planned. " * 120)
"""The answer to a request that the workload does not have, such as one for a summary."""


class BillingProvider:
    def __init__(self, vendor: ModuleType, workload: Workload) -> None:
        self.vendor, self.workload = vendor, workload
        self._dollars = 0.0
        self.log: list[dict[str, int]] = []
        """Each request's tokens, by rate."""
        self.problems: list[str] = []
        self._cache = PrefixCache()
        self._played: set[tuple[int, int]] = set()
        self._results: dict[str, str] = {}
        self._cleared = 0
        self._last_arrival = 0.0

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[str]:
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/{route:messages|responses}", self._answer)
        app.router.add_post("/v1/{route:messages/count_tokens|responses/input_tokens}", self._count)
        MessageBatches(self._cache, self._answer_in_batch).add_routes(app.router)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    def invoice(self) -> dict[str, object]:
        """The bill, for a workload that was played whole.

        Raises:
            RuntimeError: A request was refused, left something out, or never came.
        """
        missing = sum(len(ask.turns) for ask in self.workload.asks) - len(self._played)
        if missing or self.problems:
            raise RuntimeError(f"{missing} turns were not played; problems: {self.problems[:3]}")
        return {"dollars": self._dollars, "cleared": self._cleared, "requests": self.log}

    async def _count(self, request: web.Request) -> web.Response:
        prompt = self.vendor.read({"max_tokens": 0} | await request.json())
        tokens, _ = self._cache.look_up(prompt)
        return web.json_response({"input_tokens": tokens.total()})

    async def _answer(self, request: web.Request) -> web.Response:
        body = json.loads(await request.read())
        try:
            prompt = self.vendor.read(body)
            tokens, entries = self._cache.look_up(prompt)
            if tokens.total() > WINDOW:
                raise BadRequest(f"prompt is too long: {tokens.total()} tokens > {WINDOW} maximum")
        except BadRequest as refusal:
            self.problems.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return web.json_response({"type": "error", "error": error}, status=400)

        turn, ids = self._bill(prompt, tokens)
        await self._wait()
        self._cache.keep(entries)
        if not self.workload.is_concurrent:
            clock.skip(2 + tokens["output"] / TOKENS_A_SECOND)

        whole, events = self.vendor.reply(turn, ids, tokens)
        if not body.get("stream"):
            return web.json_response(whole)
        lines = (f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        return web.Response(text="".join(lines), content_type="text/event-stream")

    def _answer_in_batch(self, prompt: Prompt, tokens: Counter[str]) -> messages.Json:
        turn, ids = self._bill(prompt, tokens, share=0.5)
        whole, _ = messages.reply(turn, ids, tokens)
        return whole

    def _bill(
        self, prompt: Prompt, tokens: Counter[str], share: float = 1
    ) -> tuple[Turn, list[str]]:
        """Play the next turn, add its output to the tokens, and charge this share of their cost."""
        turn, ids = self._play(prompt) if prompt.wants_reply else (Turn(""), [])
        arguments = "".join(call.tool + json.dumps(call.arguments) for call in turn.calls)
        tokens["output"] = count(turn.text + arguments)
        self._dollars += share * dollars(tokens)
        self.log.append(dict(tokens))
        return turn, ids

    async def _wait(self) -> None:
        """Begin a reply once requests stop arriving, so that a slow client earns no cache hit."""
        self._last_arrival = time.monotonic()
        quiet = 1 if self.workload.is_concurrent else 0.005
        while (left := self._last_arrival + quiet - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _play(self, prompt: Prompt) -> tuple[Turn, list[str]]:
        """The turn that follows this prompt, and ids for its calls."""
        place = _place(prompt.blocks)
        if place is None or place in self._played:
            return UNSCRIPTED, []
        self._played.add(place)
        number, step = place
        self._check(prompt, number, step)
        turn = self.workload.asks[number].turns[step]
        ids = _call_ids(number, step, turn)
        self._results.update(zip(ids, (call.result for call in turn.calls), strict=True))
        return turn, ids

    def _check(self, prompt: Prompt, number: int, step: int) -> None:
        """The model must see the system text, the user's words and the newest results whole."""
        ask = self.workload.asks[number]
        shown = {block.answers: block.text for block in prompt.blocks if block.answers}
        cleared = {id for id, result in self._results.items() if result not in shown.get(id, "")}
        self._cleared = len(cleared)
        if step:
            if cleared.intersection(_call_ids(number, step - 1, ask.turns[step - 1])):
                self.problems.append(f"request {number}, turn {step}: a new result is not whole")
            return
        due = [self.workload.system, *ask.parts]
        if self.workload.manner == "chat":
            for earlier in self.workload.asks[:number]:
                due += [*earlier.parts, earlier.turns[-1].text]
        text = prompt.uncached + "".join(block.text for block in prompt.blocks if not block.answers)
        if not all(part in text for part in due):
            self.problems.append(f"request {number}: part of the conversation is missing")


def _call_ids(number: int, step: int, turn: Turn) -> list[str]:
    return [f"call_{number}_{step}_{index}" for index in range(len(turn.calls))]


def _place(blocks: list[Block]) -> tuple[int, int] | None:
    """Which ask the prompt ends in, and which of its turns is due."""
    for block in reversed(blocks):
        if block.answers:
            _, number, step, _ = block.answers.split("_")
            return int(number), int(step) + 1
        if tag := TAG.search(block.text):
            return int(tag[1]), 0
    return None
