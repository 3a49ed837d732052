"""One of a program's asks: hold the money, record the intent, forward, settle."""

import time
from dataclasses import dataclass, replace
from functools import partial

import msgspec
from aiohttp import web

from ...budgets.bounds import Bound
from ...core.failures import ModelError, OverBudget, Overflow, SetupError
from ...core.money import Money
from ...gateway.expense import Expense
from ...models.billing import bill
from ...models.draft import Draft
from ...models.errors import http_error
from ...models.lessons import complaint_of, usual_limit_below
from ...models.routes import Route
from .metered import MeteredRun
from .pricing import SEARCH, Pricer, Quote
from .relay import Leg, Tally, blank_draft, body_of

HUNG_UP = "the program hung up, or its run ended"
_NO_SEARCH = "the model was not offered the search"


@dataclass
class Passage:
    """It is held and settled by the same rules as an ask of our own."""

    metered: MeteredRun
    leg: Leg
    pricer: Pricer
    quote: Quote

    async def run(self) -> web.StreamResponse:
        """If the provider turns away something that the proxy added, it goes again without."""
        wire, route = self.quote.wire, self.quote.model.route
        most = route.most_output
        while True:
            expense, bound = await self._hold(min(most, route.most_output))
            response = await self._forward(route, expense, bound)
            if response.status < 300:
                self.quote.model.learn(route.codec.lessons)
            if response.status not in (400, 422):
                return response
            error = http_error(response.status, body_of(response), {})
            lower = usual_limit_below(expense.limit)
            if self.quote.pins_tier and "service_tier" in str(error.body):
                self.pricer.unpinned.add(self.leg.upstream.endpoint.base)
                self.quote = await self.pricer.quote(wire, self.leg, self.metered)
            elif trial := self._mended(route, complaint_of(error), expense.limit):
                route = trial
            elif isinstance(error, Overflow) and wire.takes_limit and not wire.limit and lower:
                most = lower
            else:
                return response

    async def _hold(self, most: int) -> tuple[Expense, Bound]:
        """An ask that may search gets fewer searches, if the money does not pay for them all."""
        while True:
            bound = self.quote.bound(most)
            try:
                return await self.metered.hold(self.quote.model.name, bound), bound
            except OverBudget as refusal:
                if not self.quote.searches or refusal is self.metered.overrun:
                    raise
                self.quote = self._with_fewer_searches(most, refusal)

    def _with_fewer_searches(self, most: int, refusal: OverBudget) -> Quote:
        quote, left = self.quote, refusal.left.micros or 0

        def fits(uses: int) -> bool:
            bound = replace(quote, searches=uses).bound(most)
            return bound.worst.cost(bound.least) <= left

        uses = quote.searches // 2
        while uses and not fits(uses):
            uses //= 2
        if uses:
            return replace(quote, searches=uses)
        if not fits(0):
            raise refusal
        one = replace(quote, searches=1).bound(most)
        why = (
            f"a web search by {quote.model.name} could cost "
            f"{Money(one.worst.cost(one.least))}, which is more than is left: "
            "raise the cost limit"
        )
        if not quote.trusts_searches:
            why += f", or give --vouch {SEARCH} to hold only what searches usually cost"
        if not quote.wire.can_go_without_search:
            raise SetupError(why)
        if not any(line.startswith(_NO_SEARCH) for line in self.metered.remarks):
            self.metered.remark(f"{_NO_SEARCH}, since {why}")
        return replace(quote, searches=0)

    def _mended(self, route: Route, complaint: str, limit: int) -> Route | None:
        """The route with a lesson that changes what the proxy adds to the request."""
        quote, known = self.quote, route.codec.lessons
        newer_name = replace(known, newer_limit_name=known.on_form(complaint).newer_limit_name)
        for lessons in (newer_name, *known.on_options(complaint, ["stream_options"])):
            trial = route.having_learned(lessons, quote.model.settings)
            if quote.body(1, trial.codec) != quote.body(1, route.codec):
                return trial
        lessons = known.on_limit(complaint, limit)
        if quote.wire.limit or not quote.wire.takes_limit or lessons == known:
            return None
        return route.having_learned(lessons, quote.model.settings)

    async def _forward(self, route: Route, expense: Expense, bound: Bound) -> web.StreamResponse:
        leg, wire, draft = self.leg, self.quote.wire, blank_draft()
        tally = Tally(route.codec, draft)
        error: str | None = HUNG_UP
        sent_at, draft.limit = time.monotonic(), expense.limit
        try:
            body = msgspec.json.encode(self.quote.body(expense.limit, route.codec))
            async with leg.send(body, draft) as reply:
                if reply.status >= 300:
                    error = f"HTTP {reply.status}"  # Not its words, which may quote a login.
                    return leg.answer(reply, await reply.read())
                take_note = partial(self._take_note, expense, bound, draft, tally)
                response = await leg.stream(reply, tally, wire.hides_usage(), take_note)
                error = None
                return response
        except ModelError as failure:
            error = str(failure)
            raise
        finally:
            error = None if tally.is_whole else error
            if error and wire.choices > 1:
                draft.usage = draft.charged = None  # The other choices may have gone on.
            worst, seconds = bound.worst, None
            if wire.body.get("stream") and draft.usage is None:
                worst, seconds = self.quote.worst_so_far(worst, draft), time.monotonic() - sent_at
            charge = bill(self.quote.model, draft, worst, seconds)
            await self.metered.settle(expense, bound, charge, usage=draft.usage, error=error)

    async def _take_note(self, expense: Expense, bound: Bound, draft: Draft, tally: Tally) -> None:
        """All that the program's next request depends on."""
        metered, wire, usage = self.metered, self.quote.wire, draft.usage
        metered.check_bill(expense, bound, bill(self.quote.model, draft, bound.worst, None))
        if draft.stop == "length" and expense.limit < bound.most:
            metered.note_cut(self.quote.model.name, expense.limit)
        if usage is not None and not (usage.searches or wire.contents.compacts):
            self.pricer.prefixes.note(wire, usage.input)
        if (kept := wire.kept(tally.last)) is not None and kept.id:
            whole = each = None
            if usage is not None:
                whole = usage.total
                each = whole if usage.searches else usage.output  # Results are not output.
            items = {item.id: each for item in kept.output if item.id}
            await metered.stored.note(items | {kept.id: whole}, expiring=True)
