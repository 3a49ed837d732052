"""One try at an ask: hold the money, record the intent, send, settle, record the reply."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from ..budgets.bounds import Bound, likely_unspent
from ..core.failures import ModelError, OverBudget, Overflow
from ..core.messages import ContentBlock, Message, SearchBlock, Text, Thinking, ToolCall, Usage
from ..core.money import Money
from ..core.text import clean, one_line
from ..journal.facts import ReplyEnding
from ..journal.state import Anchor
from ..models.billing import Bill, bill
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import Reply, Request
from ..models.transcript import Transcript
from ..models.windows import SLACK
from . import sizing
from .admission import admitted
from .caching import Caching, cache_rates
from .expense import Expense
from .gateway import Gateway, ignore
from .hooks import as_text, stopped
from .searching import SearchCost
from .sizing import Size

_UNMETERED_OUTPUT = 8192
"""The output limit on a server that reports no usage, where each ask is charged its whole hold."""


class TooShort(Exception):
    """The reply was cut by an output limit that Norma chose, and the model would allow more."""

    def __init__(self, limit: int, allowed: int) -> None:
        super().__init__(f"the reply was cut at {limit:,} tokens")
        self.least = limit * 5 // 4
        """The least limit that is worth paying for the reply again."""
        self.allowed = allowed


@dataclass
class OutputLimits:
    """What the earlier tries at an ask have shown about its output limit."""

    room: int | None = None
    """What the server has said its window has room for."""
    allowed: int | None = None
    """What the account's credit or rate limit lets through."""
    cut: TooShort | None = None
    """How the try before was cut."""


