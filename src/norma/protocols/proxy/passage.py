"""One of a program's asks: hold the money, record the intent, forward, settle."""

import asyncio
import re
import secrets
from dataclasses import dataclass, field

import msgspec
from aiohttp import web

from ...budgets.bounds import DEFAULT_OUTPUT, Bound, reserve
from ...core.failures import ModelError, Overflow
from ...gateway.attempt import Attempt
from ...gateway.gateway import Gateway, ignore
from ...gateway.sizing import MOST_OUTPUT, Size
from ...journal.facts import Asked
from ...models.draft import Draft
from ...models.errors import http_error
from ...models.model import Model
from ...models.settings import Guards
from . import pricing
from .prefixes import Prefixes
from .relay import Leg, Tally
from .wires import BLANK, Wire

BY = "proxy"

_UNGUARDED = Guards(None, None, repetition=False, leaked_calls=False, truncation=False)
_ABOUT_LIMIT = re.compile(r"max.?(completion|output|new)?.?tokens", re.IGNORECASE)
_USUAL_LIMITS = (32_000, 16_384, DEFAULT_OUTPUT, 4096)


def blank_draft() -> Draft:
    return Draft(BLANK, _UNGUARDED, ignore)


class _Try(Attempt):
    """It is settled by the same rules as an ask of our own."""

    async def forward(
        self,
        leg: Leg,
        wire: Wire,
        bound: Bound,
        settling: set[asyncio.Task[None]],
        prefixes: Prefixes,
    ) -> web.StreamResponse:
        gateway, codec = self.gateway, self.model.route.codec
        ask, draft = secrets.token_hex(12), blank_draft()
        tally = Tally(codec, draft)
        error: str | None = "the program hung up, or its run ended"
        hold = await reserve(gateway.scope, bound)
        try:
            self.max_tokens = limit = bound.output(hold.unspent)
            await gateway.account(Asked(ask, self.model.name, hold.amount, limit, BY))
            async with leg.send(msgspec.json.encode(wire.limited(limit, codec)), draft) as reply:
                if reply.status >= 300:
                    error = f"HTTP {reply.status}"  # Not its words, which may quote a login.
                    return leg.answer(reply, await reply.read())
                response = await leg.stream(reply, tally, wire.hides_usage())
                error = None
                return response
        except ModelError as failure:
            error = str(failure)
            raise
        finally:
            error = None if tally.is_whole else error
            if error and wire.choices > 1:
                draft.usage = draft.charged = None  # The other choices may have gone on.
            if draft.usage is not None:
                prefixes.note(wire, draft.usage.input)
            # A program hangs up as soon as it has the reply's end, which cancels this task.
            task = asyncio.create_task(self.settle(ask, hold, draft, None, None, error))
            settling.add(task)
            await asyncio.shield(task)
            settling.discard(task)


@dataclass
class Passage:
    gateway: Gateway
    leg: Leg
    wire: Wire
    model: Model
    dearest: Model
    prefixes: Prefixes
    settling: set[asyncio.Task[None]] = field(repr=False)
    """Where a settlement is left if the ask is cancelled, for the proxy to wait on."""

    async def run(self, size: Size) -> web.StreamResponse:
        """If the provider turns away something that the proxy added, it goes again without."""
        most = self.model.learned_output or MOST_OUTPUT
        while True:
            attempt = _Try(self.gateway, self.model, BLANK, BY)
            bound = pricing.bound(self.wire, size, self.dearest, most)
            added = self.wire.limited(1, self.model.route.codec)
            response = await attempt.forward(
                self.leg, self.wire, bound, self.settling, self.prefixes
            )
            if response.status not in (400, 422) or not isinstance(response, web.Response):
                return response
            body = response.body if isinstance(response.body, bytes) else b""
            error = http_error(response.status, body, {})
            self.model.route.codec.adapt(error.body)
            if self.wire.limited(1, self.model.route.codec) != added:
                continue
            overflow = isinstance(error, Overflow)
            most = next((n for n in _USUAL_LIMITS if n < attempt.max_tokens), 0)
            if self.wire.limit or not most or not (overflow or _ABOUT_LIMIT.search(error.body)):
                return response
            if not overflow:
                self.model.learned_output = most
