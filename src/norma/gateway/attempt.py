"""One try at an ask: hold the money, record the intent, send, settle, record the reply."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal

from ..budgets.bounds import Reservation, likely_unspent, reserve
from ..core.events import Spent
from ..core.failures import ModelError, Overflow
from ..core.messages import Block, Message, Text, Thinking, ToolCall
from ..core.money import MICRO
from ..core.text import clean, one_line
from ..journal.cancels import to_the_end
from ..journal.facts import Asked, Ending, Settled
from ..journal.state import Anchor
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import Reply, Request
from ..models.transcript import Transcript
from ..models.windows import SLACK
from . import sizing
from .gateway import Gateway, ignore
from .hooks import as_text, stopped
from .sizing import Size

_counter = itertools.count()
_PREFIX = os.urandom(4).hex()


class TooShort(Exception):
    """The reply was cut by an output limit that the user did not set."""


@dataclass
class Attempt:
    gateway: Gateway
    model: Model
    request: Request
    aside: str | None = None
    """What the ask is for, if it is not part of the conversation."""
    fixed_output: int | None = None
    on_call: Callable[[ToolCall], object] | None = None
    max_tokens = 0
    """The output limit that was sent."""
    size = Size(0, 0, 0)

    async def run(self) -> tuple[Message, Ending]:
        gateway, model, request = self.gateway, self.model, self.request
        capped = gateway.scope.capped
        if capped:
            model.require_bound()
        transcript, anchor = self._transcript(), self._anchor()
        if anchor is not None:
            request.counted = anchor.messages, anchor.tokens
        try:
            items = transcript.encode(request.messages)
            self.size = size = await Size.of(request, model, transcript, anchor)
            sizing.check_fit(size, model)
        except ModelError as error:
            raise model.explain(error) from None
        held = size
        unspent = likely_unspent(gateway.scope)
        if sizing.worth_counting(size, model, unspent) and (n := await model.count(request, items)):
            held = Size(n, 0, n // 20 + size.framing)  # Providers call their count an estimate.
        bound = sizing.bound(held, request, model, capped, self.fixed_output)
        draft = self._draft()
        async with model.settings.pool or nullcontext():
            hold = await reserve(gateway.scope, bound)
            self.max_tokens = bound.output(hold.unspent)
            ask = f"{_PREFIX}{os.getpid():x}.{next(_counter):x}"
            amount = None if model.price is None else hold.amount
            try:
                await gateway.account(Asked(ask, model.name, amount, self.max_tokens, self.aside))
                await model.send(request, items, self.max_tokens, draft)
                reply = draft.finish()
                self._check(reply, draft)
                message = await self._accept(reply)
            except BaseException as error:
                await self._fail(ask, hold, draft, error)
                raise
            await self.settle(ask, hold, draft, message, reply.stop)
        return message, reply.stop

    @property
    def _screened(self) -> bool:
        """Whether nothing of the reply may be seen before a hook has seen all of it."""
        return self.aside is None and "Reply" in self.gateway.hooks.at

    def _anchor(self) -> Anchor | None:
        anchor = None if self.aside else self.gateway.state.anchor
        return (
            anchor
            if anchor and anchor[:2] == (self.model.name, self.request.setup.digest)
            else None
        )

    def _transcript(self) -> Transcript:
        model, digest, kept = self.model, self.request.setup.digest, self.gateway.transcripts
        if self.aside is None and model in kept and kept[model].setup == digest:
            return kept[model]
        transcript = Transcript(model.route.codec, model.name, digest)
        if self.aside is None:
            kept[model] = transcript
        return transcript

    def _draft(self) -> Draft:
        gateway, quiet = self.gateway, self.aside is not None or self._screened
        emit, on_call = (ignore, None) if quiet else (gateway.emit, self.on_call)
        state, guards = gateway.state, self.model.settings.guards
        return Draft(self.request, guards, emit, state.call_ids, state.asks + 1, on_call)

    def _check(self, reply: Reply, draft: Draft) -> None:
        model, usage, scope = self.model, draft.usage, self.gateway.scope
        if time.monotonic() >= scope.deadline:
            raise scope.late()
        if reply.stop != "length":
            return
        if usage is not None and model.window and usage.total >= model.window - SLACK:
            raise Overflow("the reply ran into the end of the context window", window=model.window)
        ours = usage is None or usage.output >= self.max_tokens // 2
        most = model.learned_output or sizing.MOST_OUTPUT
        if ours and model.settings.max_tokens is None and self.max_tokens < most:
            raise TooShort

    async def _accept(self, reply: Reply) -> Message:
        blocks = reply.blocks
        if self._screened:
            blocks = await self._screen(Message("assistant", blocks))
        return Message("assistant", blocks, self.model.name, self.request.setup.digest)

    async def _screen(self, reply: Message) -> tuple[Block, ...]:
        """Thinking is dropped from a reply whose text was replaced, as it may say the same."""
        gateway, blocks = self.gateway, reply.blocks
        verdict = await gateway.hooks.fire("Reply", gateway.context(), reply.text, put=as_text)
        if verdict.end is not None or verdict.blocks:
            raise stopped("Reply", verdict.end or "".join(verdict.blocks))
        if verdict.subject != reply.text:
            blocks = (Text(clean(verdict.subject)), *reply.calls)
        for block in blocks:
            if isinstance(block, Text | Thinking):
                gateway.emit(type(block)(block.text))
            elif isinstance(block, ToolCall):
                gateway.emit(block)
        return blocks

    async def _fail(self, ask: str, hold: Reservation, draft: Draft, error: BaseException) -> None:
        kept = None
        if isinstance(error, ModelError):
            self.model.explain(error)
        elif isinstance(error, asyncio.CancelledError) and not self._screened:
            kept = Message("assistant", (Text(draft.said),)) if draft.said.strip() else None
        why = one_line(clean(str(error))) or type(error).__name__
        await self.settle(ask, hold, draft, kept, "interrupted" if kept else None, why)

    async def settle(
        self,
        ask: str,
        hold: Reservation,
        draft: Draft,
        reply: Message | None,
        ending: Ending | None,
        error: str | None = None,
    ) -> None:
        gateway, usage = self.gateway, draft.usage
        price = self.model.terms.tiers.get(str(draft.tier), self.model.price)
        confirmed = usage is not None or not draft.sent
        cost: int | None
        if not draft.sent:
            cost = 0
        elif draft.charged is not None and 0 <= draft.charged < math.inf:
            cost = math.ceil(Decimal(str(draft.charged)) * MICRO)
        elif price is None:
            cost = None
        else:
            cost = hold.amount if usage is None else price.cost(usage)

        async def book() -> None:
            await hold.settle(cost, confirmed=confirmed)
            await gateway.account(Settled(ask, cost, confirmed, usage, reply, ending, error))

        waits = gateway.scope.accounts or gateway.writer.journal.remote
        await (to_the_end(book()) if waits else book())
        if draft.sent and gateway.emit is not ignore:
            spend = gateway.state.run.spend
            gateway.emit(Spent(spend.usage, spend.cost))