@dataclass
class Attempt:
    """One request to a model. Whatever comes of it, it is settled when `run` ends."""

    gateway: Gateway
    model: Model
    request: Request
    aside: str | None = None
    """What the ask is for, if it is not part of the conversation."""
    limits: OutputLimits = field(default_factory=OutputLimits)
    on_call: Callable[[ToolCall], object] | None = None
    on_usage: Callable[[Usage], object] | None = None
    nudge: str | None = None
    """The request's last message, if a retry added that."""
    max_tokens = 0
    """The output limit that was sent."""
    size = Size(0, 0, 0)
    _search_cost: SearchCost | None = field(default=None, init=False)

    async def run(self) -> tuple[Message, ReplyEnding]:
        """The reply, and why it stops. Raises `TooShort`, or a `Failure`."""
        model, request = self.model, self.request
        request.capped = self.gateway.scope.capped
        if request.capped:
            model.require_bound()
        caching = Caching(self.gateway, model, request, is_aside=self.aside is not None)
        try:
            request.cache = await caching.plan()
            return await self._send(caching.reply_began)
        finally:
            caching.close()

    async def _send(self, on_begin: Callable[[], None]) -> tuple[Message, ReplyEnding]:
        model, request = self.model, self.request
        items = await self._encode()
        self._bound = self._bound_for(await self._size_to_hold(items))
        draft = self._draft()
        draft.on_begin = on_begin
        async with admitted(model, draft, self.size.likely, self.gateway.scope.deadline):
            expense = await self._hold()
            self.max_tokens = draft.limit = expense.limit
            self._sent_at = time.monotonic()
            try:
                await model.send(request, items, self.max_tokens, draft)
                reply = draft.finish()
                self._check(reply, draft)
                if self._screened:  # A hook may ask a model too, and must not wait for this hold.
                    await expense.charge(self._bill(draft))
                message = await self._accept(reply)
            except BaseException as error:
                await self._fail(expense, draft, error)
                raise
            await self._settle(expense, draft, message, reply.stop)
        model.reports_usage = draft.usage is not None
        return message, reply.stop

    @property
    def is_limited_by_money(self) -> bool:
        """Whether a cap, and not the model or its window, set the output limit."""
        return self.max_tokens < self._bound.most

    def over_budget(self, cut: TooShort) -> OverBudget:
        """The failure for a reply that all the money left was too little for."""
        scope = self.gateway.scope
        tightest = scope.tightest
        left = Money(max(0, likely_unspent(scope) or 0))
        needed = Money(self._bound.worst.cost(cut.least))
        limit = tightest.limit or left
        return OverBudget(tightest.name, limit, needed, left, because=_for_lack_of_money(cut))

    async def _encode(self) -> list[msgspec.Raw]:
        model, request = self.model, self.request
        model.require_search(request)
        transcript = self._transcript()
        anchor = self._anchor()
        if anchor is not None:
            request.counted = anchor.messages, anchor.tokens
        try:
            items = transcript.encode(request.messages, request.cache)
            self.size = await Size.of(request, model, transcript, anchor)
            sizing.check_fit(self.size, model)
        except ModelError as error:
            raise model.explain(error) from None
        return items

    async def _size_to_hold(self, items: list[msgspec.Raw]) -> Size:
        size = self.size
        if sizing.worth_counting(size, self.model, likely_unspent(self.gateway.scope)):
            count = await self.model.count(self.request, items)
            if count:  # Providers call their count an estimate.
                return Size(count, 0, count // 20 + size.framing)
        return size

    def _bound_for(self, size: Size) -> Bound:
        model, limits = self.model, self.limits
        for_an_hour = self.request.cache.for_an_hour
        worst = sizing.worst_case(size, model, capped=self.request.capped, for_an_hour=for_an_hour)
        search = self.request.setup.search
        if search is not None and self.request.may_call and model.has_server:
            self._search_cost = SearchCost(model, self.request, search, size)
            worst = self._search_cost.to_hold(worst)
        if model.settings.max_tokens is not None:
            known = model.rules.output or sizing.room_for_output(model, size.likely)
            fixed = limits.room or min(model.settings.max_tokens, known)
            return Bound(worst, fixed, fixed)
        if limits.cut is not None:
            most = min(limits.room or limits.cut.allowed, self._most)
            return Bound(worst, min(limits.cut.least, most), most, takes_all=True)
        most = min(limits.room or sizing.room_for_output(model, size.likely), self._most)
        if self.request.capped and not model.reports_usage and model.rules.output is None:
            most = min(most, _UNMETERED_OUTPUT)
        return Bound(worst, min(sizing.least_output(self.request, model), most), most)

    @property
    def _most(self) -> int:
        """The largest output limit that the model and the account take."""
        most: int = self.request.route.most_output
        return min(most, self.limits.allowed or most)

    async def _hold(self, *, batched: bool = False) -> Expense:
        model = self.model
        try:
            return await Expense.open(
                self.gateway,
                model.name,
                self._bound,
                by=self.aside,
                priced=model.price is not None,
                nudge=self.nudge,
                batched=batched,
            )
        except OverBudget as over:
            if self.limits.cut is not None:
                raise over.explained(_for_lack_of_money(self.limits.cut)) from None
            if self._search_cost is not None:
                raise over.explained(self._search_cost.why_so_much) from None
            if not model.rules.limit_bounds_bill:
                raise over.explained(f"only its window bounds what {model.name} writes") from None
            raise

    @property
    def _screened(self) -> bool:
        """Whether nothing of the reply may be seen before a hook has seen all of it."""
        return self.aside is None and "Reply" in self.gateway.hooks.at

    def _anchor(self) -> Anchor | None:
        anchor = self.gateway.state.anchor
        if self.aside or anchor is None:
            return None
        if anchor[:2] != (self.model.name, self.request.setup.digest):
            return None
        return anchor

    def _transcript(self) -> Transcript:
        model = self.model
        digest = self.request.setup.digest
        kept = self.gateway.transcripts
        known = kept.get(model.name) if self.aside is None else None
        if known is not None and known.setup == digest and known.codec is self.request.route.codec:
            return known
        transcript = Transcript(self.request.route.codec, model.name, digest)
        if self.aside is None:
            kept[model.name] = transcript
        return transcript

    def _draft(self) -> Draft:
        gateway = self.gateway
        is_quiet = self.aside is not None or self._screened
        return Draft(
            self.request,
            guards=self.model.settings.guards,
            emit=ignore if is_quiet else gateway.emit,
            taken=gateway.state.call_ids,
            number=gateway.state.asks + 1,
            on_call=None if is_quiet else self.on_call,
        )

    def _check(self, reply: Reply, draft: Draft) -> None:
        model = self.model
        usage = draft.usage
        scope = self.gateway.scope
        if time.monotonic() >= scope.deadline:
            raise scope.late()
        if reply.stop != "length":
            return
        if draft.searches:
            usage = None  # It sums several passes, so it shows the size of none.
        if usage is not None and model.window and usage.total >= model.window - SLACK:
            raise Overflow("the reply ran into the end of the context window", window=model.window)
        ours = usage is None or usage.output >= self.max_tokens // 2
        prompt = self.size.likely if usage is None else usage.input
        cut = TooShort(self.max_tokens, min(sizing.room_for_output(model, prompt), self._most))
        could_be_longer = self.limits.room or cut.least < cut.allowed
        if ours and model.settings.max_tokens is None and could_be_longer:
            raise cut

    async def _accept(self, reply: Reply) -> Message:
        blocks = reply.blocks
        if self._screened:
            blocks = await self._screen(Message("assistant", blocks))
        return Message("assistant", blocks, self.model.name, self.request.setup.digest)

    async def _screen(self, reply: Message) -> tuple[ContentBlock, ...]:
        """Thinking is dropped from a reply whose text was replaced, as it may say the same."""
        gateway = self.gateway
        blocks = reply.blocks
        verdict = await gateway.hooks.fire("Reply", gateway.context(), reply.text, put=as_text)
        if verdict.end is not None or verdict.blocks:
            raise stopped("Reply", verdict.end or "".join(verdict.blocks))
        if verdict.subject != reply.text:
            blocks = (Text(clean(verdict.subject)), *reply.calls)
        for block in blocks:
            if isinstance(block, Text | Thinking):
                gateway.emit(type(block)(block.text))
                for citation in block.citations if isinstance(block, Text) else ():
                    gateway.emit(citation)
            elif isinstance(block, SearchBlock):
                gateway.emit(msgspec.structs.replace(block, replay=None))
            elif isinstance(block, ToolCall):
                gateway.emit(block)
        return blocks

    async def _fail(self, expense: Expense, draft: Draft, error: BaseException) -> None:
        kept = None
        if isinstance(error, ModelError):
            self.model.explain(error)
        elif isinstance(error, asyncio.CancelledError) and not self._screened:
            kept = Message("assistant", (Text(draft.said),)) if draft.said.strip() else None
        why = one_line(clean(str(error))) or type(error).__name__
        ending: ReplyEnding | None = "interrupted" if kept else None
        await self._settle(expense, draft, reply=kept, ending=ending, error=why)

    async def _settle(
        self,
        expense: Expense,
        draft: Draft,
        reply: Message | None,
        ending: ReplyEnding | None,
        error: str | None = None,
    ) -> None:
        if self.on_usage is not None and draft.usage is not None:
            self.on_usage(draft.usage)
        charge = self._bill(draft)
        if draft.usage is not None and self.aside is None and self.gateway.state.cleared:
            expense.cleared = int(self.gateway.state.cleared * cache_rates(self.model).read)
        await expense.settle(charge, usage=draft.usage, reply=reply, ending=ending, error=error)

    def _bill(self, draft: Draft) -> Bill:
        worst = self._bound.worst
        if self._search_cost is not None and draft.usage is None:
            worst = self._search_cost.so_far(worst, draft)
        return bill(self.model, draft, worst, time.monotonic() - self._sent_at)


def _for_lack_of_money(cut: TooShort) -> str:
    return f"{cut}, which was all that the money allowed"
